//! The call tree of samples.

use coretrail_input::{
    Input,
    model::{EventId, Filter, Metric},
    progress::ProgressFn,
};

use super::{CallTree, Cost, Link, tree::Draft};
use crate::profile::Resolver;

impl CallTree {
    /// The samples of one event, weighted by period.
    pub fn of_samples(
        input: &Input,
        filter: &Filter,
        event: EventId,
        progress: ProgressFn<'_>,
    ) -> Self {
        let (mut resolver, mut draft) = (Resolver::new(input), Draft::default());
        resolver.for_each_stack(filter, progress, |row, stack, frames| {
            if row.metric != Metric::Event(event) {
                return;
            }
            let mut link = if stack.cut.is_some() { Link::Unknown } else { Link::Call };
            let mut slot = Draft::BASE;
            for frame in frames.iter().rev() {
                slot = draft.child(slot, frame.function, std::mem::replace(&mut link, Link::Call));
            }
            draft.slots[slot as usize].own +=
                Cost { weight: row.counts.own, samples: row.counts.samples, ..Cost::default() };
        });
        let mut tree = draft.finish(resolver.functions);
        tree.metric = Metric::Event(event);
        tree
    }
}
