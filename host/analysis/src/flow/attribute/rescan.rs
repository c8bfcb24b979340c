//! Decodes a chunk an extra time, to learn something that its real decode needs from the start.

use coretrail_decode::{Context, Decoder, Graph, Memory, Sink};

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
