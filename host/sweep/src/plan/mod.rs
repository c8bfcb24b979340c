//! The plan of a sweep. `docs/sweeps.md` lists its keys.

mod fields;
mod job;
mod read;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use coretrail_device::DeviceAddress;
use coretrail_format::Failure;
use coretrail_protocol::control::Frequency;
use serde::{Deserialize, Serialize};

pub(crate) use job::Measurement;

const MAX_PLAN_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct SweepPlan {
    /// The serial `*` stands for every device of an adb server.
    pub devices: Vec<DeviceAddress>,
    pub root: bool,
    /// How often a run is tried again after its device was lost.
    pub(crate) retries: u32,
    /// How long a device that was lost is waited for.
    pub(crate) reconnect: Duration,
    pub(crate) cooldown: Option<Cooldown>,
    /// For each device.
    pub(crate) stage: Stage,
    pub(crate) workloads: Vec<Workload>,
}

/// What is done before and after a series of runs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stage {
    pub push: Vec<Push>,
    pub setup: Option<Vec<String>>,
    pub teardown: Option<Vec<String>>,
    /// For each command, measured or not.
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
pub(crate) struct Workload {
    pub name: String,
    pub command: Vec<String>,
    pub mode: Mode,
    /// More flags of `stat` or `record`.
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
    /// Empty if the workload has only `events`.
    pub name: String,
    pub events: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Stat,
    Sample,
    Trace,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stat => "stat",
            Self::Sample => "sample",
            Self::Trace => "trace",
        }
    }
}

impl SweepPlan {
    /// Reads and checks the plan at `path`, and the files that it pushes. It needs no device.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_PLAN_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|error| Failure::file("read", path, &error))?;
        if bytes.len() as u64 > MAX_PLAN_BYTES {
            let cause = format!("{} is larger than 4 MiB, which no plan is", path.display());
            return Err(Failure::new(cause, "name the plan's TOML file"));
        }
        Self::parse(&bytes, path)
    }

    /// `path` is for messages, and where relative paths start from.
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self, Failure> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let plan = match is_malformed {
            true => Err(fields::Mistake {
                at: text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0),
                cause: "this is not UTF-8 text".into(),
                remedy: "save the plan as UTF-8".into(),
            }),
            false => read::plan(&text, path.parent().unwrap_or(path)),
        };
        plan.map_err(|mistake| {
            let before = &text.as_bytes()[..mistake.at.min(text.len())];
            let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
            let cause = format!("{}, line {line}: {}", path.display(), mistake.cause);
            Failure::new(cause, mistake.remedy)
        })
    }
}

/// As results name it: `min`, `max`, or a number of kHz.
pub(crate) fn frequency_name(frequency: Option<Frequency>) -> String {
    match frequency {
        None => String::new(),
        Some(Frequency::Lowest) => "min".into(),
        Some(Frequency::Highest) => "max".into(),
        Some(Frequency::Khz(khz)) => format!("{khz}kHz"),
    }
}
