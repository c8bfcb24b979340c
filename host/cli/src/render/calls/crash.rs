//! The stack, the last calls and the last branches of a thread that crashed or reached a trigger,
//! and the stacks of the threads that were left.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{self, Ending},
    report::{
        BranchSummary, CallSummary, EndingSummary, FrameSummary, LoopSummary, SpotSummary,
        ThreadSummary, TriggerSummary,
    },
};
use coretrail_format::text::{Count, Nanoseconds, Plain};
use coretrail_input::Input;
use serde::Serialize;

use super::{Indent, marks, owner};
use crate::render::{Cell, NameStyle, Table};

/// The text report shows at most this many frames of a stack.
const FRAMES_SHOWN: usize = 40;

#[derive(Serialize)]
pub struct Crash<'a> {
    #[serde(flatten)]
    ending: EndingSummary<'a>,
    #[serde(skip)]
    input: &'a Input,
    #[serde(skip)]
    names: NameStyle,
}

impl<'a> Crash<'a> {
    pub fn new(input: &'a Input, ending: &'a Ending, names: NameStyle) -> Self {
        Self { ending: EndingSummary::of(input, ending), input, names }
    }

    /// Writes a place as `FUNCTION+0xOFFSET`.
    fn spot(&self, spot: &SpotSummary<'_>) -> String {
        let label = calls::label(spot.function);
        let label = self.names.show(&label);
        spot.offset.map_or(label.to_string(), |offset| format!("{label}+{offset:#x}"))
    }

    fn frame(&self, frame: &FrameSummary<'_>) -> String {
        self.spot(&frame.location) + marks(frame.linked_by, frame.inferred)
    }

    fn write_heading(&self, out: &mut impl Write) -> io::Result<()> {
        let owner = owner(self.input, self.ending.scope);
        let owner = Plain(&owner);
        match self.ending.trigger {
            Some(TriggerSummary { code, shown: true }) => {
                return writeln!(out, "\nThe trigger {} is reached by {owner}", Plain(code));
            }
            Some(TriggerSummary { code, shown: false }) => write!(
                out,
                "\nThe trigger {} was reached, but this trace does not hold that moment.",
                Plain(code)
            )?,
            None => {}
        }
        write!(out, "\nThe trace of {owner} ends")?;
        match (self.ending.exception, &self.ending.address) {
            (Some(exception), Some(address)) => {
                writeln!(out, ": {exception} with the PC at {address}")?
            }
            (Some(exception), None) => writeln!(out, ": {exception}")?,
            (None, _) => writeln!(out, " without an exception, so the thread may have run on")?,
        }
        match (self.ending.exception, self.ending.branches.last()) {
            (
                Some("instruction fault"),
                Some(BranchSummary { kind, from, target: Some(target), .. }),
            ) => {
                writeln!(
                    out,
                    "The {kind} at {} went to {target}, where no code can run.",
                    Plain(&self.spot(from))
                )?;
            }
            (Some("data fault"), _) => {
                writeln!(
                    out,
                    "That is the load or store which failed. Trace does not hold the address that it used."
                )?;
            }
            _ => {}
        }
        match self.ending.handler {
            Some(handler) => writeln!(
                out,
                "The signal handler {} ran after that, and is left out.",
                Plain(handler)
            ),
            None => Ok(()),
        }
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let waits_at_the_end =
            |thread: &ThreadSummary<'_>| thread.tid == self.ending.tid && thread.waited.is_some();
        // The last steps of a thread that merely waits would only push the stacks off the screen.
        if self.ending.trigger.is_some()
            || self.ending.handler.is_some()
            || !self.ending.threads.iter().any(waits_at_the_end)
        {
            self.write_heading(out)?;
            self.write_stack(out, &self.ending.stack)?;
            self.write_last_steps(out)?;
        }
        for ThreadSummary { scope, wait, stack, .. } in &self.ending.threads {
            let state = wait.map_or("is running".into(), |wait| {
                format!("has been {} for {}", wait.label(), Nanoseconds(wait.duration()))
            });
            writeln!(out, "\nAt the end, {} {state}", Plain(&owner(self.input, *scope)))?;
            match stack.is_empty() {
                true => writeln!(
                    out,
                    "  The trace holds nothing of this thread, so its stack is unknown."
                )?,
                false => self.write_stack(out, stack)?,
            }
        }
        Ok(())
    }

    fn write_last_steps(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nLast calls, oldest first")?;
        let depth = |call: &CallSummary<'_>| {
            if let CallSummary::Call { depth, .. } = call { Some(*depth) } else { None }
        };
        let least = self.ending.calls.iter().filter_map(depth).min().unwrap_or(0);
        for call in &self.ending.calls {
            match call {
                CallSummary::Call { depth, frame } => {
                    writeln!(out, "  {}{}", Indent(depth - least), Plain(&self.frame(frame)))?;
                }
                CallSummary::Gap { gap } => writeln!(out, "  [gap: {gap}]")?,
            }
        }

        writeln!(out, "\nLast branches, oldest first")?;
        let mut table = Table::new(["loop", "from", "branch", "to", "source"]);
        let mut left_in_loop = 0;
        for BranchSummary { kind, taken, from, to, target, repetition, .. } in &self.ending.branches
        {
            let mark = match *repetition {
                Some(LoopSummary { branches, rounds, at_least }) => {
                    left_in_loop = branches;
                    format!("{}{} x", Count(rounds as u64), if at_least { "+" } else { "" })
                }
                None => if left_in_loop > 0 { "|" } else { "" }.into(),
            };
            left_in_loop = left_in_loop.saturating_sub(1);
            let has_loops = self.ending.branches.iter().any(|branch| branch.repetition.is_some());
            table.push([
                has_loops.then_some(Cell::Figure(mark)).into(),
                Cell::Text(self.spot(from)),
                if *taken { kind } else { "not taken" }.into(),
                to.as_ref().map(|to| self.spot(to)).or(target.clone()).map(Cell::Text).into(),
                from.source.as_deref().into(),
            ]);
        }
        table.write_text(out)
    }

    fn write_stack(&self, out: &mut impl Write, stack: &[FrameSummary<'_>]) -> io::Result<()> {
        let mut table = Table::new(["stack", "source", "image"]);
        for frame in stack.iter().take(FRAMES_SHOWN) {
            let SpotSummary { source, image, .. } = &frame.location;
            table.push([Cell::Text(self.frame(frame)), source.as_deref().into(), (*image).into()]);
        }
        table.write_text(out)?;
        match stack.len().saturating_sub(FRAMES_SHOWN) {
            0 => Ok(()),
            more => writeln!(out, "  and {more} more"),
        }
    }
}
