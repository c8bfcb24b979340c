//! The part of a call tree that one stack is adding to.

use std::mem;

use coretrail_input::model::Scope;

use super::{
    children::Position,
    draft::{Draft, Slot},
    event::Call,
    steps::{BATCH, Move},
    tree::Link,
};

/// Says whose costs a track is counting.
#[derive(Clone, Copy, Default)]
pub(super) struct Owner {
    pub scope: Scope,
    /// This is 0 if costs are not kept by scope, 1 for an unknown CPU, and else 2 more than the CPU.
    cpu_tag: u32,
    /// Whether the filter admits the scope. Otherwise the stack is followed, but nothing is counted.
    pub admitted: bool,
}

impl Owner {
    pub fn new(scope: Scope, by_scope: bool, admitted: bool) -> Self {
        let cpu_tag = scope.cpu.map_or(1, |cpu| cpu.saturating_add(2));
        let scope = Scope { is_outside_window: false, ..scope };
        Self { scope, cpu_tag: if by_scope { cpu_tag } else { 0 }, admitted }
    }

    /// Returns a slot, after moving out what it has counted on another CPU.
    #[inline(always)]
    fn claim<'d>(&self, draft: &'d mut Draft, slot: u32) -> &'d mut Slot {
        if draft.slots[slot as usize].cpu_tag != self.cpu_tag {
            self.set_apart(draft, slot);
        }
        &mut draft.slots[slot as usize]
    }

    #[cold]
    fn set_apart(&self, draft: &mut Draft, slot: u32) {
        let tag = mem::replace(&mut draft.slots[slot as usize].cpu_tag, self.cpu_tag);
        draft.set_apart(slot, Scope { cpu: tag.checked_sub(2), ..self.scope });
    }
}

/// How far a track has come, in the units of a [`Cost`](super::Cost).
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub instructions: u64,
    pub branches: u64,
    pub cycles: u64,
    pub time: u64,
}

/// Up to [`BATCH`] moves. The other lists have at least a value for each.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    /// The counts at the move before the first.
    pub start: Counts,
    pub moves: &'a [Move],
    pub cycles: &'a [u64],
    pub times: &'a [u64],
}

/// What has run since a stack began. It stays apart from the tree for as long as returns may reveal
/// callers below it.
pub(super) struct Growth {
    draft: Draft,
    /// The slot below the roots, and then that of each open frame, up to `depth`. A revealed caller
    /// takes the first, and a new one is put below it.
    path: Vec<Position>,
    depth: usize,
}

impl Default for Growth {
    fn default() -> Self {
        Self { draft: Draft::default(), path: vec![Position::default()], depth: 0 }
    }
}

impl Growth {
    pub fn has_frames(&self) -> bool {
        self.depth > 0
    }

    /// Returns the slot of the top frame, or the one below the roots if no frame is open.
    pub fn top(&mut self, owner: Owner) -> &mut Slot {
        owner.claim(&mut self.draft, self.path[self.depth].slot)
    }

    pub fn pop(&mut self) {
        self.depth = self.depth.saturating_sub(1);
    }

    /// Applies some moves, and counts what ran before each. `tops` is only room to work in.
    ///
    /// A large tree does not fit in the cache. So all the slots are found before any is read, and the
    /// loops that read them have no branch that would keep the processor from overlapping the misses.
    pub fn run(&mut self, owner: Owner, batch: Batch<'_>, tops: &mut [u32; BATCH]) {
        let (first_top, tops) = (self.path[self.depth].slot, &mut tops[..batch.moves.len()]);
        self.follow(batch.moves, tops);
        if owner.cpu_tag != 0 {
            owner.claim(&mut self.draft, first_top);
            tops.iter().for_each(|&top| _ = owner.claim(&mut self.draft, top));
        }
        let slots = &mut self.draft.slots[..];
        if owner.admitted {
            return count(slots, first_top, batch, tops);
        }
        for (it, &top) in batch.moves.iter().zip(&*tops) {
            slots[top as usize].links.add(it.link);
        }
    }

    /// Applies moves to the path, and writes the top slot after each to `tops`.
    #[inline(never)]
    fn follow(&mut self, moves: &[Move], tops: &mut [u32]) {
        let Self { draft, path, .. } = self;
        let mut depth = self.depth;
        for (it, top) in moves.iter().zip(tops) {
            depth = depth.saturating_sub(it.returns.into());
            let mut position = path[depth];
            if it.enters() {
                position = draft.enter(position, it.function);
                depth += 1;
                match path.get_mut(depth) {
                    Some(place) => *place = position,
                    None => path.push(position),
                }
            }
            *top = position.slot;
        }
        self.depth = depth;
    }

    /// Puts the caller that a return has revealed below everything so far, and makes it the top frame.
    pub fn reveal(&mut self, owner: Owner, call: Call) {
        let base = self.path[0];
        let below = self.draft.reveal(base.slot, call.function);
        (self.path, self.depth) = (vec![self.draft.position(below), base], 1);
        self.top(owner).calls += u64::from(call.entered && owner.admitted);
    }

    /// Adds everything to `other`, above its top frame and with an unknown link to that.
    pub fn graft_onto(self, owner: Owner, other: &mut Self) {
        self.graft(owner, &mut other.draft, other.path[other.depth].slot, Some(Link::Unknown));
    }

    /// Adds everything to `tree`, with the roots above `parent` and linked to it by `link`.
    pub fn graft(mut self, owner: Owner, tree: &mut Draft, parent: u32, link: Option<Link>) {
        if owner.cpu_tag != 0 {
            (0..self.draft.slots.len() as u32)
                .for_each(|slot| owner.set_apart(&mut self.draft, slot));
        }
        tree.graft(self.draft, self.path[0].slot, parent, link);
    }
}

/// Adds what ran before each move to the slot that was then on top, and the move to its new top.
#[inline(never)]
fn count(slots: &mut [Slot], first_top: u32, batch: Batch<'_>, tops: &[u32]) {
    let Batch { start: mut last, moves, cycles, times } = batch;
    let mut slot = &mut slots[first_top as usize];
    for (((it, &top), &cycles), &time) in moves.iter().zip(tops).zip(cycles).zip(times) {
        slot.own.count += it.instructions - last.instructions;
        slot.own.branches += it.branches - last.branches;
        slot.own.cycles += cycles - last.cycles;
        slot.own.time += time.saturating_sub(last.time);
        last = Counts { instructions: it.instructions, branches: it.branches, cycles, time };
        slot = &mut slots[top as usize];
        slot.links.add(it.link);
        slot.calls += u64::from(it.entered);
    }
}
