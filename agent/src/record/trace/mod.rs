//! Keeps trace flowing from the sinks to the capture, and accounts for what does not arrive.

mod birth_trap;
mod findings;
mod flush;
mod in_place;
mod pacer;
mod preempter;
mod queue;
mod race;
mod sink_state;
mod stall;
mod threads;

use std::os::fd::RawFd;

use coretrail_format::{
    records::{LossReason, TraceLoss},
    text::Size,
};
use coretrail_protocol::options::record::TraceOptions;

pub use birth_trap::BirthTrap;
use pacer::FlushPacer;
use preempter::Preempter;
use sink_state::SinkState;
use stall::Stall;
use threads::PendingRemedy;

use super::{
    sideband::{Activity, SidebandRecorder, Transition},
    time::MILLISECOND,
};
use crate::{
    coresight::{DriverOutput, Remedy, SinkAssignment, SinkKind, TraceHardware},
    kernel::{Kernel, PerfEvent, scheduling::RaisedPriority},
    link::Link,
    workload::{ObservedTarget, TargetScope},
};

/// How long the agent waits for the chunk after it has preempted a thread.
const PREEMPTION_WAIT: u64 = 20 * MILLISECOND;
/// The agent's reading of the perf clock is an estimate.
const CLOCK_SLACK: u64 = MILLISECOND / 20;

pub struct Tracer<'a> {
    kernel: &'a dyn Kernel,
    link: &'a Link,
    options: &'a TraceOptions,
    hardware: TraceHardware<'a>,
    sink_states: Vec<SinkState>,
    pending: Option<PendingRemedy<'a>>,
    stall: Option<Stall<'a>>,
    preempter: Preempter,
    clock_is_due: bool,
    /// The first error that occurred when a sink was read.
    error: Option<String>,
    /// A sink can fill within one time slice of the target, if the agent has to wait for its CPU.
    _urgency: Option<RaisedPriority>,
}

impl<'a> Tracer<'a> {
    pub fn new(
        kernel: &'a dyn Kernel,
        link: &'a Link,
        hardware: TraceHardware<'a>,
        target: &ObservedTarget,
        options: &'a TraceOptions,
        trap: Option<BirthTrap>,
    ) -> Self {
        // With --stall, each switch to the target wakes the agent. On the same CPU, an agent of
        // higher priority would always preempt the target before it had run.
        let urgency = (!options.stall).then(RaisedPriority::raise);
        let remedy = hardware.remedy;
        let assignments = &hardware.plan.assignments;
        let sink_states = assignments
            .iter()
            .map(|assignment| SinkState::new(kernel, assignment, assignments.len()))
            .collect();
        // All CPUs of a sink can fill it at once.
        let share = |assignment: &SinkAssignment| {
            let cpus = match remedy {
                // A quarter of a TRBE's ring may be in use already when a quantum begins.
                _ if assignment.sink.kind == SinkKind::Trbe => 2,
                Some(Remedy::OneCpuPerSink) => 1,
                _ => target.usable(&assignment.cpus).len().max(1),
            };
            Some(assignment.sink.size? / cpus as u64)
        };
        let smallest =
            assignments.iter().filter_map(share).min().filter(|_| options.flush_interval.is_none());
        let mut stall = options.stall.then(|| Stall::new(kernel, target, smallest));
        // A tracepoint patches the kernel's text, and this one is closed before that text is read.
        stall.iter_mut().filter(|_| !options.traces_kernel()).for_each(Stall::stop_at_births);
        let pending = remedy.map(|remedy| PendingRemedy::new(kernel, target, remedy, trap));
        let clock_is_due = hardware.timestamps_convert;
        let preempter = Preempter::default();
        Self {
            kernel,
            link,
            options,
            hardware,
            sink_states,
            pending,
            stall,
            preempter,
            clock_is_due,
            error: None,
            _urgency: urgency,
        }
    }

    pub fn describe(&self) -> Vec<String> {
        let mode = if self.hardware.through_sysfs { "sysfs" } else { "cs_etm" };
        let units = self.hardware.units.iter().map(|unit| {
            let (name, value) = &unit.registers[0];
            format!("CPU {} traces into {} through {mode}, {name} {value:#x}", unit.cpu, unit.sink)
        });
        let sinks = self.hardware.plan.assignments.iter().filter_map(|assignment| {
            Some(format!("{} holds {}", assignment.sink.name, Size(assignment.sink.size?)))
        });
        let remedy = self.pending.as_ref().map(|pending| match pending.remedy {
            Remedy::WholeCpus => "from the target's second thread on, whole CPUs are traced",
            Remedy::OneCpuPerSink => {
                "from its second thread on, the command gets one CPU of each sink"
            }
        });
        units.chain(sinks).chain(remedy.map(String::from)).collect()
    }

