//! Counts the samples when a file is opened, and divides their records into batches that later
//! passes read again.

use std::{mem, ops::Range, sync::Arc};

use coretrail_code::{
    bytes::{
        Bytes,
        fields::{Endian, FieldReader},
    },
    unwind::Unwinder,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    events::{Events, RecordClock},
    samples::{ChainDialect, SampleReader},
    stream::{self, PerfRecord, kind},
    unwind,
};
use crate::model::{
    DecodedSamples, EventId, Sample, SampleSummary, SampledEvent, Samples, UnwindContext,
};

/// A batch ends before the first record that starts this many bytes or more after its beginning.
const BATCH: usize = 2 << 20;

/// The samples of one event that were not recorded.
#[derive(Clone, Copy, Default)]
pub(super) struct Missed {
    /// How many records of any type were dropped because the ring was full.
    pub records: u64,
    /// How many samples were dropped. Newer versions of perf report the same losses in both ways.
    pub samples: u64,
    pub throttled: u64,
}

/// The records of one batch, with what is needed from the rest of the file to read them again.
struct BatchRecords {
    stream: Bytes,
    range: Range<usize>,
    /// The value of [`SampleReader::counts`] at the start of the batch.
    counts: FxHashMap<u64, u64>,
    /// The times that the clock assigned to those samples that have no time of their own.
    times: Vec<Range<u64>>,
    /// The bodies of later records that hold deferred user frames for this batch's samples.
    late_chains: Vec<Bytes>,
}

/// The first pass over the sample records, and over the records that report lost samples.
#[derive(Default)]
pub(super) struct SampleScan {
    pub reader: SampleReader,
    pub threads: FxHashSet<(u32, u32)>,
    pub missed: FxHashMap<usize, Missed>,
    summary: SampleSummary,
    parts: Vec<BatchRecords>,
    /// For each cookie, the earlier batches that are still waiting for its deferred user frames.
    awaited: FxHashMap<u64, Vec<usize>>,
}

impl SampleScan {
    pub fn sample(
        &mut self,
        record: &PerfRecord<'_>,
        events: &mut Events,
        clock: &mut RecordClock,
    ) -> Option<()> {
        let event = events.of_sample(record.body)?;
        let (part, reader) = self.include(record);
        reader.read(record, event, events, |given| {
            let time = clock.at(given);
            match part.times.last_mut() {
                _ if RecordClock::given(given).is_some() => {}
                Some(times) if times.end == time => times.end = time.saturating_add(1),
                _ => part.times.push(time..time.saturating_add(1)),
            }
            time
        })
    }

    pub fn deferred_chain(&mut self, record: &PerfRecord<'_>, body: FieldReader<'_>) -> Option<()> {
        self.include(record).1.deferred_chain(body)?;
        for part in self.awaited.remove(&{ body }.u64()?).unwrap_or_default() {
            self.parts[part].late_chains.push(record.stream.share(body.rest));
        }
        self.summary.has_stacks = true;
        Some(())
    }

    /// Adds a record to the last batch, or starts a new batch with it.
    fn include(&mut self, record: &PerfRecord<'_>) -> (&mut BatchRecords, &mut SampleReader) {
        let extent = record.extent();
        let has_room = |last: &BatchRecords| {
            last.stream.as_ptr() == record.stream.as_ptr()
                && (last.range.end..last.range.start + BATCH).contains(&extent.start)
        };
        if !self.parts.last().is_some_and(has_room) {
            self.count_batch();
            self.parts.push(BatchRecords {
                stream: record.stream.clone(),
                range: extent.clone(),
                counts: self.reader.counts.clone(),
                times: Vec::new(),
                late_chains: Vec::new(),
            });
        }
        let part = self.parts.last_mut().expect("one was there, or was just added");
        part.range.end = extent.end;
        (part, &mut self.reader)
    }

