//! The call tree of trace.

use coretrail_decode::Graph;
use coretrail_format::Finding;
use coretrail_input::{Input, model::Filter, progress::ProgressFn};

use super::{
    CallEvent, CallTree, Cost, Link, Moment,
    event::{Step, Steps},
    machine::Machine,
    timing::Timing,
    tree::Draft,
};
use crate::{
    flow::{Collector, Health, collect},
    profile::Functions,
};

/// What has run since a stack began. It stays apart from the tree for as long as returns may reveal
/// callers below it.
#[derive(Default)]
struct Growth {
    draft: Draft,
    /// The slot below the roots, which each revealed caller moves into.
    base: u32,
    /// The slot of each open frame.
    path: Vec<u32>,
}

impl Growth {
    #[inline]
    fn top(&self) -> u32 {
        self.path.last().copied().unwrap_or(self.base)
    }

    /// Adds everything to `tree`, with the roots above `parent` and linked to it by `link`.
    fn graft(self, tree: &mut Draft, parent: u32, link: Option<Link>) {
        let slots = &self.draft.slots;
        let mut places = vec![None; slots.len()];
        places[self.base as usize] = Some(parent);
        let mut unplaced = Vec::new();
        for mut at in 0..slots.len() {
            // A revealed caller comes after its callees.
            let mut below = loop {
                match places[at] {
                    Some(place) => break place,
                    None => unplaced.push(at),
                }
                at = slots[at].parent as usize;
            };
            while let Some(at) = unplaced.pop() {
                let slot = &slots[at];
                let link = link.filter(|_| slot.parent == self.base).unwrap_or(slot.link);
                below = tree.child(below, slot.function, link);
                places[at] = Some(below);
                let place = &mut tree.slots[below as usize];
                place.own += slot.own;
                place.calls += slot.calls;
                place.inferred |= slot.inferred;
            }
        }
    }
}

#[derive(Default)]
struct Track {
    growth: Growth,
    /// The growths that lie below it.
    below: Vec<Growth>,
    last: Moment,
    admitted: bool,
    paused: bool,
}

struct Builder<'a> {
    input: &'a Input,
    filter: &'a Filter,
    /// Of [`Moment::time`] to one of [`Cost::time`].
    parts: u64,
    tree: Draft,
    tracks: Vec<Track>,
}

impl Steps for Builder<'_> {
    // Most callers pass one kind of step, which then needs no `match`.
    #[inline(always)]
    fn step(&mut self, at: &Moment, step: Step) {
        let Track { growth, last, admitted, paused, .. } = at.track.slot(&mut self.tracks);
        let top = growth.top();
        if *admitted {
            let own = &mut growth.draft.slots[top as usize].own;
            own.weight += at.instructions - last.instructions;
            own.cycles += at.cycles - last.cycles;
            if at.time > last.time && !*paused {
                own.time += at.time / self.parts - last.time / self.parts;
            }
        }
        (last.instructions, last.cycles, last.time) = (at.instructions, at.cycles, at.time);
        match step {
            Step::Event(CallEvent::Enter(call)) => {
                // Whether a root's caller stays unknown is settled by the graft.
                let link = if call.link == Link::Unknown { Link::Call } else { call.link };
                let slot = growth.draft.child(top, call.function, link);
                growth.draft.slots[slot as usize].calls += u64::from(call.entered && *admitted);
                growth.path.push(slot);
            }
            Step::Event(CallEvent::Leave(..)) => _ = growth.path.pop(),
            _ => self.rare_step(at, step),
        }
    }
}

impl Builder<'_> {
    #[inline(never)]
    fn rare_step(&mut self, at: &Moment, step: Step) {
        let track = at.track.slot(&mut self.tracks);
        let growth = &mut track.growth;
        match step {
            Step::Event(CallEvent::Inferred) => {
                let top = growth.top();
                growth.draft.slots[top as usize].inferred = true;
            }
            Step::Event(CallEvent::Pause(_)) => track.paused = true,
            Step::Event(CallEvent::Resume) => {
                (track.paused, track.admitted) = (false, self.filter.admits(self.input, at.scope));
            }
            Step::Open => track.below.push(std::mem::take(growth)),
            Step::Reveal(call) => {
                let (slots, base) = (&mut growth.draft.slots, growth.base);
                let below = slots[base as usize];
                growth.base = slots.len() as u32;
                slots.push(super::tree::Slot { own: Cost::default(), ..below });
                let slot = &mut slots[base as usize];
                (slot.function, slot.parent, slot.inferred) = (call.function, growth.base, true);
                slot.calls += u64::from(call.entered && track.admitted);
                growth.path.push(base);
            }
            Step::Close => {
                let closed = std::mem::replace(growth, track.below.pop().unwrap_or_default());
                match growth.path.last() {
                    Some(&top) => closed.graft(&mut growth.draft, top, Some(Link::Unknown)),
                    None => closed.graft(&mut self.tree, Draft::BASE, Some(Link::Unknown)),
                }
            }
            Step::End => std::mem::take(growth).graft(&mut self.tree, Draft::BASE, None),
            _ => {}
        }
    }
}

impl CallTree {
    /// Decodes the trace, on one thread. The findings are only those about stacks.
    pub fn of_trace(
        input: &Input,
        filter: &Filter,
        progress: ProgressFn<'_>,
    ) -> (Self, Vec<Finding>) {
        collect(input, progress, Self::collector(input, filter))
    }

    /// Gives what [`Self::of_trace`] does.
    pub fn collector<'a>(
        input: &'a Input,
        filter: &'a Filter,
    ) -> impl Collector<Output = (Self, Vec<Finding>)> {
        let in_ticks = input.trace.as_ref().is_some_and(|trace| trace.clock.is_none());
        let parts = if in_ticks { Moment::PARTS_OF_A_TICK } else { 1 };
        let builder = Builder { input, filter, parts, tree: Draft::default(), tracks: Vec::new() };
        Machine::new(input, Functions::default(), Timing::new(input, builder))
    }
}

impl Collector for Machine<'_, Timing<Builder<'_>>> {
    type Output = (CallTree, Vec<Finding>);

    const FOLLOWS_THREADS: bool = true;

    fn conclude(self, _: &Graph, _: &Health) -> Self::Output {
        let (timing, functions, findings) = self.finish();
        let mut tree = timing.out.tree.finish(functions);
        (tree.time_unit, tree.has_cycles) = (timing.seen.time_unit, timing.seen.has_cycles);
        (tree, findings)
    }
}
