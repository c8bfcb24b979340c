//! Decodes a chunk with one program's code in place of another's, to see where that cannot be.

use std::{
    cell::{Cell, OnceCell, RefCell},
    ops::Range,
};

use coretrail_decode::{
    Address, Edge, Event, GapReason, Graph, ImageId, Memory, Region, Resume, Sink, SpaceId,
};
use rustc_hash::FxHashMap;

use super::{Extent, decode, is_user};
use crate::tasks::{Mapping, ThreadId};

/// Each trial decodes the chunk once more, so later holders of a thread ID get none.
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

    /// Whether nothing speaks against this `holder` of `tid` having run this `stretch` of the stream.
    pub fn fits(&self, tid: u32, holder: usize, stretch: &Range<u64>) -> bool {
        let Some(result) = self.results.get(holder) else { return true };
        let mismatches = result.get_or_init(|| {
            let (tid, mismatches) = (Cell::new(0), RefCell::default());
            let trial = Trial { extent: self.extent, holder, tid: &tid, mismatches: &mismatches };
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
    /// Whose code is being followed.
    tid: &'a Cell<u32>,
    mismatches: &'a RefCell<Mismatches>,
}

impl Memory for Trial<'_> {
    fn select(&mut self, resume: &Resume) -> SpaceId {
        let Extent { input, window, .. } = self.extent;
        let tid = self.extent.tid(&resume.context).filter(|_| is_user(&resume.context));
        self.tid.set(tid.unwrap_or(0));
        match tid.map(|tid| input.tasks.holders(tid, window)) {
            Some(holders @ [_, _, ..]) => {
                holders.get(self.holder).map_or(NO_CODE, |id| SpaceId(id.0))
            }
            _ => NO_CODE,
        }
    }

    fn locate(&mut self, space: SpaceId, address: Address) -> Option<Region> {
        let Extent { input, window, .. } = self.extent;
        let thread = (space != NO_CODE).then_some(ThreadId(space.0))?;
        let view = input.tasks.view(Some(thread), *window.end());
        let Mapping { start, end, image, file_offset } = input.tasks.resolve(view, address)?;
        Some(Region { start, end, image, file_offset })
    }

    fn code(&mut self, image: ImageId) -> &[u8] {
        self.extent.input.images.get(image).code().unwrap_or_default()
    }
}

impl Sink for Trial<'_> {
    fn edges(&mut self, _: &Graph, _: &[Edge]) {}

    fn event(&mut self, _: &Graph, event: Event) {
        if let Event::Gap(gap) = event
            && gap.reason == GapReason::CodeMismatch
        {
            self.mismatches.borrow_mut().entry(self.tid.get()).or_default().push(gap.offset);
        }
    }
}
