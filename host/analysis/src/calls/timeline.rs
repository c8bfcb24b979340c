//! The calls of trace as a stream.
//!
//! Where trace starts in the middle of a stack, only later returns show the callers, which must be
//! entered first. So the trace is decoded twice.

use std::io;

use coretrail_decode::Graph;
use coretrail_format::Finding;
use coretrail_input::{
    Input,
    model::{Filter, Scope},
    progress::ProgressFn,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Call, CallEvent, Exit, Link, Moment, TimeUnit, TrackId,
    event::{Step, Steps},
    machine::Machine,
    timing::Timing,
};
use crate::{
    flow::{Collector, Health, collect, ordered::walk_in_order},
    profile::Functions,
};

/// Bounds the memory of the first pass. Further callers begin where they are revealed.
const MAX_REVEALED: usize = 1 << 18;

/// Receives calls. Those of one track come in order; tracks take turns.
pub trait CallSink {
    /// `stack` is outermost first. It holds the frame that is being entered or left.
    fn event(&mut self, at: &Moment, stack: &[Call], event: CallEvent) -> io::Result<()>;
}

/// Names an unknown root by its track and its number there.
type RootId = (TrackId, u64);

/// What a first pass over the trace has learned.
pub struct Timeline<'a> {
    pub functions: Functions,
    /// The unit of [`Moment::time`], if the trace has timestamps.
    pub time_unit: Option<TimeUnit>,
    pub has_cycles: bool,
    /// The earliest time of any track.
    pub start: u64,
    /// Those that the filter admits.
    pub instructions: u64,
    /// Wherever anything ran, admitted or not.
    pub scopes: Vec<Scope>,
    /// Of all trace, without its counts of instructions.
    pub health: Health,
    /// Only those about stacks.
    pub findings: Vec<Finding>,
    input: &'a Input,
    filter: &'a Filter,
    /// Innermost first.
    revealed: FxHashMap<RootId, Vec<Call>>,
}

impl<'a> Timeline<'a> {
    /// Makes the first pass.
    pub fn survey(input: &'a Input, filter: &'a Filter, progress: ProgressFn<'_>) -> Self {
        collect(input, progress, Self::collector(input, filter))
    }

    /// Makes the first pass in a decode that other results share.
    pub fn collector(input: &'a Input, filter: &'a Filter) -> impl Collector<Output = Self> {
        let (tracks, revealed, scopes) = Default::default();
        let survey = Survey {
            input,
            filter,
            tracks,
            revealed,
            scopes,
            kept: 0,
            instructions: 0,
            start: u64::MAX,
        };
        Machine::new(input, Functions::default(), Timing::new(input, survey))
    }

    /// Makes the second pass, and stops at the sink's first error.
    pub fn play(&self, progress: ProgressFn<'_>, sink: &mut impl CallSink) -> io::Result<()> {
        let player = Player { timeline: self, sink, tracks: Vec::new(), result: Ok(()) };
        let timing = Timing::new(self.input, player);
        let mut machine = Machine::new(self.input, self.functions.clone(), timing);
        walk_in_order(self.input, progress, &mut machine);
        machine.finish().0.out.result
    }
}

impl<'a> Collector for Machine<'a, Timing<Survey<'a>>> {
    type Output = Timeline<'a>;

    const FOLLOWS_THREADS: bool = true;

    fn conclude(self, _: &Graph, health: &Health) -> Timeline<'a> {
        let (Timing { out: survey, seen, .. }, functions, findings) = self.finish();
        Timeline {
            functions,
            time_unit: seen.time_unit,
            has_cycles: seen.has_cycles,
            start: survey.start,
            instructions: survey.instructions,
            scopes: survey.scopes.into_iter().collect(),
            health: health.clone(),
            findings,
            input: survey.input,
            filter: survey.filter,
            revealed: survey.revealed,
        }
    }
}

#[derive(Default)]
struct Surveyed {
    roots: u64,
    open: Vec<u64>,
    instructions: u64,
    admitted: bool,
}

struct Survey<'a> {
    input: &'a Input,
    filter: &'a Filter,
    tracks: Vec<Surveyed>,
    revealed: FxHashMap<RootId, Vec<Call>>,
    scopes: FxHashSet<Scope>,
    kept: usize,
    instructions: u64,
    start: u64,
}

