//! Makes the results of one sampled event, from the samples themselves or from merged counts.

use coretrail_analysis::{calls::CallTree, counts::CountedInput, profile::FlowCounts};
use coretrail_annotate::InstructionCounts;
use coretrail_input::{
    Input,
    model::{EventId, Filter, Metric},
    progress::ProgressFn,
};

pub(crate) fn tree(
    input: &Input,
    filter: &Filter,
    event: EventId,
    by_scope: bool,
    progress: ProgressFn<'_>,
) -> CallTree {
    match CountedInput::of(input) {
        Some(counts) => counts.tree(Metric::Event(event)),
        None => CallTree::of_samples(input, filter, event, by_scope, progress),
    }
}

/// Returns the runs and branches in the branch stacks of all events.
pub(crate) fn flow(input: &Input, filter: &Filter, progress: ProgressFn<'_>) -> FlowCounts {
    match CountedInput::of(input) {
        Some(counts) => counts.flow(Metric::Event(EventId(0))),
        None => FlowCounts::of_samples(input, filter, progress),
    }
}

pub(crate) fn instructions(
    input: &Input,
    filter: &Filter,
    event: EventId,
    progress: ProgressFn<'_>,
) -> InstructionCounts {
    match CountedInput::of(input) {
        Some(counts) => InstructionCounts::of_periods(counts.periods(event)),
        None => InstructionCounts::of_samples(input, filter, event, progress),
    }
}
