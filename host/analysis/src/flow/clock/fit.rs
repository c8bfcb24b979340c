//! Fits a line from ticks to nanoseconds, so that every visit lies within a time slice of its thread.
//!
//! Which slice a visit belongs to depends on the line itself. So a few first guesses are made, from
//! the ends of the chunks and from the longest absences of threads. The guess that agrees best with
//! the schedule pairs the visits with slices, and those pairs bound the line from both sides.

use std::{cmp::Reverse, collections::BTreeMap};

use coretrail_code::tasks::TimeSlice;
use coretrail_format::records::TraceClock;
use coretrail_input::{
    Input,
    model::{ChunkId, TimeBase, Trace},
};

use super::visits::Visit;

/// Only the visits around this many of the longest absences are used.
const MOST_ABSENCES: usize = 400;
/// First guesses pair this many of the longest absences with as many of the longest waits.
const GUESSES: usize = 4;
/// A visit may lie this many nanoseconds outside its slice, because neither time is exact.
const TOLERANCE: f64 = 5_000.0;
/// A rate that has a bound on one side only must come from a period of this many nanoseconds. The
/// time that the kernel takes around a switch is small against that.
const LONG_ENOUGH: f64 = 20e6;

/// A tick and a time, each counted from its origin so that an `f64` holds it exactly.
#[derive(Clone, Copy, Debug)]
struct Point {
    tick: f64,
    time: f64,
}

#[derive(Clone, Copy, Debug)]
struct Line {
    /// Nanoseconds per tick.
    slope: f64,
    offset: f64,
}

impl Line {
    fn through(a: Point, b: Point) -> Option<Self> {
        let slope = (b.time - a.time) / (b.tick - a.tick);
        (slope.is_finite() && slope > 0.0)
            .then_some(Self { slope, offset: a.time - slope * a.tick })
    }

    /// Returns how far the line is above a point.
    fn above(self, point: Point) -> f64 {
        self.offset + self.slope * point.tick - point.time
    }
}

/// The line must pass above every floor, and below every ceiling.
#[derive(Default)]
struct Bounds {
    floors: Vec<Point>,
    ceilings: Vec<Point>,
}

impl Bounds {
    /// Lists how far `line` is on the right side of each bound. A negative distance breaks it.
    fn margins(&self, line: Line) -> impl Iterator<Item = f64> {
        let floors = self.floors.iter().map(move |&floor| line.above(floor));
        floors.chain(self.ceilings.iter().map(move |&ceiling| -line.above(ceiling)))
    }

    /// Returns the line of this slope that is midway between the nearest floor and ceiling.
    fn centred(&self, slope: f64) -> Line {
        let offset = |point: &Point| point.time - slope * point.tick;
        let least = self.floors.iter().map(offset).reduce(f64::max);
        let most = self.ceilings.iter().map(offset).reduce(f64::min);
        let middle = least.zip(most).map(|(least, most)| least.midpoint(most));
        Line { slope, offset: middle.or(most).or(least).unwrap_or(0.0) }
    }

    /// Returns the least and the greatest slope that the bounds allow, if each may be missed by
    /// `tolerance`. Each slope comes with the ticks between the two points that give it.
    fn slopes(&self, tolerance: f64) -> [Option<(f64, f64)>; 2] {
        let mut least = None::<(f64, f64)>;
        let mut greatest = None::<(f64, f64)>;
        for floor in &self.floors {
            for ceiling in &self.ceilings {
                let ticks = ceiling.tick - floor.tick;
                let slope = (ceiling.time - floor.time + tolerance) / ticks;
                if ticks > 0.0 && greatest.is_none_or(|(known, _)| slope < known) {
                    greatest = Some((slope, ticks));
                } else if ticks < 0.0 && slope > least.map_or(0.0, |(known, _)| known) {
                    least = Some((slope, -ticks));
                }
            }
        }
        [least, greatest]
    }
}

struct Fitter<'a> {
    input: &'a Input,
    trace: &'a Trace,
    tick_origin: u64,
    time_origin: u64,
    /// The visits that are used, each with the slices that it can belong to.
    visits: Vec<(Visit, usize)>,
    slices: Vec<Vec<TimeSlice>>,
}

