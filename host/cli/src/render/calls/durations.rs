//! How long the calls of a function took, and why the slowest were slow.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{self, CallWait, Latency, SlowCall},
    flow::time_base,
    profile::FunctionId,
};
use coretrail_format::text::{Count, Nanoseconds, Plain, counted, some_of};
use coretrail_input::{Input, model::Metric};
use serde::Serialize;

use super::{owner, thread_named};
use crate::render::{Cell, NameStyle, Table, Unit, accuracy};

/// The length of the longest bar of the histogram.
const BAR: u64 = 40;
/// The text names at most this many waits, and this many callees, of each call.
const CAUSES_SHOWN: usize = 3;
/// The text leaves out a cause that explains less than this fraction of a call.
const LEAST_CAUSE: u64 = 20;

#[derive(Default, Serialize)]
struct Percentiles {
    p50: Option<u64>,
    p90: Option<u64>,
    p99: Option<u64>,
    max: Option<u64>,
}

/// The calls that took at least `from`, and less than `to`.
#[derive(Serialize)]
struct Bucket {
    from: u64,
    to: u64,
    calls: u64,
}

#[derive(Serialize)]
struct Wait<'a> {
    /// This is `blocked` or `preempted`.
    kind: &'static str,
    syscall: Option<&'static str>,
    duration: u64,
    /// The thread that ended the wait. There is none if an interrupt did, or if it is not recorded.
    woken_by: Option<u32>,
    /// The frames from the measured function to the one that waited.
    stack: Vec<&'a str>,
    #[serde(skip)]
    text: String,
}

#[derive(Serialize)]
struct Callee<'a> {
    name: &'a str,
    extra: u64,
    #[serde(skip)]
    label: String,
}

#[derive(Serialize)]
struct Slow<'a> {
    index: u64,
    tid: Option<u32>,
    /// The nanoseconds from the start of the recording to that of the call.
    start: Option<u64>,
    duration: u64,
    instructions: u64,
    /// The three parts of the duration. A part is `None` if the input cannot tell it.
    running: Option<u64>,
    blocked: Option<u64>,
    preempted: Option<u64>,
    waits: Vec<Wait<'a>>,
    callees: Vec<Callee<'a>>,
    /// By how much the function's own code exceeded its median.
    self_extra: u64,
    #[serde(skip)]
    owner: String,
}

/// The report of `coretrail latency`.
#[derive(Serialize)]
pub struct Durations<'a> {
    functions: Vec<&'a str>,
    unit: &'a str,
    /// The calls that were seen whole. Only these have durations.
    calls: u64,
    cut: u64,
    unfinished: u64,
    total: u64,
    percentiles: Percentiles,
    histogram: Vec<Bucket>,
    slowest: Vec<Slow<'a>>,
    #[serde(skip)]
    heading: String,
    #[serde(skip)]
    scale: Unit<'a>,
}

impl<'a> Durations<'a> {
    pub fn new(
        input: &'a Input,
        latency: Option<&'a Latency>,
        metric: Metric,
        names: NameStyle,
    ) -> Self {
        let scale = Unit::of(input, metric);
        let none = Self {
            functions: Vec::new(),
            unit: scale.name(),
            calls: 0,
            cut: 0,
            unfinished: 0,
            total: 0,
            percentiles: Percentiles::default(),
            histogram: Vec::new(),
            slowest: Vec::new(),
            heading: "No call was measured".into(),
            scale,
        };
        let Some(latency) = latency else { return none };
        let Latency { durations, cut, unfinished, .. } = latency;
        let known = |value: u64| (!durations.is_empty()).then_some(value);
        let [p50, p90, p99] = [50, 90, 99].map(|percent| known(durations.percentile(percent)));
        let describer = Describer { input, latency, metric, names };
        let measure = match metric {
            Metric::Wall if scale == Unit::NANOSECONDS => "time",
            _ => scale.name(),
        };
        Self {
            functions: latency.members.iter().map(|&id| describer.name(id)).collect(),
            calls: durations.len(),
            cut: *cut,
            unfinished: *unfinished,
            total: durations.sum(),
            percentiles: Percentiles { p50, p90, p99, max: known(durations.max()) },
            histogram: durations
                .histogram()
                .into_iter()
                .map(|(from, to, calls)| Bucket { from, to, calls })
                .collect(),
            slowest: latency.slowest.iter().map(|call| describer.call(call)).collect(),
            heading: format!(
                "{} of {}, in {measure} from call to return ({})",
                counted(durations.len(), "call"),
                some_of(latency.members.iter().map(|&id| describer.label(id))),
                accuracy(input, metric, "exact"),
            ),
            ..none
        }
    }

    pub fn is_empty(&self) -> bool {
        self.calls == 0
    }

    /// Writes the report. With the index of an `opened` call, it explains only that one.
    pub fn write_text(&self, out: &mut impl Write, opened: Option<u64>) -> io::Result<()> {
        writeln!(out, "{}", Plain(&self.heading))?;
        if self.cut > 0 {
            writeln!(out, "  {} more cut by gaps in the trace", Count(self.cut))?;
        }
        if self.unfinished > 0 {
            writeln!(out, "  {} more still open when the trace ended", Count(self.unfinished))?;
        }
        let Percentiles { p50: Some(p50), p90: Some(p90), p99: Some(p99), max: Some(max) } =
            self.percentiles
        else {
            return Ok(());
        };
        let [median, p90, p99, max, total] =
            [p50, p90, p99, max, self.total].map(|it| self.scale.short(it));
        writeln!(out, "  p50 {median}   p90 {p90}   p99 {p99}   max {max}   total {total}")?;
        if let Some(index) = opened {
            let mut listed = self.slowest.iter().filter(|call| call.index == index);
            return listed.try_for_each(|call| call.write_text(out, self.scale, p50));
        }
        self.write_histogram(out)?;
        for call in &self.slowest {
            call.write_text(out, self.scale, p50)?;
        }
        match self.slowest.first() {
            Some(Slow { index, .. }) => writeln!(
                out,
                "\nAdd --call {index} to see that call as a tree, and -o FILE for its timeline."
            ),
            None => Ok(()),
        }
    }

