//! Gives each step a time and a cycle count.
//!
//! Trace gives both only now and then, so a track's steps wait here for the next reading, and the
//! difference is spread evenly over the instructions between the two.

use std::collections::VecDeque;

use coretrail_format::records::TraceClock;
use coretrail_input::Input;

use super::{
    event::{Call, CallEvent, Exit, Moment, Step, Steps, TrackId},
    tree::TimeUnit,
};
use crate::flow::time_base;

/// A track holds back no more steps than this.
const MAX_HELD: usize = 1 << 16;

/// The last reading of a counter.
#[derive(Clone, Copy, Default)]
struct Reading {
    value: u64,
    instructions: u64,
    /// How many of the held steps have their value.
    settled: usize,
}

#[derive(Clone, Default)]
struct Track {
    held: VecDeque<(Moment, Step)>,
    time: Reading,
    cycles: Reading,
    dated: bool,
    /// The time and the instructions between timestamps that had no pause between them.
    running: (u64, u64),
}

impl Track {
    /// Returns how long this many instructions take at the pace seen so far.
    fn usual_time(&self, instructions: u64) -> u64 {
        (instructions as f64 * self.running.0 as f64 / self.running.1.max(1) as f64) as u64
    }

    fn settle_time(&mut self, instructions: u64, time: u64, measured: bool) {
        if !std::mem::replace(&mut self.dated, true) {
            self.time.value = time;
        } else if measured && self.pauses() == 0 && instructions > self.time.instructions {
            self.running.0 = self.running.0.saturating_add(time.saturating_sub(self.time.value));
            self.running.1 += instructions - self.time.instructions;
        }
        let last = self.time;
        let pauses = self.pauses();
        let span = time.saturating_sub(last.value);
        let ran = instructions - last.instructions;
        // Whatever the instructions cannot have taken was spent in the pauses.
        let busy = if pauses == 0 { span } else { self.usual_time(ran).min(span) };
        let pace = busy as f64 / ran.max(1) as f64;
        let mut paused = 0;
        for (at, step) in self.held.range_mut(last.settled..) {
            if matches!(step, Step::Event(CallEvent::Resume)) {
                paused += (span - busy) / pauses;
            }
            at.time = last.value + paused + share(at, last, instructions, pace, busy);
        }
        self.time = Reading { value: last.value + span, instructions, settled: self.held.len() };
    }

    fn settle_cycles(&mut self, instructions: u64, cycles: u64) {
        let last = self.cycles;
        let pace = cycles as f64 / (instructions - last.instructions).max(1) as f64;
        for (at, _) in self.held.range_mut(last.settled..) {
            at.cycles = last.value + share(at, last, instructions, pace, cycles);
        }
        self.cycles =
            Reading { value: last.value + cycles, instructions, settled: self.held.len() };
    }

    fn pauses(&self) -> u64 {
        let unsettled = self.held.range(self.time.settled..);
        unsettled.filter(|(_, step)| matches!(step, Step::Event(CallEvent::Resume))).count() as u64
    }
}

/// Returns the part of `whole` that had passed by `at`, between `last` and a reading after `end` instructions.
#[inline]
fn share(at: &Moment, last: Reading, end: u64, pace: f64, whole: u64) -> u64 {
    if at.instructions == end {
        return whole;
    }
    (((at.instructions - last.instructions) as f64 * pace) as u64).min(whole)
}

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

pub(super) struct Timing<S> {
    pub out: S,
    pub seen: Measures,
    timestamps: bool,
    cycle_counts: bool,
    clock: Option<TraceClock>,
    /// This is subtracted from times in ticks, so that their thousandths fit in 64 bits.
    origin: Option<u64>,
    latest: u64,
    /// The track of the last step.
    current: TrackId,
    tracks: Vec<Track>,
}

impl<S> Timing<S> {
    pub fn new(input: &Input, out: S) -> Self {
        let configs = || input.trace.iter().flat_map(|trace| &trace.sources).map(|s| &s.config);
        Self {
            out,
            seen: Measures::default(),
            timestamps: configs().any(|config| config.timestamps()),
            cycle_counts: configs().any(|config| config.cycle_counts()),
            clock: time_base(input).map(|base| base.clock),
            origin: None,
            latest: 0,
            current: TrackId::default(),
            tracks: Vec::new(),
        }
    }

