//! The device, what was measured on it, and how that ended.

use serde::{Deserialize, Serialize};

use crate::{Finding, FindingCode, capture::Record};

/// The device on which the capture was recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// The board's or phone's name, else its host name.
    pub model: String,
    /// The kernel's release, as `uname -r` prints it.
    pub kernel: String,
    /// The architecture, as `uname -m` prints it.
    pub machine: String,
    pub agent_version: String,
    pub cpus: Vec<Cpu>,
}

impl Record for Device {
    const KIND: u16 = 1;
}

/// One CPU of a [`Device`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    pub cpu: u32,
    /// `little`, `mid`, `big` and so on.
    pub cluster: String,
    /// The core's name, such as `Cortex-A55`. It is empty if the core is unknown.
    pub core: String,
}

/// What was recorded, and when.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// The measured command; empty if there is none.
    pub command: Vec<String>,
    /// What was observed, for people: `the command`, `process 42`, `CPUs 0-3`.
    pub target: String,
    /// When recording began, in nanoseconds since 1970.
    pub wall_time: u64,
    /// Only the latest trace was kept.
    pub snapshot: bool,
}

impl Record for Session {
    const KIND: u16 = 2;
}

/// The same moment on the capture's clock and on `CLOCK_BOOTTIME`, which system traces use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootClock {
    pub time: u64,
    pub boot_time: u64,
}

impl Record for BootClock {
    const KIND: u16 = 6;
}

/// A finding that the agent made while it recorded.
impl Record for Finding {
    const KIND: u16 = 3;
}

/// How the measured command ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkloadEnd {
    pub pid: u32,
    pub exit_code: Option<i32>,
    /// The name of the signal that ended it, such as `SIGSEGV`.
    pub signal: Option<String>,
    pub core_dumped: bool,
    /// The agent ended the command because the recording was over, which is not a failure.
    pub stopped_by_agent: bool,
}

impl Record for WorkloadEnd {
    const KIND: u16 = 4;
}

impl WorkloadEnd {
    /// Whether the command exited with an error, or was killed by someone other than the agent.
    pub fn failed(&self) -> bool {
        !self.stopped_by_agent && self.exit_code != Some(0)
    }

    /// The finding that marks the result of a command that failed.
    pub fn finding(&self) -> Option<Finding> {
        let fix = "the result covers the run up to that point; fix the command and measure again";
        self.failed().then(|| match (&self.signal, self.exit_code) {
            (None, Some(code)) => Finding::new(
                FindingCode::WorkloadFailed,
                format!("the command exited with {code}"),
                fix,
            ),
            (signal, _) => {
                let signal = signal.as_deref().unwrap_or("a signal");
                let core = if self.core_dumped { "core dumped" } else { "no core dump" };
                let message = format!("the command was killed by {signal} ({core})");
                Finding::new(FindingCode::WorkloadKilled, message, fix)
            }
        })
    }
}

/// A thread of the target received a signal that reports a fault, such as `SIGSEGV` or `SIGABRT`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CrashSignal {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    /// The name of the signal.
    pub signal: String,
    /// Whether the program had a handler for it. If not, the signal ended the process.
    pub is_handled: bool,
}

impl CrashSignal {
    /// The signals that report a program's own fault.
    pub const NAMES: [&str; 7] =
        ["SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS"];
}

impl Record for CrashSignal {
    const KIND: u16 = 5;
}

/// The last record. A capture without it is truncated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub time: u64,
}

impl Record for End {
    const KIND: u16 = 15;
}
