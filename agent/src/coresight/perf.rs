//! Captures trace through the `cs_etm` PMU. Each CPU has one pair of rings, and one event for each
//! task.

use std::{io, os::fd::RawFd};

use coretrail_format::{
    Failure, Finding, FindingCode,
    records::{TraceClock, TraceId},
    text::Size,
};
use coretrail_protocol::options::record::TraceOptions;

use super::{
    DriverOutput, PMU, SinkAssignment, SinkChunk, SinkKind, SinkPlan, TraceDriver, TraceSink,
    config::{TraceSetup, UnitConfig, set_field},
    driver::{ChunkStorage, FRAME_BYTES},
    rings::USUAL_RING,
    sysfs,
};
use crate::{
    device::access,
    kernel::{
        Attr, AuxData, AuxLayout, AuxNews, AuxStream, Kernel,
        abi::{flag, sample},
    },
    workload::{ObservedTarget, TargetScope},
};

const SMALLEST_RING: u64 = 64 << 10;
/// The most that a ring of records takes. It holds those of some thousand context switches.
const LARGEST_RECORD_RING: u64 = 256 << 10;

pub(super) enum PerfRefusal {
    /// The driver builds no path to this sink, or has no buffer for it.
    Sink(String),
    /// The driver has no trace ID left for these CPUs.
    TraceIds(Vec<u32>),
    Other(Failure),
}

struct CpuRings {
    cpu: u32,
    stream: AuxStream,
    /// The stream's `released` when chunks were last collected.
    released_before: u64,
    /// How much of a ring can stay unused when the driver finds it full.
    slack: u64,
    /// How many of the newest bytes a snapshot keeps.
    snapshot: u64,
}

pub(super) struct Perf {
    cpus: Vec<CpuRings>,
    /// Chunks that are held back, because another ring may still deliver an older one.
    held: Vec<SinkChunk>,
    /// The size that was wanted for each ring, if only a smaller one could be mapped.
    shrunk_from: Option<u64>,
    /// The events' filter, if the kernel restarts them in place when it is set again.
    filter: Option<String>,
}

/// Whether several CPUs would write to one sink at once, on a driver that cannot do that. Drivers
/// gained shared sinks together with context IDs.
pub(super) fn has_one_writer_too_many(
    kernel: &dyn Kernel,
    plan: &SinkPlan,
    target: &ObservedTarget,
) -> bool {
    target.scope == TargetScope::Cpus
        && plan.assignments.iter().any(|assignment| assignment.cpus.len() > 1)
        && !kernel.exists(&format!("{PMU}/format/contextid"))
}

/// From Linux 5.2 until 5.10.4, the drivers of on-chip sinks follow a null pointer when an
/// inherited event starts. The fault came together with context IDs, but no file shows its fix.
pub(super) fn crashes_on_new_threads(
    kernel: &dyn Kernel,
    plan: &SinkPlan,
    target: &ObservedTarget,
) -> bool {
    matches!(target.scope, TargetScope::Command | TargetScope::Processes)
        && plan.assignments.iter().any(|assignment| assignment.sink.kind == SinkKind::OnChip)
        && kernel.exists(&format!("{PMU}/format/contextid"))
        && kernel.system().version() < [5, 10, 4]
}

/// Whether the driver builds a path from `cpu` to `sink`.
pub(super) fn reaches(
    kernel: &dyn Kernel,
    pmu: u32,
    cpu: u32,
    sink: &TraceSink,
    all: &[TraceSink],
) -> Result<bool, Failure> {
    let flags = flag::DISABLED | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
    let mut attr = Attr { kind: pmu, sample_period: 1, flags, ..Attr::default() };
    set_field(kernel, &mut attr, "sinkid", sink.hash.unwrap_or(0));
    let event = kernel.open_event(&attr, 0, cpu as i32, None);
    let event = event.map_err(|error| open_failure(kernel, &attr, 0, &error))?;
    let _selected = select(kernel, sink, all)?;
    let ring = event.map(kernel.system().page_size);
    Ok(ring.and_then(|ring| event.map_aux(&ring, SMALLEST_RING as usize, false)).is_ok())
}

