//! Which threads the target has, and when they last had each CPU.
//!
//! A CPU's switches come through one ring and its exits through another, so they arrive out of order.

use std::collections::VecDeque;

use crate::workload::{ObservedTarget, TargetScope, Task};

/// The most transitions of one CPU that are kept until its sink's next chunk.
const MAX_TRANSITIONS: usize = 4096;
const MAX_DEPARTED: usize = 64;

#[derive(Clone, Default)]
struct CpuState {
    /// The time of the last switch or exit.
    changed: u64,
    /// The time of the last switch. Exits are left out, because they are recorded after the
    /// thread's events have stopped.
    switched: u64,
    running: bool,
    entered: Option<u64>,
    transitions: VecDeque<(u64, Transition)>,
    /// The time of the last transition that was dropped, here or by the kernel.
    dropped: Option<u64>,
}

impl CpuState {
    fn change(&mut self, time: u64, running: bool) {
        if self.changed <= time {
            self.changed = time;
            self.running = running;
        }
    }
}

/// How a CPU's trace started or stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// Its events are about to start.
    Start,
    /// A thread of the target got the CPU. Recorded after its events have started.
    In,
    /// Recorded before its events stop.
    Out,
    /// It is about to exit, and its events still run. Only where tracefs is mounted.
    Exiting,
    /// Recorded after its events have stopped.
    Exit,
    /// The agent has enabled the CPU's events.
    On,
    /// The agent is about to disable them, or the kernel has.
    Off,
}

/// The transitions of some CPUs, oldest first, each with its time and its CPU.
#[derive(Default)]
pub struct Transitions {
    pub list: Vec<(u64, u32, Transition)>,
    /// Some transitions were dropped.
    pub overflowed: bool,
}

pub struct Activity {
    cpus: Vec<CpuState>,
    /// The target's own switches are recorded.
    has_switches: bool,
    /// The target's switches are recorded, and none of them was lost.
    exact: bool,
    /// The live threads of the command or of the named processes.
    threads: Vec<Task>,
    /// Threads that have exited. They are kept until every ring is read, because a later ring may
    /// hold their birth.
    exits: Vec<u32>,
    /// The threads that exited last. Other rings may still hold their records.
    departed: VecDeque<Task>,
    any_thread_counts: bool,
    /// Whether the switches of all the target's threads start and stop the sinks.
    pub drives_sinks: bool,
    follows_children: bool,
    only_thread: Option<u32>,
    pub births: u64,
    pub switches: u64,
}

