//! The device: its CPUs and clusters, and what it lets this user observe.

pub mod access;
mod cores;
mod cpus;
pub(crate) mod kallsyms;
pub(crate) mod tracefs;
pub(crate) mod tree;

use coretrail_format::{
    Failure,
    cpus::{cpu_list, parse_cpu_list},
    records,
};

use cpus::cpu_file;
pub use cpus::{CPU_DIR, online_cpus};

use crate::kernel::{Kernel, parse_number};

#[derive(Clone, Debug, Default)]
pub struct Cpu {
    pub cpu: u32,
    pub online: bool,
    /// `little`, `mid` or `big`; `all` if the CPUs do not differ.
    pub cluster: String,
    /// Such as `Cortex-A55`; empty if unknown.
    pub core: String,
    pub midr: Option<u64>,
    pub capacity: Option<u64>,
    pub max_khz: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub model: String,
    /// Every CPU that is present, in order.
    pub cpus: Vec<Cpu>,
    /// Names and CPUs, weakest cluster first.
    pub clusters: Vec<(String, Vec<u32>)>,
}

impl Device {
    pub fn discover(kernel: &dyn Kernel) -> Self {
        let online = online_cpus(kernel);
        let cpuinfo = kernel.text("/proc/cpuinfo").unwrap_or_default();
        let present = cpu_file(kernel, "present").unwrap_or_else(|| online.clone());
        let mut cpus: Vec<_> = present
            .iter()
            .map(|&cpu| {
                let number = |file: &str| kernel.number(&format!("{CPU_DIR}/cpu{cpu}/{file}"));
                let midr = number("regs/identification/midr_el1").or_else(|| {
                    let field = |name| parse_number(cpuinfo_field(&cpuinfo, cpu, name)?);
                    Some(field("CPU implementer")? << 24 | field("CPU part")? << 4)
                });
                let model = || cpuinfo_field(&cpuinfo, cpu, "model name").unwrap_or("").into();
                Cpu {
                    cpu,
                    online: online.contains(&cpu),
                    cluster: String::new(),
                    core: midr.map_or_else(model, cores::name),
                    midr,
                    capacity: number("cpu_capacity"),
                    max_khz: number("cpufreq/cpuinfo_max_freq"),
                }
            })
            .collect();
        let clusters = name_clusters(kernel, &mut cpus);
        let model = kernel
            .property("ro.product.model")
            .or_else(|| kernel.text(&format!("{}/model", tree::ROOT)))
            .unwrap_or_else(|| kernel.system().host_name.clone());
        Self { model, cpus, clusters }
    }

    pub fn online(&self) -> Vec<u32> {
        self.cpus.iter().filter(|cpu| cpu.online).map(|cpu| cpu.cpu).collect()
    }

    pub fn cpu(&self, number: u32) -> Option<&Cpu> {
        self.cpus.iter().find(|cpu| cpu.cpu == number)
    }

    /// The online CPUs that `text` names: numbers, ranges and clusters, separated by commas.
    /// `flag` is for the message.
    pub fn select(&self, flag: &str, text: &str) -> Result<Vec<u32>, Failure> {
        let refuse = |why: String| {
            let clusters =
                self.clusters.iter().map(|(n, cpus)| format!("{n} ({})", cpu_list(cpus)));
            let clusters = clusters.collect::<Vec<_>>().join(", ");
            Failure::usage(format!("{flag} {text}: {why}"), format!("choose among {clusters}"))
        };
        let mut wanted = Vec::new();
        for part in text.split(',') {
            if part == "all" {
                wanted.extend(self.online());
            } else if let Some((_, cpus)) = self.clusters.iter().find(|(name, _)| name == part) {
                wanted.extend_from_slice(cpus);
            } else {
                let unknown = || refuse(format!("this device has no cluster or CPU '{part}'"));
                for number in parse_cpu_list(part).ok_or_else(unknown)? {
                    match self.cpu(number) {
                        None => return Err(refuse(format!("this device has no CPU {number}"))),
                        Some(cpu) if cpu.online => wanted.push(number),
                        Some(_) => {
                            let remedy = format!("echo 1 > {CPU_DIR}/cpu{number}/online");
                            return Err(Failure::new(format!("CPU {number} is offline"), remedy));
                        }
                    }
                }
            }
        }
        let mut cpus = self.online();
        cpus.retain(|cpu| wanted.contains(cpu));
        if cpus.is_empty() { Err(refuse("all those CPUs are offline".into())) } else { Ok(cpus) }
    }

