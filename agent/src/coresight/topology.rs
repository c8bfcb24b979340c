//! The trace units and sinks that sysfs lists.

use coretrail_format::{Failure, cpus::named_cpus};

use super::{Unit, routes};
use crate::{
    device::{Device, access},
    kernel::Kernel,
};

pub const DEVICES: &str = "/sys/bus/coresight/devices";
pub const PMU: &str = "/sys/bus/event_source/devices/cs_etm";

/// In order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SinkKind {
    /// One CPU's buffer in memory. It alone has an interrupt, and no formatter.
    Trbe,
    /// A buffer in system memory.
    Etr,
    /// A small buffer on the chip: an ETF or an ETB.
    OnChip,
}

#[derive(Clone, Debug)]
pub struct Sink {
    pub name: String,
    pub kind: SinkKind,
    /// In bytes. An ETR's may grow to that of the AUX ring.
    pub size: Option<u64>,
    /// What selects it in `perf_event_attr`, on kernels that have `sinks/`.
    pub hash: Option<u64>,
}

impl Sink {
    pub fn file(&self, name: &str) -> String {
        format!("{DEVICES}/{}/{name}", self.name)
    }

    /// `None` for what is no sink, or only a port off the chip.
    fn read(kernel: &dyn Kernel, name: &str) -> Option<Self> {
        let mut sink = Self { name: name.into(), kind: SinkKind::Trbe, size: None, hash: None };
        if name.starts_with("trbe") {
            return Some(sink);
        }
        if !kernel.exists(&sink.file("enable_sink")) {
            return None;
        }
        let number = |file| kernel.number(&format!("{DEVICES}/{name}/{file}"));
        // A TMC says what it was built as; the name depends on the vendor's device tree.
        let is_tmc = kernel.exists(&sink.file("mgmt/rsz"));
        let built_as = number("mgmt/devid").filter(|_| is_tmc).map(|id| id >> 6 & 3);
        if built_as == Some(1) || name.contains("etr") {
            sink.kind = SinkKind::Etr;
            sink.size = number("buffer_size").or_else(|| number("mem_size")).or(Some(1 << 20));
        } else if is_tmc || ["etf", "etb", "smb"].iter().any(|kind| name.contains(kind)) {
            sink.kind = SinkKind::OnChip;
            let words = number("mgmt/rsz").or_else(|| number("mgmt/rdp"));
            sink.size = words.map(|words| words * 4).or_else(|| number("mgmt/buf_size"));
        } else {
            return None;
        }
        sink.size = sink.size.filter(|&size| size > 0);
        sink.hash = kernel.number(&format!("{PMU}/sinks/{name}"));
        Some(sink)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Topology {
    /// The `cs_etm` PMU's type.
    pub pmu: Option<u32>,
    /// In order of CPU.
    pub units: Vec<Unit>,
    pub sinks: Vec<Sink>,
    /// Where the routes came from, for people; `None` while they are unknown.
    pub routes_from: Option<&'static str>,
}

impl Topology {
    /// Only reads. If the routes are still unknown, see [`complete_by_trial`](Self::complete_by_trial).
    pub fn discover(kernel: &dyn Kernel, device: &Device) -> Self {
        let names = kernel.list(DEVICES);
        let is_source = |name: &&String| kernel.exists(&format!("{DEVICES}/{name}/enable_source"));
        let sources: Vec<_> = (names.iter().filter(is_source))
            .filter_map(|name| Some((kernel.number(&format!("{DEVICES}/{name}/cpu"))?, name)))
            .collect();
        let mut units = Vec::new();
        for cpu in &device.cpus {
            let own = || sources.iter().find(|source| source.0 == u64::from(cpu.cpu));
            let linked = format!("{PMU}/cpu{}", cpu.cpu);
            let (name, dir) = match (kernel.link_name(&linked), own()) {
                (Some(name), _) => (name, linked),
                (None, Some((_, name))) => ((*name).clone(), format!("{DEVICES}/{name}")),
                (None, None) => continue,
            };
            units.push(Unit::read(kernel, cpu.cpu, cpu.online, name, dir));
        }
        let mut topology = Self {
            pmu: kernel.number(&format!("{PMU}/type")).map(|kind| kind as u32),
            units,
            sinks: names.iter().filter_map(|name| Sink::read(kernel, name)).collect(),
            routes_from: None,
        };
        routes::describe(kernel, &names, &mut topology);
        topology
    }

    pub fn unit(&self, cpu: u32) -> Option<&Unit> {
        self.units.iter().find(|unit| unit.cpu == cpu)
    }

    pub fn sink(&self, name: &str) -> Option<&Sink> {
        self.sinks.iter().find(|sink| sink.name == name)
    }

    /// The CPUs that have a route to `sink`.
    pub fn cpus_reaching(&self, sink: &str) -> Vec<u32> {
        let reaches = |unit: &&Unit| unit.routes.iter().any(|route| route.sink == sink);
        self.units.iter().filter(reaches).map(|unit| unit.cpu).collect()
    }

    /// Fails with the first thing that keeps every CPU from being traced.
    pub fn check(&self, kernel: &dyn Kernel) -> Result<(), Failure> {
        const SAMPLE: &str = "record samples instead, without --etm";
        let readable: Vec<_> = self.units.iter().filter(|unit| unit.is_readable()).collect();
        let hidden = kernel.exists(PMU) && self.pmu.is_none();
        let machine = &kernel.system().machine;
        let (cause, remedy): (String, String) = if hidden
            || readable.is_empty() && !self.units.is_empty()
        {
            let who = match access::selinux_enforcing(kernel) {
                Some(true) => "SELinux hides the trace units' files in sysfs",
                _ => "the trace units' registers cannot be read from sysfs",
            };
            let root = kernel.system().uid == 0;
            (
                who.into(),
                if root { "setenforce 0, while you record" } else { access::AS_ROOT }.into(),
            )
        } else if self.units.is_empty() && !machine.starts_with('a') {
            (format!("this device has no CoreSight: it is {machine}, not Arm"), SAMPLE.into())
        } else if !kernel.exists("/sys/bus/coresight") {
            let remedy = "load the driver (modprobe -a coresight-etm4x coresight-tmc \
                coresight-funnel coresight-replicator) or boot a kernel with CONFIG_CORESIGHT, or";
            ("this kernel has no CoreSight driver".into(), format!("{remedy} {SAMPLE}"))
        } else if self.units.is_empty() {
            let remedy = "modprobe coresight-etm4x, and check that the device tree or ACPI \
                describes the trace units, or";
            ("the CoreSight driver found no trace unit".into(), format!("{remedy} {SAMPLE}"))
        } else if readable.iter().all(|unit| unit.is_fused_off()) {
            let cpus: Vec<_> = readable.iter().map(|unit| unit.cpu).collect();
            let status = readable[0].register("TRCAUTHSTATUS").unwrap_or(0);
            (
                format!(
                    "trace is fused off on {} (TRCAUTHSTATUS is {status:#x})",
                    named_cpus(&cpus)
                ),
                format!(
                    "use a device whose fuses and boot loader allow non-invasive debug, or {SAMPLE}"
                ),
            )
        } else if self.sinks.is_empty() {
            let remedy = "modprobe coresight-tmc, or coresight-trbe (which needs kpti=off)";
            ("the CoreSight driver found no sink: no TRBE, ETR, ETF or ETB".into(), remedy.into())
        } else {
            return Ok(());
        };
        Err(Failure::new(cause, remedy))
    }
}
