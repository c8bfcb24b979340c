//! The flags of `record`.

use std::time::Duration;

use coretrail_format::Failure;
use serde::{Deserialize, Serialize};

use super::{
    counting::{CallGraph, SamplingOptions},
    target::{TargetOptions, parse_duration, parse_size},
};

/// How much of an app's stack `-g` copies. That of a main thread with 50 frames takes about 18 KiB.
const APP_STACK_BYTES: u32 = 48 << 10;
const APP_FREQUENCY: u64 = 1000;

/// The flags of `record`, except for `-o`, which each program adds for its own file system.
#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
pub struct RecordOptions {
    /// Leave the mapped code out of the capture
    #[arg(long)]
    pub no_embed: bool,
    /// Also record where and for how long threads wait, as the events off-cpu and wall
    #[arg(long)]
    pub off_cpu: bool,
    /// Say how events, sinks and rings were set up
    #[arg(short, long)]
    pub verbose: bool,
    #[command(flatten)]
    pub sampling: SamplingOptions,
    #[command(flatten)]
    pub trace: TraceOptions,
    #[command(flatten)]
    pub spool: SpoolOptions,
    #[command(flatten)]
    pub target: TargetOptions,
    /// A live view reads the capture, and needs the code as it goes.
    #[arg(skip)]
    pub live: bool,
}

/// The flags of `record` that limit what the device keeps while the link is behind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "When the link is behind")]
pub struct SpoolOptions {
    /// Keep up to this much in the device's memory [default: half of what it can spare]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget)]
    pub spool_memory: Option<u64>,
    /// Then keep up to this much in a file, or 0 for none [default: half of the free space]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget)]
    pub spool_disk: Option<u64>,
    /// The device's folder for that file [default: /data/local/tmp or /var/tmp]
    #[arg(long, value_name = "DIR")]
    pub spool_dir: Option<String>,
}

fn parse_budget(text: &str) -> Result<u64, &'static str> {
    if text == "0" { Ok(0) } else { parse_size(text) }
}

/// The flags of `record` that control instruction trace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Instruction trace")]
pub struct TraceOptions {
    /// Record CoreSight instruction trace
    #[arg(long)]
    pub etm: bool,
    /// Trace into this sink; repeatable [default: one that each CPU can reach]
    #[arg(long = "sink", value_name = "NAME")]
    pub sinks: Vec<String>,
    /// Trace the kernel as well as user code
    #[arg(long)]
    pub kernel: bool,
    /// Trace the kernel alone
    #[arg(long, conflicts_with = "kernel")]
    pub all_kernel: bool,
    /// Put timestamps in the trace [default: when it goes to several shared sinks]
    #[arg(long)]
    pub timestamps: bool,
    /// Leave timestamps out, even with several sinks
    #[arg(long, conflicts_with = "timestamps")]
    pub no_timestamps: bool,
    /// Put cycle counts in the trace
    #[arg(long)]
    pub cycles: bool,
    /// Report cycles only once this many have passed
    #[arg(long, value_name = "CYCLES", requires = "cycles")]
    pub cycle_threshold: Option<u32>,
    /// Omit the return addresses that a core can predict
    #[arg(long)]
    pub return_stack: bool,
    /// Give the target of direct branches too
    #[arg(long, conflicts_with = "return_stack")]
    pub branch_broadcast: bool,
    /// Trace for WINDOW cycles in every PERIOD windows, such as 5000:100
    #[arg(long, value_name = "WINDOW:PERIOD", value_parser = parse_strobe, conflicts_with = "timestamps")]
    pub strobe: Option<(u32, u32)>,
    /// Trace only `FUNCTION[@IMAGE]`, IMAGE, or 0xOFFSET/0xSIZE@IMAGE; repeatable
    #[arg(long = "filter", value_name = "CODE")]
    pub filters: Vec<String>,
    /// Keep only the latest trace, and save it when the recording ends
    #[arg(long)]
    pub snapshot: bool,
    /// End a --snapshot on reaching `FUNCTION[@IMAGE]` or 0xOFFSET@IMAGE
    #[arg(long, value_name = "CODE", requires = "snapshot")]
    pub trigger: Option<String>,
    /// Let --trigger fire only when a call returns after more than this, such as 5ms
    #[arg(long, value_name = "TIME", requires = "trigger", value_parser = parse_duration)]
    pub slower_than: Option<Duration>,
    /// Hold the command still while a sink is emptied: complete trace, distorted timing
    #[arg(long)]
    pub stall: bool,
    /// Empty the sinks this often [default: as their fill rate needs]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub flush_interval: Option<Duration>,
    /// Each CPU's trace ring, and an ETR's buffer; a power of two [default: up to 32M]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub buffer_size: Option<u64>,
    /// Drive the hardware through sysfs [default: when the cs_etm PMU is unusable]
    #[arg(long)]
    pub sysfs: bool,
    /// Whether the trace is read soon after it is made, so that large rings would not help.
    #[arg(skip)]
    pub is_brief: bool,
    /// The values of `--filter` as the user typed them, if the host has rewritten them.
    #[arg(skip)]
    pub typed_filters: Option<Vec<String>>,
    /// The same for `--trigger`.
    #[arg(skip)]
    pub typed_trigger: Option<String>,
}

