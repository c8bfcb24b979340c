//! Counts below the level of functions: blocks, straight runs and taken branches.

use std::collections::BTreeMap;

use coretrail_decode::{Address, Block, BlockId, Edge, Event, FileOffset, Graph, ImageId, Target};
use coretrail_input::{
    Input,
    model::{DecodedSamples, Filter, SourceId},
    progress::ProgressFn,
};
use rustc_hash::FxHashMap;

use super::Resolver;
use crate::flow::{Collector, Health, Place, Visitor, collect, ordered::OrderedVisitor};

/// Cycles that arrive after more blocks than this are not shared out.
const MAX_UNTIMED_BLOCKS: usize = 1 << 16;

pub type Location = (ImageId, FileOffset);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockCount {
    pub block: Block,
    pub taken: u64,
    /// Includes the runs of a block that ends in no branch.
    pub not_taken: u64,
    /// Each cycle count is shared, by instructions, among the blocks that it covers.
    pub cycles: u64,
}

#[derive(Default)]
pub struct FlowCounts {
    /// Every block that ran, by image and offset. Blocks may overlap. Only trace has them.
    pub blocks: Vec<BlockCount>,
    /// Runs without a taken branch, by their first instruction and the offset of their last.
    pub ranges: BTreeMap<(Location, FileOffset), u64>,
    /// Taken branches, with how many of them are known to have been mispredicted.
    pub branches: BTreeMap<(Location, Location), (u64, u64)>,
}

impl FlowCounts {
    pub fn of_trace(input: &Input, filter: &Filter, progress: ProgressFn<'_>) -> Self {
        collect(input, progress, Self::collector(input, filter))
    }

    /// It is for one thread, so that no run is cut where work is divided. Nor may it share a walk
    /// that follows threads, in which chunks that have a source in common can take turns.
    pub fn collector<'a>(input: &'a Input, filter: &'a Filter) -> impl Collector<Output = Self> {
        Counter { input, filter, runs: FxHashMap::default(), sums: Sums::default() }
    }

    /// The runs and branches in the samples' branch stacks.
    pub fn of_samples(input: &Input, filter: &Filter, progress: ProgressFn<'_>) -> Self {
        let mut counts = Self::default();
        if input.samples.summary.has_branches {
            for batch in input.sample_batches(progress) {
                counts.add_branch_stacks(input, filter, &batch);
            }
        }
        counts
    }

    fn add_branch_stacks(&mut self, input: &Input, filter: &Filter, batch: &DecodedSamples) {
        let resolver = Resolver::new(input);
        for sample in batch.list.iter().filter(|sample| !sample.branches.is_empty()) {
            let (scope, view) = resolver.place(sample);
            if !filter.admits(input, scope) {
                continue;
            }
            let locate = |address: Address| {
                input.tasks.resolve(view, address).map(|map| (map.image, map.offset_of(address)))
            };
            let mut later: Option<Location> = None;
            for branch in batch.branches_of(sample) {
                let (from, to) = (locate(branch.from), locate(branch.to));
                if let Some(ends) = from.zip(to) {
                    let (count, mispredicted) = self.branches.entry(ends).or_default();
                    (*count, *mispredicted) =
                        (*count + 1, *mispredicted + u64::from(branch.mispredicted));
                }
                if let Some((first, last)) = to.zip(later).filter(|(a, b)| a.0 == b.0 && a.1 <= b.1)
                {
                    *self.ranges.entry((first, last.1)).or_default() += 1;
                }
                later = from;
            }
        }
    }

    /// The blocks of an image.
    pub fn blocks_in(&self, image: ImageId) -> &[BlockCount] {
        let blocks = &self.blocks[self.blocks.partition_point(|count| count.block.image < image)..];
        &blocks[..blocks.partition_point(|count| count.block.image == image)]
    }
}

#[derive(Default)]
struct Sums {
    /// By block: not taken, taken, cycles.
    blocks: Vec<[u64; 3]>,
    ranges: FxHashMap<(BlockId, BlockId), u64>,
    branches: FxHashMap<(BlockId, Location), u64>,
}

/// Where one source stands.
#[derive(Default)]
struct Run {
    /// The first and the latest block of the open run.
    open: Option<(BlockId, BlockId)>,
    /// A block whose taken branch has not shown its target yet.
    jumping: Option<BlockId>,
    untimed: Vec<BlockId>,
}

