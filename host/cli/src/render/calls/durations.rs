//! How long the calls of a function took, and why the slowest were slow.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{self, CallWait, Latency},
    profile::FunctionId,
    report::{Bucket, LatencySummary, Percentiles, SlowCallSummary, Unit, accuracy},
};
use coretrail_format::text::{Count, Nanoseconds, Plain, counted, some_of};
use coretrail_input::{Input, model::Metric};

use super::{owner, thread_named};
use crate::render::{Cell, NameStyle, Table};

/// The length of the longest bar of the histogram.
const BAR: u64 = 40;
/// The text names at most this many waits, and this many callees, of each call.
const CAUSES_SHOWN: usize = 3;
/// The text leaves out a cause that explains less than one in this many parts of a call.
const LEAST_CAUSE: u64 = 20;

/// The report of `coretrail latency`.
pub struct Durations<'a> {
    pub summary: LatencySummary<'a>,
    input: &'a Input,
    latency: Option<&'a Latency>,
    metric: Metric,
    unit: Unit<'a>,
    names: NameStyle,
}

impl<'a> Durations<'a> {
    pub fn new(
        input: &'a Input,
        latency: Option<&'a Latency>,
        metric: Metric,
        names: NameStyle,
    ) -> Self {
        let summary = LatencySummary::of(input, latency, metric);
        Self { summary, input, latency, metric, unit: Unit::of(input, metric), names }
    }

    fn label(&self, id: FunctionId) -> String {
        self.latency
            .map_or(String::new(), |it| self.names.show(&calls::label(&it.functions[id])).into())
    }

    /// Writes the report. With the index of an `opened` call, it explains only that one.
    pub fn write_text(&self, out: &mut impl Write, opened: Option<u64>) -> io::Result<()> {
        let Some(latency) = self.latency else { return writeln!(out, "No call was measured") };
        let LatencySummary { calls, cut, unfinished, total, ref slowest, .. } = self.summary;
        writeln!(
            out,
            "{} of {}, in {} from call to return ({})",
            counted(calls, "call"),
            Plain(&some_of(latency.members.iter().map(|&id| self.label(id)))),
            if self.unit == Unit::NANOSECONDS { "time" } else { self.unit.name() },
            accuracy(self.input, self.metric, "exact"),
        )?;
        if cut > 0 {
            writeln!(out, "  {} more cut by gaps in the trace", Count(cut))?;
        }
        if unfinished > 0 {
            writeln!(out, "  {} more still open when the trace ended", Count(unfinished))?;
        }
        let Percentiles { p50: Some(median), p90: Some(p90), p99: Some(p99), max: Some(max) } =
            self.summary.percentiles
        else {
            return Ok(());
        };
        let [p50, p90, p99, max, total] =
            [median, p90, p99, max, total].map(|it| self.unit.short(it));
        writeln!(out, "  p50 {p50}   p90 {p90}   p99 {p99}   max {max}   total {total}")?;
        if opened.is_none() {
            self.write_histogram(out)?;
        }
        for call in slowest.iter().filter(|call| opened.is_none_or(|index| call.index == index)) {
            self.write_call(out, call, median)?;
            self.write_causes(out, call)?;
        }
        match slowest.first().filter(|_| opened.is_none()) {
            Some(call) => writeln!(
                out,
                "\nAdd --call {} to see that call as a tree, and -o FILE for its timeline.",
                call.index
            ),
            None => Ok(()),
        }
    }

    fn write_histogram(&self, out: &mut impl Write) -> io::Result<()> {
        let histogram = &self.summary.histogram;
        let most = histogram.iter().map(|bucket| bucket.calls).max().unwrap_or(1);
        let mut table = Table::new(["from", "under", "calls", ""]);
        for &Bucket { from, to, calls } in histogram {
            let [from, to] = [from, to].map(|edge| Cell::Figure(self.unit.short(edge)));
            let bar = "#".repeat((calls * BAR).div_ceil(most) as usize);
            table.push([from, to, Cell::Count(calls), Cell::Text(bar)]);
        }
        writeln!(out)?;
        table.write_text(out)
    }

