//! Keeps trace flowing from the sinks to the capture, and accounts for what does not arrive.

mod pace;
mod queue;
mod race;
mod stall;

use std::os::fd::RawFd;

use coretrail_shared::{
    Finding,
    options::{record::TraceOptions, target::named_cpus},
    records::{LossReason, TraceLoss},
    text::{Size, counted},
};

use super::{MILLISECOND, sideband::Sideband};
use crate::{
    coresight::{Capture, SinkKind},
    kernel::{Kernel, abi::aux},
    link::Link,
    workload::{Scope, Target},
};
use pace::{Gauge, Pace};
use queue::Queue;
use race::Race;
use stall::Stall;

/// An event that failed to start is tried again after this long.
const RETRY: u64 = 10 * MILLISECOND;
/// The agent's reading of the perf clock is an estimate.
const CLOCK_SLACK: u64 = MILLISECOND / 20;

/// A CPU whose event the kernel has disabled.
struct Stopped {
    cpu: u32,
    since: u64,
    retry: u64,
    reason: LossReason,
}

/// The state of one sink.
struct Channel {
    queue: Queue,
    pace: Pace,
    gauge: Option<Gauge>,
    stopped: Vec<Stopped>,
    last_flush: u64,
    race: Race,
    /// The driver has left the sink stopped, until all its CPUs are switched off.
    is_stuck: bool,
    /// How many threads had been born at the last flush.
    births: u64,
}

pub struct Tracer<'a> {
    kernel: &'a dyn Kernel,
    link: &'a Link,
    options: &'a TraceOptions,
    capture: Capture<'a>,
    channels: Vec<Channel>,
    stall: Option<Stall<'a>>,
    clock_is_due: bool,
    /// Why a sink could not be read, the first time.
    error: Option<String>,
}

impl<'a> Tracer<'a> {
    pub fn new(
        kernel: &'a dyn Kernel,
        link: &'a Link,
        capture: Capture<'a>,
        target: &Target,
        options: &'a TraceOptions,
    ) -> Self {
        let lanes = &capture.plan.lanes;
        let channels = lanes.iter().map(|lane| Channel {
            queue: Queue::new(lane.clone(), lanes.len()),
            pace: Pace::default(),
            gauge: Gauge::open(kernel, &lane.sink),
            stopped: Vec::new(),
            last_flush: 0,
            race: Race::default(),
            is_stuck: false,
            births: 0,
        });
        let channels = channels.collect();
        let paced = lanes.iter().filter(|lane| lane.sink.kind != SinkKind::Trbe);
        let smallest = paced
            .filter_map(|lane| lane.sink.size)
            .min()
            .filter(|_| options.flush_interval.is_none());
        let stall = options.stall.then(|| Stall::new(kernel, target, smallest));
        let clock_is_due = capture.timestamps_convert;
        Self { kernel, link, options, capture, channels, stall, clock_is_due, error: None }
    }

    pub fn describe(&self) -> Vec<String> {
        let mode = if self.capture.through_sysfs { "sysfs" } else { "cs_etm" };
        let units = self.capture.units.iter().map(|unit| {
            let (name, value) = &unit.registers[0];
            format!("CPU {} traces into {} through {mode}, {name} {value:#x}", unit.cpu, unit.sink)
        });
        let sinks =
            self.capture.plan.lanes.iter().filter_map(|lane| {
                Some(format!("{} holds {}", lane.sink.name, Size(lane.sink.size?)))
            });
        units.chain(sinks).collect()
    }

    pub fn traces_kernel(&self) -> bool {
        self.options.traces_kernel()
    }

    pub fn fds(&self) -> Vec<RawFd> {
        self.capture.driver.fds()
    }

    pub fn start(&mut self, target: &Target) {
        self.capture.units.iter().for_each(|unit| self.link.send(unit, &[]));
        for finding in &self.capture.findings {
            self.link.note(&finding.message);
            self.link.send(finding, &[]);
        }
        if let Some((window, period)) = self.options.strobe {
            let message =
                format!("trace was on for {window} cycles at a time, one window in {period}");
            let fix = "read the counts as a sample; leave out --strobe for exact ones";
            self.link.send(&Finding::new("trace-strobed", message, fix), &[]);
        }
        for index in 0..self.channels.len() {
            if self.capture.through_sysfs || !target.enables_on_exec() {
                self.capture.plan.lanes[index]
                    .cpus
                    .clone()
                    .iter()
                    .for_each(|&cpu| self.switch_on(index, cpu));
            }
            let (now, capacity) = (self.kernel.now(), self.capacity(index));
            self.channels[index].pace = Pace::new(capacity, self.options.stall, now);
            self.channels[index].last_flush = now;
        }
        self.stall.iter().for_each(Stall::start);
    }

