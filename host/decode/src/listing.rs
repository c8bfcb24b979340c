//! Packets as text.

use std::fmt;

use crate::Config;

/// A packet, to be shown with [`Display`](fmt::Display). Addresses and timestamps are shown in full.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The packet's bytes. Empty for a stretch that was skipped while waiting for a sync point.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

impl fmt::Display for Packet<'_> {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

/// Lists the packets of one source, through the parser that [`Decoder`](crate::Decoder) uses.
#[derive(Clone, Debug)]
pub struct PacketLister {}

impl PacketLister {
    /// A lister that waits for the first sync point.
    pub fn new(_config: &Config) -> Self {
        Self {}
    }

    /// Calls `visit` with the offset of each packet that these bytes complete, and the packet.
    pub fn list(&mut self, _bytes: &[u8], _visit: impl FnMut(u64, Packet<'_>)) {}

    /// Ends a chunk, or notes a loss: lists what is left over, and waits for a sync point.
    pub fn finish(&mut self, _visit: impl FnMut(u64, Packet<'_>)) {}
}
