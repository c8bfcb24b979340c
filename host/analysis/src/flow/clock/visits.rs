//! Reads from the trace, without any code, when each thread was running.

use std::collections::BTreeMap;

use coretrail_decode::{Context, Decoder, Edge, Event, FlatMemory, GapReason, Graph, Sink};
use coretrail_input::{
    Input,
    model::{ChunkId, SourceId, Trace},
};

use crate::flow::{
    attribute::Extent,
    split::{Piece, Splitter},
};

/// A stretch of trace without an exception in it, by its first and its last timestamp.
#[derive(Clone, Copy, Debug)]
pub(super) struct Visit {
    pub chunk: ChunkId,
    pub cpu: Option<u32>,
    pub tid: Option<u32>,
    pub first: u64,
    pub last: u64,
    /// Whether trace just before this visit was lost or was not read.
    pub follows_hole: bool,
}

/// Finds the visits in about `budget` bytes of trace, half from its start and half from its end.
pub(super) fn find(input: &Input, trace: &Trace, budget: u64) -> Vec<Visit> {
    let skipped = budget / 2..trace.bytes().saturating_sub(budget / 2);
    let mut visits = Vec::new();
    let mut graph = Graph::new();
    let mut no_code = FlatMemory::new();
    let mut position = 0;
    for id in trace.chunks() {
        let chunk = trace.chunk(id);
        if skipped.contains(&position) && skipped.contains(&(position + chunk.bytes())) {
            position += chunk.bytes();
            continue;
        }
        let mut follows_hole = chunk.follows_loss;
        let mut readers = BTreeMap::<SourceId, (Decoder, VisitReader<'_>)>::new();
        let mut splitter = Splitter::new(chunk);
        loop {
            let is_read = !skipped.contains(&position);
            let len = splitter.next_slab(|piece| {
                let (Piece::Data(source, _) | Piece::Loss(source)) = piece else { return };
                let (decoder, reader) = readers.entry(source).or_insert_with(|| {
                    let reader =
                        VisitReader::new(Extent::new(input, trace, id, source), follows_hole);
                    (Decoder::new(&trace.source(source).config), reader)
                });
                match piece {
                    Piece::Data(_, bytes) if is_read => {
                        decoder.decode(bytes, &mut graph, &mut no_code, reader);
                    }
                    _ => decoder.lose(&mut graph, &mut no_code, reader),
                }
            });
            follows_hole |= !is_read;
            position += len as u64;
            if len == 0 {
                break;
            }
        }
        for (mut decoder, mut reader) in readers.into_values() {
            decoder.finish(&mut graph, &mut no_code, &mut reader);
            visits.append(&mut reader.visits);
        }
    }
    visits
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Nothing is being traced, so a timestamp says nothing about a thread.
    Off,
    On,
    /// An exception has ended the flow, and the next timestamp says when.
    Ending,
}

struct VisitReader<'a> {
    extent: Extent<'a>,
    context: Context,
    phase: Phase,
    /// Whether the next timestamp belongs to the last of `visits`.
    is_open: bool,
    follows_hole: bool,
    visits: Vec<Visit>,
}

impl<'a> VisitReader<'a> {
    fn new(extent: Extent<'a>, follows_hole: bool) -> Self {
        let context = Context::default();
        Self {
            extent,
            context,
            phase: Phase::Off,
            is_open: false,
            follows_hole,
            visits: Vec::new(),
        }
    }

    fn timestamp(&mut self, value: u64) {
        let tid = self.extent.tid(&self.context);
        match self.visits.last_mut() {
            Some(visit) if self.is_open && visit.tid == tid => visit.last = value.max(visit.last),
            _ => self.visits.push(Visit {
                chunk: self.extent.chunk_id,
                cpu: self.extent.source.cpu,
                tid,
                first: value,
                last: value,
                follows_hole: std::mem::take(&mut self.follows_hole),
            }),
        }
        self.is_open = self.phase == Phase::On;
        if !self.is_open {
            self.phase = Phase::Off;
        }
    }
}

impl Sink for VisitReader<'_> {
    fn edges(&mut self, _: &Graph, _: &[Edge]) {}

    fn event(&mut self, _: &Graph, event: Event) {
        match event {
            Event::Context(context) => self.context = context,
            Event::Resume { .. } => self.phase = Phase::On,
            Event::Exception { .. } => self.phase = Phase::Ending,
            Event::Timestamp { value, .. } if self.phase != Phase::Off && value != 0 => {
                self.timestamp(value);
            }
            Event::Gap(gap) if gap.reason == GapReason::NoImage => {}
            Event::TraceOn { .. } | Event::Gap(_) => {
                self.phase = Phase::Off;
                self.is_open = false;
                let is_loss = matches!(event, Event::Gap(gap) if gap.reason != GapReason::Unsynced);
                self.follows_hole |= is_loss;
            }
            _ => {}
        }
    }
}
