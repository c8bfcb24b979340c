//! The recorded events: their `perf_event_attr`s, their IDs and their names.

use coretrail_code::bytes::fields::{Endian, FieldReader};
use coretrail_format::{Failure, text::Count};
use rustc_hash::FxHashMap;

/// The most events that a file may describe. A kernel has a few thousand, including all its
/// tracepoints.
const MAX_EVENTS: usize = 16_384;

/// The bits of `sample_type`.
pub(super) mod field {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// The fields of a `perf_event_attr` that are needed here.
#[derive(Clone, Debug, Default)]
pub(super) struct EventAttr {
    pub pmu: u32,
    pub config: u64,
    /// The sampling period, or the frequency if the `freq` flag is set.
    pub rate: u64,
    pub sample_type: u64,
    pub read_format: u64,
    flags: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    pub max_stack: u16,
    pub name: Option<String>,
}

impl EventAttr {
    /// Parses an attribute. Fields that an older, shorter attribute does not have are zero.
    fn parse(mut fields: FieldReader<'_>) -> Option<Self> {
        let pmu = fields.u32()?;
        let _size = fields.u32()?;
        let config = fields.u64()?;
        let rate = fields.u64()?;
        let sample_type = fields.u64()?;
        let read_format = fields.u64()?;
        let flags = bit_fields(&mut fields)?;
        let at = |offset: usize| {
            FieldReader::new(fields.rest.get(offset - 48..).unwrap_or_default(), fields.endian)
        };
        Some(Self {
            pmu,
            config,
            rate,
            sample_type,
            read_format,
            flags,
            branch_sample_type: at(72).u64().unwrap_or(0),
            user_registers: at(80).u64().unwrap_or(0),
            max_stack: at(108).u16().unwrap_or(0),
            name: None,
        })
    }

    pub fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    pub fn excludes_kernel(&self) -> bool {
        self.flags & 1 << 5 != 0
    }

    pub fn rate_is_frequency(&self) -> bool {
        self.flags & 1 << 10 != 0
    }

    /// Returns whether the branch stack holds the calls that have not returned, as with
    /// `--call-graph lbr`, and not the latest branches.
    pub fn has_calls_as_branches(&self) -> bool {
        self.has(field::BRANCH_STACK) && self.branch_sample_type & 1 << 11 != 0
    }

    /// Returns whether the branch stack holds only some kinds of branch.
    pub fn has_filtered_branches(&self) -> bool {
        const ANY: u64 = 1 << 3;
        // `perf inject` names no kind at all, and keeps every branch.
        const OTHER_KINDS: u64 = 0b11_0111_1111_0000;
        self.has(field::BRANCH_STACK)
            && self.branch_sample_type & ANY == 0
            && self.branch_sample_type & OTHER_KINDS != 0
            && !self.has_calls_as_branches()
    }

    /// Returns whether this is the event that perf opens only to receive side-band records.
    pub fn is_dummy(&self) -> bool {
        (self.pmu, self.config) == (1, 9)
    }

    /// Returns the `sample_type` bits of the `sample_id` fields, which end every record except a
    /// sample.
    fn trailer(&self) -> u64 {
        use field::*;
        let sample_id_all = self.flags & 1 << 18 != 0;
        if sample_id_all {
            self.sample_type & (TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER)
        } else {
            0
        }
    }

    pub fn name(&self) -> String {
        const HARDWARE: &str = "cycles instructions cache-references cache-misses branches \
            branch-misses bus-cycles stalled-cycles-frontend stalled-cycles-backend ref-cycles";
        const SOFTWARE: &str = "cpu-clock task-clock page-faults context-switches cpu-migrations \
            minor-faults major-faults alignment-faults emulation-faults dummy";
        let generic =
            |names: &str| names.split(' ').nth(self.config as u32 as usize).map(String::from);
        let known = self.name.clone().or_else(|| match self.pmu {
            0 => generic(HARDWARE),
            1 => generic(SOFTWARE),
            2 => Some(format!("tracepoint-{}", self.config)),
            4 => Some(format!("r{:x}", self.config)),
            _ => None,
        });
        known.unwrap_or_else(|| format!("pmu{}/config={:#x}/", self.pmu, self.config))
    }
}

/// Reads a word of C bit-fields, so that the first field is in bit 0 for either byte order.
pub(super) fn bit_fields(fields: &mut FieldReader<'_>) -> Option<u64> {
    let word = fields.u64()?;
    Some(if fields.endian == Endian::Big { word.reverse_bits() } else { word })
}

/// The `sample_id` fields of a record, which say where and when it was written.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SampleId {
    pub thread: Option<(u32, u32)>,
    pub time: Option<u64>,
    pub id: Option<u64>,
    pub cpu: Option<u32>,
}

#[derive(Default)]
pub(super) struct Events {
    pub attrs: Vec<EventAttr>,
    pub by_id: FxHashMap<u64, usize>,
    /// The CPU on which each event ID was opened, from perf's ID_INDEX record.
    pub cpu_of_id: FxHashMap<u64, u32>,
    unlisted: Option<usize>,
}

