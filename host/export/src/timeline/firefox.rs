//! The Firefox Profiler's processed format.
//!
//! The format holds samples, and its viewer loads them all. So trace becomes a bounded number of
//! samples, each weighted by the instructions that its stack ran since that stack's last sample.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{Call, CallEvent, CallSink, CallTree, Link, Moment},
    profile::{FunctionId, Functions, Resolver},
};
use coretrail_format::{Finding, text::plain};
use coretrail_input::{
    Input,
    model::{EventId, Filter, Sample, Scope},
    progress::ProgressFn,
};
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerTiming,
    ProcessHandle, Profile, ReferenceTimestamp, SamplingInterval, StackHandle, StaticSchemaMarker,
    StaticSchemaMarkerField, StringHandle, ThreadHandle, Timestamp,
};
use rustc_hash::FxHashMap;

use super::{Axis, Calls, Owner};

/// Trace gives at most this many samples, and one more for each distinct stack.
const MAX_SAMPLES: u64 = 200_000;

/// Further gaps show only as unknown callers.
const MAX_MARKERS: usize = 10_000;

struct GapMarker(StringHandle);

impl StaticSchemaMarker for GapMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Gap";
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

/// A frame above a stack; without a function it stands for missing callers.
type StackKey = (ThreadHandle, Option<StackHandle>, Option<FunctionId>);

struct Document<'a> {
    input: &'a Input,
    profile: Profile,
    user: CategoryHandle,
    kernel: CategoryHandle,
    processes: FxHashMap<u32, ProcessHandle>,
    stacks: FxHashMap<StackKey, StackHandle>,
    samples: Vec<(u64, ThreadHandle, StackHandle, u64)>,
}

impl<'a> Document<'a> {
    fn new(input: &'a Input, caption: &str) -> Self {
        let start =
            ReferenceTimestamp::from_millis_since_unix_epoch(input.session.wall_time as f64 / 1e6);
        let title = format!("{} ({caption})", input.session.command.join(" "));
        let mut profile =
            Profile::new(&plain(title.trim()), start, SamplingInterval::from_millis(1));
        profile.set_symbolicated(true);
        let user = profile.add_category("User", CategoryColor::Yellow);
        let kernel = profile.add_category("Kernel", CategoryColor::Orange);
        let (processes, stacks, samples) = Default::default();
        Self { input, profile, user, kernel, processes, stacks, samples }
    }

    fn thread(&mut self, scope: Scope, time: u64) -> ThreadHandle {
        let Owner { pid, tid, process, thread } = Owner::of(self.input, scope);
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
            let name = function.map_or(CallTree::UNKNOWN_CALLER.into(), super::label);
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
struct Track {
    thread: Option<ThreadHandle>,
    /// The stack up to each open frame.
    stacks: Vec<StackHandle>,
    instructions: u64,
    time: u64,
}

struct Sampler<'a> {
    document: Document<'a>,
    functions: &'a Functions,
    axis: Axis,
    period: u64,
    tracks: Vec<Track>,
    /// For each stack, the instructions that no sample holds yet, and when the last of them ran.
    owed: FxHashMap<(ThreadHandle, StackHandle), (u64, u64)>,
    markers: usize,
}

impl CallSink for Sampler<'_> {
    fn event(&mut self, at: &Moment, _: &[Call], event: CallEvent) -> io::Result<()> {
        let (document, time) = (&mut self.document, self.axis.place(at));
        let track = at.track.slot(&mut self.tracks);
        let thread = *track.thread.get_or_insert_with(|| document.thread(at.scope, time));
        let ran = at.instructions - std::mem::replace(&mut track.instructions, at.instructions);
        let (since, top) = (std::mem::replace(&mut track.time, time), track.stacks.last().copied());
        if let Some(stack) = top.filter(|_| ran > 0) {
            let owed = self.owed.entry((thread, stack)).or_default();
            *owed = (owed.0 + ran, since);
            // A long stretch without a call becomes several samples.
            let samples = owed.0 / self.period;
            for sample in 0..samples {
                let time = since + (time - since) / samples * sample;
                document.samples.push((time, thread, stack, self.period));
            }
            owed.0 %= self.period;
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
            CallEvent::Gap(why) if self.markers < MAX_MARKERS => {
                self.markers += 1;
                let name = document.profile.intern_string(&format!("gap: {}", why.name()));
                let timing = MarkerTiming::Instant(Timestamp::from_nanos_since_reference(time));
                document.profile.add_marker(thread, timing, GapMarker(name));
            }
            _ => {}
        }
        Ok(())
    }
}

/// A track for each thread. The weights of trace are its exact instructions.
pub fn firefox(
    input: &Input,
    calls: Calls<'_>,
    progress: ProgressFn<'_>,
    out: &mut impl Write,
) -> io::Result<Vec<Finding>> {
    let timeline = match calls {
        Calls::Traced(timeline) => *timeline,
        Calls::Sampled(event, filter) => {
            return samples(input, filter, event, progress).write(out).map(|()| Vec::new());
        }
    };
    let axis = Axis::of(&timeline);
    let mut sampler = Sampler {
        document: Document::new(input, &format!("a sample is an instruction; {}", axis.caption())),
        functions: &timeline.functions,
        axis,
        period: timeline.instructions.div_ceil(MAX_SAMPLES).max(1),
        tracks: Vec::new(),
        owed: FxHashMap::default(),
        markers: 0,
    };
    timeline.play(progress, &mut sampler)?;
    let rest =
        sampler.owed.into_iter().map(|((thread, stack), (owed, time))| (time, thread, stack, owed));
    sampler.document.samples.extend(rest);
    sampler.document.write(out)?;
    Ok(timeline.findings.into_iter().chain(axis.finding()).collect())
}

/// Each sample weighs as many of the event's shortest periods as it stands for.
fn samples<'a>(
    input: &'a Input,
    filter: &Filter,
    event: EventId,
    progress: ProgressFn<'_>,
) -> Document<'a> {
    let (mut start, mut shortest, mut longest) = (u64::MAX, u64::MAX, 0);
    let all = input.sample_batches(progress).flat_map(|batch| batch.list);
    for Sample { time, period, .. } in all.filter(|sample| sample.event == event) {
        (start, shortest, longest) = (start.min(time), shortest.min(period), longest.max(period));
    }
    let unit = shortest.min(longest).max(longest >> 30).max(1);
    let name = &input.samples.event(event).name;
    let mut document = Document::new(input, &format!("a sample is {unit} of {name}"));
    let mut resolver = Resolver::new(input);
    let mut threads = FxHashMap::default();
    for batch in input.sample_batches(progress) {
        let mut stacks = FxHashMap::default();
        for sample in batch.list.iter().filter(|sample| sample.event == event) {
            let ((scope, view), time) = (resolver.place(sample), sample.time - start);
            if !filter.admits(input, scope) {
                continue;
            }
            let owner = (scope.thread, scope.cpu.filter(|_| scope.thread.is_none()));
            let thread = *threads.entry(owner).or_insert_with(|| document.thread(scope, time));
            let stack = *stacks.entry((thread, view, sample.stack)).or_insert_with(|| {
                let stack = batch.stack(sample.stack);
                let cut = stack.cut.then_some(None);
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
    document
}
