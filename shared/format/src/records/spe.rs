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
    pub timestamp: u64,
    /// The thread's ID, if the kernel let the core record it.
    pub context_id: u32,
    /// The bits of [`spe_event`].
    pub events: u32,
    /// The cycles from the operation's dispatch until it was complete.
    pub latency: u16,
    pub kind: OperationKind,
    /// The exception level at which the operation ran.
    pub exception_level: u8,
}

/// The packets that reports use.
#[derive(Clone, Copy)]
enum Field {
    Unused,
    Pc,
    DataAddress,
    Latency,
    ContextEl1,
    ContextEl2,
    Events,
    LoadOrStore,
    Branch,
    Timestamp,
}

impl Field {
    const COUNT: usize = Self::Timestamp as usize + 1;

    /// Records differ in their packets, so a table is faster than a branch on each header. Later
    /// versions of SPE add packets, whose headers give their size in the same way.
    const BY_HEADER: [Self; 256] = {
        let mut table = [Self::Unused; 256];
        table[0xb0] = Self::Pc;
        table[0xb2] = Self::DataAddress;
        table[0x98] = Self::Latency;
        table[0x64] = Self::ContextEl1;
        table[0x65] = Self::ContextEl2;
        table[0x42] = Self::Events;
        table[0x52] = Self::Events;
        table[0x62] = Self::Events;
        table[0x72] = Self::Events;
        table[0x49] = Self::LoadOrStore;
        table[0x4a] = Self::Branch;
        table[0x71] = Self::Timestamp;
        table
    };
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

    /// Cores pad records to a fixed size, so a third of a buffer can be zeros.
    #[inline]
    fn skip_padding(&mut self) {
        while let Some((&word, rest)) = self.rest.split_first_chunk() {
            match u128::from_le_bytes(word) {
                0 => self.rest = rest,
                word => {
                    self.rest = &self.rest[word.trailing_zeros() as usize / 8..];
                    return;
                }
            }
        }
        self.rest = &self.rest[self.rest.iter().take_while(|&&byte| byte == 0).count()..];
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
    #[inline(always)]
    fn record(&mut self) -> Option<Option<SpeOperation>> {
        let mut values = [0; Field::COUNT];
        let mut present = 0_u32;
        let mut is_sound = true;
        // An extended header gives the high bits of the next packet's index.
        let mut has_high_index = false;
        loop {
            let header = *self.rest.split_off_first()?;
            if header < 0x40 {
                match header {
                    0x00 => self.skip_padding(),
                    0x01 => break,
                    0x20..=0x23 => has_high_index = header != 0x20,
                    _ => is_sound = false,
                }
                continue;
            }
            let value = self.payload(header)?;
            let field = match std::mem::take(&mut has_high_index) {
                true => Field::Unused,
                false => Field::BY_HEADER[usize::from(header)],
            };
            values[field as usize] = value;
            present |= 1 << field as u32;
            if matches!(field, Field::Timestamp) {
                break;
            }
        }
        let value = |field: Field| values[field as usize];
        let has = |field: Field| present & 1 << field as u32 != 0;
        let kind = match (has(Field::Branch), has(Field::LoadOrStore)) {
            (true, _) => OperationKind::Branch,
            (_, false) => OperationKind::Other,
            _ if value(Field::LoadOrStore) & 1 == 0 => OperationKind::Load,
            _ => OperationKind::Store,
        };
        let operation = SpeOperation {
            pc: without_top_byte(value(Field::Pc)),
            exception_level: (value(Field::Pc) >> 61 & 3) as u8,
            data_address: without_top_byte(value(Field::DataAddress)),
            timestamp: value(Field::Timestamp),
            // A kernel uses one of the two context registers, and leaves the other at 0.
            context_id: value(Field::ContextEl1).max(value(Field::ContextEl2)) as u32,
            events: value(Field::Events) as u32,
            latency: value(Field::Latency) as u16,
            kind,
        };
        Some((has(Field::Pc) && is_sound).then_some(operation))
    }
}

impl Iterator for SpeRecords<'_> {
    type Item = SpeOperation;

    // Inlined, each caller computes only the fields that it reads.
    #[inline(always)]
    fn next(&mut self) -> Option<SpeOperation> {
        loop {
            self.skip_padding();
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
            timestamp: 0,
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
