//! Checkpoints from which a thread's calls can be decoded again.

use std::{io, ops::Range};

use super::{
    player::CallSink,
    survey::{Survey, Surveyed},
};
use crate::{
    calls::{
        event::{Call, CallEvent, Moment, TrackId},
        machine::{Machine, Shard},
        timing::Timing,
    },
    flow::ordered::Bookmark,
};

/// The number of bytes of trace between two checkpoints, until there are too many.
const FIRST_SPACING: u64 = 64 << 10;
const MOST_CHECKPOINTS: usize = 256;
/// The bytes of memory that all checkpoints together may take.
const MOST_MEMORY: usize = 32 << 20;

/// A stretch of one track's calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// The track. [`Timeline::track_of`](super::Timeline::track_of) gives that of a thread.
    pub track: TrackId,
    /// What `range` counts.
    pub axis: Axis,
    /// The events at these values belong to the window.
    pub range: Range<u64>,
}

/// A count by which to find a place in a track.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// [`Moment::instructions`].
    Instructions,
    /// [`Moment::time`].
    Time,
}

/// The state of the first pass between two stretches of flow.
pub(super) struct Checkpoint<'a> {
    pub bookmark: Bookmark<'a>,
    pub machine: Machine<Timing<Vec<Surveyed>>>,
    memory: usize,
}

impl Checkpoint<'_> {
    /// Returns whether all the events of a window come after the checkpoint.
    fn precedes(&self, window: &Window) -> bool {
        self.machine.instructions(window.track).is_none_or(|instructions| match window.axis {
            Axis::Instructions => instructions < window.range.start,
            Axis::Time => self.machine.out.time_reached(window.track) < window.range.start,
        })
    }
}

/// Evenly spaced checkpoints. Whenever they grow past a limit, every second one is dropped.
pub(super) struct Index<'a> {
    checkpoints: Vec<Checkpoint<'a>>,
    spacing: u64,
    /// The number of bytes of trace before the latest checkpoint.
    latest: u64,
}

impl<'a> Index<'a> {
    pub fn new() -> Self {
        Self { checkpoints: Vec::new(), spacing: FIRST_SPACING, latest: 0 }
    }

    /// Adds a checkpoint if one is due after `bytes` of trace.
    pub fn advance(
        &mut self,
        bytes: u64,
        bookmark: impl FnOnce() -> Bookmark<'a>,
        machine: &Machine<Timing<Survey<'_>>>,
    ) {
        if bytes - self.latest < self.spacing {
            return;
        }
        self.latest = bytes;
        let bookmark = bookmark();
        let tracks = machine.out.out.tracks.clone();
        let frames: usize = tracks.iter().map(|track| size_of_val(&track.stack[..])).sum();
        let memory = bookmark.memory()
            + machine.memory()
            + machine.out.memory()
            + size_of_val(&tracks[..])
            + frames;
        let machine = machine.fork(Shard::ALL, machine.out.fork(tracks));
        self.checkpoints.push(Checkpoint { bookmark, machine, memory });

        while self.checkpoints.len() > MOST_CHECKPOINTS
            || self.checkpoints.iter().map(|it| it.memory).sum::<usize>() > MOST_MEMORY
        {
            let mut keeps = [false, true].into_iter().cycle();
            self.checkpoints.retain(|_| keeps.next() == Some(true));
            self.spacing = self.spacing.saturating_mul(2);
        }
    }

    /// Returns the latest checkpoint from which all of a window can be decoded.
    pub fn before(&self, window: &Window) -> Option<&Checkpoint<'a>> {
        self.checkpoints[..self.checkpoints.partition_point(|it| it.precedes(window))].last()
    }
}

/// Passes on only the events of a window.
pub(super) struct Clip<'a, S> {
    pub window: &'a Window,
    pub sink: S,
    /// Whether an event after the window has been seen.
    pub is_past: bool,
}

impl<S: CallSink> CallSink for Clip<'_, S> {
    fn event(&mut self, at: &Moment, stack: &[Call], event: CallEvent) -> io::Result<()> {
        let position = match self.window.axis {
            Axis::Instructions => at.instructions,
            Axis::Time => at.time,
        };
        if at.track != self.window.track {
            return Ok(());
        }
        self.is_past |= position >= self.window.range.end;
        match self.window.range.contains(&position) {
            true => self.sink.event(at, stack, event),
            false => Ok(()),
        }
    }

    fn is_done(&self) -> bool {
        self.is_past || self.sink.is_done()
    }
}

/// Identifies one call, by the point at which it began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallStart {
    /// The stack that the call is on.
    pub track: TrackId,
    /// The instructions that the track had run before the call.
    pub instructions: u64,
}

/// Passes on only the events of the first call that begins, with that call as the outermost frame.
pub(super) struct FirstCall<S> {
    pub sink: S,
    /// The number of frames below the call, once it has begun.
    pub below: Option<usize>,
    pub has_ended: bool,
}

impl<S: CallSink> CallSink for FirstCall<S> {
    fn event(&mut self, at: &Moment, stack: &[Call], event: CallEvent) -> io::Result<()> {
        if self.below.is_none() && matches!(event, CallEvent::Enter(call) if call.entered) {
            self.below = Some(stack.len() - 1);
        }
        let Some(below) = self.below.filter(|_| !self.has_ended) else { return Ok(()) };
        self.has_ended = stack.len() == below + 1 && matches!(event, CallEvent::Leave(..));
        self.sink.event(at, stack.get(below..).unwrap_or_default(), event)
    }

    fn is_done(&self) -> bool {
        self.has_ended || self.sink.is_done()
    }
}
