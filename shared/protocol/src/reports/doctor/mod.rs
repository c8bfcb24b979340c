//! The result of `doctor`.

mod print;
mod topology;

use serde::{Deserialize, Serialize};

use crate::Outcome;

/// What a device has, and what it can record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DoctorReport {
    pub model: String,
    pub kernel: String,
    pub machine: String,
    pub can_sample: bool,
    pub can_trace: bool,
    pub clusters: Vec<Cluster>,
    pub pmus: Vec<Pmu>,
    pub trace_units: Vec<UnitReport>,
    pub sinks: Vec<SinkReport>,
    pub checks: Vec<Check>,
}

/// A group of CPUs that perform alike.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub name: String,
    pub cpus: Vec<u32>,
    pub offline: Vec<u32>,
    pub core: String,
    pub max_khz: Option<u64>,
}

/// A PMU that the kernel lists in sysfs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pmu {
    pub name: String,
    /// The CPUs that it serves. The list is empty if it serves all of them.
    pub cpus: Vec<u32>,
}

/// A CPU's trace unit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnitReport {
    pub cpu: u32,
    pub name: String,
    pub architecture: String,
    pub fused_off: bool,
    pub features: Vec<String>,
    pub address_ranges: Option<u64>,
    pub speculation_depth: u64,
    /// For each sink that it reaches, the devices on the way, the sink last.
    pub paths: Vec<Vec<String>>,
}

/// A trace sink.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SinkReport {
    pub name: String,
    /// `trbe`, `etr` or `on-chip`.
    pub kind: String,
    pub bytes: Option<u64>,
}

/// The result of one [`Check`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    /// Something is limited, but a recording can be made.
    Warning,
    Failed,
}

/// One thing that `doctor` has examined.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub status: CheckStatus,
    pub message: String,
    /// What the user can do. It is present unless the status is `ok`.
    pub fix: Option<String>,
}

impl DoctorReport {
    /// Says whether the device can record. With `needs_trace`, which is `--etm`, it must be able to
    /// trace.
    pub fn outcome(&self, needs_trace: bool) -> Outcome {
        let can_record = self.can_trace || self.can_sample && !needs_trace;
        let refuses_app =
            self.checks.iter().any(|it| it.name == "app" && it.status == CheckStatus::Failed);
        if can_record && !refuses_app { Outcome::Done } else { Outcome::Failed }
    }
}
