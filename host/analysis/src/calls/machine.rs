//! Runs ordered flow through a [`Stack`] for each thread.

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Address, Context, Edge, Event, GapReason, Graph};
use coretrail_format::{Finding, FindingCode, text::counted};
use coretrail_input::{Input, model::SourceId};
use rustc_hash::FxHashMap;

use super::{
    Break, Exit, Moment, TrackId,
    code::{Code, Departure, Inner},
    event::{Step, Steps},
    stack::{Handler, Landing, MAX_FRAMES, Pending, Stack, Stop},
};
use crate::{
    flow::{
        Place, Visitor,
        ordered::{Doubt, OrderedVisitor},
    },
    profile::Functions,
};

struct Track {
    stack: Stack,
    /// Where it last resumed.
    source: SourceId,
    /// Tells apart the unknown threads of one source.
    context: (Option<u32>, Option<u32>),
    /// A timestamp from just before its next instruction.
    timestamp: Option<u64>,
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

pub(super) struct Machine<'a, S> {
    code: Code<'a>,
    tracks: Vec<Track>,
    threads: FxHashMap<ThreadId, TrackId>,
    units: Vec<Unit>,
    out: S,
}

impl<'a, S: Steps> Machine<'a, S> {
    pub fn new(input: &'a Input, functions: Functions, out: S) -> Self {
        let sources = input.trace.as_ref().map_or(0, |trace| trace.sources.len());
        Self {
            code: Code::new(input, functions),
            tracks: Vec::new(),
            threads: FxHashMap::default(),
            units: vec![Unit::default(); sources],
            out,
        }
    }

    /// The track that a source is tracing, or last traced.
    pub fn track_of(&self, source: SourceId) -> Option<TrackId> {
        self.units[source.0].track
    }

    /// Closes the frames that are still open.
    pub fn finish(mut self) -> (S, Functions, Vec<Finding>) {
        let (mut unordered, mut too_deep) = (0, 0);
        for Track { stack, .. } in &mut self.tracks {
            stack.clear(Exit::End, &mut self.out);
            self.out.step(&stack.at, Step::End);
            unordered += stack.unordered;
            too_deep += stack.too_deep;
        }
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
        (self.out, self.code.functions, findings)
    }

    /// The stack of a source's thread, unless that has moved on.
    fn stack_of(tracks: &mut [Track], id: Option<TrackId>, source: SourceId) -> Option<&mut Stack> {
        let track = &mut tracks[id?.index()];
        (track.source == source).then_some(&mut track.stack)
    }

