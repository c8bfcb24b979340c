//! Keeps the tail of each track's flow, and chooses the one that an [`Ending`] shows.

use std::ops::Range;

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Address, Event};
use coretrail_input::{Input, model::Scope};

use super::{
    calls::{Calls, Recorder},
    model::{Ending, EndingRequest, ThreadEnd, keep},
    spots::Spots,
    tail::{SinceEdge, Tail},
};
use crate::{
    calls::{
        event::Moment,
        legs::Legs,
        machine::{Machine, Shard},
        waits::Pause,
    },
    flow::{
        Attribution,
        ordered::{Doubt, Reader},
    },
    profile::{FunctionId, Functions},
};

/// The names of the functions through which a program sends a signal, without leading underscores.
const RAISERS: [&str; 6] = ["abort", "raise", "gsignal", "kill", "tgkill", "pthread_kill"];

/// The indices in [`Watched::tails`].
const USER: usize = 0;
const KERNEL: usize = 1;

#[derive(Default)]
struct Watched {
    /// The tails of the track's user code, and of the kernel.
    tails: [Tail; 2],
    /// The index of the tail that ran last.
    last: usize,
    /// The state at a fault after which other code ran, for as long as that may be its handler.
    fault: Option<Box<(Tail, Calls)>>,
}

impl Watched {
    /// Notes where the code of the last tail goes on. After an ordinary page fault, that is where it
    /// stopped. Otherwise a signal handler may be starting.
    fn go_on_at(&mut self, address: Option<Address>, calls: &mut Calls) {
        let tail = &self.tails[self.last];
        let is_diverted = self.last == USER && tail.ends_in_fault() && tail.stopped_at() != address;
        if is_diverted && !calls.expects_handler && calls.running_handler().is_none() {
            self.fault = Some(Box::new((tail.clone(), calls.clone())));
            calls.expects_handler = true;
        }
    }
}

/// The end of one track.
struct Candidate {
    tail: Tail,
    calls: Calls,
    in_kernel: bool,
    /// The fault whose handler was still running at the end, and that handler.
    handled: Option<(Box<(Tail, Calls)>, FunctionId)>,
}

pub(crate) struct Watcher<'a> {
    input: &'a Input,
    request: EndingRequest,
    machine: Machine<Recorder>,
    tracks: Vec<Watched>,
    batches: u64,
    /// An admitted thread has reached the trigger, so whatever follows is left out.
    triggered: bool,
}

impl<'a> Watcher<'a> {
    /// How many edges the legs must keep before each interruption.
    pub const EDGES: usize = Tail::EDGES;

    pub fn new(input: &'a Input, request: EndingRequest) -> Self {
        let machine = Machine::new(input, Shard::ALL, Recorder::default());
        Self { input, request, machine, tracks: Vec::new(), batches: 0, triggered: false }
    }
}

impl Reader<Legs> for Watcher<'_> {
    fn flow(&mut self, by: &Attribution, legs: &Legs, entries: Range<usize>) {
        let Some(id) = self.machine.track_of(by.source).filter(|_| !self.triggered) else { return };
        let watched = id.slot(&mut self.tracks);
        let first = legs.list[entries.clone()].iter().find(|it| !it.leg.names_inlined());
        watched.last = if first.is_some_and(|it| it.leg.is_kernel()) { KERNEL } else { USER };
        let address = first.map(|it| Address(it.address()));
        watched.go_on_at(address, id.slot(&mut self.machine.out.0));
        let tail = &mut watched.tails[watched.last];
        if tail.since == SinceEdge::Interruption && tail.stopped_at() == address {
            // This is the mark that the exception left.
            tail.edges.pop_back();
        }
        self.machine.flow(by, legs, entries.clone());
        id.slot(&mut self.machine.out.0).expects_handler = false;

        self.batches += 1;
        tail.scope = Scope { is_outside_window: false, ..by.scope };
        tail.order = self.batches;
        tail.exception = None;
        tail.since = SinceEdge::Other;
        tail.edges.extend(legs.last_edges(entries).iter().copied().map(Some));
        tail.edges.drain(..tail.edges.len().saturating_sub(Self::EDGES));
    }

    fn event(&mut self, by: &Attribution, event: Event) {
        if self.triggered {
            return;
        }
        self.machine.event(by, event);
        let Some(id) = self.machine.track_of(by.source) else { return };
        let watched = id.slot(&mut self.tracks);
        if matches!(event, Event::Gap(_)) {
            watched.tails.iter_mut().for_each(|tail| tail.since.add_gap());
        }
        if !self.machine.is_on(id, by.source) || !event.breaks_flow() {
            return;
        }
        // An exception can follow another with no instruction between them, even on another CPU.
        if let Event::Exception { return_address, .. } = event {
            if return_address.is_some() && return_address == watched.tails[USER].stopped_at() {
                watched.last = USER;
            }
            watched.go_on_at(return_address, id.slot(&mut self.machine.out.0));
        }
        let tail = &mut watched.tails[watched.last];
        match event {
            Event::Exception { number, return_address, .. } => {
                let earlier = tail.exception.replace((number, return_address));
                if earlier.is_some_and(|(_, address)| address != return_address) {
                    tail.since = SinceEdge::UnseenFlow;
                } else if tail.edges.back().is_some_and(Option::is_some) {
                    tail.since = SinceEdge::Interruption;
                }
                (tail.region, tail.scope.cpu) = (by.region, by.scope.cpu);
                tail.at_trigger = tail.hit_the_probe(self.input) == Some(true)
                    && self.request.threads.admits(self.input, tail.scope);
                self.triggered = tail.at_trigger;
            }
            // After an exception, the comparison of addresses above decides.
            _ if tail.exception.is_some() => {}
            _ => tail.since = SinceEdge::UnseenFlow,
        }
        if tail.edges.back().is_some_and(Option::is_some) {
            keep(&mut tail.edges, Tail::EDGES, None);
        }
    }

    fn doubt(&mut self, thread: ThreadId, doubt: Doubt) {
        if !self.triggered {
            self.machine.doubt(thread, doubt);
            if let Some(id) = self.machine.threads.get(&thread) {
                let tails = &mut id.slot(&mut self.tracks).tails;
                tails.iter_mut().for_each(|tail| tail.since.add_gap());
            }
        }
    }
}

