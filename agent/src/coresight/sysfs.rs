//! Capture without the PMU: units are switched in sysfs, and sinks are read from `/dev`.
//! These settings outlive the agent, so each one goes through the journal.

use std::{collections::BTreeMap, io, os::fd::RawFd};

use coretrail_format::{Failure, Finding, FindingCode, records::TraceClock};
use coretrail_protocol::options::record::TraceOptions;

use super::{
    CpuTraceUnit, DriverOutput, SinkAssignment, SinkChunk, SinkKind, SinkPlan, TraceDriver,
    TraceFeature, TraceSink,
    config::{TraceSetup, UnitConfig},
    driver::{ChunkStorage, FRAME_BYTES},
};
use crate::{
    device::access::cannot_set,
    kernel::{Journal, Kernel, abi::aux},
};

const DEFAULT_BUFFER: u64 = 4 << 20;

pub(super) struct Sysfs<'k> {
    kernel: &'k dyn Kernel,
    /// Each CPU's `enable_source`, and its sink's `enable_sink`.
    switches: Vec<(u32, String, String)>,
    read: Vec<SinkChunk>,
    /// Qualcomm's driver lets a sink be read only while it is enabled. There, a sink is read just
    /// before its first source stops. The map holds that content, by the sink's `enable_sink`.
    early_reads: Option<BTreeMap<String, io::Result<Vec<u8>>>>,
    _settings: Journal<'k>,
}

pub(super) fn finding(why: &str) -> Finding {
    Finding::new(
        FindingCode::SysfsMode,
        format!(
            "trace is captured through sysfs ({why}), so it holds every process on the traced CPUs"
        ),
        "sort by thread to tell them apart, and keep other work off those CPUs",
    )
}

fn set(
    kernel: &dyn Kernel,
    settings: &mut Journal<'_>,
    path: &str,
    value: &str,
) -> Result<(), Failure> {
    settings.set(path, value).map_err(|error| cannot_set(kernel, path, &error))
}

/// Makes `sink` the only enabled one, until the result is dropped.
pub(super) fn select<'k>(
    kernel: &'k dyn Kernel,
    sink: &TraceSink,
    all: &[TraceSink],
) -> Result<Journal<'k>, Failure> {
    let mut settings = Journal::new(kernel);
    for other in all.iter().filter(|other| other.kind != SinkKind::Trbe) {
        let path = other.file("enable_sink");
        let old = kernel.text(&path).unwrap_or_else(|| "0".into());
        // Some drivers clear the flag when they use it, so it is restored even if it was already
        // set.
        if other.name == sink.name || old != "0" {
            let value = if other.name == sink.name { "1" } else { "0" };
            let result = settings.set_with_undo(&path, value, &old);
            result.map_err(|error| cannot_set(kernel, &path, &error))?;
        }
    }
    Ok(settings)
}

/// Whether the driver builds a path from `unit` to `sink`.
pub(super) fn reaches(
    kernel: &dyn Kernel,
    unit: &CpuTraceUnit,
    sink: &TraceSink,
    all: &[TraceSink],
) -> Result<bool, Failure> {
    let mut settings = select(kernel, sink, all)?;
    Ok(settings.set(&format!("{}/enable_source", unit.dir), "1").is_ok())
}

