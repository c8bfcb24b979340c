//! Follows the open calls of each track, and measures those that end.

use std::{cmp::Reverse, mem, sync::Mutex};

use coretrail_code::tasks::WaitKind;
use coretrail_input::{
    Input,
    model::{Filter, Metric},
};
use coretrail_jobs::lock;
use rustc_hash::FxHashMap;

use super::{
    distribution::Collector,
    model::{CallWait, Latency, LatencyRequest, SlowCall},
    order::{StartKey, StartOrder},
};
use crate::{
    calls::{
        event::{Call, CallEvent, Exit, Moment},
        steps::{Moments, Moves, Step, Steps},
        timeline::CallStart,
        timing::time_scale,
        waits::Pause,
    },
    profile::{FunctionId, Functions},
};

/// Durations are exact up to this many distinct ones, and within 0.1% beyond that.
const MOST_DURATIONS: usize = 1 << 16;
/// The same for the cost of each callee, of which only the median is needed.
const MOST_CALLEE_COSTS: usize = 1 << 11;
/// A call keeps this many of its longest waits, and of its costliest callees.
const MOST_DETAILS: usize = 8;
/// A wait keeps this many of the outermost frames above the measured function.
const MOST_FRAMES: usize = 64;

/// A call of a measured function that has not ended.
struct OpenCall {
    group: usize,
    /// The number of frames up to and including its own.
    depth: usize,
    start: Moment,
    /// This is `None` if the start was not seen, or if the filter leaves the call out.
    key: Option<StartKey>,
    is_admitted: bool,
    /// The value that [`Track::gaps`] had at its start.
    gaps: u64,
    /// The reading at which its current callee was entered, in the unit of a duration.
    callee_start: u64,
    /// Whether that callee is a stub.
    calls_stub: bool,
    callees: FxHashMap<FunctionId, u64>,
    blocked: u64,
    preempted: u64,
    waits: Vec<CallWait>,
}

impl OpenCall {
    #[inline]
    fn enter_callee(&mut self, call: Call, now: u64) {
        (self.callee_start, self.calls_stub) = (now, call.stub);
    }

    #[inline]
    fn leave_callee(&mut self, callee: FunctionId, now: u64) {
        if !self.calls_stub {
            *self.callees.entry(callee).or_default() += now - self.callee_start;
        }
    }

    fn keep(&mut self, wait: CallWait) {
        let place = self.waits.partition_point(|kept| kept.wait.duration() >= wait.wait.duration());
        self.waits.insert(place, wait);
        self.waits.truncate(MOST_DETAILS);
    }
}

#[derive(Default)]
struct Track {
    stack: Vec<FunctionId>,
    open: Vec<OpenCall>,
    pause: Option<Pause>,
    gaps: u64,
}

/// A slow call whose callees are still their costs, and not the excess over their medians.
struct Candidate {
    key: StartKey,
    call: SlowCall,
}

struct Group {
    durations: Collector,
    own: Collector,
    callees: FxHashMap<FunctionId, Collector>,
    cut: u64,
    unfinished: u64,
    slowest: Vec<Candidate>,
    order: StartOrder,
}

/// Reads what durations count.
#[derive(Clone, Copy)]
struct Stopwatch {
    metric: Metric,
    /// Whether readings are in parts of a tick, while durations are in whole ones.
    is_in_ticks: bool,
}

impl Stopwatch {
    #[inline]
    fn read(self, at: &Moment) -> u64 {
        self.units(at.reading(self.metric))
    }

    #[inline]
    fn units(self, reading: u64) -> u64 {
        if self.is_in_ticks { reading / Moment::PARTS_OF_A_TICK } else { reading }
    }
}

