//! How much trace there was, and what became of it.

use std::collections::BTreeMap;

use coretrail_decode::{Address, FrameStatistics, Gap, GapReason, ImageId, Statistics};
use coretrail_input::model::{ChunkId, Trace};

use super::attribute::NoCode;

/// Says how often something happened, and gives one place where it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally<T> {
    /// The number of times.
    pub count: u64,
    /// The least of the places. The first would depend on the order of decoding.
    pub least: T,
}

fn add<K: Ord, T: Ord + Copy>(tallies: &mut BTreeMap<K, Tally<T>>, key: K, more: Tally<T>) {
    let tally = tallies.entry(key).or_insert(Tally { count: 0, least: more.least });
    *tally = Tally { count: tally.count + more.count, least: tally.least.min(more.least) };
}

/// Says what became of one source's trace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceHealth {
    /// The number of the source's own bytes, without formatter frames.
    pub bytes: u64,
    /// The number of whole packets.
    pub packets: u64,
    /// The number of sync points.
    pub syncs: u64,
    /// The number of bytes that were passed over while waiting for a sync point.
    pub skipped_bytes: u64,
    /// The number of packets that a loss or the end of a chunk cut short.
    pub truncated_packets: u64,
    /// How often the trace gave an address to start from.
    pub resumes: u64,
    /// The number of decoded instructions. The code that counts the edges fills in this field and
    /// the next two.
    pub instructions: u64,
    /// How many of those ran under an inferred context.
    pub assumed_instructions: u64,
    /// How many of those have no known thread.
    pub threadless_instructions: u64,
    /// The number of Q elements whose path is unknown.
    pub unknown_paths: u64,
    /// The number of instructions in those, where the trace gives it.
    pub unknown_path_instructions: u64,
    /// Whether the execution state ever had to be inferred.
    pub context_assumed: bool,
    /// The gaps of each kind, with the chunk and the offset of the first.
    pub gaps: BTreeMap<GapReason, Tally<(ChunkId, u64)>>,
}

impl SourceHealth {
    /// Returns the number of gaps of all kinds.
    pub fn gap_count(&self) -> u64 {
        self.gaps.values().map(|tally| tally.count).sum()
    }

    /// Adds the health of more trace.
    pub fn merge(&mut self, other: &Self) {
        self.bytes += other.bytes;
        self.packets += other.packets;
        self.syncs += other.syncs;
        self.skipped_bytes += other.skipped_bytes;
        self.truncated_packets += other.truncated_packets;
        self.resumes += other.resumes;
        self.instructions += other.instructions;
        self.assumed_instructions += other.assumed_instructions;
        self.threadless_instructions += other.threadless_instructions;
        self.unknown_paths += other.unknown_paths;
        self.unknown_path_instructions += other.unknown_path_instructions;
        self.context_assumed |= other.context_assumed;
        other.gaps.iter().for_each(|(&reason, &tally)| add(&mut self.gaps, reason, tally));
    }

    pub(super) fn add_statistics(&mut self, statistics: Statistics) {
        self.bytes += statistics.bytes;
        self.packets += statistics.packets;
        self.syncs += statistics.syncs;
        self.skipped_bytes += statistics.skipped_bytes;
        self.truncated_packets += statistics.truncated;
    }

    pub(super) fn add_gap(&mut self, chunk: ChunkId, gap: &Gap) {
        add(&mut self.gaps, gap.reason, Tally { count: 1, least: (chunk, gap.offset) });
    }
}

/// Says what became of all the trace of an input.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// The health of each source, indexed by [`SourceId`](coretrail_input::model::SourceId).
    pub sources: Vec<SourceHealth>,
    /// The number of bytes under trace IDs that no source has, by buffer and trace ID.
    pub(super) stray: BTreeMap<(usize, u8), u64>,
    pub(super) frames: u64,
    pub(super) damaged_frames: u64,
    pub(super) no_code: BTreeMap<NoCode, Tally<Address>>,
    pub(super) mismatches: BTreeMap<Option<ImageId>, Tally<Address>>,
}

impl Health {
    /// Returns the health of a trace before any of it is decoded.
    pub fn new(trace: &Trace) -> Self {
        Self { sources: vec![SourceHealth::default(); trace.sources.len()], ..Self::default() }
    }

    /// Returns the sum over all sources.
    pub fn total(&self) -> SourceHealth {
        let mut total = SourceHealth::default();
        self.sources.iter().for_each(|source| total.merge(source));
        total
    }

    /// Adds the health of another part of the same trace.
    pub fn merge(&mut self, other: Self) {
        self.sources.iter_mut().zip(&other.sources).for_each(|(mine, theirs)| mine.merge(theirs));
        other
            .stray
            .into_iter()
            .for_each(|(key, bytes)| *self.stray.entry(key).or_default() += bytes);
        self.frames += other.frames;
        self.damaged_frames += other.damaged_frames;
        other.no_code.into_iter().for_each(|(why, tally)| add(&mut self.no_code, why, tally));
        other
            .mismatches
            .into_iter()
            .for_each(|(image, tally)| add(&mut self.mismatches, image, tally));
    }

    pub(super) fn add_frames(&mut self, statistics: Option<FrameStatistics>) {
        let statistics = statistics.unwrap_or_default();
        self.frames += statistics.frames;
        self.damaged_frames += statistics.damaged_frames;
    }

    pub(super) fn no_code(&mut self, why: NoCode, address: Address) {
        add(&mut self.no_code, why, Tally { count: 1, least: address });
    }

    pub(super) fn mismatch(&mut self, image: Option<ImageId>, address: Address) {
        add(&mut self.mismatches, image, Tally { count: 1, least: address });
    }
}
