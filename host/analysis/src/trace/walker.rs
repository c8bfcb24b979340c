//! Drives the decoder over chunks.

use coretrail_decode::Graph;

use super::{
    Health, Piece, Splitter, Visitor,
    lane::{Lane, Shared, Step},
    owners::Extent,
    spaces::Spaces,
};
use crate::{
    Input,
    model::{ChunkId, SourceId, Trace},
};

/// Decodes all of an input's trace on this thread, chunk by chunk, oldest first.
pub fn walk(input: &Input, visitor: &mut impl Visitor) -> (Graph, Health) {
    let Some(trace) = &input.trace else { return Default::default() };
    let mut walker = Walker::new(input, trace);
    for chunk in trace.chunks() {
        let mut cursor = walker.open(chunk, visitor);
        while !visitor.is_done() && walker.advance(&mut cursor, visitor) > 0 {}
    }
    walker.finish()
}

/// Decodes on one thread, into one graph. Several chunks may be open at once.
pub struct Walker<'a> {
    input: &'a Input,
    trace: &'a Trace,
    shared: Shared<'a>,
}

/// A position in a chunk.
pub struct Cursor<'a> {
    splitter: Splitter<'a>,
    lanes: Lanes<'a>,
    finished: bool,
}

struct Lanes<'a> {
    chunk: ChunkId,
    /// Each is made when its source first has something to say.
    open: Vec<(SourceId, Lane<'a>)>,
}

impl<'a> Walker<'a> {
    pub fn new(input: &'a Input, trace: &'a Trace) -> Self {
        let shared =
            Shared { graph: Graph::new(), spaces: Spaces::new(input), health: Health::new(trace) };
        Self { input, trace, shared }
    }

    pub fn graph(&self) -> &Graph {
        &self.shared.graph
    }

    /// Starts on a chunk, and reports the loss before it, if any.
    pub fn open(&mut self, id: ChunkId, visitor: &mut impl Visitor) -> Cursor<'a> {
        let chunk = self.trace.chunk(id);
        let mut lanes = Lanes { chunk: id, open: Vec::new() };
        if chunk.follows_loss {
            chunk
                .layout
                .sources()
                .for_each(|source| self.step(&mut lanes, source, Step::Lose, visitor));
        }
        Cursor { splitter: Splitter::new(chunk), lanes, finished: false }
    }

    /// Decodes the next slab of a chunk and returns its size. At the end it closes the chunk and
    /// returns 0.
    pub fn advance(&mut self, cursor: &mut Cursor<'a>, visitor: &mut impl Visitor) -> usize {
        let size = cursor.splitter.next_slab(|piece| self.take(&mut cursor.lanes, piece, visitor));
        self.close_if(size == 0, cursor, visitor);
        size
    }

    /// Like [`Self::advance`], for at most `most` bytes, with sources in the order of the sink.
    pub fn advance_in_order(
        &mut self,
        cursor: &mut Cursor<'a>,
        most: usize,
        visitor: &mut impl Visitor,
    ) -> usize {
        let each = |piece: Piece<'_>| self.take(&mut cursor.lanes, piece, visitor);
        let size = cursor.splitter.next_in_order(most, each);
        self.close_if(size == 0, cursor, visitor);
        size
    }

    pub fn finish(self) -> (Graph, Health) {
        (self.shared.graph, self.shared.health)
    }

    fn take(&mut self, lanes: &mut Lanes<'a>, piece: Piece<'_>, visitor: &mut impl Visitor) {
        match piece {
            Piece::Data(source, bytes) => self.step(lanes, source, Step::Decode(bytes), visitor),
            Piece::Loss(source) => self.step(lanes, source, Step::Lose, visitor),
            Piece::Stray(id, len) => {
                *self.shared.health.stray.entry((lanes.chunk.buffer, id)).or_default() +=
                    len as u64;
            }
        }
    }

    fn step(
        &mut self,
        lanes: &mut Lanes<'a>,
        source: SourceId,
        step: Step<'_>,
        visitor: &mut impl Visitor,
    ) {
        let at = lanes.open.iter().position(|(id, _)| *id == source).unwrap_or_else(|| {
            let extent = Extent::new(self.input, self.trace, lanes.chunk, source);
            lanes.open.push((source, Lane::new(extent, lanes.chunk)));
            lanes.open.len() - 1
        });
        lanes.open[at].1.step(step, &mut self.shared, visitor);
    }

    fn close_if(&mut self, at_end: bool, cursor: &mut Cursor<'a>, visitor: &mut impl Visitor) {
        if !at_end || std::mem::replace(&mut cursor.finished, true) {
            return;
        }
        let id = cursor.lanes.chunk;
        let buffer = &self.trace.buffers[id.buffer];
        if buffer.ends_in_loss && id.index + 1 == buffer.chunks.len() {
            for source in self.trace.chunk(id).layout.sources() {
                self.step(&mut cursor.lanes, source, Step::Lose, visitor);
            }
        }
        for (_, mut lane) in cursor.lanes.open.drain(..) {
            lane.step(Step::Finish, &mut self.shared, visitor);
        }
        self.shared.health.add_frames(cursor.splitter.finish());
    }
}
