//! How far the flow of one buffer has been read, and when its next arrival happened.

use std::collections::BTreeMap;

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Event, GapReason};
use coretrail_input::model::SourceId;

use super::{
    scribe::PROMPT,
    tape::{Item, Segment, Tape},
};

/// How many segments are searched for the timestamp that dates an arrival.
const SEGMENTS_AHEAD: usize = 256;

/// What a trace unit is doing.
#[derive(Clone, Copy, Default)]
struct Unit {
    /// The thread that it is tracing. This is `None` while it is off.
    on: Option<Option<ThreadId>>,
    /// The latest timestamp since it stopped.
    fresh: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Stream {
    /// The index of the next segment on the buffer's current tape.
    pub next: usize,
    /// The latest timestamp that was delivered.
    pub time: u64,
    /// Whether a timestamp dates the arrival that is waiting.
    pub dated: bool,
    units: BTreeMap<SourceId, Unit>,
}

impl Stream {
    /// Returns whether a segment resumes a thread that may have run elsewhere.
    pub fn is_arrival<T>(&self, tape: &Tape<'_, T>, segment: &Segment) -> bool {
        let tracing = self.units.get(&segment.by.source).and_then(|unit| unit.on);
        matches!(tape.first_event(segment), Some(Event::Resume { .. }))
            && tracing != Some(segment.by.scope.thread)
    }

    /// Returns a timestamp from just before the next arrival on a source.
    pub fn fresh_timestamp(&self, source: SourceId) -> Option<u64> {
        self.units.get(&source)?.fresh
    }

    /// Moves past the next segment.
    pub fn advance<T>(&mut self, tape: &Tape<'_, T>) {
        let segment = &tape.segments[self.next];
        self.next += 1;
        self.time = segment.last_timestamp.unwrap_or(self.time);
        let unit = self.units.entry(segment.by.source).or_default();
        for item in &tape.items[segment.items.clone()] {
            match *item {
                Item::Event(Event::Resume { .. }) => {
                    *unit = Unit { on: Some(segment.by.scope.thread), fresh: None };
                }
                Item::Event(Event::Timestamp { value, .. }) => {
                    unit.fresh = unit.on.is_none().then_some(value);
                }
                Item::Event(Event::Gap(gap))
                    if matches!(gap.reason, GapReason::NoImage | GapReason::CodeMismatch) => {}
                Item::Event(Event::TraceOn { .. }) => unit.on = None,
                Item::Event(Event::Gap(_) | Event::End { .. }) => *unit = Unit::default(),
                _ => {}
            }
        }
    }
}

/// The result of a search for the timestamp of an arrival.
pub(super) struct Search {
    pub time: Option<u64>,
    /// Whether the search ran out of segments, so that more of them could change the result.
    pub wants_more: bool,
}

/// Finds the time of an arrival from the timestamps after it. `segments` begins with the arrival.
pub(super) fn timestamp_ahead<'s>(
    arrival: &Segment,
    segments: impl Iterator<Item = &'s Segment>,
) -> Search {
    let found = |time| Search { time, wants_more: false };
    let mut blocks = 0;
    let mut own = None;
    let mut neighbour = None;
    for (index, segment) in segments.enumerate() {
        if segment.by.source != arrival.by.source {
            neighbour = neighbour.or(segment.timestamp);
        } else if own.is_none() {
            if segment.by.scope.thread != arrival.by.scope.thread {
                return found(neighbour);
            }
            blocks += segment.undated_blocks;
            own = segment.timestamp;
            if own.is_some() && blocks <= PROMPT {
                return found(own);
            } else if own.is_none() && segment.stops {
                return found(neighbour);
            }
        }
        // If the source's own timestamp is late, that of a neighbour can be the closer bound.
        if (blocks > PROMPT && neighbour.is_some()) || index == SEGMENTS_AHEAD {
            return found(own.into_iter().chain(neighbour).min());
        }
    }
    Search { time: own.or(neighbour), wants_more: own.is_none() }
}
