//! Builds the call tree of trace.

use std::{collections::BTreeMap, io};

use coretrail_format::Finding;
use coretrail_input::{
    Input,
    model::{Filter, Metric, Scope},
    progress::ProgressFn,
};

use super::{
    children::Position,
    draft::Draft,
    event::{Call, CallEvent, Exit, Moment, Step, Steps, TrackId},
    machine::{Cuts, Machine, Shard},
    timeline::{CallSink, Timeline},
    timing::{Measures, Timing, time_scale},
    tree::{CallTree, Cost, Link},
    waits::Pause,
};
use crate::profile::{Functions, Location};

/// Says how to make a call tree from trace.
#[derive(Clone, Copy, Debug, Default)]
pub struct TreeRequest {
    /// What the nodes weigh. It must be a metric that comes from trace.
    pub metric: Metric,
    /// Asks for [`CallTree::parts`].
    pub by_scope: bool,
}

/// What has run since a stack began. It stays apart from the tree for as long as returns may reveal
/// callers below it.
#[derive(Default)]
struct Growth {
    draft: Draft,
    /// The slot below the roots. A revealed caller takes this slot, and a new one is put below it.
    base: Position,
    /// The slot of the top frame, or `base` if no frame is open.
    top: Position,
    /// For each open frame, the slot below it.
    path: Vec<Position>,
}

impl Growth {
    #[inline(always)]
    fn push(&mut self, position: Position) {
        self.path.push(std::mem::replace(&mut self.top, position));
    }

    #[inline(always)]
    fn pop(&mut self) {
        if let Some(below) = self.path.pop() {
            self.top = below;
        }
    }

    /// Adds everything to `tree`, with the roots above `parent` and linked to it by `link`.
    fn graft(mut self, owner: Owner, tree: &mut Draft, parent: u32, link: Option<Link>) {
        if owner.cpu_tag != 0 {
            (0..self.draft.slots.len() as u32)
                .for_each(|slot| owner.set_apart(&mut self.draft, slot));
        }
        tree.graft(self.draft, self.base.slot, parent, link);
    }
}

/// Says whose costs a track is counting.
#[derive(Clone, Copy, Default)]
struct Owner {
    scope: Scope,
    /// This is 0 if costs are not kept by scope, 1 for an unknown CPU, and else 2 more than the CPU.
    cpu_tag: u32,
}

impl Owner {
    /// Returns the cost and the calls of a slot, after moving out those of another CPU.
    #[inline(always)]
    fn counts<'d>(&self, draft: &'d mut Draft, slot: u32) -> (&'d mut Cost, &'d mut u64) {
        if draft.slots[slot as usize].cpu_tag != self.cpu_tag {
            self.set_apart(draft, slot);
        }
        let slot = &mut draft.slots[slot as usize];
        (&mut slot.own, &mut slot.calls)
    }

    #[cold]
    fn set_apart(&self, draft: &mut Draft, slot: u32) {
        let tag = std::mem::replace(&mut draft.slots[slot as usize].cpu_tag, self.cpu_tag);
        draft.set_apart(slot, Scope { cpu: tag.checked_sub(2), ..self.scope });
    }
}

#[derive(Default)]
struct Track {
    growth: Growth,
    /// The growths that lie below `growth`.
    below: Vec<Growth>,
    last: Moment,
    owner: Owner,
    admitted: bool,
    is_paused: bool,
    /// The current pause, until its time has been counted. A gap in it makes that time unknown.
    pause: Option<Pause>,
}

impl Track {
    #[inline(always)]
    fn enter(&mut self, call: Call) {
        let Self { growth, owner, admitted, .. } = self;
        // The graft decides whether the caller of a root stays unknown.
        let link = if call.link == Link::Unknown { Link::Call } else { call.link };
        let child = growth.draft.enter(growth.top, call.function, link);
        *owner.counts(&mut growth.draft, child.slot).1 += u64::from(call.entered && *admitted);
        growth.push(child);
    }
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
    /// The track of the latest step, which is taken out of `tracks` to be quick to reach.
    current: (TrackId, Track),
    tracks: Vec<Track>,
}