    pub fn traces_kernel(&self) -> bool {
        self.options.traces_kernel()
    }

    pub fn fds(&self) -> Vec<RawFd> {
        let trap = self.pending.iter().flat_map(|pending| &pending.trap).map(BirthTrap::fd);
        self.hardware.driver.fds().into_iter().chain(trap).collect()
    }

    /// Once the trace is widened, returns an event that stops counting time if `cpu` goes offline.
    pub fn presence_on(&self, cpu: u32) -> Option<&dyn PerfEvent> {
        self.hardware.presence_on(cpu)
    }

    /// Whether the events that followed the target were replaced by CPU-wide ones.
    pub fn is_widened(&self) -> bool {
        self.hardware.is_widened()
    }

    pub fn start(&mut self, target: &ObservedTarget, sideband: &mut SidebandRecorder<'_>) {
        self.hardware.units.iter().for_each(|unit| self.link.send(unit, &[]));
        for finding in &self.hardware.findings {
            self.link.note(&finding.message);
            self.link.send(finding, &[]);
        }
        self.report_selection(target);
        self.warn_of_small_sink();
        if self.traces_whole_cpus(target) {
            self.link.keep_quiet();
        }
        sideband.activity.drives_sinks = self.pending.is_none();
        self.prepare_for_threads(target, sideband);
        let switches_on = self.hardware.through_sysfs || !target.enables_on_exec();
        for index in 0..self.sink_states.len() {
            self.start_sink(index, switches_on, &mut sideband.activity);
        }
        self.stall.iter().for_each(Stall::start);
    }

    fn start_sink(&mut self, index: usize, switches_on: bool, activity: &mut Activity) {
        if switches_on {
            for cpu in self.hardware.plan.assignments[index].cpus.clone() {
                self.switch_on(index, cpu, activity);
            }
        }
        let now = self.kernel.now();
        self.sink_states[index].pacer =
            FlushPacer::new(self.capacity(index), self.options.stall, now);
        self.sink_states[index].last_flush = now;
        self.sink_states[index].last_pause = now;
    }

    /// The sink's size, or the room in a ring if that is less. The driver notes the room when an
    /// event starts.
    fn capacity(&self, index: usize) -> u64 {
        let assignment = &self.sink_states[index].queue.assignment;
        let free =
            assignment.cpus.iter().filter_map(|&cpu| Some(self.hardware.driver.room(cpu)?.0));
        free.chain(assignment.sink.size).min().unwrap_or(4096).max(4096)
    }

    fn switch_on(&mut self, index: usize, cpu: u32, activity: &mut Activity) {
        if self.hardware.driver.switch(cpu, true).is_ok() {
            activity.remember(cpu, self.kernel.now(), Transition::On);
        } else {
            let queue = &mut self.sink_states[index].queue;
            queue.lose(TraceLoss {
                cpus: vec![cpu],
                ..queue.loss(LossReason::START_FAILED, self.kernel.now())
            });
            queue.start_failures += 1;
        }
    }

    /// Does what is due, and returns when to come back. It may leave the target held.
    pub fn serve(&mut self, target: &ObservedTarget, sideband: &mut SidebandRecorder<'_>) -> u64 {
        self.stall.iter_mut().for_each(|stall| stall.time_new_threads(&sideband.activity));
        let quantum_ended =
            self.stall.as_mut().is_some_and(|stall| stall.quantum_has_ended(sideband));
        if quantum_ended {
            self.hold(sideband);
        }
        self.collect(sideband, None);
        let mut next = u64::MAX;
        for index in 0..self.sink_states.len() {
            // Where the units follow no task, stopping the target has not emptied the sink.
            let is_unemptied =
                quantum_ended && self.needs_flushing(index) && self.traces_whole_cpus(target);
            self.sink_states[index].check_capturing(self.kernel.now(), sideband);
            if is_unemptied
                || self.sink_states[index].is_stuck
                || self.needs_new_ring(index, target)
                || self.is_due(index, target, sideband)
            {
                self.flush(index, target, sideband);
            } else if self.is_old(index) {
                self.fetch_old_trace(index, target, sideband);
                next = next.min(self.kernel.now() + PREEMPTION_WAIT);
            }
            self.deliver(index, sideband);
            self.restart(index, sideband);
            let sink_state = &self.sink_states[index];
            next = sink_state.stopped.iter().map(|stopped| stopped.retry).fold(next, u64::min);
            if self.needs_flushing(index) {
                let fixed = self.fixed_interval(index);
                next = next.min(
                    fixed.map_or(sink_state.pacer.next_look, |every| sink_state.last_flush + every),
                );
            }
        }
        if let Some(stall) = self.stall.as_mut().filter(|_| quantum_ended) {
            self.sink_states.iter_mut().for_each(|state| state.end_quantum(stall));
            stall.adapt(&sideband.activity);
        }
        next
    }

