//! `--stall`: holds the observed processes still while a sink is emptied.
//!
//! A sink can fill before the agent gets a CPU. So a timer on each thread has the kernel send
//! SIGSTOP after a quantum of running, which empties the sink; the agent only has to resume it.
//!
//! A new thread inherits a timer whose signal is for the whole process. The kernel gives that to the
//! leader, which may have to wait for a CPU while the thread runs on. So as soon as the agent sees a
//! new thread, it gives it a timer of its own too.

use std::time::Duration;

use rustix::process::{Pid, Signal, getpgid};

use crate::{
    device::tracefs,
    kernel::{
        Attr, Journal, Kernel, PerfEvent, Recipient,
        abi::{flag, kind, software},
        process::Resumer,
        signals::{send_signal, send_to_thread},
        tasks::{task_state, threads_of},
    },
    record::{
        sideband::{Activity, SidebandRecorder},
        time::MILLISECOND,
    },
    workload::{ObservedTarget, TargetScope},
};

/// A thread that takes longer than this to stop is flushed as it runs, and the loss is reported.
const PATIENCE: u64 = 2000 * MILLISECOND;
/// If a thread takes longer than this to stop, the timers are switched off until the release.
const SLOW_STOP: u64 = 10 * MILLISECOND;
/// The shortest quantum allows for a core that traces a byte in this many nanoseconds.
const FASTEST_BYTE: u64 = 2;
/// The kernel's timers fire no sooner than this.
const SHORTEST_QUANTUM: u64 = 10_000;
/// A slow device has this many lengths of quantum. Each is four times the one before.
const QUANTA: usize = 4;
/// Further threads have only the timer that they inherited.
const MOST_OWN_TIMERS: usize = 256;
/// Stopped processes are looked for after each switch, and this often anyway.
const RECHECK: u64 = 50 * MILLISECOND;

