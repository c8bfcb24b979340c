//! Writes the Firefox Profiler's processed format.
//!
//! The format holds samples, and the viewer loads all of them into memory. Trace is therefore
//! turned into a limited number of samples. The weight of each is what its stack has cost
//! since the previous sample of that stack.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{Call, CallEvent, CallSink, CallTree, ExplainedWait, Link, Moment, Pause},
    profile::{FunctionId, Functions, Resolver},
};
use coretrail_format::{Finding, text::plain};
use coretrail_input::{
    Input,
    model::{EventId, Filter, Metric, Sample, Scope},
    progress::ProgressFn,
};
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerTiming,
    ProcessHandle, Profile, ReferenceTimestamp, SamplingInterval, StackHandle, StaticSchemaMarker,
    StaticSchemaMarkerField, StringHandle, ThreadHandle, Timestamp,
};
use rustc_hash::FxHashMap;

use super::{
    naming::{TrackOwner, label},
    source::{CallSource, TimeAxis, sampled_waits},
};

/// Trace is turned into at most this many samples, plus one for each distinct stack.
const MAX_SAMPLES: u64 = 200_000;

/// Only this many gaps and waits get a marker. Later gaps are visible only as unknown callers.
const MAX_MARKERS: usize = 10_000;

struct NamedMarker(StringHandle);

impl StaticSchemaMarker for NamedMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Event";
    const FIELDS: &'static [StaticSchemaMarkerField] = &[];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.0
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.0
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}

/// Identifies a stack by its thread, its caller's stack and its innermost function. A key without a
/// function stands for callers that are missing.
type StackKey = (ThreadHandle, Option<StackHandle>, Option<FunctionId>);

struct FirefoxProfile<'a> {
    input: &'a Input,
    profile: Profile,
    user: CategoryHandle,
    kernel: CategoryHandle,
    processes: FxHashMap<u32, ProcessHandle>,
    stacks: FxHashMap<StackKey, StackHandle>,
    /// The time, thread, stack and weight of each sample.
    samples: Vec<(u64, ThreadHandle, StackHandle, u64)>,
    markers: usize,
}

impl<'a> FirefoxProfile<'a> {
    fn new(input: &'a Input, caption: &str) -> Self {
        let start =
            ReferenceTimestamp::from_millis_since_unix_epoch(input.session.wall_time as f64 / 1e6);
        let title = format!("{} ({caption})", input.session.command.join(" "));
        let mut profile =
            Profile::new(&plain(title.trim()), start, SamplingInterval::from_millis(1));
        profile.set_symbolicated(true);
        let user = profile.add_category("User", CategoryColor::Yellow);
        let kernel = profile.add_category("Kernel", CategoryColor::Orange);
        Self {
            input,
            profile,
            user,
            kernel,
            processes: FxHashMap::default(),
            stacks: FxHashMap::default(),
            samples: Vec::new(),
            markers: 0,
        }
    }

    fn thread(&mut self, scope: Scope, time: u64) -> ThreadHandle {
        let TrackOwner { pid, tid, process, thread } = TrackOwner::of(self.input, scope);
        let time = Timestamp::from_nanos_since_reference(time);
        let profile = &mut self.profile;
        let process = *self.processes.entry(pid).or_insert_with(|| {
            profile.add_process(&process, pid, Timestamp::from_nanos_since_reference(0))
        });
        let handle = profile.add_thread(process, tid, time, pid == tid && pid != 0);
        profile.set_thread_name(handle, &thread);
        handle
    }

    fn stack(
        &mut self,
        key @ (thread, below, function): StackKey,
        functions: &Functions,
    ) -> StackHandle {
        *self.stacks.entry(key).or_insert_with(|| {
            let function = function.map(|id| &functions[id]);
            let name = function.map_or(CallTree::UNKNOWN_CALLER.into(), label);
            let image = function.and_then(|function| function.image);
            let kernel = image.is_some_and(|image| self.input.images.get(image).is_kernel());
            let frame = FrameInfo {
                frame: Frame::Label(self.profile.intern_string(&name)),
                category_pair: if kernel { self.kernel } else { self.user }.into(),
                flags: FrameFlags::empty(),
            };
            let frame = self.profile.intern_frame(thread, frame);
            self.profile.intern_stack(thread, below, frame)
        })
    }

    /// Marks a moment, or the times up to `end`.
    fn mark(&mut self, thread: ThreadHandle, name: &str, start: u64, end: Option<u64>) {
        if self.markers < MAX_MARKERS {
            self.markers += 1;
            let start = Timestamp::from_nanos_since_reference(start);
            let timing = end.map_or(MarkerTiming::Instant(start), |end| {
                MarkerTiming::Interval(start, Timestamp::from_nanos_since_reference(end))
            });
            let name = self.profile.intern_string(name);
            self.profile.add_marker(thread, timing, NamedMarker(name));
        }
    }

