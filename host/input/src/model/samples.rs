//! An input's samples. They stay in the file, and each pass reads them again, one batch at a time.

use std::collections::BTreeMap;

use coretrail_code::{
    images::Images,
    tasks::Tasks,
    unwind::{AddressSpaceView, Unwinder},
};
use coretrail_format::records::Device;

use super::{DecodedSamples, EventId, waiting::Waiting};
use crate::progress::{Advance, Pass, ProgressFn};

/// An event that was sampled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SampledEvent {
    /// The event's name, with any modifiers, such as `cycles:u`.
    pub name: String,
    /// How many samples the kernel or the agent dropped.
    pub lost: u64,
    /// How often the kernel throttled the event.
    pub throttled: u64,
    /// Whether its samples describe operations, as those of Arm SPE do.
    pub has_operations: bool,
}

impl SampledEvent {
    /// Returns whether the event counts the nanoseconds that a thread runs.
    pub fn is_clock(&self) -> bool {
        self.name.starts_with("cpu-clock") || self.name.starts_with("task-clock")
    }
}

/// The totals over all samples of one event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventTotal {
    /// The number of samples.
    pub samples: u64,
    /// The sum of their periods.
    pub period: u64,
}

/// What was learned about the samples when the input was opened, so that it needs no further pass.
#[derive(Clone, Debug, Default)]
pub struct SampleSummary {
    pub(crate) by_event: Vec<EventTotal>,
    /// The number of samples on each CPU.
    pub by_cpu: BTreeMap<u32, u64>,
    /// Whether any sample has a caller, or a copied stack in which one may be found.
    pub has_stacks: bool,
    /// Whether any sample has a branch stack.
    pub has_branches: bool,
    /// The times of the earliest and of the latest sample.
    pub(crate) times: Option<[u64; 2]>,
}

impl SampleSummary {
    /// Counts samples of one event on one CPU, each given by its time and its period.
    pub(crate) fn add(
        &mut self,
        event: EventId,
        cpu: Option<u32>,
        list: impl ExactSizeIterator<Item = (u64, u64)>,
    ) {
        let samples = list.len() as u64;
        let sum = |(periods, [first, last]): (u64, [u64; 2]), (time, period): (u64, u64)| {
            (periods.saturating_add(period), [first.min(time), last.max(time)])
        };
        let (periods, times) = list.fold((0, [u64::MAX, 0]), sum);
        self.add_many(event, cpu, samples, periods, times);
    }

    /// Counts one or more samples by the sum of their periods, and their first and last times.
    pub(crate) fn add_many(
        &mut self,
        event: EventId,
        cpu: Option<u32>,
        samples: u64,
        periods: u64,
        times: [u64; 2],
    ) {
        self.by_event.resize(self.by_event.len().max(event.0 as usize + 1), EventTotal::default());
        let total = &mut self.by_event[event.0 as usize];
        total.samples += samples;
        total.period = total.period.saturating_add(periods);
        let [first, last] = self.times.unwrap_or(times);
        self.times = Some([first.min(times[0]), last.max(times[1])]);
        if let Some(cpu) = cpu {
            *self.by_cpu.entry(cpu).or_default() += samples;
        }
    }

    /// Returns the totals of the event at this position in [`Samples::events`].
    pub fn of(&self, event: usize) -> EventTotal {
        self.by_event.get(event).copied().unwrap_or_default()
    }
}

/// The parts of an input that are needed to unwind the stacks of its samples.
#[derive(Clone, Copy)]
pub(crate) struct UnwindContext<'a> {
    pub images: &'a Images,
    pub tasks: &'a Tasks,
    pub device: &'a Device,
}

impl<'a> UnwindContext<'a> {
    /// Returns the code that a thread could run at this time.
    pub fn space(&self, pid: u32, tid: u32, time: u64) -> AddressSpaceView<'a> {
        let Self { images, tasks, .. } = *self;
        let thread = tasks.thread_at(tid, time).or_else(|| tasks.thread_at(pid, time));
        AddressSpaceView { images, tasks, view: tasks.view(thread, time) }
    }
}

