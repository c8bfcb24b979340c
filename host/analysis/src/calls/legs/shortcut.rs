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
use crate::calls::{event::Call, moves::Move, tree::Link};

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
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub returns_to: u64,
    /// The offset of the call that `returns_to` follows.
    pub site: FileOffset,
    /// The move that entered it.
    entry: Move,
    pub role: Role,
    /// The index of the frame in which `returns_to` lies.
    caller: u8,
}

impl Frame {
    /// Describes the frame.
    pub fn call(&self) -> Call {
        self.entry.call().expect("a frame's move has entered it")
    }
}

/// Some consecutive legs, and their bias.
pub(crate) type Group<'l> = (&'l [Leg], u64);

/// The frames of the shortcut that is being made.
pub(super) struct KnownFrames {
    /// The first is the frame that the shortcut starts in. Only its function is known.
    list: [Frame; Shortcut::DEEPEST + 1],
    /// The latest leg, and the index of its frame.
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
            caller: 0,
        };
        Self { list: [first; _], last: PlacedLeg::NONE, top: 0 }
    }

    /// Starts a shortcut after a leg.
    pub fn start(&mut self, after: PlacedLeg) {
        (self.list[0].entry, self.last, self.top) = (after.leg.run, after, 0);
    }

    /// Returns the open frames that have been entered.
    pub fn entered(&self) -> &[Frame] {
        &self.list[1..usize::from(self.top) + 1]
    }

    /// Follows `group` and then the `later` ones, for as long as the steps are ordinary. It writes
    /// their moves to `room`, and returns how many there are. `group` then begins with the leg at
    /// which it stopped, or is empty.
    ///
    /// This runs for every call and return. It calls nothing, so its state can stay in registers.
    #[inline(never)]
    pub fn follow<'l>(
        &mut self,
        group: &mut Group<'l>,
        later: &mut impl Iterator<Item = Group<'l>>,
        room: &mut [Move],
    ) -> usize {
        let (last, mut top, mut len) = (self.last, self.top, 0);
        let mut from = (&last.leg, last.bias);
        let (mut legs, mut bias) = (group.0.iter(), group.1);
        'groups: loop {
            while let Some(leg) = legs.as_slice().first() {
                let Some(it) = self.step(&mut top, from, (leg, bias)) else { break 'groups };
                room[len] = it;
                len += 1;
                from = (leg, bias);
                legs.next();
            }
            let Some(next) = later.next() else { break };
            (legs, bias) = (next.0.iter(), next.1);
        }
        *group = (legs.as_slice(), bias);
        (self.last, self.top) = (PlacedLeg { leg: *from.0, bias: from.1 }, top);
        len
    }

    /// Applies the step between two legs, each with its bias, and returns the second leg's move.
    /// Returns `None`, and changes nothing, if the step is not ordinary.
    #[inline(always)]
    fn step(&mut self, top: &mut u8, from: (&Leg, u64), to: (&Leg, u64)) -> Option<Move> {
        let ((from, from_bias), (to, to_bias)) = (from, to);
        let (function, role) = (to.function(), to.role);
        if from.departs_by(Departure::Call) {
            let (returns_to, site) = (from.end().0.wrapping_add(from_bias), from.last());
            let entry = to.run.linked(Link::Call);
            let frame = Frame { returns_to, site, entry, role, caller: *top };
            return self.enter(top, top.checked_add(1)?, frame);
        }
        let current = &self.list[usize::from(*top)];
        if from.departs_by(Departure::Return) {
            let is_expected = current.returns_to == to.offset.0.wrapping_add(to_bias)
                && self.list[usize::from(current.caller)].entry.function() == function
                && !to.enters();
            let returns = is_expected.then(|| std::mem::replace(top, current.caller) - *top)?;
            return Some(to.run.after_returns(returns));
        }
        let stays = from.departs_by(Departure::Loop) || from.jumps() && !to.enters();
        if stays && current.entry.function() == function {
            return Some(to.run.only_counts());
        }
        if !from.jumps() || *top == 0 {
            return None;
        }

        // The target of a stub takes its place.
        let is_stub = current.role == Role::Stub;
        let frame = |link| Frame {
            entry: to.run.after_returns(is_stub.into()).linked(link),
            role,
            ..*current
        };
        if is_stub && current.entry.link() == Link::Call.into() {
            return self.enter(top, *top, frame(Link::Call));
        }
        let place = top.checked_add((!is_stub).into())?;
        let chain = &self.list[usize::from(current.caller) + 1..usize::from(place)];
        let is_tail_call = (is_stub || to.enters() || from.departs_by(Departure::Direct))
            && chain.iter().all(|it| it.entry.function() != function);
        let frame = is_tail_call.then(|| frame(Link::Jump))?;
        self.enter(top, place, frame)
    }

    #[inline(always)]
    fn enter(&mut self, top: &mut u8, place: u8, frame: Frame) -> Option<Move> {
        frame.role.is_ordinary().then(|| {
            self.list[usize::from(place)] = frame;
            *top = place;
            frame.entry
        })
    }
}
