//! Drives the decoder over chunks.

use std::mem;

use coretrail_decode::{FrameStatistics, Graph};
use coretrail_input::{
    Input,
    model::{ChunkId, SourceId, Trace},
    progress::{Advance, Pass, ProgressFn},
};

use super::{
    Health, Piece, Splitter, Visitor,
    attribute::{Extent, SpaceIds, Spaces},
    lane::{Checkpoint, Lane, Shared, Step},
};

/// Decodes all of an input's trace on this thread, chunk by chunk, oldest first.
pub fn walk(
    input: &Input,
    progress: ProgressFn<'_>,
    visitor: &mut impl Visitor,
) -> (Graph, Health) {
    let Some(trace) = &input.trace else { return Default::default() };
    progress(Advance::Begin(Pass::Trace, trace.bytes()));
    let mut walker = Walker::new(input, trace);
    for chunk in trace.chunks() {
        let mut cursor = walker.open(chunk, visitor);
        while !visitor.is_done()
            && let size @ 1.. = walker.advance(&mut cursor, visitor)
        {
            progress(Advance::By(size as u64));
        }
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

pub(super) struct Lanes<'a> {
    pub chunk: ChunkId,
    /// Each is made when its source first has something to say.
    open: Vec<(SourceId, Lane<'a>)>,
}

impl Lanes<'_> {
    pub fn new(chunk: ChunkId) -> Self {
        Self { chunk, open: Vec::new() }
    }

    pub fn checkpoints(&self) -> impl Iterator<Item = (SourceId, Checkpoint)> {
        self.open.iter().map(|(source, lane)| (*source, lane.checkpoint()))
    }

    pub fn retain(&mut self, keep: impl Fn(SourceId) -> bool) {
        self.open.retain(|&(source, _)| keep(source));
    }
}

impl<'a> Walker<'a> {
    pub fn new(input: &'a Input, trace: &'a Trace) -> Self {
        Self::with_ids(input, trace, SpaceIds::default())
    }

    pub(super) fn with_ids(input: &'a Input, trace: &'a Trace, ids: SpaceIds) -> Self {
        let shared = Shared {
            graph: Graph::new(),
            spaces: Spaces::new(input, ids),
            health: Health::new(trace),
        };
        Self { input, trace, shared }
    }

    pub fn graph(&self) -> &Graph {
        &self.shared.graph
    }

    /// Starts on a chunk, and reports the loss before it, if any.
    pub fn open(&mut self, id: ChunkId, visitor: &mut impl Visitor) -> Cursor<'a> {
        let mut lanes = Lanes::new(id);
        self.begin(&mut lanes, visitor);
        Cursor { splitter: Splitter::new(self.trace.chunk(id)), lanes, finished: false }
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

    pub(super) fn take(
        &mut self,
        lanes: &mut Lanes<'a>,
        piece: Piece<'_>,
        visitor: &mut impl Visitor,
    ) {
        match piece {
            Piece::Data(source, bytes) => self.step(lanes, source, Step::Decode(bytes), visitor),
            Piece::Loss(source) => self.step(lanes, source, Step::Lose, visitor),
            Piece::Stray(id, len) => {
                *self.shared.health.stray.entry((lanes.chunk.buffer, id)).or_default() +=
                    len as u64;
            }
        }
    }

    pub(super) fn lane<'b>(&self, lanes: &'b mut Lanes<'a>, source: SourceId) -> &'b mut Lane<'a> {
        let at = lanes.open.iter().position(|(id, _)| *id == source).unwrap_or_else(|| {
            let extent = Extent::new(self.input, self.trace, lanes.chunk, source);
            lanes.open.push((source, Lane::new(extent, lanes.chunk)));
            lanes.open.len() - 1
        });
        &mut lanes.open[at].1
    }

    pub(super) fn step(
        &mut self,
        lanes: &mut Lanes<'a>,
        source: SourceId,
        step: Step<'_>,
        visitor: &mut impl Visitor,
    ) {
        self.lane(lanes, source).step(step, &mut self.shared, visitor);
    }

    /// Reports the loss before a chunk, if any.
    pub(super) fn begin(&mut self, lanes: &mut Lanes<'a>, visitor: &mut impl Visitor) {
        if self.trace.chunk(lanes.chunk).follows_loss {
            self.lose_all(lanes, visitor);
        }
    }

    /// Reports the loss after a chunk, if any, and ends its lanes.
    pub(super) fn close(
        &mut self,
        lanes: &mut Lanes<'a>,
        frames: Option<FrameStatistics>,
        visitor: &mut impl Visitor,
    ) {
        let buffer = &self.trace.buffers[lanes.chunk.buffer];
        if buffer.ends_in_loss && lanes.chunk.index + 1 == buffer.chunks.len() {
            self.lose_all(lanes, visitor);
        }
        for (_, mut lane) in lanes.open.drain(..) {
            lane.step(Step::Finish, &mut self.shared, visitor);
        }
        self.shared.health.add_frames(frames);
    }

    fn lose_all(&mut self, lanes: &mut Lanes<'a>, visitor: &mut impl Visitor) {
        for source in self.trace.chunk(lanes.chunk).layout.sources() {
            self.step(lanes, source, Step::Lose, visitor);
        }
    }

    fn close_if(&mut self, at_end: bool, cursor: &mut Cursor<'a>, visitor: &mut impl Visitor) {
        if at_end && !mem::replace(&mut cursor.finished, true) {
            self.close(&mut cursor.lanes, cursor.splitter.finish(), visitor);
        }
    }

    /// Returns the health so far, and starts it anew.
    pub(super) fn take_health(&mut self) -> Health {
        mem::replace(&mut self.shared.health, Health::new(self.trace))
    }

    pub(super) fn add_health(&mut self, health: Health) {
        self.shared.health.merge(health);
    }
}