struct Counter<'a> {
    input: &'a Input,
    filter: &'a Filter,
    runs: FxHashMap<SourceId, Run>,
    sums: Sums,
}

impl Run {
    fn close(&mut self, sums: &mut Sums) {
        self.open.take().into_iter().for_each(|ends| *sums.ranges.entry(ends).or_default() += 1);
    }

    fn land(&mut self, target: Option<Location>, sums: &mut Sums) {
        if let Some(branch) = self.jumping.take().zip(target) {
            *sums.branches.entry(branch).or_default() += 1;
        }
    }

    fn share_cycles(&mut self, mut cycles: u64, graph: &Graph, sums: &mut Sums) {
        let size = |id: &BlockId| u64::from(graph.block(*id).instructions);
        let mut instructions: u64 = self.untimed.iter().map(size).sum();
        for id in self.untimed.drain(..) {
            let share = cycles * size(&id) / instructions.max(1);
            sums.blocks[id.index()][2] += share;
            (cycles, instructions) = (cycles - share, instructions - size(&id));
        }
    }
}

impl Visitor for Counter<'_> {
    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) {
        if !self.filter.admits(self.input, place.scope) {
            return;
        }
        let (run, sums) = (self.runs.entry(place.source).or_default(), &mut self.sums);
        sums.blocks.resize(graph.block_count(), [0; 3]);
        let trace = self.input.trace.as_ref();
        if trace.is_some_and(|trace| trace.source(place.source).config.cycle_counts()) {
            if run.untimed.len() > MAX_UNTIMED_BLOCKS {
                run.untimed.clear();
            }
            run.untimed.extend(edges.iter().map(|edge| edge.block()));
        }
        for edge in edges {
            let (id, block) = (edge.block(), graph.block(edge.block()));
            sums.blocks[id.index()][usize::from(edge.taken())] += 1;
            run.land(Some((block.image, block.offset)), sums);
            // A run outlives an interrupt if it carries on where it stopped.
            let follows = |last: &Block| last.image == block.image && last.end() == block.offset;
            if !run.open.is_some_and(|(_, last)| follows(graph.block(last))) {
                run.close(sums);
            }
            run.open = Some((run.open.map_or(id, |(first, _)| first), id));
            if edge.taken() && block.branch.is_some_and(|branch| branch.target != Target::Next) {
                run.close(sums);
                run.jumping = Some(id);
            }
        }
    }

    fn event(&mut self, place: &Place, graph: &Graph, event: Event) {
        let Some(run) = self.runs.get_mut(&place.source) else { return };
        match event {
            Event::Cycles(cycles) => {
                run.share_cycles(cycles.unwrap_or(0).into(), graph, &mut self.sums)
            }
            Event::Gap(_) | Event::End { .. } => run.untimed.clear(),
            _ => {}
        }
        if event.breaks_flow() && run.jumping.is_some() {
            let target = event.stopped_at().and_then(|address| {
                if place.region.contains(address) {
                    return Some((
                        place.region.image,
                        FileOffset(address.0.wrapping_sub(place.region.bias())),
                    ));
                }
                let view = self.input.tasks.view(place.scope.thread, u64::MAX);
                self.input
                    .tasks
                    .resolve(view, address)
                    .map(|map| (map.image, map.offset_of(address)))
            });
            run.land(target, &mut self.sums);
        }
    }
}

impl OrderedVisitor for Counter<'_> {}

impl Collector for Counter<'_> {
    type Output = FlowCounts;

    const FOLLOWS_THREADS: bool = false;

    fn conclude(mut self, graph: &Graph, _: &Health) -> FlowCounts {
        self.runs.values_mut().for_each(|run| run.close(&mut self.sums));
        let mut counts = FlowCounts::default();
        for (&block, &[not_taken, taken, cycles]) in graph.blocks().iter().zip(&self.sums.blocks) {
            if taken + not_taken > 0 {
                counts.blocks.push(BlockCount { block, taken, not_taken, cycles });
            }
        }
        counts
            .blocks
            .sort_by_key(|BlockCount { block, .. }| (block.image, block.offset, block.len));
        for ((first, last), count) in self.sums.ranges {
            let (first, last) = (graph.block(first), graph.block(last));
            *counts.ranges.entry(((first.image, first.offset), last.last())).or_default() += count;
        }
        for ((from, to), count) in self.sums.branches {
            let from = graph.block(from);
            counts.branches.entry(((from.image, from.last()), to)).or_default().0 += count;
        }
        counts
    }
}