    fn traces_whole_cpus(&self, target: &ObservedTarget) -> bool {
        self.hardware.through_sysfs || self.is_widened() || target.scope == TargetScope::Cpus
    }

    /// How long the agent can be busy with something else.
    pub fn spare_time(&self) -> u64 {
        let paced = (0..self.sink_states.len()).filter(|&index| self.needs_flushing(index));
        paced.map(|index| self.sink_states[index].pacer.spare_time()).min().unwrap_or(u64::MAX)
    }

    /// Whether [`hold`](Self::hold) stops all that is traced.
    pub fn stalls(&self, target: &ObservedTarget) -> bool {
        self.stall.is_some() && target.scope != TargetScope::Cpus
    }

    /// With `--stall`, holds the target still until [`release`](Self::release), and says whether it is.
    pub fn hold(&mut self, sideband: &mut SidebandRecorder<'_>) -> bool {
        self.stall.as_mut().is_some_and(|stall| stall.hold(sideband))
    }

    pub fn release(&mut self) {
        self.stall.iter_mut().for_each(Stall::release);
    }

    /// Queues the chunks that have arrived. `flushed` is the sink that the agent has just switched
    /// off. Returns whether that sink gave any trace.
    fn collect(&mut self, sideband: &mut SidebandRecorder<'_>, flushed: Option<usize>) -> bool {
        let DriverOutput { chunks, ids, starts } = self.hardware.driver.collect();
        starts
            .iter()
            .for_each(|&(cpu, time)| sideband.activity.remember(cpu, time, Transition::Start));
        ids.iter().for_each(|id| self.link.send(id, &[]));
        if chunks.is_empty() {
            return false;
        }
        if let Some(clock) = self.clock_is_due.then(|| self.hardware.driver.clock()).flatten() {
            self.link.send(&clock, &[]);
            self.clock_is_due = false;
        }
        // The side-band must be as recent as these chunks before their threads are examined.
        if flushed.is_none() || sideband.activity.may_overlap() {
            sideband.drain();
        }
        let mut gave = false;
        for chunk in chunks {
            let assignments = &self.hardware.plan.assignments;
            let Some(index) =
                assignments.iter().position(|assignment| assignment.cpus.contains(&chunk.cpu))
            else {
                continue;
            };
            let sink_state = &mut self.sink_states[index];
            let is_flushed = flushed == Some(index);
            let time = chunk.time;
            let len = chunk.len;
            let driver = &mut *self.hardware.driver;
            let taken =
                sink_state.take(chunk, driver, &mut sideband.activity, self.options.snapshot);
            let Some(wrapped) = taken else { continue };
            sink_state.pacer.emptied(time, len, wrapped, is_flushed);
            gave |= is_flushed && len > 0;
            // A TRBE gets only the room that its ring has when it next starts, which may be at once.
            if self.options.snapshot {
                sink_state.queue.forget_overwritten(driver, false);
            }
        }
        gave
    }

    fn deliver(&mut self, index: usize, sideband: &mut SidebandRecorder<'_>) {
        let backlog = self.sink_states[index].queue.backlog();
        let Some(len) = backlog.filter(|_| !self.options.snapshot) else { return };
        // Maps go first, so that a capture that is cut short can still be decoded.
        sideband.flush();
        let held = !self.link.has_room(len as usize) && self.hold(sideband);
        let driver = &mut *self.hardware.driver;
        let queue = &mut self.sink_states[index].queue;
        queue.deliver(driver, self.link, sideband.activity.only_thread(), held);
    }

