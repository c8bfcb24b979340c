//! One run, as the sweep's folder keeps it. These types are part of that format: fields may be
//! added, with a default, and none may change.

use std::fmt;

use coretrail_format::{Finding, FindingCode};
use serde::{Deserialize, Serialize};

use crate::plan::Mode;

/// A run's place in the matrix. An axis that the plan does not use is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunKey {
    pub device: String,
    pub workload: String,
    pub pin: String,
    pub frequency: String,
    pub event_set: String,
    /// From 1.
    pub repeat: u32,
}

/// FNV-1a, which unlike the standard library's hashes never changes.
pub(crate) fn stable_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let bytes = parts.into_iter().flat_map(|part| part.bytes().chain([0xff]));
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.fold(0xcbf2_9ce4_8422_2325, step))
}

impl RunKey {
    /// The names of the [`axes`](Self::axes).
    pub const AXES: [&str; 5] = ["device", "workload", "pin", "frequency", "event_set"];

    /// All but the repeat.
    pub fn axes(&self) -> [&str; 5] {
        [&self.device, &self.workload, &self.pin, &self.frequency, &self.event_set]
    }

    /// The stem of the run's files: readable, unique, and safe on every file system.
    pub fn id(&self) -> String {
        let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let name: String = self.workload.chars().take(32).map(safe).collect();
        format!("{name}-{}-{}", stable_hash(self.axes()), self.repeat)
    }

    /// The workload and the axes in use, such as `bench pin=big frequency=max`.
    pub fn setting(&self) -> String {
        let axes =
            [("pin", &self.pin), ("frequency", &self.frequency), ("events", &self.event_set)];
        let used = axes.into_iter().filter(|(_, value)| !value.is_empty());
        used.fold(self.workload.clone(), |text, (axis, value)| format!("{text} {axis}={value}"))
    }

    /// What all repeats of this run share.
    pub(crate) fn cell(&self) -> Self {
        Self { repeat: 0, ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunStatus {
    Ok,
    /// The command exited with an error.
    Failed,
    /// The command was killed by a signal.
    Crashed,
    Timeout,
    /// Nothing was counted or recorded.
    Empty,
    /// The agent could not do what was asked.
    Error,
    SetupFailed,
    TooHot,
    Unreachable,
    /// The link or the agent died during the run.
    Lost,
    Rebooted,
    /// Also what a status of a later release reads as.
    #[default]
    #[serde(other)]
    NotRun,
}

impl RunStatus {
    /// The code of the finding that reports runs with this status. Runs that are `ok` have none.
    pub(crate) fn finding_code(self) -> Option<FindingCode> {
        Some(match self {
            Self::Ok => return None,
            Self::Failed => FindingCode::RunFailed,
            Self::Crashed => FindingCode::RunCrashed,
            Self::Timeout => FindingCode::RunTimeout,
            Self::Empty => FindingCode::RunEmpty,
            Self::Error => FindingCode::RunError,
            Self::SetupFailed => FindingCode::RunSetupFailed,
            Self::TooHot => FindingCode::RunTooHot,
            Self::Unreachable => FindingCode::RunUnreachable,
            Self::Lost => FindingCode::RunLost,
            Self::Rebooted => FindingCode::RunRebooted,
            Self::NotRun => FindingCode::RunNotRun,
        })
    }

    /// Whether the command had its chance. Running such a run again would hide a result.
    pub fn is_finished(self) -> bool {
        self <= Self::Empty
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Crashed => "crashed",
            Self::Timeout => "timeout",
            Self::Empty => "empty",
            Self::Error => "error",
            Self::SetupFailed => "setup-failed",
            Self::TooHot => "too-hot",
            Self::Unreachable => "unreachable",
            Self::Lost => "lost",
            Self::Rebooted => "rebooted",
            Self::NotRun => "not-run",
        }
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SweepRun {
    #[serde(flatten)]
    pub key: RunKey,
    /// Of the definition under which it was made.
    pub fingerprint: String,
    pub mode: Mode,
    pub status: RunStatus,
    /// Why the status is not `ok`, and what to do about it.
    pub reason: String,
    pub fix: String,
    /// How earlier attempts at this run ended.
    pub earlier_attempts: Vec<RunStatus>,
    /// In milliseconds since 1970, on the host's clock.
    pub started_ms: Option<u64>,
    pub elapsed_ns: Option<u64>,
    pub model: String,
    pub kernel: String,
    /// When the run had ended.
    pub frequency_khz: Option<u64>,
    /// Before the run, and after it.
    pub temperature_c: Option<f64>,
    pub end_temperature_c: Option<f64>,
    pub counters: Vec<Counter>,
    pub findings: Vec<Finding>,
    /// Paths within the folder.
    pub capture: Option<String>,
    pub log: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub event: String,
    /// `None` if it was not counted, and in every run that is not `ok`.
    pub value: Option<u64>,
}