impl Watcher<'_> {
    /// Returns the ending of the admitted thread that most likely crashed. That is one that ended
    /// in a fault or its handler, or else one that was raising a signal, or else the last to run. If
    /// a thread reached the trigger, its trace counts only up to there.
    pub fn finish(self, functions: Functions) -> Option<Ending> {
        let Self { input, request, machine, tracks, .. } = self;
        let (Recorder(calls), _) = machine.finish();
        let candidates = tracks.into_iter().zip(calls).filter_map(|(track, calls)| {
            let ran = track.tails.into_iter().enumerate().filter(|(_, tail)| tail.order > 0);
            let (index, tail) = ran.min_by_key(|(_, tail)| !tail.at_trigger)?;
            let handled = track.fault.zip(calls.running_handler()).filter(|_| !tail.at_trigger);
            let is_admitted = request.threads.admits(input, tail.scope);
            is_admitted.then_some(Candidate { tail, calls, in_kernel: index == KERNEL, handled })
        });
        let candidates: Vec<Candidate> = candidates.collect();

        let has_faulted = |it: &Candidate| it.handled.is_some() || it.tail.ends_in_fault();
        let chosen = candidates.iter().max_by_key(|it| {
            let name = |id: FunctionId| functions[id].name.trim_start_matches('_');
            let is_raising =
                it.calls.stack.iter().any(|(call, _)| RAISERS.contains(&name(call.function)));
            (it.tail.at_trigger, has_faulted(it), is_raising, it.tail.order)
        });
        let chosen = chosen.filter(|it| !request.only_a_fault || has_faulted(it))?;

        let mut spots = Spots { input, functions };
        let ending = match &chosen.handled {
            Some((fault, handler)) => {
                Ending { handler: Some(*handler), ..spots.ending(&fault.0, fault.1.clone(), false) }
            }
            None => spots.ending(&chosen.tail, chosen.calls.clone(), chosen.in_kernel),
        };
        let threads = match request.every_thread {
            true => live_threads(&request, &candidates, &mut spots),
            false => Vec::new(),
        };
        Some(Ending { functions: spots.functions, threads, ..ending })
    }
}

/// Describes the admitted threads that had not exited when the recording ended.
fn live_threads(
    request: &EndingRequest,
    candidates: &[Candidate],
    spots: &mut Spots<'_>,
) -> Vec<ThreadEnd> {
    let input = spots.input;
    let recording_end = input.span().end;
    let describe = |(id, tid): (ThreadId, u32)| {
        let traced = candidates.iter().find(|it| it.tail.scope.thread == Some(id));
        let scope =
            traced.map_or(Scope { thread: Some(id), ..Scope::default() }, |it| it.tail.scope);
        let exception = traced.and_then(|it| it.tail.exception);
        let pause = Pause {
            at: Moment { scope, time: recording_end, ..Moment::default() },
            exception: exception.map(|(number, _)| number),
            address: exception.and_then(|(_, address)| address).map_or(0, |address| address.0),
        };
        let wait = input.tasks.waits_of(tid, u64::MAX - 1..u64::MAX).last();
        let wait = wait.map(|wait| {
            let mut wait = pause.explain(input, wait);
            wait.times.end = recording_end.max(wait.times.start);
            wait
        });
        let stack = traced.map(|it| spots.ending(&it.tail, it.calls.clone(), it.in_kernel).stack);
        let is_shown = request.threads.admits(input, scope) && (stack.is_some() || wait.is_some());
        is_shown.then(|| ThreadEnd { scope, stack: stack.unwrap_or_default(), wait })
    };
    let live = input.tasks.threads().filter(|(id, thread)| {
        thread.exited.is_none()
            && thread.tid != 0
            && input.tasks.thread_at(thread.tid, u64::MAX) == Some(*id)
    });
    live.map(|(id, thread)| (id, thread.tid)).filter_map(describe).collect()
}
