//! Gives each traced CPU a sink.
//!
//! An ETF that serves one CPU as a sink and another as a link gives no data, and stays stuck. No
//! plan does that: a CPU whose route passes through an ETF also reaches it, and each CPU takes the
//! nearest of the named sinks, or the nearest of the best kind.

use std::any::Any;

use coretrail_format::{Failure, Finding, FindingCode, cpus::named_cpus};

use super::{DEVICES, SinkKind, Topology, TraceSink, unit::Route};
use crate::{
    device::access::cannot_set,
    kernel::{Journal, Kernel},
    workload::{ObservedTarget, TargetScope},
};

/// A sink, and the CPUs that trace into it.
#[derive(Clone, Debug)]
pub struct SinkAssignment {
    pub sink: TraceSink,
    pub cpus: Vec<u32>,
    links: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct SinkPlan {
    pub assignments: Vec<SinkAssignment>,
    /// Observed CPUs that get no sink.
    pub untraced: Vec<u32>,
    /// The CPUs that are left out because the driver has no trace ID for them.
    without_id: Vec<u32>,
    /// All of the device's sinks. An old driver uses whichever is enabled, so the others must be
    /// disabled.
    pub(super) all_sinks: Vec<TraceSink>,
}

impl SinkPlan {
    /// Chooses among the `named` sinks, or among all if there are none, but never one of `refused`.
    /// The CPUs in `without_id` get no sink.
    pub fn new(
        topology: &Topology,
        target: &ObservedTarget,
        named: &[String],
        refused: &[String],
        without_id: &[u32],
    ) -> Result<Self, Failure> {
        let choices = || {
            let choice = |sink: &TraceSink| {
                let cpus = topology.cpus_reaching(&sink.name);
                (!cpus.is_empty()).then(|| format!("{} ({})", sink.name, named_cpus(&cpus)))
            };
            let choices: Vec<_> = topology.sinks.iter().filter_map(choice).collect();
            match choices.is_empty() {
                true => {
                    "modprobe -a coresight-funnel coresight-replicator, and see coretrail doctor"
                        .into()
                }
                false => format!("leave out --sink, or choose among {}", choices.join(", ")),
            }
        };
        if let Some(name) = named.iter().find(|name| topology.sink(name).is_none()) {
            return Err(Failure::new(format!("this device has no sink named {name}"), choices()));
        }
        let mut plan = Self {
            all_sinks: topology.sinks.clone(),
            without_id: without_id.to_vec(),
            ..Self::default()
        };
        for &cpu in &target.cpus {
            let Some((sink, route)) =
                choose(topology, cpu, named, refused).filter(|_| !without_id.contains(&cpu))
            else {
                plan.untraced.push(cpu);
                continue;
            };
            let at =
                plan.assignments.iter().position(|assignment| assignment.sink.name == sink.name);
            let at = at.unwrap_or_else(|| {
                plan.assignments.push(SinkAssignment {
                    sink: sink.clone(),
                    cpus: Vec::new(),
                    links: Vec::new(),
                });
                plan.assignments.len() - 1
            });
            plan.assignments[at].cpus.push(cpu);
            plan.assignments[at].links.extend_from_slice(&route.via);
        }
        let unused = |name: &&String| {
            plan.assignments.iter().all(|assignment| assignment.sink.name != **name)
        };
        if let Some(name) = named.iter().find(unused) {
            let reaching = topology.cpus_reaching(name);
            let cause = match target.cpus.iter().any(|cpu| reaching.contains(cpu)) {
                true => {
                    format!("every CPU that reaches {name} has a nearer sink among those named")
                }
                false => format!("{} cannot reach the sink {name}", named_cpus(&target.cpus)),
            };
            return Err(Failure::new(cause, choices()));
        }
        let needed = match (&target.pinned, target.scope) {
            (Some(pinned), TargetScope::Command) => pinned,
            _ => &target.cpus,
        };
        if needed.iter().all(|cpu| plan.untraced.contains(cpu)) {
            let cause = format!(
                "{} cannot be traced: {}",
                named_cpus(needed),
                plan.why(topology, needed[0])
            );
            return Err(Failure::new(cause, choices()));
        }
        Ok(plan)
    }

    pub fn cpus(&self) -> impl Iterator<Item = (u32, &SinkAssignment)> {
        self.assignments
            .iter()
            .flat_map(|assignment| assignment.cpus.iter().map(move |&cpu| (cpu, assignment)))
    }

    pub fn is_all_trbe(&self) -> bool {
        self.assignments.iter().all(|assignment| assignment.sink.kind == SinkKind::Trbe)
    }

    /// Returns the CPUs for which the formula of drivers before Linux 6.3 gives a reserved trace ID,
    /// or one that another CPU of the same sink has. CPUs that the target uses get theirs first.
    pub(super) fn without_legacy_id(&self, target: &ObservedTarget) -> Vec<u32> {
        let mut without = Vec::new();
        for SinkAssignment { cpus, .. } in
            self.assignments.iter().filter(|it| it.sink.kind != SinkKind::Trbe)
        {
            let mut taken = vec![0];
            let usable = target.usable(cpus);
            for &cpu in usable.iter().chain(cpus.iter().filter(|cpu| !usable.contains(cpu))) {
                let id = legacy_trace_id(cpu);
                if taken.contains(&id) { without.push(cpu) } else { taken.push(id) }
            }
        }
        without
    }

