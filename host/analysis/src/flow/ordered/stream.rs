//! One buffer's flow, decoded ahead of its delivery.

use std::collections::VecDeque;

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Edge, Event, GapReason, Graph};
use coretrail_input::{
    model::{ChunkId, SourceId, Trace},
    progress::{Advance, ProgressFn},
};

use super::{OrderedVisitor, doubts::Doubts};
use crate::flow::{Cursor, Place, Visitor, Walker};

/// Small enough that the flow is still in cache when it is delivered.
const SLAB: usize = 8 << 10;

/// How many slabs to decode in search of the timestamp that dates an arrival.
const SLABS_AHEAD: usize = 8;

/// A timestamp that follows an arrival within this many blocks gives its time closely.
const PROMPT: usize = 64;

#[derive(Clone, Copy)]
enum Item {
    /// This many of the queue's edges.
    Edges(usize),
    Event(Event),
    /// A resumption of a thread that may have run elsewhere, and the timestamp just before it.
    Arrival(Event, Option<u64>),
}

#[derive(Clone, Copy, Default)]
struct Unit {
    /// The thread that it is tracing; `None` while it is off.
    on: Option<Option<ThreadId>>,
    /// A timestamp since it last stopped.
    fresh: Option<u64>,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<(Place, Item)>,
    edges: Vec<Edge>,
    delivered: usize,
    units: Vec<Unit>,
}

impl Visitor for Queue {
    #[inline]
    fn edges(&mut self, place: &Place, _: &Graph, edges: &[Edge]) {
        self.edges.extend_from_slice(edges);
        match self.items.back_mut() {
            Some((last, Item::Edges(count))) if last == place => *count += edges.len(),
            _ => self.items.push_back((*place, Item::Edges(edges.len()))),
        }
    }

    #[inline]
    fn event(&mut self, place: &Place, _: &Graph, event: Event) {
        let unit = &mut self.units[place.source.0];
        let mut item = Item::Event(event);
        match event {
            // The place of each batch already says this.
            Event::Region(_) => return,
            Event::Resume { .. } if unit.on != Some(place.scope.thread) => {
                unit.on = Some(place.scope.thread);
                item = Item::Arrival(event, unit.fresh.take());
            }
            Event::Timestamp { value, .. } if unit.on.is_none() => unit.fresh = Some(value),
            Event::Gap(gap)
                if matches!(gap.reason, GapReason::NoImage | GapReason::CodeMismatch) => {}
            Event::TraceOn { .. } => unit.on = None,
            Event::Gap(_) | Event::End { .. } => *unit = Unit::default(),
            _ => {}
        }
        self.items.push_back((*place, item));
    }
}

pub(super) struct Stream<'a> {
    trace: &'a Trace,
    progress: ProgressFn<'a>,
    /// The chunk that the queue is from.
    chunk: ChunkId,
    opened: usize,
    cursor: Option<Cursor<'a>>,
    queue: Queue,
    /// Whether timestamps order the buffers.
    stamped: bool,
    /// The latest timestamp that was delivered.
    time: u64,
    /// Whether a timestamp dates the arrival that is waiting.
    dated: bool,
}

impl<'a> Stream<'a> {
    pub fn new(trace: &'a Trace, buffer: usize, progress: ProgressFn<'a>) -> Self {
        Self {
            trace,
            progress,
            chunk: ChunkId { buffer, index: 0 },
            opened: 0,
            cursor: None,
            queue: Queue { units: vec![Unit::default(); trace.sources.len()], ..Queue::default() },
            stamped: trace.sources.iter().all(|source| source.config.timestamps()),
            time: 0,
            dated: false,
        }
    }

    /// Delivers flow up to the next arrival and returns its time, or `None` at the end. With
    /// `its_turn`, the arrival that was waiting goes first.
    pub fn run(
        &mut self,
        mut its_turn: bool,
        walker: &mut Walker<'a>,
        doubts: &mut Doubts<'_>,
        visitor: &mut impl OrderedVisitor,
    ) -> Option<u64> {
        loop {
            while self.queue.items.is_empty() {
                if visitor.is_done() || !(self.decode(walker) || self.open(walker)) {
                    self.queue = Queue::default();
                    return None;
                }
            }
            let (place, item) = self.queue.items[0];
            match item {
                Item::Edges(count) => {
                    let edges = &self.queue.edges[self.queue.delivered..][..count];
                    visitor.edges(&place, walker.graph(), edges);
                    self.queue.delivered += count;
                }
                Item::Event(event) => {
                    match event {
                        Event::Timestamp { value, .. } => self.time = value,
                        Event::Gap(gap) => doubts.gap(self.chunk, &place, gap.reason),
                        _ => {}
                    }
                    visitor.event(&place, walker.graph(), event);
                }
                Item::Arrival(_, fresh) if !its_turn && self.trace.buffers.len() > 1 => {
                    if !self.stamped {
                        return Some(doubts.estimate(self.chunk, &place));
                    }
                    let time = fresh.or_else(|| self.timestamp_ahead(place.source, walker));
                    self.dated = time.is_some();
                    return Some(time.unwrap_or(self.time));
                }
                Item::Arrival(event, _) => {
                    its_turn = false;
                    if let Some((thread, doubt)) = doubts.arrive(self.chunk, &place, self.dated) {
                        visitor.doubt(thread, doubt);
                    }
                    visitor.event(&place, walker.graph(), event);
                }
            }
            self.queue.items.pop_front();
        }
    }

    /// The time of the arrival at the head of the queue, from what follows it.
    fn timestamp_ahead(&mut self, source: SourceId, walker: &mut Walker<'a>) -> Option<u64> {
        // Where the source's own timestamp is long in coming, a neighbour's is the closer bound.
        let (mut blocks, mut neighbour, mut slabs) = (0, None, 0);
        for at in 1.. {
            while at == self.queue.items.len() {
                slabs += 1;
                if slabs > SLABS_AHEAD || !self.decode(walker) {
                    return neighbour;
                }
            }
            let (place, item) = &self.queue.items[at];
            match (*item, place.source == source) {
                (Item::Event(Event::Timestamp { value, .. }), true) => return Some(value),
                (Item::Event(Event::Timestamp { value, .. }), false) => {
                    neighbour = neighbour.or(Some(value));
                }
                (Item::Edges(count), true) => blocks += count,
                (Item::Arrival(..) | Item::Event(Event::TraceOn { .. }), true) => break,
                _ => {}
            }
            if blocks > PROMPT && neighbour.is_some() {
                break;
            }
        }
        neighbour
    }

    /// Adds the next slab of the open chunk to the queue; false if no chunk is open.
    fn decode(&mut self, walker: &mut Walker<'a>) -> bool {
        let Some(cursor) = &mut self.cursor else { return false };
        self.queue.edges.drain(..std::mem::take(&mut self.queue.delivered));
        match walker.advance_in_order(cursor, SLAB, &mut self.queue) {
            0 => self.cursor = None,
            size => (self.progress)(Advance::By(size as u64)),
        }
        true
    }

    fn open(&mut self, walker: &mut Walker<'a>) -> bool {
        let more = self.opened < self.trace.buffers[self.chunk.buffer].chunks.len();
        if more {
            self.chunk.index = self.opened;
            self.opened += 1;
            self.cursor = Some(walker.open(self.chunk, &mut self.queue));
        }
        more
    }
}
