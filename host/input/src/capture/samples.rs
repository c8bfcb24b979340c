//! Reads a capture's samples.

use coretrail_code::{bytes::Bytes, unwind::Unwinder};
use coretrail_format::{
    Finding, FindingCode,
    capture::{FormatError, Frame, Record},
    records::{
        BatchSample, SampleBatch, SampleLoss, SampledEvent, SampledTotal, Samples, SpeData,
        SpeEvent,
    },
    text::{Count, counted},
};
use rustc_hash::FxHashSet;

use super::batch::PackedSamples;
use crate::{
    Input,
    model::{self, EventId},
    spe::{SpeBuffers, SpePiece},
};

/// An event number this large can only come from damage.
const MOST_EVENTS: u32 = 1 << 16;
/// The shortest period, in nanoseconds, at which the kernel samples a clock.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;

/// What the capture says about one event, beyond what the model keeps.
#[derive(Default)]
struct EventLog {
    record: SampledEvent,
    total: Option<SampledTotal>,
    slow_link: u64,
    spe: Option<SpeBuffers>,
}

#[derive(Default)]
pub(super) struct SampleLoader {
    events: Vec<EventLog>,
    /// The process and thread IDs that were sampled since the last call of `settle`.
    tasks: FxHashSet<(u32, u32)>,
    batches: Vec<PackedSamples>,
    /// The unwinder of a live view, which keeps its tables from one refresh to the next.
    unwinder: Unwinder,
}

