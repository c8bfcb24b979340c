//! The fast path of stacks: ordinary calls, returns and tail calls become moves on the workers.
//!
//! A worker does not know the stack. But it knows the frames that it has seen entered, and most
//! steps concern only those. It makes a *shortcut* of such steps, which has exactly the effect of the
//! stack's general rules. Any other step ends the shortcut, and the next one starts above the frame
//! that is then on top.

use std::ops::Range;

use coretrail_decode::FileOffset;

use super::{
    leg::{Departure, Leg, PlacedLeg},
    role::Role,
};
use crate::{
    calls::{event::Call, moves::Move, tree::Link},
    profile::FunctionId,
};

/// The ordinary steps that follow a leg.
#[derive(Clone, Copy)]
pub(crate) struct Shortcut<'a> {
    /// There is one for each leg.
    pub moves: &'a [Move],
    /// The frames that it leaves open, outermost first.
    pub frames: &'a [Frame],
    pub last: &'a PlacedLeg,
}

impl Shortcut<'_> {
    /// It never has more frames open than this.
    pub const DEEPEST: usize = u8::MAX as usize;
}

/// A [`Shortcut`] in the lists of a part.
pub(super) struct StoredShortcut {
    /// The index of the leg that it follows.
    pub leg: usize,
    pub moves: Range<usize>,
    pub frames: Range<usize>,
    pub last: PlacedLeg,
}

/// A frame that a shortcut has entered. Its role is ordinary.
///
/// A tail call copies `returns_to` and `site`. If they were neighbours, one wide load would fetch both,
/// and it would have to wait until the two stores that wrote them had reached the cache.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Frame {
    pub returns_to: u64,
    /// The move that entered it.
    entry: Move,
    /// The offset of the call that `returns_to` follows.
    pub site: FileOffset,
    pub role: Role,
    /// How many frames its return ends. They are its own, and those that have jumped to it.
    ends: u8,
    /// The function in which `returns_to` lies.
    caller: FunctionId,
}

impl Frame {
    /// Describes the frame.
    pub fn call(&self) -> Call {
        self.entry.call().expect("a frame's move has entered it")
    }
}

/// Some consecutive legs of a list, and their bias.
#[derive(Clone, Copy, Default)]
pub(crate) struct Group {
    pub start: u32,
    pub end: u32,
    pub bias: u64,
}

impl Group {
    pub fn len(&self) -> u32 {
        self.end - self.start
    }
}

/// The frames of the shortcut that is being made.
pub(super) struct KnownFrames {
    /// The first stands for the frame that the shortcut starts in.
    list: [Frame; Shortcut::DEEPEST + 1],
    /// The latest leg, and the index of its frame. The two have the same function.
    pub last: PlacedLeg,
    top: u8,
}

impl KnownFrames {
    pub fn new() -> Self {
        // No instruction lies at this address, so a return from the first frame never matches.
        let first = Frame {
            returns_to: u64::MAX,
            site: FileOffset(0),
            entry: Move::NOTHING,
            role: Role::Plain,
            ends: 0,
            caller: FunctionId(0),
        };
        Self { list: [first; _], last: PlacedLeg::NONE, top: 0 }
    }

    /// Starts a shortcut after a leg.
    pub fn start(&mut self, after: PlacedLeg) {
        (self.last, self.top) = (after, 0);
    }

    /// Returns the open frames that have been entered.
    pub fn entered(&self) -> &[Frame] {
        &self.list[1..usize::from(self.top) + 1]
    }

    /// Follows some groups of `legs`, for as long as the steps are ordinary. It writes their moves to
    /// `room`, and returns how many there are.
    ///
    /// This runs for every call and return, so it keeps little enough state for the registers.
    #[inline(never)]
    pub fn follow(&mut self, legs: &[Leg], groups: &[Group], room: &mut [Move]) -> usize {
        let (last, mut top) = (self.last, self.top);
        let mut from = (&last.leg, last.bias);
        let mut free = room.iter_mut();
        'groups: for &Group { start, end, bias } in groups {
            for leg in &legs[start as usize..end as usize] {
                let Some(it) = self.step(&mut top, from, (leg, bias)) else { break 'groups };
                *free.next().expect("there is room for every leg") = it;
                from = (leg, bias);
            }
        }
        (self.last, self.top) = (PlacedLeg { leg: *from.0, bias: from.1 }, top);
        let unused = free.len();
        room.len() - unused
    }

    /// Applies the step between two legs, each with its bias, and returns the second leg's move.
    /// Returns `None`, and changes nothing, if the step is not ordinary.
    #[inline(always)]
    fn step(&mut self, top: &mut u8, from: (&Leg, u64), to: (&Leg, u64)) -> Option<Move> {
        let ((from, from_bias), (to, to_bias)) = (from, to);
        if from.departs_by(Departure::Call) {
            *top = top.checked_add(1).filter(|_| to.role.is_ordinary())?;
            let frame = Frame {
                returns_to: from.end().0.wrapping_add(from_bias),
                entry: to.run.linked(Link::Call),
                site: from.last(),
                role: to.role,
                ends: 1,
                caller: from.function(),
            };
            self.list[usize::from(*top)] = frame;
            return Some(frame.entry);
        }
        let current = &mut self.list[usize::from(*top)];
        if from.departs_by(Departure::Return) {
            let is_expected = current.returns_to == to.offset.0.wrapping_add(to_bias)
                && current.caller == to.function()
                && !to.enters();
            *top -= is_expected.then_some(current.ends)?;
            return Some(to.run.after_returns(current.ends));
        }
        let stays = from.departs_by(Departure::Loop) || from.jumps() && !to.enters();
        if stays && from.function() == to.function() {
            return Some(to.run.only_counts());
        }
        if !from.jumps() || !to.role.is_ordinary() {
            return None;
        }
        // The target of a stub takes its place.
        if current.entry.calls_stub() {
            (current.entry, current.role) = (to.run.after_returns(1).linked(Link::Call), to.role);
            return Some(current.entry);
        }
        *top = self.tail_call(*top, from, to)?;
        Some(self.list[usize::from(*top)].entry)
    }

    /// Does the same for a jump to another function, and returns the index of its frame.
    #[inline(never)]
    fn tail_call(&mut self, top: u8, from: &Leg, to: &Leg) -> Option<u8> {
        let current = self.list[usize::from(top)];
        let is_stub = current.role == Role::Stub;
        let place = top.checked_add((!is_stub).into()).filter(|_| top > 0)?;
        let chain = &self.list[usize::from(top - current.ends) + 1..usize::from(place)];
        let is_tail_call = (is_stub || to.enters() || from.departs_by(Departure::Direct))
            && chain.iter().all(|it| it.entry.function() != to.function());
        let frame = is_tail_call.then(|| Frame {
            entry: to.run.after_returns(is_stub.into()).linked(Link::Jump),
            role: to.role,
            ends: current.ends + u8::from(!is_stub),
            ..current
        })?;
        self.list[usize::from(place)] = frame;
        Some(place)
    }
}
