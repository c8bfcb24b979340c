//! Runs ordered flow through a [`Stack`] for each thread.

mod track;

use std::ops::Range;

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Address, Context, Event, GapReason};
use coretrail_format::{Finding, FindingCode, text::counted};
use coretrail_input::{Input, model::SourceId};
use rustc_hash::FxHashMap;
use track::Track;

use super::{
    event::{Break, Exit, Moment, TrackId, is_breakpoint},
    legs::{Legs, Reading},
    stack::{Handler, MAX_FRAMES, Stack, Stop},
    steps::{Step, Steps},
};
use crate::flow::{
    Attribution,
    ordered::{Doubt, Reader},
};

/// Selects the tracks whose stacks a machine follows.
///
/// Every machine reads all the events, since they say which track a source is on. It skips the legs
/// of the other tracks, which are nearly all of the work.
#[derive(Clone, Copy)]
pub(super) struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    pub const ALL: Self = Self { index: 0, count: 1 };

    pub fn only(track: TrackId) -> Self {
        Self { index: track.0, count: u32::MAX }
    }

    fn has(self, track: TrackId) -> bool {
        track.0 % self.count == self.index
    }
}

/// Counts the cuts of stacks that a user can do something about.
#[derive(Clone, Copy, Default)]
pub(super) struct Cuts {
    unordered: u64,
    too_deep: u64,
}

impl Cuts {
    pub fn add(&mut self, other: Self) {
        self.unordered += other.unordered;
        self.too_deep += other.too_deep;
    }

    pub fn findings(self) -> Vec<Finding> {
        let Self { unordered, too_deep } = self;
        let mut findings = Vec::new();
        if unordered > 0 {
            let message = format!(
                "threads moved between sinks in an order that the trace does not give, so their \
                 stacks were cut {}; the counts of each function are not affected",
                counted(unordered, "time")
            );
            let fix = "record with timestamps, into one sink, or pinned to one cluster";
            findings.push(Finding::new(FindingCode::StacksUnordered, message, fix));
        }
        if too_deep > 0 {
            let message =
                format!("stacks were cut {} at {MAX_FRAMES} frames", counted(too_deep, "time"));
            let fix = "look for runaway recursion; the counts of each function are not affected";
            findings.push(Finding::new(FindingCode::StacksTooDeep, message, fix));
        }
        findings
    }
}

#[derive(Clone, Default)]
struct Unit {
    track: Option<TrackId>,
    /// The track of its flow that has no thread.
    own_track: Option<TrackId>,
    context: Context,
    /// It has stopped tracing, so a timestamp is that of whatever it traces next.
    off: bool,
    timestamp: Option<u64>,
    /// An exception has ended the flow, and the next timestamp says when.
    in_exception: bool,
}

pub(super) struct Machine<S> {
    shard: Shard,
    /// Whether a trigger has put a probe into the code, whose handler is not traced.
    is_probed: bool,
    tracks: Vec<Track>,
    pub threads: FxHashMap<ThreadId, TrackId>,
    units: Vec<Unit>,
    pub out: S,
}

impl<S> Machine<S> {
    pub fn new(input: &Input, shard: Shard, out: S) -> Self {
        let sources = input.trace.as_ref().map_or(0, |trace| trace.sources.len());
        let units = vec![Unit::default(); sources];
        Self {
            shard,
            is_probed: input.trace.as_ref().is_some_and(|trace| {
                let traces_kernel = trace.sources.iter().any(|it| it.traces_kernel == Some(true));
                trace.probed_code().is_some() && !traces_kernel
            }),
            tracks: Vec::new(),
            threads: FxHashMap::default(),
            units,
            out,
        }
    }

    /// Returns a machine that goes on from the same state, for some of this one's tracks.
    pub fn fork<T>(&self, shard: Shard, out: T) -> Machine<T> {
        Machine {
            shard,
            is_probed: self.is_probed,
            tracks: self.tracks.clone(),
            threads: self.threads.clone(),
            units: self.units.clone(),
            out,
        }
    }

