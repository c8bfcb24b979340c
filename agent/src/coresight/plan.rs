//! Gives each traced CPU a sink.
//!
//! An ETF that serves one CPU as a sink and another as a link gives no data, and stays stuck. No
//! plan does that: a CPU whose route passes through an ETF also reaches it, and each CPU takes the
//! nearest of the named sinks, or the nearest of the best kind.

use std::any::Any;

use coretrail_format::{
    Failure, Finding, FindingCode,
    cpus::{cpu_list, named_cpus},
};

use super::{DEVICES, Topology, TraceSink, unit::Route};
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
    /// All of the device's sinks. An old driver uses whichever is enabled, so the others must be
    /// disabled.
    pub(super) all_sinks: Vec<TraceSink>,
}

impl SinkPlan {
    /// Chooses among `named`, or among all if there are none, but never one of `refused`.
    pub fn new(
        topology: &Topology,
        target: &ObservedTarget,
        named: &[String],
        refused: &[String],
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
        let mut plan = Self { all_sinks: topology.sinks.clone(), ..Self::default() };
        for &cpu in &target.cpus {
            let Some((sink, route)) = choose(topology, cpu, named, refused) else {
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
            let cause =
                format!("{} cannot be traced: {}", named_cpus(needed), why(topology, needed[0]));
            return Err(Failure::new(cause, choices()));
        }
        Ok(plan)
    }

    pub fn cpus(&self) -> impl Iterator<Item = (u32, &SinkAssignment)> {
        self.assignments
            .iter()
            .flat_map(|assignment| assignment.cpus.iter().map(move |&cpu| (cpu, assignment)))
    }

    pub(super) fn finding(&self, topology: &Topology) -> Option<Finding> {
        let first = *self.untraced.first()?;
        let traced = topology.units.iter().map(|unit| unit.cpu);
        let traced: Vec<_> = traced.filter(|cpu| self.cpus().any(|(own, _)| own == *cpu)).collect();
        Some(Finding::new(
            FindingCode::CpuNotTraced,
            format!("{} will not be traced: {}", named_cpus(&self.untraced), why(topology, first)),
            format!(
                "leave out --sink, or keep the work on traced CPUs with --pin {}",
                cpu_list(&traced)
            ),
        ))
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

    /// Makes each ETR write to memory. Qualcomm's ETR may have been left writing to USB.
    pub(super) fn route_to_memory(
        &self,
        kernel: &dyn Kernel,
        settings: &mut Journal<'_>,
    ) -> Result<(), Failure> {
        for path in self.assignments.iter().map(|assignment| assignment.sink.file("out_mode")) {
            if kernel.exists(&path) {
                settings.set(&path, "mem").map_err(|error| cannot_set(kernel, &path, &error))?;
            }
        }
        Ok(())
    }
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
