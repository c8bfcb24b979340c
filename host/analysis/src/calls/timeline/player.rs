//! The second pass, which delivers calls with the callers that the first pass found.

use std::io;

use coretrail_input::{
    Input,
    model::{Filter, Scope},
};

use super::survey::{Revealed, Surveyed};
use crate::{
    calls::{
        event::{Call, CallEvent, Exit, Moment, TrackId},
        steps::{Step, Steps},
        tree::Link,
    },
    profile::FunctionId,
};

/// Receives calls. The calls of one track come in order, and the tracks take turns.
pub trait CallSink {
    /// Receives one event. `stack` is outermost first, and includes the frame that is being entered
    /// or left. An error stops the decoding.
    fn event(&mut self, at: &Moment, stack: &[Call], event: CallEvent) -> io::Result<()>;

    /// Returns whether the sink wants no more events, so that the decoding can stop.
    fn is_done(&self) -> bool {
        false
    }
}

/// What the second pass needs to know from the first.
pub(super) struct Script<'a> {
    pub input: &'a Input,
    pub filter: &'a Filter,
    pub revealed: Revealed,
    /// The public ID of each function, indexed by the ID that the workers gave it.
    pub new_ids: Vec<FunctionId>,
}

impl Script<'_> {
    /// Returns the callers that returns will reveal below an unknown root, innermost first.
    fn callers(&self, track: TrackId, root: u64) -> &[Call] {
        self.revealed.get(&(track, root)).map_or(&[], Vec::as_slice)
    }

    fn renamed(&self, call: Call) -> Call {
        Call { function: self.new_ids[call.function.0 as usize], ..call }
    }
}

/// Turns revealed callers into the frames to enter. Only the outermost has an unknown caller.
fn outermost_first(callers: &[Call]) -> impl Iterator<Item = Call> {
    let link = |depth| if depth == 0 { Link::Unknown } else { Link::Call };
    callers.iter().rev().enumerate().map(move |(depth, &call)| Call { link: link(depth), ..call })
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

impl Played {
    /// Returns the state that playing would have reached where the survey had `surveyed`.
    fn at(script: &Script<'_>, track: TrackId, surveyed: &Surveyed) -> Self {
        let Surveyed { roots, scope, admitted, paused_at, .. } = *surveyed;
        let mut played = Self { roots, scope, admitted, paused_at, ..Self::default() };
        let mut open = surveyed.open.iter().peekable();
        for depth in 0..=surveyed.stack.len() {
            while let Some(root) = open.next_if(|root| root.depth == depth) {
                let callers = script.callers(track, root.number);
                let ahead = callers.get(root.revealed..).unwrap_or_default();
                played.ahead.push(ahead.len());
                played.stack.extend(outermost_first(ahead).map(|call| script.renamed(call)));
            }
            let call = surveyed.stack.get(depth).map(|&call| script.renamed(played.linked(call)));
            played.stack.extend(call);
        }
        played
    }

    /// Corrects the link of a root whose caller was entered ahead.
    fn linked(&self, call: Call) -> Call {
        match call.link == Link::Unknown && self.ahead.last() > Some(&0) {
            true => Call { link: Link::Call, ..call },
            false => call,
        }
    }
}

pub(super) struct Player<'a, S> {
    script: &'a Script<'a>,
    pub sink: S,
    tracks: Vec<Played>,
    pub result: io::Result<()>,
}

impl<'a, S: CallSink> Player<'a, S> {
    pub fn new(script: &'a Script<'a>, sink: S) -> Self {
        Self { script, sink, tracks: Vec::new(), result: Ok(()) }
    }

    /// Makes a track go on from the point at which the survey had `surveyed`.
    pub fn seek(&mut self, track: TrackId, surveyed: &Surveyed) {
        *track.slot(&mut self.tracks) = Played::at(self.script, track, surveyed);
    }

    fn play(&mut self, at: &Moment, step: Step) -> io::Result<()> {
        let Self { script, sink, tracks, .. } = self;
        let track = at.track.slot(tracks);
        let mut enter = |track: &mut Played, call: Call| {
            let call = script.renamed(call);
            track.stack.push(call);
            if track.admitted {
                sink.event(at, &track.stack, CallEvent::Enter(call))
            } else {
                Ok(())
            }
        };
        match step {
            Step::Open => {
                let callers = script.callers(at.track, track.roots);
                track.roots += 1;
                track.ahead.push(callers.len());
                for call in outermost_first(callers) {
                    enter(track, call)?;
                }
            }
            Step::Reveal(call) => match track.ahead.last_mut() {
                Some(ahead @ 1..) => *ahead -= 1,
                _ => enter(track, call)?,
            },
            Step::Close => _ = track.ahead.pop(),
            Step::Enter(call) => enter(track, track.linked(call))?,
            Step::Leave(exit) => {
                if let Some(&call) = track.stack.last().filter(|_| track.admitted) {
                    sink.event(at, &track.stack, CallEvent::Leave(call, exit))?;
                }
                track.stack.pop();
            }
            Step::Event(event @ (CallEvent::Resume | CallEvent::WindowEdge))
                if track.scope != Some(at.scope) =>
            {
                let left_at = if event == CallEvent::Resume { track.paused_at } else { *at };
                let was = track.admitted;
                let is = script.filter.admits(script.input, at.scope);
                track.scope = Some(at.scope);
                track.admitted = is;
                if is {
                    sink.event(at, if was { &track.stack } else { &[] }, CallEvent::Resume)?;
                }
                // The sink sees the frames for as long as the filter admits the thread.
                for depth in (0..track.stack.len()).rev().filter(|_| was && !is) {
                    let event = CallEvent::Leave(track.stack[depth], Exit::Cut);
                    sink.event(&left_at, &track.stack[..=depth], event)?;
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
}

impl<S: CallSink> CallSink for &mut S {
    #[inline]
    fn event(&mut self, at: &Moment, stack: &[Call], event: CallEvent) -> io::Result<()> {
        (**self).event(at, stack, event)
    }

    fn is_done(&self) -> bool {
        (**self).is_done()
    }
}
