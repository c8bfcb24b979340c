//! What the host can ask of an agent.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{capture::Record, records::WorkloadEnd};

/// The lowest kind of a job.
pub const FIRST_JOB: u16 = 0x8100;
/// The most bytes of a file that one job moves.
pub const FILE_PART: usize = 2 << 20;

/// A request from the host.
pub trait Job: Record {
    /// What the agent may send in a [`Progress`](super::Progress).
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
    16: ReadFile => (), u64;
    17: WriteFile => (), ();
    18: Execute => (), WorkloadEnd;
}

/// Asks for part of a regular file. The result is the file's size, and the part follows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadFile {
    pub path: String,
    pub offset: u64,
}

/// Part of a file, which follows the record. The file takes its name with the last part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteFile {
    pub path: String,
    pub offset: u64,
    pub last: bool,
    pub executable: bool,
}

/// Runs a command without measuring it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Execute {
    pub command: Vec<String>,
}