    /// Adds the samples of the last batch to the summary, and drops them.
    pub fn count_batch(&mut self) {
        let Self { reader, summary, .. } = self;
        let batch = mem::take(&mut reader.batch);
        summary.has_stacks |= batch.has_callers() | !mem::take(&mut reader.copied).is_empty();
        summary.has_branches |= !batch.branches.is_empty();
        let source = |sample: &Sample| (sample.event, sample.cpu, sample.pid, sample.tid);
        for run in batch.list.chunk_by(|a, b| source(a) == source(b)) {
            let (event, cpu, pid, tid) = source(&run[0]);
            summary.add(event, cpu, run.iter().map(|it| (it.time, it.period)));
            self.threads.insert((pid, tid));
        }
        for (cookie, _) in reader.deferred.drain() {
            self.awaited.entry(cookie).or_default().push(self.parts.len() - 1);
        }
    }

    /// Returns the samples, listing only those events that could have any. Call
    /// [`Self::count_batch`] first.
    pub fn finish(mut self, events: Events, trace_pmu: Option<u32>, endian: Endian) -> Samples {
        let mut samples = Samples::default();
        let mut numbers = Vec::new();
        let mut totals = Vec::new();
        for (index, attr) in events.attrs.iter().enumerate() {
            // An event that feeds an AUX ring has a dynamic PMU and a period of 1.
            let feeds_aux = Some(attr.pmu) == trace_pmu || attr.pmu > 5 && attr.rate == 1;
            let total = self.summary.of(index);
            let listed = total.samples > 0 || attr.rate != 0 && !attr.is_dummy() && !feeds_aux;
            numbers.push(listed.then_some(samples.events.len() as u32));
            if listed {
                let Missed { records, samples: lost, throttled } =
                    self.missed.remove(&index).unwrap_or_default();
                let name = attr.name();
                let lost = records.max(lost);
                samples.events.push(SampledEvent { name, lost, throttled, has_operations: false });
                totals.push(total);
            }
        }
        samples.summary = SampleSummary { by_event: totals, ..self.summary };
        let dialect = self.reader.dialect;
        let file = Arc::new(RereadContext { events, numbers, endian, dialect });
        for part in self.parts {
            let file = file.clone();
            samples.add_batch(part.range.len(), move |context, unwinder| {
                file.read(&part, context, unwinder)
            });
        }
        samples
    }
}

/// What all the batches of a file need in order to be read again.
struct RereadContext {
    events: Events,
    /// The index of each attribute's event in [`Samples::events`].
    numbers: Vec<Option<u32>>,
    endian: Endian,
    dialect: ChainDialect,
}

impl RereadContext {
    /// Reads one batch again. Malformed records are skipped silently, because the first pass has
    /// reported them.
    fn read(
        &self,
        part: &BatchRecords,
        context: UnwindContext<'_>,
        unwinder: &mut Unwinder,
    ) -> DecodedSamples {
        let Self { events, endian, .. } = self;
        let mut reader = SampleReader::default();
        reader.dialect = self.dialect;
        reader.counts.clone_from(&part.counts);
        let mut times = part.times.iter().cloned().flatten();
        let Some(records) = part.stream.slice(part.range.clone()) else {
            return reader.batch;
        };
        let _ = stream::walk_plain(&records, *endian, &mut Vec::new(), &mut |mut record| {
            if record.kind == kind::CALLCHAIN_DEFERRED {
                events.sample_id(&mut record.body);
                reader.deferred_chain(record.body);
            } else if record.kind == kind::SAMPLE
                && let Some(event) = events.of_known_sample(record.body)
            {
                let clock =
                    |given| RecordClock::given(given).or_else(|| times.next()).unwrap_or(u64::MAX);
                reader.read(&record, event, events, clock);
            }
        });
        for chain in &part.late_chains {
            reader.deferred_chain(FieldReader::new(chain, *endian));
        }
        unwind::copied_stacks(&mut reader, context, unwinder, *endian);

        let mut batch = reader.batch;
        batch.list.retain_mut(|sample| {
            self.numbers[sample.event.0 as usize]
                .map(|number| sample.event = EventId(number))
                .is_some()
        });
        batch.list.sort_by_key(|sample| sample.time);
        batch
    }
}
