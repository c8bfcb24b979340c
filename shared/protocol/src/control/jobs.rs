//! What the host can ask of an agent.

use coretrail_format::{capture::Record, records::WorkloadEnd};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    options::{
        counting::{ListOptions, StatOptions},
        record::RecordOptions,
    },
    reports::{
        list::ListReport,
        stat::{StatProgress, StatReport},
    },
};

/// The lowest kind of a job.
pub const FIRST_JOB: u16 = 0x8100;
/// The most bytes of a file that one job moves.
pub const FILE_PART: usize = 2 << 20;

/// A request from the host.
pub trait Job: Record {
    /// What the agent may send in a [`JobProgress`](super::JobProgress).
    type Progress: Serialize + DeserializeOwned;
    /// What its [`Reply`](super::Reply) holds.
    type Result: Serialize + DeserializeOwned;
}

macro_rules! jobs {
    ($($number:literal: $job:ty => $progress:ty, $result:ty;)*) => {$(
        impl Record for $job {
            const KIND: u16 = FIRST_JOB + $number;
        }

        impl Job for $job {
            type Progress = $progress;
            type Result = $result;
        }
    )*};
}

jobs! {
    0: RecordOptions => (), ();
    1: StatOptions => StatProgress, StatReport;
    2: ListOptions => (), ListReport;
    3: crate::options::doctor::DoctorOptions => (), crate::reports::doctor::DoctorReport;
    16: ReadFile => (), u64;
    17: WriteFile => (), ();
    18: Execute => (), WorkloadEnd;
    19: Observe => (), Conditions;
    20: HoldFrequency => (), ();
    21: Locate => (), String;
    22: super::PrepareApp => (), super::AppAccess;
    23: super::LaunchApp => (), ();
    24: super::RecordWithSimpleperf => (), String;
}

/// Asks for part of a regular file. The result is the file's size, and the part follows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadFile {
    pub path: String,
    pub offset: u64,
}

/// Part of a file, which follows the record. The file takes its name with the last part. A path
/// that ends in `/` makes an empty folder instead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteFile {
    pub path: String,
    pub offset: u64,
    pub last: bool,
    pub executable: bool,
}

/// Asks for the path under which the kernel would name a program or library, once it is mapped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Locate {
    /// A path, or a name to search for.
    pub name: String,
    /// A process whose maps are searched first.
    pub pid: Option<u32>,
}

/// Runs a command without measuring it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Execute {
    pub launch: crate::options::target::LaunchOptions,
    pub command: Vec<String>,
}

/// Asks what the device is, and how fast and how warm it is now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observe {
    /// The CPUs, written as for `--pin`. `None` means all CPUs.
    pub cpus: Option<String>,
    /// The type of one thermal zone. `None` means the CPUs' zones, or all zones if there are none.
    pub zone: Option<String>,
}

/// The answer to [`Observe`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conditions {
    pub model: String,
    pub kernel: String,
    /// An ID that changes with each boot.
    pub boot_id: String,
    pub is_root: bool,
    /// The current frequency of the fastest of the CPUs.
    pub khz: Option<u64>,
    /// The temperature of the warmest of the zones.
    pub millicelsius: Option<i64>,
}

/// Holds CPUs at one frequency, until the next such job or the end of the session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HoldFrequency {
    /// The CPUs, written as for `--pin`. `None` means all CPUs.
    pub cpus: Option<String>,
    /// `None` gives the CPUs back to their governors.
    pub frequency: Option<Frequency>,
}

/// A CPU frequency to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Frequency {
    Lowest,
    Highest,
    Khz(u64),
}
