//! Decodes parts to tapes.

use std::{collections::BTreeMap, mem, sync::Arc};

use coretrail_decode::{Context, Edge, Event, Graph};
use coretrail_input::model::SourceId;

use super::tape::{Item, Segment, Tape, Tapes, Transcriber};
use crate::flow::{
    health::Health,
    parts::{Part, Worker},
    paths::Paths,
    visitor::{Attribution, Detail, PartId, Visitor, Visitors},
};

/// A timestamp that follows an arrival within this many blocks gives its time closely.
pub(super) const PROMPT: usize = 64;

/// A worker that writes a tape for each part.
pub(super) struct Scribe<'a, 'w, T: Transcriber> {
    worker: Worker<'a>,
    writer: TapeWriter<'w, T>,
    /// The tapes that it has written. It frees them itself, because a reader that did would contend
    /// with it for the allocator's lock.
    lent: Vec<Arc<Tape<'a, T::Transcript>>>,
}

impl<'a, 'w, T: Transcriber> Scribe<'a, 'w, T> {
    pub fn new(worker: Worker<'a>, transcriber: T, others: Visitors<'w>) -> Self {
        let writer = TapeWriter {
            detail: transcriber.detail().max(others.detail()),
            transcriber,
            others,
            items: Vec::new(),
            segments: Vec::new(),
            next_turn: None,
            turns: BTreeMap::new(),
            context: None,
        };
        Self { worker, writer, lent: Vec::new() }
    }

    /// Writes a tape for each part. Returns `None` if the worker with the previous part has given up.
    pub fn write(&mut self, parts: Vec<Part<'a>>) -> Option<Tapes<'a, T::Transcript>> {
        let spent = self.lent.extract_if(.., |tape| Arc::strong_count(tape) == 1);
        for tape in spent.filter_map(Arc::into_inner) {
            self.writer.transcriber.reuse(tape.transcript);
        }
        let write = |part| self.write_part(part).map(Arc::new);
        let tapes: Vec<_> = parts.into_iter().map(write).collect::<Option<_>>()?;
        self.lent.extend(tapes.iter().cloned());
        Some(tapes)
    }

    fn write_part(&mut self, part: Part<'a>) -> Option<Tape<'a, T::Transcript>> {
        let size = part.size;
        let start = self.worker.decode(part, &mut self.writer)?;
        let TapeWriter { transcriber, items, segments, .. } = &mut self.writer;
        // The sort is stable, so the segments of one source keep their order.
        segments.sort_by_key(|segment| (segment.turn, segment.by.source));
        let items = mem::replace(items, Vec::with_capacity(items.len()));
        Some(Tape {
            start,
            size,
            transcript: transcriber.take(),
            items,
            segments: mem::take(segments),
        })
    }

    pub fn finish(mut self) -> Health {
        self.worker.finish(&mut self.writer)
    }
}

struct TapeWriter<'w, T> {
    detail: Detail,
    transcriber: T,
    /// The visitors that share the decode.
    others: Visitors<'w>,
    items: Vec<Item>,
    segments: Vec<Segment>,
    /// If this is set, the next item starts a segment in this turn.
    next_turn: Option<u32>,
    /// The turn of each source's latest segment.
    turns: BTreeMap<SourceId, u32>,
    /// The latest context in this part.
    context: Option<(SourceId, Context)>,
}

impl<T: Transcriber> TapeWriter<'_, T> {
    /// Returns the segment that the next item belongs to, after starting one if need be.
    fn segment(&mut self, by: &Attribution) -> &mut Segment {
        let kind = |by: &Attribution| (by.source, by.scope.is_outside_window);
        let goes_on = self.segments.last().is_some_and(|last| kind(&last.by) == kind(by));
        if !goes_on || self.next_turn.is_some() {
            let turn = self.turns.entry(by.source).or_default();
            *turn = self.next_turn.take().unwrap_or(0).max(*turn);
            self.segments.push(Segment {
                by: *by,
                turn: *turn,
                items: self.items.len()..self.items.len(),
                timestamp: None,
                undated_blocks: 0,
                last_timestamp: None,
                stops: false,
            });
        }
        self.segments.last_mut().expect("a segment is open")
    }