    /// Estimates the bytes of memory that a fork takes, without its output.
    pub fn memory(&self) -> usize {
        let stacks: usize = self.tracks.iter().map(|track| track.stack.memory()).sum();
        stacks + size_of_val(&self.tracks[..]) + size_of_val(&self.units[..])
    }

    /// Returns the track that a source is tracing, or last traced.
    pub fn track_of(&self, source: SourceId) -> Option<TrackId> {
        self.units[source.0].track
    }

    /// Returns whether a track last resumed on this source.
    pub fn is_on(&self, track: TrackId, source: SourceId) -> bool {
        self.tracks[track.index()].source == source
    }

    /// Returns how many instructions a track has run, or `None` if it has not begun.
    pub fn instructions(&self, track: TrackId) -> Option<u64> {
        Some(self.tracks.get(track.index())?.stack.at.instructions)
    }
}

impl<S: Steps> Machine<S> {
    /// Closes the frames that are still open.
    pub fn finish(mut self) -> (S, Cuts) {
        let mut cuts = Cuts::default();
        for Track { stack, .. } in &mut self.tracks {
            stack.pause_for_good(&mut self.out);
            stack.clear(Exit::End, &mut self.out);
            self.out.step(&stack.at, Step::End);
            cuts.add(Cuts { unordered: stack.unordered, too_deep: stack.too_deep });
        }
        (self.out, cuts)
    }

    /// Returns the stack of a source's thread, unless the thread has moved to another source.
    fn stack_of(tracks: &mut [Track], id: Option<TrackId>, source: SourceId) -> Option<&mut Stack> {
        let track = &mut tracks[id?.index()];
        (track.source == source).then_some(&mut track.stack)
    }

    fn resume(&mut self, by: &Attribution, address: Address) {
        let unit = &mut self.units[by.source.0];
        let context = (unit.context.context_id, unit.context.vmid);
        let fresh = TrackId(self.tracks.len() as u32);
        let id = match by.scope.thread {
            Some(thread) => *self.threads.entry(thread).or_insert(fresh),
            None => *unit.own_track.get_or_insert(fresh),
        };
        if id == fresh {
            let stack = Stack::new(Moment { track: id, scope: by.scope, ..Moment::default() });
            self.tracks.push(Track { stack, source: by.source, context, timestamp: None });
        }
        let last = unit.track.replace(id).filter(|&last| last != id);
        if let Some(stack) = Self::stack_of(&mut self.tracks, last, by.source) {
            stop_tracing(stack, Stop::Switch(address.0));
        }
        let track = &mut self.tracks[id.index()];
        if std::mem::replace(&mut track.source, by.source) != by.source {
            stop_tracing(&mut track.stack, Stop::Break(Break::NotTraced));
        }
        if std::mem::replace(&mut track.context, context) != context && by.scope.thread.is_none() {
            break_off(&mut track.stack, Break::OtherStack);
        }
        track.timestamp = unit.timestamp.take();
        unit.off = false;
        unit.in_exception = false;
    }
}

/// Notes a stop, unless there is one already.
fn stop_tracing(stack: &mut Stack, stop: Stop) {
    match &mut stack.stop {
        None => stack.stop = Some(stop),
        Some(Stop::Exception { handler, .. }) => *handler = Handler::Untraced,
        Some(_) => {}
    }
}

/// Notes a break. It replaces any earlier stop that the stack could have survived.
fn break_off(stack: &mut Stack, why: Break) {
    let mild =
        [Break::NotTraced, Break::Trace(GapReason::NoImage), Break::Trace(GapReason::CodeMismatch)];
    match stack.stop {
        Some(Stop::Fresh) => {}
        Some(Stop::Break(earlier)) if !mild.contains(&earlier) => {}
        Some(Stop::Break(earlier)) if earlier != mild[0] && why == mild[1] => {}
        _ => stack.stop = Some(Stop::Break(why)),
    }
}