/// Without `sinks/`, the driver takes the sink that is enabled when the AUX ring is mapped.
fn select<'k>(
    kernel: &'k dyn Kernel,
    sink: &TraceSink,
    all: &[TraceSink],
) -> Result<Option<crate::kernel::Journal<'k>>, Failure> {
    let by_flag = sink.hash.is_none() && sink.kind != SinkKind::Trbe;
    by_flag.then(|| sysfs::select(kernel, sink, all)).transpose()
}

fn open_failure(kernel: &dyn Kernel, attr: &Attr, pid: i32, error: &io::Error) -> Failure {
    match error.raw_os_error() {
        Some(libc::EBUSY) => Failure::new(
            "cs_etm is busy: another program is tracing, and the PMU serves one kind of target at a time",
            "stop the other coretrail, perf or simpleperf first",
        ),
        _ => access::open_failure(kernel, "the cs_etm event", attr, pid, error),
    }
}

impl Perf {
    /// Opens the events and maps the rings. It also stores in `plan` the size that each sink will
    /// have.
    pub fn open(
        kernel: &dyn Kernel,
        plan: &mut SinkPlan,
        config: &TraceSetup,
        target: &ObservedTarget,
        options: &TraceOptions,
    ) -> Result<Self, PerfRefusal> {
        let buffer_size = options.buffer_size.unwrap_or_else(|| config.rings.default_size());
        // A TRBE's snapshot takes at most half of its ring. The rest holds what the TRBE writes until
        // the agent next looks, so it must not be smaller for a small snapshot.
        let is_doubled = options.snapshot && plan.is_all_trbe();
        let needed = buffer_size << u32::from(is_doubled);
        let wanted = if is_doubled { needed.max(USUAL_RING) } else { needed };
        let smallest = SMALLEST_RING.max(2 * kernel.system().page_size as u64);
        let mut size = wanted.max(smallest);
        // The kernel reports every failure of the AUX mapping as ENOMEM. If a smaller ring works,
        // the cause really was a lack of memory.
        let cpus = loop {
            let request = RingRequest { kernel, plan, config, target, options, size, buffer_size };
            match request.open().map_err(PerfRefusal::Other)? {
                Ok(cpus) => break cpus,
                Err(_) if size > smallest => size /= 2,
                Err((refusal, error)) if error.raw_os_error() == Some(libc::ENOMEM) => {
                    return Err(refusal);
                }
                Err((_, error)) => {
                    return Err(PerfRefusal::Other(access::map_failure(
                        kernel,
                        size as usize,
                        &error,
                    )));
                }
            }
        };
        if options.buffer_size.is_some() && size < needed {
            return Err(PerfRefusal::Other(Failure::new(
                format!("the device cannot lock a ring of {} for each CPU", Size(needed)),
                format!(
                    "use --buffer-size {}K, or raise ulimit -l",
                    (size / (needed / buffer_size)) >> 10
                ),
            )));
        }
        for sink in plan.assignments.iter_mut().map(|assignment| &mut assignment.sink) {
            if sink.kind != SinkKind::OnChip {
                sink.size = sink.size.max(Some(size));
            }
        }
        Ok(Self {
            cpus,
            held: Vec::new(),
            shrunk_from: Some(wanted.min(USUAL_RING)).filter(|&wanted| size < wanted),
            // Some older kernels restart only events that have a filter for a file.
            filter: (kernel.system().version() >= [5, 10, 0]).then(|| config.filter.clone()),
        })
    }

    pub fn finding(&self) -> Option<Finding> {
        let wanted = Size(self.shrunk_from?);
        let size = Size(self.cpus.first()?.stream.aux.size());
        let message = format!(
            "each CPU's trace ring is {size}, not {wanted}: no more memory could be locked"
        );
        let fix = format!("if trace is lost, raise ulimit -l or {}", access::AS_ROOT);
        Some(Finding::new(FindingCode::RingShrunk, message, fix))
    }

    fn stream(&self, cpu: u32) -> Option<&AuxStream> {
        self.cpus.iter().find(|own| own.cpu == cpu).map(|own| &own.stream)
    }