impl Activity {
    pub fn new(target: &ObservedTarget, has_switches: bool, cpu_wide: bool) -> Self {
        let has_switches = has_switches && !cpu_wide;
        let mut threads = target.tasks.clone();
        if let (TargetScope::Cpus, Some(workload)) = (target.scope, &target.workload) {
            threads.push(Task { pid: workload.pid(), tid: workload.pid() });
        }
        let only_thread = match threads[..] {
            [task] if !cpu_wide => Some(task.tid),
            _ => None,
        };
        Self {
            cpus: vec![CpuState::default(); target.cpus.last().map_or(0, |&cpu| cpu as usize + 1)],
            has_switches,
            exact: has_switches,
            threads,
            exits: Vec::new(),
            departed: VecDeque::new(),
            drives_sinks: true,
            any_thread_counts: target.scope == TargetScope::Cpus,
            follows_children: target.scope != TargetScope::Threads,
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

    /// Whether two threads could start or stop a sink at once, and their switches are known.
    pub fn may_overlap(&self) -> bool {
        self.has_switches && self.drives_sinks && self.only_thread.is_none()
    }

    /// The threads of the target that are alive.
    pub fn threads(&self) -> &[Task] {
        &self.threads
    }

    /// Whether every switch is known.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// When a thread last got `cpu`, unless it is exiting.
    pub fn entered(&self, cpu: u32) -> Option<u64> {
        self.cpus.get(cpu as usize)?.entered
    }

    /// Removes and returns the transitions of `cpus` up to `time`.
    pub fn take_transitions(&mut self, cpus: &[u32], time: u64) -> Transitions {
        let mut transitions = Transitions::default();
        for &cpu in cpus {
            let Some(state) = self.cpus.get_mut(cpu as usize) else { continue };
            let count = state.transitions.partition_point(|&(at, _)| at <= time);
            transitions
                .list
                .extend(state.transitions.drain(..count).map(|(at, how)| (at, cpu, how)));
            transitions.overflowed |= state.dropped.is_some();
            state.dropped.take_if(|dropped| *dropped <= time);
        }
        transitions.list.sort_by_key(|&(at, ..)| at);
        transitions
    }

    pub fn remember(&mut self, cpu: u32, time: u64, how: Transition) {
        let Some(state) = self.cpus.get_mut(cpu as usize) else { return };
        match how {
            Transition::In => state.entered = state.entered.max(Some(time)),
            Transition::Exiting => state.entered = None,
            _ => {}
        }
        if state.transitions.len() >= MAX_TRANSITIONS {
            state.dropped = state.transitions.pop_front().map(|(at, _)| at);
        }
        state
            .transitions
            .insert(state.transitions.partition_point(|&(at, _)| at <= time), (time, how));
    }

    /// The target's thread, if it has never had another.
    pub fn only_thread(&self) -> Option<u32> {
        self.only_thread
    }

    /// Whether a thread belongs to the target, or did until a moment ago.
    pub fn has_observed(&self, task: Task) -> bool {
        // Compare process IDs where possible, because `exec` gives a thread its leader's ID.
        let matches = |own: &Task| *own == task || self.follows_children && own.pid == task.pid;
        self.any_thread_counts || self.threads.iter().chain(&self.departed).any(matches)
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

    /// Adds a thread that was born before the recording of births began.
    pub(super) fn found(&mut self, task: Task) {
        if !self.threads.contains(&task) {
            self.birth(task, task.pid);
        }
    }

    pub(super) fn exit(&mut self, cpu: u32, time: u64, tid: u32) {
        if let Some(state) = self.cpus.get_mut(cpu as usize) {
            state.change(time, false);
        }
        self.remember(cpu, time, Transition::Exit);
        self.exits.push(tid);
    }

    /// Applies the exits, once every ring has given its births.
    pub(super) fn settle(&mut self) {
        for tid in self.exits.drain(..) {
            self.departed.extend(self.threads.iter().filter(|task| task.tid == tid));
            self.threads.retain(|task| task.tid != tid);
        }
        self.departed.drain(..self.departed.len().saturating_sub(MAX_DEPARTED));
    }

    pub(super) fn records_lost(&mut self, cpu: u32, time: u64) {
        if let Some(state) = self.cpus.get_mut(cpu as usize) {
            state.dropped = state.dropped.max(Some(time));
        }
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
            let mut activity = Activity::new(&ObservedTarget::on_cpus(vec![0, 1]), true, false);
            for (index, switch) in
                [(10, Transition::In), (20, Transition::Out), (30, Transition::In)]
                    .map(Some)
                    .into_iter()
                    .chain([None])
                    .enumerate()
            {
                if index == exit_arrives {
                    activity.exit(1, 40, 7);
                }
                if let Some((time, how)) = switch {
                    activity.switch(1, time, how == Transition::In);
                    activity.remember(1, time, how);
                }
            }
            assert!(!activity.runs(1) && !activity.ran(0, 0));
            assert_eq!([0, 35, 40].map(|since| activity.ran(1, since)), [true, true, false]);
            assert_eq!([25, 35].map(|chunk| activity.ran_on(1, chunk)), [true, false]);
            let transitions = activity.take_transitions(&[0, 1], 35).list;
            assert_eq!(
                transitions,
                [(10, 1, Transition::In), (20, 1, Transition::Out), (30, 1, Transition::In)]
            );
            assert_eq!(activity.take_transitions(&[1], 45).list, [(40, 1, Transition::Exit)]);
        }
    }

    #[test]
    fn each_chunk_whose_moves_were_dropped_is_told() {
        let mut activity = Activity::new(&ObservedTarget::on_cpus(vec![0]), true, false);
        (0..MAX_TRANSITIONS as u64 + 10)
            .for_each(|time| activity.remember(0, time, Transition::In));
        let told = [5, 20, 30].map(|time| activity.take_transitions(&[0], time).overflowed);
        assert_eq!(told, [true, true, false]);
    }
}
