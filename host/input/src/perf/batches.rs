//! Takes a census of the samples, and divides their records into batches to read again.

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
    events::{Clock, Events},
    samples::SampleReader,
    stream::{self, Record, kind},
    unwind,
};
use crate::{
    Input,
    model::{DecodedSamples, EventId, Sample, SampleSummary, SampledEvent, Samples},
};

/// A batch ends with the first record past this many bytes.
const BATCH: usize = 2 << 20;

#[derive(Clone, Copy, Default)]
pub(super) struct Missed {
    /// Records of any type that found the ring full.
    pub records: u64,
    /// Newer perf counts the same losses again, as samples.
    pub samples: u64,
    pub throttled: u64,
}

/// The records of one batch, and what reading them again needs of the rest of the file.
struct Stretch {
    stream: Bytes,
    range: Range<usize>,
    /// [`SampleReader::counts`] at its start.
    counts: FxHashMap<u64, u64>,
    /// What the clock gave its samples that have no time.
    times: Vec<Range<u64>>,
    /// The bodies of later records that hold user frames of its samples.
    late_chains: Vec<Bytes>,
}

/// The first pass over the sample records, and over those that count samples not taken.
#[derive(Default)]
pub(super) struct Survey {
    pub reader: SampleReader,
    pub threads: FxHashSet<(u32, u32)>,
    pub missed: FxHashMap<usize, Missed>,
    census: SampleSummary,
    stretches: Vec<Stretch>,
    /// The earlier stretches that await the user frames of each cookie.
    awaited: FxHashMap<u64, Vec<usize>>,
}

impl Survey {
    pub fn sample(
        &mut self,
        record: &Record<'_>,
        events: &mut Events,
        clock: &mut Clock,
    ) -> Option<()> {
        let event = events.of_sample(record.body)?;
        let (stretch, reader) = self.include(record);
        reader.read(record, event, events, |given| {
            let time = clock.at(given);
            match stretch.times.last_mut() {
                _ if Clock::given(given).is_some() => {}
                Some(times) if times.end == time => times.end = time.saturating_add(1),
                _ => stretch.times.push(time..time.saturating_add(1)),
            }
            time
        })
    }

    pub fn deferred_chain(&mut self, record: &Record<'_>, body: FieldReader<'_>) -> Option<()> {
        self.include(record).1.deferred_chain(body)?;
        for stretch in self.awaited.remove(&{ body }.u64()?).unwrap_or_default() {
            self.stretches[stretch].late_chains.push(record.stream.share(body.rest));
        }
        self.census.has_stacks = true;
        Some(())
    }

    /// Puts a record into the last stretch, or into a new one.
    fn include(&mut self, record: &Record<'_>) -> (&mut Stretch, &mut SampleReader) {
        let extent = record.extent();
        let has_room = |last: &Stretch| {
            last.stream.as_ptr() == record.stream.as_ptr()
                && (last.range.end..last.range.start + BATCH).contains(&extent.start)
        };
        if !self.stretches.last().is_some_and(has_room) {
            self.count_batch();
            self.stretches.push(Stretch {
                stream: record.stream.clone(),
                range: extent.clone(),
                counts: self.reader.counts.clone(),
                times: Vec::new(),
                late_chains: Vec::new(),
            });
        }
        let stretch = self.stretches.last_mut().expect("one was there, or was just added");
        stretch.range.end = extent.end;
        (stretch, &mut self.reader)
    }

    /// Adds the samples of the last stretch to the census, and drops them.
    pub fn count_batch(&mut self) {
        let Self { reader, census, .. } = self;
        let batch = mem::take(&mut reader.batch);
        census.has_stacks |= batch.has_callers() | !mem::take(&mut reader.copied).is_empty();
        census.has_branches |= !batch.branches.is_empty();
        let source = |sample: &Sample| (sample.event, sample.cpu, sample.pid, sample.tid);
        for run in batch.list.chunk_by(|a, b| source(a) == source(b)) {
            let (event, cpu, pid, tid) = source(&run[0]);
            census.add(event, cpu, run.iter().map(|sample| sample.period));
            self.threads.insert((pid, tid));
        }
        for (cookie, _) in reader.deferred.drain() {
            self.awaited.entry(cookie).or_default().push(self.stretches.len() - 1);
        }
    }

    /// The samples of the events that could have any. [`Self::count_batch`] comes first.
    pub fn finish(mut self, events: Events, trace_pmu: Option<u32>, endian: Endian) -> Samples {
        let (mut samples, mut numbers, mut tallies) = (Samples::default(), Vec::new(), Vec::new());
        for (index, attr) in events.attrs.iter().enumerate() {
            // An event that feeds an AUX ring has a dynamic PMU and a period of 1.
            let feeds_aux = Some(attr.pmu) == trace_pmu || attr.pmu > 5 && attr.rate == 1;
            let tally = self.census.of(index);
            let listed = tally.samples > 0 || attr.rate != 0 && !attr.is_dummy() && !feeds_aux;
            numbers.push(listed.then_some(samples.events.len() as u32));
            if listed {
                let Missed { records, samples: lost, throttled } =
                    self.missed.remove(&index).unwrap_or_default();
                let (name, lost) = (attr.name(), records.max(lost));
                samples.events.push(SampledEvent { name, lost, throttled });
                tallies.push(tally);
            }
        }
        samples.census = SampleSummary { by_event: tallies, ..self.census };
        let callers_are_adjusted = self.reader.callers_are_adjusted;
        let file = Arc::new(File { events, numbers, endian, callers_are_adjusted });
        for stretch in self.stretches {
            let file = file.clone();
            samples.add_batch(stretch.range.len(), move |input, unwinder| {
                file.read(&stretch, input, unwinder)
            });
        }
        samples
    }
}

/// What all the stretches of a file share.
struct File {
    events: Events,
    /// The index of each attribute's event in [`Samples::events`].
    numbers: Vec<Option<u32>>,
    endian: Endian,
    callers_are_adjusted: bool,
}

impl File {
    /// The survey has reported whatever is malformed.
    fn read(&self, stretch: &Stretch, input: &Input, unwinder: &mut Unwinder) -> DecodedSamples {
        let Self { events, endian, .. } = self;
        let mut reader = SampleReader::default();
        reader.callers_are_adjusted = self.callers_are_adjusted;
        reader.counts.clone_from(&stretch.counts);
        let mut times = stretch.times.iter().cloned().flatten();
        let Some(records) = stretch.stream.slice(stretch.range.clone()) else {
            return reader.batch;
        };
        let _ = stream::walk_plain(&records, *endian, &mut Vec::new(), &mut |mut record| {
            if record.kind == kind::CALLCHAIN_DEFERRED {
                events.origin(&mut record.body);
                reader.deferred_chain(record.body);
            } else if record.kind == kind::SAMPLE
                && let Some(event) = events.of_known_sample(record.body)
            {
                let clock =
                    |given| Clock::given(given).or_else(|| times.next()).unwrap_or(u64::MAX);
                reader.read(&record, event, events, clock);
            }
        });
        for chain in &stretch.late_chains {
            reader.deferred_chain(FieldReader::new(chain, *endian));
        }
        unwind::copied_stacks(&mut reader, input, unwinder, *endian);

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