impl Steps for Builder<'_> {
    // Most callers pass a step of a known kind, so inlining removes the `match`.
    #[inline(always)]
    fn step(&mut self, at: &Moment, step: Step) {
        self.select(at.track);
        let Track { growth, last, owner, admitted, is_paused, .. } = &mut self.current.1;
        let top = growth.top;
        let is_later = (at.cycles ^ last.cycles) | (at.time ^ last.time) != 0;
        if *admitted {
            let (own, _) = owner.counts(&mut growth.draft, top.slot);
            own.count += at.instructions - last.instructions;
            own.branches += at.branches - last.branches;
            if is_later {
                own.cycles += at.cycles - last.cycles;
                if at.time > last.time && !*is_paused {
                    own.time += at.time / self.time_scale - last.time / self.time_scale;
                }
            }
        }
        last.instructions = at.instructions;
        last.branches = at.branches;
        if is_later {
            last.cycles = at.cycles;
            last.time = at.time;
        }
        match step {
            Step::Event(CallEvent::Enter(call)) => self.current.1.enter(call),
            Step::Event(CallEvent::Leave(_, exit)) if exit != Exit::End => growth.pop(),
            _ => self.rare_step(at, step),
        }
    }

    #[inline(always)]
    fn replace(&mut self, at: &Moment, old: Call, new: Call) {
        self.step(at, Step::Event(CallEvent::Leave(old, Exit::Return)));
        self.current.1.enter(new);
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
            current: Default::default(),
            tracks: Vec::new(),
        }
    }

    #[inline(always)]
    fn select(&mut self, id: TrackId) {
        if self.current.0 != id {
            self.switch_to(id);
        }
    }

    #[cold]
    fn switch_to(&mut self, id: TrackId) {
        let (current_id, current) = &mut self.current;
        std::mem::swap(current_id.slot(&mut self.tracks), current);
        std::mem::swap(id.slot(&mut self.tracks), current);
        *current_id = id;
    }

    #[inline(never)]
    fn rare_step(&mut self, at: &Moment, step: Step) {
        match step {
            Step::Event(CallEvent::Resume) => self.end_pause(at.time),
            // Times in ticks cannot be compared with the end of the recording.
            Step::Event(CallEvent::Leave(..)) if self.time_scale == 1 => {
                let end = |thread| Pause::last_moment(self.input, thread, self.recording_end);
                self.end_pause(at.scope.thread.map_or(at.time, end));
            }
            _ => {}
        }
        let track = &mut self.current.1;
        let growth = &mut track.growth;
        match step {
            Step::Event(CallEvent::Inferred) => {
                growth.draft.slots[growth.top.slot as usize].inferred = true;
            }
            Step::Event(CallEvent::Leave(..)) => growth.pop(),
            Step::Event(CallEvent::Pause { exception, address }) => {
                track.is_paused = true;
                track.pause = Some(Pause { at: *at, exception, address });
            }
            Step::Event(CallEvent::Gap(_)) => track.pause = None,
            Step::Event(CallEvent::Resume | CallEvent::WindowEdge) => {
                track.is_paused = false;
                track.admitted = self.filter.admits(self.input, at.scope);
                let cpu_tag = at.scope.cpu.map_or(1, |cpu| cpu.saturating_add(2));
                track.owner = Owner {
                    scope: Scope { is_outside_window: false, ..at.scope },
                    cpu_tag: if self.by_scope { cpu_tag } else { 0 },
                };
            }
            Step::Open => track.below.push(std::mem::take(growth)),
            Step::Reveal(call) => {
                let base = growth.base;
                let below = growth.draft.reveal(base.slot, call.function);
                growth.base = growth.draft.position(below);
                *track.owner.counts(&mut growth.draft, base.slot).1 +=
                    u64::from(call.entered && track.admitted);
                growth.top = growth.base;
                growth.push(base);
            }
            Step::Close => {
                let closed = std::mem::replace(growth, track.below.pop().unwrap_or_default());
                let (tree, parent) = match growth.path.is_empty() {
                    false => (&mut growth.draft, growth.top.slot),
                    true => (&mut self.tree, Draft::BASE),
                };
                closed.graft(track.owner, tree, parent, Some(Link::Unknown));
            }
            Step::End => {
                std::mem::take(growth).graft(track.owner, &mut self.tree, Draft::BASE, None)
            }
            _ => {}
        }
    }

    /// Counts the time of the current track's pause towards the frame that waited.
    fn end_pause(&mut self, resumed: u64) {
        let Self { input, filter, time_scale, .. } = *self;
        let Track { growth, owner, pause, .. } = &mut self.current.1;
        // A pause can reach into the window from outside, so the window applies to its times.
        let Some(pause) = pause.take().filter(|it| resumed > it.at.time) else { return };
        if !filter.admits(input, owner.scope) || growth.path.is_empty() {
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
        *owner.counts(&mut growth.draft, growth.top.slot).0 += cost;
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

    /// Returns the tree, and the findings about its stacks.
    pub fn finish(mut self, mut functions: Functions, metric: Metric) -> (CallTree, Vec<Finding>) {
        // Workers number the functions in the order in which they happen to meet them.
        let new_ids = functions.sort();
        for slot in &mut self.draft.slots[1..] {
            slot.function = new_ids[slot.function.0 as usize];
        }
        let mut tree = self.draft.finish(functions, metric);
        tree.time_unit = self.measures.time_unit;
        tree.has_cycles = self.measures.has_cycles;
        tree.pauses = self.pauses;
        (tree, self.cuts.findings())
    }
}

impl CallSink for Builder<'_> {
    fn event(&mut self, at: &Moment, _: &[Call], event: CallEvent) -> io::Result<()> {
        // A timeline that starts with a call has no resumption before it.
        self.select(at.track);
        let track = &mut self.current.1;
        if track.growth.path.is_empty() {
            track.last = *at;
            self.step(at, Step::Event(CallEvent::Resume));
        }
        self.step(at, Step::Event(event));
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
        for Track { growth, owner, .. } in builder.tracks.into_iter().chain([builder.current.1]) {
            growth.graft(owner, &mut builder.tree, Draft::BASE, None);
        }
        let tree = builder.tree.finish(timeline.functions.clone(), metric);
        Self { time_unit: timeline.time_unit, has_cycles: timeline.has_cycles, ..tree }
    }
}
