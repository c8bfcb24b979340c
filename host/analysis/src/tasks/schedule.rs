//! Which thread had which CPU when, from context-switch records.

use std::ops::RangeInclusive;

use coretrail_shared::records::Switch;
use rustc_hash::FxHashMap;

/// One stay of a thread on a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub cpu: u32,
    pub tid: u32,
    pub start: u64,
    /// `u64::MAX` if the run outlasts the recording.
    pub end: u64,
}

#[derive(Debug, Default)]
pub struct Schedule {
    by_cpu: FxHashMap<u32, Vec<Run>>,
}

impl Schedule {
    pub fn is_empty(&self) -> bool {
        self.by_cpu.is_empty()
    }

    /// Takes the switches in time order.
    pub(super) fn switch(&mut self, &Switch { time, cpu, tid, out, .. }: &Switch) {
        let runs = self.by_cpu.entry(cpu).or_default();
        let open = runs.last_mut().filter(|run| run.end == u64::MAX);
        let closed_own = open.is_some_and(|run| {
            run.end = time.max(run.start);
            run.tid == tid
        });
        let free_since = runs.last().map_or(0, |run| run.end);
        if !out {
            runs.push(Run { cpu, tid, start: time.max(free_since), end: u64::MAX });
        } else if !closed_own {
            // It was already running when its events were enabled.
            runs.push(Run { cpu, tid, start: free_since, end: time.max(free_since) });
        }
    }

    /// A thread that exits leaves its CPU without a switch record.
    pub(super) fn exit(&mut self, tid: u32, time: u64) {
        let last_runs = self.by_cpu.values_mut().filter_map(|runs| runs.last_mut());
        for run in last_runs.filter(|run| run.tid == tid && run.end == u64::MAX) {
            run.end = time.max(run.start);
        }
    }

    /// The runs on `cpu` that overlap `window`, in order.
    pub fn on(&self, cpu: u32, window: &RangeInclusive<u64>) -> &[Run] {
        let runs = self.by_cpu.get(&cpu).map_or(&[][..], Vec::as_slice);
        let runs = &runs[runs.partition_point(|run| run.end < *window.start())..];
        &runs[..runs.partition_point(|run| run.start <= *window.end())]
    }

    /// The runs of thread `tid` on any CPU that overlap `window`, in order.
    pub fn of(&self, tid: u32, window: &RangeInclusive<u64>) -> Vec<Run> {
        let all = self.by_cpu.keys().flat_map(|&cpu| self.on(cpu, window));
        let mut runs: Vec<Run> = all.filter(|run| run.tid == tid).copied().collect();
        runs.sort_by_key(|run| (run.end, run.cpu));
        runs
    }
}
