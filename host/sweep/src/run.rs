//! The result of one run, as the sweep's folder stores it. These types are part of the folder's
//! format: a field may be added if it has a default, but no existing field may change.

use std::fmt;

use coretrail_format::{Finding, FindingCode};
use coretrail_recording::Completeness;
use serde::{Deserialize, Serialize};

use crate::plan::MeasureMode;

/// Identifies a run by its position in the matrix. An axis that the plan does not use is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunKey {
    /// The address of the device.
    pub device: String,
    /// The name of the workload.
    pub workload: String,
    /// The cluster or the CPUs that the command is pinned to.
    pub pin: String,
    /// The CPU frequency that is held: `min`, `max` or a number of kHz.
    pub frequency: String,
    /// The name of the event set.
    pub event_set: String,
    /// The number of the repeat, counted from 1.
    pub repeat: u32,
}

/// Hashes with FNV-1a. Unlike the standard library's hashes, its results never change between
/// releases.
pub(crate) fn stable_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let bytes = parts.into_iter().flat_map(|part| part.bytes().chain([0xff]));
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.fold(0xcbf2_9ce4_8422_2325, step))
}

impl RunKey {
    /// The names of the [`axes`](Self::axes).
    pub const AXES: [&str; 5] = ["device", "workload", "pin", "frequency", "event_set"];

    /// Returns all fields of the key except the repeat.
    pub fn axes(&self) -> [&str; 5] {
        [&self.device, &self.workload, &self.pin, &self.frequency, &self.event_set]
    }

    /// Returns the name of the run's files without an extension. It is readable, unique, and valid
    /// on every file system.
    pub fn id(&self) -> String {
        let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let name: String = self.workload.chars().take(32).map(safe).collect();
        format!("{name}-{}-{}", stable_hash(self.axes()), self.repeat)
    }

    /// Returns the workload and the axes in use, such as `bench pin=big frequency=max`.
    pub fn setting(&self) -> String {
        let axes =
            [("pin", &self.pin), ("frequency", &self.frequency), ("events", &self.event_set)];
        let used = axes.into_iter().filter(|(_, value)| !value.is_empty());
        used.fold(self.workload.clone(), |text, (axis, value)| format!("{text} {axis}={value}"))
    }

    /// Returns the key that all repeats of this run share, in which the repeat is 0.
    pub(crate) fn cell(&self) -> Self {
        Self { repeat: 0, ..self.clone() }
    }
}

/// How a run ended. The statuses up to `Empty` are those of [finished](Self::is_finished) runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunStatus {
    /// The command succeeded, and something was measured.
    Ok,
    /// The command exited with an error.
    Failed,
    /// The command was killed by a signal.
    Crashed,
    /// The command was still running at its time limit.
    Timeout,
    /// Nothing was counted or recorded.
    Empty,
    /// The agent could not do what was asked.
    Error,
    /// Pushing a file or running a set-up command failed.
    SetupFailed,
    /// The device did not cool down in time.
    TooHot,
    /// The device could not be reached.
    Unreachable,
    /// The link or the agent died during the run.
    Lost,
    /// The device rebooted during the run.
    Rebooted,
    /// The run has not been made yet. An unknown status from a later release is also read as this.
    #[default]
    #[serde(other)]
    NotRun,
}

impl RunStatus {
    /// Returns the code of the finding that reports runs with this status. Runs that are `ok` have
    /// none.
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

    /// Returns whether the command was really run and gave its own outcome. Such a run is not
    /// repeated automatically, because that would hide a result.
    pub fn is_finished(self) -> bool {
        self <= Self::Empty
    }

    /// Returns the name that the result files use.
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

/// The result of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SweepRun {
    /// The run's position in the matrix.
    #[serde(flatten)]
    pub key: RunKey,
    /// The fingerprint of the definition with which the run was made.
    pub fingerprint: String,
    /// Whether the run counted, sampled or traced.
    pub mode: MeasureMode,
    /// How the run ended.
    pub status: RunStatus,
    /// Why the status is not `ok`.
    pub reason: String,
    /// What the user can do about that reason.
    pub fix: String,
    /// How earlier attempts at this run ended.
    pub earlier_attempts: Vec<RunStatus>,
    /// When the run started, in milliseconds since 1970 on the host's clock.
    pub started_ms: Option<u64>,
    /// How long the command ran. It is measured only in `stat` mode.
    pub elapsed_ns: Option<u64>,
    /// The device's model.
    pub model: String,
    /// The device's kernel release.
    pub kernel: String,
    /// The CPU frequency just after the run.
    pub frequency_khz: Option<u64>,
    /// The temperature before the run, in degrees Celsius.
    pub temperature_c: Option<f64>,
    /// The temperature after the run, in degrees Celsius.
    pub end_temperature_c: Option<f64>,
    /// The value of each event.
    pub counters: Vec<CounterValue>,
    /// The problems that were noticed during the run.
    pub findings: Vec<Finding>,
    /// The path of the run's capture, relative to the folder.
    pub capture: Option<String>,
    /// The path of the command's output, relative to the folder.
    pub log: Option<String>,
}

impl SweepRun {
    /// Returns the code of a finding that says that the run's values may cover only a part of it.
    pub(crate) fn incompleteness(&self) -> Option<&FindingCode> {
        self.findings.iter().map(|finding| &finding.code).find(|code| match self.mode {
            MeasureMode::Trace => Completeness::after(code) != Completeness::Complete,
            MeasureMode::Stat | MeasureMode::Sample => code.omits_samples(),
        })
    }
}

/// The value of one event in one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterValue {
    pub event: String,
    /// This is `None` if the event was not counted, and in every run that is not `ok`.
    pub value: Option<u64>,
}