    /// The sink's size, or the room in a ring if that is less. The driver notes the room when an
    /// event starts.
    fn capacity(&self, index: usize) -> u64 {
        let lane = &self.channels[index].queue.lane;
        let free = lane.cpus.iter().filter_map(|&cpu| Some(self.capture.driver.room(cpu)?.0));
        free.chain(lane.sink.size).min().unwrap_or(4096).max(4096)
    }

    fn switch_on(&mut self, index: usize, cpu: u32) {
        self.channels[index].race.enabled = self.kernel.now();
        if self.capture.driver.switch(cpu, true).is_err() {
            let queue = &mut self.channels[index].queue;
            queue.lose(TraceLoss {
                cpus: vec![cpu],
                ..queue.loss(LossReason::START_FAILED, self.kernel.now())
            });
            queue.start_failures += 1;
        }
    }

    /// Does what is due, and returns when to come back. It may leave the target held.
    pub fn serve(&mut self, target: &Target, sideband: &mut Sideband<'_>) -> u64 {
        let quantum_ended =
            self.stall.as_mut().is_some_and(|stall| stall.quantum_has_ended(sideband));
        if quantum_ended {
            self.hold(sideband);
        }
        self.collect(sideband, None);
        let mut next = u64::MAX;
        for index in 0..self.channels.len() {
            // Where the units follow no task, stopping the target has not emptied the sink.
            let is_unemptied =
                quantum_ended && self.needs_flushing(index) && self.traces_whole_cpus(target);
            self.channels[index].check_capturing(self.kernel.now(), sideband);
            if is_unemptied || self.channels[index].is_stuck || self.is_due(index, target, sideband)
            {
                self.flush(index, target, sideband);
            }
            self.deliver(index, sideband);
            self.restart(index, sideband);
            let channel = &self.channels[index];
            next = channel.stopped.iter().map(|stopped| stopped.retry).fold(next, u64::min);
            if self.needs_flushing(index) {
                let fixed = self.options.flush_interval.map(|every| every.as_nanos() as u64);
                next = next
                    .min(fixed.map_or(channel.pace.next_look, |every| channel.last_flush + every));
            }
        }
        self.stall.iter_mut().filter(|_| quantum_ended).for_each(Stall::adapt);
        next
    }

    fn traces_whole_cpus(&self, target: &Target) -> bool {
        self.capture.through_sysfs || target.scope == Scope::Cpus
    }

    /// How long the agent can be busy with something else.
    pub fn spare_time(&self) -> u64 {
        let paced = (0..self.channels.len()).filter(|&index| self.needs_flushing(index));
        paced.map(|index| self.channels[index].pace.spare_time()).min().unwrap_or(u64::MAX)
    }

    /// With `--stall`, holds the target still until [`release`](Self::release), and says whether it is.
    pub fn hold(&mut self, sideband: &mut Sideband<'_>) -> bool {
        self.stall.as_mut().is_some_and(|stall| stall.hold(sideband))
    }

    pub fn release(&mut self) {
        self.stall.iter_mut().for_each(Stall::release);
    }

    fn needs_flushing(&self, index: usize) -> bool {
        !self.options.snapshot && self.channels[index].queue.lane.sink.kind != SinkKind::Trbe
    }

    fn is_due(&mut self, index: usize, target: &Target, sideband: &Sideband<'_>) -> bool {
        if !self.needs_flushing(index) {
            return false;
        }
        let always_on = self.traces_whole_cpus(target);
        let (now, channel) = (self.kernel.now(), &mut self.channels[index]);
        let busy =
            always_on || channel.queue.lane.cpus.iter().any(|&cpu| sideband.activity.ran(cpu, now));
        match self.options.flush_interval {
            Some(every) if now < channel.last_flush + every.as_nanos() as u64 => false,
            Some(_) => {
                channel.last_flush = now;
                busy
            }
            None if now < channel.pace.next_look => false,
            None if busy => channel.pace.look(now, channel.gauge.as_ref().and_then(Gauge::read)),
            None => {
                channel.pace.idle(now);
                false
            }
        }
    }