/// Whether the device is far slower than any chip, as an emulator is. With the shortest quantum, it
/// would spend nearly all of its time on stops.
fn is_slow(kernel: &dyn Kernel) -> bool {
    // A core that runs one instruction in each nanosecond needs less than half of this.
    const SLOW_READ: u64 = 75_000;
    (0..8).all(|_| {
        let start = kernel.now();
        task_state(kernel, std::process::id());
        kernel.now() - start > SLOW_READ
    })
}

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
    /// The timers that signal their own threads, for the current quantum.
    own_timers: Vec<(u32, Box<dyn PerfEvent>)>,
    /// Stops the command at each birth, so that no thread runs before it has its timer.
    birth_stop: Option<Box<dyn PerfEvent>>,
    /// How many threads had been born when `own_timers` was last brought up to date.
    births: Option<u64>,
    /// The shortest quantum, in nanoseconds.
    shortest: u64,
    quantum: usize,
    /// Whether the timers are off because a stop was slow.
    is_untimed: bool,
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
        // Any quiet spell can end in a burst, which only the shortest quantum allows for.
        let quanta = if capacity.is_some() && is_slow(kernel) { QUANTA } else { 1 };
        let mut stall = Self {
            kernel,
            resumer: None,
            journal: Journal::new(kernel),
            journalled: Vec::new(),
            left_alone: pids.filter(|&pid| task_state(kernel, pid) == Some(b'T')).collect(),
            held: Vec::new(),
            group,
            timers: Vec::new(),
            own_timers: Vec::new(),
            birth_stop: None,
            births: None,
            shortest: (capacity.unwrap_or(0) * FASTEST_BYTE).max(SHORTEST_QUANTUM),
            quantum: 0,
            is_untimed: false,
            ceiling: quanta - 1,
            fullest: 0,
            checked: (0, 0),
        };
        // Each entry is a thread, and the process or group that its timer stops.
        let mut threads: Vec<_> =
            target.tasks.iter().map(|task| (task.tid, Recipient::Process(task.pid))).collect();
        match group {
            Some(pid) => threads = vec![(pid, Recipient::Group(pid))],
            None => target.tasks.iter().for_each(|task| stall.remember(task.pid)),
        }
        for step in 0..if capacity.is_some() { quanta } else { 0 } {
            let mut attr = stall.timer_attr(step);
            attr.set(flag::DISABLED, true);
            attr.set(flag::INHERIT, target.scope != TargetScope::Threads);
            attr.set(flag::ENABLE_ON_EXEC, step == 0 && group.is_some());
            let timers = threads.iter().filter_map(|&(tid, to)| stall.open_timer(&attr, tid, to));
            stall.timers.push(timers.collect());
        }
        stall
    }

    fn timer_attr(&self, quantum: usize) -> Attr {
        let mut attr = Attr {
            kind: kind::SOFTWARE,
            config: software::TASK_CLOCK,
            sample_period: self.shortest << (2 * quantum),
            flags: flag::EXCLUDE_HV,
            ..Attr::default()
        };
        // The shortest quanta would end before a thread is back from the kernel.
        attr.set(flag::EXCLUDE_KERNEL, quantum < 2 || self.kernel.system().uid != 0);
        attr
    }

    /// A thread that gets no timer is still held when the agent sees the sink fill.
    fn open_timer(&self, attr: &Attr, tid: u32, to: Recipient) -> Option<Box<dyn PerfEvent>> {
        let event = self.kernel.open_event(attr, tid as i32, -1, None).ok()?;
        event.signal_on_sample(to, libc::SIGSTOP).ok().map(|()| event)
    }

    /// Has the kernel stop a command whenever it starts a thread, if tracefs allows that.
    pub fn stop_at_births(&mut self) {
        let Some(pid) = self.group.filter(|_| !self.timers.is_empty()) else { return };
        let Some(config) = tracefs::tracepoint(self.kernel, "task", "task_newtask") else { return };
        let flags = flag::DISABLED | flag::ENABLE_ON_EXEC | flag::INHERIT;
        let attr =
            Attr { kind: kind::TRACEPOINT, config, sample_period: 1, flags, ..Attr::default() };
        self.birth_stop = self.open_timer(&attr, pid, Recipient::Group(pid));
    }

    /// Gives each thread other than a leader a timer of its own.
    pub fn time_new_threads(&mut self, activity: &Activity) {
        if self.timers.is_empty() || self.births.replace(activity.births) == Some(activity.births) {
            return;
        }
        let threads = activity.threads();
        self.own_timers.retain(|(tid, _)| threads.iter().any(|thread| thread.tid == *tid));
        for thread in threads.iter().filter(|thread| thread.tid != thread.pid) {
            let has_room = self.own_timers.len() < MOST_OWN_TIMERS;
            if has_room && self.own_timers.iter().all(|(tid, _)| *tid != thread.tid) {
                self.remember(thread.pid);
                let attr = self.timer_attr(self.quantum);
                let timer = self.open_timer(&attr, thread.tid, Recipient::Thread(thread.tid));
                self.own_timers.extend(timer.map(|timer| (thread.tid, timer)));
            }
        }
    }

    pub fn start(&self) {
        if self.group.is_none() {
            self.switch_timers(true);
        }
    }

    fn switch_timers(&self, on: bool) {
        let own = self.own_timers.iter().map(|(_, timer)| timer);
        for timer in self.timers.get(self.quantum).into_iter().flatten().chain(own) {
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
    pub fn adapt(&mut self, activity: &Activity) {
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
            self.own_timers.clear();
            self.births = None;
        }
        self.time_new_threads(activity);
    }

    /// Stops the target. Returns true once none of its threads can run.
    pub fn hold(&mut self, sideband: &mut SidebandRecorder<'_>) -> bool {
        let kernel = self.kernel;
        let start = kernel.now();
        let deadline = start + PATIENCE;
        loop {
            // On a slow CPU, the timers' interrupts can keep a thread from reaching its stop.
            if kernel.now() > start + SLOW_STOP && !std::mem::replace(&mut self.is_untimed, true) {
                self.switch_timers(false);
            }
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
            let mut still = true;
            for &pid in &self.held {
                for tid in threads_of(kernel, pid).into_iter().filter(runs) {
                    send_to_thread(pid, tid, Signal::STOP);
                    still = false;
                }
            }
            sideband.drain();
            if still && sideband.activity.births == births || kernel.now() > deadline {
                return still;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    pub fn release(&mut self) {
        if std::mem::take(&mut self.is_untimed) {
            self.switch_timers(true);
        }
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
        self.own_timers.clear();
        self.birth_stop.iter().for_each(|event| drop(event.disable()));
        self.held.extend(self.journalled.iter().chain(&self.group));
        self.release();
    }
}
