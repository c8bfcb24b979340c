//! The stack's fast path: ordinary calls, returns and tail calls, many at a time.
//!
//! It does exactly what [`Stack::land`] would, and leaves everything else to that. One host thread
//! runs this for all the calls of a traced thread, so it works on slices that cannot grow, and its
//! state fits in registers.

use super::{MAX_FRAMES, OpenFrame, Stack};
use crate::calls::{
    Link,
    legs::{Departure, Leg, Role},
    steps::{BATCH, Move},
};

/// How far the stack can grow in one call of the fast path.
const ROOM: usize = 32;

impl Stack {
    /// Goes from leg to leg for as long as that is ordinary, up to [`BATCH`] times. The first leg must
    /// have landed.
    ///
    /// Returns the index of the last leg that has landed, whose own instructions are not counted
    /// yet, and the moves that it has written to `room`.
    #[inline(never)]
    pub fn follow_ordinary<'m>(
        &mut self,
        legs: &[Leg],
        room: &'m mut [Move; BATCH],
    ) -> (usize, &'m [Move]) {
        let mut depth = self.frames.len();
        let Some(&top) = self.frames.last() else { return (0, &[]) };
        self.frames.resize(MAX_FRAMES.min(depth + ROOM), top);
        let frames = &mut self.frames[..];
        let (mut instructions, mut branches) = (self.at.instructions, self.at.branches);
        let all = &legs[..legs.len().min(BATCH + 1)];
        let (mut rest, mut written) = (all, 0);
        while let [from, to, ..] = rest {
            instructions += u64::from(from.instructions);
            branches += u64::from(from.branches);
            let next = &mut room[written % BATCH];
            (next.instructions, next.branches) = (instructions, branches);
            let Some(has_moved) = land(frames, &mut depth, from, to, next) else {
                instructions -= u64::from(from.instructions);
                branches -= u64::from(from.branches);
                break;
            };
            written += usize::from(has_moved);
            rest = &rest[1..];
        }
        self.frames.truncate(depth);
        (self.at.instructions, self.at.branches) = (instructions, branches);
        (all.len() - rest.len(), &room[..written])
    }
}

/// Applies the step between two legs to the lowest `depth` frames, and completes its move. Returns
/// whether it has one. Returns `None`, and changes no frame, if the step is not ordinary.
#[inline(always)]
fn land(
    frames: &mut [OpenFrame],
    depth: &mut usize,
    from: &Leg,
    to: &Leg,
    next: &mut Move,
) -> Option<bool> {
    if from.departs_by(Departure::Call) {
        next.returns = 0;
        return enter(frames, depth, *depth, to, Link::Call, from.end(), next);
    }
    let highest = depth.wrapping_sub(1);
    let top = frames.get(highest).filter(|top| top.role.is_ordinary())?;
    if from.departs_by(Departure::Return) {
        let mut chain = highest;
        while frames.get(chain)?.link == Link::Jump {
            chain = chain.wrapping_sub(1);
        }
        let caller = frames.get(chain.wrapping_sub(1))?;
        if top.returns_to != to.address || to.enters() || caller.function != to.function {
            return None;
        }
        next.only_return(u8::try_from(*depth - chain).ok()?);
        *depth = chain;
        return Some(true);
    }
    if !from.jumps() {
        return (from.departs_by(Departure::Loop) && top.function == to.function).then_some(false);
    }
    if top.function == to.function && !to.enters() {
        return Some(false);
    }
    let (is_stub, returns_to) = (top.role == Role::Stub, top.returns_to);
    next.returns = is_stub.into();
    if is_stub && top.link == Link::Call {
        return enter(frames, depth, highest, to, Link::Call, returns_to, next);
    }
    let is_tail_call = match is_stub {
        true => top.link == Link::Jump,
        false => to.enters() || from.departs_by(Departure::Direct),
    };
    let kept = *depth - usize::from(is_stub);
    let mut chain = kept.wrapping_sub(1);
    while frames.get(chain).filter(|it| is_tail_call && it.function != to.function)?.link
        == Link::Jump
    {
        chain = chain.wrapping_sub(1);
    }
    enter(frames, depth, kept, to, Link::Jump, returns_to, next)
}

/// Puts a frame above the lowest `kept`.
#[inline(always)]
fn enter(
    frames: &mut [OpenFrame],
    depth: &mut usize,
    kept: usize,
    to: &Leg,
    link: Link,
    returns_to: u64,
    next: &mut Move,
) -> Option<bool> {
    let (function, role) = (to.function, to.role);
    *frames.get_mut(kept).filter(|_| role != Role::SetJump)? =
        OpenFrame { function, link, returns_to, role, called_setjmp: false };
    *depth = kept + 1;
    next.enter(function, link, to.enters(), role.is_stub());
    Some(true)
}
