//! An input's samples. They stay in its file, and each pass reads them again, a batch at a time.

use std::collections::BTreeMap;

use coretrail_code::unwind::Unwinder;

use super::{DecodedSamples, EventId, Input};
use crate::progress::{Advance, Pass, ProgressFn};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SampledEvent {
    pub name: String,
    /// Samples that the kernel or the agent dropped.
    pub lost: u64,
    /// How often the kernel throttled the event.
    pub throttled: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventTotal {
    pub samples: u64,
    /// The sum of their periods.
    pub period: u64,
}

/// What is known of the samples without a pass over them.
#[derive(Clone, Debug, Default)]
pub struct SampleSummary {
    pub(crate) by_event: Vec<EventTotal>,
    pub by_cpu: BTreeMap<u32, u64>,
    /// Whether any sample has a caller, or a copied stack in which to find one.
    pub has_stacks: bool,
    pub has_branches: bool,
}

impl SampleSummary {
    /// Counts samples of one event on one CPU.
    pub(crate) fn add(
        &mut self,
        event: EventId,
        cpu: Option<u32>,
        periods: impl ExactSizeIterator<Item = u64>,
    ) {
        let samples = periods.len() as u64;
        self.by_event.resize(self.by_event.len().max(event.0 as usize + 1), EventTotal::default());
        let tally = &mut self.by_event[event.0 as usize];
        tally.samples += samples;
        tally.period = periods.fold(tally.period, u64::saturating_add);
        if let Some(cpu) = cpu {
            *self.by_cpu.entry(cpu).or_default() += samples;
        }
    }

    pub fn of(&self, event: usize) -> EventTotal {
        self.by_event.get(event).copied().unwrap_or_default()
    }
}

type Reader = Box<dyn Fn(&Input, &mut Unwinder) -> DecodedSamples + Send + Sync>;

#[derive(Default)]
pub struct Samples {
    pub events: Vec<SampledEvent>,
    pub census: SampleSummary,
    /// Each with its size in the file.
    batches: Vec<(u64, Reader)>,
}

impl Samples {
    /// Adds a batch that is in the census already.
    pub(crate) fn add_batch(
        &mut self,
        bytes: usize,
        read: impl Fn(&Input, &mut Unwinder) -> DecodedSamples + Send + Sync + 'static,
    ) {
        self.batches.push((bytes as u64, Box::new(read)));
    }

    /// The event that `id` names. The ID must come from this input.
    pub fn event(&self, id: EventId) -> &SampledEvent {
        &self.events[id.0 as usize]
    }

    /// The IDs of all events, in order.
    pub fn event_ids(&self) -> impl Iterator<Item = EventId> + use<> {
        (0..self.events.len() as u32).map(EventId)
    }

    /// The event of this name, or else the only one that has it before its modifiers or terms.
    pub fn event_named(&self, name: &str) -> Option<EventId> {
        let names = || self.event_ids().map(|id| (id, self.event(id).name.as_str()));
        let is_decorated =
            |own: &str| own.strip_prefix(name).is_some_and(|rest| rest.starts_with([':', '/']));
        let mut decorated = names().filter(|(_, own)| is_decorated(own));
        let only = decorated.next().filter(|_| decorated.next().is_none());
        Some(names().find(|(_, own)| *own == name).or(only)?.0)
    }

    /// Of all events.
    pub fn count(&self) -> u64 {
        self.census.by_event.iter().map(|tally| tally.samples).sum()
    }

    pub fn has_stacks(&self) -> bool {
        self.census.has_stacks
    }

    /// Drops the samples, and keeps the events.
    pub fn clear(&mut self) {
        *self = Self { events: std::mem::take(&mut self.events), ..Self::default() };
    }
}

impl Input {
    /// A pass over the samples, in the order of the file. Copied stacks are unwound on the way.
    pub fn sample_batches<'a>(
        &'a self,
        progress: ProgressFn<'a>,
    ) -> impl Iterator<Item = DecodedSamples> {
        let (batches, mut unwinder) = (&self.samples.batches, Unwinder::default());
        if !batches.is_empty() {
            progress(Advance::Begin(Pass::Samples, batches.iter().map(|(bytes, _)| bytes).sum()));
        }
        batches.iter().map(move |(bytes, read)| {
            progress(Advance::By(*bytes));
            read(self, &mut unwinder)
        })
    }
}
