//! The part of a call tree that one stack is adding to.

use coretrail_input::model::Scope;

use super::{
    children::{Child, Children, Position},
    draft::{CpuTag, Draft, Slot},
    event::Call,
    moves::Move,
    steps::BATCH,
    tree::Link,
};

/// Says whose costs a track is counting.
#[derive(Clone, Copy, Default)]
pub(super) struct Owner {
    pub scope: Scope,
    cpu_tag: CpuTag,
    /// Whether the filter admits the scope. Otherwise the stack is followed, but nothing is counted.
    pub admitted: bool,
}

impl Owner {
    pub fn new(scope: Scope, by_scope: bool, admitted: bool) -> Self {
        let cpu_tag = if by_scope { CpuTag::of(scope.cpu) } else { CpuTag::NO_SCOPE };
        Self { scope: Scope { is_outside_window: false, ..scope }, cpu_tag, admitted }
    }

    fn claim<'d>(&self, draft: &'d mut Draft, slot: u32) -> &'d mut Slot {
        draft.claim(slot, self.cpu_tag, self.scope.thread)
    }
}

/// The cycles and the time that a track has reached, in the units of a [`Cost`](super::Cost).
#[derive(Clone, Copy, Default)]
pub(super) struct Clocks {
    pub cycles: u64,
    pub time: u64,
}

/// The values of both clocks at the start of each of some moves.
#[derive(Clone, Copy)]
pub(super) struct Times<'a> {
    /// The values at the move before the first.
    pub last: Clocks,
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

    /// Applies up to [`BATCH`] moves, and counts what they ran. `tops` is only room to work in.
    ///
    /// A large tree does not fit in the cache. So all the slots are found before any is read, and the
    /// loops stop for anything rare, so that the processor can overlap their misses.
    pub fn run(
        &mut self,
        owner: Owner,
        moves: &[Move],
        times: Option<Times<'_>>,
        tops: &mut [u32; BATCH],
    ) {
        let (previous, tops) = (self.path[self.depth].slot, &mut tops[..moves.len()]);
        self.follow(moves, tops);
        if !owner.admitted {
            return;
        }
        let draft = &mut self.draft;
        let own = &mut owner.claim(draft, previous).own;
        if let Some(Times { last, cycles, times }) = times {
            own.cycles += cycles[0] - last.cycles;
            own.time += times[0].saturating_sub(last.time);
        }
        let mut next = 0;
        loop {
            let (slots, rest) = (&mut draft.slots[..], (&moves[next..], &tops[next..]));
            next += match times {
                Some(at) => count_with_times(
                    slots,
                    owner.cpu_tag,
                    rest,
                    &at.cycles[next..],
                    &at.times[next..],
                ),
                None => count(slots, owner.cpu_tag, rest),
            };
            let Some(&top) = tops.get(next) else { return };
            owner.claim(draft, top);
        }
    }

    /// Applies moves to the path, and writes the top slot after each to `tops`.
    fn follow(&mut self, moves: &[Move], tops: &mut [u32]) {
        let Self { draft, path, depth } = self;
        let mut next = 0;
        loop {
            next += follow_known(&draft.children, path, depth, &moves[next..], &mut tops[next..]);
            let Some(it) = moves.get(next) else { return };
            *depth = depth.saturating_sub(it.returns());
            if it.has_frame() {
                let child = draft.find_or_add(path[*depth].slot, it.callee(), false);
                *depth += 1;
                path.resize(path.len().max(*depth + 1), child);
                path[*depth] = child;
            }
            tops[next] = path[*depth].slot;
            next += 1;
        }
    }

    /// Puts the caller that a return has revealed below everything so far, and makes it the top frame.
    pub fn reveal(&mut self, owner: Owner, call: Call) {
        let base = self.path[0];
        let below = self.draft.reveal(base.slot, call.function);
        (self.path, self.depth) = (vec![self.draft.position(below), base], 1);
        self.top(owner).calls += u64::from(call.entered && owner.admitted);
    }

    /// Adds everything to `other`, above its top frame and with an unknown link to that.
    pub fn graft_onto(self, other: &mut Self) {
        self.graft(&mut other.draft, other.path[other.depth].slot, Some(Link::Unknown));
    }

    /// Adds everything to `tree`, with the roots above `parent` and linked to it by `link`.
    pub fn graft(self, tree: &mut Draft, parent: u32, link: Option<Link>) {
        tree.graft(self.draft, self.path[0].slot, parent, link);
    }
}

/// Does the work of [`Growth::follow`] until a frame is entered whose slot is not at hand, or until the
/// path has no room or no frame for a move. Returns the index of that move.
#[inline(never)]
fn follow_known(
    children: &Children,
    path: &mut [Position],
    top_depth: &mut usize,
    moves: &[Move],
    tops: &mut [u32],
) -> usize {
    let mut depth = *top_depth;
    let mut step = |it: Move| {
        let kept = depth.wrapping_sub(it.returns());
        let position = *path.get(kept)?;
        if !it.has_frame() {
            depth = kept;
            return Some(position.slot);
        }
        let child = children.at_home(Child::of(position, it.callee(), false))?;
        *path.get_mut(kept + 1)? = child;
        depth = kept + 1;
        Some(child.slot)
    };
    let stop = moves.iter().zip(tops).position(|(&it, top)| step(it).map(|it| *top = it).is_none());
    *top_depth = depth;
    stop.unwrap_or(moves.len())
}

/// Adds a move to the slot that it leaves on top, and returns that. Returns `None`, and adds nothing,
/// if the slot has counted for another CPU.
#[inline(always)]
fn add(slots: &mut [Slot], cpu_tag: CpuTag, it: Move, top: u32) -> Option<&mut Slot> {
    let slot = Some(&mut slots[top as usize]).filter(|slot| slot.cpu_tag == cpu_tag)?;
    slot.calls += u64::from(it.entered());
    slot.own.count += it.instructions();
    slot.own.branches += it.branches();
    Some(slot)
}

/// Adds moves to their top slots, and returns the index of the first that could not be [added](add).
#[inline(never)]
fn count(slots: &mut [Slot], cpu_tag: CpuTag, (moves, tops): (&[Move], &[u32])) -> usize {
    let mut pairs = moves.iter().zip(tops);
    pairs.position(|(&it, &top)| add(slots, cpu_tag, it, top).is_none()).unwrap_or(moves.len())
}

/// Does the same, and gives each move the cycles and the time until the next. Those of the last move
/// are known only with the next batch.
#[inline(never)]
fn count_with_times(
    slots: &mut [Slot],
    cpu_tag: CpuTag,
    (moves, tops): (&[Move], &[u32]),
    cycles: &[u64],
    times: &[u64],
) -> usize {
    let len = moves.len();
    let (tops, cycles, times) = (&tops[..len], &cycles[..len], &times[..len]);
    for next in 1..len {
        let index = next - 1;
        let Some(slot) = add(slots, cpu_tag, moves[index], tops[index]) else { return index };
        slot.own.cycles += cycles[next] - cycles[index];
        slot.own.time += times[next] - times[index];
    }
    let last = len.saturating_sub(1);
    last + count(slots, cpu_tag, (&moves[last..], &tops[last..]))
}
