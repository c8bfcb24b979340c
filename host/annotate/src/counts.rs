//! Counts the executions or samples of each instruction.

use std::{collections::BTreeMap, ops::Range};

use coretrail_analysis::{
    calls::CallTree,
    profile::{BlockCount, FlowCounts, Function, Gauge, Location, OperationCounts, Resolver},
};
use coretrail_decode::{FileOffset, ImageId, Isa, Target};
use coretrail_input::{
    Input,
    model::{EventId, Filter, Metric},
    progress::ProgressFn,
};

/// What is known about one instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InstructionCount {
    /// For trace this is the number of executions. For samples it is the sum of their periods.
    pub count: u64,
    /// The count of the metric. For instructions and for samples, it equals `count`.
    pub weight: u64,
    /// How often the instruction was a taken branch.
    pub taken: u64,
    /// The cycles of the blocks that end at this instruction.
    pub cycles: u64,
    /// Whether the trace shows that the instruction is a conditional branch.
    pub conditional: bool,
    /// Whether the trace shows that the instruction is an indirect branch.
    pub indirect: bool,
    /// The instruction set in which it ran. Samples do not record this.
    pub isa: Option<Isa>,
    /// The number of samples that SPE took of it, and what they say. They are boxed because they are
    /// large, and a trace has a million instructions without them.
    pub operations: Option<Box<(u64, OperationCounts)>>,
}

/// The counts of every instruction that was traced or sampled.
#[derive(Default)]
pub struct InstructionCounts {
    /// These are in the order of their locations.
    instructions: Vec<(Location, InstructionCount)>,
    /// The block counts from which these were made. They are empty for samples.
    pub flow: FlowCounts,
}

/// Returns the count at `at` in a sorted list, which gets one if it has none. It searches from the
/// end, so it is fast only for locations that come nearly in order.
fn count_at(list: &mut Vec<(Location, InstructionCount)>, at: Location) -> &mut InstructionCount {
    let mut reach = 1;
    while reach < list.len() && list[list.len() - reach].0 > at {
        reach *= 2;
    }
    let near = list.len().saturating_sub(reach);
    let index = near + list[near..].partition_point(|(location, _)| *location < at);
    if list.get(index).is_none_or(|(location, _)| *location != at) {
        list.insert(index, (at, InstructionCount::default()));
    }
    &mut list[index].1
}

/// The counts of samples, which come in any order.
type SampledCounts = BTreeMap<Location, InstructionCount>;

fn add_period(counts: &mut SampledCounts, at: Location, period: u64) -> &mut InstructionCount {
    let count = counts.entry(at).or_default();
    count.count = count.count.saturating_add(period);
    count.weight = count.count;
    count
}

impl From<SampledCounts> for InstructionCounts {
    fn from(counts: SampledCounts) -> Self {
        Self { instructions: counts.into_iter().collect(), flow: FlowCounts::default() }
    }
}

impl InstructionCounts {
    /// Gives each instruction the counts of the blocks that contain it, and weighs it by `metric`.
    /// The shares of the blocks must be those of [`Gauge::of`] that metric. Waiting time is taken
    /// from the pauses of `tree`.
    pub fn of_trace(
        input: &Input,
        flow: FlowCounts,
        metric: Metric,
        tree: Option<&CallTree>,
    ) -> Self {
        let mut instructions = Vec::new();
        for &BlockCount { block, taken, not_taken, share } in &flow.blocks {
            let code = input.images.get(block.image).code().unwrap_or_default();
            let len = u128::from(block.instructions);
            let share_before = |index: u128| (u128::from(share) * index / len) as u64;
            for (index, offset) in (0..).zip(block.instruction_offsets(code)) {
                let count = count_at(&mut instructions, (block.image, offset));
                count.count += taken + not_taken;
                count.isa = Some(block.isa);
                count.weight += match metric {
                    Metric::Instructions => taken + not_taken,
                    _ if metric.is_interpolated() => share_before(index + 1) - share_before(index),
                    _ => 0,
                };
            }
            let last = count_at(&mut instructions, (block.image, block.last()));
            last.taken += taken;
            last.cycles += if Gauge::of(metric) == Gauge::Cycles { share } else { 0 };
            if metric == Metric::Branches
                && block.branch.is_some_and(|it| it.target != Target::Next)
            {
                last.weight += taken;
            }
            // A block that starts inside an IT block does not know that its branch has a condition.
            // A branch that was ever not taken must have one.
            last.conditional |=
                block.branch.is_some_and(|branch| branch.conditional || not_taken > 0);
            last.indirect |= block.is_indirect();
        }
        for (&location, cost) in tree.iter().flat_map(|tree| &tree.pauses) {
            if let waited @ 1.. = cost.of(metric) {
                count_at(&mut instructions, location).weight += waited;
            }
        }
        Self { instructions, flow }
    }

