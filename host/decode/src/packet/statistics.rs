//! The counts of bytes and packets.

use std::ops::AddAssign;

/// What a [`Decoder`](crate::Decoder) has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// All bytes.
    pub bytes: u64,
    /// Whole packets.
    pub packets: u64,
    /// Sync points (A-sync packets).
    pub syncs: u64,
    /// Bytes passed over in search of a sync point, counted when the search ends.
    pub skipped_bytes: u64,
    /// Packets that the end of the trace, or a loss, cut short.
    pub truncated: u64,
}

impl AddAssign for Statistics {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.packets += other.packets;
        self.syncs += other.syncs;
        self.skipped_bytes += other.skipped_bytes;
        self.truncated += other.truncated;
    }
}
