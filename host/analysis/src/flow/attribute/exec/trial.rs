//! Decodes a chunk with the code of one candidate program, to find where the trace rules that
//! program out.

use std::{
    cell::{Cell, OnceCell, RefCell},
    ops::Range,
};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{
    Address, Edge, Event, GapReason, Graph, ImageId, Memory, Region, Resume, Sink, SpaceId,
};
use rustc_hash::FxHashMap;

use crate::flow::attribute::{
    extent::Extent,
    rescan::{decode, is_user},
};

/// Each trial decodes the chunk once more, so only this many holders of a thread ID get one.
const MOST_TRIALS: usize = 8;
const NO_CODE: SpaceId = SpaceId(u32::MAX);

/// For each thread ID, the stream offsets at which the trace disagrees with the code, in order.
type Mismatches = FxHashMap<u32, Vec<u64>>;

/// Trial N gives every thread ID to its Nth holder in the chunk.
pub(super) struct Trials<'a> {
    extent: &'a Extent<'a>,
    results: [OnceCell<Mismatches>; MOST_TRIALS],
}

impl<'a> Trials<'a> {
    pub fn new(extent: &'a Extent<'a>) -> Self {
        Self { extent, results: Default::default() }
    }

    /// Returns whether this `holder` of `tid` can have run this `stretch` of the stream.
    pub fn fits(&self, tid: u32, holder: usize, stretch: &Range<u64>) -> bool {
        let Some(result) = self.results.get(holder) else { return true };
        let mismatches = result.get_or_init(|| {
            let owner = Cell::new((0, NO_CODE));
            let mismatches = RefCell::default();
            let trial =
                Trial { extent: self.extent, holder, owner: &owner, mismatches: &mismatches };
            decode(self.extent, trial);
            mismatches.take()
        });
        let offsets = mismatches.get(&tid).map_or(&[][..], Vec::as_slice);
        let first = offsets.get(offsets.partition_point(|&offset| offset < stretch.start));
        first.is_none_or(|&offset| offset >= stretch.end)
    }
}

#[derive(Clone, Copy)]
struct Trial<'a> {
    extent: &'a Extent<'a>,
    holder: usize,
    /// The thread ID whose code is being followed, and its space.
    owner: &'a Cell<(u32, SpaceId)>,
    mismatches: &'a RefCell<Mismatches>,
}

impl Memory for Trial<'_> {
    fn select(&mut self, resume: &Resume) -> SpaceId {
        let Extent { input, window, .. } = self.extent;
        let tid = self.extent.tid(&resume.context).filter(|_| is_user(&resume.context));
        let holders = tid.map_or(&[][..], |tid| input.tasks.holders(tid, window));
        let holder = holders.get(self.holder).filter(|_| holders.len() > 1);
        let space = holder.map_or(NO_CODE, |id| SpaceId(id.0));
        self.owner.set((tid.unwrap_or(0), space));
        space
    }

    fn locate(&mut self, space: SpaceId, address: Address) -> Option<Region> {
        let Extent { input, window, .. } = self.extent;
        let thread = (space != NO_CODE).then_some(ThreadId(space.0))?;
        let view = input.tasks.view(Some(thread), *window.end());
        input.tasks.resolve(view, address).map(Region::from)
    }

    fn code(&mut self, image: ImageId) -> &[u8] {
        self.extent.input.images.get(image).code().unwrap_or_default()
    }
}

impl Sink for Trial<'_> {
    fn edges(&mut self, _: &Graph, _: &[Edge]) {}

    fn event(&mut self, _: &Graph, event: Event) {
        let (Event::Gap(gap), (tid, space)) = (event, self.owner.get()) else { return };
        let disagrees = match (gap.reason, gap.address) {
            (GapReason::CodeMismatch, _) => true,
            // The wrong code often leads to an unmapped address. If an image is mapped there but is
            // not available, that proves nothing.
            (GapReason::NoImage, Some(address)) if space != NO_CODE => {
                self.locate(space, address).is_none_or(|found| !self.code(found.image).is_empty())
            }
            _ => false,
        };
        if disagrees {
            self.mismatches.borrow_mut().entry(tid).or_default().push(gap.offset);
        }
    }
}