    /// Does the same as [`Self::of_trace`] for only the blocks that a function has a part of.
    pub fn of_function(input: &Input, flow: &FlowCounts, metric: Metric, of: &Function) -> Self {
        let Some(image) = of.image else { return Self::default() };
        let extent = of.symbol.clone().unwrap_or(FileOffset(0)..FileOffset(u64::MAX));
        Self::of_trace(input, flow.within(image, extent), metric, None)
    }

    /// Takes the sum of the samples' periods at each instruction.
    pub fn of_periods(periods: impl Iterator<Item = (Location, u64)>) -> Self {
        let mut counts = SampledCounts::new();
        periods.for_each(|(at, period)| _ = add_period(&mut counts, at, period));
        counts.into()
    }

    /// Sums the periods of the samples for each of `events` and each of the filters in `groups`, in
    /// one pass over the input. A sample counts for the first filter that admits it.
    pub fn of_samples(
        input: &Input,
        groups: &[Filter],
        events: &[EventId],
        progress: ProgressFn<'_>,
    ) -> BTreeMap<(Metric, usize), Self> {
        let mut all = BTreeMap::<_, SampledCounts>::new();
        Resolver::new(input).for_each_stack(&Filter::default(), progress, |row, _, frames| {
            let is_wanted = row.metric.event().is_some_and(|event| events.contains(&event));
            let group = groups.iter().position(|group| is_wanted && group.admits(input, row.scope));
            if let Some((group, location)) = group.zip(frames[0].location) {
                let counts = all.entry((row.metric, group)).or_default();
                let count = add_period(counts, location, row.counts.own);
                if row.metric.event().is_some_and(|id| input.samples.event(id).has_operations) {
                    let (samples, operations) = &mut **count.operations.get_or_insert_default();
                    *samples += row.counts.samples;
                    *operations += row.counts.operations;
                }
            }
        });
        all.into_iter().map(|(key, counts)| (key, counts.into())).collect()
    }

    /// Adds up counts that come from samples.
    pub fn sum_of<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        Self::of_periods(all.flat_map(|it| &it.instructions).map(|(at, count)| (*at, count.count)))
    }

    /// Returns the instructions in `range` of an image that have a count, in order.
    pub fn within(
        &self,
        image: ImageId,
        range: Range<FileOffset>,
    ) -> impl Iterator<Item = (FileOffset, &InstructionCount)> + Clone {
        let first = self.instructions.partition_point(|(at, _)| *at < (image, range.start));
        let counted = self.instructions[first..].iter();
        counted
            .take_while(move |(at, _)| *at < (image, range.end))
            .map(|((_, offset), count)| (*offset, count))
    }

    /// Returns each target of the branch at `from`, and how often the branch went there.
    pub(crate) fn targets(&self, from: Location) -> impl Iterator<Item = (Location, u64)> {
        let later = self.flow.branches.range((from, Location::default())..);
        later
            .take_while(move |((branch, _), _)| *branch == from)
            .map(|(&(_, to), &(count, _))| (to, count))
    }
}
