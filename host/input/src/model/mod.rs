//! The one model that captures, perf.data files, snapshots and raw dumps are read into.

mod batch;
pub mod counts;
mod filter;
mod metric;
mod samples;
mod trace;

use std::{collections::BTreeMap, sync::Arc};

use coretrail_code::symbols::InlineChain;
use coretrail_code::{bytes::Bytes, images::Images, tasks::Tasks};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::{
    Finding,
    records::{Cpu, Device, Session, WorkloadEnd},
};

pub use batch::{DecodedSamples, EventId, Sample, SampledBranch, StackId};
pub use filter::{Filter, Scope};
pub use metric::Metric;
pub(crate) use samples::UnwindContext;
pub use samples::{EventTotal, SampleSummary, SampledEvent, Samples};
pub use trace::{Buffer, Chunk, ChunkId, ChunkLayout, MemoryDump, SourceId, Trace, TraceSource};

use crate::progress::ProgressFn;

/// The kinds of file that can be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    /// A capture that coretrail recorded.
    Capture,
    /// A perf.data file or folder, from Linux perf or simpleperf.
    PerfData,
    /// A folder in Arm's trace snapshot format.
    Snapshot,
    /// Bare trace bytes, which the user describes with options.
    RawDump,
    /// The sum of other recordings, from a counts file or from several inputs.
    Counts,
}

impl InputKind {
    /// Returns the name that reports use for this kind. It does not change between releases.
    pub fn name(self) -> &'static str {
        match self {
            Self::Capture => "capture",
            Self::PerfData => "perf.data",
            Self::Snapshot => "snapshot",
            Self::RawDump => "raw dump",
            Self::Counts => "counts",
        }
    }

    /// Returns what the user should do when code was not found for this kind of input.
    pub fn remedy_for_missing_code(self) -> &'static str {
        match self {
            Self::Capture => {
                "pass a folder that holds the binaries with --symfs, or record without --no-embed; for the kernel, pass --kallsyms"
            }
            Self::PerfData => {
                "pass a folder that holds the binaries with --symfs, or pull them with --device; for the kernel, pass --vmlinux or --kallsyms"
            }
            Self::Counts => {
                "pass a folder that holds the binaries with --symfs, or merge without --no-embed"
            }
            Self::Snapshot => "add dumps of that memory to the snapshot's core files",
            Self::RawDump => "pass the program that ran with --elf",
        }
    }
}

/// A recording, whatever tool made it.
pub struct Input {
    /// The kind of file that it was read from.
    pub kind: InputKind,
    /// The machine that was recorded. Fields that the input does not give are empty.
    pub device: Device,
    /// What was recorded, and when. Fields that the input does not give are empty.
    pub session: Session,
    /// How the measured command ended.
    pub workload: Option<WorkloadEnd>,
    /// The files and ranges of memory that held code.
    pub images: Images,
    /// The threads and processes, with their mappings.
    pub tasks: Tasks,
    /// The undecoded instruction trace, if any was recorded.
    pub trace: Option<Trace>,
    /// The samples, of which there may be none.
    pub samples: Samples,
    /// The problems that the recorder reported, and those found while reading the input.
    pub findings: Vec<Finding>,
    /// The file itself, if it is a capture.
    pub capture: Option<Bytes>,
    /// Whether results give inlined functions their own frames and counts.
    pub shows_inlined: bool,
    /// The counts, if the input is a sum. Its trace and its samples are then empty.
    pub counts: Option<Arc<counts::MergedCounts>>,
    /// The label of each image in a sum that has several builds of that image's path.
    pub builds: BTreeMap<coretrail_decode::ImageId, String>,
    /// The images that have no build ID, until this machine's files have been offered to them.
    pub(crate) mapped_files: Vec<FileIdentity>,
}

/// What a recording says about a mapped file that has no build ID.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct FileIdentity {
    pub image: ImageId,
    pub inode: Option<u64>,
    pub generation: Option<u32>,
    pub size: Option<u64>,
    /// When it was first mapped, in nanoseconds since the boot.
    pub mapped: Option<u64>,
}

impl Input {
    /// Creates an input without tasks, trace or samples.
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
            shows_inlined: false,
            counts: None,
            builds: BTreeMap::new(),
            mapped_files: Vec::new(),
        }
    }

    /// Reads all samples again, in the order of the file. Copied stacks are unwound on the way.
    pub fn sample_batches<'a>(
        &'a self,
        progress: ProgressFn<'a>,
    ) -> impl Iterator<Item = DecodedSamples> {
        self.samples.read(self.unwind_context(), progress)
    }

    pub(crate) fn unwind_context(&self) -> UnwindContext<'_> {
        UnwindContext { images: &self.images, tasks: &self.tasks, device: &self.device }
    }

    /// Returns the inlined functions that an instruction is in, if results are to show them.
    pub fn inline_chain(&self, image: ImageId, offset: FileOffset) -> Option<InlineChain> {
        self.shows_inlined.then(|| self.images.get(image).lines()?.inline_chain(offset))?
    }

    /// Returns what the input says about the CPU with this number.
    pub fn cpu(&self, cpu: u32) -> Option<&Cpu> {
        self.device.cpus.iter().find(|known| known.cpu == cpu)
    }

    /// Returns the name of a CPU's cluster, if both are known.
    pub fn cluster_of(&self, cpu: Option<u32>) -> Option<&str> {
        Some(self.cpu(cpu?)?.cluster.as_str()).filter(|name| !name.is_empty())
    }
}
