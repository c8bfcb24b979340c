//! Gives each step a time and a cycle count.
//!
//! Trace gives both only now and then, so a track's steps wait here for the next reading, and the
//! difference is spread evenly over the instructions between the two. They then go on in batches.

mod track;

use std::mem;

use coretrail_format::records::TraceClock;
use coretrail_input::Input;
use track::{Counter, Place, Track};

use super::{
    event::{Moment, TrackId},
    legs::Reading,
    steps::{BATCH, Moves, Step, Steps},
    tracks::Tracks,
    tree::TimeUnit,
};
use crate::flow::time_base;

/// Returns how many units of [`Moment::time`] make one nanosecond, or one tick if times are in ticks.
pub(super) fn time_scale(input: &Input) -> u64 {
    if time_base(input).is_some() { 1 } else { Moment::PARTS_OF_A_TICK }
}

/// Which readings the trace held.
#[derive(Clone, Copy, Default)]
pub(super) struct Measures {
    pub time_unit: Option<TimeUnit>,
    pub has_cycles: bool,
}

/// Turns timestamps into values of [`Moment::time`].
#[derive(Clone, Copy)]
struct Clock {
    nanoseconds: Option<TraceClock>,
    /// This is subtracted from times in ticks, so that their thousandths fit in 64 bits.
    origin: Option<u64>,
    latest: u64,
}

impl Clock {
    fn advance(&mut self, timestamp: u64) -> TimeUnit {
        let (unit, time) = match self.nanoseconds {
            Some(clock) => (TimeUnit::Nanoseconds, clock.nanoseconds(timestamp)),
            None => {
                let origin = *self.origin.get_or_insert(timestamp.saturating_sub(1 << 40));
                let ticks = timestamp.saturating_sub(origin);
                (TimeUnit::Ticks, ticks.saturating_mul(Moment::PARTS_OF_A_TICK))
            }
        };
        // Viewers read times as signed numbers. Only damaged trace gives a time that is too large.
        self.latest = time.min(u64::MAX >> 2);
        unit
    }
}

pub(super) struct Timing<S> {
    pub out: S,
    pub seen: Measures,
    /// This is `None` if timestamps are turned off.
    clock: Option<Clock>,
    cycle_counts: bool,
    tracks: Tracks<Track>,
    /// The number of the current track's held moves at which some of them must go on.
    due: usize,
}

impl<S> Timing<S> {
    pub fn new(input: &Input, out: S) -> Self {
        let configs = || input.trace.iter().flat_map(|trace| &trace.sources).map(|s| &s.config);
        let nanoseconds = time_base(input).map(|base| base.clock);
        let clock = Clock { nanoseconds, origin: None, latest: 0 };
        Self {
            out,
            seen: Measures::default(),
            clock: configs().any(|config| config.timestamps()).then_some(clock),
            cycle_counts: configs().any(|config| config.cycle_counts()),
            tracks: Tracks::default(),
            due: 0,
        }
    }

    /// Leaves out the cycle counts unless they are `needed`, which saves time.
    pub fn with_cycles(self, needed: bool) -> Self {
        Self { cycle_counts: self.cycle_counts && needed, ..self }
    }

    /// Returns a stage that goes on from the same state, with another output.
    pub fn fork<T>(&self, out: T) -> Timing<T> {
        let Self { seen, clock, cycle_counts, due, .. } = *self;
        Timing { out, seen, clock, cycle_counts, tracks: self.tracks.clone(), due }
    }

    /// Estimates the bytes of memory that a fork takes, without its output.
    pub fn memory(&self) -> usize {
        self.tracks.iter().map(|track| size_of::<Track>() + track.held.memory()).sum()
    }

    /// Returns a time that no step of the track has passed so far.
    pub fn time_reached(&self, track: TrackId) -> u64 {
        self.tracks.get(track).map_or(0, |track| track.time.value)
    }

    /// Returns how many of the current track's held moves have all their values.
    fn ready(&self) -> usize {
        let held = &self.tracks.current.held;
        let times = if self.clock.is_some() { held.times.len } else { held.moves.len() };
        if self.cycle_counts { times.min(held.cycles.len) } else { times }
    }

