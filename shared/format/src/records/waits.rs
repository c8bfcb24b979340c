//! Why threads left their CPUs, and what brought them back.

use serde::{Deserialize, Serialize};

use crate::capture::Record;

/// Marks the [`Switch`](super::Switch) with this time and CPU as one whose thread could have run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Preemption {
    pub time: u64,
    pub cpu: u32,
}

/// A blocked thread becomes able to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wakeup {
    pub time: u64,
    pub tid: u32,
    /// The thread that woke it, or `None` if an interrupt did, such as a timer's.
    pub waker: Option<u32>,
}

/// The register that holds the number of a system call, as a thread leaves its CPU. The value means
/// nothing unless the thread is in a system call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SystemCall {
    pub time: u64,
    pub tid: u32,
    pub number: u32,
    /// AArch64 and AArch32 programs number their system calls differently.
    pub is_64_bit: bool,
}

/// A batch of facts about context switches, in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitCauses {
    /// Whether the kernel marks preemptions, so that every other switch out is a thread that blocks.
    pub marks_preemptions: bool,
    /// When the recording of switches stopped. It is 0 in every batch but the last.
    pub stopped: u64,
    pub preemptions: Vec<Preemption>,
    pub wakeups: Vec<Wakeup>,
    pub system_calls: Vec<SystemCall>,
}

impl Record for WaitCauses {
    const KIND: u16 = 33;
}