    fn read_rings(&mut self, DriverOutput { ids, starts, .. }: &mut DriverOutput) {
        for &mut CpuRings { cpu, ref mut stream, released_before, slack, .. } in &mut self.cpus {
            let size = stream.aux.size();
            stream.drain(&mut |news| match news {
                AuxNews::HardwareId(word) => {
                    ids.extend((word >> 60 == 0).then_some(TraceId { cpu, trace_id: word as u8 }));
                }
                AuxNews::Started(time) => starts.push((cpu, time)),
                AuxNews::Data(AuxData { time, start, len, flags, skipped }) => {
                    let ring_was_full = start + len - released_before + slack >= size;
                    let storage = ChunkStorage::Ring(start);
                    let chunk =
                        SinkChunk { cpu, time, len, flags, skipped, ring_was_full, storage };
                    self.held.insert(self.held.partition_point(|other| other.time <= time), chunk);
                }
            });
        }
    }
}

struct RingRequest<'a> {
    kernel: &'a dyn Kernel,
    plan: &'a SinkPlan,
    config: &'a TraceSetup,
    target: &'a ObservedTarget,
    options: &'a TraceOptions,
    size: u64,
    /// The most that a snapshot may keep of a ring that the kernel does not overwrite.
    buffer_size: u64,
}

/// A mapping that failed, and what that means if even the smallest ring fails for lack of memory.
type Unmapped = (PerfRefusal, io::Error);

/// Explains why the driver refuses `units[index]` after it took those before. A sink that has
/// served another CPU works, so the driver must have run out of trace IDs.
fn refusal(units: &[&UnitConfig], index: usize) -> PerfRefusal {
    let sink = &units[index].sink;
    let is_alike = |other: &&&UnitConfig| {
        other.sink.name == sink.name || sink.kind == SinkKind::Trbe && other.sink.kind == sink.kind
    };
    match units[..index].iter().any(|other| is_alike(&other)) {
        true => PerfRefusal::TraceIds(
            units[index..].iter().filter(is_alike).map(|it| it.unit.cpu).collect(),
        ),
        false => PerfRefusal::Sink(sink.name.clone()),
    }
}

impl RingRequest<'_> {
    fn open(&self) -> Result<Result<Vec<CpuRings>, Unmapped>, Failure> {
        let Self { kernel, size, .. } = *self;
        let mut cpus = Vec::new();
        // Trace IDs can run out, so the CPUs that the target uses come first.
        let (mut units, others): (Vec<_>, Vec<_>) =
            self.config.units.iter().partition(|it| !self.target.usable(&[it.unit.cpu]).is_empty());
        units.extend(others);
        for (index, unit) in units.iter().enumerate() {
            let mut attr = self.config.attr(kernel, unit);
            attr.sample_type = sample::TIME;
            // A TRBE would stop at the watermark, and lose trace until its interrupt is served.
            let is_trbe = unit.sink.kind == SinkKind::Trbe;
            attr.aux_watermark = if is_trbe { size } else { size / 4 } as u32;
            attr.set(flag::SAMPLE_ID_ALL, true);
            // A thread that the timer of `--stall` has stopped waits for the agent, so each record
            // must wake the agent.
            attr.set(flag::WATERMARK, self.options.stall);
            attr.wakeup_events = self.options.stall.into();
            self.target.configure(&mut attr);
            attr.set(flag::INHERIT, attr.has(flag::INHERIT) && self.config.inherits);
            let cpu = unit.unit.cpu;
            let events = self.target.open_events(kernel, &attr, cpu);
            let events = events.map_err(|(pid, error)| open_failure(kernel, &attr, pid, &error))?;
            let selected = select(kernel, &unit.sink, &self.plan.all_sinks)?;
            let is_locking_free = access::lock_budget(kernel).is_none();
            let record_bytes = if is_locking_free {
                LARGEST_RECORD_RING
            } else {
                LARGEST_RECORD_RING.min(size / 32)
            };
            // The driver's own snapshots fail on the cores whose TRBE must start on a page.
            let overwrites = self.options.snapshot && !is_trbe;
            let layout = AuxLayout {
                aux_bytes: size,
                record_bytes: (record_bytes as usize).max(kernel.system().page_size),
                overwrites,
                has_small_buffer: unit.sink.kind == SinkKind::OnChip
                    && unit.sink.size.is_some_and(|sink| sink < size),
            };
            let mapped = AuxStream::map(events, layout);
            drop(selected);
            let stream = match mapped {
                Ok(stream) => stream,
                Err(error) => return Ok(Err((refusal(&units, index), error))),
            };
            for event in stream.events.iter().filter(|_| !self.config.filter.is_empty()) {
                event.set_filter(&self.config.filter).map_err(|error| {
                    let cause = format!("the kernel refuses '{}': {error}", self.config.filter);
                    Failure::new(cause, "check the ranges, or give fewer")
                })?;
            }
            let slack = if is_trbe { size / 2 } else { 4096 };
            let snapshot = if overwrites { size } else { self.buffer_size.min(size / 2) };
            cpus.push(CpuRings { cpu, stream, released_before: 0, slack, snapshot });
        }
        Ok(Ok(cpus))
    }
}