    /// Settles the current track's times without a reading, at the pace seen so far.
    #[cold]
    fn guess_time(&mut self, at: Place) {
        let (track, Some(clock)) = (&mut self.tracks.current, self.clock) else { return };
        let since = track.usual_time(at.instructions - track.time.instructions);
        let guess = track.time.value.saturating_add(since).min(u64::MAX >> 2);
        track.settle_time(at, if track.dated { guess } else { clock.latest }, false);
    }

    /// Settles the moves of a track that has come so far without a reading, if too many wait.
    #[cold]
    fn limit_waits(&mut self, instructions: u64) {
        while self.clock.is_some()
            && let Some(at) = self.tracks.current.overdue(Counter::Time, instructions)
        {
            self.guess_time(at);
        }
        while self.cycle_counts
            && let Some(at) = self.tracks.current.overdue(Counter::Cycles, instructions)
        {
            self.tracks.current.settle_cycles(at, 0);
        }
    }

    #[inline(always)]
    fn settle(&mut self, at: Place, reading: Reading) {
        match (reading, &mut self.clock) {
            (Reading::Timestamp(value), Some(clock)) => {
                self.seen.time_unit = Some(clock.advance(value));
                self.tracks.current.settle_time(at, clock.latest, true);
            }
            (Reading::Cycles(cycles), _) if self.cycle_counts => {
                self.seen.has_cycles = true;
                self.tracks.current.settle_cycles(at, cycles);
            }
            _ => {}
        }
    }
}

impl<S: Steps> Timing<S> {
    #[inline(always)]
    fn select(&mut self, id: TrackId) {
        if self.tracks.id() != id {
            self.switch_to(id);
        }
    }

    #[cold]
    fn switch_to(&mut self, id: TrackId) {
        self.flush();
        // With thousands of threads, each cannot keep the most memory that it ever needed.
        let held = &mut self.tracks.current.held;
        let spare = held.moves.is_empty().then(|| mem::take(held));
        held.shrink();
        let held = &mut self.tracks.select(id).held;
        if let Some(spare) = spare.filter(|_| held.moves.is_empty()) {
            *held = spare;
        }
        self.due = 0;
    }

    #[inline(never)]
    fn hold_rare(&mut self, at: &Moment, step: Step) {
        self.tracks.current.hold_rare(at, step);
        if matches!(step, Step::End) {
            let at = Place { instructions: at.instructions, is_last: true };
            self.guess_time(at);
            if self.cycle_counts {
                self.tracks.current.settle_cycles(at, 0);
            }
            self.flush();
        }
    }
}

impl<S: Steps> Steps for Timing<S> {
    #[inline(always)]
    fn step(&mut self, at: &Moment, step: Step) {
        self.select(at.track);
        match step.as_move() {
            Some(it) => self.tracks.current.held.moves.push(it),
            None => self.hold_rare(at, step),
        }
    }

    #[inline]
    fn moves_and_readings(
        &mut self,
        moves: Moves<'_>,
        end: &Moment,
        readings: impl Iterator<Item = (u64, Reading)>,
    ) {
        self.select(end.track);
        if self.clock.is_none() && !self.cycle_counts && moves.list.len() == BATCH {
            self.flush();
            self.tracks.current.skip_to(end);
            return self.out.moves(moves);
        }
        self.tracks.current.held.moves.extend_from_slice(moves.list);
        self.tracks.current.end = (end.instructions, end.branches);
        let is_due = |counter| self.tracks.current.is_count_due(counter, end.instructions);
        let may_wait_long = self.clock.is_some() && is_due(Counter::Time)
            || self.cycle_counts && is_due(Counter::Cycles);
        for (instructions, reading) in readings {
            if may_wait_long {
                self.limit_waits(instructions);
            }
            self.settle(Place { instructions, is_last: false }, reading);
        }
        if may_wait_long {
            self.limit_waits(end.instructions);
        }
        if self.tracks.current.held.moves.len() >= self.due {
            self.flush();
        }
    }

    fn reading(&mut self, at: &Moment, reading: Reading) {
        self.select(at.track);
        self.settle(Place { instructions: at.instructions, is_last: true }, reading);
    }

    fn flush(&mut self) {
        let ready = self.ready();
        if ready > 0 {
            let id = self.tracks.id();
            self.tracks.current.pass_on(id, ready, &mut self.out);
        }
        self.due = self.tracks.current.held.moves.len() + BATCH;
    }
}
