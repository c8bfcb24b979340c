//! Decodes for visitors that need no order between chunks.
//!
//! A worker takes a whole chunk if there is one left, because it then never has to guess. After
//! that, it helps with the chunk that has the most bytes to go.

use std::{
    sync::{Arc, Mutex},
    vec,
};

use coretrail_input::{
    Input,
    model::{ChunkId, Trace},
    progress::{Advance, Pass, ProgressFn},
};
use coretrail_jobs::{lock, on_threads};

use super::{
    attribute::SpaceIds,
    health::Health,
    parts::{Cutter, Sizes, Worker},
    visitor::{Visitor, Visitors},
};

/// Decodes all of an input's trace on this thread, oldest chunk first, until the visitor is done.
pub fn walk(input: &Input, progress: ProgressFn<'_>, visitor: &mut dyn Visitor) -> Health {
    let Some(trace) = &input.trace else { return Health::default() };
    Work::begin(input, trace, Sizes::FOR_COUNTS, progress).run(visitor)
}

/// Decodes all of an input's trace on up to `jobs` threads. Each thread gets its own visitors from
/// `visitors`. They hand in their results when they are told to [finish](Visitor::finish).
pub fn walk_in_parallel<'v>(
    input: &Input,
    jobs: usize,
    progress: ProgressFn<'_>,
    visitors: &(dyn Fn() -> Visitors<'v> + Sync),
) -> Health {
    walk_in_parts(input, jobs, Sizes::FOR_COUNTS, progress, visitors)
}

pub(super) fn walk_in_parts<'v>(
    input: &Input,
    jobs: usize,
    sizes: Sizes,
    progress: ProgressFn<'_>,
    visitors: &(dyn Fn() -> Visitors<'v> + Sync),
) -> Health {
    let Some(trace) = &input.trace else { return Health::default() };
    let work = Work::begin(input, trace, sizes, progress);
    let run = || work.run(&mut visitors());
    let (mut health, others) = on_threads(useful_jobs(trace, jobs, sizes), run, run);
    others.into_iter().for_each(|other| health.merge(other));
    health
}

/// Returns how many of `jobs` threads would have a part to decode.
pub(super) fn useful_jobs(trace: &Trace, jobs: usize, sizes: Sizes) -> usize {
    let chunks = trace.buffers.iter().flat_map(|buffer| &buffer.chunks);
    let parts: u64 = chunks.map(|chunk| chunk.bytes().div_ceil(sizes.part as u64)).sum();
    parts.clamp(1, jobs.max(1) as u64) as usize
}

/// What the workers of one walk share.
struct Work<'a, 'p> {
    input: &'a Input,
    trace: &'a Trace,
    sizes: Sizes,
    progress: ProgressFn<'p>,
    ids: SpaceIds,
    queue: Mutex<Queue<'a>>,
}

struct Queue<'a> {
    waiting: vec::IntoIter<ChunkId>,
    begun: Vec<SharedCutter<'a>>,
}

type SharedCutter<'a> = Arc<Mutex<Cutter<'a>>>;

impl<'a, 'p> Work<'a, 'p> {
    fn begin(input: &'a Input, trace: &'a Trace, sizes: Sizes, progress: ProgressFn<'p>) -> Self {
        progress(Advance::Begin(Pass::Trace, trace.bytes()));
        let queue = Mutex::new(Queue { waiting: trace.chunks().into_iter(), begun: Vec::new() });
        Self { input, trace, sizes, progress, ids: SpaceIds::default(), queue }
    }

    fn run(&self, visitor: &mut dyn Visitor) -> Health {
        let mut worker = Worker::new(self.input, self.trace, self.ids.clone(), self.sizes);
        let mut finished = None;
        'chunks: while let Some(cutter) = self.next_chunk(finished.as_ref()) {
            let next_part = || lock(&cutter).next_part();
            while let Some(part) = next_part() {
                let size = part.size;
                if worker.decode(part, visitor).is_none() || visitor.is_done() {
                    break 'chunks;
                }
                (self.progress)(Advance::By(size));
            }
            finished = Some(cutter);
        }
        worker.finish(visitor)
    }

    fn next_chunk(&self, finished: Option<&SharedCutter<'a>>) -> Option<SharedCutter<'a>> {
        let Queue { waiting, begun } = &mut *lock(&self.queue);
        begun.retain(|other| finished.is_none_or(|finished| !Arc::ptr_eq(other, finished)));
        let Some(chunk) = waiting.next() else {
            return begun.iter().max_by_key(|cutter| lock(cutter).remaining()).cloned();
        };
        begun.push(Arc::new(Mutex::new(Cutter::new(self.input, self.trace, chunk, self.sizes))));
        begun.last().cloned()
    }
}
