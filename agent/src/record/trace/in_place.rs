//! Empties a sink without a pause in the trace, and keeps a TRBE away from the end of its ring.
//!
//! The kernel can stop and start an event within one interrupt, so that no user code runs in between.
//! The stop empties the sink, unless another CPU is using it too.
//!
//! A TRBE writes straight into its ring. At the ring's end, or at a watermark, it stops until its
//! interrupt is served, and the code that runs meanwhile is lost. So its events have no watermark, and
//! the agent fetches the trace in this way instead. Only `--stall` can avoid the ring's end: while the
//! target is held, the ring is replaced by a new one.

use std::time::Duration;

use super::{Tracer, pacer::FASTEST_RATE};
use crate::{
    coresight::SinkKind,
    record::{
        sideband::{Activity, SidebandRecorder},
        time::MILLISECOND,
    },
    workload::ObservedTarget,
};

impl Tracer<'_> {
    pub(super) fn is_trbe(&self, index: usize) -> bool {
        self.sink_states[index].queue.assignment.sink.kind == SinkKind::Trbe
    }

    /// Returns the time between two flushes, unless the sink's fill level decides.
    pub(super) fn fixed_interval(&self, index: usize) -> Option<u64> {
        let size =
            self.sink_states[index].queue.assignment.sink.size.filter(|_| self.is_trbe(index));
        let quarter_full = size.map(|size| {
            (size / 4 * MILLISECOND / FASTEST_RATE).clamp(MILLISECOND, 100 * MILLISECOND)
        });
        self.options
            .flush_interval
            .as_ref()
            .map(Duration::as_nanos)
            .map(|it| it as u64)
            .or(quarter_full)
    }

    pub(super) fn can_flush_in_place(
        &self,
        index: usize,
        target: &ObservedTarget,
        activity: &Activity,
    ) -> bool {
        let state = &self.sink_states[index];
        let has_one_user = match self.traces_whole_cpus(target) {
            true => state.queue.assignment.cpus.len() == 1,
            false => activity.only_thread().is_some(),
        };
        // In a TMC's trace of the kernel, the long copy would be missing without a word.
        let suits_tmc =
            has_one_user && !state.is_stuck && !self.traces_kernel() && self.stall.is_none();
        self.hardware.driver.can_flush_in_place() && (self.is_trbe(index) || suits_tmc)
    }

    /// Returns false if the events have to be switched off and on instead.
    pub(super) fn flush_in_place(
        &mut self,
        index: usize,
        target: &ObservedTarget,
        sideband: &mut SidebandRecorder<'_>,
    ) -> bool {
        if !self.can_flush_in_place(index, target, &sideband.activity)
            || self.needs_new_ring(index, target)
        {
            return false;
        }
        let cpus = &self.hardware.plan.assignments[index].cpus;
        if cpus.iter().any(|&cpu| self.hardware.driver.flush_in_place(cpu).is_err()) {
            return false;
        }
        let gave = self.collect(sideband, Some(index));
        let (now, capacity, is_trbe) =
            (self.kernel.now(), self.capacity(index), self.is_trbe(index));
        let state = &mut self.sink_states[index];
        state.notice_silence(&sideband.activity, !gave, now);
        state.pacer.resume(now, capacity);
        state.last_flush = now;
        // After a wrap, the kernel disables the event at a time of its own choosing.
        is_trbe || state.stopped.is_empty()
    }

    /// Whether a TRBE has used so much of its ring that the next quantum could reach the end.
    pub(super) fn needs_new_ring(&self, index: usize, target: &ObservedTarget) -> bool {
        let assignment = &self.sink_states[index].queue.assignment;
        let is_used = |size| self.hardware.driver.position(assignment.cpus[0]) >= size / 4;
        self.is_trbe(index) && self.stalls(target) && assignment.sink.size.is_some_and(is_used)
    }

    /// The event must be switched off, and all its trace sent.
    pub(super) fn renew_ring(&mut self, index: usize) {
        let cpu = self.sink_states[index].queue.assignment.cpus[0];
        if let Err(error) = self.hardware.driver.renew(cpu) {
            self.report_failed_renewal(index, &error);
        }
    }
}
