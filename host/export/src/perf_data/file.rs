//! Writes the header, records and feature sections of a perf.data file.
//!
//! No event sets `sample_id_all`, so perf processes the records in the order of the file.

use std::io::{self, Seek, SeekFrom, Write};

use coretrail_code::tasks::Mapping;
use coretrail_decode::Address;
use coretrail_format::records::KERNEL_PID;
use coretrail_input::model::SampledBranch;

const HEADER_LEN: u64 = 104;
/// This is `PERF_ATTR_SIZE_VER3`, the first version of `perf_event_attr` with all the fields used
/// here.
const ATTR_LEN: usize = 96;

const TYPE_HARDWARE: u32 = 0;
const TYPE_SOFTWARE: u32 = 1;
const TYPE_RAW: u32 = 4;
const COUNT_HW_CPU_CYCLES: u64 = 0;
const COUNT_HW_INSTRUCTIONS: u64 = 1;
const COUNT_SW_CPU_CLOCK: u64 = 0;
const COUNT_SW_TASK_CLOCK: u64 = 1;

const RECORD_COMM: u32 = 3;
const RECORD_SAMPLE: u32 = 9;
const RECORD_MMAP2: u32 = 10;
const MISC_KERNEL: u16 = 1;
const MISC_USER: u16 = 2;
const MISC_COMM_EXEC: u16 = 1 << 13;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;

const SAMPLE_IP: u64 = 1;
const SAMPLE_TID: u64 = 1 << 1;
const SAMPLE_TIME: u64 = 1 << 2;
const SAMPLE_CALLCHAIN: u64 = 1 << 5;
const SAMPLE_ID: u64 = 1 << 6;
const SAMPLE_CPU: u64 = 1 << 7;
const SAMPLE_PERIOD: u64 = 1 << 8;
const SAMPLE_BRANCH_STACK: u64 = 1 << 11;
const BRANCH_ANY: u64 = 1 << 3;
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
const CONTEXT_USER: u64 = -512_i64 as u64;

const FEATURE_BUILD_ID: u32 = 2;
const FEATURE_ARCH: u32 = 6;
const FEATURE_EVENT_DESC: u32 = 12;
const FEATURE_BRANCH_STACK: u32 = 15;

/// The largest number of branches in one sample. The size of a record must fit in a `u16`, and this
/// limit and the next two ensure that it does.
pub const MAX_BRANCHES: usize = 1024;
const MAX_FRAMES: usize = 4096;
const MAX_NAME: usize = 4096;

/// Says which of the optional fields the samples have. It is the same for every sample of a file.
#[derive(Clone, Copy, Default)]
pub(super) struct SampleFields {
    pub time: bool,
    pub stack: bool,
    pub branches: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct SampleRecord<'a> {
    pub event: u32,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    pub time: u64,
    pub period: u64,
    /// The kernel's stack frames, and then those of user space. The very first one is the sampled
    /// instruction.
    pub frames: (&'a [Address], &'a [Address]),
    pub branches: &'a [SampledBranch],
}

#[derive(Default)]
struct RecordBuffer(Vec<u8>);

impl RecordBuffer {
    fn u32(&mut self, value: u32) -> &mut Self {
        self.0.extend(value.to_le_bytes());
        self
    }

    fn u64(&mut self, value: u64) -> &mut Self {
        self.0.extend(value.to_le_bytes());
        self
    }

    fn pad_to(&mut self, len: usize) -> &mut Self {
        self.0.resize(len, 0);
        self
    }

    /// Appends a name and a NUL, and pads the buffer to a multiple of 8 bytes.
    fn name(&mut self, name: &str) -> &mut Self {
        self.0.extend(name.bytes().filter(|&byte| byte != 0).take(MAX_NAME));
        self.pad_to((self.0.len() + 1).next_multiple_of(8))
    }

    /// Appends a string in the form that feature sections use, with its length first.
    fn string(&mut self, text: &str) -> &mut Self {
        let mut padded = Self::default();
        self.u32(padded.name(text).0.len() as u32).0.extend(padded.0);
        self
    }