    /// Queues what has arrived. `flushed` is the channel that the agent has just switched off.
    fn collect(&mut self, sideband: &mut Sideband<'_>, flushed: Option<usize>) -> bool {
        let (mut chunks, mut ids) = (Vec::new(), Vec::new());
        self.capture.driver.collect(&mut chunks, &mut ids);
        ids.iter().for_each(|id| self.link.send(id, &[]));
        if chunks.is_empty() {
            return false;
        }
        if let Some(clock) = self.clock_is_due.then(|| self.capture.driver.clock()).flatten() {
            self.link.send(&clock, &[]);
            self.clock_is_due = false;
        }
        // Whatever is said of these chunks' threads must rest on side-band as new as they are.
        if flushed.is_none() || sideband.activity.may_overlap() {
            sideband.drain();
        }
        let mut gave = false;
        for chunk in chunks {
            let lanes = &self.capture.plan.lanes;
            let Some(index) = lanes.iter().position(|lane| lane.cpus.contains(&chunk.cpu)) else {
                continue;
            };
            let (channel, is_flushed) = (&mut self.channels[index], flushed == Some(index));
            let (cpu, time, len) = (chunk.cpu, chunk.time, chunk.len);
            channel.account_for_stopped(sideband, time);
            if chunk.flags & aux::TRUNCATED != 0 && channel.stopped.iter().all(|s| s.cpu != cpu) {
                channel.stopped.push(match len {
                    0 if !chunk.ring_was_full => Stopped {
                        cpu,
                        since: time,
                        retry: time + RETRY,
                        reason: LossReason::START_FAILED,
                    },
                    _ => Stopped { cpu, since: time, retry: 0, reason: LossReason::FLUSH_PAUSE },
                });
            }
            let (driver, activity) = (&mut *self.capture.driver, &sideband.activity);
            let (cpus, is_etr) = (&lanes[index].cpus, lanes[index].sink.kind == SinkKind::Etr);
            let may_race = len > 0 && cpus.len() > 1 && activity.may_overlap();
            let moves = if may_race { activity.moves(cpus) } else { Vec::new() };
            if len > 0 && channel.race.went_uncopied(time, cpu, &moves) {
                channel.queue.lose(channel.queue.loss(LossReason::SINK_STOPPED, time));
            }
            if may_race && is_etr && channel.race.is_stale(driver, &chunk, cpus, activity) {
                channel.queue.discard(driver, &chunk);
                continue;
            }
            let joined = may_race && race::was_joined(&chunk, cpus, activity);
            let wrapped = channel.queue.push(chunk, self.options.snapshot);
            channel.is_stuck = joined;
            if joined {
                channel.queue.lose(channel.queue.loss(LossReason::SINK_STOPPED, time));
            }
            if let Some((stall, size)) = self.stall.as_mut().zip(channel.queue.lane.sink.size) {
                stall.note_chunk(len, size);
            }
            channel.pace.emptied(time, len, wrapped, is_flushed);
            gave |= is_flushed && len > 0;
        }
        gave
    }

    fn deliver(&mut self, index: usize, sideband: &mut Sideband<'_>) {
        let (driver, queue) = (&mut *self.capture.driver, &mut self.channels[index].queue);
        if self.options.snapshot {
            return queue.forget_overwritten(driver, false);
        }
        let Some(len) = queue.backlog() else { return };
        // Maps go first, so that a capture that is cut short can still be decoded.
        sideband.flush();
        let held = !self.link.has_room(len as usize) && self.hold(sideband);
        let (driver, queue) = (&mut *self.capture.driver, &mut self.channels[index].queue);
        queue.deliver(driver, self.link, sideband.activity.only_thread(), held);
    }

    /// Enables the events that the kernel disabled after a loss.
    fn restart(&mut self, index: usize, sideband: &mut Sideband<'_>) {
        let (now, channel) = (self.kernel.now(), &mut self.channels[index]);
        let mut cpus: Vec<_> =
            channel.stopped.iter().filter(|s| s.retry <= now).map(|s| s.cpu).collect();
        // A thread that is born during a flush can miss the enabling, and inherit the disabling.
        let births = sideband.activity.births;
        if std::mem::replace(&mut channel.births, births) != births
            && now < channel.last_flush + 100 * MILLISECOND
            && channel.stopped.is_empty()
            && !self.capture.through_sysfs
        {
            cpus.clone_from(&channel.queue.lane.cpus);
        }
        if cpus.is_empty() {
            return;
        }
        cpus.iter().for_each(|&cpu| self.switch_on(index, cpu));
        let now = self.kernel.now();
        sideband.drain();
        self.channels[index].account_for_stopped(sideband, now);
        self.channels[index].stopped.retain(|stopped| !cpus.contains(&stopped.cpu));
    }

