//! Changes the way of tracing when the target gets its second thread.

use coretrail_format::records::{LossReason, TraceWidened};

use super::{BirthTrap, Tracer, stall::Stall};
use crate::{
    coresight::Remedy,
    kernel::{Kernel, tasks::leads_namespace},
    record::sideband::{Activity, SidebandRecorder},
    workload::ObservedTarget,
};

/// A remedy that waits for the target's second thread.
pub struct PendingRemedy<'k> {
    pub remedy: Remedy,
    /// `None` for a target that has several threads from the start.
    pub trap: Option<BirthTrap>,
    /// Holds the target while the remedy is applied. It is `None` once that is done.
    holder: Option<Stall<'k>>,
}

impl<'k> PendingRemedy<'k> {
    pub fn new(
        kernel: &'k dyn Kernel,
        target: &ObservedTarget,
        remedy: Remedy,
        trap: Option<BirthTrap>,
    ) -> Self {
        Self { remedy, holder: trap.is_some().then(|| Stall::new(kernel, target, None)), trap }
    }

    /// Disarms the trap, and lets the target run.
    pub fn cancel(&mut self) {
        self.trap.iter().for_each(BirthTrap::disarm);
        self.holder = None;
    }
}

/// Whether the target's second thread has run in spite of the trap's signal. The first process of a
/// new PID namespace ignores that signal.
fn has_escaped(kernel: &dyn Kernel, activity: &Activity) -> bool {
    match activity.threads() {
        [_, newborn] => activity.births > 1 || leads_namespace(kernel, newborn.pid),
        _ => true,
    }
}

impl Tracer<'_> {
    /// Applies the remedy before the start, to running processes that have several threads.
    pub(super) fn prepare_for_threads(
        &mut self,
        target: &ObservedTarget,
        sideband: &mut SidebandRecorder<'_>,
    ) {
        if let Some(PendingRemedy { remedy, trap: None, .. }) = self.pending {
            self.apply(remedy, target, sideband);
        }
    }

    /// Applies the remedy if the target has got its second thread. Returns whether the trace events
    /// were replaced, which changes their descriptors.
    pub fn follow_threads(
        &mut self,
        target: &ObservedTarget,
        sideband: &mut SidebandRecorder<'_>,
    ) -> bool {
        let Some(PendingRemedy { remedy, trap, holder: Some(holder) }) = &mut self.pending else {
            return false;
        };
        let remedy = *remedy;
        let has_sprung = trap.as_mut().is_some_and(BirthTrap::has_sprung);
        if !has_sprung && sideband.activity.only_thread().is_some() {
            return false;
        }
        // Without the trap's signal, the new thread has already run untraced.
        let is_held = holder.hold(sideband)
            && (has_sprung || trap.as_mut().is_some_and(BirthTrap::has_sprung));
        let has_threads = sideband.activity.only_thread().is_none();
        if has_threads && is_held && has_escaped(self.kernel, &sideband.activity) {
            self.report_escape();
        }
        if has_threads {
            self.switch_all_off(&mut sideband.activity);
            self.send_everything(sideband);
            self.apply(remedy, target, sideband);
            for index in 0..self.sink_states.len() {
                if !is_held {
                    let queue = &mut self.sink_states[index].queue;
                    queue.lose(queue.loss(LossReason::FLUSH_PAUSE, self.kernel.now()));
                }
                self.start_sink(index, true, &mut sideband.activity);
            }
        }
        self.pending.iter_mut().for_each(PendingRemedy::cancel);
        has_threads
    }

    fn apply(
        &mut self,
        remedy: Remedy,
        target: &ObservedTarget,
        sideband: &mut SidebandRecorder<'_>,
    ) {
        match remedy {
            Remedy::WholeCpus => {
                self.link.send(&TraceWidened { time: self.kernel.now() }, &[]);
                self.link.keep_quiet();
                // Compressing code would fill the sinks with the agent's own trace.
                sideband.images.at_the_end = true;
            }
            Remedy::OneCpuPerSink => sideband.activity.drives_sinks = true,
        }
        let threads = sideband.activity.threads();
        if let Err(failure) = self.hardware.apply(remedy, threads, &target.cpus, self.options) {
            self.report_failed_restart(&failure);
        }
        for (state, assignment) in self.sink_states.iter_mut().zip(&self.hardware.plan.assignments)
        {
            state.restart(self.kernel, assignment, &mut sideband.activity);
        }
    }
}
