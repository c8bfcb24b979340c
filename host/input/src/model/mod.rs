//! The one model that captures, perf.data files, snapshots and raw dumps are read into.

mod batch;
pub mod counts;
mod filter;
mod metric;
mod samples;
mod trace;
mod waiting;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use coretrail_code::symbols::InlineChain;
use coretrail_code::{bytes::Bytes, images::Images, tasks::Tasks, unwind::Unwinder};
use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::{
    Finding,
    records::{BootClock, Cpu, CrashSignal, Device, Session, WorkloadEnd},
};

pub use batch::{DecodedSamples, EventId, Operation, Sample, SampledBranch, StackId};
pub use filter::{Filter, Scope};
pub use metric::Metric;
pub(crate) use samples::UnwindContext;
pub use samples::{EventTotal, SampleSummary, SampledEvent, Samples};
pub use trace::{
    Buffer, Chunk, ChunkId, ChunkLayout, MemoryDump, SourceId, TimeBase, Trace, TraceSource,
};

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
    /// How the side-band's clock relates to that of a system trace, if the input says so.
    pub boot_clock: Option<BootClock>,
    /// How the measured command ended.
    pub workload: Option<WorkloadEnd>,
    /// The signals that reported a fault in any thread of the target, as far as they were recorded.
    pub crashes: Vec<CrashSignal>,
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
    /// If results are to count only a part of the recording, its times on the side-band's clock.
    pub window: Option<Range<u64>>,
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
            boot_clock: None,
            workload: None,
            crashes: Vec::new(),
            images,
            tasks: Tasks::default(),
            trace: None,
            samples: Samples::default(),
            findings: Vec::new(),
            capture: None,
            shows_inlined: false,
            window: None,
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
        let batches = self.samples.read(self.unwind_context(), Unwinder::default(), progress);
        let waiting = self.samples.waiting.as_ref();
        let batches = batches.map(move |mut batch| {
            waiting.inspect(|waiting| waiting.extend(self, &mut batch));
            batch
        });
        batches.chain(waiting.map(|waiting| waiting.without_stacks(self)))
    }

    /// Returns the times from the first to the last thing that was recorded, on the side-band's clock.
    pub fn span(&self) -> Range<u64> {
        let threads = self.tasks.threads().flat_map(|(_, it)| [Some(it.since), it.exited]);
        let buffers = self.trace.iter().flat_map(|trace| &trace.buffers);
        let chunks = buffers.flat_map(|buffer| [buffer.chunks.first(), buffer.chunks.last()]);
        let samples = self.samples.summary.times.into_iter().flatten();
        let times = threads.chain(chunks.map(|chunk| chunk?.time)).flatten().chain(samples);
        let times = times.chain(self.tasks.schedule.outermost_times());
        let times: Vec<u64> =
            times.chain(self.tasks.switches_stopped()).filter(|&time| time != 0).collect();
        times.iter().copied().min().unwrap_or(0)..times.into_iter().max().unwrap_or(0)
    }

    /// Returns whether results leave out what happened at `time`.
    pub fn is_outside_window(&self, time: u64) -> bool {
        self.window.as_ref().is_some_and(|window| !window.contains(&time))
    }

    /// Returns the part of `times` that results count. It may be empty.
    pub fn clipped(&self, times: Range<u64>) -> Range<u64> {
        let window = self.window.clone().unwrap_or(0..u64::MAX);
        let start = times.start.max(window.start);
        start..times.end.min(window.end).max(start)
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
