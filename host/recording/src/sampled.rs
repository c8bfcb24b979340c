//! Makes the results of one sampled event, from the samples themselves or from merged counts.

use std::collections::BTreeMap;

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
    let counts = instructions_by_group(input, std::slice::from_ref(filter), &[event], progress);
    counts.into_values().next().unwrap_or_default()
}

/// Counts the instructions for each of `events` and each of the filters in `groups`.
pub(crate) fn instructions_by_group(
    input: &Input,
    groups: &[Filter],
    events: &[EventId],
    progress: ProgressFn<'_>,
) -> BTreeMap<(Metric, usize), InstructionCounts> {
    match CountedInput::of(input) {
        Some(counts) => {
            let of = |&event| {
                ((Metric::Event(event), 0), InstructionCounts::of_periods(counts.periods(event)))
            };
            events.iter().map(of).collect()
        }
        None if events.is_empty() => BTreeMap::new(),
        None => InstructionCounts::of_samples(input, groups, events, progress),
    }
}
