//! Measures the calls of the function that a user names.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{CallTree, Latency, LatencyRequest, Timeline},
    flow::time_base,
    profile::{Function, Profile},
    report,
};
use coretrail_code::symbols::SymbolKind;
use coretrail_export::timeline::{self, CallSource};
use coretrail_format::{
    Failure, Finding, FindingCode,
    text::{Count, counted, some_of},
};
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};

use crate::{
    decoding::{TraceResults, Wanted, add_time_findings, decode, paused_by_recorder},
    naming::FunctionName,
    recording::Recording,
    selection::check_readings,
};

/// What to ask of [`Recording::latency`].
#[derive(Clone, Debug, Default)]
pub struct LatencyQuery {
    /// The calls to measure, by the CPU and the thread on which they begin.
    pub filter: Filter,
    /// The name of the function, in any form that a report prints, or a part that only it has.
    pub function: String,
    /// The path or base name of the image that must hold the function.
    pub image: Option<String>,
    /// What a duration counts. The default is the best that the trace has: time, cycles or
    /// instructions.
    pub weight: Option<Metric>,
    /// How many of the slowest calls to describe.
    pub slowest: usize,
    /// The index of a call to open, for [`Latencies::call`].
    pub call: Option<u64>,
}

/// The answer to a [`LatencyQuery`].
pub struct Latencies<'a> {
    /// The calls. It is `None` if no function of that name ran, and a finding then says why.
    pub latency: Option<Latency>,
    /// What a duration counts. [`Metric::Wall`] is the time from a call to its return.
    pub metric: Metric,
    /// The call that was asked for.
    pub call: Option<OneCall<'a>>,
    /// The findings about the recording and the calls.
    pub findings: Vec<Finding>,
}

/// One call, which can be decoded again without the rest of the trace.
pub struct OneCall<'a> {
    input: &'a Input,
    timeline: Timeline<'a>,
    metric: Metric,
}

/// A format for the timeline of [`OneCall`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimelineFormat {
    /// For the Perfetto UI.
    Perfetto,
    /// For the Firefox Profiler.
    Firefox,
}

impl OneCall<'_> {
    /// Returns the tree of everything that ran inside the call.
    pub fn tree(&self, progress: ProgressFn<'_>) -> CallTree {
        CallTree::of_timeline(self.input, &self.timeline, self.metric, progress)
    }

    /// Writes the call as a timeline, and returns the findings about that.
    pub fn write(
        self,
        format: TimelineFormat,
        out: &mut impl Write,
        progress: ProgressFn<'_>,
    ) -> io::Result<Vec<Finding>> {
        let calls = CallSource::Traced(self.timeline.into(), self.metric);
        match format {
            TimelineFormat::Perfetto => timeline::perfetto(self.input, &calls, progress, out),
            TimelineFormat::Firefox => timeline::firefox(self.input, &calls, progress, out),
        }
    }
}

impl Recording {
    /// Measures every call of a function, and explains the slowest.
    pub fn latency<'a>(
        &'a self,
        query: &'a LatencyQuery,
        progress: ProgressFn<'_>,
    ) -> Result<Latencies<'a>, Failure> {
        let input = &self.input;
        self.check_is_single("the duration of calls")?;
        if input.trace.is_none() {
            let mut findings = input.findings.clone();
            findings.push(report::no_trace(
                input,
                "`coretrail analyze --tree` for the sum of all calls",
            ));
            return Ok(Latencies {
                latency: None,
                metric: Metric::Instructions,
                call: None,
                findings,
            });
        }
        let metric = match query.weight {
            Some(Metric::Time) => check_readings(input, Metric::Time).map(|()| Metric::Wall)?,
            Some(weight) => check_readings(input, weight).map(|()| weight)?,
            None => best_measure_of_calls(input),
        };
        let mut results = self.measure(query, &query.function, metric, progress);
        let has_calls = |results: &TraceResults<'_>| {
            results.latencies.iter().any(|(groups, _)| !groups[0].members.is_empty())
        };
        let mut unmatched = None;
        if !has_calls(&results) && !results.report.is_empty() {
            match only_name_containing(input, &results.report.traced, query) {
                Ok(name) => results = self.measure(query, &name, metric, progress),
                Err(finding) => unmatched = Some(finding),
            }
        }
        let is_found = has_calls(&results);
        let mut findings = results.report.findings;
        let (mut groups, about_stacks) = results.latencies.unwrap_or_default();
        findings.extend(about_stacks.into_iter().chain(unmatched));
        let latency = groups.pop().filter(|_| is_found);
        let mut call = None;
        if let Some(latency) = &latency {
            add_findings(input, query, latency, metric, &mut findings);
            if let Some((index, mut timeline)) = query.call.zip(results.timeline) {
                timeline.only = Some(latency.wanted.ok_or_else(|| no_such_call(latency, index))?);
                call = Some(OneCall { input, timeline, metric });
            }
        }
        Ok(Latencies { latency, metric, call, findings })
    }

    fn measure<'a>(
        &'a self,
        query: &'a LatencyQuery,
        name: &str,
        metric: Metric,
        progress: ProgressFn<'_>,
    ) -> TraceResults<'a> {
        let name = FunctionName::new(&self.input, name);
        let group_of = &|function: &Function| {
            let is_meant =
                query.is_in_image(function) && !function.is_inlined() && name.names(function);
            is_meant.then_some(0)
        };
        let latency = LatencyRequest {
            group_of,
            groups: 1,
            metric,
            slowest: query.slowest,
            wanted: query.call,
        };
        let wanted =
            Wanted { latency: Some(latency), timeline: query.call.is_some(), ..Wanted::default() };
        decode(&self.input, &query.filter, self.jobs, progress, wanted)
    }
}

