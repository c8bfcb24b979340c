//! Builds the call tree of trace.

use std::{collections::BTreeMap, io, mem};

use coretrail_format::Finding;
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};

use super::{
    draft::Draft,
    event::{Call, CallEvent, Exit, Moment},
    growth::{Clocks, Growth, Owner, Times},
    machine::{Cuts, Machine, Shard},
    moves::Move,
    steps::{BATCH, Moves, Step, Steps},
    timeline::{CallSink, Timeline},
    timing::{Measures, Timing, time_scale},
    tracks::Tracks,
    tree::{CallTree, Cost, Link},
    waits::Pause,
};
use crate::profile::{Functions, Location};

/// Says how to make a call tree from trace.
#[derive(Clone, Copy, Debug, Default)]
pub struct TreeRequest {
    /// What the nodes weigh. It must be a metric that comes from trace.
    pub metric: Metric,
    /// Asks for the scopes of [`CallTree::parts_of`].
    pub by_scope: bool,
}

#[derive(Default)]
struct Track {
    growth: Growth,
    /// The growths that lie below `growth`.
    below: Vec<Growth>,
    last: Clocks,
    /// The instructions and the taken branches so far, if the steps come from a timeline.
    ran: (u64, u64),
    owner: Owner,
    is_paused: bool,
    /// The current pause, until its time has been counted. A gap in it makes that time unknown.
    pause: Option<Pause>,
}

pub(super) struct Builder<'a> {
    input: &'a Input,
    filter: &'a Filter,
    by_scope: bool,
    /// The number of [`Moment::time`] units in one [`Cost::time`] unit.
    time_scale: u64,
    recording_end: u64,
    tree: Draft,
    pauses: BTreeMap<Location, Cost>,
    tracks: Tracks<Track>,
    /// These two are only room to work in.
    tops: [u32; BATCH],
    ticks: [u64; BATCH],
}

impl Steps for Builder<'_> {
    fn step(&mut self, at: &Moment, step: Step) {
        let common = step.as_move();
        let list = &[common.unwrap_or(Move::NOTHING)];
        self.moves(Moves { start: at, list, cycles: &[at.cycles], times: &[at.time] });
        if common.is_none() {
            self.rare_step(at, step);
        }
    }

    fn moves(&mut self, moves: Moves<'_>) {
        static NO_READINGS: [u64; BATCH] = [0; BATCH];
        let Track { growth, last, owner, is_paused, .. } = self.tracks.select(moves.start.track);
        for (index, list) in moves.list.chunks(BATCH).enumerate() {
            if moves.cycles.is_empty() && moves.times.is_empty() {
                growth.run(*owner, list, None, &mut self.tops);
                continue;
            }
            let [cycles, mut times] = [moves.cycles, moves.times].map(|all| match all {
                [] => &NO_READINGS,
                _ => &all[index * BATCH..][..list.len()],
            });
            if self.time_scale != 1 && !moves.times.is_empty() {
                let pairs = self.ticks.iter_mut().zip(times);
                pairs.for_each(|(ticks, time)| *ticks = time / Moment::PARTS_OF_A_TICK);
                times = &self.ticks;
            }
            let end = Clocks { cycles: cycles[list.len() - 1], time: times[list.len() - 1] };
            // The time of a pause is counted when it ends.
            let times = if *is_paused { &NO_READINGS } else { times };
            let times = Times { last: mem::replace(last, end), cycles, times };
            growth.run(*owner, list, Some(times), &mut self.tops);
        }
    }
}

impl<'a> Builder<'a> {
    fn new(input: &'a Input, filter: &'a Filter, by_scope: bool) -> Self {
        Self {
            input,
            filter,
            by_scope,
            time_scale: time_scale(input),
            recording_end: input.span().end,
            tree: Draft::default(),
            pauses: BTreeMap::new(),
            tracks: Tracks::default(),
            tops: [0; BATCH],
            ticks: [0; BATCH],
        }
    }

    fn rare_step(&mut self, at: &Moment, step: Step) {
        match step {
            Step::Event(CallEvent::Resume) => self.end_pause(at.time),
            // Times in ticks cannot be compared with the end of the recording.
            Step::Leave(Exit::End) if self.time_scale == 1 => {
                let end = |thread| Pause::last_moment(self.input, thread, self.recording_end);
                self.end_pause(at.scope.thread.map_or(at.time, end));
            }
            _ => {}
        }
        let Track { growth, below, owner, is_paused, pause, .. } = &mut self.tracks.current;
        match step {
            Step::Event(CallEvent::Inferred) => growth.top(*owner).inferred = true,
            Step::Leave(_) => growth.pop(),
            Step::Event(CallEvent::Pause { exception, address }) => {
                *is_paused = true;
                *pause = Some(Pause { at: *at, exception, address });
            }
            Step::Event(CallEvent::Gap(_)) => *pause = None,
            Step::Event(CallEvent::Resume | CallEvent::WindowEdge) => {
                *is_paused = false;
                let admitted = self.filter.admits(self.input, at.scope);
                *owner = Owner::new(at.scope, self.by_scope, admitted);
            }
            Step::Open => below.push(mem::take(growth)),
            Step::Reveal(call) => growth.reveal(*owner, call),
            Step::Close => {
                let closed = mem::replace(growth, below.pop().unwrap_or_default());
                match growth.has_frames() {
                    true => closed.graft_onto(growth),
                    false => closed.graft(&mut self.tree, Draft::BASE, Some(Link::Unknown)),
                }
            }
            Step::End => mem::take(growth).graft(&mut self.tree, Draft::BASE, None),
            _ => {}
        }
    }