/// Reads one batch from the file.
type BatchReader = Box<dyn Fn(UnwindContext<'_>, &mut Unwinder) -> DecodedSamples + Send + Sync>;

/// The sampled events of an input. [`Input::sample_batches`](super::Input::sample_batches) reads
/// the samples themselves.
#[derive(Default)]
pub struct Samples {
    /// The events, in the order of their [`EventId`]s.
    pub events: Vec<SampledEvent>,
    /// The totals of the samples, and which kinds of data they have.
    pub summary: SampleSummary,
    /// The reader of each batch, with the batch's size in the file.
    batches: Vec<(u64, BatchReader)>,
    /// The event that reports use when the user names none, if it is not simply the first.
    pub preferred: Option<EventId>,
    pub(super) waiting: Option<Waiting>,
}

impl Samples {
    /// Adds a batch whose samples are already counted in the summary.
    pub(crate) fn add_batch(
        &mut self,
        bytes: usize,
        read: impl Fn(UnwindContext<'_>, &mut Unwinder) -> DecodedSamples + Send + Sync + 'static,
    ) {
        self.batches.push((bytes as u64, Box::new(read)));
    }

    /// Reads the batches again, in the order of the file.
    pub(super) fn read<'a>(
        &'a self,
        context: UnwindContext<'a>,
        mut unwinder: Unwinder,
        progress: ProgressFn<'a>,
    ) -> impl Iterator<Item = DecodedSamples> {
        if !self.batches.is_empty() {
            let bytes = self.batches.iter().map(|(bytes, _)| bytes).sum();
            progress(Advance::Begin(Pass::Samples, bytes));
        }
        self.batches.iter().map(move |(bytes, read)| {
            progress(Advance::By(*bytes));
            read(context, &mut unwinder)
        })
    }

    /// Returns the event that `id` identifies. The ID must come from this input.
    pub fn event(&self, id: EventId) -> &SampledEvent {
        &self.events[id.0 as usize]
    }

    /// Lists the IDs of all events, in order.
    pub fn event_ids(&self) -> impl Iterator<Item = EventId> + use<> {
        (0..self.events.len() as u32).map(EventId)
    }

    /// Finds the event with exactly this name. If there is none, it finds the only event whose name
    /// is `name` followed by modifiers or terms, as `cycles:u` is for `cycles`. The number of an
    /// SPE PMU may be left out too.
    pub fn event_named(&self, name: &str) -> Option<EventId> {
        let names = || self.event_ids().map(|id| (id, self.event(id).name.as_str()));
        let is_decorated = |own: &str| {
            own.strip_prefix(name)
                .is_some_and(|rest| rest.starts_with([':', '/']) || name == "arm_spe")
        };
        let mut decorated = names().filter(|(_, own)| is_decorated(own));
        let only = decorated.next().filter(|_| decorated.next().is_none());
        Some(names().find(|(_, own)| *own == name).or(only)?.0)
    }

    /// Returns whether an event was not recorded itself, but is made from the samples of others.
    pub fn is_derived(&self, id: EventId) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| id >= waiting.off_cpu)
    }

    /// Returns whether an event was sampled only to give waits their stacks.
    pub fn only_marks_waits(&self, id: EventId) -> bool {
        self.preferred.is_some() && self.waiting.as_ref().is_some_and(|it| it.switches == Some(id))
    }

    /// Returns the number of samples of all recorded events together.
    pub fn count(&self) -> u64 {
        let recorded = self.event_ids().filter(|&id| !self.is_derived(id));
        recorded.map(|id| self.summary.of(id.0 as usize).samples).sum()
    }

    /// Returns whether any sample has a caller, or a copied stack in which one may be found.
    pub fn has_stacks(&self) -> bool {
        self.summary.has_stacks
    }

    /// Drops the samples, but keeps the events.
    pub fn clear(&mut self) {
        *self = Self { events: std::mem::take(&mut self.events), ..Self::default() };
    }
}
