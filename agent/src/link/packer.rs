//! Compresses blocks for a link that is behind, for as long as that makes the link faster.

use std::time::{Duration, Instant};

use coretrail_format::capture::{MAX_DATA, push_control};
use coretrail_protocol::control::Packed;

/// Compression is tried on one block in this many, even while it does not pay.
const RETRIAL: u32 = 64;

/// Recent totals, in which each block counts an eighth less than the next.
#[derive(Default)]
struct Recent {
    bytes: u64,
    microseconds: u64,
}

impl Recent {
    fn add(&mut self, bytes: usize, time: Duration) {
        self.bytes = self.bytes - self.bytes / 8 + bytes as u64;
        self.microseconds = self.microseconds - self.microseconds / 8 + time.as_micros() as u64;
    }
}

#[derive(Default)]
pub struct Packer {
    /// The bytes that the link has carried, and the bytes that compression has saved.
    written: Recent,
    saved: Recent,
    skipped: u32,
    packed: Vec<u8>,
}

impl Packer {
    /// Returns what to write for `block`: either one frame that holds it, or the block itself.
    pub fn pack<'a>(&'a mut self, block: &'a [u8]) -> &'a [u8] {
        self.skipped += 1;
        if block.len() > 4 * MAX_DATA || !self.pays() && self.skipped < RETRIAL {
            return block;
        }
        let start = Instant::now();
        self.skipped = 0;
        self.packed.clear();
        push_control(&Packed, block, &mut self.packed);
        self.saved.add(block.len().saturating_sub(self.packed.len()), start.elapsed());
        &self.packed
    }

    pub fn note_write(&mut self, bytes: usize, time: Duration) {
        self.written.add(bytes, time);
    }

    /// Whether saving a byte takes less time than sending it. A little core is slower than Ethernet.
    fn pays(&self) -> bool {
        let cost =
            |time: &Recent, other: &Recent| u128::from(time.microseconds) * u128::from(other.bytes);
        cost(&self.saved, &self.written) <= cost(&self.written, &self.saved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_compresses_only_while_that_is_faster_than_the_link() {
        let block = [7; 100_000];
        let packed_blocks = |link_time| {
            let mut packer = Packer::default();
            packer.note_write(block.len(), link_time);
            let is_packed = |_: &u32| {
                packer.saved = Recent { bytes: 50_000, microseconds: 500 };
                packer.pack(&block).len() < block.len()
            };
            (0..2 * RETRIAL).filter(is_packed).count()
        };
        assert_eq!(packed_blocks(Duration::from_millis(3)), 128);
        assert_eq!(packed_blocks(Duration::from_micros(800)), 2);
    }
}