impl<'k> Sysfs<'k> {
    /// Configures the units, and reads back their configurations and trace IDs. `why` says why the
    /// PMU is not used.
    pub fn open(
        kernel: &'k dyn Kernel,
        plan: &mut SinkPlan,
        config: &mut TraceSetup,
        options: &TraceOptions,
        why: &str,
    ) -> Result<Self, Failure> {
        if !options.filters.is_empty() || options.strobe.is_some() {
            let cause = format!("--filter and --strobe need the cs_etm PMU, and {why}");
            return Err(Failure::new(cause, "leave them out"));
        }
        if config
            .units
            .iter()
            .any(|config| config.unit.is_etm3() || config.sink.kind == SinkKind::Trbe)
        {
            let cause =
                format!("TRBE, ETMv3 and PTM are recorded only through the cs_etm PMU, and {why}");
            return Err(Failure::new(cause, "leave out --sysfs, or name another sink with --sink"));
        }
        let mut settings = Journal::new(kernel);
        for sink in plan.all_sinks.iter().filter(|sink| sink.kind != SinkKind::Trbe) {
            let path = sink.file("enable_sink");
            set(kernel, &mut settings, &path, "0")?;
            settings.remember(&path, "0").map_err(|error| cannot_set(kernel, &path, &error))?;
        }
        for sink in plan.assignments.iter_mut().map(|assignment| &mut assignment.sink) {
            // Qualcomm's driver has another name for the file.
            let path = ["buffer_size", "mem_size"]
                .map(|name| sink.file(name))
                .into_iter()
                .find(|path| kernel.exists(path));
            if let Some(path) = path.filter(|_| sink.kind == SinkKind::Etr) {
                let size = options.buffer_size.unwrap_or(DEFAULT_BUFFER);
                set(kernel, &mut settings, &path, &format!("{size:#x}"))?;
                sink.size = Some(size);
            }
        }
        let mut switches = Vec::new();
        for config in &config.units {
            configure(kernel, &mut settings, config, options)?;
            let path = format!("{}/enable_source", config.unit.dir);
            settings.remember(&path, "0").map_err(|error| cannot_set(kernel, &path, &error))?;
            switches.push((config.unit.cpu, path, config.sink.file("enable_sink")));
        }
        let mut driver =
            Self { kernel, switches, read: Vec::new(), early_reads: None, _settings: settings };
        // This trial run makes any failure happen before the capture is begun.
        for config in &mut config.units {
            let cpu = config.unit.cpu;
            let dir = &config.unit.dir;
            let failed = |error| cannot_set(kernel, &format!("{dir}/enable_source"), &error);
            driver.switch(cpu, true).map_err(failed)?;
            let number = |file| kernel.number(&format!("{dir}/mgmt/{file}"));
            config.register = number("trcconfig").unwrap_or(config.register);
            config.trace_id = number("trctraceid").map_or(config.trace_id, |id| id as u8);
            driver.switch(cpu, false).map_err(failed)?;
        }
        for assignment in &plan.assignments {
            let emptied = driver.empty(assignment).or_else(|error| {
                if error.raw_os_error() != Some(libc::EPERM) {
                    return Err(error);
                }
                driver.early_reads = Some(BTreeMap::new());
                driver.switch(assignment.cpus[0], true)?;
                driver.switch(assignment.cpus[0], false)?;
                driver.empty(assignment)
            });
            emptied.map_err(|error| {
                let cause = format!("cannot read /dev/{}: {error}", assignment.sink.name);
                Failure::new(cause, "close whatever else reads it, and check that the node exists")
            })?;
        }
        driver.read.clear();
        Ok(driver)
    }
}

