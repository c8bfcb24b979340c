//! Derives the events `off-cpu` and `wall` from samples.
//!
//! A sample at a context switch has the stack of a wait, and the switch records say how long that
//! wait was. Samples of a clock cover the time in between.

use std::ops::Range;

use coretrail_code::unwind::{SampledStack, Unwinder};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{DecodedSamples, EventId, Input, InputKind, Metric, Sample, SampledEvent};

/// How to make the samples of `off-cpu` and `wall` from those that were recorded.
pub(super) struct Waiting {
    /// This is the first derived event.
    pub off_cpu: EventId,
    wall: Option<EventId>,
    /// The event that has a sample at each switch out.
    pub switches: Option<EventId>,
    /// The event whose samples stand for running time.
    running: Option<EventId>,
    /// Without switch records, each sample lasts until its thread's next. This has their times.
    sample_times: Option<FxHashMap<u32, Vec<u64>>>,
    /// The thread, the CPU and the times of each wait that has no sample.
    unsampled: Vec<(u32, Option<u32>, Range<u64>)>,
    /// When the recording ended.
    end: u64,
}

fn is_switch(event: &SampledEvent) -> bool {
    let name = event.name.split('/').next().unwrap_or_default();
    ["sched:sched_switch", "context-switches", "cs"].contains(&name)
}

impl Input {
    /// Adds the events `off-cpu` and `wall`, if the samples and the switch records allow that.
    /// `is_meant` says that the recorder was asked for waiting time.
    pub(crate) fn derive_waiting_time(&mut self, is_meant: bool) {
        let samples = &self.samples;
        let has_switches = self.tasks.has_switch_records();
        let is_every_switch = |&id: &EventId| {
            let total = samples.summary.of(id.0 as usize);
            is_switch(samples.event(id)) && total.period == total.samples
        };
        let switches = samples.event_ids().find(is_every_switch);
        // Trace has the exact stack of each wait, so it needs none of this.
        let is_possible = self.trace.is_none()
            && samples.event_named(Metric::OFF_CPU).is_none()
            && if has_switches {
                is_meant || switches.is_some()
            } else {
                is_meant && switches.is_some()
            };
        if !is_possible {
            return;
        }
        let may_run =
            |&id: &EventId| Some(id) != switches && (!has_switches || samples.event(id).is_clock());
        let running = samples.event_ids().find(may_run);
        let off_cpu = EventId(samples.events.len() as u32);
        let mut waiting = Waiting {
            off_cpu,
            wall: running.map(|_| EventId(off_cpu.0 + 1)),
            switches,
            running,
            sample_times: None,
            unsampled: Vec::new(),
            end: self.span().end,
        };
        if !has_switches {
            let mut times = FxHashMap::<u32, Vec<u64>>::default();
            for sample in self.samples_without_unwinding().flat_map(|batch| batch.list) {
                times.entry(sample.tid).or_default().push(sample.time);
            }
            times.values_mut().for_each(|times| times.sort_unstable());
            waiting.sample_times = Some(times);
        }

        let mut summary = self.samples.summary.clone();
        let mut count = |batch: &DecodedSamples| {
            for sample in batch.list.iter().filter(|sample| sample.event >= off_cpu) {
                summary.add(sample.event, None, [(sample.time, sample.period)].into_iter());
            }
        };
        let mut sampled = FxHashSet::default();
        for mut batch in self.samples_without_unwinding() {
            waiting.extend(self, &mut batch);
            let waits = batch.list.iter().filter(|sample| sample.event == off_cpu);
            sampled.extend(waits.map(|sample| (sample.tid, sample.time)));
            count(&batch);
        }
        // Only a capture is known to hold every switch of its threads.
        if self.kind == InputKind::Capture {
            waiting.unsampled = self.waits_other_than(&sampled, waiting.end);
            count(&waiting.without_stacks(self));
        }

        let samples = &mut self.samples;
        let names =
            [Some(Metric::OFF_CPU), waiting.wall.map(|_| Metric::WALL)].into_iter().flatten();
        samples
            .events
            .extend(names.map(|name| SampledEvent { name: name.into(), ..Default::default() }));
        samples.summary = summary;
        samples.preferred = waiting.wall.filter(|_| is_meant);
        samples.waiting = Some(waiting);
    }

