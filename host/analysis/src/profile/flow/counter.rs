//! Counts the blocks, straight runs and taken branches that one worker decodes.
//!
//! What a path adds to the counts depends only on the path and on the [`Standing`] before it. So
//! the counter counts those pairs, and works each pair out once.

use std::{collections::BTreeMap, mem, sync::Mutex};

use coretrail_decode::{BlockId, Edge, Event, FileOffset, Graph, PathId, Target, Traversal};
use coretrail_input::{
    Input,
    model::{Filter, SourceId},
};
use rustc_hash::FxHashMap;

use super::{
    merge::{Seam, StraightRun, Tail, WorkerCounts},
    model::BlockCount,
    pairs::PairCounts,
    readings::{Gauge, RateSums, Reading, Untimed},
};
use crate::flow::{Attribution, Detail, PartId, Visitor, lock, time_base};
use crate::profile::Location;

/// Where a source stands between two edges.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Standing {
    /// The first block of the open run, or [`NO_BLOCK`].
    first: BlockId,
    /// The last block of the open run. If there is no run, this is the block whose taken branch has
    /// not shown its target yet, or [`NO_BLOCK`].
    last: BlockId,
}

const NO_BLOCK: BlockId = BlockId(u32::MAX);

/// Something that an edge completes.
enum Completed {
    Run { first: BlockId, last: BlockId },
    Branch { from: BlockId, to: BlockId },
}

impl Standing {
    const IDLE: Self = Self { first: NO_BLOCK, last: NO_BLOCK };

    fn is_jumping(self) -> bool {
        self.first == NO_BLOCK && self.last != NO_BLOCK
    }

    #[inline]
    fn after(self, edge: Edge, graph: &Graph, mut complete: impl FnMut(Completed)) -> Self {
        let id = edge.block();
        let block = graph.block(id);
        let mut first = id;
        if self.is_jumping() {
            complete(Completed::Branch { from: self.last, to: id });
        } else if self != Self::IDLE {
            // A run outlives an interrupt if it carries on where it stopped.
            let last = graph.block(self.last);
            match last.image == block.image && last.end() == block.offset {
                true => first = self.first,
                false => complete(Completed::Run { first: self.first, last: self.last }),
            }
        }
        if edge.taken() && block.branch.is_some_and(|branch| branch.target != Target::Next) {
            complete(Completed::Run { first, last: id });
            first = NO_BLOCK;
        }
        Self { first, last: id }
    }
}

/// The latest standing before a path, and how often the path has followed it since it changed.
#[derive(Clone, Copy)]
struct Recent {
    before: Standing,
    after: Standing,
    count: u32,
    /// Whether the path has a taken branch, so that `after` does not depend on `before`.
    jumps: bool,
}

impl Recent {
    /// No source stands as `before` says, so the first traversal does not match it.
    const UNSEEN: Self = Self {
        before: Standing { first: BlockId(0), last: NO_BLOCK },
        after: Standing::IDLE,
        count: 0,
        jumps: false,
    };
}

/// The counts under the IDs of the worker's graph.
#[derive(Default)]
struct Sums {
    edges: Vec<u64>,
    /// These are keyed by the last block, and then by the first.
    runs: PairCounts,
    branches: PairCounts,
    /// The taken branches whose target did not run, because the flow broke first.
    interrupted: FxHashMap<(BlockId, Location), u64>,
}

impl Sums {
    fn grow(&mut self, graph: &Graph) {
        self.edges.resize(graph.edge_count(), 0);
        self.runs.grow(graph);
        self.branches.grow(graph);
    }

    #[inline]
    fn complete(&mut self, completed: Completed, times: u64) {
        match completed {
            Completed::Run { first, last } => self.runs.add(last, first, times),
            Completed::Branch { from, to } => self.branches.add(from, to, times),
        }
    }

    #[inline]
    fn add(&mut self, from: Standing, edges: &[Edge], times: u64, graph: &Graph) -> Standing {
        edges.iter().fold(from, |standing, &edge| {
            self.edges[edge.index()] += times;
            standing.after(edge, graph, |completed| self.complete(completed, times))
        })
    }
}

/// One source in the current part.
struct Progress {
    standing: Standing,
    seam: Seam,
    /// This is `None` if no readings are shared out for the source.
    untimed: Option<Untimed>,
}

pub(super) struct Counter<'a> {
    input: &'a Input,
    filter: &'a Filter,
    gauge: Option<Gauge>,
    rates: RateSums,
    part: Option<PartId>,
    sources: BTreeMap<SourceId, Progress>,
    /// This is indexed by path.
    recent: Vec<Recent>,
    /// The counts that have been displaced from `recent`.
    earlier: FxHashMap<(PathId, Standing), u64>,
    sums: Sums,
    seams: Vec<Seam>,
    results: &'a Mutex<Vec<WorkerCounts>>,
}