    fn write_histogram(&self, out: &mut impl Write) -> io::Result<()> {
        let most = self.histogram.iter().map(|bucket| bucket.calls).max().unwrap_or(1);
        let mut table = Table::new(["from", "under", "calls", ""]);
        for &Bucket { from, to, calls } in &self.histogram {
            let [from, to] = [from, to].map(|edge| Cell::Figure(self.scale.short(edge)));
            let bar = "#".repeat((calls * BAR).div_ceil(most) as usize);
            table.push([from, to, Cell::Count(calls), Cell::Text(bar)]);
        }
        writeln!(out)?;
        table.write_text(out)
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
        for call in &self.slowest {
            let count = |count: Option<u64>| count.map(Cell::Count).into();
            let (wait, callee) = (call.waits.first(), call.callees.first());
            table.push([
                Cell::Count(call.index),
                call.tid.map(Cell::Id).into(),
                self.unit.into(),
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

impl Slow<'_> {
    fn write_text(&self, out: &mut impl Write, unit: Unit<'_>, median: u64) -> io::Result<()> {
        let Self { index, duration, instructions, .. } = *self;
        write!(out, "\nCall {index}: {}", unit.amount(duration))?;
        if let Some(times @ 2..) = duration.checked_div(median) {
            write!(out, ", {} times the median", Count(times))?;
        }
        write!(out, ", in {}", Plain(&self.owner))?;
        self.start.iter().try_for_each(|&start| write!(out, ", at {}", Nanoseconds(start)))?;
        writeln!(out)?;

        let parts =
            [("running", self.running), ("blocked", self.blocked), ("preempted", self.preempted)];
        let parts = parts.into_iter().filter(|_| self.blocked.is_some());
        let parts = parts.filter_map(|(name, time)| {
            Some(format!("{name} {}", unit.amount(time.filter(|&it| it > 0)?)))
        });
        let ran = (unit.name() != "instructions").then(|| counted(instructions, "instruction"));
        let parts: Vec<String> = parts.chain(ran).collect();
        if !parts.is_empty() {
            writeln!(out, "  {}", parts.join(", "))?;
        }
        let matters = |amount: u64| amount > 0 && amount >= duration / LEAST_CAUSE;
        for wait in self.waits.iter().filter(|wait| matters(wait.duration)).take(CAUSES_SHOWN) {
            writeln!(out, "  {:>9}  {}", Nanoseconds(wait.duration), Plain(&wait.text))?;
        }
        let callees = self.callees.iter().map(|callee| (callee.extra, callee.label.as_str()));
        let mut extras: Vec<_> = callees.chain([(self.self_extra, "its own code")]).collect();
        extras.sort_by_key(|&(extra, _)| std::cmp::Reverse(extra));
        for (extra, name) in extras.into_iter().filter(|it| matters(it.0)).take(CAUSES_SHOWN) {
            writeln!(out, "  {:>9}  more than the median in {}", unit.short(extra), Plain(name))?;
        }
        Ok(())
    }
}

/// Turns the IDs of a [`Latency`] into names.
struct Describer<'a> {
    input: &'a Input,
    latency: &'a Latency,
    metric: Metric,
    names: NameStyle,
}

impl<'a> Describer<'a> {
    fn name(&self, id: FunctionId) -> &'a str {
        &self.latency.functions[id].name
    }

    fn label(&self, id: FunctionId) -> String {
        self.names.show(&calls::label(&self.latency.functions[id])).into()
    }

    fn call(&self, call: &SlowCall) -> Slow<'a> {
        let input = self.input;
        let is_timed = self.metric == Metric::Wall && time_base(input).is_some();
        let is_split = is_timed && !input.tasks.schedule.is_empty();
        let running = call.duration.saturating_sub(call.blocked + call.preempted);
        let callee = |&(id, extra)| Callee { name: self.name(id), extra, label: self.label(id) };
        Slow {
            index: call.index,
            tid: call.scope.thread.map(|id| input.tasks.thread(id).tid),
            start: is_timed.then(|| call.time.saturating_sub(input.span().start)),
            duration: call.duration,
            instructions: call.instructions,
            running: (is_split || self.metric != Metric::Wall).then_some(running),
            blocked: is_split.then_some(call.blocked),
            preempted: is_split.then_some(call.preempted),
            waits: call.waits.iter().map(|wait| self.wait(wait)).collect(),
            callees: call.callees.iter().map(callee).collect(),
            self_extra: call.own_extra,
            owner: owner(input, call.scope),
        }
    }

    fn wait(&self, CallWait { wait, stack }: &CallWait) -> Wait<'a> {
        let woken = match wait.wakeup {
            Some((time, Some(waker))) => {
                format!(", woken by {}", thread_named(self.input, waker, time))
            }
            Some((_, None)) => ", woken by an interrupt".into(),
            None => String::new(),
        };
        let path: Vec<String> = stack.iter().skip(1).map(|&id| self.label(id)).collect();
        let path = if path.is_empty() { String::new() } else { format!(": {}", path.join(" > ")) };
        Wait {
            kind: wait.kind.name(),
            syscall: wait.system_call,
            duration: wait.duration(),
            woken_by: wait.wakeup.and_then(|(_, waker)| waker),
            stack: stack.iter().map(|&id| self.name(id)).collect(),
            text: format!("{}{woken}{path}", wait.label()),
        }
    }
}
