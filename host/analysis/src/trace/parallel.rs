//! Decodes on several threads, for visitors that do not care about order.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use coretrail_decode::Graph;

use super::{Health, Visitor, Walker};
use crate::Input;

/// Told of each further number of bytes that were decoded.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

/// Decodes all trace on up to `jobs` threads. Each has its own visitor, from `start`, and its own
/// graph; `finish` turns the two into the thread's result.
pub fn walk_in_parallel<V: Visitor, T: Send>(
    input: &Input,
    jobs: usize,
    progress: Progress<'_>,
    start: impl Fn() -> V + Sync,
    finish: impl Fn(V, &Graph) -> T + Sync,
) -> (Vec<T>, Health) {
    let Some(trace) = &input.trace else { return Default::default() };
    let (chunks, next) = (trace.chunks(), AtomicUsize::new(0));
    let work = || {
        let (mut walker, mut visitor) = (Walker::new(input, trace), start());
        while let Some(&chunk) = chunks.get(next.fetch_add(1, Ordering::Relaxed)) {
            let mut cursor = walker.open(chunk, &mut visitor);
            while let size @ 1.. = walker.advance(&mut cursor, &mut visitor) {
                progress(size as u64);
            }
        }
        let (graph, health) = walker.finish();
        (finish(visitor, &graph), health)
    };
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..jobs.min(chunks.len())).map(|_| scope.spawn(work)).collect();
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