    fn samples_without_unwinding(&self) -> impl Iterator<Item = DecodedSamples> {
        self.samples.read(self.unwind_context(), Unwinder::idle(), &|_| {})
    }

    /// Lists the waits that are not in `sampled`. A thread that was already waiting when the
    /// recording began has no switch out, so its first wait is among them.
    fn waits_other_than(
        &self,
        sampled: &FxHashSet<(u32, u64)>,
        end: u64,
    ) -> Vec<(u32, Option<u32>, Range<u64>)> {
        let start = self.span().start;
        let old = self.tasks.threads().filter(|(_, thread)| thread.since == 0 && thread.tid != 0);
        let first_waits = old.filter_map(|(_, thread)| {
            let slices = self.tasks.schedule.of(thread.tid, &(0..=u64::MAX));
            Some((thread.tid, None, start..slices.first()?.start))
        });
        let others = self.tasks.all_waits().filter(|it| !sampled.contains(&(it.tid, it.start)));
        first_waits
            .chain(others.map(|it| (it.tid, Some(it.cpu), it.start..it.end.min(end))))
            .collect()
    }
}

impl Waiting {
    /// Adds the derived samples to a batch of recorded ones.
    pub fn extend(&self, input: &Input, batch: &mut DecodedSamples) {
        for index in 0..batch.list.len() {
            let sample = batch.list[index].clone();
            if Some(sample.event) == self.switches {
                // Every switch ends in the same kernel function, so the user's frames tell more.
                let stack = batch.stack(sample.stack).without_kernel_frames();
                let sample = Sample { stack: batch.intern(&stack), ..sample };
                let times =
                    self.until_next_sample(&sample).or_else(|| self.wait_after(input, &sample));
                self.add_wait(input, sample, times.unwrap_or_default(), batch);
            } else if let Some(wall) = self.wall.filter(|_| Some(sample.event) == self.running) {
                let period =
                    self.until_next_sample(&sample).map_or(sample.period, |it| it.end - it.start);
                batch.list.extend((period > 0).then_some(Sample { event: wall, period, ..sample }));
            }
        }
        batch.list.sort_by_key(|sample| sample.time);
    }

    /// Makes the batch of the waits that have no sample.
    pub fn without_stacks(&self, input: &Input) -> DecodedSamples {
        let mut batch = DecodedSamples::default();
        let frames = [SampledStack::UNRECORDED].into();
        let stack = batch.add(SampledStack { frames, ..SampledStack::default() });
        for &(tid, cpu, ref times) in &self.unsampled {
            let thread = input.tasks.thread_at(tid, times.start);
            let pid = thread.map_or(tid, |id| input.tasks.thread(id).pid);
            let event = self.off_cpu;
            let sample = Sample {
                time: 0,
                period: 0,
                pid,
                tid,
                cpu,
                event,
                stack,
                branches: 0..0,
                operation: None,
            };
            self.add_wait(input, sample, times.clone(), &mut batch);
        }
        batch.list.sort_by_key(|sample| sample.time);
        batch
    }

    fn add_wait(
        &self,
        input: &Input,
        sample: Sample,
        times: Range<u64>,
        batch: &mut DecodedSamples,
    ) {
        let Range { start: time, end } = input.clipped(times);
        let events = [Some(self.off_cpu), self.wall].into_iter().flatten().filter(|_| end > time);
        let of = |event| Sample { event, time, period: end - time, branches: 0..0, ..sample };
        batch.list.extend(events.map(of));
    }

    /// The kernel takes the sample just before it writes the switch record.
    fn wait_after(&self, input: &Input, sample: &Sample) -> Option<Range<u64>> {
        let wait = input.tasks.waits_of(sample.tid, sample.time..u64::MAX).first()?;
        Some(wait.start..wait.end.min(self.end))
    }

    /// Returns `None` if there are switch records. A thread's last sample lasts no time.
    fn until_next_sample(&self, sample: &Sample) -> Option<Range<u64>> {
        let times = self.sample_times.as_ref()?.get(&sample.tid)?;
        let next = times.get(times.partition_point(|&time| time <= sample.time));
        Some(sample.time..next.copied().unwrap_or(sample.time))
    }
}
