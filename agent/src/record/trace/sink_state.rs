//! The state of one sink: its chunks, and the CPUs that the kernel has stopped.

use coretrail_format::records::{LossReason, TraceLoss};

use super::{
    pacer::{FillGauge, FlushPacer},
    queue::ChunkQueue,
    race::{RaceDetector, RaceVerdict},
    stall::Stall,
};
use crate::{
    coresight::{SinkAssignment, SinkChunk, SinkKind, TraceDriver},
    kernel::{Kernel, abi::aux},
    record::{
        sideband::{Activity, SidebandRecorder, Transition},
        time::MILLISECOND,
    },
};

/// An event that failed to start is tried again after this long.
const RETRY: u64 = 10 * MILLISECOND;

/// A CPU whose event the kernel has disabled.
pub struct StoppedCpu {
    pub cpu: u32,
    since: u64,
    pub retry: u64,
    pub reason: LossReason,
}

pub struct SinkState {
    pub queue: ChunkQueue,
    pub pacer: FlushPacer,
    pub gauge: Option<FillGauge>,
    pub stopped: Vec<StoppedCpu>,
    pub last_flush: u64,
    /// When the events were last switched on.
    pub last_pause: u64,
    /// The most that the sink has had to hold since a quantum of `--stall` last ended.
    fullest: u64,
    /// The time of the latest chunk, once a TRBE has been stopped for the first time.
    pub watched_since: Option<u64>,
    race: RaceDetector,
    /// The driver has left the sink stopped, until all its CPUs are switched off.
    pub is_stuck: bool,
    /// How many threads had been born at the last flush.
    pub births: u64,
}

impl SinkState {
    /// Creates the state of one sink. `assignments` is the number of sinks in use.
    pub fn new(kernel: &dyn Kernel, assignment: &SinkAssignment, assignments: usize) -> Self {
        Self {
            queue: ChunkQueue::new(assignment.clone(), assignments),
            pacer: FlushPacer::default(),
            gauge: FillGauge::open(kernel, &assignment.sink),
            stopped: Vec::new(),
            last_flush: 0,
            last_pause: 0,
            fullest: 0,
            watched_since: None,
            race: RaceDetector::default(),
            is_stuck: false,
            births: 0,
        }
    }

    /// Queues a chunk with the losses around it, and says whether the sink had wrapped. `None` if
    /// the chunk only repeats the last one.
    pub fn take(
        &mut self,
        chunk: SinkChunk,
        driver: &mut dyn TraceDriver,
        activity: &mut Activity,
        snapshot: bool,
    ) -> Option<bool> {
        let SinkChunk { cpu, time, len, .. } = chunk;
        self.account_for_stopped(activity, time);
        // A TRBE's position does not go back when it gives a chunk, and a quantum has half its ring.
        let is_trbe = self.queue.assignment.sink.kind == SinkKind::Trbe;
        self.fullest =
            if is_trbe { self.fullest + 2 * (chunk.skipped + len) } else { self.fullest.max(len) };
        if self.watched_since.is_some() || is_trbe && chunk.flags & aux::TRUNCATED != 0 {
            self.watched_since = Some(time);
        }
        if chunk.flags & aux::TRUNCATED != 0 && self.stopped.iter().all(|s| s.cpu != cpu) {
            let (retry, reason) = match len {
                _ if chunk.flags & aux::PARTIAL != 0 => (0, LossReason::FULL_RING),
                0 if !chunk.ring_was_full => (time + RETRY, LossReason::START_FAILED),
                _ if is_trbe => (0, LossReason::FULL_RING),
                _ => (0, LossReason::FLUSH_PAUSE),
            };
            self.stopped.push(StoppedCpu { cpu, since: time, retry, reason });
            activity.remember(cpu, time + 1, Transition::Off);
        }
        if len == 0 {
            return Some(self.queue.push(chunk, snapshot));
        }
        let SinkAssignment { cpus, sink, .. } = &self.queue.assignment;
        let verdict = self.race.judge(&activity.take_transitions(cpus, time), Some(cpu));
        let verdict = if activity.may_overlap() { verdict } else { RaceVerdict::default() };
        let repeats = sink.kind == SinkKind::Etr && self.race.repeats(driver, &chunk);
        let is_stale = repeats && verdict.was_shared;
        if is_stale {
            // The old content proves that the sink was stopped while a thread ran.
            self.queue.lose(self.queue.loss(LossReason::SINK_STALE, time));
        } else if verdict.lost_before {
            self.lose_to_race(time);
        }
        self.is_stuck = verdict.is_stuck;
        if is_stale {
            self.queue.discard(driver, &chunk);
            return None;
        }
        let wrapped = self.queue.push(chunk, snapshot);
        if verdict.lost_after {
            self.lose_to_race(time);
        }
        Some(wrapped)
    }