impl<S: Steps> Reader<Legs> for Machine<S> {
    fn flow(&mut self, by: &Attribution, legs: &Legs, entries: Range<usize>) {
        let unit = &self.units[by.source.0];
        let Some(id) = unit.track else { return };
        let track = &mut self.tracks[id.index()];
        if std::mem::replace(&mut track.source, by.source) != by.source {
            // The thread's later flow, on another source, was delivered before this.
            break_off(&mut track.stack, Break::Unordered);
        }
        let privileged = unit.context.el.is_some_and(|el| el > 0);
        match self.shard.has(id) {
            true => track.run(by, privileged, legs, entries, &mut self.out),
            false => track.skip(legs, entries, &mut self.out),
        }
        self.out.flush();
    }

    fn event(&mut self, by: &Attribution, event: Event) {
        let unit = &mut self.units[by.source.0];
        let stack = Self::stack_of(&mut self.tracks, unit.track, by.source);
        match (event, stack) {
            (Event::Resume { address, .. }, _) => self.resume(by, address),
            (Event::Context(context), _) => unit.context = context,
            (Event::Timestamp { value, .. }, Some(stack)) if !unit.off => {
                if stack.stop.is_none() || std::mem::take(&mut unit.in_exception) {
                    self.out.reading(&stack.at, Reading::Timestamp(value));
                } else if let Some(track) = unit.track {
                    self.tracks[track.index()].timestamp = Some(value);
                    unit.timestamp = Some(value);
                }
            }
            (Event::Timestamp { value, .. }, _) => unit.timestamp = Some(value),
            (Event::Cycles(cycles), Some(stack)) => {
                self.out.reading(&stack.at, Reading::of_cycles(cycles));
            }
            (Event::Exception { number, return_address, .. }, Some(stack)) => {
                unit.in_exception = stack.stop.is_none();
                unit.timestamp = None;
                stack.exception(number, return_address.map(|at| at.0), &mut self.out);
                if self.is_probed && is_breakpoint(number) {
                    stack.hit_probe();
                }
            }
            // On the M profile an ordinary return can end a handler.
            (Event::ExceptionReturn, Some(stack)) if stack.stop.is_none() => {
                stack.return_from_exception(&mut self.out);
            }
            (Event::TraceOn { .. } | Event::End { .. }, stack) => {
                if !std::mem::replace(&mut unit.off, true) || matches!(event, Event::End { .. }) {
                    unit.timestamp = None;
                }
                if let Some(stack) = stack {
                    stop_tracing(stack, Stop::Break(Break::NotTraced));
                }
                if matches!(event, Event::End { .. }) {
                    unit.context = Context::default();
                }
            }
            (Event::Gap(gap), Some(stack)) => {
                let in_kernel = gap.address.is_some_and(|address| address.0 >> 63 != 0)
                    || unit.context.el.is_some_and(|el| el > 0);
                let is_loss = matches!(gap.reason, GapReason::Lost | GapReason::Unsynced);
                match &mut stack.stop {
                    Some(Stop::Exception { handler, .. })
                        if gap.reason == GapReason::NoImage && in_kernel && !stack.in_kernel =>
                    {
                        *handler = Handler::Untraced;
                    }
                    // The thread had left this source. If it may have come back during the loss,
                    // the walk will send a doubt.
                    Some(_) if is_loss && unit.off && stack.at.scope.thread.is_some() => {}
                    _ => break_off(stack, Break::Trace(gap.reason)),
                }
            }
            (event, Some(stack)) if event.breaks_flow() => {
                break_off(stack, Break::UnknownPath);
            }
            _ => {}
        }
        self.out.flush();
    }

    fn doubt(&mut self, thread: ThreadId, doubt: Doubt) {
        if let Some(id) = self.threads.get(&thread) {
            let why = match doubt {
                Doubt::Lost => Break::Trace(GapReason::Lost),
                Doubt::Unordered => Break::Unordered,
            };
            break_off(&mut self.tracks[id.index()].stack, why);
        }
    }
}
