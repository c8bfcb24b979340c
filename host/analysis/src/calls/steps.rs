//! The output of the stack machine, and the stages that receive it.

use coretrail_decode::FileOffset;
use coretrail_input::model::Scope;

use super::{
    event::{Call, CallEvent, Exit, Moment, TrackId},
    legs::Reading,
    tree::Link,
};
use crate::profile::FunctionId;

/// So many moves are handled at a time. They still fit in the first-level cache.
pub(super) const BATCH: usize = 256;

/// A change to a stack. The callers of unknown roots are not yet in their places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Enter(Call),
    /// The top frame ends.
    Leave(Exit),
    /// An event other than those two.
    Event(CallEvent),
    /// Comes just before a frame is entered, with the offset of the call in the caller's image.
    Site(FileOffset),
    /// The next frame is a root whose callers are unknown.
    Open,
    /// That root has returned into this frame, which is the new root.
    Reveal(Call),
    /// The root has been left for good.
    Close,
    End,
}

impl From<CallEvent> for Step {
    fn from(event: CallEvent) -> Self {
        match event {
            CallEvent::Enter(call) => Self::Enter(call),
            CallEvent::Leave(_, exit) => Self::Leave(exit),
            _ => Self::Event(event),
        }
    }
}

/// The common steps of one moment: some frames return, and then one may be entered. Nearly all
/// steps travel in this form, in batches.
#[derive(Clone, Copy, Default)]
pub(super) struct Move {
    /// The track's instructions and taken branches so far.
    pub instructions: u64,
    pub branches: u64,
    /// The number of frames that end with [`Exit::Return`].
    pub returns: u8,
    /// The link of the new frame. If this is empty, no frame is entered.
    pub link: LinkSet,
    pub function: FunctionId,
    pub entered: bool,
    stub: bool,
}

const _: () = assert!(size_of::<Move>() == 24);

impl Move {
    /// Makes a move that changes no frame.
    #[inline]
    pub fn at(&Moment { instructions, branches, .. }: &Moment) -> Self {
        Self { instructions, branches, ..Self::default() }
    }

    /// Makes the move for a step, if the step has one.
    #[inline]
    pub fn of(at: &Moment, step: Step) -> Option<Self> {
        let mut it = Self::at(at);
        match step {
            Step::Enter(call) => it.enter(call.function, call.link, call.entered, call.stub),
            Step::Leave(Exit::Return) => it.only_return(1),
            _ => return None,
        }
        Some(it)
    }

    #[inline]
    pub fn only_return(&mut self, frames: u8) {
        (self.returns, self.link, self.entered) = (frames, LinkSet::EMPTY, false);
    }

    #[inline]
    pub fn enter(&mut self, function: FunctionId, link: Link, entered: bool, stub: bool) {
        (self.function, self.link, self.entered, self.stub) =
            (function, link.into(), entered, stub);
    }

    #[inline]
    pub fn enters(&self) -> bool {
        self.link != LinkSet::EMPTY
    }

    /// Returns whether a call instruction made the move. A stub's target takes over the stub's call.
    #[inline]
    pub fn is_by_call(&self) -> bool {
        self.returns == 0 && self.link == Link::Call.into()
    }

    /// Returns the frame that is entered.
    #[inline]
    pub fn call(&self) -> Option<Call> {
        let Self { function, entered, stub, .. } = *self;
        let call = |link| Call { function, link, entered, inferred: false, stub };
        self.enters().then(|| call(self.link.only().unwrap_or(Link::Call)))
    }
}

/// A set of links, with one bit for each.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct LinkSet(u8);

impl LinkSet {
    pub const EMPTY: Self = Self(0);

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    /// Returns the link, if there is exactly one.
    #[inline]
    pub fn only(self) -> Option<Link> {
        use Link::{Call, Exception, Inlined, Jump, Signal, Unknown};
        [Call, Jump, Inlined, Signal, Exception, Unknown].into_iter().find(|&it| self == it.into())
    }
}

impl From<Link> for LinkSet {
    #[inline]
    fn from(link: Link) -> Self {
        Self(1 << link as u8)
    }
}

/// Consecutive moves of one track in one scope.
#[derive(Clone, Copy)]
pub(super) struct Moves<'a> {
    pub track: TrackId,
    pub scope: Scope,
    pub list: &'a [Move],
    /// The cycles and the time at each move. Each is empty if the trace has no such readings.
    pub cycles: &'a [u64],
    pub times: &'a [u64],
}

impl Moves<'_> {
    /// Passes on one of the moves as steps.
    #[inline(always)]
    pub fn play(&self, index: usize, out: &mut (impl Steps + ?Sized)) {
        let (it, at) = (&self.list[index], self.moment(index));
        (0..it.returns).for_each(|_| out.step(&at, Step::Leave(Exit::Return)));
        if let Some(call) = it.call() {
            out.step(&at, Step::Enter(call));
        }
    }

    #[inline]
    pub fn moment(&self, index: usize) -> Moment {
        let Move { instructions, branches, .. } = self.list[index];
        let [cycles, time] = [self.cycles, self.times].map(|all| *all.get(index).unwrap_or(&0));
        Moment { track: self.track, scope: self.scope, instructions, branches, cycles, time }
    }
}

/// A stage that receives the output of the stack machine.
pub(super) trait Steps {
    /// Whether the sites of calls are wanted. Such a stage gets neither readings among moves nor the
    /// frames of inlined functions, since it can find those from the sites.
    const SITES: bool = false;

    fn step(&mut self, at: &Moment, step: Step);

    #[inline]
    fn moves(&mut self, moves: Moves<'_>) {
        (0..moves.list.len()).for_each(|index| moves.play(index, self));
    }

    /// Receives moves that have no times yet, and the readings among and after them. Each reading
    /// comes with the track's instructions, and is earlier than a move that has just as many.
    #[inline]
    fn moves_and_readings(
        &mut self,
        moves: Moves<'_>,
        _readings: impl Iterator<Item = (u64, Reading)>,
    ) {
        self.moves(moves);
    }

    /// Receives the moves of a stage that wants [sites](Self::SITES), with the site of each move
    /// that [is made by a call](Move::is_by_call).
    fn moves_and_sites(&mut self, moves: Moves<'_>, _sites: &[FileOffset]) {
        self.moves(moves);
    }

    /// Receives a reading that is later than all steps so far.
    fn reading(&mut self, _at: &Moment, _reading: Reading) {}

    /// Passes on whatever has been held back only to make a batch.
    fn flush(&mut self) {}
}
