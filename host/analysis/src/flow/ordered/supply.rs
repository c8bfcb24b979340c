//! Keeps the workers a bounded distance ahead of the thread that reads the tapes.

use std::{
    collections::VecDeque,
    sync::{
        Condvar, Mutex, PoisonError,
        mpsc::{Receiver, Sender, TryRecvError, channel},
    },
};

use coretrail_input::{
    Input,
    model::{ChunkId, Trace},
    progress::{Advance, ProgressFn},
};
use coretrail_jobs::lock;

use super::{
    scribe::Scribe,
    tape::{Tapes, Transcriber},
};
use crate::flow::{
    attribute::SpaceIds,
    health::Health,
    parts::{Cutter, Part, PartStart, Sizes, Worker},
    visitor::Visitors,
};

/// Even an empty part takes some memory, so each counts as at least this much weight.
const LEAST_WEIGHT: usize = 1 << 10;

/// A sink that is emptied often gives parts that take less time to decode than to hand from thread
/// to thread. So a job takes further parts until it has this many bytes, or this many parts.
const JOB_BYTES: u64 = 8 << 10;
const JOB_PARTS: usize = 64;

/// Says from where on a buffer is to be decoded.
#[derive(Clone)]
pub(super) enum Position<'a> {
    Start,
    Part(Box<PartStart<'a>>),
    End,
}

pub(super) struct Supply<'a, 'w, T: Transcriber> {
    input: &'a Input,
    trace: &'a Trace,
    sizes: Sizes,
    progress: ProgressFn<'w>,
    ids: SpaceIds,
    /// The weight of the parts that may be ahead of the reader. Beyond that, each buffer gets one job.
    budget: usize,
    state: Mutex<State<'a, T::Transcript>>,
    /// Wakes the workers that have nothing to do.
    demand: Condvar,
}

struct State<'a, Transcript> {
    queues: Vec<Queue<'a, Transcript>>,
    /// The buffers for which a worker should try to cut a part.
    listed: VecDeque<usize>,
    /// The weight of the parts that have been cut, but not yet taken by the reader.
    ahead: usize,
    is_closed: bool,
}

/// The parts of one buffer.
struct Queue<'a, Transcript> {
    cutter: Option<Cutter<'a>>,
    next_chunk: usize,
    /// The tapes that are ready or being written, by job, each with the weight of its parts.
    coming: VecDeque<(Receiver<Tapes<'a, Transcript>>, usize)>,
    is_listed: bool,
}

/// Consecutive parts of one buffer, and where their tapes must go.
type Job<'a, Transcript> = (Vec<Part<'a>>, Sender<Tapes<'a, Transcript>>);

impl<'a, 'w, T: Transcriber> Supply<'a, 'w, T> {
    pub fn new(
        input: &'a Input,
        trace: &'a Trace,
        jobs: usize,
        sizes: Sizes,
        progress: ProgressFn<'w>,
        ids: SpaceIds,
        positions: Vec<Position<'a>>,
    ) -> Self {
        let queue = |position| {
            let (next_chunk, cutter) = match position {
                Position::Start => (0, None),
                Position::Part(start) => {
                    (start.id.chunk.index + 1, Some(Cutter::resume(input, trace, *start, sizes)))
                }
                Position::End => (usize::MAX, None),
            };
            Queue { cutter, next_chunk, coming: VecDeque::new(), is_listed: true }
        };
        let state = Mutex::new(State {
            listed: (0..positions.len()).collect(),
            queues: positions.into_iter().map(queue).collect(),
            ahead: 0,
            is_closed: false,
        });
        let budget = 2 * (jobs + 1) * sizes.part;
        Self { input, trace, sizes, progress, ids, budget, state, demand: Condvar::new() }
    }

