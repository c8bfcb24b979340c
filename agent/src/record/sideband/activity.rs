//! Which threads the target has, and when they last had each CPU.
//!
//! A CPU's switches come through one ring and its exits through another, so they arrive out of order.

use std::{collections::VecDeque, ops::Range};

use crate::workload::{Scope, Target, Task};

/// How many of each CPU's latest switches are remembered.
const HISTORY: usize = 256;

#[derive(Clone, Default)]
struct CpuState {
    /// The time of the last switch or exit.
    changed: u64,
    /// The last switch alone: an exit is recorded after the thread's events have stopped.
    switched: u64,
    running: bool,
    history: VecDeque<(u64, Move)>,
}

impl CpuState {
    fn change(&mut self, time: u64, running: bool) {
        if self.changed <= time {
            (self.changed, self.running) = (time, running);
        }
    }
}

/// How a thread of the target got or left a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Recorded after its events have started.
    In,
    /// Recorded before its events stop.
    Out,
    /// Recorded after its events have stopped.
    Exit,
}

pub struct Activity {
    cpus: Vec<CpuState>,
    /// False where switches are not recorded, or CPU-wide, or some were lost.
    exact: bool,
    /// The live threads of the command or of the named processes.
    threads: Vec<Task>,
    /// Kept until every ring is read, as the birth may be in a later one.
    exits: Vec<u32>,
    any_thread_counts: bool,
    follows_children: bool,
    only_thread: Option<u32>,
    pub births: u64,
    pub switches: u64,
}

impl Activity {
    pub fn new(target: &Target, exact: bool, cpu_wide: bool) -> Self {
        let mut threads = target.tasks.clone();
        if let (Scope::Cpus, Some(workload)) = (target.scope, &target.workload) {
            threads.push(Task { pid: workload.pid(), tid: workload.pid() });
        }
        let only_thread = match threads[..] {
            [task] if !cpu_wide => Some(task.tid),
            _ => None,
        };
        Self {
            cpus: vec![CpuState::default(); target.cpus.last().map_or(0, |&cpu| cpu as usize + 1)],
            exact: exact && !cpu_wide,
            threads,
            exits: Vec::new(),
            any_thread_counts: target.scope == Scope::Cpus,
            follows_children: target.scope != Scope::Threads,
            only_thread,
            births: 0,
            switches: 0,
        }
    }

    /// Whether a thread of the target may be on `cpu` now.
    pub fn runs(&self, cpu: u32) -> bool {
        self.ran(cpu, u64::MAX)
    }

    /// Whether a thread of the target may have been on `cpu` after `since`.
    pub fn ran(&self, cpu: u32, since: u64) -> bool {
        self.may_hold(cpu, |state| state.running || state.changed > since)
    }

    /// As [`ran`](Self::ran), but for a thread that did nothing more than exit, which it records
    /// after its last chunk.
    pub fn ran_on(&self, cpu: u32, chunk_time: u64) -> bool {
        self.may_hold(cpu, |state| state.running || state.switched > chunk_time)
    }

    fn may_hold(&self, cpu: u32, condition: impl Fn(&CpuState) -> bool) -> bool {
        !self.exact || self.cpus.get(cpu as usize).is_some_and(condition)
    }

    /// Whether switches are known, and two threads could run at once.
    pub fn may_overlap(&self) -> bool {
        self.exact && self.only_thread.is_none()
    }

    /// Whether a thread got `cpu` at some time in `period`.
    pub fn entered(&self, cpu: u32, period: &Range<u64>) -> bool {
        let mut history = self.cpus.get(cpu as usize).into_iter().flat_map(|cpu| &cpu.history);
        history.any(|(time, how)| *how == Move::In && period.contains(time))
    }

    /// When a thread left `cpu`, if that was its last switch up to `time`.
    pub fn left(&self, cpu: u32, time: u64) -> Option<u64> {
        let last = self.cpus.get(cpu as usize)?.history.iter().rfind(|switch| switch.0 <= time)?;
        (last.1 == Move::Out).then_some(last.0)
    }

