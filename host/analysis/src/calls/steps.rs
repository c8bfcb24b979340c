//! The output of the stack machine, and the stages that receive it.

use coretrail_decode::FileOffset;

use super::{
    event::{Call, CallEvent, Exit, Moment},
    legs::{Frame, Reading},
    moves::Move,
};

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

impl Step {
    /// Returns the move for this step, if it has one.
    #[inline]
    pub fn as_move(self) -> Option<Move> {
        match self {
            Self::Enter(call) => Some(Move::entering(call)),
            Self::Leave(Exit::Return) => Some(Move::NOTHING.after_returns(1)),
            _ => None,
        }
    }
}

/// Consecutive moves of one track in one scope.
#[derive(Clone, Copy)]
pub(super) struct Moves<'a> {
    /// The moment of the first move, without its cycles and its time.
    pub start: &'a Moment,
    pub list: &'a [Move],
    /// The cycles and the time at which each move begins. Each is empty if the trace has no such
    /// readings.
    pub cycles: &'a [u64],
    pub times: &'a [u64],
}

impl<'a> Moves<'a> {
    #[inline]
    pub fn untimed(start: &'a Moment, list: &'a [Move]) -> Self {
        Self { start, list, cycles: &[], times: &[] }
    }

    /// Lists each move with the moment at which it begins.
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = (Moment, Move)> {
        let mut next = *self.start;
        self.list.iter().enumerate().map(move |(index, &it)| {
            let [cycles, time] = [self.cycles, self.times].map(|all| *all.get(index).unwrap_or(&0));
            let at = Moment { cycles, time, ..next };
            next.instructions += it.instructions();
            next.branches += it.branches();
            (at, it)
        })
    }
}

/// A stage that receives the output of the stack machine. Every instruction is in one of its moves.
pub(super) trait Steps {
    /// Whether the sites of calls are wanted. Such a stage does not get the frames of inlined
    /// functions, since it can find those from the sites.
    const SITES: bool = false;

    fn step(&mut self, at: &Moment, step: Step);

    /// Receives one move as steps.
    #[inline(always)]
    fn play(&mut self, at: &Moment, it: Move) {
        (0..it.returns()).for_each(|_| self.step(at, Step::Leave(Exit::Return)));
        if let Some(call) = it.call() {
            self.step(at, Step::Enter(call));
        }
    }

    #[inline]
    fn moves(&mut self, moves: Moves<'_>) {
        moves.iter().for_each(|(at, it)| self.play(&at, it));
    }

    /// Receives moves that have no times yet, and the readings up to their `end`. Each reading comes
    /// with the track's instructions, and is earlier than a move that begins at just as many.
    #[inline]
    fn moves_and_readings(
        &mut self,
        moves: Moves<'_>,
        _end: &Moment,
        _readings: impl Iterator<Item = (u64, Reading)>,
    ) {
        self.moves(moves);
    }

    /// Receives the topmost frames after some moves, because a move has no [`Step::Site`].
    fn sites(&mut self, _at: &Moment, _frames: &[Frame]) {}

    /// Receives a reading that is later than all steps so far.
    fn reading(&mut self, _at: &Moment, _reading: Reading) {}

    /// Passes on whatever has been held back only to make a batch.
    fn flush(&mut self) {}
}