pub(crate) struct Timer<'a> {
    input: &'a Input,
    filter: &'a Filter,
    request: LatencyRequest<'a>,
    functions: &'a Mutex<Functions>,
    stopwatch: Stopwatch,
    /// For each function, its group. The outer `None` means that it has not been looked up yet.
    group_of: Vec<Option<Option<usize>>>,
    groups: Vec<Group>,
    tracks: Vec<Track>,
    /// Empty tables for [`OpenCall::callees`], which saves an allocation for each call.
    spare: Vec<FxHashMap<FunctionId, u64>>,
}

impl Steps for Timer<'_> {
    #[inline(always)]
    fn step(&mut self, at: &Moment, step: Step) {
        match step {
            Step::Enter(call) | Step::Reveal(call) => self.enter(at, call),
            Step::Leave(exit) => self.leave(at, exit),
            Step::Event(event) => self.rare_event(at, event),
            _ => {}
        }
    }

    fn moves(&mut self, moves: Moves<'_>) {
        let mut moments = Moments::of(moves);
        let mut next = 0;
        while let Some(index) = self.pass_over(moves, &mut moments, next) {
            self.play(&moments.at(index), moves.list[index]);
            next = index + 1;
        }
    }
}

impl<'a> Timer<'a> {
    pub fn new(
        input: &'a Input,
        filter: &'a Filter,
        request: LatencyRequest<'a>,
        functions: &'a Mutex<Functions>,
    ) -> Self {
        let group = |_| Group {
            durations: Collector::new(MOST_DURATIONS),
            own: Collector::new(MOST_CALLEE_COSTS),
            callees: FxHashMap::default(),
            cut: 0,
            unfinished: 0,
            slowest: Vec::new(),
            order: StartOrder::default(),
        };
        Self {
            input,
            filter,
            request,
            functions,
            stopwatch: Stopwatch {
                metric: request.metric,
                is_in_ticks: request.metric == Metric::Wall && time_scale(input) != 1,
            },
            group_of: Vec::new(),
            groups: (0..request.groups).map(group).collect(),
            tracks: Vec::new(),
            spare: Vec::new(),
        }
    }

    /// Returns a timer for a second pass, if one is needed to number the slowest calls.
    pub fn second_pass(&mut self) -> Option<Self> {
        self.groups.iter_mut().for_each(|group| group.order.finish());
        let is_numbered =
            |it: &Group| it.slowest.iter().all(|slow| it.order.index_of(slow.key).is_some());
        if self.groups.iter().all(is_numbered) {
            return None;
        }
        let mut next = Self::new(self.input, self.filter, self.request, self.functions);
        for (group, known) in next.groups.iter_mut().zip(&self.groups) {
            group.order = StartOrder::counting_before(known.slowest.iter().map(|slow| slow.key));
        }
        Some(next)
    }

    /// Applies moves from the index `first` on, for as long as no measured call begins or ends.
    /// Returns the index of the next.
    #[inline]
    fn pass_over(
        &mut self,
        moves: Moves<'_>,
        moments: &mut Moments<'_>,
        first: usize,
    ) -> Option<usize> {
        let Track { stack, open, .. } = moves.start.track.slot(&mut self.tracks);
        let mut innermost = open.last_mut();
        let depth = innermost.as_ref().map_or(0, |call| call.depth);
        for (index, it) in (first..).zip(&moves.list[first..]) {
            let kept = stack.len().saturating_sub(it.returns());
            let is_measured = || self.group_of.get(it.function().0 as usize) != Some(&Some(None));
            if kept < depth || it.has_frame() && is_measured() {
                return Some(index);
            }
            if kept == depth
                && let Some(caller) = &mut innermost
            {
                let now = self.stopwatch.units(moments.reading(index, self.stopwatch.metric));
                stack.get(depth).inspect(|&&callee| caller.leave_callee(callee, now));
                it.call().inspect(|&call| caller.enter_callee(call, now));
            }
            stack.truncate(kept);
            if it.has_frame() {
                stack.push(it.function());
            }
        }
        None
    }