impl Events {
    pub fn add(&mut self, attr: FieldReader<'_>, ids: FieldReader<'_>) -> Option<()> {
        self.attrs.push(EventAttr::parse(attr).filter(|_| self.attrs.len() <= MAX_EVENTS)?);
        self.add_ids(self.attrs.len() - 1, ids);
        Some(())
    }

    /// Fails if the file has too many events. [`add`](Self::add) accepts one event more than the
    /// limit, so that this check can see it.
    pub fn check_count(&self, file: &str) -> Result<(), Failure> {
        if self.attrs.len() <= MAX_EVENTS {
            return Ok(());
        }
        let cause = format!("{file} describes more than {} events", Count(MAX_EVENTS as u64));
        Err(Failure::new(cause, "if the file is not damaged, record again with fewer events"))
    }

    fn add_ids(&mut self, attr: usize, mut ids: FieldReader<'_>) {
        while let Some(id) = ids.u64() {
            self.by_id.entry(id).or_insert(attr);
        }
    }

    pub fn with_id(&self, id: Option<u64>) -> Option<usize> {
        match id {
            _ if self.attrs.len() == 1 => Some(0),
            // Records that the recorder synthesized have no ID.
            None | Some(0) => (!self.attrs.is_empty()).then_some(0),
            Some(id) => self.by_id.get(&id).copied(),
        }
    }

    /// Returns the event of a sample. All events of a file have the ID at the same position in
    /// their samples.
    #[inline]
    pub fn of_sample(&mut self, sample: FieldReader<'_>) -> Option<usize> {
        self.of_known_sample(sample).or_else(|| self.unlisted())
    }

    /// Returns the event of a sample that [`Self::of_sample`] has already seen.
    #[inline]
    pub fn of_known_sample(&self, mut sample: FieldReader<'_>) -> Option<usize> {
        use field::*;
        let id = match self.attrs.as_slice() {
            [first, _, ..] if first.has(IDENTIFIER) => sample.u64(),
            [first, _, ..] if first.has(ID) => {
                sample.skip(
                    u64::from((first.sample_type & (IP | TID | TIME | ADDR)).count_ones()) * 8,
                )?;
                sample.u64()
            }
            _ => None,
        };
        self.with_id(id).or(self.unlisted)
    }

    /// Returns a placeholder event for IDs that the file does not list. That is possible only if
    /// the samples of all events have the same layout.
    fn unlisted(&mut self) -> Option<usize> {
        let layout = |attr: &EventAttr| (attr.sample_type, attr.read_format, attr.user_registers);
        let first = self.attrs.first()?;
        if self.unlisted.is_none() && self.attrs.iter().all(|attr| layout(attr) == layout(first)) {
            self.unlisted = Some(self.attrs.len());
            self.attrs.push(EventAttr { name: Some("[unknown event]".into()), ..first.clone() });
        }
        self.unlisted
    }

    /// Removes the `sample_id` fields from the end of a record that is not a sample, and returns
    /// them.
    pub fn sample_id(&self, record: &mut FieldReader<'_>) -> Option<SampleId> {
        use field::*;
        let Some(first) = self.attrs.first() else { return Some(SampleId::default()) };
        let mut present = first.trailer();
        if present & IDENTIFIER != 0 {
            let id = FieldReader::new(record.rest.last_chunk::<8>()?, record.endian).u64();
            present = self.with_id(id).map_or(present, |attr| self.attrs[attr].trailer());
        }
        let start = record.rest.len().checked_sub(present.count_ones() as usize * 8)?;
        let mut trailer = FieldReader::new(&record.rest[start..], record.endian);
        record.rest = &record.rest[..start];
        let mut word = |field: u64| if present & field != 0 { trailer.part(8) } else { None };
        let thread = word(TID).and_then(|mut ids| ids.u32().zip(ids.u32()));
        let time = word(TIME).and_then(|mut time| time.u64());
        let id = word(ID);
        let _stream_id = word(STREAM_ID);
        let cpu = word(CPU);
        let identifier = word(IDENTIFIER);
        let id = id.or(identifier).and_then(|mut id| id.u64());
        let cpu = cpu.and_then(|mut cpu| cpu.u32()).or_else(|| self.cpu_of_id.get(&id?).copied());
        Some(SampleId { thread, time, id, cpu: cpu.filter(|&cpu| cpu != u32::MAX) })
    }
}

/// Assigns a time to each record that has none: one unit after the latest time so far. In a file
/// without times, this keeps the records in their order.
#[derive(Default)]
pub(super) struct RecordClock(u64);

impl RecordClock {
    #[inline]
    pub fn given(time: Option<u64>) -> Option<u64> {
        time.filter(|&time| time != u64::MAX)
    }

    #[inline]
    pub fn at(&mut self, time: Option<u64>) -> u64 {
        let time = Self::given(time).unwrap_or(self.0.saturating_add(1));
        self.0 = self.0.max(time);
        time
    }
}