    fn resume(&mut self, place: &Place, address: Address) {
        let unit = &mut self.units[place.source.0];
        let context = (unit.context.context_id, unit.context.vmid);
        let fresh = TrackId(self.tracks.len() as u32);
        let id = match place.scope.thread {
            Some(thread) => *self.threads.entry(thread).or_insert(fresh),
            None => *unit.own_track.get_or_insert(fresh),
        };
        if id == fresh {
            let stack = Stack::new(Moment { track: id, scope: place.scope, ..Moment::default() });
            self.tracks.push(Track { stack, source: place.source, context, timestamp: None });
        }
        let last = unit.track.replace(id).filter(|&last| last != id);
        if let Some(stack) = Self::stack_of(&mut self.tracks, last, place.source) {
            stop_tracing(stack, Stop::Switch(address.0));
        }
        let track = &mut self.tracks[id.index()];
        if std::mem::replace(&mut track.source, place.source) != place.source {
            stop_tracing(&mut track.stack, Stop::Break(Break::NotTraced));
        }
        if std::mem::replace(&mut track.context, context) != context && place.scope.thread.is_none()
        {
            break_off(&mut track.stack, Break::OtherStack);
        }
        track.timestamp = unit.timestamp.take();
        (unit.off, unit.in_exception) = (false, false);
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

/// Notes a break, which outranks every stop that a stack can survive.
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

impl<S: Steps> Visitor for Machine<'_, S> {
    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) {
        let Self { code, tracks, units, out, .. } = self;
        let unit = &units[place.source.0];
        let Some(id) = unit.track else { return };
        let Track { stack, source, timestamp, .. } = &mut tracks[id.index()];
        if std::mem::replace(source, place.source) != place.source {
            // Its later flow has overtaken this.
            break_off(stack, Break::Unordered);
        }
        code.grow(graph);
        let (bias, privileged) = (place.region.bias(), unit.context.el.is_some_and(|el| el > 0));
        let mut edges = edges.iter();
        loop {
            // Most edges stay inside one function, and only add to a count.
            let function = stack.settled_in().map_or(Inner::OTHER - 1, |function| function.0);
            let (mut instructions, inner) = (0, code.inner.as_slice());
            let other = edges.find(|edge| {
                let inner = inner[edge.index()];
                let stays = inner.function == function;
                instructions += if stays { u64::from(inner.instructions) } else { 0 };
                !stays
            });
            stack.at.instructions += instructions;
            let Some(&edge) = other else { return };

            let (shape, parts) = code.shape(graph, edge.block());
            let (address, mut part) = (shape.offset.wrapping_add(bias), shape.first);
            let kernel = shape.kernel || privileged;
            if let Some(stop) = stack.stop {
                let (starts_program, scope) = (shape.starts_program, place.scope);
                let mut landing = Landing { address, part, kernel, starts_program, scope };
                stack.stop = None;
                stack.resume(stop, &mut landing, out);
                part = landing.part;
                if let Some(time) = timestamp.take() {
                    out.step(&stack.at, Step::Timestamp(time));
                }
            }
            stack.in_kernel = kernel;
            let mut rest = shape.rest.clone();
            loop {
                stack.land(address, part, out);
                stack.at.instructions += u64::from(part.instructions);
                let Some(next) = rest.next() else { break };
                part = parts[next as usize];
            }
            if edge.taken() {
                match shape.departure {
                    Departure::Direct => {}
                    Departure::Loop => stack.pending = Pending::Loop(part.function),
                    Departure::Indirect => stack.pending = Pending::Indirect,
                    Departure::Call => {
                        let returns_to = address.wrapping_add(shape.len.into());
                        stack.pending = Pending::Call { returns_to, block: edge.block() };
                    }
                    Departure::Return => stack.pending = Pending::Return,
                    Departure::ExceptionReturn => stack.return_from_exception(out),
                }
            }
        }
    }

    fn event(&mut self, place: &Place, _: &Graph, event: Event) {
        let unit = &mut self.units[place.source.0];
        let stack = Self::stack_of(&mut self.tracks, unit.track, place.source);
        match (event, stack) {
            (Event::Resume { address, .. }, _) => self.resume(place, address),
            (Event::Context(context), _) => unit.context = context,
            (Event::Timestamp { value, .. }, Some(stack)) if !unit.off => {
                if stack.stop.is_none() || std::mem::take(&mut unit.in_exception) {
                    self.out.step(&stack.at, Step::Timestamp(value));
                } else if let Some(track) = unit.track {
                    self.tracks[track.index()].timestamp = Some(value);
                    unit.timestamp = Some(value);
                }
            }
            (Event::Timestamp { value, .. }, _) => unit.timestamp = Some(value),
            (Event::Cycles(cycles), Some(stack)) => {
                self.out.step(&stack.at, Step::Cycles(cycles.unwrap_or(0)));
            }
            (Event::Exception { number, return_address, .. }, Some(stack)) => {
                (unit.in_exception, unit.timestamp) = (stack.stop.is_none(), None);
                stack.exception(number, return_address.map(|at| at.0), &mut self.out);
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
                    // The thread had left; the walk knows whether it may have come back.
                    Some(_) if is_loss && unit.off && stack.at.scope.thread.is_some() => {}
                    _ => break_off(stack, Break::Trace(gap.reason)),
                }
            }
            (event, Some(stack)) if event.breaks_flow() => {
                break_off(stack, Break::UnknownPath);
            }
            _ => {}
        }
    }

    fn is_done(&self) -> bool {
        self.out.is_done()
    }
}

impl<S: Steps> OrderedVisitor for Machine<'_, S> {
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