    fn why(&self, topology: &Topology, cpu: u32) -> &'static str {
        match self.without_id.contains(&cpu) {
            true => "the driver has no trace ID left for them",
            false => why(topology, cpu),
        }
    }

    /// Names the untraced CPUs on which the target is expected to run.
    pub(super) fn finding(
        &self,
        topology: &Topology,
        target: &ObservedTarget,
        named: &[String],
    ) -> Option<Finding> {
        let untraced = target.usable(&self.untraced);
        let first = *untraced.first()?;
        let mut traced = target.cpus.clone();
        traced.retain(|cpu| !self.untraced.contains(cpu));
        let mut fix = target.advise_cpus(&traced);
        if !named.is_empty() {
            fix += ", or name a sink that the other CPUs reach";
        }
        let message =
            format!("{} will not be traced: {}", named_cpus(&untraced), self.why(topology, first));
        Some(Finding::new(FindingCode::CpuNotTraced, message, fix))
    }

    /// Reserves the sinks, and the ETFs that are links on the way to them.
    pub(super) fn claim(
        &self,
        kernel: &dyn Kernel,
        topology: &Topology,
    ) -> Result<Vec<Box<dyn Any>>, Failure> {
        let in_use = |name: &&str| {
            self.assignments
                .iter()
                .any(|l| l.sink.name == *name || l.links.iter().any(|link| link == name))
        };
        let mut names: Vec<_> =
            topology.sinks.iter().map(|s| s.name.as_str()).filter(in_use).collect();
        // Claim a sink first, so that a conflict is reported for a sink rather than for a link.
        let is_link =
            |name: &&str| self.assignments.iter().all(|assignment| assignment.sink.name != *name);
        let first_sink = names.iter().position(|name| !is_link(name)).unwrap_or(0);
        names.rotate_left(first_sink);
        claim(kernel, topology, &names)
    }

    /// Makes each ETR write to contiguous memory. Qualcomm's ETR may have been left writing to USB,
    /// and with scattered pages the pointers do not show how full an ETR is.
    pub(super) fn route_to_memory(
        &self,
        kernel: &dyn Kernel,
        settings: &mut Journal<'_>,
    ) -> Result<(), Failure> {
        for SinkAssignment { sink, .. } in &self.assignments {
            if kernel
                .text(&sink.file("buf_modes_available"))
                .is_some_and(|modes| modes.contains("tmc-sg") || modes.contains("catu"))
            {
                // The driver falls back to scattered pages by itself, so this is only a preference.
                let _ = settings.set(&sink.file("buf_mode_preferred"), "flat");
            }
            let path = sink.file("out_mode");
            if kernel.exists(&path) {
                settings.set(&path, "mem").map_err(|error| cannot_set(kernel, &path, &error))?;
            }
        }
        Ok(())
    }
}

/// The trace ID that drivers before Linux 6.3 give a CPU, or 0 if that ID is reserved.
pub(super) fn legacy_trace_id(cpu: u32) -> u8 {
    Some((0x10 + 2 * cpu) as u8 & 0x7f).filter(|&id| id < 0x70).unwrap_or(0)
}

fn choose<'t>(
    topology: &'t Topology,
    cpu: u32,
    named: &[String],
    refused: &[String],
) -> Option<(&'t TraceSink, &'t Route)> {
    let unit = topology.unit(cpu).filter(|unit| unit.is_readable() && !unit.is_fused_off())?;
    let mut reachable = (unit.routes.iter().filter(|route| !refused.contains(&route.sink)))
        .filter_map(|route| Some((topology.sink(&route.sink)?, route)));
    match named {
        [] => reachable.min_by_key(|(sink, _)| sink.kind),
        _ => reachable.find(|(sink, _)| named.contains(&sink.name)),
    }
}

/// Why `cpu` got no sink.
fn why(topology: &Topology, cpu: u32) -> &'static str {
    match topology.unit(cpu) {
        None => "no trace unit is registered",
        Some(unit) if !unit.is_readable() => "the trace unit's registers cannot be read",
        Some(unit) if unit.is_fused_off() => "trace is fused off",
        Some(unit) if unit.routes.is_empty() => "no path leads to a sink",
        Some(_) => "no path leads to a chosen sink",
    }
}

pub(super) fn claim(
    kernel: &dyn Kernel,
    topology: &Topology,
    sinks: &[&str],
) -> Result<Vec<Box<dyn Any>>, Failure> {
    let mut claims = Vec::new();
    for name in sinks {
        claims.push(kernel.claim(&format!("{DEVICES}/{name}")).map_err(|pid| {
            let command = kernel.text(&format!("/proc/{pid}/cmdline")).unwrap_or_default();
            let holder = format!("process {pid} ({})", command.replace('\0', " "));
            let holder = if pid == 0 { "another agent" } else { &holder };
            Failure::new(
                format!("{name} is in use by {holder}"),
                "wait for that recording to end or stop it, or use other CPUs and another --sink",
            )
        })?);
    }
    for unit in &topology.units {
        let switch = format!("{DEVICES}/{}/enable_source", unit.name);
        let shares =
            unit.routes.is_empty() || unit.routes.iter().any(|r| sinks.contains(&&*r.sink));
        if shares && kernel.number(&switch).is_some_and(|enabled| enabled != 0) {
            let cause = format!("{} is tracing already, switched on through sysfs", unit.name);
            return Err(Failure::new(cause, format!("if nothing needs it, echo 0 > {switch}")));
        }
    }
    Ok(claims)
}
