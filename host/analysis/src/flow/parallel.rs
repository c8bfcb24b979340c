//! Decodes on several threads, for visitors that only count.
//!
//! A short chunk is one job. A long one is cut into [parts](super::parts), which threads decode side
//! by side.

use std::{
    slice,
    sync::{Mutex, PoisonError},
    thread,
};

use coretrail_decode::Graph;
use coretrail_input::{
    Input,
    model::{ChunkId, Trace},
    progress::{Advance, Pass, ProgressFn},
};

use super::{
    Health, Visitor, Walker,
    attribute::SpaceIds,
    parts::{Cutter, Part, PartDecoder, Sizes},
};

/// A thread hands in its counts after this many bytes, so that threads do not each hold them all.
const KEEP_EVERY: usize = 4 << 20;

/// Decodes all trace on up to `jobs` threads. Each has its own visitor, from `start`, and its own
/// graph; `finish` turns the two into the thread's result. The sum of the results does not depend
/// on `jobs`.
pub fn walk_in_parallel<V: Visitor, T: Send>(
    input: &Input,
    jobs: usize,
    progress: ProgressFn<'_>,
    start: impl Fn() -> V + Sync,
    finish: impl Fn(V, &Graph) -> T + Sync,
) -> (Vec<T>, Health) {
    walk_in_parts(input, jobs, Sizes::DEFAULT, progress, start, finish)
}

fn walk_in_parts<V: Visitor, T: Send>(
    input: &Input,
    jobs: usize,
    sizes: Sizes,
    progress: ProgressFn<'_>,
    start: impl Fn() -> V + Sync,
    finish: impl Fn(V, &Graph) -> T + Sync,
) -> (Vec<T>, Health) {
    let Some(trace) = &input.trace else { return Default::default() };
    progress(Advance::Begin(Pass::Trace, trace.bytes()));
    let chunks = trace.chunks();
    let sizes = (jobs > 1 && V::ONLY_COUNTS).then_some(sizes);
    let parts = |&id| sizes.map_or(1, |sizes| sizes.parts(trace.chunk(id)));
    let threads = jobs.min(chunks.iter().map(parts).sum());

    let queue = Mutex::new(Queue { trace, chunks: chunks.iter(), sizes, cutter: None });
    let ids = SpaceIds::default();
    let work = || {
        let (mut walker, mut visitor) = (Walker::with_ids(input, trace, ids.clone()), start());
        let (mut parts, mut unkept) = (PartDecoder::default(), 0);
        loop {
            let job = queue.lock().unwrap_or_else(PoisonError::into_inner).next(&mut parts);
            match job {
                Some(Job::Whole(chunk)) => {
                    let mut cursor = walker.open(chunk, &mut visitor);
                    while let size @ 1.. = walker.advance(&mut cursor, &mut visitor) {
                        progress(Advance::By(size as u64));
                        unkept += size;
                    }
                    if threads > 1 && unkept >= KEEP_EVERY {
                        visitor.keep(walker.graph());
                        unkept = 0;
                    }
                }
                Some(Job::Part(part)) => {
                    progress(Advance::By(parts.decode(part, &mut walker, &mut visitor)))
                }
                None => break,
            }
        }
        let (graph, health) = walker.finish();
        (finish(visitor, &graph), health)
    };
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
        let (first, mut health) = work();
        let mut results = vec![first];
        for helper in helpers {
            let (result, more) =
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            results.push(result);
            health.merge(more);
        }
        (results, health)
    })
}

enum Job {
    Whole(ChunkId),
    Part(Part),
}

struct Queue<'a> {
    trace: &'a Trace,
    chunks: slice::Iter<'a, ChunkId>,
    /// `None` if chunks are not to be cut.
    sizes: Option<Sizes>,
    cutter: Option<Cutter<'a>>,
}

impl Queue<'_> {
    fn next(&mut self, decoder: &mut PartDecoder<'_>) -> Option<Job> {
        let mut cutter = match self.cutter.take() {
            Some(cutter) => cutter,
            None => {
                let &id = self.chunks.next()?;
                let chunk = self.trace.chunk(id);
                match self.sizes {
                    Some(sizes) if sizes.parts(chunk) > 1 => Cutter::new(id, chunk, sizes),
                    _ => return Some(Job::Whole(id)),
                }
            }
        };
        let part = cutter.next_part(decoder);
        self.cutter = (!part.is_last()).then_some(cutter);
        Some(Job::Part(part))
    }
}

#[cfg(test)]
mod tests;
