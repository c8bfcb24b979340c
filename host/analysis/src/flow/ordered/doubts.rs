//! Uses the side-band records to tell whether a thread may have run between two of its arrivals.

use std::ops::RangeInclusive;

use coretrail_code::tasks::ThreadId;
use coretrail_decode::GapReason;
use coretrail_input::{
    Input,
    model::{ChunkId, Trace},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::tape::Doubt;
use crate::flow::visitor::Attribution;

/// Describes where a thread ran during one chunk's window.
#[derive(Clone, Default)]
struct Stay {
    /// When it first ran on a CPU of the chunk.
    since: u64,
    /// Whether the order of the chunks is enough to order the thread's flow.
    in_sequence: bool,
    /// Set if it left the chunk's CPUs and came back. In between it ran on CPUs of another sink,
    /// or on CPUs that were not traced.
    excursion: Option<Doubt>,
    cpus: Vec<u32>,
}

/// The last arrival of a thread.
#[derive(Clone, Copy)]
struct Seen {
    chunk: ChunkId,
    since: u64,
    /// Flow that began before this time may have been delivered out of order.
    unordered_until: Option<u64>,
    /// The value that [`Doubts::losses`] had then.
    losses: Losses,
}

#[derive(Clone, Copy, Default)]
struct Losses {
    all: u64,
    /// The number of losses that may have hit any thread.
    anonymous: u64,
}

/// A CPU whose trace is missing from some point until its buffer's next arrival.
#[derive(Clone)]
struct Blind {
    buffer: usize,
    cpu: Option<u32>,
    window: RangeInclusive<u64>,
}

#[derive(Clone)]
pub(super) struct Doubts<'a> {
    input: &'a Input,
    trace: &'a Trace,
    /// For each buffer, the stays of its current chunk.
    stays: Vec<(usize, FxHashMap<ThreadId, Stay>)>,
    seen: FxHashMap<ThreadId, Seen>,
    blind: Vec<Blind>,
    /// The IDs of threads that ran on a CPU around the time that it lost trace.
    suspects: FxHashSet<u32>,
    losses: Losses,
}

impl<'a> Doubts<'a> {
    pub fn new(input: &'a Input, trace: &'a Trace) -> Self {
        Self {
            input,
            trace,
            stays: vec![Default::default(); trace.buffers.len()],
            seen: FxHashMap::default(),
            blind: Vec::new(),
            suspects: FxHashSet::default(),
            losses: Losses::default(),
        }
    }

    /// Estimates the bytes of memory that a clone takes.
    pub fn memory(&self) -> usize {
        let stays: usize = self.stays.iter().map(|(_, stays)| 1 + stays.capacity()).sum();
        stays * size_of::<Stay>() + self.seen.capacity() * size_of::<Seen>()
    }

    /// Returns a time by which to order an arrival, for trace without timestamps.
    pub fn estimate(&mut self, chunk: ChunkId, by: &Attribution) -> u64 {
        match by.scope.thread {
            Some(thread) => self.stay(chunk, by, thread).since,
            None => *self.window(chunk).start(),
        }
    }

    pub fn gap(&mut self, chunk: ChunkId, by: &Attribution, reason: GapReason) {
        // The other gaps are too short to hide a whole visit of another thread.
        if matches!(reason, GapReason::Lost | GapReason::Unsynced | GapReason::BadPacket) {
            let buffer = chunk.buffer;
            let cpu = by.scope.cpu;
            let window = self.trace.buffers[buffer].loss_window(chunk.index);
            let mut blind = Blind { buffer, cpu, window };
            self.suspect(&blind);
            if let Some(at) = self.blind.iter().position(|b| (b.buffer, b.cpu) == (buffer, cpu)) {
                blind.window = *self.blind.swap_remove(at).window.start()..=*blind.window.end();
            }
            self.blind.push(blind);
        }
    }

