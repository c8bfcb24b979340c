//! Builds the call tree of trace.

use coretrail_format::Finding;
use coretrail_input::{Input, model::Filter};

use super::{
    children::Position,
    draft::Draft,
    event::{CallEvent, Moment, Step, Steps},
    machine::{Cuts, Machine, Shard},
    timing::{Measures, Timing},
    tree::{CallTree, Link},
};
use crate::profile::Functions;

/// What has run since a stack began. It stays apart from the tree for as long as returns may reveal
/// callers below it.
#[derive(Default)]
struct Growth {
    draft: Draft,
    /// The slot below the roots. A revealed caller takes this slot, and a new one is put below it.
    base: Position,
    /// The slot of each open frame.
    path: Vec<Position>,
}

impl Growth {
    #[inline]
    fn top(&self) -> Position {
        self.path.last().copied().unwrap_or(self.base)
    }

    /// Adds everything to `tree`, with the roots above `parent` and linked to it by `link`.
    fn graft(self, tree: &mut Draft, parent: u32, link: Option<Link>) {
        tree.graft(self.draft, self.base.slot, parent, link);
    }
}

#[derive(Default)]
struct Track {
    growth: Growth,
    /// The growths that lie below `growth`.
    below: Vec<Growth>,
    last: Moment,
    admitted: bool,
    paused: bool,
}

pub(super) struct Builder<'a> {
    input: &'a Input,
    filter: &'a Filter,
    /// The number of [`Moment::time`] units in one [`Cost::time`](super::Cost::time) unit.
    time_scale: u64,
    tree: Draft,
    tracks: Vec<Track>,
}

impl Steps for Builder<'_> {
    // Most callers pass a step of a known kind, so inlining removes the `match`.
    #[inline(always)]
    fn step(&mut self, at: &Moment, step: Step) {
        let Track { growth, last, admitted, paused, .. } = at.track.slot(&mut self.tracks);
        let top = growth.top();
        if *admitted {
            let own = &mut growth.draft.slots[top.slot as usize].own;
            own.weight += at.instructions - last.instructions;
            own.cycles += at.cycles - last.cycles;
            if at.time > last.time && !*paused {
                own.time += at.time / self.time_scale - last.time / self.time_scale;
            }
        }
        last.instructions = at.instructions;
        last.cycles = at.cycles;
        last.time = at.time;
        match step {
            Step::Event(CallEvent::Enter(call)) => {
                // The graft decides whether the caller of a root stays unknown.
                let link = if call.link == Link::Unknown { Link::Call } else { call.link };
                let child = growth.draft.enter(top, call.function, link);
                growth.draft.slots[child.slot as usize].calls +=
                    u64::from(call.entered && *admitted);
                growth.path.push(child);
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
                growth.draft.slots[top.slot as usize].inferred = true;
            }
            Step::Event(CallEvent::Pause(_)) => track.paused = true,
            Step::Event(CallEvent::Resume) => {
                track.paused = false;
                track.admitted = self.filter.admits(self.input, at.scope);
            }
            Step::Open => track.below.push(std::mem::take(growth)),
            Step::Reveal(call) => {
                let base = growth.base;
                let below = growth.draft.reveal(base.slot, call.function);
                growth.base = growth.draft.position(below);
                growth.draft.slots[base.slot as usize].calls +=
                    u64::from(call.entered && track.admitted);
                growth.path.push(base);
            }
            Step::Close => {
                let closed = std::mem::replace(growth, track.below.pop().unwrap_or_default());
                match growth.path.last() {
                    Some(&top) => closed.graft(&mut growth.draft, top.slot, Some(Link::Unknown)),
                    None => closed.graft(&mut self.tree, Draft::BASE, Some(Link::Unknown)),
                }
            }
            Step::End => std::mem::take(growth).graft(&mut self.tree, Draft::BASE, None),
            _ => {}
        }
    }
}

/// The stages that build the tree of one shard.
pub(super) type TreeMachine<'a> = Machine<Timing<Builder<'a>>>;

pub(super) fn machine<'a>(input: &'a Input, filter: &'a Filter, shard: Shard) -> TreeMachine<'a> {
    let in_ticks = input.trace.as_ref().is_some_and(|trace| trace.clock.is_none());
    let time_scale = if in_ticks { Moment::PARTS_OF_A_TICK } else { 1 };
    let builder = Builder { input, filter, time_scale, tree: Draft::default(), tracks: Vec::new() };
    Machine::new(input, shard, Timing::new(input, builder))
}

/// The tree of some of the tracks.
pub(super) struct ShardTree {
    draft: Draft,
    cuts: Cuts,
    measures: Measures,
}

impl ShardTree {
    pub fn of(machine: TreeMachine<'_>) -> Self {
        let (timing, cuts) = machine.finish();
        Self { draft: timing.out.tree, cuts, measures: timing.seen }
    }

    /// Adds the tree of another shard. All shards see the same timestamps and cycle counts.
    pub fn join(mut self, other: Self) -> Self {
        self.draft.graft(other.draft, Draft::BASE, Draft::BASE, None);
        self.cuts.add(other.cuts);
        self
    }

    /// Returns the tree, and the findings about its stacks.
    pub fn finish(mut self, mut functions: Functions) -> (CallTree, Vec<Finding>) {
        // Workers number the functions in the order in which they happen to meet them.
        let new_ids = functions.sort();
        for slot in &mut self.draft.slots[1..] {
            slot.function = new_ids[slot.function.0 as usize];
        }
        let mut tree = self.draft.finish(functions);
        tree.time_unit = self.measures.time_unit;
        tree.has_cycles = self.measures.has_cycles;
        (tree, self.cuts.findings())
    }
}
