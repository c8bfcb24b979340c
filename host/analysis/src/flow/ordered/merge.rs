//! Merges the tapes of all buffers into the order of each thread.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    sync::Arc,
};

use coretrail_decode::Event;
use coretrail_input::{Input, model::Trace};

use super::{
    doubts::Doubts,
    scribe::Scribe,
    stream::{Stream, timestamp_ahead},
    supply::{Position, Supply},
    tape::{Stretch, Tape, Transcriber},
};
use crate::flow::{attribute::SpaceIds, health::Health};

/// A point between two stretches, from which another walk can go on.
#[derive(Clone)]
pub struct Bookmark<'a> {
    /// The decoders in `positions` refer to address spaces by these IDs.
    ids: SpaceIds,
    /// The start of each buffer's current tape.
    positions: Vec<Position<'a>>,
    streams: Vec<Stream>,
    doubts: Doubts<'a>,
    /// The buffers that wait at an arrival, with its time. One that has not begun has no time.
    waiting: BinaryHeap<Reverse<(Option<u64>, usize)>>,
    /// The buffer whose flow is being delivered.
    current: Option<usize>,
}

impl<'a> Bookmark<'a> {
    pub(super) fn start(input: &'a Input, trace: &'a Trace) -> Self {
        let buffers = trace.buffers.len();
        Self {
            ids: SpaceIds::default(),
            positions: vec![Position::Start; buffers],
            streams: vec![Stream::default(); buffers],
            doubts: Doubts::new(input, trace),
            waiting: (0..buffers).map(|buffer| Reverse((None, buffer))).collect(),
            current: None,
        }
    }

    pub(super) fn ids(&self) -> SpaceIds {
        self.ids.clone()
    }

    pub(super) fn positions(&self) -> Vec<Position<'a>> {
        self.positions.clone()
    }

    /// Estimates the bytes of memory that the bookmark takes.
    pub fn memory(&self) -> usize {
        let decoders = self.positions.iter().map(|position| match position {
            Position::Part(start) => start.memory(),
            _ => 0,
        });
        decoders.sum::<usize>() + size_of_val(&self.positions[..]) + self.doubts.memory()
    }
}

/// An iterator over the flow of all threads, in which each thread's flow is in order.
pub struct Merge<'a, 's, 'w, T: Transcriber> {
    supply: &'s Supply<'a, 'w, T>,
    scribe: Scribe<'a, 'w, T>,
    /// Whether timestamps order the buffers.
    is_stamped: bool,
    at: Bookmark<'a>,
    /// For each buffer, its current tape, and sometimes a few after that.
    tapes: Vec<VecDeque<Arc<Tape<'a, T::Transcript>>>>,
    bytes: u64,
}

impl<'a, 's, 'w, T: Transcriber> Merge<'a, 's, 'w, T> {
    pub(super) fn new(
        trace: &Trace,
        supply: &'s Supply<'a, 'w, T>,
        scribe: Scribe<'a, 'w, T>,
        at: Bookmark<'a>,
    ) -> Self {
        let is_stamped = trace.sources.iter().all(|source| source.config.timestamps());
        let tapes = vec![VecDeque::new(); trace.buffers.len()];
        Self { supply, scribe, is_stamped, at, tapes, bytes: 0 }
    }

    /// Returns the point just before the next stretch.
    pub fn bookmark(&self) -> Bookmark<'a> {
        let mut bookmark = self.at.clone();
        for (position, tapes) in bookmark.positions.iter_mut().zip(&self.tapes) {
            if let Some(tape) = tapes.front() {
                *position = Position::Part(Box::new(tape.start.clone()));
            }
        }
        bookmark
    }

    /// Returns the number of bytes of trace whose flow has been delivered in full.
    pub fn bytes_delivered(&self) -> u64 {
        self.bytes
    }

    pub(super) fn finish(self) -> Health {
        self.scribe.finish()
    }

    /// Returns the tape that holds the buffer's next segment, or `None` at its end.
    fn current_tape(&mut self, buffer: usize) -> Option<Arc<Tape<'a, T::Transcript>>> {
        loop {
            if self.tapes[buffer].is_empty() && !self.load(buffer) {
                self.at.positions[buffer] = Position::End;
                return None;
            }
            let tape = &self.tapes[buffer][0];
            let stream = &mut self.at.streams[buffer];
            if stream.next < tape.segments.len() {
                return Some(Arc::clone(tape));
            }
            self.bytes += tape.size;
            stream.next = 0;
            self.tapes[buffer].pop_front();
        }
    }

    /// Gets the buffer's next tapes, and returns whether there were any.
    fn load(&mut self, buffer: usize) -> bool {
        let tapes = self.supply.take(buffer, &mut self.scribe);
        tapes.map(|tapes| self.tapes[buffer].extend(tapes)).is_some()
    }

    /// Returns a time by which to order the arrival that is next on `tape`.
    fn arrival_time(&mut self, buffer: usize, tape: &Tape<'a, T::Transcript>) -> u64 {
        let chunk = tape.start.id.chunk;
        let segments = &tape.segments[self.at.streams[buffer].next..];
        let arrival = &segments[0];
        if !self.is_stamped {
            return self.at.doubts.estimate(chunk, &arrival.by);
        }
        let mut time = self.at.streams[buffer].fresh_timestamp(arrival.by.source);
        if time.is_none() {
            let mut search = timestamp_ahead(arrival, segments.iter());
            if search.wants_more && (self.tapes[buffer].len() > 1 || self.load(buffer)) {
                let later = &self.tapes[buffer][1];
                if later.start.id.chunk == chunk {
                    search = timestamp_ahead(arrival, segments.iter().chain(&later.segments));
                }
            }
            time = search.time;
        }
        let stream = &mut self.at.streams[buffer];
        stream.dated = time.is_some();
        time.unwrap_or(stream.time)
    }
}

impl<'a, T: Transcriber> Iterator for Merge<'a, '_, '_, T> {
    type Item = Stretch<'a, T::Transcript>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (buffer, has_waited) = match self.at.current.take() {
                Some(buffer) => (buffer, false),
                None => self.at.waiting.pop().map(|Reverse((time, it))| (it, time.is_some()))?,
            };
            let Some(tape) = self.current_tape(buffer) else { continue };
            let index = self.at.streams[buffer].next;
            let segment = &tape.segments[index];
            let is_arrival = self.at.streams[buffer].is_arrival(&tape, segment);
            if is_arrival && !has_waited && self.tapes.len() > 1 {
                let time = self.arrival_time(buffer, &tape);
                self.at.waiting.push(Reverse((Some(time), buffer)));
                continue;
            }

            let Bookmark { streams, doubts, current, .. } = &mut self.at;
            let chunk = tape.start.id.chunk;
            if let Some(Event::Gap(gap)) = tape.first_event(segment) {
                doubts.gap(chunk, &segment.by, gap.reason);
            }
            let dated = streams[buffer].dated;
            let doubt = is_arrival.then(|| doubts.arrive(chunk, &segment.by, dated)).flatten();
            streams[buffer].advance(&tape);
            *current = Some(buffer);
            return Some(Stretch { tape, segment: index, doubt });
        }
    }
}
