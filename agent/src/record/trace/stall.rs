//! `--stall`: holds the observed processes still while a sink is emptied.
//!
//! A sink can fill before the agent gets a CPU. So a timer on each thread has the kernel send
//! SIGSTOP after a quantum of running, which empties the sink; the agent only has to resume it.

use std::time::Duration;

use rustix::process::{Pid, Signal, getpgid};

use crate::{
    kernel::{
        Attr, Journal, Kernel, PerfEvent,
        abi::{flag, kind, software},
        process::Resumer,
        signals::send_signal,
        tasks::{task_state, threads_of},
    },
    record::{sideband::SidebandRecorder, time::MILLISECOND},
    workload::{ObservedTarget, TargetScope},
};

/// A thread that takes longer than this to stop is flushed as it runs, and the loss is reported.
const PATIENCE: u64 = 2000 * MILLISECOND;
/// The shortest quantum allows for a core that traces a byte in this many nanoseconds.
const FASTEST_BYTE: u64 = 2;
/// The kernel's timers fire no sooner than this.
const SHORTEST_QUANTUM: u64 = 10_000;
/// Each quantum is four times the one before.
const QUANTA: usize = 4;
/// Stopped processes are looked for after each switch, and this often anyway.
const RECHECK: u64 = 50 * MILLISECOND;

pub struct Stall<'k> {
    kernel: &'k dyn Kernel,
    /// If the agent is killed, this resumes the processes that do not die with the command's group.
    resumer: Option<Resumer>,
    /// Lets the next run resume them, if the resumer is killed too.
    journal: Journal<'k>,
    journalled: Vec<u32>,
    /// Processes that someone else had stopped, and that stay so.
    left_alone: Vec<u32>,
    held: Vec<u32>,
    /// The command's process group.
    group: Option<u32>,
    /// For each quantum, the timers; inherited events cannot change their period.
    timers: Vec<Vec<Box<dyn PerfEvent>>>,
    quantum: usize,
    /// The longest quantum that leaves room for twice the fastest trace so far.
    ceiling: usize,
    /// The fullest that a sink has been in this quantum, in sixteenths.
    fullest: u64,
    /// The time and the count of switches at the last check.
    checked: (u64, u64),
}

impl<'k> Stall<'k> {
    /// `capacity` is one CPU's share of the smallest sink that needs emptying. Without it, there
    /// are no timers.
    pub fn new(kernel: &'k dyn Kernel, target: &ObservedTarget, capacity: Option<u64>) -> Self {
        let is_ours = matches!(target.scope, TargetScope::Command | TargetScope::Cpus);
        let group = target.workload.as_ref().filter(|_| is_ours).map(|workload| workload.pid());
        let pids = target.tasks.iter().map(|task| task.pid);
        let mut stall = Self {
            kernel,
            resumer: None,
            journal: Journal::new(kernel),
            journalled: Vec::new(),
            left_alone: pids.filter(|&pid| task_state(kernel, pid) == Some(b'T')).collect(),
            held: Vec::new(),
            group,
            timers: Vec::new(),
            quantum: 0,
            ceiling: QUANTA - 1,
            fullest: 0,
            checked: (0, 0),
        };
        // Each entry is a thread, and the process or group that its timer stops.
        let mut threads: Vec<_> =
            target.tasks.iter().map(|task| (task.tid, task.pid as i32)).collect();
        match group {
            Some(pid) => threads = vec![(pid, -(pid as i32))],
            None => target.tasks.iter().for_each(|task| stall.remember(task.pid)),
        }
        for step in 0..if capacity.is_some() { QUANTA } else { 0 } {
            let mut attr = Attr {
                kind: kind::SOFTWARE,
                config: software::TASK_CLOCK,
                sample_period: (capacity.unwrap_or(0) * FASTEST_BYTE).max(SHORTEST_QUANTUM)
                    << (2 * step),
                flags: flag::DISABLED | flag::EXCLUDE_HV,
                ..Attr::default()
            };
            attr.set(flag::INHERIT, target.scope != TargetScope::Threads);
            attr.set(flag::ENABLE_ON_EXEC, step == 0 && group.is_some());
            // The shortest quanta would end before a thread is back from the kernel.
            attr.set(flag::EXCLUDE_KERNEL, step < 2 || kernel.system().uid != 0);
            // A thread without a timer is still held when the agent sees the sink fill.
            let timer = |&(tid, owner): &(u32, i32)| {
                let event = kernel.open_event(&attr, tid as i32, -1, None).ok()?;
                event.signal_on_sample(owner, libc::SIGSTOP).ok().map(|()| event)
            };
            stall.timers.push(threads.iter().filter_map(timer).collect());
        }
        stall
    }