impl Steps for Survey<'_> {
    #[inline]
    fn step(&mut self, at: &Moment, step: Step) {
        if matches!(step, Step::Event(CallEvent::Enter(_) | CallEvent::Leave(..))) {
            return;
        }
        let track = at.track.slot(&mut self.tracks);
        let ran = at.instructions - std::mem::replace(&mut track.instructions, at.instructions);
        self.instructions += if track.admitted { ran } else { 0 };
        match (step, track.open.last()) {
            (Step::Event(CallEvent::Resume), _) => {
                track.admitted = self.filter.admits(self.input, at.scope);
                self.start = self.start.min(at.time);
                self.scopes.insert(at.scope);
            }
            (Step::Open, _) => {
                track.open.push(track.roots);
                track.roots += 1;
            }
            (Step::Reveal(call), Some(&root)) if self.kept < MAX_REVEALED => {
                self.kept += 1;
                self.revealed.entry((at.track, root)).or_default().push(call);
            }
            (Step::Close, _) => _ = track.open.pop(),
            _ => {}
        }
    }
}

#[derive(Default)]
struct Played {
    roots: u64,
    /// For each open root, how many of its callers were entered ahead and are still below it.
    ahead: Vec<usize>,
    stack: Vec<Call>,
    scope: Option<Scope>,
    admitted: bool,
    paused_at: Moment,
}

struct Player<'a, S> {
    timeline: &'a Timeline<'a>,
    sink: &'a mut S,
    tracks: Vec<Played>,
    result: io::Result<()>,
}

impl<S: CallSink> Player<'_, S> {
    fn play(&mut self, at: &Moment, step: Step) -> io::Result<()> {
        let (track, sink) = (at.track.slot(&mut self.tracks), &mut *self.sink);
        let mut enter = |track: &mut Played, call: Call| {
            track.stack.push(call);
            if track.admitted {
                sink.event(at, &track.stack, CallEvent::Enter(call))
            } else {
                Ok(())
            }
        };
        match step {
            Step::Open => {
                let callers = self.timeline.revealed.get(&(at.track, track.roots));
                let callers = callers.map_or(&[][..], Vec::as_slice);
                track.roots += 1;
                track.ahead.push(callers.len());
                for (depth, &call) in callers.iter().rev().enumerate() {
                    let link = if depth == 0 { Link::Unknown } else { Link::Call };
                    enter(track, Call { link, ..call })?;
                }
            }
            Step::Reveal(call) => match track.ahead.last_mut() {
                Some(ahead @ 1..) => *ahead -= 1,
                _ => enter(track, call)?,
            },
            Step::Close => _ = track.ahead.pop(),
            Step::Event(CallEvent::Enter(mut call)) => {
                if call.link == Link::Unknown && track.ahead.last() > Some(&0) {
                    call.link = Link::Call;
                }
                enter(track, call)?;
            }
            Step::Event(CallEvent::Leave(_, exit)) => {
                if let Some(&call) = track.stack.last().filter(|_| track.admitted) {
                    sink.event(at, &track.stack, CallEvent::Leave(call, exit))?;
                }
                track.stack.pop();
            }
            Step::Event(CallEvent::Resume) if track.scope != Some(at.scope) => {
                let Timeline { input, filter, .. } = self.timeline;
                let (was, is) = (track.admitted, filter.admits(input, at.scope));
                (track.scope, track.admitted) = (Some(at.scope), is);
                if is {
                    sink.event(at, if was { &track.stack } else { &[] }, CallEvent::Resume)?;
                }
                // The frames show for as long as the filter admits the thread.
                for depth in (0..track.stack.len()).rev().filter(|_| was && !is) {
                    let event = CallEvent::Leave(track.stack[depth], Exit::Cut);
                    sink.event(&track.paused_at, &track.stack[..=depth], event)?;
                }
                for depth in (0..track.stack.len()).filter(|_| is && !was) {
                    let event = CallEvent::Enter(Call { entered: false, ..track.stack[depth] });
                    sink.event(at, &track.stack[..=depth], event)?;
                }
            }
            Step::Event(event) if track.admitted => {
                track.paused_at = *at;
                sink.event(at, &track.stack, event)?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl<S: CallSink> Steps for Player<'_, S> {
    fn step(&mut self, at: &Moment, step: Step) {
        if self.result.is_ok() {
            self.result = self.play(at, step);
        }
    }

    fn is_done(&self) -> bool {
        self.result.is_err()
    }
}