impl TraceDriver for Perf {
    fn fds(&self) -> Vec<RawFd> {
        self.cpus.iter().map(|cpu| cpu.stream.events[0].fd()).collect()
    }

    fn switch(&mut self, cpu: u32, on: bool) -> io::Result<()> {
        self.stream(cpu).map_or(Ok(()), |stream| stream.switch(on))
    }

    fn can_flush_in_place(&self) -> bool {
        self.filter.is_some()
    }

    /// Setting a filter, even an empty one, restarts an event and all its inherited copies.
    fn flush_in_place(&self, cpu: u32) -> io::Result<()> {
        let mut events = self.stream(cpu).into_iter().flat_map(|stream| &stream.events);
        events.try_for_each(|event| event.set_filter(self.filter.as_deref().unwrap_or("")))
    }

    fn position(&self, cpu: u32) -> u64 {
        self.stream(cpu).map_or(0, |stream| stream.announced)
    }

    fn renew(&mut self, cpu: u32) -> io::Result<()> {
        let Some(at) = self.cpus.iter().position(|own| own.cpu == cpu) else { return Ok(()) };
        let old = self.cpus.remove(at);
        self.cpus.insert(at, CpuRings { stream: old.stream.renew()?, released_before: 0, ..old });
        Ok(())
    }

    /// The driver has already emptied the sink, when the last event stopped.
    fn empty(&mut self, _: &SinkAssignment) -> io::Result<()> {
        Ok(())
    }

    fn collect(&mut self) -> DriverOutput {
        let mut arrivals = DriverOutput::default();
        self.read_rings(&mut arrivals);
        let Some(newest) = self.held.last().map(|chunk| chunk.time) else { return arrivals };
        // A ring that was read first may meanwhile have received a chunk that is older than one
        // from a ring that was read later.
        self.read_rings(&mut arrivals);
        let count = self.held.partition_point(|chunk| chunk.time <= newest);
        arrivals.chunks.extend(self.held.drain(..count));
        for cpu in &mut self.cpus {
            cpu.released_before = cpu.stream.released;
        }
        arrivals
    }

    fn copy(&self, chunk: &SinkChunk, offset: u64, len: usize, out: &mut Vec<u8>) {
        if let (Some(stream), ChunkStorage::Ring(start)) = (self.stream(chunk.cpu), &chunk.storage)
        {
            stream.aux.copy(start + offset, len, out);
        }
    }

    fn release(&mut self, chunk: &SinkChunk) {
        let cpu = self.cpus.iter_mut().find(|cpu| cpu.cpu == chunk.cpu);
        if let (Some(cpu), ChunkStorage::Ring(start)) = (cpu, &chunk.storage) {
            cpu.stream.release(start + chunk.len);
        }
    }

    fn room(&self, cpu: u32) -> Option<(u64, u64)> {
        self.stream(cpu).map(|stream| (stream.free(), stream.aux.size()))
    }

    fn trim(&mut self, chunk: &mut SinkChunk) {
        let cpu = self.cpus.iter_mut().find(|cpu| cpu.cpu == chunk.cpu);
        if let (Some(cpu), ChunkStorage::Ring(start)) = (cpu, &mut chunk.storage) {
            // Only whole formatter frames are cut off, so that the rest stays aligned.
            let too_old = cpu.stream.written().saturating_sub(*start + cpu.snapshot);
            let cut = too_old.next_multiple_of(FRAME_BYTES as u64).min(chunk.len);
            *start += cut;
            chunk.len -= cut;
            if cut > 0 {
                cpu.stream.release(*start);
            }
        }
    }

    fn clock(&self) -> Option<TraceClock> {
        self.cpus.iter().find_map(|cpu| cpu.stream.ring.clock())
    }

    fn close(&mut self) {
        self.cpus.clear();
        self.held.clear();
    }
}
