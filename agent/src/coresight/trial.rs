//! Finds the routes from trace units to sinks by trying each one, for kernels that do not describe them.

use coretrail_format::Failure;

use super::{CpuTraceUnit, SinkKind, Topology, TraceSink, perf, plan, sysfs, unit::Route};
use crate::kernel::Kernel;

impl Topology {
    /// Where nothing describes the routes, asks the driver for each pair of unit and sink.
    pub fn complete_by_trial(
        &mut self,
        kernel: &dyn Kernel,
        in_sysfs: bool,
    ) -> Result<(), Failure> {
        if self.routes_from.is_some() {
            return Ok(());
        }
        let names: Vec<_> = self.sinks.iter().map(|sink| sink.name.as_str()).collect();
        let claims = plan::claim(kernel, self, &names)?;
        let mut reach: Vec<((bool, usize), String, Vec<u32>)> = Vec::new();
        let pmu = self.pmu.filter(|_| !in_sysfs);
        let reaches = |unit: &CpuTraceUnit, sink: &TraceSink| match pmu {
            Some(pmu) => perf::reaches(kernel, pmu, unit.cpu, sink, &self.sinks),
            None => sysfs::reaches(kernel, unit, sink, &self.sinks),
        };
        for sink in &self.sinks {
            let mut cpus = Vec::new();
            for unit in self.units.iter().filter(|unit| unit.is_readable()) {
                cpus.extend(reaches(unit, sink)?.then_some(unit.cpu));
            }
            // Paths merge on their way, so a sink that fewer CPUs reach is nearer to those CPUs.
            let distance = (sink.kind == SinkKind::Etr, cpus.len());
            let at = reach.partition_point(|(other, ..)| *other <= distance);
            reach.insert(at, (distance, sink.name.clone(), cpus));
        }
        if pmu.is_some() && reach.iter().all(|(.., cpus)| cpus.is_empty()) {
            drop(claims);
            return self.complete_by_trial(kernel, true);
        }
        for unit in &mut self.units {
            let mut via = Vec::new();
            for ((is_etr, _), sink, _) in reach.iter().filter(|(.., cpus)| cpus.contains(&unit.cpu))
            {
                unit.routes.push(Route { sink: sink.clone(), via: via.clone() });
                via.extend((!is_etr).then(|| sink.clone()));
            }
        }
        self.routes_from = Some("trial");
        Ok(())
    }
}
