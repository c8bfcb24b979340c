//! The trace units and sinks that sysfs lists.

use coretrail_format::{Failure, cpus::named_cpus};

use super::{CpuTraceUnit, DEVICES, PMU, TraceSink, routes};
use crate::{
    device::{Device, access},
    kernel::Kernel,
};

#[derive(Clone, Debug, Default)]
pub struct Topology {
    /// The `cs_etm` PMU's type.
    pub pmu: Option<u32>,
    /// The trace units, sorted by CPU.
    pub units: Vec<CpuTraceUnit>,
    pub sinks: Vec<TraceSink>,
    /// Where the routes came from, for display. It is `None` while they are unknown.
    pub routes_from: Option<&'static str>,
}

impl Topology {
    /// Reads the topology without changing anything. If the routes are still unknown afterwards,
    /// call [`complete_by_trial`](Self::complete_by_trial).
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
            units.push(CpuTraceUnit::read(kernel, cpu.cpu, cpu.online, name, dir));
        }
        let pmu = kernel.number(&format!("{PMU}/type")).map(|kind| kind as u32);
        let mut sinks: Vec<_> =
            names.iter().filter_map(|name| TraceSink::identify(kernel, name)).collect();
        let routes_from = routes::describe(kernel, &names, &mut units, &sinks);
        // A sink of another processor can be in a power domain that is off, where a read may hang.
        for sink in &mut sinks {
            let mut routes = units.iter().flat_map(|unit| &unit.routes);
            if routes_from.is_none() || routes.any(|route| route.sink == sink.name) {
                sink.read_registers(kernel);
            }
        }
        Self { pmu, units, sinks, routes_from }
    }

    pub fn unit(&self, cpu: u32) -> Option<&CpuTraceUnit> {
        self.units.iter().find(|unit| unit.cpu == cpu)
    }

    pub fn sink(&self, name: &str) -> Option<&TraceSink> {
        self.sinks.iter().find(|sink| sink.name == name)
    }

    /// The CPUs that have a route to `sink`.
    pub fn cpus_reaching(&self, sink: &str) -> Vec<u32> {
        let reaches = |unit: &&CpuTraceUnit| unit.routes.iter().any(|route| route.sink == sink);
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
