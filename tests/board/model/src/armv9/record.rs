//! What happened to a sampled operation, and the packets of its SPE record.
//!
//! The model sees only the operations that it samples, so its caches and its branch predictor hold
//! only those. A small working set therefore hits, and a large one misses, as on silicon.

use coretrail_encoder::{Kind, Waypoint};

use super::MemoryAccess;

/// The longest record, and the alignment of each.
pub const RECORD_BYTES: usize = 64;

const RETIRED: u16 = 1 << 1;
const L1D_ACCESS: u16 = 1 << 2;
const L1D_REFILL: u16 = 1 << 3;
const TLB_ACCESS: u16 = 1 << 4;
const TLB_WALK: u16 = 1 << 5;
const NOT_TAKEN: u16 = 1 << 6;
const MISPREDICTED: u16 = 1 << 7;
const LLC_ACCESS: u16 = 1 << 8;
const LLC_MISS: u16 = 1 << 9;

const ISSUE_LATENCY: u16 = 2;
/// The data source of a load on a Neoverse core, and the cycles that it takes from there.
const FROM_L1D: (u8, u16) = (0, 4);
const FROM_SYSTEM_CACHE: (u8, u16) = (0b1011, 60);
const FROM_DRAM: (u8, u16) = (0b1110, 400);
const WALK_LATENCY: u16 = 150;
const MISPREDICTION_LATENCY: u16 = 12;

#[derive(Clone, Copy)]
pub enum Operation {
    Other,
    Access(MemoryAccess),
    Branch(Waypoint),
}

/// A direct-mapped table of the keys that were used last.
struct Cache(Vec<u64>);

impl Cache {
    /// Returns whether `key` was absent.
    fn misses(&mut self, key: u64) -> bool {
        let slot = key as usize % self.0.len();
        std::mem::replace(&mut self.0[slot], key) != key
    }
}

pub struct Pipeline {
    l1d: Cache,
    last_level: Cache,
    tlb: Cache,
    /// For each branch, where it went last time.
    predictor: Vec<u64>,
}

impl Default for Pipeline {
    fn default() -> Self {
        let cache = |entries| Cache(vec![0; entries]);
        Self {
            l1d: cache(1024),
            last_level: cache(16384),
            tlb: cache(64),
            predictor: vec![0; 4096],
        }
    }
}

/// A sampled operation that has finished.
pub struct Record {
    pub pc: u64,
    pub operation: Operation,
    pub events: u16,
    pub latency: u16,
    translation_latency: u16,
    source: u8,
}

/// The parts of a record that the driver can turn on.
pub struct Extras {
    pub context_id: Option<u32>,
    pub physical_address: Option<u64>,
    pub timestamp: Option<u64>,
}

impl Pipeline {
    pub fn run(&mut self, pc: u64, operation: Operation) -> Record {
        let latency = ISSUE_LATENCY + 1;
        let mut record =
            Record { pc, operation, events: RETIRED, latency, translation_latency: 1, source: 0 };
        match operation {
            Operation::Other => {}
            Operation::Access(MemoryAccess { address, .. }) => {
                let misses = (self.l1d.misses(address >> 6), self.last_level.misses(address >> 6));
                let (events, (source, latency)) = match misses {
                    (false, _) => (0, FROM_L1D),
                    (true, false) => (L1D_REFILL | LLC_ACCESS, FROM_SYSTEM_CACHE),
                    (true, true) => (L1D_REFILL | LLC_ACCESS | LLC_MISS, FROM_DRAM),
                };
                record.events |= L1D_ACCESS | TLB_ACCESS | events;
                if self.tlb.misses(address >> 12) {
                    record.events |= TLB_WALK;
                    record.translation_latency = WALK_LATENCY;
                }
                record.source = source;
                record.latency = ISSUE_LATENCY + record.translation_latency + latency;
            }
            Operation::Branch(Waypoint { taken, conditional, kind, next, .. }) => {
                let predicted = &mut self.predictor[pc as usize / 4 % 4096];
                let is_unsure = conditional || kind != Kind::Direct;
                if std::mem::replace(predicted, next.address) != next.address && is_unsure {
                    record.events |= MISPREDICTED;
                    record.latency += MISPREDICTION_LATENCY;
                }
                record.events |= if taken { 0 } else { NOT_TAKEN };
            }
        }
        record
    }
}

impl Record {
    /// Returns the record's packets, with padding up to [`RECORD_BYTES`] before the last one.
    pub fn encode(&self, extras: &Extras) -> Vec<u8> {
        let mut out = Vec::with_capacity(RECORD_BYTES);
        // Bits 5 and 4 of a header give the size of its payload.
        let mut packet = |header: u8, payload: u64| {
            out.push(header);
            out.extend_from_slice(&payload.to_le_bytes()[..1 << (header >> 4 & 3)]);
        };
        packet(0xB0, code_address(self.pc));
        extras.context_id.inspect(|&id| packet(0x65, id.into()));
        packet(0x99, ISSUE_LATENCY.into());
        packet(0x98, self.latency.into());
        packet(0x52, self.events.into());
        match self.operation {
            Operation::Other => packet(0x48, 0),
            Operation::Access(MemoryAccess { address, is_store }) => {
                packet(0x49, is_store.into());
                packet(0xB2, address);
                packet(0x9A, self.translation_latency.into());
                extras.physical_address.inspect(|&address| packet(0xB3, 1 << 63 | address));
                if !is_store {
                    packet(0x43, self.source.into());
                }
            }
            Operation::Branch(Waypoint { conditional, kind, next, .. }) => {
                packet(0x4A, u64::from(conditional) | u64::from(kind != Kind::Direct) << 1);
                packet(0xB1, code_address(next.address));
            }
        }
        let last = match extras.timestamp {
            Some(time) => [&[0x71][..], &time.to_le_bytes()].concat(),
            None => vec![0x01],
        };
        out.resize(RECORD_BYTES - last.len(), 0);
        [out, last].concat()
    }
}

/// The top byte of an instruction's address gives way to its security state and exception level.
fn code_address(address: u64) -> u64 {
    let level = if address >> 55 & 1 == 0 { 0 } else { 2 };
    1 << 63 | level << 61 | address << 8 >> 8
}