/// Configures one unit. This does not use its `reset` file, because on older drivers that changes
/// the trace ID permanently.
fn configure(
    kernel: &dyn Kernel,
    settings: &mut Journal<'_>,
    config: &UnitConfig,
    options: &TraceOptions,
) -> Result<(), Failure> {
    const STARTED: u64 = 1 << 27;
    let file = |name: &str| format!("{}/{name}", config.unit.dir);
    let bit = |feature: &TraceFeature| match feature {
        TraceFeature::BranchBroadcast => 1 << 4,
        TraceFeature::Cycles => 1 << 5,
        TraceFeature::ContextId | TraceFeature::VirtualContextId => 1 << 6,
        TraceFeature::Timestamps => 1 << 11,
        TraceFeature::ReturnStack => 1 << 12,
    };
    let mode = STARTED | config.features.iter().map(bit).sum::<u64>();
    // The file does not show what a perf session left in the register, so it is always written.
    let old = kernel.text(&file("mode")).unwrap_or_default();
    let written = settings.set_with_undo(&file("mode"), &format!("{mode:#x}"), &old);
    written.map_err(|error| cannot_set(kernel, &file("mode"), &error))?;
    // The value has one bit for each of EL0, EL1 and EL2, which is set if that level is not traced.
    let excluded = if options.all_kernel {
        "0x1"
    } else if options.kernel {
        "0x0"
    } else {
        "0x6"
    };
    set(kernel, settings, &file("ns_exlevel_vinst"), excluded)?;
    if options.cycles {
        let threshold = options.cycle_threshold.unwrap_or(256);
        set(kernel, settings, &file("cyc_threshold"), &format!("{threshold:#x}"))?;
    }
    // The first range reads back only if it is in force, as after a perf session with a filter.
    if kernel.exists(&file("addr_idx")) {
        set(kernel, settings, &file("addr_idx"), "0x0")?;
        if kernel.text(&file("addr_range")).is_some() {
            set(kernel, settings, &file("addr_range"), "0x0 0xffffffffffffffff")?;
            if kernel.exists(&file("addr_exlevel_s_ns")) {
                set(kernel, settings, &file("addr_exlevel_s_ns"), "0x0")?;
            }
        }
    }
    Ok(())
}

impl TraceDriver for Sysfs<'_> {
    fn fds(&self) -> Vec<RawFd> {
        Vec::new()
    }

    /// The sink is enabled only during this call, because an old driver connects a unit to the
    /// first enabled sink that it finds.
    fn switch(&mut self, cpu: u32, on: bool) -> io::Result<()> {
        let Some((_, source, sink)) = self.switches.iter().find(|own| own.0 == cpu) else {
            return Ok(());
        };
        if let Some(reads) =
            self.early_reads.as_mut().filter(|reads| !on && !reads.contains_key(sink))
        {
            let name = sink.rsplit('/').nth(1).unwrap_or_default();
            reads.insert(sink.clone(), self.kernel.read(&format!("/dev/{name}")));
        }
        if !on {
            return self.kernel.write(source, "0");
        }
        self.kernel.write(sink, "1")?;
        self.kernel.write(source, "1").and(self.kernel.write(sink, "0"))
    }

    fn empty(&mut self, assignment: &SinkAssignment) -> io::Result<()> {
        let time = self.kernel.now();
        let early = self
            .early_reads
            .as_mut()
            .and_then(|reads| reads.remove(&assignment.sink.file("enable_sink")));
        let mut data =
            early.unwrap_or_else(|| self.kernel.read(&format!("/dev/{}", assignment.sink.name)))?;
        // An ETB gives all of its memory, which the driver has filled with zeros before the start.
        if self.kernel.exists(&assignment.sink.file("mgmt/rdp")) {
            let used = data.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            data.truncate(used.next_multiple_of(FRAME_BYTES));
        }
        let len = data.len() as u64;
        let wrapped = assignment.sink.size.is_some_and(|size| len >= size);
        self.read.push(SinkChunk {
            cpu: assignment.cpus[0],
            time,
            len,
            flags: if wrapped { aux::COLLISION } else { 0 },
            skipped: 0,
            ring_was_full: false,
            storage: ChunkStorage::Memory(data),
        });
        Ok(())
    }

    fn collect(&mut self) -> DriverOutput {
        DriverOutput { chunks: std::mem::take(&mut self.read), ..DriverOutput::default() }
    }

    fn copy(&self, chunk: &SinkChunk, offset: u64, len: usize, out: &mut Vec<u8>) {
        if let ChunkStorage::Memory(data) = &chunk.storage {
            out.extend_from_slice(&data[offset as usize..][..len]);
        }
    }

    fn release(&mut self, _: &SinkChunk) {}

    fn room(&self, _: u32) -> Option<(u64, u64)> {
        None
    }

    fn trim(&mut self, _: &mut SinkChunk) {}

    fn clock(&self) -> Option<TraceClock> {
        None
    }
}