    fn record(&mut self, kind: u32, misc: u16, fill: impl FnOnce(&mut Self)) {
        let mut record = Self::default();
        fill(record.u32(kind).u32(misc.into()));
        let len = record.0.len() as u16;
        record.0[6..8].copy_from_slice(&len.to_le_bytes());
        self.0.extend(record.0);
    }
}

fn mode(kernel: bool) -> u16 {
    if kernel { MISC_KERNEL } else { MISC_USER }
}

pub(super) struct PerfDataWriter<W> {
    out: W,
    fields: SampleFields,
    /// The name and the encoded `perf_event_attr` of each event.
    events: Vec<(String, Vec<u8>)>,
    build_ids: RecordBuffer,
    data_len: u64,
}

impl<W: Write + Seek> PerfDataWriter<W> {
    /// Starts a file. `events` holds the name and the period of each event.
    pub fn new(mut out: W, events: &[(&str, u64)], fields: SampleFields) -> io::Result<Self> {
        let events: Vec<_> = events
            .iter()
            .map(|&(name, period)| (name.into(), attribute(name, period, fields)))
            .collect();
        let mut start = RecordBuffer::default();
        start.pad_to(HEADER_LEN as usize);
        (1..=events.len() as u64).for_each(|id| _ = start.u64(id));
        for (index, (_, attribute)) in (0..).zip(&events) {
            start.0.extend(attribute);
            start.u64(HEADER_LEN + 8 * index).u64(8);
        }
        out.write_all(&start.0)?;
        Ok(Self { out, fields, events, build_ids: RecordBuffer::default(), data_len: 0 })
    }

    fn record(
        &mut self,
        kind: u32,
        misc: u16,
        fill: impl FnOnce(&mut RecordBuffer),
    ) -> io::Result<()> {
        let mut bytes = RecordBuffer::default();
        bytes.record(kind, misc, fill);
        self.data_len += bytes.0.len() as u64;
        self.out.write_all(&bytes.0)
    }

    pub fn comm(&mut self, pid: u32, tid: u32, name: &str, exec: bool) -> io::Result<()> {
        let name: String = name
            .chars()
            .scan(0, |len, c| {
                *len += c.len_utf8();
                (*len < 16).then_some(c)
            })
            .collect();
        self.record(RECORD_COMM, if exec { MISC_COMM_EXEC } else { 0 }, |record| {
            _ = record.u32(pid).u32(tid).name(&name)
        })
    }

    pub fn map(&mut self, pid: u32, mapping: &Mapping, path: &str) -> io::Result<()> {
        const READ_EXEC: u32 = 5;
        const PRIVATE: u32 = 2;
        self.record(RECORD_MMAP2, mode(pid == KERNEL_PID), |record| {
            record.u32(pid).u32(pid).u64(mapping.start.0).u64(mapping.end.0 - mapping.start.0);
            // The device and inode numbers are unknown.
            record.u64(mapping.file_offset.0).pad_to(64).u32(READ_EXEC).u32(PRIVATE).name(path);
        })
    }

    pub fn build_id(&mut self, path: &str, build_id: &[u8], kernel: bool) {
        if (1..=20).contains(&build_id.len()) {
            self.build_ids.record(0, mode(kernel) | MISC_BUILD_ID_SIZE, |record| {
                record.u32(u32::MAX).0.extend(build_id);
                record.pad_to(32).u32(build_id.len() as u32).name(path);
            });
        }
    }

    pub fn sample(&mut self, sample: &SampleRecord<'_>) -> io::Result<()> {
        let fields = self.fields;
        let (kernel, user) = sample.frames;
        self.record(RECORD_SAMPLE, mode(!kernel.is_empty()), |record| {
            record
                .u64(kernel.first().or(user.first()).map_or(0, |ip| ip.0))
                .u32(sample.pid)
                .u32(sample.tid);
            if fields.time {
                record.u64(sample.time);
            }
            record
                .u64(u64::from(sample.event) + 1)
                .u32(sample.cpu.unwrap_or(u32::MAX))
                .u32(0)
                .u64(sample.period);
            if fields.stack {
                let parts = [(CONTEXT_KERNEL, kernel), (CONTEXT_USER, user)]
                    .into_iter()
                    .filter(|(_, part)| !part.is_empty());
                let chain = parts.flat_map(|(marker, part)| {
                    [marker].into_iter().chain(part.iter().map(|frame| frame.0))
                });
                let chain: Vec<u64> = chain.take(MAX_FRAMES).collect();
                chain.iter().fold(record.u64(chain.len() as u64), |record, &word| record.u64(word));
            }
            if fields.branches {
                let branches = &sample.branches[..sample.branches.len().min(MAX_BRANCHES)];
                record.u64(branches.len() as u64);
                for branch in branches {
                    record.u64(branch.from.0).u64(branch.to.0).u64(branch.mispredicted.into());
                }
            }
        })
    }

