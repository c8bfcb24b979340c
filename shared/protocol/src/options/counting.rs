//! Flags for events, counting and sampling.

use std::time::Duration;

use coretrail_format::Failure;
use serde::{Deserialize, Serialize};

use super::{
    Format,
    target::{TargetOptions, parse_duration, parse_size},
};

/// The start of the name of each PMU for Arm SPE.
pub const SPE_PMU: &str = "arm_spe";
/// The bit of `branch_sample_type` that keeps branches of every kind.
pub const ANY_BRANCH: u64 = 1 << 3;

/// The flags of `list`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
pub struct ListOptions {
    /// Show only the events whose name or PMU holds this text; * matches anything
    pub filter: Option<String>,
    /// The form of the result
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

/// The flags of `stat`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
pub struct StatOptions {
    /// Events to count, such as cycles:u,page-faults or {cycles,instructions}; repeatable
    #[arg(short = 'e', long = "event", value_name = "EVENTS")]
    pub events: Vec<String>,
    /// Count each CPU separately
    #[arg(short = 'A', long, visible_alias = "no-aggr", group = "split")]
    pub per_cpu: bool,
    /// Count each cluster separately
    #[arg(long, group = "split")]
    pub per_cluster: bool,
    /// Count each thread of -p, -t or --app separately
    #[arg(long, group = "split")]
    pub per_thread: bool,
    /// Also print the counts of each interval: milliseconds, or a time such as 2s
    #[arg(short = 'I', long, alias = "interval-print", value_name = "MS", value_parser = parse_interval)]
    pub interval: Option<Duration>,
    /// Measure this many times, and show the mean and the spread
    #[arg(short = 'r', long, value_name = "N", value_parser = parse_repeat)]
    pub repeat: Option<u32>,
    /// Leave out the threads and processes that the target starts
    #[arg(short = 'i', long)]
    pub no_inherit: bool,
    /// Discard what the command prints
    #[arg(long)]
    pub no_cmd_output: bool,
    /// Show each event's encoding, and the CPUs that it was opened on
    #[arg(short, long)]
    pub verbose: bool,
    /// The form of the result
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub target: TargetOptions,
}

impl StatOptions {
    /// Refuses flags that contradict each other. It needs no device.
    pub fn check(&self) -> Result<(), Failure> {
        let target = &self.target;
        target.check()?;
        let repeats = self.repeat.is_some_and(|runs| runs > 1);
        let has_threads = target.app.is_some() || target.pids.len() + target.tids.len() > 0;
        let (cause, remedy) = if self.per_thread && !has_threads {
            ("--per-thread counts threads that already run", "name them with -p, -t or --app")
        } else if repeats && target.command.is_empty() && target.duration.is_none() {
            ("-r repeats a run, and this one has no end", "give a command after --, or --duration")
        } else if repeats && (self.interval.is_some() || self.per_thread) {
            ("-r does not combine with -I or --per-thread", "give only one of them")
        } else {
            return Ok(());
        };
        Err(Failure::usage(cause, remedy))
    }
}

/// The flags of `record` that choose what is sampled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingOptions {
    /// Events to sample; repeatable [default: cycles, or cpu-clock without a PMU]
    #[arg(short = 'e', long = "event", value_name = "EVENTS")]
    pub events: Vec<String>,
    /// Samples a second on each CPU, or max [default: 4000]
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = parse_frequency)]
    pub frequency: Option<u64>,
    /// Take a sample every PERIOD events
    #[arg(short = 'c', long = "count", value_name = "PERIOD", value_parser = parse_period)]
    #[arg(conflicts_with = "frequency")]
    pub period: Option<u64>,
    /// Record call stacks: by frame pointer, or for --app from copies of the stack
    #[arg(short = 'g')]
    pub stacks: bool,
    /// How to record call stacks: fp, or `dwarf[,SIZE]` to copy SIZE bytes of stack (8K) for the host
    #[arg(long, value_name = "METHOD", value_parser = parse_call_graph)]
    pub call_graph: Option<CallGraph>,
    /// Record the latest taken branches with each sample; needs BRBE or LBR
    #[arg(short = 'b', long)]
    pub branch_any: bool,
    /// As -b, but only these kinds of branch, such as any,u or any_call,any_ret
    #[arg(short = 'j', long, value_name = "FILTER", value_parser = parse_branch_filter)]
    #[arg(conflicts_with = "branch_any")]
    pub branch_filter: Option<u64>,
}

/// How call stacks are recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallGraph {
    FramePointer,
    /// Copy this many bytes of the user stack.
    Dwarf(u32),
}

impl SamplingOptions {
    /// Whether any sampling flag was given.
    pub fn requested(&self) -> bool {
        *self != Self::default()
    }

    /// Returns the `branch_sample_type` that `-b` or `-j` chose.
    pub fn branches(&self) -> Option<u64> {
        self.branch_filter.or(self.branch_any.then_some(ANY_BRANCH))
    }

    /// Whether any event is one of Arm SPE.
    pub fn uses_spe(&self) -> bool {
        self.events.iter().any(|list| list.contains(SPE_PMU))
    }

    /// Returns the method that `-g` or `--call-graph` chose.
    pub fn stack_method(&self) -> Option<CallGraph> {
        self.call_graph.or(self.stacks.then_some(CallGraph::FramePointer))
    }
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let interval = text.parse().map(Duration::from_millis).or_else(|_| parse_duration(text));
    interval
        .ok()
        .filter(|time| time.as_millis() > 0)
        .ok_or("expected 1 ms or more, such as 100 or 2s")
}

fn parse_repeat(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|runs| (1..=10_000).contains(runs)).ok_or("expected 1 to 10000")
}

/// Reads `-F`, where `max` is the most that the kernel allows.
pub fn parse_frequency(text: &str) -> Result<u64, &'static str> {
    if text == "max" { Ok(u64::MAX) } else { parse_period(text) }
}

/// Reads `-c`.
pub fn parse_period(text: &str) -> Result<u64, &'static str> {
    let period = text.parse().ok().filter(|period| (1..1 << 63).contains(period));
    period.ok_or("expected a whole number above zero")
}

fn parse_branch_filter(text: &str) -> Result<u64, &'static str> {
    // These are perf's names for the bits of `branch_sample_type`. Bit 11 gives call stacks instead.
    const NAMES: &str = "u k hv any any_call any_ret ind_call abort_tx in_tx no_tx cond , ind_jmp \
        call no_flags no_cycles save_type";
    const KINDS: u64 = 0b11_0111_1111_1000;
    let add = |bits: u64, name: &str| Some(bits | 1 << NAMES.split(' ').position(|it| it == name)?);
    let bits = text.split(',').try_fold(0, add).ok_or(
        "expected some of any, any_call, any_ret, ind_call, call, cond, ind_jmp, u, k and hv, with commas",
    )?;
    Ok(if bits & KINDS == 0 { bits | ANY_BRANCH } else { bits })
}

fn parse_call_graph(text: &str) -> Result<CallGraph, &'static str> {
    // A sample's length must fit 16 bits.
    const MOST: u64 = 65_528;
    match text {
        "fp" => Ok(CallGraph::FramePointer),
        "dwarf" => Ok(CallGraph::Dwarf(8192)),
        _ => (text.strip_prefix("dwarf,").and_then(|size| parse_size(size).ok()))
            .filter(|&size| size <= 64 << 10)
            .map(|size| CallGraph::Dwarf(size.next_multiple_of(8).min(MOST) as u32))
            .ok_or("expected fp, dwarf, or dwarf,SIZE with a size of up to 64K"),
    }
}