    /// Returns a stage that goes on from the same state, with another output.
    pub fn fork<T>(&self, out: T) -> Timing<T> {
        let Self { seen, timestamps, cycle_counts, clock, origin, latest, current, .. } = *self;
        let tracks = self.tracks.clone();
        Timing { out, seen, timestamps, cycle_counts, clock, origin, latest, current, tracks }
    }

    /// Estimates the bytes of memory that a fork takes, without its output.
    pub fn memory(&self) -> usize {
        let held: usize = self.tracks.iter().map(|track| track.held.len()).sum();
        held * size_of::<(Moment, Step)>() + size_of_val(&self.tracks[..])
    }

    /// Returns a time that no step of the track has passed so far.
    pub fn time_reached(&self, track: TrackId) -> u64 {
        self.tracks.get(track.index()).map_or(0, |track| track.time.value)
    }
}

impl<S: Steps> Timing<S> {
    fn convert(&mut self, timestamp: u64) -> u64 {
        let (unit, time) = match self.clock {
            Some(clock) => (TimeUnit::Nanoseconds, clock.nanoseconds(timestamp)),
            None => {
                let origin = *self.origin.get_or_insert(timestamp.saturating_sub(1 << 40));
                let ticks = timestamp.saturating_sub(origin);
                (TimeUnit::Ticks, ticks.saturating_mul(Moment::PARTS_OF_A_TICK))
            }
        };
        self.seen.time_unit = Some(unit);
        // Viewers read times as signed numbers. Only damaged trace gives a time that is too large.
        self.latest = time.min(u64::MAX >> 2);
        self.latest
    }

    #[inline(never)]
    fn hold(&mut self, at: &Moment, step: Step) {
        let time =
            if let Step::Timestamp(value) = step { self.convert(value) } else { self.latest };
        if self.current != at.track {
            // With thousands of threads, each cannot keep the most memory that it ever needed.
            let held =
                &mut std::mem::replace(&mut self.current, at.track).slot(&mut self.tracks).held;
            if held.capacity() > 4 * held.len().max(64) {
                held.shrink_to_fit();
            }
        }
        let track = at.track.slot(&mut self.tracks);
        match step {
            Step::Timestamp(_) => track.settle_time(at.instructions, time, true),
            Step::Cycles(cycles) => {
                self.seen.has_cycles = true;
                track.settle_cycles(at.instructions, cycles.into());
            }
            _ => {
                // A step does not wait for a kind of reading that is turned off, so it starts with
                // the values so far.
                let so_far = Moment { time: track.time.value, cycles: track.cycles.value, ..*at };
                track.held.push_back((so_far, step));
                if track.held.len() < MAX_HELD && !matches!(step, Step::End) {
                    return;
                }
                let since = track.usual_time(at.instructions - track.time.instructions);
                let guess = track.time.value.saturating_add(since).min(u64::MAX >> 2);
                track.settle_time(at.instructions, if track.dated { guess } else { time }, false);
                track.settle_cycles(at.instructions, 0);
            }
        }
        let ready =
            |wanted: bool, reading: Reading| if wanted { reading.settled } else { usize::MAX };
        let ready = ready(self.timestamps, track.time).min(ready(self.cycle_counts, track.cycles));
        for (at, step) in track.held.drain(..ready) {
            self.out.step(&at, step);
        }
        for reading in [&mut track.time, &mut track.cycles] {
            reading.settled = reading.settled.saturating_sub(ready);
        }
    }
}

impl<S: Steps> Steps for Timing<S> {
    #[inline(always)]
    fn step(&mut self, at: &Moment, step: Step) {
        if self.timestamps || self.cycle_counts {
            self.hold(at, step);
        } else {
            self.out.step(at, step);
        }
    }

    #[inline(always)]
    fn replace(&mut self, at: &Moment, old: Call, new: Call) {
        if self.timestamps || self.cycle_counts {
            self.hold(at, Step::Event(CallEvent::Leave(old, Exit::Return)));
            self.hold(at, Step::Event(CallEvent::Enter(new)));
        } else {
            self.out.replace(at, old, new);
        }
    }
}
