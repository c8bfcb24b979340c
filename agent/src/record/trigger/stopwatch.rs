//! Times the calls of a function, from the hits of a probe at its entry and one at its return.

use crate::workload::Task;

/// A call that `longjmp` leaves never returns. Beyond this many open calls, the oldest is forgotten.
const MOST_OPEN: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    pub task: Task,
    pub time: u64,
    pub is_return: bool,
}

pub struct Stopwatch {
    pub limit: u64,
    pub calls: u64,
    pub longest: u64,
    /// The entries of the calls that have not returned, oldest first.
    open: Vec<Hit>,
    /// The hits that are too recent to be put in order yet.
    recent: Vec<Hit>,
}

impl Stopwatch {
    pub fn new(limit: u64) -> Self {
        Self { limit, calls: 0, longest: 0, open: Vec::new(), recent: Vec::new() }
    }

    /// Takes `hits` in any order, and returns the first return that came too late.
    ///
    /// Each CPU has its own rings, so a return can be read before its entry. Only the hits up to
    /// `settled`, a time before the rings were read, are therefore used now.
    pub fn first_slow_return(
        &mut self,
        hits: Vec<Hit>,
        has_lost: bool,
        settled: u64,
    ) -> Option<Hit> {
        if has_lost {
            // After a loss, a return could be paired with the entry of an earlier call.
            self.open.clear();
            self.recent.clear();
            return None;
        }
        self.recent.extend(hits);
        self.recent.sort_unstable_by_key(|hit| hit.time);
        let count = self.recent.partition_point(|hit| hit.time <= settled);
        for hit in self.recent.drain(..count) {
            if !hit.is_return {
                if self.open.len() == MOST_OPEN {
                    self.open.remove(0);
                }
                self.open.push(hit);
            } else if let Some(at) = self.open.iter().rposition(|entry| entry.task == hit.task) {
                self.calls += 1;
                self.longest = self.longest.max(hit.time - self.open.remove(at).time.min(hit.time));
                if self.longest > self.limit {
                    return Some(hit);
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hit(tid: u32, time: u64, is_return: bool) -> Hit {
        Hit { task: Task { pid: 1, tid }, time, is_return }
    }

    #[test]
    fn calls_are_paired_by_thread_whichever_ring_is_read_first() {
        let mut stopwatch = Stopwatch::new(50);
        let first = vec![hit(1, 0, false), hit(2, 45, true), hit(2, 10, false), hit(1, 105, true)];
        assert_eq!(stopwatch.first_slow_return(first, false, 90), None);
        // The entry of a nested call arrives after its return.
        let second = vec![hit(1, 100, false), hit(1, 120, true)];
        assert_eq!(stopwatch.first_slow_return(second, false, 200), Some(hit(1, 120, true)));
        assert_eq!((stopwatch.calls, stopwatch.longest), (3, 120));
    }

    #[test]
    fn a_loss_does_not_join_two_calls() {
        let mut stopwatch = Stopwatch::new(50);
        stopwatch.first_slow_return(vec![hit(1, 0, false)], false, 10);
        stopwatch.first_slow_return(Vec::new(), true, 100);
        assert_eq!(stopwatch.first_slow_return(vec![hit(1, 110, true)], false, 200), None);
    }
}