impl LatencyQuery {
    fn is_in_image(&self, function: &Function) -> bool {
        self.image.as_ref().is_none_or(|image| function.is_in(image))
    }
}

/// Returns the best that the trace has for the duration of a call.
pub(crate) fn best_measure_of_calls(input: &Input) -> Metric {
    match &input.trace {
        Some(trace) if trace.has_timestamps() => Metric::Wall,
        Some(trace) if trace.has_cycle_counts() => Metric::Cycles,
        _ => Metric::Instructions,
    }
}

/// Returns the name of the only function that ran and has the query's text in its name.
fn only_name_containing(
    input: &Input,
    profile: &Profile,
    query: &LatencyQuery,
) -> Result<String, Finding> {
    let text = &query.function;
    let part = FunctionName::new(input, text);
    let mut counted = profile.by_function(Metric::Instructions);
    counted.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.calls));
    let all = counted.iter().map(|(id, _)| &profile.functions[*id]);
    let all: Vec<&Function> = all.filter(|it| query.is_in_image(it) && !it.is_inlined()).collect();
    let found: Vec<&Function> = all.iter().copied().filter(|it| part.is_part_of(it)).collect();
    let names = |functions: &[&Function]| some_of(functions.iter().map(|it| it.name.clone()));
    // The cold part of a function, and the stub that leads to it, have its name too.
    let proper =
        found.iter().filter(|it| !matches!(it.kind, Some(SymbolKind::Cold | SymbolKind::Plt)));
    let (message, fix) = match proper.collect::<Vec<_>>()[..] {
        [only] => return Ok(only.name.clone()),
        [] => (
            format!("no function named {text} ran; the most called are {}", names(&all)),
            "name one of those; a function that was inlined everywhere has no calls to measure",
        ),
        _ => (
            format!("several functions have {text} in their names: {}", names(&found)),
            "name one of those",
        ),
    };
    Err(Finding::new(FindingCode::NoMatch, message, fix))
}

fn add_findings(
    input: &Input,
    query: &LatencyQuery,
    latency: &Latency,
    metric: Metric,
    findings: &mut Vec<Finding>,
) {
    let name = &query.function;
    if latency.cut > 0 {
        let message = format!(
            "the trace lacks a part of {} of {name}, so their durations are unknown, and the slowest \
             call may be among them",
            counted(latency.cut, "call")
        );
        let fix = "remove the causes of the gaps, which the other findings give; for a long run, record \
                   with --snapshot --trigger FUNCTION --slower-than TIME";
        findings.push(Finding::new(FindingCode::CallsCut, message, fix));
    }
    if latency.durations.is_empty() {
        let (message, fix) = match latency.unfinished {
            0 => (
                format!("no call of {name} was traced from its start to its return"),
                "remove any filter, or record a complete trace",
            ),
            _ => (
                format!("no call of {name} returned before its thread's trace ended"),
                "`coretrail analyze --ending` shows where each thread was",
            ),
        };
        findings.push(Finding::new(FindingCode::NoMatch, message, fix));
    }
    let mut lacking = |message: &str, fix: &str| {
        findings.push(Finding::new(FindingCode::WaitsUnknown, message, fix))
    };
    if metric != Metric::Wall {
        if query.weight.is_none() {
            lacking(
                "the trace has no timestamps, so the time that calls waited is not counted",
                "record with --off-cpu",
            );
        }
        return;
    }
    let waited = latency.slowest.iter().any(|call| call.blocked > 0);
    if input.tasks.schedule.is_empty() {
        lacking(
            "the input has no records of context switches, so waiting cannot be told from running",
            "record with --off-cpu, or with perf's --switch-events",
        );
    } else if waited && !input.tasks.has_wakeups() && time_base(input).is_some() {
        lacking(
            "the input has no wake-ups, so it does not say which thread ended a wait",
            "record with --off-cpu as root, on a device that has tracefs mounted",
        );
    }
    add_time_findings(input, findings);
    let mut times =
        latency.slowest.iter().map(|call| call.time..call.time.saturating_add(call.duration));
    findings.extend(times.find_map(|times| paused_by_recorder(input, &times)));
}

fn no_such_call(latency: &Latency, index: u64) -> Failure {
    let calls = latency.durations.len() + latency.cut + latency.unfinished;
    match index < calls && calls > 1 << 18 {
        true => Failure::new(
            format!(
                "among {} calls in several threads, only the slowest can be opened",
                Count(calls)
            ),
            "narrow the calls with --tid or --from, or list more of the slowest with -n",
        ),
        false => Failure::new(
            format!(
                "there is no call {index}: the trace holds {}, numbered from 0",
                counted(calls, "call")
            ),
            "give an index that `coretrail latency` lists without --call",
        ),
    }
}
