//! CPUs that come and go while a target is observed.
//!
//! A task's events survive a CPU's absence. CPU-wide events do not, and a CPU that was offline at
//! the start has no events at all.

use coretrail_format::{
    Finding, FindingCode,
    cpus::named_cpus,
    records::{LossReason, TraceLoss},
};

use super::{ObservedTarget, TargetScope};
use crate::{
    device::{Device, online_cpus},
    kernel::{Kernel, PerfEvent},
};

pub struct Hotplug {
    /// CPUs that should be covered, and that have no working event.
    unwatched: Vec<u32>,
    /// The unwatched CPUs that were online during the recording.
    missed: Vec<u32>,
    /// CPUs whose CPU-wide events still work.
    watched: Vec<u32>,
    went_offline: Vec<u32>,
}

fn add(cpus: &mut Vec<u32>, cpu: u32) {
    if let Err(at) = cpus.binary_search(&cpu) {
        cpus.insert(at, cpu);
    }
}

/// Whether a CPU-wide event still counts time. It stops permanently when its CPU goes offline.
fn is_attached(event: &dyn PerfEvent) -> bool {
    let enabled = || {
        let mut words = [0; 3];
        event.read(&mut words).ok().filter(|&len| len >= 2).map(|_| words[1])
    };
    let first = enabled();
    first.is_none() || (0..3).any(|_| enabled() != first)
}

impl Hotplug {
    pub fn new(device: &Device, target: &ObservedTarget, cpu_wide: bool) -> Self {
        let wants_all = target.cpus == device.online();
        let offline = device.cpus.iter().filter(|cpu| !cpu.online && wants_all);
        let cpu_wide = cpu_wide || target.scope == TargetScope::Cpus;
        Self {
            unwatched: offline.map(|cpu| cpu.cpu).collect(),
            missed: Vec::new(),
            watched: if cpu_wide { target.cpus.clone() } else { Vec::new() },
            went_offline: Vec::new(),
        }
    }

    /// Notes that the events on `cpus` are CPU-wide from now on.
    pub fn watch(&mut self, cpus: &[u32]) {
        for &cpu in cpus.iter().filter(|cpu| !self.unwatched.contains(cpu)) {
            add(&mut self.watched, cpu);
        }
    }

    /// `event_on` gives an enabled event of a CPU, whose readings hold the time enabled.
    pub fn check<'a>(
        &mut self,
        kernel: &dyn Kernel,
        event_on: &dyn Fn(u32) -> Option<&'a dyn PerfEvent>,
    ) {
        if self.watched.is_empty() && self.unwatched.is_empty() {
            return;
        }
        let online = online_cpus(kernel);
        self.watched.retain(|&cpu| {
            let works = online.contains(&cpu) && event_on(cpu).is_none_or(is_attached);
            if !works {
                add(&mut self.went_offline, cpu);
                add(&mut self.unwatched, cpu);
            }
            works
        });
        for &cpu in self.unwatched.iter().filter(|cpu| online.contains(cpu)) {
            add(&mut self.missed, cpu);
        }
    }

    pub fn lost_trace(&self, time: u64) -> Option<TraceLoss> {
        (!self.missed.is_empty()).then(|| TraceLoss {
            reason: LossReason::CPU_HOTPLUG,
            sink: String::new(),
            cpus: self.missed.clone(),
            bytes: None,
            nanoseconds: None,
            time,
        })
    }

    pub fn findings(&self) -> Vec<Finding> {
        let cases = [
            (&self.went_offline, "went offline, and nothing there is observed from then on"),
            (&self.missed, "came online after the start, and what ran there since is missing"),
        ];
        let finding = |(cpus, what): (&Vec<u32>, _)| {
            let message = format!("{} {what}", named_cpus(cpus));
            Finding::new(FindingCode::CpuHotplug, message, "keep the CPUs online while you measure")
        };
        cases.into_iter().filter(|(cpus, _)| !cpus.is_empty()).map(finding).collect()
    }
}
