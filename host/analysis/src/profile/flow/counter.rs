//! Counts the blocks, straight runs and taken branches that one worker decodes.

use std::{collections::BTreeMap, mem, sync::Mutex};

use coretrail_decode::{BlockId, Edge, Event, FileOffset, Graph, PathCounts};
use coretrail_input::{
    Input,
    model::{Filter, SourceId},
};
use coretrail_jobs::lock;
use rustc_hash::FxHashMap;

use super::{
    merge::{Seam, StraightRun, Tail, WorkerCounts},
    model::{BlockCount, FlowLists},
    paths::PathTallies,
    rates::RateSums,
    readings::{Gauge, Meter, Untimed},
    sums::{Completed, Standing, Sums},
    targets::TargetTallies,
};
use crate::flow::{Attribution, Detail, PartId, Paths, Visitor, time_base};
use crate::profile::Location;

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
    meter: Option<Meter>,
    lists: FlowLists,
    rates: RateSums,
    part: Option<PartId>,
    sources: BTreeMap<SourceId, Progress>,
    /// Paths are counted here if ranges are wanted, and otherwise in the next two.
    paths: PathTallies,
    path_counts: PathCounts,
    targets: TargetTallies,
    sums: Sums,
    /// The taken branches whose target did not run, because the flow broke first.
    interrupted: FxHashMap<(BlockId, Location), u64>,
    seams: Vec<Seam>,
    results: &'a Mutex<Vec<WorkerCounts>>,
}

impl<'a> Counter<'a> {
    pub fn new(
        input: &'a Input,
        filter: &'a Filter,
        gauge: Option<Gauge>,
        lists: FlowLists,
        results: &'a Mutex<Vec<WorkerCounts>>,
    ) -> Self {
        let clock = |gauge| Some((gauge == Gauge::Time).then(|| time_base(input))??.clock);
        Self {
            input,
            filter,
            meter: gauge.map(|gauge| Meter { gauge, clock: clock(gauge) }),
            lists,
            rates: RateSums::default(),
            part: None,
            sources: BTreeMap::new(),
            paths: PathTallies::default(),
            path_counts: PathCounts::default(),
            targets: TargetTallies::default(),
            sums: Sums::default(),
            interrupted: FxHashMap::default(),
            seams: Vec::new(),
            results,
        }
    }

    fn open(&mut self, source: SourceId) {
        self.sources.entry(source).or_insert_with(|| {
            let part = self.part.expect("flow comes only inside a part");
            let trace = self.input.trace.as_ref();
            let is_timed = (self.meter.zip(trace))
                .is_some_and(|(meter, trace)| meter.gauge.is_in(&trace.source(source).config));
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
            sums.add_edge(edge, 1);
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
        self.paths.flush(&mut self.sums, graph);
        self.targets.flush(&mut self.sums);
        self.path_counts.drain(|path, times| {
            graph.path(path).iter().for_each(|&edge| self.sums.add_edge(edge, times));
        });
        self.rates.flush_paths(graph);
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

impl Visitor for Counter<'_> {
    fn detail(&self) -> Detail {
        match self.meter.map(|meter| meter.gauge) {
            None => Detail::Paths,
            Some(Gauge::Time) => Detail::PathsAndTimestamps,
            Some(Gauge::Cycles) => Detail::PathsAndTime,
        }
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

    fn paths(&mut self, by: &Attribution, graph: &Graph, paths: Paths<'_>) {
        if !self.filter.admits(self.input, by.scope) {
            // The first reading ends what was counted before, and the last begins what comes next.
            let meter = self.meter;
            let events = paths.times.iter().map(|time| time.mark.event());
            let mut readings =
                events.filter(|&it| meter.and_then(|meter| meter.reading(it)).is_some());
            let ends = [readings.next(), readings.next_back()].into_iter().flatten();
            return ends.for_each(|event| self.event(by, graph, event));
        }
        self.open(by.source);
        let Some(progress) = self.sources.get_mut(&by.source) else { return };
        let mut traversals = paths.traversals;
        if let Some((untimed, meter)) = progress.untimed.as_mut().zip(self.meter) {
            untimed.add_paths(graph, paths, meter, &mut self.rates);
        }
        while progress.seam.first_run.is_none()
            && let Some(traversal) = traversals.split_off_first()
        {
            Self::count_edges(progress, &mut self.sums, graph, graph.path(traversal.path()));
        }
        if !self.lists.has_ranges() {
            self.path_counts.add(graph, traversals);
        }
        let (standing, sums) = (progress.standing, &mut self.sums);
        progress.standing = match self.lists {
            FlowLists::Blocks => Standing::IDLE,
            FlowLists::BlocksAndTargets => self.targets.add(standing, traversals, sums, graph),
            _ => self.paths.add(standing, traversals, sums, graph),
        };
    }

    fn event(&mut self, by: &Attribution, graph: &Graph, event: Event) {
        let reading = self.meter.and_then(|meter| meter.reading(event));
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
                *self.interrupted.entry((from, target)).or_default() += 1;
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
        let sums = mem::take(&mut self.sums);
        let listed = if self.lists == FlowLists::RangesAndBranches { &[] } else { graph.blocks() };
        // Sorting small keys is faster than sorting the blocks, which are then in order already.
        let ran = (0..).map(BlockId).zip(listed).filter(|it| sums.edges_of(it.0) != [0; 2]);
        let mut order: Vec<_> = ran.map(|(id, block)| (block.image, block.offset, id)).collect();
        order.sort_unstable_by_key(|&(image, offset, _)| {
            u128::from(image.0) << 64 | u128::from(offset.0)
        });
        let blocks = order.into_iter().map(|(.., id)| {
            let [not_taken, taken] = sums.edges_of(id);
            let share = self.rates.rate_of(id);
            BlockCount { block: *graph.block(id), taken, not_taken, share }
        });
        let interrupted = self.interrupted.drain();
        let mut branches: Vec<_> =
            interrupted.map(|((from, to), count)| ((branch_of(graph, from), to), count)).collect();
        let mut runs = Vec::new();
        sums.completed().for_each(|(completed, count)| match completed {
            Completed::Run { first, last } => {
                runs.push((StraightRun::of(graph.block(first), graph.block(last)).key(), count));
            }
            Completed::Branch { from, to } => {
                let to = graph.block(to);
                branches.push(((branch_of(graph, from), (to.image, to.offset)), count));
            }
        });
        let counts =
            WorkerCounts::sorted(blocks.collect(), runs, branches, mem::take(&mut self.seams));
        lock(self.results).push(counts);
    }
}

fn branch_of(graph: &Graph, id: BlockId) -> Location {
    let block = graph.block(id);
    (block.image, block.last())
}