    /// Marks a wait. `place` turns times into positions on the axis.
    fn mark_wait(
        &mut self,
        thread: ThreadHandle,
        wait: &ExplainedWait,
        place: impl Fn(u64) -> Option<u64>,
    ) {
        let Some(start) = place(wait.times.start) else { return };
        let name = match wait.wakeup {
            Some((_, Some(waker))) => format!("{}, woken by thread {waker}", wait.label()),
            _ => wait.label(),
        };
        self.mark(thread, &name, start, place(wait.times.end));
    }

    fn write(mut self, out: &mut impl Write) -> io::Result<()> {
        self.samples.sort_by_key(|&(time, ..)| time);
        // The viewer draws each sample as wide as the interval.
        let span = self.samples.last().map_or(0, |&(time, ..)| time);
        let interval = span / self.samples.len().max(1) as u64;
        self.profile.set_interval(SamplingInterval::from_nanos(interval.max(1)));
        for (time, thread, stack, mut weight) in self.samples {
            let time = Timestamp::from_nanos_since_reference(time);
            while weight > 0 {
                let part = i32::try_from(weight).unwrap_or(i32::MAX);
                self.profile.add_sample(thread, time, Some(stack), CpuDelta::ZERO, part);
                weight -= part as u64;
            }
        }
        let mut out = io::BufWriter::new(out);
        serde_json::to_writer(&mut out, &self.profile)?;
        out.flush()
    }
}

#[derive(Default)]
struct FirefoxTrack {
    thread: Option<ThreadHandle>,
    /// For each open call, this holds the stack that ends in that call.
    stacks: Vec<StackHandle>,
    last: Option<Moment>,
    pause: Option<Pause>,
}

struct StackSampler<'a> {
    document: FirefoxProfile<'a>,
    functions: &'a Functions,
    axis: TimeAxis,
    metric: Metric,
    period: u64,
    tracks: Vec<FirefoxTrack>,
    /// For each stack, this holds the cost that is not in a sample yet, and the time of the last
    /// part of it.
    unsampled: FxHashMap<(ThreadHandle, StackHandle), (u64, u64)>,
}

impl CallSink for StackSampler<'_> {
    fn event(&mut self, at: &Moment, _: &[Call], event: CallEvent) -> io::Result<()> {
        let document = &mut self.document;
        let time = self.axis.place(at);
        let track = at.track.slot(&mut self.tracks);
        let thread = *track.thread.get_or_insert_with(|| document.thread(at.scope, time));
        let last = track.last.replace(*at).unwrap_or(*at);
        let since = self.axis.place(&last);
        let input = document.input;
        let mut off_cpu = 0;
        if let Some(pause) = track.pause.filter(|_| event == CallEvent::Resume) {
            for wait in pause.waits(input, at.time) {
                off_cpu += wait.duration();
                document.mark_wait(thread, &wait, |time| self.axis.place_of_time(time));
            }
        }
        let ran = match self.metric {
            Metric::OffCpu => off_cpu,
            Metric::Time if track.pause.is_some() => 0,
            metric => at.reading(metric).saturating_sub(last.reading(metric)),
        };
        let top = track.stacks.last().copied();
        if let Some(stack) = top.filter(|_| ran > 0) {
            let unsampled = self.unsampled.entry((thread, stack)).or_default();
            *unsampled = (unsampled.0 + ran, since);
            // A long stretch without a call becomes several samples.
            let samples = unsampled.0 / self.period;
            for sample in 0..samples {
                let time = since + (time - since) / samples * sample;
                document.samples.push((time, thread, stack, self.period));
            }
            unsampled.0 %= self.period;
        }
        match event {
            CallEvent::Enter(_) if track.stacks.len() >= CallTree::MAX_DEPTH as usize => {
                track.stacks.extend(top);
            }
            CallEvent::Enter(call) => {
                let mut below = top;
                if call.link == Link::Unknown {
                    below = Some(document.stack((thread, below, None), self.functions));
                }
                track
                    .stacks
                    .push(document.stack((thread, below, Some(call.function)), self.functions));
            }
            CallEvent::Leave(..) => _ = track.stacks.pop(),
            CallEvent::Gap(why) => {
                document.mark(thread, &format!("gap: {}", why.name()), time, None)
            }
            CallEvent::Pause { exception, address } => {
                track.pause = Some(Pause { at: *at, exception, address });
            }
            CallEvent::Resume => track.pause = None,
            _ => {}
        }
        Ok(())
    }
}