    /// Notes an arrival that is being delivered, and returns any doubt about it. `dated` says that
    /// a timestamp decided its place in the order.
    pub fn arrive(
        &mut self,
        chunk: ChunkId,
        by: &Attribution,
        dated: bool,
    ) -> Option<(ThreadId, Doubt)> {
        while let Some(at) = self.blind.iter().position(|blind| blind.buffer == chunk.buffer) {
            let blind = self.blind.swap_remove(at);
            self.suspect(&blind);
        }
        let thread = by.scope.thread?;
        let window = self.window(chunk);
        let &Stay { since, in_sequence, excursion, .. } = self.stay(chunk, by, thread);
        let excursion = excursion.filter(|&doubt| doubt == Doubt::Lost || !dated);

        let before = self.seen.get(&thread).copied();
        let unordered = (excursion == Some(Doubt::Unordered)).then_some(*window.end());
        let unordered_until = before.and_then(|seen| seen.unordered_until).max(unordered);
        self.seen.insert(thread, Seen { chunk, since, unordered_until, losses: self.losses });
        let suspected = self.suspects.remove(&self.input.tasks.thread(thread).tid);
        let before = before?;

        let cpus = &self.stays[chunk.buffer].1[&thread].cpus;
        let may_hide_it = |blind: &Blind| {
            (blind.window.start() <= window.end() && window.start() <= blind.window.end())
                && self.scheduled(blind).is_none_or(|cpu| cpus.contains(&cpu))
        };
        let moved = before.chunk.buffer != chunk.buffer;
        let doubt = if suspected
            || before.losses.anonymous != self.losses.anonymous
            || (cpus.is_empty() && before.losses.all != self.losses.all)
            || self.blind.iter().any(may_hide_it)
        {
            Some(Doubt::Lost)
        } else if (moved && !dated && !in_sequence)
            || (before.chunk != chunk && before.unordered_until >= Some(before.since))
        {
            Some(Doubt::Unordered)
        } else {
            excursion
        };
        Some((thread, doubt?))
    }

    fn window(&self, chunk: ChunkId) -> RangeInclusive<u64> {
        self.trace.buffers[chunk.buffer].window(chunk.index)
    }

    /// Returns the CPU, if switch records say which threads ran there.
    fn scheduled(&self, blind: &Blind) -> Option<u32> {
        blind.cpu.filter(|_| !self.input.tasks.schedule.is_empty())
    }

    fn suspect(&mut self, blind: &Blind) {
        match self.scheduled(blind) {
            Some(cpu) => {
                let runs = self.input.tasks.schedule.on(cpu, &blind.window);
                self.suspects.extend(runs.iter().map(|run| run.tid));
            }
            None => self.losses.anonymous += 1,
        }
        self.losses.all += 1;
    }

    fn stay(&mut self, id: ChunkId, by: &Attribution, thread: ThreadId) -> &Stay {
        let window = self.window(id);
        let tasks = &self.input.tasks;
        let trace = self.trace;
        let (index, stays) = &mut self.stays[id.buffer];
        if std::mem::replace(index, id.index) != id.index {
            stays.clear();
        }
        stays.entry(thread).or_insert_with(|| {
            let chunk = trace.chunk(id);
            let sink = &trace.source(by.source).sink;
            let sources = chunk.layout.sources().map(|source| trace.source(source));
            let here: Vec<_> = sources.filter(|s| s.sink == *sink).map(|s| s.cpu).collect();
            let one_sink = trace.sources.iter().all(|source| here.contains(&source.cpu));

            let runs = tasks.schedule.of(tasks.thread(thread).tid, &window);
            let mut cpus: Vec<u32> = runs.iter().map(|run| run.cpu).collect();
            let is_here = |cpu: &u32| here.contains(&Some(*cpu));
            let is_traced = |cpu| trace.sources.iter().any(|s| s.cpu.is_none_or(|c| c == cpu));
            let first = cpus.iter().position(is_here);
            let between = first.zip(cpus.iter().rposition(is_here)).map_or(0..0, |(a, b)| a..b);
            let away = || cpus[between.clone()].iter().filter(|cpu| !is_here(cpu));
            let excursion = if away().any(|&cpu| !is_traced(cpu)) {
                Some(Doubt::Lost)
            } else {
                away().next().map(|_| Doubt::Unordered)
            };
            cpus.sort_unstable();
            cpus.dedup();

            let (since, in_sequence) = if one_sink || tasks.schedule.is_empty() {
                // A chunk of one thread ends when that thread leaves the CPU.
                (*window.end(), chunk.time.is_some() && (one_sink || chunk.tid.is_some()))
            } else {
                (first.map_or(0, |at| runs[at].start).max(*window.start()), first.is_some())
            };
            // Without switch records, any pause may hide a visit to another sink.
            let unwatched = tasks.schedule.is_empty()
                && !(in_sequence || one_sink)
                && trace.buffers.iter().filter(|buffer| !buffer.chunks.is_empty()).count() > 1;
            let excursion = excursion.or(unwatched.then_some(Doubt::Unordered));
            Stay { since, in_sequence, excursion, cpus }
        })
    }
}
