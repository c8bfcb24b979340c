//! Arm SPE: the bytes of its profiling buffer, and the sampled operations that they describe.

use serde::{Deserialize, Serialize};

use super::TraceClock;
use crate::capture::Record;

/// Says that a [`SampledEvent`](super::SampledEvent) is one of SPE. It precedes the event's data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpeEvent {
    pub event: u32,
    /// Converts the timestamps of its records to the perf clock, if the kernel says how.
    pub clock: Option<TraceClock>,
}

impl Record for SpeEvent {
    const KIND: u16 = 68;
    const REQUIRED: bool = true;
}

/// A piece of one CPU's profiling buffer, which follows the record. It begins with a whole SPE
/// record, and may be empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpeData {
    pub event: u32,
    pub cpu: u32,
    /// When the piece was finished. No operation in it is later.
    pub time: u64,
    /// The number of whole SPE records in it.
    pub count: u32,
    /// Whether the core skipped operations, because the one that it sampled before was in flight.
    pub collided: bool,
    /// Whether sampling stopped after this piece, until the agent started it again.
    pub truncated: bool,
}

impl Record for SpeData {
    const KIND: u16 = 69;
    const REQUIRED: bool = true;
}

/// The bits of [`SpeOperation::events`].
pub mod spe_event {
    pub const RETIRED: u32 = 1 << 1;
    pub const L1D_ACCESS: u32 = 1 << 2;
    pub const L1D_REFILL: u32 = 1 << 3;
    pub const TLB_ACCESS: u32 = 1 << 4;
    pub const TLB_WALK: u32 = 1 << 5;
    pub const NOT_TAKEN: u32 = 1 << 6;
    pub const MISPREDICTED: u32 = 1 << 7;
    pub const LLC_ACCESS: u32 = 1 << 8;
    pub const LLC_MISS: u32 = 1 << 9;
    pub const REMOTE_ACCESS: u32 = 1 << 10;
}

/// The kinds of operation that SPE tells apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OperationKind {
    #[default]
    Other,
    Load,
    Store,
    Branch,
}

/// One SPE record, which describes one sampled operation. A field that the record lacks is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpeOperation {
    pub pc: u64,
    /// The virtual address that a load or a store accessed, without its tag.
    pub data_address: u64,
    /// The physical address of the same.
    pub physical_address: u64,
    /// Where a branch went.
    pub target: u64,
    pub timestamp: u64,
    /// The thread's ID, if the kernel let the core record it.
    pub context_id: u32,
    /// The bits of [`spe_event`].
    pub events: u32,
    /// The cycles from the operation's dispatch until it was complete.
    pub latency: u16,
    /// The part of that before the operation was issued.
    pub issue_latency: u16,
    /// The part of that for which its address was being translated.
    pub translation_latency: u16,
    pub kind: OperationKind,
    /// The exception level at which the operation ran.
    pub exception_level: u8,
}

/// Reads the records of a piece of a profiling buffer.
#[derive(Clone, Debug)]
pub struct SpeRecords<'a> {
    rest: &'a [u8],
    /// How many records were left out so far, because they are malformed or cut short.
    pub damaged: u64,
}

