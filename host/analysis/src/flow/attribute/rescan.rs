//! Decodes a chunk an extra time, to learn something that its real decode needs from the start.

use std::cell::RefCell;

use coretrail_decode::{
    Address, Context, Decoder, Edge, Event, Graph, ImageId, Memory, Region, Resume, Sink, SpaceId,
};

use super::extent::Extent;
use crate::flow::split::{Piece, Splitter};

/// Decodes all of `extent` with a decoder and a graph of its own.
pub(super) fn decode(extent: &Extent<'_>, listener: impl Memory + Sink + Copy) {
    let mut memory = listener;
    let mut sink = listener;
    let mut decoder = Decoder::new(&extent.source.config);
    let mut graph = Graph::new();
    let mut splitter = Splitter::new(extent.chunk);
    let mut each = |piece: Piece<'_>| match piece {
        Piece::Data(id, bytes) if id == extent.id => {
            decoder.decode(bytes, &mut graph, &mut memory, &mut sink);
        }
        Piece::Loss(id) if id == extent.id => decoder.lose(&mut graph, &mut memory, &mut sink),
        _ => {}
    };
    while splitter.next_slab(&mut each) > 0 {}
    decoder.finish(&mut graph, &mut memory, &mut sink);
}

pub(super) fn is_user(context: &Context) -> bool {
    context.el.is_none_or(|el| el == 0)
}

/// Receives what trace says without any code: where execution resumed, and its events.
pub(super) trait Scan {
    fn resume(&mut self, extent: &Extent<'_>, resume: &Resume);
    fn event(&mut self, extent: &Extent<'_>, event: Event);
}

/// Shows all of `extent` to `scan`, and returns it.
pub(super) fn without_code<S: Scan>(extent: &Extent<'_>, scan: S) -> S {
    let scan = RefCell::new(scan);
    decode(extent, Scanner(extent, &scan));
    scan.into_inner()
}

#[derive(Clone, Copy)]
struct Scanner<'a>(&'a Extent<'a>, &'a RefCell<dyn Scan + 'a>);

impl Memory for Scanner<'_> {
    fn select(&mut self, resume: &Resume) -> SpaceId {
        self.1.borrow_mut().resume(self.0, resume);
        SpaceId(0)
    }

    fn locate(&mut self, _: SpaceId, _: Address) -> Option<Region> {
        None
    }

    fn code(&mut self, _: ImageId) -> &[u8] {
        &[]
    }
}

impl Sink for Scanner<'_> {
    fn edges(&mut self, _: &Graph, _: &[Edge]) {}

    fn event(&mut self, _: &Graph, event: Event) {
        self.1.borrow_mut().event(self.0, event);
    }
}