    #[inline(always)]
    fn enter(&mut self, at: &Moment, call: Call) {
        let track = at.track.slot(&mut self.tracks);
        if let Some(caller) = track.open.last_mut().filter(|it| it.depth == track.stack.len()) {
            caller.enter_callee(call, self.stopwatch.read(at));
        }
        track.stack.push(call.function);
        if self.group_of.get(call.function.0 as usize) != Some(&Some(None)) {
            self.open(at, call);
        }
    }

    #[inline(never)]
    fn open(&mut self, at: &Moment, call: Call) {
        let index = call.function.0 as usize;
        self.group_of.resize(self.group_of.len().max(index + 1), None);
        let look_up = || (self.request.group_of)(&lock(self.functions)[call.function]);
        let Some(group) = *self.group_of[index].get_or_insert_with(look_up) else { return };
        let is_admitted = self.filter.admits(self.input, at.scope);
        let order = &mut self.groups[group].order;
        let key = (call.entered && is_admitted)
            .then(|| order.add(at.time, at.track, at.instructions, self.request.wanted));
        let track = at.track.slot(&mut self.tracks);
        track.open.push(OpenCall {
            group,
            depth: track.stack.len(),
            start: *at,
            key,
            is_admitted,
            gaps: track.gaps,
            callee_start: 0,
            calls_stub: false,
            callees: self.spare.pop().unwrap_or_default(),
            blocked: 0,
            preempted: 0,
            waits: Vec::new(),
        });
    }

    #[inline(always)]
    fn leave(&mut self, at: &Moment, exit: Exit) {
        let track = at.track.slot(&mut self.tracks);
        let depth = track.stack.len();
        if track.open.last().is_some_and(|it| it.depth + 1 >= depth) {
            self.leave_near_call(at, exit);
        }
        at.track.slot(&mut self.tracks).stack.pop();
    }

    /// Leaves a measured function, or a function that one has called directly.
    #[inline(never)]
    fn leave_near_call(&mut self, at: &Moment, exit: Exit) {
        let Track { stack, open, gaps, .. } = at.track.slot(&mut self.tracks);
        let ended = open.pop_if(|it| it.depth == stack.len());
        let is_whole = ended.as_ref().is_some_and(|it| it.gaps == *gaps);
        if let Some(outer) = open.last_mut() {
            if let [callee] = stack[outer.depth..] {
                outer.leave_callee(callee, self.stopwatch.read(at));
            }
            if let Some(inner) = &ended {
                outer.blocked += inner.blocked;
                outer.preempted += inner.preempted;
                for CallWait { wait, stack: frames } in &inner.waits {
                    let between = stack[outer.depth - 1..inner.depth - 1].iter();
                    let stack = between.chain(frames).copied().take(MOST_FRAMES).collect();
                    outer.keep(CallWait { wait: wait.clone(), stack });
                }
            }
        }
        let Some(mut ended) = ended else { return };
        let group = &mut self.groups[ended.group];
        match (ended.key, exit) {
            _ if !ended.is_admitted => {}
            (Some(key), Exit::Return | Exit::Unwound) if is_whole => {
                self.measure(at, key, &mut ended)
            }
            (Some(_), Exit::End) if is_whole => group.unfinished += 1,
            _ => group.cut += 1,
        }
        ended.callees.clear();
        self.spare.push(ended.callees);
    }

