//! The findings about a trace as a whole.

use coretrail_format::{
    Failure, Finding, FindingCode,
    cpus::named_cpus,
    records::{LossReason, TraceRequest},
    text::{Size, counted},
};

use super::{Tracer, pacer::FASTEST_RATE};
use crate::{
    coresight::SinkKind,
    record::sideband::Activity,
    workload::{ObservedTarget, TargetScope},
};

impl Tracer<'_> {
    fn report(&self, code: FindingCode, message: impl Into<String>, fix: &str) {
        self.link.send(&Finding::new(code, message.into(), fix), &[]);
    }

    /// Records what the user asked for, and what that leaves out. The trace itself does not show
    /// it.
    pub(super) fn report_selection(&self, target: &ObservedTarget) {
        let options = self.options;
        let filters = options.typed_filters.as_ref().unwrap_or(&options.filters);
        let flags = [
            ("--stall", options.stall),
            ("--snapshot", options.snapshot),
            ("--filter", !filters.is_empty()),
            ("--pin", target.pinned.is_some()),
        ];
        let flags = flags
            .into_iter()
            .filter(|(_, is_given)| *is_given)
            .map(|(flag, _)| flag.into())
            .collect();
        self.link.send(
            &TraceRequest { flags, trigger: options.trigger_as_typed().map(String::from) },
            &[],
        );
        if !filters.is_empty() {
            self.link.send(&Finding::filtered(&filters.join(", ")), &[]);
        }
        if let Some((window, period)) = self.options.strobe {
            self.report(
                FindingCode::TraceStrobed,
                format!("trace was on for {window} cycles at a time, one window in {period}"),
                "read the counts as a sample; leave out --strobe for exact ones",
            );
        }
    }

    /// Says before the run how little a sink on the chip holds, unless a flag allows for that.
    pub(super) fn warn_of_small_sink(&self) {
        let options = self.options;
        if options.stall
            || options.snapshot
            || options.strobe.is_some()
            || !options.filters.is_empty()
        {
            return;
        }
        let sinks = self.hardware.plan.assignments.iter().map(|assignment| &assignment.sink);
        let small = sinks.filter(|sink| sink.kind == SinkKind::OnChip);
        if let Some((size, name)) = small.filter_map(|sink| Some((sink.size?, &sink.name))).min() {
            self.link.note(&format!(
                "{name} holds only {}, which a busy core fills in about {} µs. If trace is lost, add \
                 --stall, or trace less with --filter, --strobe or --snapshot.",
                Size(size),
                size * 1000 / FASTEST_RATE
            ));
        }
    }

    /// Reports that a TRBE got no new ring, so that all its later trace is lost.
    pub(super) fn report_failed_renewal(&mut self, index: usize, error: &std::io::Error) {
        let queue = &mut self.sink_states[index].queue;
        queue.lose(queue.loss(LossReason::START_FAILED, self.kernel.now()));
        let message = format!(
            "tracing into {} ended, because it got no new ring: {error}",
            queue.assignment.sink.name
        );
        self.report(
            FindingCode::TraceStartFailed,
            message,
            "free some memory, or give a smaller --buffer-size",
        );
    }

    /// Reports that the trace events could not be replaced, so that all later trace is lost.
    pub(super) fn report_failed_restart(&mut self, failure: &Failure) {
        let message = format!("tracing ended when the target started a thread: {}", failure.cause);
        self.report(FindingCode::TraceStartFailed, message, &failure.remedy);
        for queue in self.sink_states.iter_mut().map(|sink_state| &mut sink_state.queue) {
            queue.lose(queue.loss(LossReason::START_FAILED, self.kernel.now()));
        }
    }

    /// Reports that the command's first child ran before any trace event followed it.
    pub(super) fn report_escape(&self) {
        self.report(
            FindingCode::ThreadsMissed,
            "the command's first child could not be held while its trace was set up, so its start \
             is missing; this happens if it has a new PID namespace",
            "trace whole CPUs with -a",
        );
    }

    pub(super) fn report_outcome(&self, target: &ObservedTarget, activity: &Activity) {
        if let Some(error) = &self.error {
            let fix = "close whatever else reads it";
            self.report(FindingCode::SinkUnreadable, format!("cannot read {error}"), fix);
        }
        let queues = || self.sink_states.iter().map(|sink_state| &sink_state.queue);
        for queue in queues().filter(|queue| queue.start_failures > 0) {
            let sink = &queue.assignment.sink.name;
            let cpus = named_cpus(&queue.assignment.cpus);
            let times = counted(queue.start_failures, "time");
            self.report(
                FindingCode::TraceStartFailed,
                format!("the driver refused {times} to start tracing {cpus} into {sink}"),
                "stop other tracers, and see dmesg; if this kernel lets only one CPU at a time use a \
                 sink, add --sysfs; a sink that stays stuck needs a reboot",
            );
        }
        if queues().all(|queue| queue.sent == 0) {
            let ran = self.hardware.plan.cpus().any(|(cpu, _)| activity.ran(cpu, 0));
            let (message, fix) = match ran || target.scope == TargetScope::Cpus {
                false => (
                    "the target never ran on a traced CPU",
                    "record while it is busy, and check --sink",
                ),
                true if !self.options.filters.is_empty() => {
                    ("the sinks gave no trace", "check that the code in --filter runs")
                }
                true => ("the target ran, but the sinks gave no trace", "run coretrail doctor"),
            };
            self.report(FindingCode::NoTrace, message, fix);
        } else if !self.hardware.names_threads && activity.only_thread().is_none() {
            self.report(
                FindingCode::NoContextIds,
                "this driver or core puts no thread IDs in the trace, and several threads ran",
                "trace one thread with -t, or record outside any container, on a kernel whose cs_etm PMU has format/contextid",
            );
        }
    }
}
