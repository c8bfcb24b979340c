//! The steps of one track that wait for a reading, and the values that a reading gives them.

use std::{mem, ops::Range};

use crate::calls::{
    event::{CallEvent, Moment, TrackId},
    moves::Move,
    steps::{Moments, Moves, Step, Steps},
};

/// The steps that wait for a reading are counted after every so many instructions. These places and
/// those counts are the same whichever paths the workers have found, unlike the number of moves.
const BETWEEN_COUNTS: u64 = 1 << 22;
/// So many frames and rare steps wait no longer.
const MOST_STEPS: usize = 1 << 15;
/// This bounds the memory for a loop without calls. It takes more trace than fits between two sync
/// points, so it applies only to trace that lacks the readings which its configuration promises.
const MOST_MOVES: usize = 1 << 21;

#[derive(Clone, Copy)]
pub(super) enum Counter {
    Time,
    Cycles,
}

/// The last reading of a counter.
#[derive(Clone, Copy, Default)]
pub(super) struct LastReading {
    pub value: u64,
    pub instructions: u64,
    /// The instructions from the reading to the first move that has no value yet.
    overrun: u64,
    /// The instructions from the reading to the last count of the steps that wait.
    counted: u64,
}

impl LastReading {
    /// Returns the instructions after which the steps that wait are next counted.
    fn next_count(&self) -> u64 {
        self.instructions + self.counted + BETWEEN_COUNTS
    }
}

/// A step that no [`Move`] can express.
#[derive(Clone, Copy)]
struct RareStep {
    /// The index of the empty move that stands for it.
    index: usize,
    at: Moment,
    step: Step,
}

/// The steps of a track that have not gone on yet.
#[derive(Clone, Default)]
pub(super) struct Held {
    pub moves: Vec<Move>,
    rare: Vec<RareStep>,
    pub times: Values,
    pub cycles: Values,
}

/// The value of one counter at each held move up to the counter's last reading.
#[derive(Clone, Default)]
pub(super) struct Values {
    /// Only the first `len` are in use. Writing over the others is faster than appending.
    list: Vec<u64>,
    pub len: usize,
}

impl Values {
    fn as_slice(&self) -> &[u64] {
        &self.list[..self.len]
    }

    fn drop_first(&mut self, count: usize) {
        self.list.copy_within(count.min(self.len)..self.len, 0);
        self.len = self.len.saturating_sub(count);
    }
}

impl Held {
    pub fn memory(&self) -> usize {
        let values = size_of_val(&self.times.list[..]) + size_of_val(&self.cycles.list[..]);
        size_of_val(&self.moves[..]) + size_of_val(&self.rare[..]) + values
    }

    fn batch<'a>(&'a self, start: &'a Moment, range: Range<usize>) -> Moves<'a> {
        let [cycles, times] = [&self.cycles, &self.times]
            .map(|all| all.as_slice().get(range.clone()).unwrap_or_default());
        Moves { start, list: &self.moves[range], cycles, times }
    }

    /// Returns whether too much waits in so many instructions from the move with the index `first` on.
    #[cold]
    fn is_too_long(&self, first: usize, instructions: u64) -> bool {
        let mut passed = 0;
        let begins_in_time = |it: &&Move| {
            passed += it.instructions();
            passed - it.instructions() < instructions
        };
        let moves = &self.moves[first..];
        let frames = moves.iter().take_while(begins_in_time).filter(|it| it.has_frame()).count();
        let rare = self.rare.len() - self.rare.partition_point(|it| it.index < first);
        frames + rare >= MOST_STEPS || moves.len() >= MOST_MOVES
    }