fn parse_strobe(text: &str) -> Result<(u32, u32), &'static str> {
    // The trace unit's counters have 16 bits.
    let number = |text: &str| text.parse().ok().filter(|n| (1..=0xffff).contains(n));
    text.split_once(':')
        .and_then(|(window, period)| number(window).zip(number(period)))
        .ok_or("expected two numbers from 1 to 65535, such as 5000:100")
}

impl TraceOptions {
    /// Returns the value of `--trigger` in the user's own words.
    pub fn trigger_as_typed(&self) -> Option<&str> {
        self.typed_trigger.as_deref().or(self.trigger.as_deref())
    }
    /// Whether kernel code is traced.
    pub fn traces_kernel(&self) -> bool {
        self.kernel || self.all_kernel
    }
}

impl RecordOptions {
    /// Returns these options with the flags that they imply. Questions about time need timestamps.
    pub fn with_implied_flags(&self) -> Self {
        let mut options = self.clone();
        let trace = &mut options.trace;
        trace.is_brief |= trace.etm && self.live;
        let may_have_timestamps = trace.etm && !trace.no_timestamps && trace.strobe.is_none();
        trace.timestamps |= may_have_timestamps && (self.off_cpu || trace.slower_than.is_some());
        // Java code keeps no frame pointers, so an app's stacks are copied. That takes a lower rate.
        let sampling = &mut options.sampling;
        let wants_stacks = sampling.stacks || self.off_cpu && !self.trace.etm;
        if self.target.app.is_some() && wants_stacks && sampling.call_graph.is_none() {
            sampling.call_graph = Some(CallGraph::Dwarf(APP_STACK_BYTES));
            sampling.frequency =
                sampling.frequency.or(sampling.period.is_none().then_some(APP_FREQUENCY));
        }
        options
    }

    /// Refuses flags that contradict each other. It needs no device.
    pub fn check(&self) -> Result<(), Failure> {
        self.target.check()?;
        let trace = &self.trace;
        let target = &self.target;
        let refusals = [
            (
                !trace.etm && *trace != TraceOptions::default(),
                "a flag that --help lists under Instruction trace is given without --etm",
                "add --etm",
            ),
            (
                trace.snapshot && (trace.stall || trace.flush_interval.is_some()),
                "--snapshot never empties a sink, so --stall and --flush-interval would do nothing",
                "give only one of them",
            ),
            (
                trace.stall && target.is_cpu_wide() && target.command.is_empty(),
                "--stall cannot hold whole CPUs still",
                "give a command after --, or drop --stall",
            ),
            (
                trace.buffer_size.is_some_and(|size| {
                    !size.is_power_of_two() || !(64 << 10..=1 << 30).contains(&size)
                }),
                "--buffer-size must be a power of two from 64K to 1G",
                "try 4M",
            ),
            (
                trace.cycle_threshold.is_some_and(|cycles| !(1..4096).contains(&cycles)),
                "--cycle-threshold must be from 1 to 4095",
                "try 256",
            ),
            (
                trace.sysfs && (!trace.filters.is_empty() || trace.strobe.is_some()),
                "--filter and --strobe work through the cs_etm PMU, which --sysfs does not use",
                "give only one of them",
            ),
            (
                self.off_cpu && (trace.no_timestamps || trace.strobe.is_some()),
                "--off-cpu needs timestamps in the trace, which --no-timestamps and --strobe leave out",
                "give only one of them",
            ),
            (
                self.off_cpu && target.cpus.is_some(),
                "with -C, a thread that runs on another CPU would seem to wait",
                "observe every CPU with -a, or drop --off-cpu",
            ),
        ];
        match refusals.iter().find(|refusal| refusal.0) {
            Some(&(_, cause, remedy)) => Err(Failure::usage(cause, remedy)),
            None => Ok(()),
        }
    }
}
