//! `dump --calls`: a line for each call, indented by its depth.
//!
//! A call's line has its duration, which is known only when the call returns. So the last lines are
//! held back, and an earlier pass finds the durations of the calls that outlast those.

use std::{
    collections::{HashMap, VecDeque},
    io::{self, Write},
};

use coretrail_analysis::{
    calls::{self, Call, CallEvent, CallSink, Exit, Moment, TimeUnit, Timeline, exception_name},
    flow::SYSTEM_CALL,
    profile::FunctionId,
};
use coretrail_format::text::{Plain, plain};
use coretrail_input::{Input, model::Metric};

use super::{Indent, marks, owner};

/// How many lines are held back.
const HELD: u64 = 1 << 16;

/// Which calls to list.
#[derive(Clone, Copy)]
pub struct LogLimits<'a> {
    /// If this is set, only the calls of these functions are listed, with what they call.
    pub functions: Option<&'a [FunctionId]>,
    /// The number of levels to list.
    pub depth: usize,
}

struct Line {
    at: Moment,
    depth: usize,
    event: CallEvent,
    duration: Option<u64>,
}

enum Progress {
    Line(Line),
    /// The call on the line with this number has returned.
    Returned {
        line: u64,
        duration: u64,
    },
}

#[derive(Default)]
struct Track {
    /// For each frame, the number of its line and the reading at its start, if it can be timed.
    frames: Vec<Option<(u64, u64)>>,
    /// The number of frames below the outermost one of a chosen function.
    base: Option<usize>,
}

/// Turns events into lines, and times the calls.
struct Lines<'a, F> {
    limits: LogLimits<'a>,
    metric: Metric,
    tracks: Vec<Track>,
    count: u64,
    receive: F,
}

impl<F: FnMut(u64, Progress) -> io::Result<()>> CallSink for Lines<'_, F> {
    fn event(&mut self, at: &Moment, stack: &[Call], event: CallEvent) -> io::Result<()> {
        let track = at.track.slot(&mut self.tracks);
        let is_frame = matches!(event, CallEvent::Enter(_) | CallEvent::Leave(..));
        let below = stack.len() - usize::from(is_frame);
        let is_chosen =
            |call: Call| self.limits.functions.is_none_or(|it| it.contains(&call.function));
        if matches!(event, CallEvent::Enter(call) if track.base.is_none() && is_chosen(call)) {
            track.base = Some(below);
        }
        let base = track.base.or(self.limits.functions.is_none().then_some(0));
        let depth =
            base.map(|base| below.saturating_sub(base)).filter(|&it| it < self.limits.depth);
        let reading = at.reading(self.metric);
        let has_line = match event {
            CallEvent::Enter(call) => {
                let is_timed = depth.is_some() && call.entered && !call.stub;
                track.frames.push(is_timed.then_some((self.count, reading)));
                !call.stub
            }
            CallEvent::Leave(_, exit) => {
                track.base = track.base.filter(|&base| base < below);
                let is_whole = matches!(exit, Exit::Return | Exit::Unwound);
                if let Some((line, start)) = track.frames.pop().flatten().filter(|_| is_whole) {
                    (self.receive)(
                        self.count,
                        Progress::Returned { line, duration: reading - start },
                    )?;
                }
                exit == Exit::Unwound
            }
            CallEvent::Gap(_) => {
                track.frames.fill(None);
                true
            }
            // Interrupts and page faults are left out, because the program did not ask for them.
            CallEvent::Pause { exception, .. } => exception == Some(SYSTEM_CALL),
            CallEvent::Inferred => true,
            CallEvent::Resume | CallEvent::WindowEdge => false,
        };
        // A gap may hide calls of any function, so no limit removes it.
        let depth = depth.or(matches!(event, CallEvent::Gap(_)).then_some(0));
        let Some(depth) = depth.filter(|_| has_line) else { return Ok(()) };
        self.count += 1;
        (self.receive)(self.count, Progress::Line(Line { at: *at, depth, event, duration: None }))
    }
}

struct Printer<'a, W> {
    input: &'a Input,
    timeline: &'a Timeline<'a>,
    names: Vec<String>,
    out: &'a mut W,
    /// The moment of the last line, which tells whether the next one needs a heading.
    last: Option<Moment>,
}

