//! The compact form in which nearly all calls and returns travel.

use super::{
    event::{Call, Moment},
    tree::Link,
};
use crate::profile::FunctionId;

/// Some frames return, then one may be entered, and then some instructions run.
///
/// ```text
///  63      38 37  32 31      26   25      24    23     16 15           0
/// +----------+------+----------+------+---------+---------+--------------+
/// | function | link | branches | stub | entered | returns | instructions |
/// +----------+------+----------+------+---------+---------+--------------+
/// ```
///
/// `link` is a [`LinkSet`]. If it is empty, no frame is entered, and `entered` is 0. The two counts
/// lie so far apart that one addition sums both.
#[derive(Clone, Copy, Default)]
pub(crate) struct Move(u64);

const RETURNS: u32 = 16;
const ENTERED: u32 = 24;
const STUB: u32 = 25;
const BRANCHES: u32 = 26;
const LINK: u32 = 32;
const FUNCTION: u32 = 38;

const MOST_BRANCHES: u64 = (1 << (LINK - BRANCHES)) - 1;
const COUNTS: u64 = MOST_BRANCHES << BRANCHES | u16::MAX as u64;
const LINKS: u64 = (1 << FUNCTION) - (1 << LINK);
/// The instructions of so many moves cannot carry into their branches.
const MOST_SUMMED: usize = 1 << (BRANCHES - u16::BITS);

const _: () = {
    assert!(RETURNS == u16::BITS && ENTERED - RETURNS == u8::BITS);
    assert!(FUNCTION - LINK == LinkSet::ALL.len() as u32);
};

impl Move {
    /// Changes no frame, and runs nothing.
    pub const NOTHING: Self = Self(0);

    /// Makes a move that runs some instructions of a function, and changes no frame yet.
    pub fn running(function: FunctionId, instructions: u16, is_taken: bool) -> Self {
        // The names alone of more functions would take gigabytes.
        assert!(u64::from(function.0) >> (u64::BITS - FUNCTION) == 0, "too many functions");
        let counts = u64::from(is_taken) << BRANCHES | u64::from(instructions);
        Self(u64::from(function.0) << FUNCTION | counts)
    }

    /// Makes the move that enters a frame, and runs nothing.
    #[inline]
    pub fn entering(call: Call) -> Self {
        Self::running(call.function, 0, false).marked(call.entered, call.stub).linked(call.link)
    }

    /// Says whether the function is at its first instruction, and whether it is a stub.
    #[inline]
    pub fn marked(self, entered: bool, stub: bool) -> Self {
        Self(self.0 | u64::from(entered) << ENTERED | u64::from(stub) << STUB)
    }

    /// Returns the move with a new frame for its function.
    #[inline]
    pub fn linked(self, link: Link) -> Self {
        Self(self.0 | u64::from(LinkSet::from(link).0) << LINK)
    }

    #[inline]
    pub fn after_returns(self, frames: u8) -> Self {
        Self(self.0 | u64::from(frames) << RETURNS)
    }

    #[inline]
    pub fn only_counts(self) -> Self {
        Self(self.0 & COUNTS)
    }

    #[inline]
    pub fn without_branches(self) -> Self {
        Self(self.0 & !(MOST_BRANCHES << BRANCHES))
    }

    /// Adds the counts of `next`, if they fit.
    #[inline]
    pub fn joined(self, next: Self) -> Option<Self> {
        let (own, more) = (self.0 & COUNTS, next.0 & COUNTS);
        ((own + more) & !COUNTS == 0).then_some(Self(self.0.wrapping_add(more)))
    }

    #[inline]
    pub fn instructions(self) -> u64 {
        (self.0 as u16).into()
    }

    /// Returns the number of taken branches.
    #[inline]
    pub fn branches(self) -> u64 {
        self.0 >> BRANCHES & MOST_BRANCHES
    }

    /// Returns the number of frames that end with [`Exit::Return`](super::Exit::Return).
    #[inline]
    pub fn returns(self) -> usize {
        ((self.0 >> RETURNS) as u8).into()
    }

    #[inline]
    pub fn function(self) -> FunctionId {
        FunctionId((self.0 >> FUNCTION) as u32)
    }

    /// See [`Call::entered`].
    #[inline]
    pub fn entered(self) -> bool {
        self.0 >> ENTERED & 1 != 0
    }

    #[inline]
    pub fn has_frame(self) -> bool {
        self.0 & LINKS != 0
    }

    /// Returns whether the move enters a stub by a call.
    #[inline]
    pub fn calls_stub(self) -> bool {
        let Self(both) = Self::NOTHING.marked(false, true).linked(Link::Call);
        self.0 & both == both
    }

    #[inline]
    pub fn callee(self) -> Callee {
        Callee((self.0 >> LINK) as u32)
    }

    /// Returns the frame that is entered.
    #[inline]
    pub fn call(self) -> Option<Call> {
        let (function, entered, stub) = (self.function(), self.entered(), self.0 >> STUB & 1 != 0);
        let call = |link| Call { function, link, entered, inferred: false, stub };
        self.has_frame().then(|| call(self.callee().links().only().unwrap_or(Link::Call)))
    }

    /// Returns the instructions and the taken branches of some moves.
    #[inline]
    pub fn total(moves: &[Self]) -> (u64, u64) {
        moves.chunks(MOST_SUMMED).fold((0, 0), |(instructions, branches), moves| {
            let sum: u64 = moves.iter().map(|it| it.0 & COUNTS).sum();
            (instructions + sum % (1 << BRANCHES), branches + (sum >> BRANCHES))
        })
    }
}

impl Moment {
    /// Counts what some moves have run.
    #[inline]
    pub(super) fn pass(&mut self, moves: &[Move]) {
        let (instructions, branches) = Move::total(moves);
        self.instructions += instructions;
        self.branches += branches;
    }
}

/// A function, and the links by which it is entered. It is the high half of a [`Move`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Callee(u32);

impl Callee {
    const LINKS: u32 = (LINKS >> LINK) as u32;

    pub fn new(function: FunctionId, link: Link) -> Self {
        Move::running(function, 0, false).linked(link).callee()
    }

    #[inline]
    pub fn function(self) -> FunctionId {
        FunctionId(self.0 >> (FUNCTION - LINK))
    }

    #[inline]
    pub fn links(self) -> LinkSet {
        LinkSet((self.0 & Self::LINKS) as u8)
    }

    /// Adds the links of `other`, which must have the same function.
    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    /// Returns whether it has the function of `other`, and all of its links.
    #[inline]
    pub fn covers(self, other: Self) -> bool {
        self.0 & (other.0 | !Self::LINKS) == other.0
    }
}

/// A set of links, with one bit for each.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LinkSet(u8);

impl LinkSet {
    pub const EMPTY: Self = Self(0);
    const ALL: [Link; 6] =
        [Link::Call, Link::Jump, Link::Inlined, Link::Signal, Link::Exception, Link::Unknown];

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    /// Returns the link, if there is exactly one.
    #[inline]
    pub fn only(self) -> Option<Link> {
        Self::ALL.into_iter().find(|&it| self == it.into())
    }
}

impl From<Link> for LinkSet {
    #[inline]
    fn from(link: Link) -> Self {
        Self(1 << link as u8)
    }
}