    fn flush(&mut self, index: usize, target: &Target, sideband: &mut Sideband<'_>) {
        let held = self.hold(sideband);
        sideband.drain();
        let start = self.kernel.now().saturating_sub(CLOCK_SLACK);
        // Busy CPUs stop last and start first, which shortens their pause.
        let lane = self.capture.plan.lanes[index].clone();
        let (mut busy, mut cpus): (Vec<u32>, Vec<u32>) =
            lane.cpus.iter().partition(|&&cpu| sideband.activity.ran(cpu, u64::MAX));
        cpus.extend(&busy);
        self.switch_off(index, &cpus);
        let gave = self.collect(sideband, Some(index));
        let is_cramped =
            |&cpu: &u32| self.capture.driver.room(cpu).is_some_and(|(free, size)| free < size / 4);
        if !self.options.snapshot && (held || cpus.iter().any(is_cramped)) {
            sideband.drain();
            let tid = sideband.activity.only_thread();
            self.channels[index].queue.deliver(&mut *self.capture.driver, self.link, tid, held);
        }
        let capacity = self.capacity(index);
        cpus.iter().rev().for_each(|&cpu| self.switch_on(index, cpu));
        let end = self.kernel.now();
        sideband.drain();

        let whole_cpus = self.traces_whole_cpus(target);
        let (activity, channel) = (&sideband.activity, &mut self.channels[index]);
        let mut missed = lane.cpus;
        if held && target.scope != Scope::Cpus {
            // With a stop pending, a thread that wakes can run only in the kernel.
            let in_kernel = !whole_cpus && self.options.traces_kernel();
            missed.retain(|&cpu| in_kernel && activity.ran(cpu, start));
        } else if !whole_cpus {
            // A chunk proves that something ran, even before the first switch is seen.
            if gave && busy.is_empty() && !missed.iter().any(|&cpu| activity.ran(cpu, start)) {
                busy.clone_from(&missed);
            }
            missed.retain(|&cpu| busy.contains(&cpu) || activity.ran(cpu, start));
        }
        if !missed.is_empty() {
            let loss = channel.queue.loss(LossReason::FLUSH_PAUSE, end);
            channel.queue.lose(TraceLoss { cpus: missed, nanoseconds: Some(end - start), ..loss });
        }
        if !held {
            channel.account_for_stopped(sideband, start);
        }
        channel.stopped.retain(|stopped| stopped.reason == LossReason::START_FAILED);
        channel.pace.resume(end, capacity);
        channel.last_flush = end;
        channel.is_stuck = false;
    }

    fn switch_off(&mut self, index: usize, cpus: &[u32]) {
        // This fails only for a CPU that has gone offline, which stopped its unit anyway.
        cpus.iter().for_each(|&cpu| drop(self.capture.driver.switch(cpu, false)));
        let queue = &mut self.channels[index].queue;
        if let Err(error) = self.capture.driver.empty(&queue.lane) {
            queue.lose(queue.loss(LossReason::START_FAILED, self.kernel.now()));
            self.error.get_or_insert_with(|| format!("/dev/{}: {error}", queue.lane.sink.name));
        }
    }

    pub fn stop(&mut self) {
        for index in 0..self.channels.len() {
            self.switch_off(index, &self.capture.plan.lanes[index].cpus.clone());
        }
        self.stall = None;
    }