    pub fn scribe(&self, (transcriber, others): (T, Visitors<'w>)) -> Scribe<'a, 'w, T> {
        let worker = Worker::new(self.input, self.trace, self.ids.clone(), self.sizes);
        Scribe::new(worker, transcriber, others)
    }

    /// Writes tapes until the supply is closed.
    pub fn work(&self, mut scribe: Scribe<'a, 'w, T>) -> Health {
        let mut state = lock(&self.state);
        while !state.is_closed {
            state = match self.next_job(&mut state) {
                Some(job) => {
                    drop(state);
                    self.run(job, &mut scribe);
                    lock(&self.state)
                }
                None => self.demand.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
        drop(state);
        scribe.finish()
    }

    /// Returns the next tapes of a buffer. While they are not ready, it writes tapes with `scribe`.
    ///
    /// Returns `None` at the end of the buffer, and if a worker has panicked.
    pub fn take(
        &self,
        buffer: usize,
        scribe: &mut Scribe<'a, 'w, T>,
    ) -> Option<Tapes<'a, T::Transcript>> {
        let mut state = lock(&self.state);
        let mut job = match state.queues[buffer].coming.is_empty() {
            true => Some(self.cut(&mut state, buffer)?),
            false => None,
        };
        let (tape, weight) = state.queues[buffer].coming.pop_front()?;
        state.ahead -= weight;
        state.list(buffer);
        drop(state);
        self.demand.notify_all();
        loop {
            job.into_iter().for_each(|job| self.run(job, scribe));
            match tape.try_recv() {
                Err(TryRecvError::Empty) => job = self.next_job(&mut lock(&self.state)),
                received => return received.ok(),
            }
            if job.is_none() {
                return tape.recv().ok();
            }
        }
    }

    /// Makes the workers stop after their current parts.
    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.demand.notify_all();
    }

    /// Returns a guard that closes the supply, so that no worker waits for a reader that panicked.
    pub fn closer(&self) -> impl Drop {
        struct Closer<F: Fn()>(F);
        impl<F: Fn()> Drop for Closer<F> {
            fn drop(&mut self) {
                self.0();
            }
        }
        Closer(|| self.close())
    }

    fn run(&self, (parts, destination): Job<'a, T::Transcript>, scribe: &mut Scribe<'a, 'w, T>) {
        let size = parts.iter().map(|part| part.size).sum();
        if let Some(tapes) = scribe.write(parts) {
            (self.progress)(Advance::By(size));
            // The reader may have stopped early.
            _ = destination.send(tapes);
        }
    }

    fn next_job(&self, state: &mut State<'a, T::Transcript>) -> Option<Job<'a, T::Transcript>> {
        while let Some(buffer) = state.listed.pop_front() {
            state.queues[buffer].is_listed = false;
            let has_room = state.ahead < self.budget || state.queues[buffer].coming.is_empty();
            if has_room && let Some(job) = self.cut(state, buffer) {
                state.list(buffer);
                return Some(job);
            }
        }
        None
    }

    fn cut(
        &self,
        state: &mut State<'a, T::Transcript>,
        buffer: usize,
    ) -> Option<Job<'a, T::Transcript>> {
        let queue = &mut state.queues[buffer];
        let mut parts = Vec::new();
        let (mut bytes, mut weight) = (0, 0);
        while bytes < JOB_BYTES && parts.len() < JOB_PARTS && weight < self.sizes.part {
            if let Some(part) = queue.cutter.as_mut().and_then(Cutter::next_part) {
                bytes += part.size;
                weight += part.weight.max(LEAST_WEIGHT);
                parts.push(part);
            } else if queue.next_chunk < self.trace.buffers[buffer].chunks.len() {
                let chunk = ChunkId { buffer, index: queue.next_chunk };
                queue.next_chunk += 1;
                queue.cutter = Some(Cutter::new(self.input, self.trace, chunk, self.sizes));
            } else {
                break;
            }
        }
        (!parts.is_empty()).then(|| {
            let (sender, receiver) = channel();
            queue.coming.push_back((receiver, weight));
            state.ahead += weight;
            (parts, sender)
        })
    }
}

impl<Transcript> State<'_, Transcript> {
    fn list(&mut self, buffer: usize) {
        if !std::mem::replace(&mut self.queues[buffer].is_listed, true) {
            self.listed.push_back(buffer);
        }
    }
}
