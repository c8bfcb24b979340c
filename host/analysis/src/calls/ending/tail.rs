//! The last edges of a track, and the exception after them.

use std::collections::VecDeque;

use coretrail_decode::{Address, FileOffset, ImageId, Region};
use coretrail_format::records::CodeRange;
use coretrail_input::{Input, model::Scope};

use crate::calls::{
    event::{is_breakpoint, is_fault},
    legs::LastEdge,
};

/// What has happened since a tail's last edge.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum SinceEdge {
    /// The flow has not broken, or it was lost only after an exception.
    #[default]
    Other,
    /// Only an exception has broken the flow, so it may go on seamlessly.
    Interruption,
    /// Something unseen may have run between the edge and any exception.
    UnseenFlow,
}

impl SinceEdge {
    pub fn add_gap(&mut self) {
        if *self == Self::Interruption {
            *self = Self::Other;
        }
    }
}

/// The end of a track's flow in user code, or in the kernel.
#[derive(Clone, Default)]
pub(super) struct Tail {
    pub scope: Scope,
    /// The last edges. An entry is `None` where the flow broke.
    pub edges: VecDeque<Option<LastEdge>>,
    pub exception: Option<(u16, Option<Address>)>,
    /// The region in which the decoder was at the exception.
    pub region: Region,
    pub since: SinceEdge,
    pub at_trigger: bool,
    /// Grows with each batch of flow, so that the tail which ran last has the highest value.
    pub order: u64,
}

impl Tail {
    /// How many edges are kept. Loops are folded later, so this is far more than is shown.
    pub const EDGES: usize = 1024;

    pub fn ends_in_fault(&self) -> bool {
        self.exception.is_some_and(|(number, _)| is_fault(number))
    }

    /// Returns the address at which an exception has stopped the flow.
    pub fn stopped_at(&self) -> Option<Address> {
        self.exception?.1
    }

    pub fn last_edge(&self) -> Option<LastEdge> {
        self.edges.iter().flatten().next_back().copied()
    }

    /// Returns the first instruction that did not run.
    pub fn stop(&self, input: &Input) -> Option<(ImageId, FileOffset)> {
        let address = self.stopped_at()?;
        let near = Some(self.region).filter(|it| it.contains(address));
        let view = || input.tasks.view(self.scope.thread, u64::MAX);
        let region = near.or_else(|| input.tasks.resolve(view(), address).map(Region::from))?;
        Some((region.image, FileOffset(address.0.wrapping_sub(region.bias()))))
    }

    /// Returns whether the trigger's probe caused the exception. A trigger that times calls has
    /// no single moment, because its probe stops every call.
    pub fn hit_the_probe(&self, input: &Input) -> Option<bool> {
        let trigger =
            input.trace.as_ref().filter(|it| it.trigger_timing.is_none())?.trigger.as_ref()?;
        let address = self.exception.filter(|&(number, _)| is_breakpoint(number))?.1?;
        let (image, offset) = self.stop(input)?;
        let is_there = match CodeRange::parse(&trigger.code) {
            Some(range) if range.image == CodeRange::KERNEL => range.offset == address.0,
            Some(range) => range.offset == offset.0,
            None => {
                let symbol = input.images.get(image).symbols().at(offset)?;
                symbol.start == offset && trigger.code.strip_suffix("@kernel")? == symbol.name
            }
        };
        Some(is_there && input.tasks.thread(self.scope.thread?).tid == trigger.tid)
    }
}