    /// The remembered moves on `cpus`, oldest first, each with its time and its CPU.
    pub fn moves(&self, cpus: &[u32]) -> Vec<(u64, u32, Move)> {
        let mut moves = Vec::new();
        for (cpu, state) in cpus.iter().filter_map(|&cpu| Some((cpu, self.cpus.get(cpu as usize)?)))
        {
            moves.extend(state.history.iter().map(|&(time, how)| (time, cpu, how)));
        }
        moves.sort_by_key(|&(time, ..)| time);
        moves
    }

    pub(super) fn remember(&mut self, cpu: u32, time: u64, how: Move) {
        if let Some(CpuState { history, .. }) = self.cpus.get_mut(cpu as usize) {
            history.drain(..history.len().saturating_sub(HISTORY));
            history.insert(history.partition_point(|&(other, _)| other <= time), (time, how));
        }
    }

    /// The target's thread, if it has never had another.
    pub fn only_thread(&self) -> Option<u32> {
        self.only_thread
    }

    pub fn observes(&self, tid: u32) -> bool {
        self.any_thread_counts || self.threads.iter().any(|task| task.tid == tid)
    }

    pub fn processes(&self) -> Vec<u32> {
        let mut pids = Vec::new();
        for task in &self.threads {
            if !pids.contains(&task.pid) {
                pids.push(task.pid);
            }
        }
        pids
    }

    pub(super) fn switch(&mut self, cpu: u32, time: u64, running: bool) {
        self.switches += 1;
        if let Some(state) = self.cpus.get_mut(cpu as usize) {
            state.switched = state.switched.max(time);
            state.change(time, running);
        }
    }

    pub(super) fn birth(&mut self, task: Task, parent_pid: u32) {
        if self.follows_children {
            self.only_thread = None;
            if self.threads.iter().any(|known| known.pid == parent_pid) {
                self.threads.push(task);
                self.births += 1;
            }
        }
    }

    /// Takes in a thread that was born before records were.
    pub(super) fn found(&mut self, task: Task) {
        if !self.threads.contains(&task) {
            self.birth(task, task.pid);
        }
    }

    pub(super) fn exit(&mut self, cpu: u32, time: u64, tid: u32) {
        if let Some(state) = self.cpus.get_mut(cpu as usize) {
            state.change(time, false);
        }
        self.remember(cpu, time, Move::Exit);
        self.exits.push(tid);
    }

    /// Applies the exits, once every ring has given its births.
    pub(super) fn settle(&mut self) {
        for tid in self.exits.drain(..) {
            self.threads.retain(|task| task.tid != tid);
        }
    }

    pub(super) fn records_lost(&mut self) {
        self.exact = false;
        self.only_thread = self.only_thread.filter(|_| !self.follows_children);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_may_arrive_before_the_switches_that_led_to_it() {
        for exit_arrives in 0..=3 {
            let mut activity = Activity::new(&Target::on_cpus(vec![0, 1]), true, false);
            for (index, switch) in [(10, Move::In), (20, Move::Out), (30, Move::In)]
                .map(Some)
                .into_iter()
                .chain([None])
                .enumerate()
            {
                if index == exit_arrives {
                    activity.exit(1, 40, 7);
                }
                if let Some((time, how)) = switch {
                    activity.switch(1, time, how == Move::In);
                    activity.remember(1, time, how);
                }
            }
            assert!(!activity.runs(1) && !activity.ran(0, 0));
            assert_eq!([0, 35, 40].map(|since| activity.ran(1, since)), [true, true, false]);
            assert_eq!([25, 35].map(|chunk| activity.ran_on(1, chunk)), [true, false]);
            assert_eq!([25, 45].map(|time| activity.left(1, time)), [Some(20), None]);
        }
    }
}
