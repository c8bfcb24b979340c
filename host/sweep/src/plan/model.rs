//! What a plan says, once it has been read and checked.

use std::{path::PathBuf, time::Duration};

use coretrail_device::DeviceAddress;
use coretrail_protocol::control::Frequency;
use serde::{Deserialize, Serialize};

/// A checked plan: which workloads to measure, with which settings, on which devices.
#[derive(Clone, Debug, PartialEq)]
pub struct SweepPlan {
    /// The devices. The serial `*` stands for every device of an adb server.
    pub devices: Vec<DeviceAddress>,
    /// Whether the agents run as root.
    pub root: bool,
    /// How often a run is tried again after the link to its device was lost.
    pub(crate) retries: u32,
    /// How long to wait for a device after its link was lost.
    pub(crate) reconnect: Duration,
    pub(crate) cooldown: Option<Cooldown>,
    /// What is done on each device before its first run and after its last.
    pub(crate) stage: Stage,
    pub(crate) workloads: Vec<PlanWorkload>,
}

/// What is done before and after a series of runs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stage {
    pub push: Vec<Push>,
    /// The device's paths of the pushed folders that hold no file.
    pub empty_folders: Vec<String>,
    pub setup: Option<Vec<String>>,
    pub teardown: Option<Vec<String>>,
    /// The time limit of each command, whether it is measured or not.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Push {
    pub from: PathBuf,
    pub to: String,
    pub checksum: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cooldown {
    pub millicelsius: i64,
    pub zone: Option<String>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PlanWorkload {
    pub name: String,
    pub command: Vec<String>,
    pub mode: MeasureMode,
    /// Additional flags for `stat` or `record`, including those that `env`, `cwd` and `stdin` stand
    /// for.
    pub flags: Vec<String>,
    pub pins: Vec<Option<String>>,
    pub frequencies: Vec<Option<Frequency>>,
    pub event_sets: Vec<EventSet>,
    pub repeats: u32,
    pub warmup: u32,
    pub stage: Stage,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct EventSet {
    /// The name is empty if the workload has `events` instead of `event_sets`.
    pub name: String,
    pub events: Vec<String>,
}

/// How a workload is measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MeasureMode {
    #[default]
    Stat,
    Sample,
    Trace,
}

impl MeasureMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stat => "stat",
            Self::Sample => "sample",
            Self::Trace => "trace",
        }
    }
}

/// Returns the name of a frequency in the results: `min`, `max`, or a number of kHz.
pub(crate) fn frequency_name(frequency: Option<Frequency>) -> String {
    match frequency {
        None => String::new(),
        Some(Frequency::Lowest) => "min".into(),
        Some(Frequency::Highest) => "max".into(),
        Some(Frequency::Khz(khz)) => format!("{khz}kHz"),
    }
}
