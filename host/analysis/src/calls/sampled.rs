//! The call tree of samples.

use coretrail_input::{
    Input,
    model::{EventId, Filter, Metric},
    progress::ProgressFn,
};

use super::{
    draft::Draft,
    tree::{CallTree, Cost, Link},
};
use crate::profile::Resolver;

impl CallTree {
    /// Makes the tree of one event's samples, in which each sample weighs as much as its period.
    /// It has [parts](Self::parts_of) if `by_scope` is set.
    pub fn of_samples(
        input: &Input,
        filter: &Filter,
        event: EventId,
        by_scope: bool,
        progress: ProgressFn<'_>,
    ) -> Self {
        let mut resolver = Resolver::new(input);
        let mut draft = Draft::default();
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
                Cost { weight: row.counts.own, count: row.counts.samples, ..Cost::default() };
            if by_scope {
                draft.set_apart(slot, row.scope);
            }
        });
        for slot in &mut draft.slots[1..] {
            if resolver.functions[slot.function].is_inlined() && slot.link() == Link::Call {
                slot.links = Link::Inlined.into();
            }
        }
        draft.finish(resolver.functions, Metric::Event(event), 1)
    }
}
