//! Maps, threads and context switches. They come in batches, in any order. Whatever existed before
//! the recording began has time 0.

use serde::{Deserialize, Serialize};

use crate::capture::Record;

/// The `pid` of the kernel's own maps, as in perf.
pub const KERNEL_PID: u32 = u32::MAX;

/// An executable mapping.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Map {
    pub time: u64,
    pub pid: u32,
    pub start: u64,
    pub len: u64,
    pub file_offset: u64,
    /// The [`Image`](super::Image) with this `id`.
    pub image: u32,
}

/// A new thread; a new process if `pid` differs from `parent_pid`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fork {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub parent_pid: u32,
    pub parent_tid: u32,
}

/// A thread's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comm {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    /// Set by `exec`, which empties the address space.
    pub exec: bool,
}

/// The end of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadExit {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
}

/// A thread that gets or leaves a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub time: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub out: bool,
}

/// A batch of changes to the maps and threads of the observed processes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sideband {
    pub maps: Vec<Map>,
    pub forks: Vec<Fork>,
    pub comms: Vec<Comm>,
    pub exits: Vec<ThreadExit>,
    pub switches: Vec<Switch>,
    /// Side-band records that the kernel dropped since the last batch.
    pub lost: u64,
}

impl Record for Sideband {
    const KIND: u16 = 32;
}

/// A thread enters the system call `mmap`. Trace shows the same call, so this dates a point in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MapCall {
    pub time: u64,
    pub cpu: u32,
    pub tid: u32,
    /// The address to which the call returns.
    pub address: u64,
}

/// A batch of calls of `mmap`, in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MapCalls {
    pub calls: Vec<MapCall>,
}

impl Record for MapCalls {
    const KIND: u16 = 34;
}