    /// Sends what is left, however slow the link is, and gives the hardware back.
    pub fn finish(mut self, target: &Target, sideband: &mut Sideband<'_>) {
        let (link, now) = (self.link, self.kernel.now());
        self.collect(sideband, None);
        self.collect(sideband, None);
        sideband.flush();
        let activity = &sideband.activity;
        for channel in &mut self.channels {
            channel.account_for_stopped(sideband, now);
            let moves = activity.moves(&channel.queue.lane.cpus);
            if activity.may_overlap() && channel.race.went_uncopied(u64::MAX, 0, &moves) {
                channel.queue.lose(channel.queue.loss(LossReason::SINK_STOPPED, now));
            }
            if self.options.snapshot {
                channel.queue.forget_overwritten(&mut *self.capture.driver, true);
            }
            channel.queue.deliver(&mut *self.capture.driver, link, activity.only_thread(), true);
            channel.queue.close(link);
        }
        let mut cpus = self.capture.plan.untraced.clone();
        cpus.retain(|&cpu| target.scope == Scope::Cpus || activity.ran(cpu, 0));
        if !cpus.is_empty() {
            let (reason, sink) = (LossReason::NO_SINK, String::new());
            link.send(
                &TraceLoss { reason, sink, cpus, bytes: None, nanoseconds: None, time: now },
                &[],
            );
        }
        let report =
            |code, message: String, fix: &str| link.send(&Finding::new(code, message, fix), &[]);
        if let Some(error) = &self.error {
            report(
                "sink-unreadable",
                format!("cannot read {error}"),
                "close whatever else reads it",
            );
        }
        for queue in self.channels.iter().map(|c| &c.queue).filter(|queue| queue.start_failures > 0)
        {
            let (sink, times) = (&queue.lane.sink.name, counted(queue.start_failures, "time"));
            report(
                "trace-start-failed",
                format!(
                    "the driver refused {times} to start tracing {} into {sink}",
                    named_cpus(&queue.lane.cpus)
                ),
                "stop other tracers, and see dmesg; if this kernel lets only one CPU at a time use a \
                 sink, add --sysfs; a sink that stays stuck needs a reboot",
            );
        }
        if self.channels.iter().all(|channel| channel.queue.sent == 0) {
            let ran = self.capture.plan.cpus().any(|(cpu, _)| activity.ran(cpu, 0));
            let (message, fix) = match ran || target.scope == Scope::Cpus {
                false => (
                    "the target never ran on a traced CPU",
                    "record while it is busy, and check --sink",
                ),
                true if !self.options.filters.is_empty() => {
                    ("the sinks gave no trace", "check that the code in --filter runs")
                }
                true => ("the target ran, but the sinks gave no trace", "run coretrail doctor"),
            };
            report("no-trace", message.into(), fix);
        } else if !self.capture.names_threads && activity.only_thread().is_none() {
            report(
                "no-context-ids",
                "this driver or core puts no thread IDs in the trace, and several threads ran"
                    .into(),
                "trace one thread with -t, or use a kernel whose cs_etm PMU has format/contextid",
            );
        }
    }
}

impl Channel {
    /// Notices a sink that is stopped while a thread runs on one of its CPUs; see [`race`].
    fn check_capturing(&mut self, now: u64, sideband: &mut Sideband<'_>) {
        let cpus = &self.queue.lane.cpus;
        let may_race = cpus.len() > 1 && sideband.activity.may_overlap() && self.stopped.is_empty();
        // Before its first switch, a CPU is only guessed to be running.
        let runs =
            |cpu| sideband.activity.ran(cpu, u64::MAX) && sideband.activity.entered(cpu, &(0..now));
        let running = cpus.iter().find(|&&cpu| runs(cpu));
        let Some(&cpu) = running.filter(|_| may_race && !self.is_stuck) else { return };
        // A thread that exits has stopped its event a moment before it says so, so look twice.
        for wait in [0, 500] {
            std::thread::sleep(std::time::Duration::from_micros(wait));
            if !self.gauge.as_ref().is_some_and(Gauge::is_stopped) {
                return;
            }
        }
        sideband.drain();
        let activity = &sideband.activity;
        if activity.ran(cpu, u64::MAX) && !activity.entered(cpu, &(now..u64::MAX)) {
            self.queue.lose(self.queue.loss(LossReason::SINK_STOPPED, now));
            self.is_stuck = true;
        }
    }

    /// Counts the time up to `until` for which disabled events missed something.
    fn account_for_stopped(&mut self, sideband: &Sideband<'_>, until: u64) {
        for stopped in self.stopped.iter_mut().filter(|stopped| stopped.since < until) {
            // The thread's switch out comes just before the chunk that it causes.
            if sideband.activity.ran(stopped.cpu, stopped.since) {
                let loss = self.queue.loss(stopped.reason, until);
                let nanoseconds = Some(until - stopped.since);
                self.queue.lose(TraceLoss { cpus: vec![stopped.cpu], nanoseconds, ..loss });
            }
            stopped.since = until;
        }
    }
}