/// Adds up a reading over all tracks, to learn how much one sample must stand for.
struct Total {
    metric: Metric,
    last: Vec<Option<u64>>,
    sum: u64,
}

impl CallSink for Total {
    fn event(&mut self, at: &Moment, _: &[Call], _: CallEvent) -> io::Result<()> {
        let reading = at.reading(self.metric);
        let last = at.track.slot(&mut self.last).replace(reading).unwrap_or(reading);
        self.sum = self.sum.saturating_add(reading.saturating_sub(last));
        Ok(())
    }
}

/// Writes a profile with one track for each thread, and returns the findings about the stacks and
/// the time axis. For trace, the weights add up to the count of the metric.
pub fn firefox(
    input: &Input,
    calls: &CallSource<'_>,
    progress: ProgressFn<'_>,
    out: &mut impl Write,
) -> io::Result<Vec<Finding>> {
    let (timeline, metric) = match *calls {
        CallSource::Traced(ref timeline, metric) => (&**timeline, metric),
        CallSource::Sampled(event, filter) => {
            return samples(input, filter, event, progress).write(out).map(|()| Vec::new());
        }
    };
    let axis = TimeAxis::of(input, timeline, metric);
    let (unit, total) = match metric {
        Metric::Instructions if timeline.only.is_none() => {
            ("an instruction".into(), timeline.instructions)
        }
        _ => {
            let mut total = Total { metric, last: Vec::new(), sum: 0 };
            timeline.play(progress, &mut total)?;
            (format!("one unit of {}", metric.name(input)), total.sum)
        }
    };
    let mut sampler = StackSampler {
        document: FirefoxProfile::new(input, &format!("a sample is {unit}; {}", axis.caption())),
        metric,
        functions: &timeline.functions,
        axis,
        period: total.div_ceil(MAX_SAMPLES).max(1),
        tracks: Vec::new(),
        unsampled: FxHashMap::default(),
    };
    timeline.play(progress, &mut sampler)?;
    let rest = sampler
        .unsampled
        .into_iter()
        .map(|((thread, stack), (unsampled, time))| (time, thread, stack, unsampled));
    sampler.document.samples.extend(rest);
    sampler.document.write(out)?;
    Ok(timeline.findings.iter().cloned().chain(axis.finding(input)).collect())
}

/// Converts the samples of one event. The unit of weight is the event's shortest period.
fn samples<'a>(
    input: &'a Input,
    filter: &Filter,
    event: EventId,
    progress: ProgressFn<'_>,
) -> FirefoxProfile<'a> {
    let mut start = u64::MAX;
    let mut shortest = u64::MAX;
    let mut longest = 0;
    let all = input.sample_batches(progress).flat_map(|batch| batch.list);
    for Sample { time, period, .. } in all.filter(|sample| sample.event == event) {
        start = start.min(time);
        shortest = shortest.min(period);
        longest = longest.max(period);
    }
    let unit = shortest.min(longest).max(longest >> 30).max(1);
    let name = &input.samples.event(event).name;
    let mut document = FirefoxProfile::new(input, &format!("a sample is {unit} of {name}"));
    let mut resolver = Resolver::new(input);
    let mut threads = FxHashMap::default();
    for batch in input.sample_batches(progress) {
        let mut stacks = FxHashMap::default();
        for sample in batch.list.iter().filter(|sample| sample.event == event) {
            let (scope, view) = resolver.place(sample);
            let time = sample.time - start;
            if !filter.admits(input, scope) {
                continue;
            }
            let owner = (scope.thread, scope.cpu.filter(|_| scope.thread.is_none()));
            let thread = *threads.entry(owner).or_insert_with(|| document.thread(scope, time));
            let stack = *stacks.entry((thread, view, sample.stack)).or_insert_with(|| {
                let stack = batch.stack(sample.stack);
                let cut = stack.cut.map(|_| None);
                let inward = resolver.frames(view, stack).iter().rev();
                let frames: Vec<_> =
                    cut.into_iter().chain(inward.map(|f| Some(f.function))).collect();
                frames.into_iter().fold(None, |below, function| {
                    Some(document.stack((thread, below, function), &resolver.functions))
                })
            });
            let weight = (sample.period.saturating_add(unit / 2) / unit).max(1);
            document.samples.extend(stack.map(|stack| (time, thread, stack, weight)));
        }
    }
    for (tid, wait) in sampled_waits(input) {
        if let Some(&thread) = threads.get(&(input.tasks.thread_at(tid, wait.times.start), None)) {
            document.mark_wait(thread, &wait, |time| Some(time.saturating_sub(start)));
        }
    }
    document
}
