//! Which thread had which CPU when, from context-switch records.

use std::{
    ops::{Range, RangeInclusive},
    sync::OnceLock,
};

use coretrail_format::records::ThreadExit;
use rustc_hash::FxHashMap;

use super::switches::{Switches, Turn};

/// One stay of a thread on a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeSlice {
    pub cpu: u32,
    pub tid: u32,
    pub start: u64,
    /// `u64::MAX` if the run outlasts the recording.
    pub end: u64,
}

#[derive(Debug, Default)]
struct Cpu {
    runs: Vec<TimeSlice>,
    /// The indices of `runs`, ordered by thread.
    by_thread: OnceLock<Vec<u32>>,
}

impl Cpu {
    fn switch(&mut self, cpu: u32, Turn { time, tid, out }: Turn) {
        let runs = &mut self.runs;
        let open = runs.last_mut().filter(|run| run.end == u64::MAX);
        let closed_own = open.is_some_and(|run| {
            run.end = time.max(run.start);
            run.tid == tid
        });
        let free_since = runs.last().map_or(0, |run| run.end);
        if !out {
            runs.push(TimeSlice { cpu, tid, start: time.max(free_since), end: u64::MAX });
        } else if !closed_own {
            // It was already running when its events were enabled.
            runs.push(TimeSlice { cpu, tid, start: free_since, end: time.max(free_since) });
        }
    }

    /// A thread that exits leaves its CPU without a switch record.
    fn exit(&mut self, exit: &ThreadExit) {
        if let Some(run) =
            self.runs.last_mut().filter(|run| run.tid == exit.tid && run.end == u64::MAX)
        {
            run.end = exit.time.max(run.start);
        }
    }

    fn during(&self, window: &RangeInclusive<u64>) -> Range<usize> {
        let first = self.runs.partition_point(|run| run.end < *window.start());
        first..first + self.runs[first..].partition_point(|run| run.start <= *window.end())
    }

    fn of(&self, tid: u32, window: &RangeInclusive<u64>) -> impl Iterator<Item = TimeSlice> {
        let key = |&index: &u32| (self.runs[index as usize].tid, index as usize);
        let by_thread = self.by_thread.get_or_init(|| {
            let mut indices: Vec<u32> = (0..self.runs.len() as u32).collect();
            indices.sort_unstable_by_key(key);
            indices
        });
        let during = self.during(window);
        let place = |bound| by_thread.partition_point(|index| key(index) < (tid, bound));
        by_thread[place(during.start)..place(during.end)].iter().map(|&at| self.runs[at as usize])
    }
}

#[derive(Debug, Default)]
pub struct Schedule {
    by_cpu: FxHashMap<u32, Cpu>,
}

impl Schedule {
    pub fn is_empty(&self) -> bool {
        self.by_cpu.is_empty()
    }

    /// Adds records, in any order, that are later than those already added.
    pub(super) fn extend(&mut self, mut switches: Switches, exits: &[ThreadExit]) {
        let mut exits = exits.to_vec();
        exits.sort_by_key(|exit| exit.time);
        switches.by_cpu.keys().for_each(|&number| _ = self.by_cpu.entry(number).or_default());
        for (&number, cpu) in &mut self.by_cpu {
            let mut turns = switches.by_cpu.remove(&number).unwrap_or_default();
            if !turns.is_sorted_by_key(|turn| turn.time) {
                turns.sort_by_key(|turn| turn.time);
            }
            cpu.by_thread.take();
            cpu.runs.reserve(turns.iter().filter(|turn| !turn.out).count() + 1);
            let mut exits = exits.iter().peekable();
            for turn in turns {
                while let Some(exit) = exits.next_if(|exit| exit.time < turn.time) {
                    cpu.exit(exit);
                }
                cpu.switch(number, turn);
            }
            exits.for_each(|exit| cpu.exit(exit));
        }
    }

    /// The runs on `cpu` that overlap `window`, in order.
    pub fn on(&self, cpu: u32, window: &RangeInclusive<u64>) -> &[TimeSlice] {
        self.by_cpu.get(&cpu).map_or(&[], |cpu| &cpu.runs[cpu.during(window)])
    }

    /// The runs of thread `tid` on any CPU that overlap `window`, in order.
    pub fn of(&self, tid: u32, window: &RangeInclusive<u64>) -> Vec<TimeSlice> {
        let mut runs: Vec<TimeSlice> =
            self.by_cpu.values().flat_map(|cpu| cpu.of(tid, window)).collect();
        runs.sort_by_key(|run| (run.end, run.cpu));
        runs
    }
}
