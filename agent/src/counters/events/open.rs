//! Opens events on a target. Each event is first opened alone, so that an error names the right
//! one, and then in its group.

use std::io;

use coretrail_format::{Failure, cpus::named_cpus};

use super::{EventEncoding, SelectedEvent};
use crate::{
    counters::Compat,
    device::access,
    kernel::{
        Attr, Kernel, PerfEvent,
        abi::{flag, sample},
    },
    workload::{ObservedTarget, TargetScope},
};

/// An event, by its place on the command line, in its encoding for one CPU.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub position: usize,
    pub event: &'a SelectedEvent,
    pub encoding: &'a EventEncoding,
}

/// The events of `group` that `cpu` can count.
pub fn members(events: &[SelectedEvent], group: u32, cpu: u32) -> Vec<Member<'_>> {
    let mut members = Vec::new();
    for (position, event) in events.iter().enumerate().filter(|(_, event)| event.group == group) {
        let usable = event.encodings.iter().filter(|encoding| encoding.covers(cpu));
        members.extend(usable.map(|encoding| Member { position, event, encoding }));
    }
    members
}

pub struct EventOpener<'a> {
    pub kernel: &'a dyn Kernel,
    pub target: &'a ObservedTarget,
    /// Whether every event is bound to one CPU, even if it follows a task.
    pub per_cpu: bool,
}

impl EventOpener<'_> {
    /// Tries each encoding of `event`, adapts it to the kernel and drops it if nothing helps.
    pub fn probe(&self, event: &mut SelectedEvent, compat: &mut Compat) -> Result<(), Failure> {
        let mut at = 0;
        let mut denial = None;
        while let Some(encoding) = event.encodings.get_mut(at) {
            if encoding.uncore && self.target.scope != TargetScope::Cpus {
                let cause = format!("{} counts for whole CPUs, not for a task", event.name());
                return Err(Failure::usage(cause, "add -a"));
            }
            let Err((pid, error)) = self.try_alone(encoding, compat) else {
                at += 1;
                continue;
            };
            let attr = encoding.attr;
            let code = error.raw_os_error().unwrap_or(0);
            let failure = access::open_failure(self.kernel, &event.name(), &attr, pid, &error);
            match code {
                libc::EACCES | libc::EPERM if event.at_any_level() => {
                    event.modifiers.push('u');
                    event.apply_modifiers();
                    event.demoted = true;
                    denial = Some(failure);
                }
                libc::EACCES | libc::EPERM if pid == -1 => return Err(denial.unwrap_or(failure)),
                libc::ENOENT | libc::ENODEV | libc::ENXIO | libc::EINVAL | libc::EOPNOTSUPP => {
                    // Some PMUs cannot tell user from kernel, so only privilege helps.
                    if let Some(denial) = denial.take_if(|_| code == libc::EINVAL) {
                        return Err(denial);
                    }
                    event.encodings.remove(at);
                    event.refusal = Some(code);
                }
                _ => return Err(failure),
            }
        }
        Ok(())
    }

    fn try_alone(
        &self,
        encoding: &mut EventEncoding,
        compat: &mut Compat,
    ) -> Result<(), (i32, io::Error)> {
        let Some(&cpu) = self.target.cpus.iter().find(|&&cpu| encoding.covers(cpu)) else {
            return Ok(());
        };
        let cpu = if self.per_cpu { cpu as i32 } else { -1 };
        // Without this flag, recent kernels treat a call chain as a request to observe the kernel.
        let attr = &mut encoding.attr;
        let walks = attr.sample_type & sample::CALLCHAIN != 0;
        attr.set(flag::EXCLUDE_CALLCHAIN_KERNEL, walks && attr.has(flag::EXCLUDE_KERNEL));
        let mut outcome = Ok(());
        for pid in self.target.event_pids() {
            match compat.open(self.kernel, attr, pid, cpu) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                    outcome = Err((pid, error))
                }
                other => return other.map(drop).map_err(|error| (pid, error)),
            }
        }
        outcome
    }

    /// Opens `members` as one group, leader first. The result is empty if the thread has exited.
    pub fn group(
        &self,
        members: &[Member<'_>],
        pid: i32,
        cpu: i32,
    ) -> Result<Vec<Box<dyn PerfEvent>>, Failure> {
        let mut opened: Vec<Box<dyn PerfEvent>> = Vec::new();
        for (nth, member) in members.iter().enumerate() {
            let mut attr = member.encoding.attr;
            // The others run whenever their leader does.
            if nth > 0 {
                attr.set(flag::DISABLED | flag::ENABLE_ON_EXEC | flag::PINNED, false);
            }
            match self.kernel.open_event(&attr, pid, cpu, opened.first().map(|leader| &**leader)) {
                Ok(event) => opened.push(event),
                Err(error) => {
                    return match error.raw_os_error().unwrap_or(0) {
                        libc::ESRCH => Ok(Vec::new()),
                        libc::EINVAL | libc::ENOSPC | libc::E2BIG if nth > 0 => {
                            Err(misfit(members, nth))
                        }
                        _ => {
                            let name = member.event.name();
                            Err(access::open_failure(self.kernel, &name, &attr, pid, &error))
                        }
                    };
                }
            }
        }
        Ok(opened)
    }

    /// Adds a line for each encoding, for `-v`.
    pub fn describe(&self, event: &SelectedEvent, lines: &mut Vec<String>) {
        if event.encodings.is_empty() {
            lines.push(format!("{}: not supported", event.absence()));
        }
        for encoding @ EventEncoding { pmu, attr, .. } in &event.encodings {
            let Attr { kind, config, config1, config2, sample_period, .. } = *attr;
            let mut line = format!("{}: {pmu} type={kind} config={config:#x}", event.name());
            if config1 | config2 != 0 {
                line += &format!(" config1={config1:#x} config2={config2:#x}");
            }
            if sample_period != 0 {
                let term = if attr.has(flag::FREQ) { "freq" } else { "period" };
                line += &format!(" {term}={sample_period} sample_type={:#x}", attr.sample_type);
            }
            let flags =
                "inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle";
            for (name, _) in flags.split(' ').zip(1..).filter(|&(_, bit)| attr.has(1 << bit)) {
                line.extend([" ", name]);
            }
            let mut cpus = self.target.cpus.clone();
            cpus.retain(|&cpu| encoding.covers(cpu));
            let cpus = if cpus.is_empty() { "no CPU".into() } else { named_cpus(&cpus) };
            lines.push(format!("{line}, group {}, on {cpus}", event.group));
        }
    }
}

/// Explains why `members[nth]`, which opened alone, cannot join those before it.
fn misfit(members: &[Member<'_>], nth: usize) -> Failure {
    let names: Vec<_> = members.iter().map(|member| member.event.name()).collect();
    let name = &names[nth];
    let pmu = &members[nth].encoding.pmu;
    let group = format!("the group {{{}}}", names.join(","));
    let hardware = || members[..nth].iter().map(|m| m.encoding).filter(|e| e.is_hardware());
    let cause = match hardware().find(|other| other.pmu != *pmu) {
        Some(other) => format!("{name} cannot join {group}: {pmu} and {} are two PMUs", other.pmu),
        None if members[nth].encoding.is_hardware() => format!(
            "{group} can never fit the PMU: {pmu} has no counter left for {name}, after {} others",
            hardware().count()
        ),
        None => format!("{name} cannot join {group}: the kernel takes no more events in it"),
    };
    Failure::new(cause, "split the group, or drop its braces so that the events take turns")
}