impl<'a> Counter<'a> {
    pub fn new(
        input: &'a Input,
        filter: &'a Filter,
        gauge: Option<Gauge>,
        results: &'a Mutex<Vec<WorkerCounts>>,
    ) -> Self {
        Self {
            input,
            filter,
            gauge,
            rates: RateSums::default(),
            part: None,
            sources: BTreeMap::new(),
            recent: Vec::new(),
            earlier: FxHashMap::default(),
            sums: Sums::default(),
            seams: Vec::new(),
            results,
        }
    }

    fn open(&mut self, source: SourceId) {
        self.sources.entry(source).or_insert_with(|| {
            let part = self.part.expect("flow comes only inside a part");
            let trace = self.input.trace.as_ref();
            let is_timed = (self.gauge.zip(trace))
                .is_some_and(|(gauge, trace)| gauge.is_in(&trace.source(source).config));
            let untimed = is_timed.then(|| Untimed::new(part.index > 0));
            Progress { standing: Standing::IDLE, seam: Seam::new(part, source), untimed }
        });
    }

    fn count_edges(progress: &mut Progress, sums: &mut Sums, graph: &Graph, mut edges: &[Edge]) {
        sums.grow(graph);
        let Progress { standing, seam, .. } = progress;
        // The first run may have begun in an earlier part, so it is counted when the parts meet.
        while seam.first_run.is_none()
            && let Some(&edge) = edges.split_off_first()
        {
            let block = graph.block(edge.block());
            seam.first_block.get_or_insert((block.image, block.offset));
            sums.edges[edge.index()] += 1;
            *standing = standing.after(edge, graph, |completed| match completed {
                Completed::Run { first, last } if seam.first_run.is_none() => {
                    seam.first_run = Some(StraightRun::of(graph.block(first), graph.block(last)));
                }
                _ => sums.complete(completed, 1),
            });
        }
        *standing = sums.add(*standing, edges, 1, graph);
    }

    /// Works out the counts that are kept by path.
    fn flush_paths(&mut self, graph: &Graph) {
        self.sums.grow(graph);
        for (path, recent) in (0..).map(PathId).zip(self.recent.drain(..)) {
            if recent.count > 0 {
                self.sums.add(recent.before, graph.path(path), recent.count.into(), graph);
            }
        }
        for ((path, before), count) in self.earlier.drain() {
            self.sums.add(before, graph.path(path), count, graph);
        }
        self.rates.flush_paths(graph);
    }

    /// Returns what an event says about the cost of the flow before it.
    fn reading(&self, event: Event) -> Option<Reading> {
        match (self.gauge?, event) {
            (Gauge::Cycles, Event::Cycles(cycles)) => Some(Reading::Cycles(cycles.unwrap_or(0))),
            (Gauge::Time, Event::Timestamp { value, .. }) => Some(Reading::Time(
                time_base(self.input).map_or(value, |it| it.clock.nanoseconds(value)),
            )),
            (_, Event::Gap(_) | Event::End { .. }) | (Gauge::Time, Event::TraceOn { .. }) => {
                Some(Reading::Break)
            }
            _ => None,
        }
    }

    /// Finds the code to which the last branch led, from an event that breaks the flow.
    fn target(&self, by: &Attribution, event: Event) -> Option<Location> {
        let address = event.stopped_at()?;
        if by.region.contains(address) {
            return Some((by.region.image, FileOffset(address.0.wrapping_sub(by.region.bias()))));
        }
        let view = self.input.tasks.view(by.scope.thread, u64::MAX);
        let mapping = self.input.tasks.resolve(view, address)?;
        Some((mapping.image, mapping.offset_of(address)))
    }
}

/// Makes `recent` start to count for another standing.
#[inline(never)]
fn displace(
    recent: &mut Recent,
    path: PathId,
    before: Standing,
    earlier: &mut FxHashMap<(PathId, Standing), u64>,
    graph: &Graph,
) {
    if recent.count > 0 {
        *earlier.entry((path, recent.before)).or_default() += u64::from(recent.count);
    }
    recent.before = before;
    recent.count = 0;
    if !recent.jumps {
        recent.after = before;
        for &edge in graph.path(path) {
            recent.after = recent.after.after(edge, graph, drop);
            recent.jumps |= recent.after.is_jumping();
        }
    }
}

