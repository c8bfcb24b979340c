//! The one model that captures, perf.data files, snapshots and raw dumps are read into.

mod batch;
mod filter;
mod metric;
mod samples;
mod trace;

use coretrail_code::{bytes::Bytes, images::Images, tasks::Tasks};
use coretrail_format::{
    Finding,
    records::{Cpu, Device, Session, WorkloadEnd},
};

pub use batch::{DecodedSamples, Sample, SampledBranch, StackId};
pub use filter::{Filter, Scope};
pub use metric::{EventId, Metric};
pub use samples::{EventTotal, SampleSummary, SampledEvent, Samples};
pub use trace::{Buffer, Chunk, ChunkId, ChunkLayout, MemoryDump, SourceId, Trace, TraceSource};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    Capture,
    PerfData,
    Snapshot,
    RawDump,
}

impl InputKind {
    /// The stable name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Capture => "capture",
            Self::PerfData => "perf.data",
            Self::Snapshot => "snapshot",
            Self::RawDump => "raw dump",
        }
    }

    /// The remedy for code that was not found.
    pub fn remedy_for_missing_code(self) -> &'static str {
        match self {
            Self::Capture => {
                "pass a folder that holds the binaries with --symfs, or record without --no-embed; for the kernel, pass --kallsyms"
            }
            Self::PerfData => {
                "pass a folder that holds the binaries with --symfs (/ to trust this host's files without build IDs), or pull them with --device; for the kernel, pass --vmlinux or --kallsyms"
            }
            Self::Snapshot => "add dumps of that memory to the snapshot's core files",
            Self::RawDump => "pass the program that ran with --elf",
        }
    }
}

/// A recording, whatever tool made it.
pub struct Input {
    pub kind: InputKind,
    /// Fields that the input does not give are empty.
    pub device: Device,
    pub session: Session,
    /// How the measured command ended.
    pub workload: Option<WorkloadEnd>,
    pub images: Images,
    pub tasks: Tasks,
    pub trace: Option<Trace>,
    pub samples: Samples,
    /// What the recorder reported, and what reading the input brought up.
    pub findings: Vec<Finding>,
    /// The file itself, if it is a capture.
    pub capture: Option<Bytes>,
}

impl Input {
    pub fn new(kind: InputKind, images: Images) -> Self {
        Self {
            kind,
            device: Device::default(),
            session: Session::default(),
            workload: None,
            images,
            tasks: Tasks::default(),
            trace: None,
            samples: Samples::default(),
            findings: Vec::new(),
            capture: None,
        }
    }

    pub fn cpu(&self, cpu: u32) -> Option<&Cpu> {
        self.device.cpus.iter().find(|known| known.cpu == cpu)
    }

    pub fn cluster_of(&self, cpu: Option<u32>) -> Option<&str> {
        Some(self.cpu(cpu?)?.cluster.as_str()).filter(|name| !name.is_empty())
    }
}
