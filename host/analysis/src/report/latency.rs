//! The calls of a function, with names for their causes. These structs are also the JSON.

use coretrail_input::{Input, model::Metric};
use serde::Serialize;

use super::Unit;
use crate::{
    calls::{CallWait, Latency, SlowCall},
    flow::time_base,
    profile::FunctionId,
};

/// They are `None` if no call was seen whole.
#[derive(Default, Serialize)]
pub struct Percentiles {
    pub p50: Option<u64>,
    pub p90: Option<u64>,
    pub p99: Option<u64>,
    pub max: Option<u64>,
}

/// The calls that took at least `from`, and less than `to`.
#[derive(Serialize)]
pub struct Bucket {
    pub from: u64,
    pub to: u64,
    pub calls: u64,
}

/// A wait inside a slow call.
#[derive(Serialize)]
pub struct WaitSummary<'a> {
    /// This is `blocked` or `preempted`.
    pub kind: &'static str,
    pub syscall: Option<&'static str>,
    pub duration: u64,
    /// The thread that ended the wait. There is none if an interrupt did, or if it is not recorded.
    pub woken_by: Option<u32>,
    /// The frames from the measured function to the one that waited.
    pub stack: Vec<&'a str>,
}

/// By how much a callee exceeded its median.
#[derive(Serialize)]
pub struct CalleeSummary<'a> {
    pub name: &'a str,
    pub extra: u64,
}

/// One slow call.
#[derive(Serialize)]
pub struct SlowCallSummary<'a> {
    pub index: u64,
    pub tid: Option<u32>,
    /// The cluster on which the call began.
    pub cluster: Option<&'a str>,
    /// The nanoseconds from the start of the recording to that of the call.
    pub start: Option<u64>,
    pub duration: u64,
    pub instructions: u64,
    /// The three parts of the duration. A part is `None` if the input cannot tell it.
    pub running: Option<u64>,
    pub blocked: Option<u64>,
    pub preempted: Option<u64>,
    pub waits: Vec<WaitSummary<'a>>,
    pub callees: Vec<CalleeSummary<'a>>,
    /// By how much the function's own code exceeded its median.
    pub self_extra: u64,
    #[serde(skip)]
    pub call: &'a SlowCall,
}

/// The durations of the calls of one function.
#[derive(Default, Serialize)]
pub struct LatencySummary<'a> {
    pub functions: Vec<&'a str>,
    pub unit: &'a str,
    /// The calls that were seen whole. Only these have durations.
    pub calls: u64,
    pub cut: u64,
    pub unfinished: u64,
    pub total: u64,
    pub percentiles: Percentiles,
    pub histogram: Vec<Bucket>,
    pub slowest: Vec<SlowCallSummary<'a>>,
}

impl<'a> LatencySummary<'a> {
    /// Describes calls whose durations count `metric`. Without a `latency`, there are no calls.
    pub fn of(input: &'a Input, latency: Option<&'a Latency>, metric: Metric) -> Self {
        let unit = Unit::of(input, metric).name();
        let Some(latency) = latency else { return Self { unit, ..Self::default() } };
        let durations = &latency.durations;
        let known = |value: u64| (!durations.is_empty()).then_some(value);
        let [p50, p90, p99] = [50, 90, 99].map(|percent| known(durations.percentile(percent)));
        let bucket = |(from, to, calls)| Bucket { from, to, calls };
        Self {
            functions: latency
                .members
                .iter()
                .map(|&id| latency.functions[id].name.as_str())
                .collect(),
            unit,
            calls: durations.len(),
            cut: latency.cut,
            unfinished: latency.unfinished,
            total: durations.sum(),
            percentiles: Percentiles { p50, p90, p99, max: known(durations.max()) },
            histogram: durations.histogram().into_iter().map(bucket).collect(),
            slowest: latency
                .slowest
                .iter()
                .map(|call| slow_call(input, latency, metric, call))
                .collect(),
        }
    }
}

fn slow_call<'a>(
    input: &'a Input,
    latency: &'a Latency,
    metric: Metric,
    call: &'a SlowCall,
) -> SlowCallSummary<'a> {
    let name = |&id: &FunctionId| latency.functions[id].name.as_str();
    let is_timed = metric == Metric::Wall && time_base(input).is_some();
    let is_split = is_timed && !input.tasks.schedule.is_empty();
    let running = call.duration.saturating_sub(call.blocked + call.preempted);
    let wait = |CallWait { wait, stack }: &CallWait| WaitSummary {
        kind: wait.kind.name(),
        syscall: wait.system_call,
        duration: wait.duration(),
        woken_by: wait.wakeup.and_then(|(_, waker)| waker),
        stack: stack.iter().map(name).collect(),
    };
    SlowCallSummary {
        index: call.index,
        tid: call.scope.thread.map(|id| input.tasks.thread(id).tid),
        cluster: input.cluster_of(call.scope.cpu),
        start: is_timed.then(|| call.time.saturating_sub(input.span().start)),
        duration: call.duration,
        instructions: call.instructions,
        running: (is_split || metric != Metric::Wall).then_some(running),
        blocked: is_split.then_some(call.blocked),
        preempted: is_split.then_some(call.preempted),
        waits: call.waits.iter().map(wait).collect(),
        callees: call
            .callees
            .iter()
            .map(|(id, extra)| CalleeSummary { name: name(id), extra: *extra })
            .collect(),
        self_extra: call.own_extra,
        call,
    }
}
