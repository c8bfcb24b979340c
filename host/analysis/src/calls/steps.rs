//! The output of the stack machine, and the stages that receive it.

use std::mem;

use coretrail_decode::FileOffset;
use coretrail_input::model::Metric;

use super::{
    event::{Call, CallEvent, Exit, Moment},
    legs::{Reading, Shortcut},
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
}

/// Finds the moments at which some moves begin. The indices must not fall.
pub(super) struct Moments<'a> {
    moves: Moves<'a>,
    /// The index of the move that was last asked for, and its moment.
    last: (usize, Moment),
}

impl<'a> Moments<'a> {
    #[inline]
    pub fn of(moves: Moves<'a>) -> Self {
        Self { moves, last: (0, *moves.start) }
    }

    #[inline(always)]
    pub fn at(&mut self, index: usize) -> Moment {
        let (last, at) = &mut self.last;
        for it in &self.moves.list[mem::replace(last, index)..index] {
            at.instructions += it.instructions();
            at.branches += it.branches();
        }
        let [cycles, time] = [Metric::Cycles, Metric::Time].map(|it| self.clock(index, it));
        Moment { cycles, time, ..self.last.1 }
    }

    /// Does the same as [`Moment::reading`], and counts no instructions unless it must.
    #[inline(always)]
    pub fn reading(&mut self, index: usize, metric: Metric) -> u64 {
        match metric {
            Metric::Cycles | Metric::Wall => self.clock(index, metric),
            _ => self.at(index).reading(metric),
        }
    }

    #[inline(always)]
    fn clock(&self, index: usize, metric: Metric) -> u64 {
        let values = if metric == Metric::Cycles { self.moves.cycles } else { self.moves.times };
        values.get(index).copied().unwrap_or(0)
    }
}

/// A stage that receives the output of the stack machine.
pub(super) trait Steps {
    /// Whether the sites of calls are wanted. Such a stage does not get the frames of inlined
    /// functions, since it can find those from the sites. It also [skims](Self::skim) shortcuts, while
    /// any other stage gets every instruction in one of its moves.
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
        let mut moments = Moments::of(moves);
        for (index, &it) in moves.list.iter().enumerate() {
            self.play(&moments.at(index), it);
        }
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

    /// Receives a whole shortcut in place of its moves, if the stage wants [sites](Self::SITES).
    fn skim(&mut self, _end: &Moment, _shortcut: Shortcut<'_>) {}

    /// Receives a reading that is later than all steps so far.
    fn reading(&mut self, _at: &Moment, _reading: Reading) {}

    /// Passes on whatever has been held back only to make a batch.
    fn flush(&mut self) {}
}