    /// Appends an item, and returns the segment that it belongs to.
    fn push(&mut self, by: &Attribution, item: Item) -> &mut Segment {
        self.segment(by).items.end += 1;
        self.items.push(item);
        self.segment(by)
    }

    /// Appends the entries that `write` makes, and returns the segment that they belong to.
    fn push_flow(&mut self, by: &Attribution, write: impl FnOnce(&mut T)) -> &mut Segment {
        let items = self.segment(by).items.clone();
        if !matches!(self.items[items].last(), Some(Item::Flow(_))) {
            self.transcriber.begin_flow();
            let first = self.transcriber.entries();
            self.push(by, Item::Flow(first..first));
        }
        write(&mut self.transcriber);
        if let Some(Item::Flow(entries)) = self.items.last_mut() {
            entries.end = self.transcriber.entries();
        }
        self.segment(by)
    }
}

impl Segment {
    /// Notes the timestamps among some paths, and the blocks before the segment's first.
    fn date(&mut self, graph: &Graph, paths: Paths<'_>) {
        let timestamps = || paths.times.iter().filter_map(|it| Some((it, it.mark.timestamp()?)));
        self.last_timestamp = timestamps().next_back().map(|it| it.1).or(self.last_timestamp);
        if self.timestamp.is_some() {
            return;
        }
        let mut undated = paths.traversals;
        if let Some((time, value)) = timestamps().next().filter(|_| !self.stops) {
            self.timestamp = Some(value);
            self.undated_blocks += time.edges();
            undated = &undated[..time.traversal()];
        }
        let enough = undated.iter().take((PROMPT + 1).saturating_sub(self.undated_blocks));
        self.undated_blocks += enough.map(|it| graph.path(it.path()).len()).sum::<usize>();
    }
}

impl<T: Transcriber> Visitor for TapeWriter<'_, T> {
    fn detail(&self) -> Detail {
        self.detail
    }

    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
        self.others.edges(by, graph, edges);
        let segment = self.push_flow(by, |it| it.edges(by, graph, edges));
        if segment.timestamp.is_none() {
            segment.undated_blocks += edges.len();
        }
    }

    fn paths(&mut self, by: &Attribution, graph: &Graph, paths: Paths<'_>) {
        self.others.paths(by, graph, paths);
        self.push_flow(by, |it| it.paths(by, graph, paths)).date(graph, paths);
    }

    fn event(&mut self, by: &Attribution, graph: &Graph, event: Event) {
        self.others.event(by, graph, event);
        // Between paths, it depends on the worker's memo whether a region is announced.
        if matches!(event, Event::Region(_)) && self.detail != Detail::Edges {
            return;
        }
        let interrupts = match event {
            Event::Timestamp { .. } | Event::Cycles(_) => false,
            // Each sync point repeats the context.
            Event::Context(it) => self.context.replace((by.source, it)) != Some((by.source, it)),
            _ => true,
        };
        if interrupts {
            self.transcriber.interrupt(graph);
        }
        if matches!(event, Event::Exception { .. }) && self.detail != Detail::Edges {
            self.push(by, Item::Event(Event::Region(by.region)));
        }
        let segment = self.push(by, Item::Event(event));
        match event {
            Event::Timestamp { value, .. } => {
                segment.timestamp = segment.timestamp.or((!segment.stops).then_some(value));
                segment.last_timestamp = Some(value);
            }
            Event::TraceOn { .. } | Event::End { .. } => segment.stops = true,
            _ => {}
        }
    }

    fn turn(&mut self, turn: u32) {
        self.next_turn = Some(turn);
    }

    fn begin_part(&mut self, part: PartId) {
        self.others.begin_part(part);
        self.turns.clear();
        self.context = None;
    }

    fn end_part(&mut self, graph: &Graph) {
        self.others.end_part(graph);
        self.transcriber.interrupt(graph);
    }

    fn forget_paths(&mut self, graph: &Graph) {
        self.others.forget_paths(graph);
        self.transcriber.forget_paths();
    }

    fn finish(&mut self, graph: &Graph) {
        self.others.finish(graph);
    }
}
