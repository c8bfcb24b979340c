//! Spreads work over no more threads than the caller's `jobs`, which include the calling thread.
//!
//! There is no pool, because each request has its own number of jobs. A panic on any thread is
//! passed on to the caller.

#![warn(missing_docs)]

use std::{
    panic::resume_unwind,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

/// Runs `main` on this thread, and `helper` on each of `threads - 1` other threads.
pub fn on_threads<M, H: Send>(
    threads: usize,
    main: impl FnOnce() -> M,
    helper: impl Fn() -> H + Sync,
) -> (M, Vec<H>) {
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(&helper)).collect();
        let result = main();
        let joined = helpers.into_iter().map(|helper| helper.join());
        (result, joined.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).collect())
    })
}

/// Runs `main` on this thread. If `jobs` allows, `other` runs on another thread meanwhile.
pub fn side_by_side<M, O: Send>(
    jobs: usize,
    main: impl FnOnce() -> M,
    other: impl FnOnce() -> O + Send,
) -> (M, O) {
    if jobs < 2 {
        return (main(), other());
    }
    thread::scope(|scope| {
        let other = scope.spawn(other);
        (main(), other.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// Returns the result of `each` for every item, in their order. Threads take the items one by one.
pub fn map<T: Send, R: Send>(jobs: usize, items: Vec<T>, each: impl Fn(T) -> R + Sync) -> Vec<R> {
    map_beside(jobs.min(items.len()), items, each, || ()).0
}

/// Does the same as [`map`], except that this thread runs `first` before it takes any item.
pub fn map_beside<T: Send, R: Send, F>(
    jobs: usize,
    items: Vec<T>,
    each: impl Fn(T) -> R + Sync,
    first: impl FnOnce() -> F,
) -> (Vec<R>, F) {
    let threads = jobs.min(items.len() + 1);
    let waiting = Mutex::new(items.into_iter().enumerate());
    let work = || -> Vec<(usize, R)> {
        let taken = std::iter::from_fn(|| lock(&waiting).next());
        taken.map(|(index, item)| (index, each(item))).collect()
    };
    let ((first, mut results), others) = on_threads(threads, || (first(), work()), work);
    results.extend(others.into_iter().flatten());
    results.sort_by_key(|&(index, _)| index);
    (results.into_iter().map(|(_, result)| result).collect(), first)
}

/// Locks a mutex even if a thread panicked with it. That panic is passed on when threads are joined.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn results_keep_their_order_on_no_more_threads_than_jobs() {
        for jobs in 0..5 {
            let results = map(jobs, (0..500).collect(), |item| (item, thread::current().id()));
            assert!(results.iter().map(|&(item, _)| item).eq(0..500));
            let threads: HashSet<_> = results.iter().map(|&(_, thread)| thread).collect();
            assert!(threads.len() <= jobs.max(1));
        }
    }
}