    fn write_call(
        &self,
        out: &mut impl Write,
        slow: &SlowCallSummary<'_>,
        median: u64,
    ) -> io::Result<()> {
        let unit = self.unit;
        write!(out, "\nCall {}: {}", slow.index, unit.amount(slow.duration))?;
        if let Some(times @ 2..) = slow.duration.checked_div(median) {
            write!(out, ", {} times the median", Count(times))?;
        }
        write!(out, ", in {}", Plain(&owner(self.input, slow.call.scope)))?;
        slow.start.iter().try_for_each(|&start| write!(out, ", at {}", Nanoseconds(start)))?;
        writeln!(out)?;

        let parts =
            [("running", slow.running), ("blocked", slow.blocked), ("preempted", slow.preempted)];
        let parts = parts.into_iter().filter(|&(_, time)| slow.blocked.is_some() && time > Some(0));
        let parts = parts.filter_map(|(name, time)| Some(format!("{name} {}", unit.amount(time?))));
        let ran = (self.metric != Metric::Instructions)
            .then(|| counted(slow.instructions, "instruction"));
        match parts.chain(ran).collect::<Vec<_>>().join(", ").as_str() {
            "" => Ok(()),
            parts => writeln!(out, "  {parts}"),
        }
    }

    fn write_causes(&self, out: &mut impl Write, slow: &SlowCallSummary<'_>) -> io::Result<()> {
        let matters = |amount: u64| amount > 0 && amount >= slow.duration / LEAST_CAUSE;
        let waits = slow.call.waits.iter().filter(|it| matters(it.wait.duration()));
        for CallWait { wait, stack } in waits.take(CAUSES_SHOWN) {
            write!(out, "  {:>9}  {}", Nanoseconds(wait.duration()), wait.label())?;
            match wait.wakeup {
                Some((time, Some(tid))) => {
                    write!(out, ", woken by {}", Plain(&thread_named(self.input, tid, time)))?
                }
                Some((_, None)) => write!(out, ", woken by an interrupt")?,
                None => {}
            }
            let path: Vec<String> = stack.iter().skip(1).map(|&id| self.label(id)).collect();
            writeln!(
                out,
                "{}{}",
                if path.is_empty() { "" } else { ": " },
                Plain(&path.join(" > "))
            )?;
        }
        let callees = slow.call.callees.iter().map(|&(id, extra)| (extra, self.label(id)));
        let mut extras: Vec<_> =
            callees.chain([(slow.self_extra, "its own code".into())]).collect();
        extras.sort_by_key(|&(extra, _)| std::cmp::Reverse(extra));
        for (extra, name) in extras.into_iter().filter(|it| matters(it.0)).take(CAUSES_SHOWN) {
            writeln!(
                out,
                "  {:>9}  more than the median in {}",
                self.unit.short(extra),
                Plain(&name)
            )?;
        }
        Ok(())
    }

    /// Makes a table with a row for each of the slowest calls.
    pub fn table(&self) -> Table {
        let mut table = Table::new([
            "index",
            "tid",
            "unit",
            "duration",
            "instructions",
            "running",
            "blocked",
            "preempted",
            "syscall",
            "woken_by",
            "callee",
            "extra",
        ]);
        for call in &self.summary.slowest {
            let count = |count: Option<u64>| count.map(Cell::Count).into();
            let (wait, callee) = (call.waits.first(), call.callees.first());
            table.push([
                Cell::Count(call.index),
                call.tid.map(Cell::Id).into(),
                self.summary.unit.into(),
                Cell::Count(call.duration),
                Cell::Count(call.instructions),
                count(call.running),
                count(call.blocked),
                count(call.preempted),
                wait.and_then(|wait| wait.syscall).into(),
                wait.and_then(|wait| wait.woken_by).map(Cell::Id).into(),
                callee.map(|callee| callee.name).into(),
                count(callee.map(|callee| callee.extra)),
            ]);
        }
        table
    }
}
