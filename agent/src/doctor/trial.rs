//! Short real recordings of the agent itself.

use std::hint::black_box;

use coretrail_format::{Failure, text::Size};
use coretrail_protocol::options::{
    counting::{SPE_PMU, SamplingOptions},
    record::TraceOptions,
};

use crate::{
    coresight::{FRAME_BYTES, SinkKind, TraceHardware},
    counters::{EventCatalog, EventSampler},
    device::{Device, access},
    kernel::{
        Attr, Kernel,
        abi::{aux, flag, kind, sample, software},
        scheduling::Pinned,
    },
    link::Link,
    workload::ObservedTarget,
};

const USER_ONLY: u64 = flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;

/// Opens and maps a sampling event on the whole of `cpu`, or on this thread if `cpu` is -1.
pub fn sample(kernel: &dyn Kernel, cpu: i32) -> Result<String, Failure> {
    let attr = Attr {
        kind: kind::SOFTWARE,
        config: software::CPU_CLOCK,
        sample_period: 1_000_000,
        sample_type: sample::IP,
        flags: USER_ONLY,
        ..Attr::default()
    };
    let (pid, scope) = if cpu < 0 { (0, "for a thread") } else { (-1, "on a whole CPU") };
    let event = kernel.open_event(&attr, pid, cpu, None);
    let event =
        event.map_err(|error| access::open_failure(kernel, "cpu-clock", &attr, pid, &error))?;
    let size = kernel.system().page_size;
    event.map(size).map_err(|error| access::map_failure(kernel, size, &error))?;
    Ok(format!("cpu-clock opens {scope}"))
}

pub fn count_cycles(kernel: &dyn Kernel) -> Result<String, Failure> {
    let attr = Attr { kind: kind::HARDWARE, flags: USER_ONLY, ..Attr::default() };
    kernel.open_event(&attr, 0, -1, None).map(|_| "cycles opens".into()).map_err(|error| {
        Failure::new(
            format!("cycles does not open ({error}), so samples are taken with cpu-clock"),
            "enable the CPU's PMU in the device tree or the hypervisor, or use software events",
        )
    })
}

/// Samples a loop with SPE, on the first CPU that has it.
pub fn spe(kernel: &dyn Kernel, device: &Device) -> Result<String, Failure> {
    let pmus = EventCatalog::new(kernel).pmus;
    let cpus = pmus.iter().filter(|pmu| pmu.is_spe()).flat_map(|pmu| pmu.cpus.iter().flatten());
    let cpu =
        cpus.copied().find(|cpu| device.online().contains(cpu)).ok_or_else(EventCatalog::no_spe)?;
    let options =
        SamplingOptions { events: vec![format!("{SPE_PMU}//u")], ..SamplingOptions::default() };
    let mut sampler = EventSampler::open(kernel, &options, &ObservedTarget::this_thread(cpu))?;
    let link = Link::to_terminal()?;
    let _pinned = Pinned::to(&[cpu]);
    sampler.start(&link)?;
    for round in 0..100_000 {
        black_box(round);
    }
    sampler.finish(&link);
    match sampler.spe_operations {
        0 => Err(Failure::new(
            format!("SPE opens, but CPU {cpu} sampled nothing"),
            "check that the firmware gives the profiling buffer to Linux, and see dmesg",
        )),
        count => {
            Ok(format!("CPU {cpu} sampled {count} operations; record them with -e {SPE_PMU}//"))
        }
    }
}

/// A trial that gave trace.
pub struct Traced {
    pub description: String,
    pub sink: String,
    /// Whether the trace holds the ID of the thread that it is from.
    pub names_thread: bool,
}

/// Drops the formatter's changes of ID, and restores the bits that it keeps in each frame's last byte.
fn without_frames(frames: &[u8]) -> Vec<u8> {
    let data = frames.as_chunks::<FRAME_BYTES>().0.iter().flat_map(|frame| {
        let (bytes, flags) = (&frame[..FRAME_BYTES - 1], frame[FRAME_BYTES - 1]);
        bytes.iter().enumerate().filter_map(move |(index, &byte)| match (index % 2, byte & 1) {
            (0, 1) => None,
            (0, _) => Some(byte | flags >> (index / 2) & 1),
            _ => Some(byte),
        })
    });
    data.collect()
}

/// Traces a loop on `cpu`.
pub fn trace(
    kernel: &dyn Kernel,
    device: &Device,
    cpu: u32,
    sink: Option<&str>,
) -> Result<Traced, Failure> {
    let target = ObservedTarget::this_thread(cpu);
    let sinks = sink.iter().map(|&sink| sink.into()).collect();
    let options = TraceOptions { etm: true, is_brief: true, sinks, ..TraceOptions::default() };
    let mut capture = TraceHardware::open(kernel, device, &target, &options, false)?;
    let assignment = &capture.plan.assignments[0];
    let driver = &mut capture.driver;
    let pinned = Pinned::to(&[cpu]);
    let started = driver.switch(cpu, true);
    for round in 0..2000 {
        black_box(round);
    }
    let stopped = driver.switch(cpu, false).and_then(|()| driver.empty(assignment));
    let chunks = driver.collect().chunks;

    let sink = assignment.sink.name.clone();
    let bytes = chunks.iter().map(|chunk| chunk.len).sum();
    let mode = if capture.through_sysfs { ", in sysfs mode" } else { "" };
    let (why, remedy) = match (started.and(stopped), pinned) {
        (Ok(()), _) if bytes > 0 => {
            let mut trace = Vec::new();
            chunks.iter().for_each(|chunk| driver.copy(chunk, 0, chunk.len as usize, &mut trace));
            if assignment.sink.kind != SinkKind::Trbe {
                trace = without_frames(&trace);
            }
            let id = rustix::thread::gettid().as_raw_pid().to_le_bytes();
            let description = format!("CPU {cpu} traced {} into {sink}{mode}", Size(bytes));
            return Ok(Traced {
                description,
                sink,
                names_thread: trace.windows(4).any(|it| it == id),
            });
        }
        (Err(error), _) => (error.to_string(), "see dmesg on the device"),
        (_, Err(error)) => (format!("the agent cannot run there ({error})"), access::AS_ROOT),
        _ if chunks.iter().any(|chunk| chunk.flags & aux::TRUNCATED != 0) => (
            "the driver refused to start".into(),
            "stop other tracers, and see dmesg; a sink that stays stuck needs a reboot",
        ),
        _ => (
            "it started, but the sink stayed empty".into(),
            "check that the firmware enables trace and keeps the debug power domain on; try booting with cpuidle.off=1",
        ),
    };
    Err(Failure::new(format!("CPU {cpu} gave no trace into {sink}{mode}: {why}"), remedy))
}