/// Returns the conversion, or `None` if the input says too little about the rate.
pub(super) fn fit(input: &Input, trace: &Trace, mut visits: Vec<Visit>) -> Option<TimeBase> {
    visits.sort_by_key(|visit| (visit.tid, visit.first));
    let tick_origin = visits.iter().map(|visit| visit.first).min()?;
    let time_origin = input.span().start;
    let mut fitter =
        Fitter { input, trace, tick_origin, time_origin, visits: Vec::new(), slices: Vec::new() };
    let ends = fitter.chunk_ends(&visits);
    let absences = longest_absences(input, &visits);
    fitter.choose(&visits, &absences);

    let given = trace.tick_rate.map(|rate| 1e9 / rate);
    let guesses = fitter.guesses(&ends, &absences, given);
    let scored = guesses.into_iter().map(|line| (fitter.disagreement(line, &ends), line));
    let (_, mut line) = scored.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let mut slopes = [None; 2];
    for _ in 0..3 {
        let mut bounds = fitter.slice_bounds(line);
        bounds.floors.extend(&ends.floors);
        bounds.ceilings.extend(&ends.ceilings);
        let miss = -bounds.margins(line).fold(0.0, f64::min);
        slopes = bounds.slopes(2.0 * miss + TOLERANCE);
        // Both extremes are off by about the same time, spread over their own number of ticks.
        let weighted = slopes.iter().flatten().map(|(slope, ticks)| slope * ticks).sum::<f64>()
            / slopes.iter().flatten().map(|(_, ticks)| ticks).sum::<f64>();
        line = bounds.centred(given.or(Some(weighted).filter(|it| *it > 0.0))?);
    }
    let error = match slopes {
        [Some((least, _)), Some((greatest, _))] => {
            Some((greatest / line.slope - 1.0).max(1.0 - least / line.slope))
        }
        _ => None,
    };
    let is_long = slopes.iter().flatten().any(|(slope, ticks)| slope * ticks >= LONG_ENOUGH);
    let is_usable = given.is_some() || is_long || error.is_some_and(|error| error < 0.5);
    let clock = fitter.clock(line).filter(|_| is_usable)?;
    Some(TimeBase { clock, is_estimated: given.is_none(), error })
}

/// Lists the visits of one thread between which the most ticks passed. `visits` must be in the
/// order of each thread.
fn longest_absences(input: &Input, visits: &[Visit]) -> Vec<[Visit; 2]> {
    let is_known = |tid| input.tasks.thread_at(tid, 0).is_some();
    let is_absence = |[a, b]: &[Visit; 2]| {
        a.tid == b.tid && a.tid.is_some_and(is_known) && !b.follows_hole && b.first > a.last
    };
    let mut absences: Vec<_> =
        visits.windows(2).map(|it| [it[0], it[1]]).filter(is_absence).collect();
    absences.sort_by_key(|[a, b]| Reverse(b.first - a.last));
    absences.truncate(MOST_ABSENCES);
    absences
}

