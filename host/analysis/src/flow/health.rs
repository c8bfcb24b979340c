//! How much trace there was, and what became of it.

use std::collections::BTreeMap;

use coretrail_decode::{Address, FrameStatistics, Gap, GapReason, ImageId, Statistics};
use coretrail_input::model::{ChunkId, Trace};

use super::attribute::NoCode;

/// How often something happened, and the least of the places where it did. The least, and not the
/// first, so that the order of decoding does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally<T> {
    pub count: u64,
    pub least: T,
}

fn add<K: Ord, T: Ord + Copy>(tallies: &mut BTreeMap<K, Tally<T>>, key: K, more: Tally<T>) {
    let tally = tallies.entry(key).or_insert(Tally { count: 0, least: more.least });
    *tally = Tally { count: tally.count + more.count, least: tally.least.min(more.least) };
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceHealth {
    /// The source's own bytes, without framing.
    pub bytes: u64,
    pub packets: u64,
    pub syncs: u64,
    /// Bytes passed over while waiting for a sync point.
    pub skipped_bytes: u64,
    pub truncated_packets: u64,
    /// How often the trace gave an address to start from.
    pub resumes: u64,
    /// The three counts of instructions are filled in by whoever counts the edges.
    pub instructions: u64,
    pub assumed_instructions: u64,
    pub threadless_instructions: u64,
    pub unknown_paths: u64,
    pub unknown_path_instructions: u64,
    pub context_assumed: bool,
    /// With the chunk and the offset of the first.
    pub gaps: BTreeMap<GapReason, Tally<(ChunkId, u64)>>,
}

impl SourceHealth {
    pub fn gap_count(&self) -> u64 {
        self.gaps.values().map(|tally| tally.count).sum()
    }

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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Indexed by [`SourceId`](coretrail_input::model::SourceId).
    pub sources: Vec<SourceHealth>,
    /// Bytes under trace IDs that no source has, by buffer and ID.
    pub(super) stray: BTreeMap<(usize, u8), u64>,
    pub(super) frames: u64,
    pub(super) damaged_frames: u64,
    pub(super) no_code: BTreeMap<NoCode, Tally<Address>>,
    pub(super) mismatches: BTreeMap<Option<ImageId>, Tally<Address>>,
}

impl Health {
    pub fn new(trace: &Trace) -> Self {
        Self { sources: vec![SourceHealth::default(); trace.sources.len()], ..Self::default() }
    }

    /// The sum over all sources.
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