    /// Enables the events that the kernel disabled after a loss.
    fn restart(&mut self, index: usize, sideband: &mut SidebandRecorder<'_>) {
        let now = self.kernel.now();
        let sink_state = &mut self.sink_states[index];
        sink_state.notice_silence(&sideband.activity, false, now);
        let mut cpus: Vec<_> =
            sink_state.stopped.iter().filter(|s| s.retry <= now).map(|s| s.cpu).collect();
        // A thread that is born during a flush can miss the enabling, and inherit the disabling.
        let births = sideband.activity.births;
        if std::mem::replace(&mut sink_state.births, births) != births
            && now < sink_state.last_pause + 100 * MILLISECOND
            && sink_state.stopped.is_empty()
            && !self.hardware.through_sysfs
            && !self.hardware.is_widened()
        {
            cpus.clone_from(&sink_state.queue.assignment.cpus);
        }
        if cpus.is_empty() {
            return;
        }
        // A TRBE is stopped in its interrupt. From Linux 6.11 until about 6.15, its event then still
        // counts as active, so enabling it alone would do nothing.
        if self.is_trbe(index) && !self.sink_states[index].stopped.is_empty() {
            self.switch_off(index, &cpus, &mut sideband.activity);
            // A flush may have started it meanwhile. Its last chunk must precede the pause's loss.
            self.collect(sideband, Some(index));
        }
        cpus.iter().for_each(|&cpu| self.switch_on(index, cpu, &mut sideband.activity));
        let now = self.kernel.now();
        sideband.drain();
        self.sink_states[index].account_for_stopped(&sideband.activity, now);
        self.sink_states[index].stopped.retain(|stopped| !cpus.contains(&stopped.cpu));
    }

    fn switch_off(&mut self, index: usize, cpus: &[u32], activity: &mut Activity) {
        for &cpu in cpus {
            activity.remember(cpu, self.kernel.now().saturating_sub(CLOCK_SLACK), Transition::Off);
            // This fails only for a CPU that has gone offline, which stopped its unit anyway.
            drop(self.hardware.driver.switch(cpu, false));
        }
        let queue = &mut self.sink_states[index].queue;
        if let Err(error) = self.hardware.driver.empty(&queue.assignment) {
            queue.lose(queue.loss(LossReason::START_FAILED, self.kernel.now()));
            self.error
                .get_or_insert_with(|| format!("/dev/{}: {error}", queue.assignment.sink.name));
        }
    }

    fn switch_all_off(&mut self, activity: &mut Activity) {
        for index in 0..self.sink_states.len() {
            self.switch_off(index, &self.hardware.plan.assignments[index].cpus.clone(), activity);
        }
    }

    pub fn stop(&mut self, activity: &mut Activity) {
        self.switch_all_off(activity);
        self.pending.iter_mut().for_each(PendingRemedy::cancel);
        self.stall = None;
    }

    /// Sends all trace of the stopped events, however slow the link is.
    fn send_everything(&mut self, sideband: &mut SidebandRecorder<'_>) {
        let link = self.link;
        let now = self.kernel.now();
        self.collect(sideband, None);
        self.collect(sideband, None);
        sideband.flush();
        let activity = &mut sideband.activity;
        for sink_state in &mut self.sink_states {
            sink_state.close(activity, now);
            if self.options.snapshot {
                sink_state.queue.forget_overwritten(&mut *self.hardware.driver, true);
            }
            sink_state.queue.deliver(
                &mut *self.hardware.driver,
                link,
                activity.only_thread(),
                true,
            );
        }
    }

    /// Sends what is left, and gives the hardware back.
    pub fn finish(mut self, target: &ObservedTarget, sideband: &mut SidebandRecorder<'_>) {
        let link = self.link;
        let now = self.kernel.now();
        self.send_everything(sideband);
        self.sink_states.iter_mut().for_each(|sink_state| sink_state.queue.close(link));
        let activity = &sideband.activity;
        let mut cpus = self.hardware.plan.untraced.clone();
        cpus.retain(|&cpu| target.scope == TargetScope::Cpus || activity.ran(cpu, 0));
        if !cpus.is_empty() {
            let reason = LossReason::NO_SINK;
            let sink = String::new();
            link.send(
                &TraceLoss { reason, sink, cpus, bytes: None, nanoseconds: None, time: now },
                &[],
            );
        }
        self.report_outcome(target, activity);
    }
}
