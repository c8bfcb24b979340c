//! Adds up the counts of the workers, and completes the runs and branches that span two parts.

use std::{collections::BTreeMap, mem};

use coretrail_decode::{Block, FileOffset};
use coretrail_input::model::{ChunkId, SourceId, Trace};

use super::{
    model::{BlockCount, FlowCounts},
    readings::{Covered, ReadingSeam, share_of},
};
use crate::flow::PartId;
use crate::profile::Location;

/// Instructions that ran one after the other, without a taken branch between them.
#[derive(Clone, Copy)]
pub(super) struct StraightRun {
    first: Location,
    last: FileOffset,
    end: FileOffset,
}

impl StraightRun {
    pub fn of(first: &Block, last: &Block) -> Self {
        Self { first: (first.image, first.offset), last: last.last(), end: last.end() }
    }

    /// Returns the run's key in [`FlowCounts::ranges`].
    pub fn key(self) -> (Location, FileOffset) {
        (self.first, self.last)
    }
}

/// Where a source stands at the end of a part.
#[derive(Clone, Copy, Default)]
pub(super) enum Tail {
    #[default]
    Idle,
    /// The branch at this location was taken, and its target has not shown yet.
    Jumping(Location),
    Open(StraightRun),
}

/// How one source's flow in one part begins and ends.
pub(super) struct Seam {
    pub part: PartId,
    pub source: SourceId,
    /// If the flow broke before any block ran, this holds the code at which it stood, if known.
    pub first_break: Option<Option<Location>>,
    pub first_block: Option<Location>,
    /// The run that begins with `first_block`, if it ended in the part. It has not been counted.
    pub first_run: Option<StraightRun>,
    pub tail: Tail,
    pub readings: Option<Box<ReadingSeam>>,
}

impl Seam {
    pub fn new(part: PartId, source: SourceId) -> Self {
        Self {
            part,
            source,
            first_break: None,
            first_block: None,
            first_run: None,
            tail: Tail::Idle,
            readings: None,
        }
    }
}

/// Counts that refer to no graph. In `blocks`, the field `share` still holds a sum of rates.
#[derive(Default)]
pub(super) struct WorkerCounts {
    blocks: Vec<BlockCount>,
    runs: Vec<((Location, FileOffset), u64)>,
    branches: Vec<((Location, Location), u64)>,
    seams: Vec<Seam>,
}

impl WorkerCounts {
    /// Sorts the lists. Each worker does this on its own thread, which leaves only a merge. The blocks
    /// must be in the order of their positions already.
    pub fn sorted(
        mut blocks: Vec<BlockCount>,
        mut runs: Vec<((Location, FileOffset), u64)>,
        mut branches: Vec<((Location, Location), u64)>,
        seams: Vec<Seam>,
    ) -> Self {
        let same_start = |a: &BlockCount, b: &BlockCount| a.block.offset == b.block.offset;
        blocks.chunk_by_mut(same_start).for_each(|blocks| blocks.sort_unstable_by(block_order));
        runs.sort_unstable_by_key(|&(key, _)| key);
        branches.sort_unstable_by_key(|&(key, _)| key);
        Self { blocks, runs, branches, seams }
    }

    fn append(mut self, mut other: Self) -> Self {
        self.blocks.append(&mut other.blocks);
        self.runs.append(&mut other.runs);
        self.branches.append(&mut other.branches);
        self.seams.append(&mut other.seams);
        self
    }

    /// Goes through the seams of each source in the order of a serial decode.
    fn stitch(&mut self, trace: &Trace) {
        let ranks: BTreeMap<ChunkId, usize> = trace.chunks().into_iter().zip(0..).collect();
        let mut seams = mem::take(&mut self.seams);
        seams.sort_by_cached_key(|seam| (ranks[&seam.part.chunk], seam.part.index));
        let mut sources: BTreeMap<SourceId, (Tail, Covered)> = BTreeMap::new();
        for mut seam in seams {
            let (tail, covered) = sources.entry(seam.source).or_default();
            if let Some(readings) = seam.readings.take() {
                readings.join(covered, |block, share| {
                    self.blocks.push(BlockCount { block, taken: 0, not_taken: 0, share });
                });
            }
            *tail = self.join(*tail, &seam);
        }
        for (tail, _) in sources.into_values() {
            if let Tail::Open(run) = tail {
                self.runs.push((run.key(), 1));
            }
        }
    }

    /// Counts what a part completes of the flow before it, and returns the tail after the part.
    fn join(&mut self, mut before: Tail, seam: &Seam) -> Tail {
        if let Tail::Jumping(from) = before
            && let Some(target) = seam.first_break.or(seam.first_block.map(Some))
        {
            self.branches.extend(target.map(|to| ((from, to), 1)));
            before = Tail::Idle;
        }
        let Some(mut first) = seam.first_block else { return before };
        match before {
            Tail::Open(run) if (run.first.0, run.end) == first => first = run.first,
            Tail::Open(run) => self.runs.push((run.key(), 1)),
            _ => {}
        }
        match (seam.first_run, seam.tail) {
            (None, Tail::Open(run)) => Tail::Open(StraightRun { first, ..run }),
            (first_run, tail) => {
                self.runs.extend(first_run.map(|run| (StraightRun { first, ..run }.key(), 1)));
                tail
            }
        }
    }
}

/// Orders blocks by their positions. Blocks that differ in any way are not equal in this order.
#[inline]
fn block_order(a: &BlockCount, b: &BlockCount) -> std::cmp::Ordering {
    let position = |block: &Block| (block.image, block.offset);
    let shape = |block: &Block| {
        let branch = block.branch.map(|branch| (branch.kind as u8, branch.conditional));
        (block.len, block.isa as u8, branch)
    };
    let by_position = position(&a.block).cmp(&position(&b.block));
    by_position.then_with(|| shape(&a.block).cmp(&shape(&b.block)))
}

/// Sorts a list that consists of sorted pieces, and adds up the counts of equal keys.
fn sum_by_key<K: Ord + Copy>(mut counts: Vec<(K, u64)>) -> impl Iterator<Item = (K, u64)> {
    counts.sort_by_key(|&(key, _)| key);
    counts.dedup_by(|(key, more), (kept_key, count)| {
        let is_same = key == kept_key;
        *count += if is_same { *more } else { 0 };
        is_same
    });
    counts.into_iter()
}

pub(super) fn merge(trace: &Trace, workers: Vec<WorkerCounts>) -> FlowCounts {
    let mut all = workers.into_iter().reduce(WorkerCounts::append).unwrap_or_default();
    all.stitch(trace);
    let WorkerCounts { mut blocks, runs, branches, .. } = all;
    blocks.sort_by(block_order);
    blocks.dedup_by(|more, kept| {
        let is_same = more.block == kept.block;
        if is_same {
            kept.taken += more.taken;
            kept.not_taken += more.not_taken;
            kept.share = kept.share.wrapping_add(more.share);
        }
        is_same
    });
    blocks.iter_mut().for_each(|count| count.share = share_of(&count.block, count.share));
    FlowCounts {
        blocks,
        ranges: sum_by_key(runs).collect(),
        branches: sum_by_key(branches).map(|(ends, count)| (ends, (count, 0))).collect(),
    }
}
