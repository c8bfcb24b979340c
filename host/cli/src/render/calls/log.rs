//! `dump --calls`: a line for each call, indented by its depth.

use std::io::{self, Write};

use coretrail_analysis::calls::{
    self, Call, CallEvent, CallSink, Exit, Moment, TimeUnit, Timeline, TrackId, exception_name,
};
use coretrail_format::text::{Plain, plain};
use coretrail_input::Input;

use super::{Indent, marks, owner};

struct Log<'a, W> {
    input: &'a Input,
    timeline: &'a Timeline<'a>,
    names: Vec<String>,
    out: &'a mut W,
    /// Identifies the thread whose lines are being written.
    heading: Option<(TrackId, Option<u32>)>,
}

impl<W: Write> Log<'_, W> {
    fn begin_line(&mut self, at: &Moment, depth: usize) -> io::Result<()> {
        let Self { out, timeline, .. } = self;
        if self.heading.replace((at.track, at.scope.cpu)) != Some((at.track, at.scope.cpu)) {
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
        if let Some(unit) = timeline.time_unit {
            let parts = if unit == TimeUnit::Ticks { Moment::PARTS_OF_A_TICK } else { 1 };
            write!(out, " {:>12}", at.time.saturating_sub(timeline.start) / parts)?;
        }
        write!(out, "  {}", Indent(depth))
    }
}

impl<W: Write> CallSink for Log<'_, W> {
    fn event(&mut self, at: &Moment, stack: &[Call], event: CallEvent) -> io::Result<()> {
        let depth = stack.len();
        let name = |names: &[String], call: Call| names[call.function.0 as usize].clone();
        let (depth, note) = match event {
            CallEvent::Enter(call) if !call.stub => {
                self.begin_line(at, depth - 1)?;
                let name = &self.names[call.function.0 as usize];
                return writeln!(self.out, "{name}{}", marks(call.link, call.inferred));
            }
            CallEvent::Leave(call, Exit::Unwound) => {
                (depth - 1, format!("unwound {}", name(&self.names, call)))
            }
            CallEvent::Inferred => (depth, "landing frame inferred".into()),
            CallEvent::Gap(why) => (depth, format!("gap: {}", why.name())),
            // Interrupts and page faults are left out, because the program did not ask for them.
            CallEvent::Pause(Some(number @ 2)) => (depth, exception_name(number).into()),
            _ => return Ok(()),
        };
        self.begin_line(at, depth)?;
        writeln!(self.out, "[{note}]")
    }
}

/// Writes the second pass of `timeline`.
pub fn log(input: &Input, timeline: &Timeline<'_>, out: &mut impl Write) -> io::Result<()> {
    let time =
        timeline.time_unit.map(|unit| if unit == TimeUnit::Ticks { "~ticks" } else { "~ns" });
    let interpolated = [timeline.has_cycles.then_some("~cycles"), time];
    write!(out, "#{:>11}", "instruction")?;
    interpolated.iter().flatten().try_for_each(|heading| write!(out, " {heading:>12}"))?;
    let note = if interpolated == [None, None] { "" } else { " (~ is interpolated)" };
    writeln!(out, "  function{note}")?;

    let name = |(_, function)| plain(&calls::label(function)).into_owned();
    let names = timeline.functions.iter().map(name).collect();
    timeline.play(&|_| {}, &mut Log { input, timeline, names, out, heading: None })
}