    pub fn record(&self, kernel: &dyn Kernel) -> records::Device {
        let cpu = |cpu: &Cpu| records::Cpu {
            cpu: cpu.cpu,
            cluster: cpu.cluster.clone(),
            core: cpu.core.clone(),
        };
        records::Device {
            model: self.model.clone(),
            kernel: kernel.system().release.clone(),
            machine: kernel.system().machine.clone(),
            agent_version: env!("CARGO_PKG_VERSION").into(),
            cpus: self.cpus.iter().map(cpu).collect(),
        }
    }
}

fn cpuinfo_field<'a>(cpuinfo: &'a str, cpu: u32, name: &str) -> Option<&'a str> {
    let mut current = None;
    cpuinfo.lines().filter_map(|line| line.split_once(':')).find_map(|(key, value)| {
        if key.trim() == "processor" {
            current = value.trim().parse().ok();
        }
        (current == Some(cpu) && key.trim() == name).then_some(value.trim())
    })
}

/// Groups the CPUs that perform alike. Hardware clusters do not show that: DynamIQ puts different
/// cores in one cluster, and servers put identical cores in many. So the `cpu-map` is used only for
/// offline CPUs, whose identity cannot be read.
fn name_clusters(kernel: &dyn Kernel, cpus: &mut [Cpu]) -> Vec<(String, Vec<u32>)> {
    let hardware_cluster = |cpu: &Cpu| {
        let id = |file| kernel.number(&format!("{CPU_DIR}/cpu{}/topology/{file}", cpu.cpu));
        let mapped = tree::cluster_of(kernel, cpu.cpu);
        mapped.or_else(|| id("cluster_id").or_else(|| id("physical_package_id")))
    };
    for i in 0..cpus.len() {
        if cpus[i].online {
            continue;
        }
        let own = cpus[i].clone();
        let home = hardware_cluster(&cpus[i]);
        let alike = |other: &&Cpu| match own.capacity {
            Some(_) => other.online && other.capacity == own.capacity,
            None => other.online && home.is_some() && hardware_cluster(other) == home,
        };
        if let Some(peer) = cpus.iter().find(alike).cloned() {
            cpus[i] = Cpu { cpu: own.cpu, online: false, ..peer };
        }
    }
    // Identical x86 cores differ in their highest frequency, so the frequency is compared only on
    // Arm.
    let is_arm = kernel.system().machine.starts_with('a');
    let strength = |cpu: &Cpu| {
        let khz = cpu.max_khz.filter(|_| is_arm);
        (cpu.capacity, cpu.midr.map(cores::is_out_of_order), khz, cpu.midr.map(cores::identity))
    };
    let unknown = (None, None, None, None);
    let mut kinds = Vec::new();
    for kind in cpus.iter().filter(|cpu| cpu.online || strength(cpu) != unknown).map(strength) {
        if let Err(at) = kinds.binary_search(&kind) {
            kinds.insert(at, kind);
        }
    }
    let mut clusters: Vec<_> = (0..kinds.len())
        .map(|rank| match rank {
            _ if kinds.len() == 1 => "all".into(),
            0 => "little".into(),
            _ if rank == kinds.len() - 1 => "big".into(),
            1 => "mid".into(),
            _ => format!("mid{rank}"),
        })
        .map(|name: String| (name, Vec::new()))
        .collect();
    for cpu in cpus {
        cpu.cluster = match kinds.binary_search(&strength(cpu)) {
            Ok(rank) => {
                clusters[rank].1.push(cpu.cpu);
                clusters[rank].0.clone()
            }
            Err(_) => "offline".into(),
        };
    }
    clusters
}