impl Fitter<'_> {
    fn point(&self, tick: u64, time: u64) -> Point {
        let since = |value: u64, origin: u64| value.wrapping_sub(origin) as i64 as f64;
        Point { tick: since(tick, self.tick_origin), time: since(time, self.time_origin) }
    }

    fn window(&self, id: ChunkId) -> std::ops::RangeInclusive<u64> {
        self.trace.buffers[id.buffer].window(id.index)
    }

    /// Returns the bounds that need no guess. A chunk's trace is older than the chunk, and younger
    /// than the first slice that it can be from.
    fn chunk_ends(&self, visits: &[Visit]) -> Bounds {
        let mut chunks = BTreeMap::<ChunkId, (Visit, u64)>::new();
        for visit in visits {
            let (earliest, last) = chunks.entry(visit.chunk).or_insert((*visit, visit.last));
            *last = visit.last.max(*last);
            if visit.first < earliest.first {
                *earliest = *visit;
            }
        }
        let mut bounds = Bounds::default();
        let step = chunks.len().div_ceil(MOST_ABSENCES).max(1);
        for (&id, &(earliest, last)) in chunks.iter().step_by(step).chain(chunks.last_key_value()) {
            let time = self.trace.chunk(id).time;
            bounds.ceilings.extend(time.map(|time| self.point(last, time)));
            let window = self.window(id);
            let first_slice = self.slices_of(&earliest).first().map(|slice| slice.start);
            let start = first_slice.unwrap_or(0).max(*window.start());
            let is_tight = start > 0 && !earliest.follows_hole;
            bounds.floors.extend(is_tight.then(|| self.point(earliest.first, start)));
        }
        bounds
    }

    fn slices_of(&self, visit: &Visit) -> Vec<TimeSlice> {
        let Some(cpu) = visit.cpu else { return Vec::new() };
        let all = self.input.tasks.schedule.on(cpu, &self.window(visit.chunk)).iter();
        all.filter(|slice| visit.tid.is_none_or(|tid| tid == slice.tid)).copied().collect()
    }

    /// Keeps the visits around the absences, and the first and the last visit of each thread.
    fn choose(&mut self, visits: &[Visit], absences: &[[Visit; 2]]) {
        let threads = visits.chunk_by(|a, b| a.tid == b.tid).take(MOST_ABSENCES);
        let outermost = threads.flat_map(|own| [own[0], own[own.len() - 1]]);
        let mut lists = BTreeMap::new();
        for visit in absences.iter().flatten().copied().chain(outermost) {
            let list = *lists.entry((visit.chunk, visit.cpu, visit.tid)).or_insert_with(|| {
                self.slices.push(self.slices_of(&visit));
                self.slices.len() - 1
            });
            self.visits.push((visit, list));
        }
    }

    fn guesses(&self, ends: &Bounds, absences: &[[Visit; 2]], given: Option<f64>) -> Vec<Line> {
        let mut lines = Vec::new();
        lines.extend(given.or(ends.slopes(0.0)[1].map(|it| it.0)).map(|slope| ends.centred(slope)));
        for [before, after] in absences.iter().take(GUESSES) {
            let window = *self.window(before.chunk).start()..*self.window(after.chunk).end();
            let mut waits = self.input.tasks.waits_of(before.tid.unwrap_or(0), window).to_vec();
            waits.retain(|wait| wait.end != u64::MAX);
            waits.sort_by_key(|wait| Reverse(wait.end - wait.start));
            for wait in waits.into_iter().take(GUESSES) {
                let left = self.point(before.last, wait.start);
                let back = self.point(after.first, wait.end);
                lines.extend(match given {
                    Some(slope) => Some(Line { slope, offset: back.time - slope * back.tick }),
                    None => Line::through(left, back),
                });
            }
        }
        lines
    }

    /// Pairs each visit with the slice that is nearest under `line`, and returns their bounds.
    fn slice_bounds(&self, line: Line) -> Bounds {
        let mut bounds = Bounds::default();
        for (visit, list) in &self.visits {
            let slices = &self.slices[*list];
            let middle = visit.first.midpoint(visit.last);
            let after = |time| line.above(self.point(middle, time));
            let next = slices.partition_point(|slice| after(slice.start) >= 0.0);
            let distance = |it: &&TimeSlice| {
                let past_end = if it.end == u64::MAX { 0.0 } else { after(it.end) };
                past_end.max(-after(it.start))
            };
            let near = slices[next.saturating_sub(1)..].iter().take(2);
            let Some(slice) = near.min_by(|a, b| distance(a).total_cmp(&distance(b))) else {
                continue;
            };
            let is_tight = slice.start > 0 && !visit.follows_hole;
            bounds.floors.extend(is_tight.then(|| self.point(visit.first, slice.start)));
            bounds
                .ceilings
                .extend((slice.end != u64::MAX).then(|| self.point(visit.last, slice.end)));
        }
        bounds
    }

    /// Measures how badly `line` fits. A line that squeezes all the visits into one slice breaks no
    /// bound of that slice, but it is far from the ends of the chunks.
    fn disagreement(&self, line: Line, ends: &Bounds) -> f64 {
        let misses: f64 = self.slice_bounds(line).margins(line).map(|it| (-it).max(0.0)).sum();
        4.0 * misses + ends.margins(line).map(|it| it.max(-4.0 * it)).sum::<f64>()
    }

    fn clock(&self, line: Line) -> Option<TraceClock> {
        // The shift gives the multiplier 31 significant bits.
        let time_shift =
            u16::try_from(30 - line.slope.log2().floor() as i64).ok().filter(|&it| it < 64)?;
        let time_mult = (line.slope * 2_f64.powi(time_shift.into())) as u32;
        let scale =
            TraceClock { time_mult, time_shift, time_mask: u64::MAX, ..TraceClock::default() };
        let origin = self.time_origin.saturating_add_signed(line.offset as i64);
        Some(TraceClock {
            time_zero: origin.wrapping_sub(scale.nanoseconds(self.tick_origin)),
            ..scale
        })
    }
}
