//! Decides when a sink is emptied, and accounts for the pause that emptying it may cause.

use coretrail_format::records::{LossReason, TraceLoss};

use super::{CLOCK_SLACK, Tracer, sink_state::SinkState};
use crate::{
    record::sideband::SidebandRecorder,
    workload::{ObservedTarget, TargetScope},
};

impl Tracer<'_> {
    pub(super) fn needs_flushing(&self, index: usize) -> bool {
        !self.options.snapshot || self.is_trbe(index)
    }

    pub(super) fn is_due(
        &mut self,
        index: usize,
        target: &ObservedTarget,
        sideband: &SidebandRecorder<'_>,
    ) -> bool {
        if !self.needs_flushing(index) {
            return false;
        }
        let always_on = self.traces_whole_cpus(target);
        let now = self.kernel.now();
        let interval = self.fixed_interval(index);
        let is_lossless =
            self.options.stall || self.can_flush_in_place(index, target, &sideband.activity);
        let sink_state = &mut self.sink_states[index];
        sink_state.pacer.set_lossless(is_lossless);
        let busy = always_on
            || sink_state.queue.assignment.cpus.iter().any(|&cpu| sideband.activity.ran(cpu, now));
        match interval {
            Some(every) if now < sink_state.last_flush + every => false,
            Some(_) => {
                sink_state.last_flush = now;
                busy
            }
            None if now < sink_state.pacer.next_look => false,
            None if busy => {
                sink_state.check_size();
                let reading =
                    sink_state.gauge.as_ref().and_then(|gauge| gauge.read(sink_state.pacer.fill()));
                sink_state.pacer.look(now, reading)
            }
            None => {
                sink_state.pacer.idle(now);
                false
            }
        }
    }

    pub(super) fn is_old(&mut self, index: usize) -> bool {
        let is_paced = !self.options.snapshot && self.fixed_interval(index).is_none();
        is_paced && self.sink_states[index].pacer.has_aged(self.kernel.now())
    }

    /// Fetches trace that has waited in a sink for a while, because it would be lost if the
    /// recorder were killed. It does not pause a trace that may still fit in the sink.
    pub(super) fn fetch_old_trace(
        &mut self,
        index: usize,
        target: &ObservedTarget,
        sideband: &mut SidebandRecorder<'_>,
    ) {
        let SinkState { queue, pacer, .. } = &self.sink_states[index];
        let mut busy = queue.assignment.cpus.clone();
        busy.retain(|&cpu| sideband.activity.runs(cpu));
        let may_pause = pacer.is_long_run() || self.stalls(target);
        match busy[..] {
            [] if !self.is_widened() => {}
            [cpu] if !self.traces_whole_cpus(target) => self.preempter.interrupt(cpu),
            _ if may_pause && self.needs_flushing(index) => self.flush(index, target, sideband),
            _ => {}
        }
    }

    pub(super) fn flush(
        &mut self,
        index: usize,
        target: &ObservedTarget,
        sideband: &mut SidebandRecorder<'_>,
    ) {
        if self.flush_in_place(index, target, sideband) {
            return;
        }
        let held = self.hold(sideband);
        sideband.drain();
        let start = self.kernel.now().saturating_sub(CLOCK_SLACK);
        // Busy CPUs stop last and start first, which shortens their pause.
        let assignment = self.hardware.plan.assignments[index].clone();
        let (mut busy, mut cpus): (Vec<u32>, Vec<u32>) =
            assignment.cpus.iter().partition(|&&cpu| sideband.activity.runs(cpu));
        cpus.extend(&busy);
        self.switch_off(index, &cpus, &mut sideband.activity);
        let gave = self.collect(sideband, Some(index));
        let is_cramped =
            |&cpu: &u32| self.hardware.driver.room(cpu).is_some_and(|(free, size)| free < size / 4);
        if !self.options.snapshot && (held || cpus.iter().any(is_cramped)) {
            sideband.drain();
            let tid = sideband.activity.only_thread();
            self.sink_states[index].queue.deliver(&mut *self.hardware.driver, self.link, tid, held);
        }
        if held && self.needs_new_ring(index, target) {
            self.renew_ring(index);
        }
        let capacity = self.capacity(index);
        cpus.iter().rev().for_each(|&cpu| self.switch_on(index, cpu, &mut sideband.activity));
        let end = self.kernel.now();
        sideband.drain();

        let whole_cpus = self.traces_whole_cpus(target);
        let activity = &sideband.activity;
        let sink_state = &mut self.sink_states[index];
        let mut missed = assignment.cpus;
        if held && target.scope != TargetScope::Cpus {
            // With a stop pending, a thread that wakes can run only in the kernel.
            let in_kernel = !whole_cpus && self.options.traces_kernel();
            missed.retain(|&cpu| in_kernel && activity.ran(cpu, start));
        } else if self.hardware.is_widened() {
            missed.retain(|&cpu| busy.contains(&cpu) || activity.ran(cpu, start));
        } else if !whole_cpus {
            // A chunk proves that something ran, even before the first switch is seen.
            if gave && busy.is_empty() && !missed.iter().any(|&cpu| activity.ran(cpu, start)) {
                busy.clone_from(&missed);
            }
            missed.retain(|&cpu| busy.contains(&cpu) || activity.ran(cpu, start));
        }
        if !missed.is_empty() {
            let loss = sink_state.queue.loss(LossReason::FLUSH_PAUSE, end);
            sink_state.queue.lose(TraceLoss {
                cpus: missed,
                nanoseconds: Some(end - start),
                ..loss
            });
        }
        if !held {
            sink_state.account_for_stopped(&sideband.activity, start);
        }
        sink_state.stopped.retain(|stopped| stopped.reason == LossReason::START_FAILED);
        sink_state.pacer.resume(end, capacity);
        sink_state.last_flush = end;
        sink_state.last_pause = end;
        sink_state.is_stuck = false;
    }
}