    pub fn shrink(&mut self) {
        if self.moves.capacity() > 4 * self.moves.len().max(64) {
            [&mut self.times, &mut self.cycles].into_iter().for_each(|it| it.list.truncate(it.len));
            *self = self.clone();
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Track {
    pub held: Held,
    /// The moment of the first held move, in the scope of the last step that went on.
    start: Moment,
    /// The instructions and the taken branches after the last held move.
    pub end: (u64, u64),
    pub time: LastReading,
    cycles: LastReading,
    pub dated: bool,
    /// How often the track has resumed since its last timestamp.
    pauses: u64,
    /// The time and the instructions between timestamps that had no pause between them.
    running: (u64, u64),
}

impl Track {
    /// Holds a step that no move can express.
    pub fn hold_rare(&mut self, at: &Moment, step: Step) {
        self.pauses += u64::from(is_resumption(step));
        self.held.rare.push(RareStep { index: self.held.moves.len(), at: *at, step });
        self.held.moves.push(Move::NOTHING);
    }

    /// Notes moves that went on without being held. None may be held before them.
    pub fn skip_to(&mut self, end: &Moment) {
        (self.start, self.end) = (*end, (end.instructions, end.branches));
    }

    /// Passes on the first `ready` of the held moves, with the rare steps among them.
    pub fn pass_on(&mut self, track: TrackId, ready: usize, out: &mut impl Steps) {
        let Self { held, start, end, .. } = self;
        start.track = track;
        let rare = &held.rare[..held.rare.partition_point(|it| it.index < ready)];
        let mut next = 0;
        for it in rare {
            out.moves(held.batch(start, next..it.index));
            (next, *start) = (it.index + 1, it.at);
            out.step(&Moments::of(held.batch(start, it.index..next)).at(0), it.step);
        }
        out.moves(held.batch(start, next..ready));
        // Far fewer moves stay than go on, so it is quicker to count back from the end.
        let (instructions, branches) = Move::total(&held.moves[ready..]);
        (start.instructions, start.branches) = (end.0 - instructions, end.1 - branches);

        let passed = rare.len();
        let Held { moves, rare, times, cycles } = held;
        moves.drain(..ready);
        rare.drain(..passed);
        rare.iter_mut().for_each(|it| it.index -= ready);
        times.drop_first(ready);
        cycles.drop_first(ready);
    }

    /// Returns whether the steps that wait for a counter are counted before so many instructions.
    #[inline(always)]
    pub fn is_count_due(&self, counter: Counter, instructions: u64) -> bool {
        let last = match counter {
            Counter::Time => &self.time,
            Counter::Cycles => &self.cycles,
        };
        last.next_count() < instructions
    }

    /// Returns the next place before so many instructions at which too many steps wait for a counter.
    #[inline(always)]
    pub fn overdue(&mut self, counter: Counter, instructions: u64) -> Option<Place> {
        let (last, values) = match counter {
            Counter::Time => (&mut self.time, &self.held.times),
            Counter::Cycles => (&mut self.cycles, &self.held.cycles),
        };
        while last.next_count() < instructions {
            last.counted += BETWEEN_COUNTS;
            if self.held.is_too_long(values.len, last.counted.saturating_sub(last.overrun)) {
                return Some(Place {
                    instructions: last.instructions + last.counted,
                    is_last: false,
                });
            }
        }
        None
    }

    /// Returns how long this many instructions take at the pace seen so far.
    pub fn usual_time(&self, instructions: u64) -> u64 {
        (instructions as f64 * self.running.0 as f64 / self.running.1.max(1) as f64) as u64
    }

    #[inline(always)]
    pub fn settle_time(&mut self, at: Place, time: u64, measured: bool) {
        let instructions = at.instructions;
        let pauses = mem::take(&mut self.pauses);
        if !mem::replace(&mut self.dated, true) {
            self.time.value = time;
        } else if measured && pauses == 0 && instructions > self.time.instructions {
            self.running.0 = self.running.0.saturating_add(time.saturating_sub(self.time.value));
            self.running.1 += instructions - self.time.instructions;
        }
        let last = self.time;
        let span = time.saturating_sub(last.value);
        // Whatever the instructions cannot have taken was spent in the pauses.
        let busy = match pauses {
            0 => span,
            _ => self.usual_time(instructions - last.instructions).min(span),
        };
        let Held { moves, rare, times, .. } = &mut self.held;
        let mut spread = Spread::new(last, at, busy);
        if let Some(each_pause) = (span - busy).checked_div(pauses) {
            let unsettled = &rare[rare.partition_point(|it| it.index < times.len)..];
            for resumption in unsettled.iter().filter(|it| is_resumption(it.step)) {
                spread.extend(times, &moves[..resumption.index]);
                spread.start.value += each_pause;
            }
        }
        self.time = LastReading { value: last.value + span, ..spread.finish(times, moves) };
    }

    #[inline]
    pub fn settle_cycles(&mut self, at: Place, cycles: u64) {
        let Held { moves, cycles: values, .. } = &mut self.held;
        self.cycles = Spread::new(self.cycles, at, cycles).finish(values, moves);
    }
}

fn is_resumption(step: Step) -> bool {
    matches!(step, Step::Event(CallEvent::Resume))
}

/// Where in a track a reading was taken.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub instructions: u64,
    /// Whether it comes after the held moves that begin at just as many instructions.
    pub is_last: bool,
}

/// Shares an amount evenly among the instructions between two readings.
struct Spread {
    start: LastReading,
    end: Place,
    amount: u64,
}

impl Spread {
    #[inline]
    fn new(start: LastReading, end: Place, amount: u64) -> Self {
        Self { start, end, amount }
    }

    /// Appends a value for each of the `moves` that begins before the end and has none yet.
    #[inline(always)]
    fn extend(&mut self, values: &mut Values, moves: &[Move]) {
        let Self { start, end, amount } = *self;
        let instructions = end.instructions - start.instructions;
        // One instruction's part of the whole, in units of 2^-64. Rounding it up makes the shares
        // exact where they are whole numbers, but would overflow from 2^32 instructions on.
        let part = u64::MAX / instructions.max(2) + u64::from(instructions >> 32 == 0);
        if values.list.len() < moves.len() {
            values.list.resize(moves.len(), 0);
        }
        let list = &mut values.list[..moves.len()];
        let (mut len, mut passed) = (values.len, start.overrun);
        while len < moves.len() && passed < instructions {
            list[len] =
                start.value + ((u128::from(passed * part) * u128::from(amount)) >> 64) as u64;
            passed += moves[len].instructions();
            len += 1;
        }
        if end.is_last {
            list[len..].fill(start.value + amount);
            len = moves.len();
        }
        (values.len, self.start.overrun) = (len, passed);
    }

    /// Does the same for all the held moves, and returns the reading at the end.
    #[inline(always)]
    fn finish(mut self, values: &mut Values, moves: &[Move]) -> LastReading {
        self.extend(values, moves);
        let Self { start, end: Place { instructions, .. }, amount } = self;
        let overrun = start.instructions + start.overrun - instructions;
        LastReading { value: start.value + amount, instructions, overrun, counted: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_move_of_a_very_long_wait_gets_nearly_all_of_the_amount() {
        for instructions in [(1 << 32) - 1, (1 << 32) + 1, 3 << 40] {
            let start = LastReading { overrun: instructions - 1, ..LastReading::default() };
            let mut values = Values::default();
            Spread::new(start, Place { instructions, is_last: false }, 1000)
                .extend(&mut values, &[Move::NOTHING]);
            assert_eq!(values.as_slice(), [999], "{instructions} instructions");
        }
    }
}