    pub fn finish(mut self, machine: &str) -> io::Result<()> {
        let mut descriptions = RecordBuffer::default();
        descriptions.u32(self.events.len() as u32).u32(ATTR_LEN as u32);
        for (id, (name, attribute)) in (1..).zip(&self.events) {
            descriptions.0.extend(attribute);
            descriptions.u32(1).string(name).u64(id);
        }
        let mut arch = RecordBuffer::default();
        arch.string(machine);
        let mut features = vec![
            (FEATURE_BUILD_ID, self.build_ids),
            (FEATURE_ARCH, arch),
            (FEATURE_EVENT_DESC, descriptions),
        ];
        features
            .extend(self.fields.branches.then(|| (FEATURE_BRANCH_STACK, RecordBuffer::default())));

        let events = self.events.len() as u64;
        let entry_len = ATTR_LEN as u64 + 16;
        let attributes_at = HEADER_LEN + 8 * events;
        let attributes_len = entry_len * events;
        let data_at = attributes_at + attributes_len;
        let mut table = RecordBuffer::default();
        let mut at = data_at + self.data_len + 16 * features.len() as u64;
        for (_, section) in &features {
            table.u64(at).u64(section.0.len() as u64);
            at += section.0.len() as u64;
        }
        self.out.write_all(&table.0)?;
        features.iter().try_for_each(|(_, section)| self.out.write_all(&section.0))?;

        let mut header = RecordBuffer(b"PERFILE2".into());
        header
            .u64(HEADER_LEN)
            .u64(entry_len)
            .u64(attributes_at)
            .u64(attributes_len)
            .u64(data_at)
            .u64(self.data_len);
        header.u64(0).u64(0).u64(features.iter().map(|(bit, _)| 1 << bit).sum());
        self.out.seek(SeekFrom::Start(0))?;
        self.out.write_all(&header.0)?;
        self.out.flush()
    }
}

/// Encodes a `perf_event_attr`. An event other than the few common ones is written as a raw event,
/// and keeps its name.
fn attribute(name: &str, period: u64, fields: SampleFields) -> Vec<u8> {
    const MMAP_COMM_MMAP2: u64 = 1 << 8 | 1 << 9 | 1 << 23;
    let (kind, config) = match name.split(':').next() {
        Some("cycles" | "cpu-cycles") => (TYPE_HARDWARE, COUNT_HW_CPU_CYCLES),
        Some("instructions") => (TYPE_HARDWARE, COUNT_HW_INSTRUCTIONS),
        Some("cpu-clock") => (TYPE_SOFTWARE, COUNT_SW_CPU_CLOCK),
        Some("task-clock") => (TYPE_SOFTWARE, COUNT_SW_TASK_CLOCK),
        _ => (TYPE_RAW, 0),
    };
    let optional = [
        (fields.time, SAMPLE_TIME),
        (fields.stack, SAMPLE_CALLCHAIN),
        (fields.branches, SAMPLE_BRANCH_STACK),
    ];
    let optional: u64 =
        optional.into_iter().filter(|(present, _)| *present).map(|(_, bit)| bit).sum();
    let mut attribute = RecordBuffer::default();
    attribute.u32(kind).u32(ATTR_LEN as u32).u64(config).u64(period);
    attribute
        .u64(SAMPLE_IP | SAMPLE_TID | SAMPLE_ID | SAMPLE_CPU | SAMPLE_PERIOD | optional)
        .u64(0)
        .u64(MMAP_COMM_MMAP2);
    attribute.pad_to(72).u64(if fields.branches { BRANCH_ANY } else { 0 }).pad_to(ATTR_LEN);
    attribute.0
}