impl Visitor for Counter<'_> {
    fn detail(&self) -> Detail {
        if self.gauge.is_some() { Detail::PathsAndTime } else { Detail::Paths }
    }

    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
        if !self.filter.admits(self.input, by.scope) {
            return;
        }
        self.open(by.source);
        let Some(progress) = self.sources.get_mut(&by.source) else { return };
        progress.untimed.iter_mut().for_each(|untimed| untimed.add_edges(graph, edges));
        Self::count_edges(progress, &mut self.sums, graph, edges);
    }

    fn paths(&mut self, by: &Attribution, graph: &Graph, mut traversals: &[Traversal]) {
        if !self.filter.admits(self.input, by.scope) {
            return;
        }
        self.open(by.source);
        let Some(progress) = self.sources.get_mut(&by.source) else { return };
        if let Some(untimed) = &mut progress.untimed {
            untimed.add_paths(graph, traversals, &mut self.rates);
        }
        while progress.seam.first_run.is_none()
            && let Some(traversal) = traversals.split_off_first()
        {
            Self::count_edges(progress, &mut self.sums, graph, graph.path(traversal.path()));
        }

        self.recent.resize(graph.path_count(), Recent::UNSEEN);
        let mut standing = progress.standing;
        for traversal in traversals {
            let recent = &mut self.recent[traversal.path().index()];
            if recent.before != standing || recent.count == u32::MAX {
                displace(recent, traversal.path(), standing, &mut self.earlier, graph);
            }
            recent.count += 1;
            standing = recent.after;
        }
        progress.standing = standing;
    }

    fn event(&mut self, by: &Attribution, graph: &Graph, event: Event) {
        let reading = self.reading(event);
        if !event.breaks_flow() && reading.is_none() {
            return;
        }
        let target = self.target(by, event);
        self.open(by.source);
        let Some(Progress { standing, seam, untimed }) = self.sources.get_mut(&by.source) else {
            return;
        };
        if let Some((untimed, reading)) = untimed.as_mut().zip(reading) {
            untimed.end(reading, graph, &mut self.rates);
        }
        if event.breaks_flow() && seam.first_block.is_none() {
            seam.first_break.get_or_insert(target);
        } else if event.breaks_flow() && standing.is_jumping() {
            let from = mem::replace(standing, Standing::IDLE).last;
            if let Some(target) = target {
                *self.sums.interrupted.entry((from, target)).or_default() += 1;
            }
        }
    }

    fn begin_part(&mut self, part: PartId) {
        self.part = Some(part);
    }

    fn end_part(&mut self, graph: &Graph) {
        for Progress { standing, seam, untimed } in mem::take(&mut self.sources).into_values() {
            let Standing { first, last } = standing;
            let tail = match standing {
                Standing::IDLE => Tail::Idle,
                _ if standing.is_jumping() => Tail::Jumping(branch_of(graph, last)),
                _ => Tail::Open(StraightRun::of(graph.block(first), graph.block(last))),
            };
            let readings = untimed.and_then(|untimed| untimed.into_seam(graph));
            // The end of a chunk leaves no branch open, so a break after it completes nothing.
            if seam.first_block.is_some() || readings.is_some() || seam.part.index > 0 {
                self.seams.push(Seam { tail, readings, ..seam });
            }
        }
    }

    fn forget_paths(&mut self, graph: &Graph) {
        self.flush_paths(graph);
    }

    fn finish(&mut self, graph: &Graph) {
        self.flush_paths(graph);
        let Sums { edges, runs, branches, interrupted } = mem::take(&mut self.sums);
        let counted = graph.blocks().iter().zip(edges.as_chunks().0).enumerate();
        let blocks = counted.map(|(index, (&block, &[not_taken, taken]))| BlockCount {
            block,
            taken,
            not_taken,
            share: self.rates.rate_of(index),
        });
        let runs = runs.into_iter().map(|(last, first, count)| {
            (StraightRun::of(graph.block(first), graph.block(last)).key(), count)
        });
        let start_of = |id| (graph.block(id).image, graph.block(id).offset);
        let branches = branches.into_iter().map(|(from, to, count)| ((from, start_of(to)), count));
        let branches = branches.chain(interrupted);
        let counts = WorkerCounts::sorted(
            blocks.filter(|count| count.taken + count.not_taken > 0).collect(),
            runs.collect(),
            branches.map(|((from, to), count)| ((branch_of(graph, from), to), count)).collect(),
            mem::take(&mut self.seams),
        );
        lock(self.results).push(counts);
    }
}

fn branch_of(graph: &Graph, id: BlockId) -> Location {
    let block = graph.block(id);
    (block.image, block.last())
}
