//! CoreSight: what the device has, where each CPU's trace should go, and two ways to capture it.
//!
//! Files are probed, never kernel versions, since vendors backport freely.

mod config;
mod filter;
mod perf;
mod plan;
mod routes;
mod sysfs;
mod topology;
mod unit;

use std::{any::Any, io, os::fd::RawFd};

use coretrail_format::{
    Failure, Finding,
    records::{TraceClock, TraceId, TraceUnit},
};
use coretrail_protocol::options::record::TraceOptions;

use config::Config;
pub use filter::locate;
pub use plan::{Lane, Plan};
pub use topology::{DEVICES, PMU, Sink, SinkKind, Topology};
pub use unit::{Feature, Unit};

use crate::{device::Device, kernel::Kernel, workload::Target};

/// What a sink gave up when it was emptied.
pub struct Chunk {
    /// The CPU whose event stopped last. A shared sink holds other CPUs' trace too.
    pub cpu: u32,
    pub time: u64,
    pub len: u64,
    /// `PERF_AUX_FLAG_*`.
    pub flags: u64,
    /// Bytes before it that no record accounted for.
    pub skipped: u64,
    /// The ring had no room left when this arrived.
    pub ring_was_full: bool,
    place: Place,
}

enum Place {
    Ring(u64),
    Memory(Vec<u8>),
}

/// What has come from the driver since it was last asked.
#[derive(Default)]
pub struct Arrivals {
    /// In order of time.
    pub chunks: Vec<Chunk>,
    pub ids: Vec<TraceId>,
    /// Each CPU whose event was about to start, with the time.
    pub starts: Vec<(u32, u64)>,
}

/// A way to run the trace units: through the `cs_etm` PMU, or through sysfs.
pub trait Driver {
    /// Readable when chunks are waiting.
    fn fds(&self) -> Vec<RawFd>;
    fn switch(&mut self, cpu: u32, on: bool) -> io::Result<()>;
    /// Called once every CPU of `lane` is switched off.
    fn empty(&mut self, lane: &Lane) -> io::Result<()>;
    fn collect(&mut self) -> Arrivals;
    /// Appends `len` bytes of `chunk`, from `offset`.
    fn copy(&self, chunk: &Chunk, offset: u64, len: usize, out: &mut Vec<u8>);
    /// Frees the space of `chunk`, and of those before it.
    fn release(&mut self, chunk: &Chunk);
    /// The free and the total bytes of a CPU's ring, if it has one.
    fn room(&self, cpu: u32) -> Option<(u64, u64)>;
    /// Cuts `chunk` down to what an overwriting ring still holds of it.
    fn trim(&self, chunk: &mut Chunk);
    fn clock(&self) -> Option<TraceClock>;
}

/// Trace hardware that is set up, and not yet running. Dropping it puts the device back.
pub struct Capture<'k> {
    pub driver: Box<dyn Driver + 'k>,
    pub plan: Plan,
    pub units: Vec<TraceUnit>,
    /// In sysfs mode the units trace whatever runs, and start only when they are switched on.
    pub through_sysfs: bool,
    /// Whether timestamps count on the perf clock's counter.
    pub timestamps_convert: bool,
    /// Whether the trace says which thread it is from.
    pub names_threads: bool,
    pub findings: Vec<Finding>,
    _settings: crate::kernel::Journal<'k>,
    _claims: Vec<Box<dyn Any>>,
}

impl<'k> Capture<'k> {
    pub fn open(
        kernel: &'k dyn Kernel,
        device: &Device,
        target: &Target,
        options: &TraceOptions,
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
        loop {
            let plan = match Plan::new(&topology, target, &options.sinks, &refused) {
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
            let claims = plan.claim(kernel, &topology)?;
            let mut config =
                Config::new(kernel, &topology, &plan, options, sysfs_because.is_some())?;
            let mut settings = crate::kernel::Journal::new(kernel);
            plan.route_to_memory(kernel, &mut settings)?;
            let (mut plan, mut findings) = (plan, std::mem::take(&mut config.findings));
            let driver: Box<dyn Driver + 'k> = match &sysfs_because {
                Some(why) => {
                    let driver = sysfs::Sysfs::open(kernel, &mut plan, &mut config, options, why)?;
                    findings.push(sysfs::finding(why));
                    Box::new(driver)
                }
                None => {
                    config.set_strobing(kernel, options, &mut settings)?;
                    let filter = filter::expression(kernel, &config, target, options)?;
                    match perf::Perf::open(kernel, &mut plan, &config, target, options, &filter) {
                        Ok(driver) => {
                            findings.extend(driver.finding());
                            Box::new(driver)
                        }
                        Err(perf::Refusal::Sink(name)) => {
                            refused.push(name);
                            continue;
                        }
                        Err(perf::Refusal::Other(failure)) => return Err(failure),
                    }
                }
            };
            findings.extend(plan.finding(&topology));
            return Ok(Self {
                driver,
                units: config.records(options),
                through_sysfs: sysfs_because.is_some(),
                timestamps_convert: config.timestamps_convert(),
                names_threads: config.names_threads(),
                plan,
                findings,
                _settings: settings,
                _claims: claims,
            });
        }
    }

    pub fn shares_a_sink(&self) -> bool {
        self.plan.lanes.iter().any(|lane| lane.cpus.len() > 1)
    }
}

/// Explains a setting that could not be changed.
fn cannot_set(kernel: &dyn Kernel, path: &str, error: &io::Error) -> Failure {
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied if kernel.system().uid != 0 => {
            crate::device::access::AS_ROOT
        }
        io::ErrorKind::PermissionDenied => "if SELinux is enforcing, setenforce 0 while you record",
        _ => "see dmesg on the device, and run coretrail doctor",
    };
    Failure::new(format!("cannot write to {path}: {error}"), remedy)
}