    /// Counts the time of the current track's pause towards the frame that waited.
    fn end_pause(&mut self, resumed: u64) {
        let Self { input, filter, time_scale, .. } = *self;
        let Track { growth, owner, pause, .. } = &mut self.tracks.current;
        // A pause can reach into the window from outside, so the window applies to its times.
        let Some(pause) = pause.take().filter(|it| resumed > it.at.time) else { return };
        if !filter.admits(input, owner.scope) || !growth.has_frames() {
            return;
        }
        let length = |times| {
            let times = input.clipped(times);
            times.end / time_scale - times.start / time_scale
        };
        let cost = Cost {
            paused: length(pause.at.time..resumed),
            off_cpu: pause.waits(input, resumed).map(|wait| length(wait.times)).sum(),
            ..Cost::default()
        };
        growth.top(*owner).own += cost;
        if let Some(location) = pause.location(input) {
            *self.pauses.entry(location).or_default() += cost;
        }
    }
}

/// The stages that build the tree of one shard.
pub(super) type TreeMachine<'a> = Machine<Timing<Builder<'a>>>;

pub(super) fn machine<'a>(
    input: &'a Input,
    filter: &'a Filter,
    request: TreeRequest,
    shard: Shard,
) -> TreeMachine<'a> {
    Machine::new(input, shard, Timing::new(input, Builder::new(input, filter, request.by_scope)))
}

/// The tree of some of the tracks.
pub(super) struct ShardTree {
    draft: Draft,
    pauses: BTreeMap<Location, Cost>,
    cuts: Cuts,
    measures: Measures,
}

impl ShardTree {
    pub fn of(machine: TreeMachine<'_>) -> Self {
        let (timing, cuts) = machine.finish();
        Self { draft: timing.out.tree, pauses: timing.out.pauses, cuts, measures: timing.seen }
    }

    /// Adds the tree of another shard. All shards see the same timestamps and cycle counts.
    pub fn join(mut self, other: Self) -> Self {
        self.draft.graft(other.draft, Draft::BASE, Draft::BASE, None);
        other.pauses.into_iter().for_each(|(at, cost)| *self.pauses.entry(at).or_default() += cost);
        self.cuts.add(other.cuts);
        self
    }

    /// Returns the tree of all shards, and the findings about its stacks.
    pub fn finish(
        mut self,
        mut functions: Functions,
        metric: Metric,
        jobs: usize,
    ) -> (CallTree, Vec<Finding>) {
        // Workers number the functions in the order in which they happen to meet them.
        let new_ids = functions.sort();
        for slot in &mut self.draft.slots[1..] {
            slot.function = new_ids[slot.function.0 as usize];
        }
        let mut tree = self.draft.finish(functions, metric, jobs);
        tree.time_unit = self.measures.time_unit;
        tree.has_cycles = self.measures.has_cycles;
        tree.pauses = self.pauses;
        (tree, self.cuts.findings())
    }
}

impl CallSink for Builder<'_> {
    fn event(&mut self, at: &Moment, _: &[Call], event: CallEvent) -> io::Result<()> {
        let Track { growth, last, ran, owner, .. } = self.tracks.select(at.track);
        let (instructions, branches) = mem::replace(ran, (at.instructions, at.branches));
        if growth.has_frames() {
            let own = &mut growth.top(*owner).own;
            own.count += at.instructions - instructions;
            own.branches += at.branches - branches;
        } else {
            // A timeline that starts with a call has no resumption before it.
            *last = Clocks { cycles: at.cycles, time: at.time / self.time_scale };
            self.step(at, Step::Event(CallEvent::Resume));
        }
        self.step(at, event.into());
        Ok(())
    }
}

impl CallTree {
    /// Sums the calls that a timeline delivers.
    pub fn of_timeline(
        input: &Input,
        timeline: &Timeline<'_>,
        metric: Metric,
        progress: ProgressFn<'_>,
    ) -> Self {
        let everything = Filter::default();
        let mut builder = Builder::new(input, &everything, false);
        timeline.play(progress, &mut builder).expect("building a tree cannot fail");
        for Track { growth, .. } in builder.tracks.into_values() {
            growth.graft(&mut builder.tree, Draft::BASE, None);
        }
        let tree = builder.tree.finish(timeline.functions.clone(), metric, 1);
        Self { time_unit: timeline.time_unit, has_cycles: timeline.has_cycles, ..tree }
    }
}
