//! Trace units, their bytes, and what was lost of them.

use serde::{Deserialize, Serialize};

use crate::capture::Record;

/// A CPU's trace unit. It precedes that CPU's trace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceUnit {
    pub cpu: u32,
    pub sink: String,
    /// The trace ID, which is unique within the sink. A [`TraceId`] record overrides it.
    pub trace_id: u8,
    /// By Arm's upper-case names: TRCCONFIGR, TRCIDR0, TRCIDR1, TRCIDR2, TRCIDR8 and TRCDEVARCH,
    /// or ETMCR, ETMIDR and ETMCCER. The configuration is the one in force, not the one requested.
    pub registers: Vec<(String, u64)>,
    /// Whether the unit was set to trace the kernel, and user code.
    pub traces_kernel: bool,
    pub traces_user: bool,
}

impl Record for TraceUnit {
    const KIND: u16 = 16;
}

/// The ID that the kernel gave a CPU's trace. It holds for the chunks that follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceId {
    pub cpu: u32,
    pub trace_id: u8,
}

impl Record for TraceId {
    const KIND: u16 = 17;
}

/// Trace bytes, which follow the record. A chunk is one AUX record or one read of a sink, and is
/// decoded from a fresh state. A long one takes several frames.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceData {
    pub sink: String,
    /// For unformatted data, its CPU. `None` for formatter frames, which hold trace IDs.
    pub raw_cpu: Option<u32>,
    /// Where these bytes lie in their chunk; 0 starts a new one.
    pub offset: u64,
    /// The length of the whole chunk.
    pub chunk_len: u64,
    /// When the sink was emptied. Nothing in the chunk is later.
    pub time: u64,
    /// The one thread that the chunk can hold, if that is known.
    pub tid: Option<u32>,
    /// Trace just before this chunk was lost or overwritten.
    pub follows_loss: bool,
}

impl Record for TraceData {
    const KIND: u16 = 18;
}

/// Why trace was lost. It is a number rather than an enum, so that a later agent can add reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LossReason(pub u16);

impl LossReason {
    /// The sink filled up, and overwrote its oldest trace.
    pub const WRAP: Self = Self(1);
    /// The trace unit's FIFO overflowed. Only the trace itself shows this.
    pub const OVERFLOW: Self = Self(2);
    /// The AUX ring had no room for the trace.
    pub const FULL_RING: Self = Self(3);
    /// The agent dropped trace because the link or the disk was too slow, and the spool was full.
    pub const SLOW_LINK: Self = Self(4);
    /// The target ran on while tracing was paused to empty a sink.
    pub const FLUSH_PAUSE: Self = Self(5);
    /// The target ran on a CPU that has no sink.
    pub const NO_SINK: Self = Self(6);
    /// The driver refused to start tracing.
    pub const START_FAILED: Self = Self(7);
    /// A CPU came online, and had no event.
    pub const CPU_HOTPLUG: Self = Self(8);
    /// Later trace overwrote it, as is intended in a snapshot.
    pub const SNAPSHOT: Self = Self(9);
    /// The driver may have left a shared sink stopped, because one CPU started while another
    /// emptied it. The loss is possible, but not certain.
    pub const SINK_STOPPED: Self = Self(10);
    /// The driver did leave a shared sink stopped, because it returned its old content again.
    pub const SINK_STALE: Self = Self(11);
    /// A TRBE reached the end of its ring, and collected nothing until its interrupt was served.
    pub const RING_END: Self = Self(12);

    /// The stable name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::WRAP => "wrap",
            Self::OVERFLOW => "overflow",
            Self::FULL_RING => "full-ring",
            Self::SLOW_LINK => "slow-link",
            Self::FLUSH_PAUSE => "flush-pause",
            Self::NO_SINK => "no-sink",
            Self::START_FAILED => "start-failed",
            Self::CPU_HOTPLUG => "cpu-hotplug",
            Self::SNAPSHOT => "snapshot",
            Self::SINK_STOPPED => "sink-stopped",
            Self::SINK_STALE => "sink-stale",
            Self::RING_END => "ring-end",
            _ => "other",
        }
    }
}

/// Trace that never reached the capture. It lies between the sink's chunks before and after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceLoss {
    pub reason: LossReason,
    /// The sink's name. It is empty for CPUs that have no sink.
    pub sink: String,
    /// The CPUs whose trace may be missing.
    pub cpus: Vec<u32>,
    pub bytes: Option<u64>,
    pub nanoseconds: Option<u64>,
    pub time: u64,
}

impl Record for TraceLoss {
    const KIND: u16 = 19;
}

/// Converts trace timestamps to the perf clock. Present only if every unit counts on that clock.
/// The fields are those of `perf_event_mmap_page`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceClock {
    pub time_zero: u64,
    pub time_mult: u32,
    pub time_shift: u16,
    /// 0, with a full mask, unless `cap_user_time_short` is set.
    pub time_cycles: u64,
    pub time_mask: u64,
}

impl Record for TraceClock {
    const KIND: u16 = 20;
}

impl TraceClock {
    /// Converts a trace timestamp to nanoseconds on the perf clock.
    pub fn nanoseconds(&self, timestamp: u64) -> u64 {
        let since = timestamp.wrapping_sub(self.time_cycles) & self.time_mask;
        let scaled = u128::from(self.time_cycles.wrapping_add(since)) * u128::from(self.time_mult);
        self.time_zero.wrapping_add(scaled.checked_shr(self.time_shift.into()).unwrap_or(0) as u64)
    }
}

/// What the user asked for, so that reports can use the same words, and give advice that applies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceRequest {
    /// The flags that were given and that findings could otherwise advise, such as `--stall`.
    pub flags: Vec<String>,
    /// The value of `--trigger`, as the user typed it.
    pub trigger: Option<String>,
}

impl Record for TraceRequest {
    const KIND: u16 = 23;
}

/// From this time on, the trace is of whole CPUs, although the target is a command or some
/// processes. The trace of threads that the side-band does not know is not a part of the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceWidened {
    pub time: u64,
}

impl Record for TraceWidened {
    const KIND: u16 = 22;
}

/// A thread reached the code that `--trigger` names, which ended the snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Triggered {
    /// As the agent was given it.
    pub code: String,
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
}

impl Record for Triggered {
    const KIND: u16 = 21;
}

/// What a trigger with `--slower-than` measured. It is written whether or not the trigger fired.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriggerTiming {
    /// The probed code, as the agent was given it.
    pub code: String,
    /// The trigger fires when a call takes longer than this many nanoseconds.
    pub limit: u64,
    /// The number of calls that were timed.
    pub calls: u64,
    /// The duration of the call that fired the trigger, or else of the longest call.
    pub longest: u64,
}

impl Record for TriggerTiming {
    const KIND: u16 = 24;
}
