//! Counts for single instructions.

use std::{collections::BTreeMap, ops::Range};

use coretrail_analysis::profile::{BlockCount, FlowCounts, Location, Resolver};
use coretrail_decode::{FileOffset, ImageId, Isa};
use coretrail_input::{
    Input,
    model::{EventId, Filter, Metric},
    progress::ProgressFn,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// Executions for trace; the sum of periods for samples.
    pub count: u64,
    pub taken: u64,
    /// Of the blocks that end here.
    pub cycles: u64,
    pub conditional: bool,
    pub indirect: bool,
    pub isa: Option<Isa>,
}

#[derive(Default)]
pub struct Counts {
    instructions: BTreeMap<Location, Count>,
    /// Empty for samples.
    pub flow: FlowCounts,
}

impl Counts {
    pub fn of_flow(input: &Input, flow: FlowCounts) -> Self {
        let mut instructions: BTreeMap<Location, Count> = BTreeMap::new();
        for &BlockCount { block, taken, not_taken, cycles } in &flow.blocks {
            let code = input.images.get(block.image).code().unwrap_or_default();
            for offset in block.instruction_offsets(code) {
                let count = instructions.entry((block.image, offset)).or_default();
                count.count += taken + not_taken;
                count.isa = Some(block.isa);
            }
            let last = instructions.entry((block.image, block.last())).or_default();
            last.taken += taken;
            last.cycles += cycles;
            // A block that starts inside an IT block cannot see its branch's condition.
            last.conditional |=
                block.branch.is_some_and(|branch| branch.conditional || not_taken > 0);
            last.indirect |= block.is_indirect();
        }
        Self { instructions, flow }
    }

    pub fn of_samples(
        input: &Input,
        filter: &Filter,
        event: EventId,
        progress: ProgressFn<'_>,
    ) -> Self {
        let mut counts = Self::default();
        Resolver::new(input).for_each_stack(filter, progress, |row, _, frames| {
            if let Some(location) =
                frames[0].location.filter(|_| row.metric == Metric::Event(event))
            {
                let count = &mut counts.instructions.entry(location).or_default().count;
                *count = count.saturating_add(row.counts.own);
            }
        });
        counts
    }

    /// The counted instructions in part of an image, in order.
    pub fn within(
        &self,
        image: ImageId,
        range: Range<FileOffset>,
    ) -> impl Iterator<Item = (FileOffset, &Count)> {
        let counted =
            self.instructions.range((image, range.start)..(image, range.end.max(range.start)));
        counted.map(|(&(_, offset), count)| (offset, count))
    }

    /// Where the branch at `from` led, and how often.
    pub fn targets(&self, from: Location) -> impl Iterator<Item = (Location, u64)> {
        let later = self.flow.branches.range((from, Location::default())..);
        later
            .take_while(move |((branch, _), _)| *branch == from)
            .map(|(&(_, to), &(count, _))| (to, count))
    }
}