    fn measure(&mut self, at: &Moment, key: StartKey, ended: &mut OpenCall) {
        let kept = self.request.slowest;
        let duration = self.stopwatch.read(at) - self.stopwatch.read(&ended.start);
        let group = &mut self.groups[ended.group];
        let mut own = duration;
        for (&callee, &cost) in &ended.callees {
            let new = || Collector::new(MOST_CALLEE_COSTS);
            group.callees.entry(callee).or_insert_with(new).add(cost);
            own = own.saturating_sub(cost);
        }
        group.durations.add(duration);
        group.own.add(own);

        let rank = |slow: &Candidate| (Reverse(slow.call.duration), slow.key);
        let is_ahead = |slow: &Candidate| rank(slow) < (Reverse(duration), key);
        if group.slowest.len() >= kept && group.slowest.last().is_none_or(is_ahead) {
            return;
        }
        let Moment { track, instructions, time, scope, .. } = ended.start;
        let call = SlowCall {
            index: 0,
            start: CallStart { track, instructions },
            time,
            scope,
            duration,
            instructions: at.instructions - instructions,
            blocked: ended.blocked,
            preempted: ended.preempted,
            waits: mem::take(&mut ended.waits),
            callees: ended.callees.iter().map(|(&callee, &cost)| (callee, cost)).collect(),
            own_extra: own,
        };
        group.slowest.insert(group.slowest.partition_point(is_ahead), Candidate { key, call });
        group.slowest.truncate(kept);
    }

    #[inline(never)]
    fn rare_event(&mut self, at: &Moment, event: CallEvent) {
        let track = at.track.slot(&mut self.tracks);
        match event {
            CallEvent::Gap(_) => track.gaps += 1,
            CallEvent::Pause { exception, address } => {
                track.pause = Some(Pause { at: *at, exception, address });
            }
            CallEvent::Resume => {
                let Some((pause, call)) = track.pause.take().zip(track.open.last_mut()) else {
                    return;
                };
                for wait in pause.waits(self.input, at.time) {
                    match wait.kind {
                        WaitKind::Blocked => call.blocked += wait.duration(),
                        WaitKind::Preempted => call.preempted += wait.duration(),
                    }
                    let stack = track.stack[call.depth - 1..].iter().copied().take(MOST_FRAMES);
                    call.keep(CallWait { wait, stack: stack.collect() });
                }
            }
            _ => {}
        }
    }

    /// Returns the result of each group.
    pub fn finish(self) -> Vec<Latency> {
        let mut functions = lock(self.functions).clone();
        // Workers number the functions in the order in which they happen to meet them.
        let new_ids = functions.sort();
        let renamed = |id: FunctionId| new_ids[id.0 as usize];
        let result = |(index, group): (usize, Group)| {
            let Group { durations, own, callees, cut, unfinished, slowest, order } = group;
            let durations = durations.finish();
            let median = |costs: Collector| costs.finish().percentile_among(50, durations.len());
            let medians: FxHashMap<FunctionId, u64> =
                callees.into_iter().map(|(callee, costs)| (callee, median(costs))).collect();
            let own_median = median(own);
            let finished = |Candidate { key, mut call }| {
                for (callee, cost) in &mut call.callees {
                    (*callee, *cost) = (renamed(*callee), cost.saturating_sub(medians[callee]));
                }
                call.callees.retain(|&(_, extra)| extra > 0);
                call.callees.sort_unstable_by_key(|&(callee, extra)| (Reverse(extra), callee));
                call.callees.truncate(MOST_DETAILS);
                call.waits
                    .iter_mut()
                    .flat_map(|it| &mut it.stack)
                    .for_each(|id| *id = renamed(*id));
                call.own_extra = call.own_extra.saturating_sub(own_median);
                SlowCall { index: order.index_of(key).unwrap_or(key.arrival), ..call }
            };
            let slowest: Vec<SlowCall> = slowest.into_iter().map(finished).collect();
            let wanted = self.request.wanted.and_then(|wanted| {
                let slow = slowest.iter().find(|call| call.index == wanted);
                slow.map(|call| call.start).or_else(|| order.call_at(wanted))
            });
            let ids = (0..).map(FunctionId).zip(&self.group_of);
            let members =
                ids.filter(|(_, group)| **group == Some(Some(index))).map(|(id, _)| renamed(id));
            let mut members: Vec<FunctionId> = members.collect();
            members.sort_unstable();
            Latency {
                members,
                functions: functions.clone(),
                durations,
                cut,
                unfinished,
                slowest,
                wanted,
            }
        };
        self.groups.into_iter().enumerate().map(result).collect()
    }
}
