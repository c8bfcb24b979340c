//! Keeps two CPUs from starting or stopping one sink at once, which can make the driver lose trace.
//!
//! Events that follow a task start and stop the sink at each context switch. That is the best way
//! to trace one thread: no other program enters the trace, and each sleep empties the sink without
//! a loss. So a recording starts that way, with events that no new thread inherits. When the target
//! creates its second thread, the recorder holds it still and applies a [`Remedy`].

use std::any::Any;

use coretrail_format::Failure;
use coretrail_protocol::options::record::TraceOptions;

use super::{
    SinkAssignment, SinkKind, SinkPlan, TraceHardware,
    config::TraceSetup,
    perf::{Perf, PerfRefusal},
};
use crate::{
    kernel::{
        Attr, Kernel, PerfEvent,
        abi::{flag, kind, read_format, software},
        scheduling,
    },
    workload::{ObservedTarget, TargetScope, Task},
};

/// The way in which a target with several threads is traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Trace whole CPUs, so that only the agent starts and stops the sinks. Other processes then
    /// use space in the sink too, which only a sink in system memory can spare.
    WholeCpus,
    /// Keep the command on one CPU of each sink. That changes its timing, so it needs `--stall`.
    OneCpuPerSink,
}

impl Remedy {
    /// Returns `None` if the target cannot cause a race, or if no remedy fits the recording.
    pub(super) fn choose(
        kernel: &dyn Kernel,
        plan: &SinkPlan,
        setup: &TraceSetup,
        target: &ObservedTarget,
        options: &TraceOptions,
    ) -> Option<Self> {
        let is_shared = |assignment: &SinkAssignment| target.usable(&assignment.cpus).len() > 1;
        if !plan.assignments.iter().any(is_shared) {
            return None;
        }
        // Qualcomm's ETR driver, which has this file, takes a mutex in each context switch. Two
        // threads that meet there would sleep inside the scheduler.
        let sleeps = |it: &SinkAssignment| kernel.exists(&it.sink.file("out_mode"));
        // Here the trace of the kernel or of other programs would push the target's out of the sink.
        let is_short_of_room = options.traces_kernel()
            || options.snapshot
            || plan.assignments.iter().any(|assignment| assignment.sink.kind == SinkKind::OnChip);
        // File filters need events that follow a task.
        let needs_task_events =
            !options.filters.is_empty() || is_short_of_room && !plan.assignments.iter().any(sleeps);
        let may_observe_cpus = || open_presence(kernel, target.cpus[0]).is_some();
        if !needs_task_events && setup.has_reliable_thread_ids(kernel) && may_observe_cpus() {
            Some(Self::WholeCpus)
        } else {
            (options.stall && target.scope == TargetScope::Command).then_some(Self::OneCpuPerSink)
        }
    }
}

/// Asks the kernel to use no deep idle state while the result lives. On many chips, a core that
/// powers down forgets its trace unit's settings. Events that follow a task set them again.
pub(super) fn keep_awake(kernel: &dyn Kernel) -> Option<Box<dyn Any>> {
    kernel.write_and_hold("/dev/cpu_dma_latency", &0i32.to_ne_bytes()).ok()
}

/// Opens a CPU-wide event that only counts time.
fn open_presence(kernel: &dyn Kernel, cpu: u32) -> Option<(u32, Box<dyn PerfEvent>)> {
    let attr = Attr {
        kind: kind::SOFTWARE,
        config: software::DUMMY,
        read_format: read_format::TIME_ENABLED,
        flags: flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV,
        ..Attr::default()
    };
    Some((cpu, kernel.open_event(&attr, -1, cpu as i32, None).ok()?))
}

impl TraceHardware<'_> {
    /// Replaces the trace events with those that `remedy` needs for `threads`, which must not be
    /// running. The new events are switched off. If this fails, no events are left.
    pub fn apply(
        &mut self,
        remedy: Remedy,
        threads: &[Task],
        cpus: &[u32],
        options: &TraceOptions,
    ) -> Result<(), Failure> {
        let kernel = self.kernel;
        // The PMU allows only one event for each task or CPU, and not both kinds at once.
        self.driver.close();
        self.setup.inherits = true;
        let mut target = ObservedTarget::on_cpus(cpus.to_vec());
        match remedy {
            Remedy::WholeCpus => {
                let presence = cpus.iter().filter_map(|&cpu| open_presence(kernel, cpu));
                self.presence = Some(presence.collect());
                self.awake = keep_awake(kernel);
                self.setup.rings.widen();
            }
            Remedy::OneCpuPerSink => {
                threads.iter().for_each(|thread| self.keep_to_one_cpu_per_sink(thread.tid));
                target.scope = TargetScope::Processes;
                target.tasks = threads.to_vec();
            }
        }
        let opened = Perf::open(kernel, &mut self.plan, &self.setup, &target, options);
        self.driver = Box::new(opened.map_err(|refusal| match refusal {
            PerfRefusal::Other(failure) => failure,
            PerfRefusal::TraceIds(_) => Failure::new(
                "the driver has run out of trace IDs or memory",
                "stop other tracers, and free some memory",
            ),
            PerfRefusal::Sink(name) => Failure::new(
                format!("the driver has no buffer for {name}"),
                "free some memory, or give a smaller --buffer-size",
            ),
        })?);
        Ok(())
    }

    /// The threads that `tid` creates later inherit its CPUs.
    fn keep_to_one_cpu_per_sink(&self, tid: u32) {
        let mut allowed = scheduling::allowed_cpus(tid as i32);
        for SinkAssignment { cpus, .. } in &self.plan.assignments {
            // The last CPU is chosen, because the first one usually takes the most interrupts.
            let chosen = allowed.iter().copied().rfind(|cpu| cpus.contains(cpu));
            allowed.retain(|cpu| !cpus.contains(cpu) || Some(*cpu) == chosen);
        }
        // If this fails, a race remains possible, and is reported if it happens.
        let _ = scheduling::pin(tid as i32, &allowed);
    }

    /// Whether [`Remedy::WholeCpus`] has been applied.
    pub fn is_widened(&self) -> bool {
        self.presence.is_some()
    }

    /// Once the trace is widened, returns an event that stops counting time if `cpu` goes offline.
    pub fn presence_on(&self, cpu: u32) -> Option<&dyn PerfEvent> {
        self.presence.iter().flatten().find(|(own, _)| *own == cpu).map(|(_, event)| &**event)
    }
}
