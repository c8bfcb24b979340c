//! The steps of one track that wait for a reading, and the values that a reading gives them.

use std::{mem, ops::Range};

use coretrail_input::model::Scope;

use crate::calls::{
    event::{CallEvent, TrackId},
    steps::{Move, Moves, Step, Steps},
};

/// The last reading of a counter.
#[derive(Clone, Copy, Default)]
pub(super) struct LastReading {
    pub value: u64,
    pub instructions: u64,
}

/// A step that no [`Move`] can express.
#[derive(Clone, Copy)]
struct RareStep {
    /// The index of the move that holds its counts.
    index: usize,
    scope: Scope,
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

    fn batch(&self, track: TrackId, scope: Scope, range: Range<usize>) -> Moves<'_> {
        let [cycles, times] = [&self.cycles, &self.times]
            .map(|all| all.as_slice().get(range.clone()).unwrap_or_default());
        Moves { track, scope, list: &self.moves[range], cycles, times }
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
    /// The scope of the last step that went on.
    scope: Scope,
    pub time: LastReading,
    cycles: LastReading,
    pub dated: bool,
    /// How often the track has resumed since its last timestamp.
    pauses: u64,
    /// The time and the instructions between timestamps that had no pause between them.
    running: (u64, u64),
}

impl Track {
    /// Notes a step that no move can express. The move with its counts must be held next.
    pub fn add_rare(&mut self, scope: Scope, step: Step) {
        self.pauses += u64::from(is_resumption(step));
        self.held.rare.push(RareStep { index: self.held.moves.len(), scope, step });
    }

    /// Passes on the first `ready` of the held moves, with the rare steps among them.
    pub fn pass_on(&mut self, track: TrackId, ready: usize, out: &mut impl Steps) {
        let Self { held, scope, .. } = self;
        let rare = &held.rare[..held.rare.partition_point(|it| it.index < ready)];
        let mut next = 0;
        for it in rare {
            out.moves(held.batch(track, *scope, next..it.index));
            (next, *scope) = (it.index + 1, it.scope);
            out.step(&held.batch(track, *scope, it.index..next).moment(0), it.step);
        }
        out.moves(held.batch(track, *scope, next..ready));

        let passed = rare.len();
        let Held { moves, rare, times, cycles } = held;
        if ready > 0 {
            moves.drain(..ready);
            rare.drain(..passed);
            rare.iter_mut().for_each(|it| it.index -= ready);
            times.drop_first(ready);
            cycles.drop_first(ready);
        }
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
        spread.extend(times, moves);
        self.time = LastReading { value: last.value + span, instructions };
    }

    #[inline]
    pub fn settle_cycles(&mut self, at: Place, cycles: u64) {
        let instructions = at.instructions;
        let Held { moves, cycles: values, .. } = &mut self.held;
        Spread::new(self.cycles, at, cycles).extend(values, moves);
        self.cycles = LastReading { value: self.cycles.value + cycles, instructions };
    }
}

fn is_resumption(step: Step) -> bool {
    matches!(step, Step::Event(CallEvent::Resume))
}

/// Where in a track a reading was taken.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub instructions: u64,
    /// Whether it comes after the held moves that have just as many instructions.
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

    /// Appends a value for each of the `moves` before the end that has none yet.
    #[inline(always)]
    fn extend(&self, values: &mut Values, moves: &[Move]) {
        let Self { start, end, amount } = *self;
        // One instruction's part of the whole, in units of 2^-64. Rounding it up makes the shares
        // exact where they are whole numbers, and cannot overflow before the end.
        let instructions = (end.instructions - start.instructions).max(2);
        let part = u64::MAX / instructions + u64::from(instructions >> 32 == 0);
        if values.list.len() < moves.len() {
            values.list.resize(moves.len(), 0);
        }
        let (list, mut len) = (&mut values.list[..moves.len()], values.len);
        while len < moves.len() && moves[len].instructions < end.instructions {
            let passed = (moves[len].instructions - start.instructions) * part;
            list[len] = start.value + ((u128::from(passed) * u128::from(amount)) >> 64) as u64;
            len += 1;
        }
        if end.is_last {
            list[len..].fill(start.value + amount);
            len = moves.len();
        }
        values.len = len;
    }
}