impl<'a> SpeRecords<'a> {
    /// `bytes` must begin with a record, or with padding.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, damaged: 0 }
    }

    /// Returns the number of bytes that have not been read.
    pub fn unread(&self) -> usize {
        self.rest.len()
    }

    /// Reads a payload, whose size is in bits 5 and 4 of its header.
    #[inline]
    fn payload(&mut self, header: u8) -> Option<u64> {
        let len = 1 << (header >> 4 & 3);
        let value = match self.rest.first_chunk() {
            Some(&word) => u64::from_le_bytes(word) & u64::MAX >> (64 - 8 * len),
            None => {
                self.rest.get(..len)?.iter().rev().fold(0, |it, &byte| it << 8 | u64::from(byte))
            }
        };
        self.rest = &self.rest[len..];
        Some(value)
    }

    /// Reads up to the end of a record. Returns `None` at the end of the bytes, and otherwise the
    /// record, if it is sound.
    #[inline]
    fn record(&mut self) -> Option<Option<SpeOperation>> {
        let mut operation = SpeOperation::default();
        let (mut has_pc, mut is_sound) = (false, true);
        // An extended header gives the high bits of the next packet's index.
        let mut high_index = 0;
        loop {
            let header = *self.rest.split_off_first()?;
            match header {
                0x00 => continue,
                0x01 => break,
                0x20..=0x23 => {
                    high_index = (header & 3) << 3;
                    continue;
                }
                0x02..=0x3f => {
                    is_sound = false;
                    continue;
                }
                _ => {}
            }
            let value = self.payload(header)?;
            match (header, std::mem::take(&mut high_index)) {
                (0x71, _) => {
                    operation.timestamp = value;
                    break;
                }
                (0xb0, 0) => {
                    has_pc = true;
                    operation.pc = without_top_byte(value);
                    operation.exception_level = (value >> 61 & 3) as u8;
                }
                (0xb1, 0) => operation.target = without_top_byte(value),
                (0xb2, 0) => operation.data_address = without_top_byte(value),
                (0xb3, 0) => operation.physical_address = value << 8 >> 8,
                (0x98, 0) => operation.latency = value as u16,
                (0x99, 0) => operation.issue_latency = value as u16,
                (0x9a, 0) => operation.translation_latency = value as u16,
                // A kernel uses one of the two context registers, and leaves the other at 0.
                (0x64 | 0x65, _) if value != 0 => operation.context_id = value as u32,
                (0x42 | 0x52 | 0x62 | 0x72, _) => operation.events = value as u32,
                (0x49, _) if value & 1 == 0 => operation.kind = OperationKind::Load,
                (0x49, _) => operation.kind = OperationKind::Store,
                (0x4a, _) => operation.kind = OperationKind::Branch,
                // Later versions add packets, whose headers give their size in the same way.
                _ => {}
            }
        }
        Some((has_pc && is_sound).then_some(operation))
    }
}

impl Iterator for SpeRecords<'_> {
    type Item = SpeOperation;

    #[inline]
    fn next(&mut self) -> Option<SpeOperation> {
        loop {
            self.rest = &self.rest[self.rest.iter().take_while(|&&byte| byte == 0).count()..];
            if self.rest.is_empty() {
                return None;
            }
            match self.record() {
                Some(Some(operation)) => return Some(operation),
                Some(None) => {}
                None => self.rest = &[],
            }
            self.damaged += 1;
        }
    }
}

/// Replaces the top byte of an address, which holds a tag or an exception level, with copies of the
/// bit that tells kernel addresses from user addresses.
fn without_top_byte(address: u64) -> u64 {
    ((address << 8) as i64 >> 8) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(header: u8, value: u64) -> Vec<u8> {
        [&[header], &value.to_le_bytes()[..1 << (header >> 4 & 3)]].concat()
    }

    #[test]
    fn tags_levels_and_unknown_packets_do_not_reach_the_result() {
        let bytes = [
            vec![0, 0],
            packet(0xb0, 0xc0ff_8000_8001_2340),
            [vec![0x21], packet(0xb0, 77), packet(0xb4, 78), packet(0x9c, 79)].concat(),
            [packet(0x65, 42), packet(0x64, 0), packet(0x49, 1), packet(0x62, 0x8_003e)].concat(),
            [packet(0xb2, 0xb400_007f_1234_5678), packet(0x98, 300), vec![0, 0x01]].concat(),
        ]
        .concat();
        let expected = SpeOperation {
            pc: 0xffff_8000_8001_2340,
            exception_level: 2,
            data_address: 0x7f_1234_5678,
            context_id: 42,
            events: 0x8_003e,
            latency: 300,
            kind: OperationKind::Store,
            ..SpeOperation::default()
        };
        assert_eq!(Vec::from_iter(SpeRecords::new(&bytes)), [expected]);
    }

    #[test]
    fn a_damaged_or_cut_record_is_counted_and_costs_no_other() {
        let whole = [packet(0xb0, 0x1000), packet(0x71, 9)].concat();
        let read = |bytes: &[u8]| {
            let mut records = SpeRecords::new(bytes);
            (records.by_ref().count(), records.damaged)
        };
        for cut in 1..whole.len() {
            assert_eq!(read(&[&whole, &whole[..cut]].concat()), (1, 1), "{cut}");
        }
        assert_eq!(read(&[&[0x13], &whole[..], &[0x01], &whole, &[0; 9]].concat()), (1, 2));
    }
}