impl SampleLoader {
    /// Reads a frame if it is one of the records about samples, and returns whether it was.
    pub fn take(
        &mut self,
        frame: &Frame<'_>,
        file: &Bytes,
        input: &mut Input,
    ) -> Result<bool, FormatError> {
        match frame.header.kind {
            SampledEvent::KIND => {
                let record: SampledEvent = frame.record()?;
                let (log, event) = self.event(record.id, input)?;
                event.name.clone_from(&record.name);
                log.record = record;
            }
            Samples::KIND => self.add_batch(frame, file, input)?,
            SampleLoss::KIND => {
                let loss: SampleLoss = frame.record()?;
                let (log, event) = self.event(loss.event, input)?;
                log.slow_link = log.slow_link.saturating_add(loss.slow_link);
                event.lost =
                    event.lost.saturating_add(loss.full_ring).saturating_add(loss.slow_link);
                event.throttled = event.throttled.saturating_add(loss.throttled);
            }
            SampledTotal::KIND => {
                let total: SampledTotal = frame.record()?;
                self.event(total.event, input)?.0.total = Some(total);
            }
            SpeEvent::KIND => {
                let SpeEvent { event, clock } = frame.record()?;
                self.event(event, input)?.0.spe.get_or_insert_default().clock = clock;
            }
            SpeData::KIND => {
                let SpeData { event, cpu, time, collided, truncated, .. } = frame.record()?;
                let spe = self.event(event, input)?.0.spe.get_or_insert_default();
                spe.collisions += u64::from(collided);
                spe.truncations += u64::from(truncated);
                spe.push(SpePiece {
                    bytes: file.share(&frame.data()?),
                    cpu: Some(cpu),
                    tid: None,
                    time,
                });
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Returns the event with this ID. It creates the event if its record was lost to damage.
    fn event<'a>(
        &'a mut self,
        id: u32,
        input: &'a mut Input,
    ) -> Result<(&'a mut EventLog, &'a mut model::SampledEvent), FormatError> {
        if id >= MOST_EVENTS {
            return Err(FormatError::BadRecord(SampledEvent::KIND));
        }
        for missing in self.events.len()..=id as usize {
            self.events.push(EventLog::default());
            let name = format!("event {missing}");
            input.samples.events.push(model::SampledEvent { name, ..Default::default() });
        }
        Ok((&mut self.events[id as usize], &mut input.samples.events[id as usize]))
    }

    fn add_batch(
        &mut self,
        frame: &Frame<'_>,
        file: &Bytes,
        input: &mut Input,
    ) -> Result<(), FormatError> {
        let data = frame.data()?;
        let batch = SampleBatch::decode(&data)?;
        let Some(last_event) = batch.samples.iter().map(|sample| sample.event).max() else {
            return Ok(());
        };
        self.event(last_event, input)?;
        let summary = &mut input.samples.summary;
        summary.has_branches |= !batch.branches.is_empty();
        summary.has_stacks |= !batch.copies.is_empty()
            || batch.frames.iter().any(|frame| frame.caller.is_some())
            || batch.samples.iter().any(|sample| sample.link != 0);
        let source = |sample: &BatchSample| (sample.event, sample.cpu, sample.pid, sample.tid);
        for run in batch.samples.chunk_by(|a, b| source(a) == source(b)) {
            let (event, cpu, pid, tid) = source(&run[0]);
            summary.add(EventId(event), Some(cpu), run.iter().map(|it| (it.time, it.period)));
            self.tasks.insert((pid, tid));
        }
        self.batches
            .push(PackedSamples { header: frame.header, payload: file.share(frame.payload()) });
        Ok(())
    }

    /// Adds the samples so far to `input`, now that their tasks and images are known. A `live` view
    /// has only a few at a time, so they are unpacked once and kept in memory.
    pub fn settle(&mut self, input: &mut Input, live: bool) {
        let mut tasks: Vec<_> = self.tasks.drain().collect();
        tasks.sort_unstable();
        for (pid, tid) in tasks {
            input.tasks.ensure_thread(pid, tid);
        }
        for (EventLog { record, spe, .. }, id) in self.events.iter_mut().zip(0..) {
            spe.iter_mut()
                .for_each(|spe| spe.add_to(&mut input.samples, EventId(id), record.period));
        }
        self.unwinder.refresh();
        for packed in self.batches.drain(..) {
            let bytes = packed.payload.len();
            if live {
                let batch = packed.unpack(input.unwind_context(), &mut self.unwinder);
                input.samples.add_batch(bytes, move |_, _| batch.clone());
            } else {
                input
                    .samples
                    .add_batch(bytes, move |context, unwinder| packed.unpack(context, unwinder));
            }
        }
    }

    /// Whether the agent recorded context switches only to tell the threads of SPE records.
    pub fn has_switches_for_spe(&self) -> bool {
        let is_clock = |log: &EventLog| log.record.unit == "ns" && log.record.stacks;
        self.events.iter().any(|log| log.spe.is_some()) && !self.events.iter().any(is_clock)
    }

    /// Adds the findings about the samples.
    pub fn finish(self, input: &mut Input) {
        let ended = input.tasks.threads().filter(|(_, thread)| thread.exited.is_some()).count();
        for (index, (log, event)) in self.events.iter().zip(&input.samples.events).enumerate() {
            let name = &event.name;
            let samples = input.samples.summary.of(index).samples;
            input.findings.extend(log.spe.iter().flat_map(|spe| spe.findings(name)));
            if event.lost > 0 {
                let message = format!(
                    "{name} lost {} and kept {}: {} to a full ring, {} to a slow link or disk",
                    counted(event.lost, "sample"),
                    Count(samples),
                    Count(event.lost - log.slow_link),
                    Count(log.slow_link)
                );
                let fix =
                    "sample less often (-F, -c), or copy less stack (-g, --call-graph dwarf,2K)";
                input.findings.push(Finding::new(FindingCode::SamplesLost, message, fix));
            } else if samples == 0 && log.record.period == 1 && name.starts_with("context-switches")
            {
                // A program that never waited has no such sample, and nothing is wrong with that.
            } else if samples == 0 && log.spe.is_some() {
                let message = format!(
                    "{name} sampled no operation, with a period of {}",
                    Count(log.record.period)
                );
                let fix = "record for longer, or with a shorter period (-c), or with fewer filters";
                input.findings.push(Finding::new(FindingCode::NoSamples, message, fix));
            } else if samples == 0 {
                input.findings.extend(log.total.map(|total| no_samples(&log.record, total.count)));
            } else if event.throttled == 0 {
                let count = log.total.and_then(|it| it.count);
                let tally = input.samples.summary.of(index);
                let shortfall =
                    |count| too_short(&log.record, count, (samples, tally.period), ended);
                input.findings.extend(count.and_then(shortfall));
            }
            if event.throttled > 0 {
                let times = counted(event.throttled, "time");
                let message = format!("the kernel paused {name} {times} for firing too fast");
                let fix = "sample less often (-F, -c), or raise kernel.perf_event_max_sample_rate";
                input.findings.push(Finding::new(FindingCode::SamplesThrottled, message, fix));
            }
        }
    }
}

/// Reports that the samples stand for much less than the event's `count`, if short-lived threads
/// can explain it. When a thread ends, the events that it counted since its last sample are never
/// sampled. `periods` is the sum of the samples' periods, and `ended` is the number of threads that
/// ended.
fn too_short(
    event: &SampledEvent,
    count: u64,
    (samples, periods): (u64, u64),
    ended: usize,
) -> Option<Finding> {
    // A clock counts at every privilege level, even if it is sampled at only some of them.
    let is_comparable = event.unit != "ns" || !event.name.contains(':');
    let missing = count.saturating_sub(periods);
    let explained = (periods / samples).saturating_mul(ended as u64);
    (is_comparable && ended >= 10 && missing > count / 5 && explained >= missing / 2).then(|| {
        let name = &event.name;
        let share = periods as f64 * 100.0 / count as f64;
        let message = format!(
            "the samples stand for {share:.0}% of what {name} counted: {} ended, and those that \
             were shorter than a period have no sample",
            counted(ended as u64, "thread")
        );
        Finding::new(FindingCode::ThreadsTooShort, message, "sample more often (-F, -c), or use -a")
    })
}

/// Explains why an event that counted to `count` took no sample, and what would have worked.
fn no_samples(event: &SampledEvent, count: Option<u64>) -> Finding {
    let SampledEvent { name, unit, frequency, period, .. } = event;
    let finding = |message, fix: &str| Finding::new(FindingCode::NoSamples, message, fix);
    let count = match count {
        None => {
            let fix =
                "check that the target ran during the recording, on a CPU that has this event";
            return finding(format!("{name} never ran, so it took no sample"), fix);
        }
        Some(0) => {
            let fix = "choose another event; one that happens in the kernel needs :k, and root";
            return finding(format!("{name} counted 0, so no period would give a sample"), fix);
        }
        Some(count) => count,
    };
    let is_clock = unit == "ns";
    // The kernel turns a clock's frequency into a fixed period.
    let fixed = 1_000_000_000u64.checked_div(*frequency).filter(|_| is_clock).unwrap_or(*period);
    // This period would have given fifty samples or more.
    let better = 10u64.pow((count / 50).max(1).ilog10());
    let better = if is_clock { better.max(SHORTEST_CLOCK_PERIOD) } else { better };
    let amount = |value| format!("{}{}", Count(value), if is_clock { " ns" } else { "" });
    let why = match fixed {
        0 => format!("before its first sample at {} Hz", Count(*frequency)),
        _ if count < fixed => format!("but the period is {}", amount(fixed)),
        _ if is_clock && name.contains(':') => {
            format!("with a period of {}, but no tick came at its privilege level", amount(fixed))
        }
        _ => format!("but no single CPU and thread reached the period of {}", amount(fixed)),
    };
    let message = format!("{name} counted {} {why}", amount(count));
    if better >= fixed && fixed > 0 {
        return finding(message, "record for longer, or sample another event");
    }
    let fix = format!("record again with -c {better}, or for longer");
    finding(format!("{message}; try -c {better}"), &fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortfall_is_reported_where_short_threads_explain_it() {
        let cycles = SampledEvent { name: "cycles".into(), ..Default::default() };
        let says = |count, ended| too_short(&cycles, count, (100, 10_000), ended);
        assert!(says(20_000, 200).unwrap().message.contains("50% of what cycles counted"));
        assert_eq!([says(11_000, 200), says(20_000, 12), says(20_000, 1)], [None, None, None]);
    }

    #[test]
    fn an_empty_recording_says_what_would_have_worked() {
        let cycles = SampledEvent { name: "cycles:u".into(), period: 10_000, ..Default::default() };
        let says = |event, count| no_samples(event, count).message;
        let expected = "cycles:u counted 8,469 but the period is 10,000; try -c 100";
        assert_eq!(says(&cycles, Some(8469)), expected);
        assert!(says(&cycles, Some(15_000)).contains("no single CPU"));
        assert!(says(&cycles, Some(0)).contains("no period would"));
        assert!(says(&cycles, None).contains("never ran"));

        let name = "cpu-clock".into();
        let unit = "ns".into();
        let clock = SampledEvent { name, unit, frequency: 10, ..Default::default() };
        let expected = "cpu-clock counted 90,000 ns but the period is 100,000,000 ns; try -c 10000";
        assert_eq!(says(&clock, Some(90_000)), expected);
    }
}
