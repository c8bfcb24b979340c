//! CoreSight: what the device has, where each CPU's trace should go, and two ways to capture it.
//!
//! The agent probes files rather than test the kernel's version, because vendors backport drivers.

mod config;
mod driver;
mod filter;
mod perf;
mod plan;
mod rings;
mod routes;
mod sharing;
mod sink;
mod sysfs;
mod topology;
mod trial;
mod unit;

use std::any::Any;

use coretrail_format::{Failure, Finding, records::TraceUnit};
use coretrail_protocol::options::record::TraceOptions;

use config::TraceSetup;
pub(crate) use driver::{DriverOutput, FRAME_BYTES, SinkChunk, TraceDriver};
pub(crate) use filter::locate;
pub(crate) use plan::{SinkAssignment, SinkPlan};
pub(crate) use sharing::Remedy;
pub use sink::{DEVICES, PMU};
pub(crate) use sink::{SinkKind, TraceSink};
pub(crate) use topology::Topology;
pub(crate) use unit::{CpuTraceUnit, TraceFeature};

use crate::{
    device::Device,
    kernel::{Kernel, PerfEvent},
    workload::{ObservedTarget, TargetScope},
};

/// Trace hardware that is set up but not yet running. Dropping it restores the device's settings.
pub(crate) struct TraceHardware<'k> {
    pub driver: Box<dyn TraceDriver + 'k>,
    pub plan: SinkPlan,
    pub units: Vec<TraceUnit>,
    /// In sysfs mode the units trace whatever runs, and start only when they are switched on.
    pub through_sysfs: bool,
    /// Whether timestamps count on the perf clock's counter.
    pub timestamps_convert: bool,
    /// Whether the trace says which thread it is from.
    pub names_threads: bool,
    pub findings: Vec<Finding>,
    /// What the recorder must [`apply`](Self::apply) before the target's second thread runs.
    pub remedy: Option<Remedy>,
    kernel: &'k dyn Kernel,
    setup: TraceSetup,
    /// Once the trace is widened to whole CPUs, an event on each that shows whether it stayed online.
    presence: Option<Vec<(u32, Box<dyn PerfEvent>)>>,
    /// Keeps the CPUs out of the idle states that switch their trace units off.
    awake: Option<Box<dyn Any>>,
    _settings: crate::kernel::Journal<'k>,
    _claims: Vec<Box<dyn Any>>,
}

impl<'k> TraceHardware<'k> {
    /// With `takes_remedy`, the caller is able to apply a [`Remedy`] in time.
    pub fn open(
        kernel: &'k dyn Kernel,
        device: &Device,
        target: &ObservedTarget,
        options: &TraceOptions,
        takes_remedy: bool,
    ) -> Result<Self, Failure> {
        let mut topology = Topology::discover(kernel, device);
        topology.check(kernel)?;
        let mut sysfs_because = match topology.pmu {
            _ if options.sysfs => Some("--sysfs was given".to_owned()),
            None => Some("this kernel has no cs_etm PMU".to_owned()),
            Some(_) => None,
        };
        topology.complete_by_trial(kernel, sysfs_because.is_some())?;
        let mut refused: Vec<String> = Vec::new();
        let mut without_id: Vec<u32> = Vec::new();
        loop {
            let plan = match SinkPlan::new(&topology, target, &options.sinks, &refused, &without_id)
            {
                Ok(plan) => plan,
                Err(failure) if refused.is_empty() => return Err(failure),
                _ => {
                    sysfs_because = Some(format!("cs_etm refuses {}", refused.join(", ")));
                    refused.clear();
                    continue;
                }
            };
            if sysfs_because.is_none() && perf::has_one_writer_too_many(kernel, &plan, target) {
                sysfs_because = Some("cs_etm lets only one CPU at a time use a sink".into());
            }
            let unnumbered = plan.without_legacy_id(target);
            if kernel.system().version() < [6, 3, 0] && !unnumbered.is_empty() {
                without_id.extend(unnumbered);
                continue;
            }
            if sysfs_because.is_none() && perf::crashes_on_new_threads(kernel, &plan, target) {
                sysfs_because = Some(
                    "this cs_etm driver can crash the kernel when a traced program starts a thread"
                        .into(),
                );
            }
            let claims = plan.claim(kernel, &topology)?;
            let mut config = TraceSetup::new(
                kernel,
                &topology,
                &plan,
                target,
                options,
                sysfs_because.is_some(),
            )?;
            let mut settings = crate::kernel::Journal::new(kernel);
            plan.route_to_memory(kernel, &mut settings)?;
            let mut plan = plan;
            let mut findings = std::mem::take(&mut config.findings);
            let remedy = (takes_remedy && sysfs_because.is_none())
                .then(|| Remedy::choose(kernel, &plan, &config, target, options))
                .flatten();
            config.inherits = remedy.is_none();
            let driver: Box<dyn TraceDriver + 'k> = match &sysfs_because {
                Some(why) => {
                    let driver = sysfs::Sysfs::open(kernel, &mut plan, &mut config, options, why)?;
                    findings.push(sysfs::finding(why));
                    Box::new(driver)
                }
                None => {
                    config.set_strobing(kernel, options, &mut settings)?;
                    config.filter = filter::expression(kernel, &config, target, options)?;
                    if options.buffer_size.is_none() {
                        config.rings.prepare_fallback(&plan, &mut settings);
                    }
                    match perf::Perf::open(kernel, &mut plan, &config, target, options) {
                        Ok(driver) => {
                            findings.extend(driver.finding());
                            findings.extend(filter::on_overlays(kernel, options));
                            Box::new(driver)
                        }
                        Err(perf::PerfRefusal::Sink(name)) => {
                            refused.push(name);
                            continue;
                        }
                        Err(perf::PerfRefusal::TraceIds(cpus)) => {
                            without_id.extend(cpus);
                            continue;
                        }
                        Err(perf::PerfRefusal::Other(failure)) => return Err(failure),
                    }
                }
            };
            findings.extend(plan.finding(&topology, target, &options.sinks));
            let is_always_on = sysfs_because.is_some() || target.scope == TargetScope::Cpus;
            return Ok(Self {
                driver,
                units: config.records(options),
                through_sysfs: sysfs_because.is_some(),
                timestamps_convert: config.timestamps_convert(),
                names_threads: config.names_threads() && config::in_initial_pid_namespace(kernel),
                plan,
                findings,
                remedy,
                kernel,
                setup: config,
                presence: None,
                awake: is_always_on.then(|| sharing::keep_awake(kernel)).flatten(),
                _settings: settings,
                _claims: claims,
            });
        }
    }

    /// Whether threads on two CPUs may start or stop one sink at once.
    pub fn may_race(&self) -> bool {
        self.remedy != Some(Remedy::WholeCpus)
            && self.plan.assignments.iter().any(|assignment| assignment.cpus.len() > 1)
    }
}
