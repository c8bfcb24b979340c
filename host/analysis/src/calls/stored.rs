//! Converts between a call tree and the form in which merged counts keep it.

use coretrail_decode::{Address, FileOffset, ImageId};
use coretrail_input::{
    Input,
    model::{
        Metric,
        counts::{StackSite, Stacks},
    },
};

use super::{
    draft::Draft,
    tree::{CallTree, Cost, Link},
};
use crate::profile::Functions;

/// A link is stored as its index in this list.
const LINKS: [Link; 5] = [Link::Call, Link::Jump, Link::Signal, Link::Exception, Link::Unknown];

impl Link {
    pub(crate) fn stored(self) -> u8 {
        LINKS.iter().position(|&link| link == self).unwrap_or_default() as u8
    }
}

impl CallTree {
    /// Rebuilds the tree of `metric` from the `stacks` of an input that consists of counts.
    pub(crate) fn of_stored(input: &Input, stacks: &Stacks, metric: Metric) -> Self {
        let mut functions = Functions::default();
        let mut draft = Draft::default();
        let mut slots = vec![Draft::BASE; stacks.0.len() + 1];
        for (key, counts) in &stacks.0 {
            let function = match key.site {
                StackSite::Code((image, offset)) if metric.is_traced() => {
                    functions.traced(&input.images, ImageId(image), FileOffset(offset))
                }
                StackSite::Code((image, offset)) => {
                    functions.sampled(&input.images, ImageId(image), FileOffset(offset))
                }
                StackSite::Unmapped(address, kernel) => {
                    functions.unmapped(Address(address), kernel)
                }
            };
            let link = LINKS.get(usize::from(key.link)).copied().unwrap_or(Link::Unknown);
            let id = draft.child(slots[key.parent as usize], function, link);
            slots[counts.number as usize] = id;
            let slot = &mut draft.slots[id as usize];
            slot.own += Cost {
                weight: counts.weight,
                count: if metric.is_traced() { counts.weight } else { counts.samples },
                cycles: counts.cycles,
                ..Cost::default()
            };
            slot.calls += counts.calls;
            slot.inferred |= counts.inferred;
        }
        let mut tree = draft.finish(functions, metric, 1);
        tree.has_cycles = stacks.0.values().any(|counts| counts.cycles > 0);
        tree
    }
}