impl<W: Write> Printer<'_, W> {
    fn write(&mut self, Line { at, depth, event, duration }: Line) -> io::Result<()> {
        let Self { out, timeline, names, .. } = self;
        if self
            .last
            .replace(at)
            .is_none_or(|it| (it.track, it.scope.cpu) != (at.track, at.scope.cpu))
        {
            write!(out, "# {}", Plain(&owner(self.input, at.scope)))?;
            match at.scope.cpu.filter(|_| at.scope.thread.is_some()) {
                Some(cpu) => writeln!(out, " on CPU {cpu}")?,
                None => writeln!(out)?,
            }
        }
        write!(out, "{:>12}", at.instructions)?;
        if timeline.has_cycles {
            write!(out, " {:>12}", at.cycles)?;
        }
        let parts =
            if timeline.time_unit == Some(TimeUnit::Ticks) { Moment::PARTS_OF_A_TICK } else { 1 };
        if timeline.time_unit.is_some() {
            write!(out, " {:>12}", at.time.saturating_sub(timeline.start) / parts)?;
        }
        match duration {
            Some(duration) => write!(out, " {:>12}  {}", duration / parts, Indent(depth))?,
            None => write!(out, " {:>12}  {}", "-", Indent(depth))?,
        }
        let name = |call: Call| &names[call.function.0 as usize];
        match event {
            CallEvent::Enter(call) => {
                writeln!(out, "{}{}", name(call), marks(call.link, call.inferred))
            }
            CallEvent::Leave(call, _) => writeln!(out, "[unwound {}]", name(call)),
            CallEvent::Gap(why) => writeln!(out, "[gap: {}]", why.name()),
            CallEvent::Inferred => writeln!(out, "[landing frame inferred]"),
            _ => writeln!(out, "[{}]", exception_name(SYSTEM_CALL)),
        }
    }
}

/// Plays the timeline. `receive` also gets the number of lines so far.
fn play(
    timeline: &Timeline<'_>,
    limits: LogLimits<'_>,
    metric: Metric,
    receive: impl FnMut(u64, Progress) -> io::Result<()>,
) -> io::Result<()> {
    timeline.play(&|_| {}, &mut Lines { limits, metric, tracks: Vec::new(), count: 0, receive })
}

/// Writes the calls of `timeline`.
pub fn log(
    input: &Input,
    timeline: &Timeline<'_>,
    limits: LogLimits<'_>,
    out: &mut impl Write,
) -> io::Result<()> {
    let time =
        timeline.time_unit.map(|unit| if unit == TimeUnit::Ticks { "~ticks" } else { "~ns" });
    let cycles = timeline.has_cycles.then_some("~cycles");
    let (metric, unit) = match (time, cycles) {
        (Some(unit), _) => (Metric::Wall, unit),
        (_, Some(unit)) => (Metric::Cycles, unit),
        _ => (Metric::Instructions, "instructions"),
    };
    write!(out, "#{:>11}", "instruction")?;
    [cycles, time].iter().flatten().try_for_each(|heading| write!(out, " {heading:>12}"))?;
    let note = if metric == Metric::Instructions { "" } else { "; ~ is interpolated" };
    writeln!(out, " {:>12}  function (durations in {unit}{note})", "duration")?;

    let mut long_calls = HashMap::new();
    play(timeline, limits, metric, |count, progress| {
        if let Progress::Returned { line, duration } = progress
            && count - line > HELD
        {
            long_calls.insert(line, duration);
        }
        Ok(())
    })?;

    let name = |(_, function)| plain(&calls::label(function)).into_owned();
    let names = timeline.functions.iter().map(name).collect();
    let mut printer = Printer { input, timeline, names, out, last: None };
    let mut held = VecDeque::<Line>::new();
    play(timeline, limits, metric, |count, progress| {
        match progress {
            Progress::Line(line) => {
                held.push_back(Line { duration: long_calls.remove(&(count - 1)), ..line })
            }
            Progress::Returned { line, duration } => {
                if let Some(index) = held.len().checked_sub((count - line) as usize) {
                    held[index].duration = Some(duration);
                }
            }
        }
        let excess = held.len().saturating_sub(HELD as usize);
        held.drain(..excess).try_for_each(|line| printer.write(line))
    })?;
    held.into_iter().try_for_each(|line| printer.write(line))
}