    /// Notices a TRBE whose event has gone off without a record. From Linux 6.11 until about 6.15, a
    /// full ring can leave a request to disable it, which takes effect long after the restart. If a
    /// thread `is_flushed`, it should have given a chunk although it is still running.
    pub fn notice_silence(&mut self, activity: &Activity, is_flushed: bool, now: u64) {
        let cpu = self.queue.assignment.cpus[0];
        let Some(since) = self.watched_since.filter(|_| self.stopped.is_empty()) else { return };
        if activity.is_exact() && activity.ran_on(cpu, since) && (is_flushed || !activity.runs(cpu))
        {
            self.stopped.push(StoppedCpu { cpu, since, retry: 0, reason: LossReason::FULL_RING });
            self.watched_since = Some(now);
        }
    }

    /// Tells `stall` how full the sink has been in the quantum that has ended.
    pub fn end_quantum(&mut self, stall: &mut Stall<'_>) {
        let fullest = std::mem::take(&mut self.fullest);
        self.queue.assignment.sink.size.inspect(|&size| stall.note_fill(fullest, size));
    }

    /// Starts anew, because the events were replaced. The sink may have another size now.
    pub fn restart(
        &mut self,
        kernel: &dyn Kernel,
        assignment: &SinkAssignment,
        activity: &mut Activity,
    ) {
        activity.take_transitions(&assignment.cpus, u64::MAX);
        self.race = RaceDetector::default();
        self.is_stuck = false;
        self.stopped.clear();
        self.queue.assignment = assignment.clone();
        self.gauge = FillGauge::open(kernel, &assignment.sink);
    }

    /// Corrects the size of an ETR, which is certain only while it runs.
    pub fn check_size(&mut self) {
        let sink = &mut self.queue.assignment.sink;
        if let Some(gauge) = self.gauge.as_mut().filter(|_| sink.kind == SinkKind::Etr) {
            let size = gauge.measure_size();
            sink.size = Some(size);
            self.pacer.limit(size);
        }
    }

    fn lose_to_race(&mut self, time: u64) {
        self.queue.lose(self.queue.loss(LossReason::SINK_STOPPED, time));
    }

    /// Notices a sink that is stopped while a thread runs on one of its CPUs; see [`RaceDetector`]. The flush
    /// that restarts it gives no new chunk, which shows the loss.
    pub fn check_capturing(&mut self, now: u64, sideband: &mut SidebandRecorder<'_>) {
        let cpus = &self.queue.assignment.cpus;
        let activity = &sideband.activity;
        let users = cpus.iter().filter(|&&cpu| activity.ran(cpu, 0)).count();
        let may_race =
            users > 1 && activity.may_overlap() && activity.is_exact() && self.stopped.is_empty();
        // Before its first switch, a CPU is only guessed to be running.
        let has_run_since_before_now = |activity: &Activity, cpu| {
            activity.runs(cpu) && activity.entered(cpu).is_some_and(|time| time < now)
        };
        let running = cpus.iter().find(|&&cpu| has_run_since_before_now(activity, cpu));
        let Some(&cpu) = running.filter(|_| may_race && !self.is_stuck) else { return };
        // A thread that exits has stopped its event a moment before it says so, so look twice.
        for wait in [0, 500] {
            std::thread::sleep(std::time::Duration::from_micros(wait));
            if !self.gauge.as_ref().is_some_and(FillGauge::is_stopped) {
                return;
            }
        }
        sideband.drain();
        self.is_stuck = has_run_since_before_now(&sideband.activity, cpu);
    }

    /// Counts the time up to `until` for which disabled events missed something.
    pub fn account_for_stopped(&mut self, activity: &Activity, until: u64) {
        for stopped in self.stopped.iter_mut().filter(|stopped| stopped.since < until) {
            // The thread's switch out comes just before the chunk that it causes.
            if activity.ran_on(stopped.cpu, stopped.since) {
                let loss = self.queue.loss(stopped.reason, until);
                let nanoseconds = Some(until - stopped.since);
                self.queue.lose(TraceLoss { cpus: vec![stopped.cpu], nanoseconds, ..loss });
            }
            stopped.since = until;
        }
    }

    /// Counts what was lost after the last chunk.
    pub fn close(&mut self, activity: &mut Activity, now: u64) {
        self.notice_silence(activity, false, now);
        self.account_for_stopped(activity, now);
        let transitions = activity.take_transitions(&self.queue.assignment.cpus, u64::MAX);
        if activity.may_overlap() && self.race.judge(&transitions, None).lost_before {
            self.lose_to_race(now);
        }
    }
}
