//! What is asked, and what is known, about the calls of a function.

use coretrail_input::model::{Metric, Scope};

use super::Distribution;
use crate::{
    calls::{timeline::CallStart, waits::ExplainedWait},
    profile::{Function, FunctionId, Functions},
};

/// Says which calls to measure.
#[derive(Clone, Copy)]
pub struct LatencyRequest<'a> {
    /// Returns the group of a function whose calls are to be measured. Each group gets a [`Latency`].
    pub group_of: &'a dyn Fn(&Function) -> Option<usize>,
    /// The number of groups.
    pub groups: usize,
    /// What a duration counts. [`Metric::Wall`] is the time from a call to its return.
    pub metric: Metric,
    /// How many of the slowest calls to keep.
    pub slowest: usize,
    /// The index of a call to find, for [`Latency::wanted`].
    pub wanted: Option<u64>,
}

/// The calls of one group of functions.
#[derive(Clone, Debug)]
pub struct Latency {
    /// The functions of the group that were entered, in [`Self::functions`].
    pub members: Vec<FunctionId>,
    /// Every function that ran.
    pub functions: Functions,
    /// The durations of the calls that were seen whole.
    pub durations: Distribution,
    /// The calls whose start or middle is missing from the trace.
    pub cut: u64,
    /// The calls that had not returned when their thread's trace ended.
    pub unfinished: u64,
    /// The slowest calls, slowest first.
    pub slowest: Vec<SlowCall>,
    /// The call that [`LatencyRequest::wanted`] asked for, if it was found.
    pub wanted: Option<CallStart>,
}

/// One slow call.
#[derive(Clone, Debug)]
pub struct SlowCall {
    /// The number of the group's calls that began before this one.
    pub index: u64,
    /// Where the call is in a timeline.
    pub start: CallStart,
    /// When it began, as a [`Moment::time`](crate::calls::Moment::time).
    pub time: u64,
    /// The thread, and the CPU on which the call began.
    pub scope: Scope,
    /// The count of the request's metric.
    pub duration: u64,
    /// The instructions of the call and of everything that it called.
    pub instructions: u64,
    /// The nanoseconds for which the thread was blocked.
    pub blocked: u64,
    /// The nanoseconds for which it was preempted.
    pub preempted: u64,
    /// The longest waits, longest first.
    pub waits: Vec<CallWait>,
    /// By how much each function that it called directly exceeded its median over all calls, with
    /// the largest first.
    pub callees: Vec<(FunctionId, u64)>,
    /// By how much the function's own code exceeded its median.
    pub own_extra: u64,
}

/// A wait inside a call.
#[derive(Clone, Debug)]
pub struct CallWait {
    /// The wait and its cause.
    pub wait: ExplainedWait,
    /// The frames from the measured function to the one that waited.
    pub stack: Vec<FunctionId>,
}
