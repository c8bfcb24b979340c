//! CPUs that come and go during a recording.
//!
//! A task's events survive a CPU's absence. CPU-wide events do not, and a CPU that was offline at
//! the start has no events at all.

use coretrail_shared::{
    Finding,
    options::target::named_cpus,
    records::{LossReason, TraceLoss},
};

use super::sideband::Sideband;
use crate::{
    device::{Device, online_cpus},
    kernel::Kernel,
    link::Link,
    workload::{Scope, Target},
};

pub struct Hotplug {
    /// CPUs that the recording should cover, and on which it has no working event.
    unwatched: Vec<u32>,
    /// Those of them that were online meanwhile.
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

impl Hotplug {
    pub fn new(device: &Device, target: &Target, cpu_wide: bool) -> Self {
        let wants_all = target.cpus == device.online();
        let offline = device.cpus.iter().filter(|cpu| !cpu.online && wants_all);
        let cpu_wide = cpu_wide || target.scope == Scope::Cpus;
        Self {
            unwatched: offline.map(|cpu| cpu.cpu).collect(),
            missed: Vec::new(),
            watched: if cpu_wide { target.cpus.clone() } else { Vec::new() },
            went_offline: Vec::new(),
        }
    }

    pub fn check(&mut self, kernel: &dyn Kernel, sideband: &Sideband<'_>) {
        if self.watched.is_empty() && self.unwatched.is_empty() {
            return;
        }
        let online = online_cpus(kernel);
        self.watched.retain(|&cpu| {
            let works = online.contains(&cpu) && sideband.is_attached(cpu);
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

    pub fn report_lost_trace(&self, kernel: &dyn Kernel, link: &Link) {
        if !self.missed.is_empty() {
            let loss = TraceLoss {
                reason: LossReason::CPU_HOTPLUG,
                sink: String::new(),
                cpus: self.missed.clone(),
                bytes: None,
                nanoseconds: None,
                time: kernel.now(),
            };
            link.send(&loss, &[]);
        }
    }

    pub fn report(&self, link: &Link) {
        for (cpus, what) in [
            (
                &self.went_offline,
                "went offline during the recording, and nothing there is observed from then on",
            ),
            (&self.missed, "came online during the recording, and what ran there since is missing"),
        ] {
            if !cpus.is_empty() {
                let fix = "keep the CPUs online while you record";
                link.send(
                    &Finding::new("cpu-hotplug", format!("{} {what}", named_cpus(cpus)), fix),
                    &[],
                );
            }
        }
    }
}