    pub fn start(&self) {
        if self.group.is_none() {
            self.switch_timers(true);
        }
    }

    fn switch_timers(&self, on: bool) {
        for timer in self.timers.get(self.quantum).into_iter().flatten() {
            let _ = if on { timer.enable() } else { timer.disable() };
        }
    }

    fn remember(&mut self, pid: u32) {
        let group = getpgid(Pid::from_raw(pid as i32)).map(|group| group.as_raw_pid() as u32);
        let is_known = self.journalled.contains(&pid) || self.left_alone.contains(&pid);
        if !is_known && group.is_ok_and(|group| Some(group) != self.group) {
            self.resumer = self.resumer.take().or_else(Resumer::start);
            self.resumer.iter_mut().for_each(|resumer| resumer.add(pid));
            self.journalled.push(pid);
            let _ = self.journal.remember_to_continue(pid);
        }
    }

    /// Whether a timer has stopped a process.
    pub fn quantum_has_ended(&mut self, sideband: &SidebandRecorder<'_>) -> bool {
        let now = self.kernel.now();
        let switches = sideband.activity.switches;
        if self.timers.is_empty() || switches == self.checked.1 && now < self.checked.0 + RECHECK {
            return false;
        }
        self.checked = (now, switches);
        let is_stopped = |tid: &u32| task_state(self.kernel, *tid) == Some(b'T');
        let mut ours =
            sideband.activity.processes().into_iter().filter(|pid| !self.left_alone.contains(pid));
        // A process can outlive its first thread.
        ours.any(|pid| match task_state(self.kernel, pid) {
            Some(b'Z') => threads_of(self.kernel, pid).iter().any(is_stopped),
            state => state == Some(b'T'),
        })
    }

    /// A sink has had to hold `len` bytes, of `size` that it can hold.
    pub fn note_fill(&mut self, len: u64, size: u64) {
        self.fullest = self.fullest.max(16 * len / size);
    }

    /// Fits the next quantum to the trace of the last one. The target must be held.
    pub fn adapt(&mut self) {
        // A quiet spell says little about the next quantum, so the busiest one so far sets the limit.
        match std::mem::take(&mut self.fullest) {
            0..2 => {}
            2..7 => self.ceiling = self.quantum,
            _ => self.ceiling = self.quantum.saturating_sub(1),
        }
        let next = self.ceiling.min(self.quantum + 1);
        if next != self.quantum {
            self.switch_timers(false);
            self.quantum = next;
            self.switch_timers(true);
        }
    }

    /// Stops the target. Returns true once none of its threads can run.
    pub fn hold(&mut self, sideband: &mut SidebandRecorder<'_>) -> bool {
        let kernel = self.kernel;
        let deadline = kernel.now() + PATIENCE;
        loop {
            // Until all are still, any of them may fork.
            let births = sideband.activity.births;
            for pid in sideband.activity.processes() {
                let is_new = !self.held.contains(&pid) && !self.left_alone.contains(&pid);
                if is_new && task_state(kernel, pid).is_some() {
                    self.remember(pid);
                    send_signal(pid as i32, Signal::STOP);
                    self.held.push(pid);
                }
            }
            // A lone thread that waits inside `clone` would finish that call, and the SIGCONT of the
            // release could then cancel the signal that announces its new thread.
            let is_alone = sideband.activity.only_thread().is_some();
            let runs = |&tid: &u32| match task_state(kernel, tid) {
                Some(b'D') => is_alone,
                state => state == Some(b'R'),
            };
            let still = !self.held.iter().any(|&pid| threads_of(kernel, pid).iter().any(runs));
            sideband.drain();
            if still && sideband.activity.births == births || kernel.now() > deadline {
                return still;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    pub fn release(&mut self) {
        if let Some(group) = self.group.filter(|_| !self.held.is_empty()) {
            send_signal(-(group as i32), Signal::CONT);
            // A second SIGCONT could cancel a new SIGSTOP from the kernel.
            self.held.retain(|pid| self.journalled.contains(pid));
        }
        self.held.drain(..).for_each(|pid| send_signal(pid as i32, Signal::CONT));
    }
}

/// A timer may have fired since the last release.
impl Drop for Stall<'_> {
    fn drop(&mut self) {
        self.timers.clear();
        self.held.extend(self.journalled.iter().chain(&self.group));
        self.release();
    }
}
