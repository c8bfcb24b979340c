//! Ends a snapshot when a function is reached, or when a call of it was slow.
//!
//! A uprobe or kprobe notices. It is CPU-wide, as such events cannot be inherited. A plain trigger
//! makes the kernel itself stop the command, before more trace can overwrite what led there. With
//! `--slower-than`, a second probe sees the returns, and the agent times each call.

mod stopwatch;

use std::{ffi::CString, os::fd::RawFd};

use coretrail_format::{
    Failure, Finding, FindingCode,
    records::{CodeRange, TriggerTiming, Triggered},
    text::{Nanoseconds, counted},
};
use coretrail_protocol::options::record::TraceOptions;
use rustix::process::Signal;

use super::{sideband::SidebandRecorder, time::MILLISECOND};
use crate::{
    coresight::locate,
    device::access,
    kernel::{
        Attr, FieldReader, Kernel, PerfEvent, Recipient, RecordRing,
        abi::{flag, record, sample},
        signals::send_signal,
    },
    link::Link,
    workload::{ObservedTarget, TargetScope, Task},
};
use stopwatch::{Hit, Stopwatch};

/// The `config` of a probe that fires when its function returns.
const AT_RETURN: u64 = 1;

struct Probe {
    ring: RecordRing,
    event: Box<dyn PerfEvent>,
    is_return: bool,
}

pub struct TriggerProbe {
    code: String,
    /// The code as the user typed it, for messages.
    name: String,
    probes: Vec<Probe>,
    /// The process group that a hit stops.
    stops: Option<u32>,
    stopwatch: Option<Stopwatch>,
    fired: bool,
}

impl TriggerProbe {
    /// Returns `None` if `options` have no trigger.
    pub fn open(
        kernel: &dyn Kernel,
        target: &ObservedTarget,
        options: &TraceOptions,
    ) -> Result<Option<Self>, Failure> {
        let Some(code) = &options.trigger else { return Ok(None) };
        let range = locate(kernel, "--trigger", code)?;
        let in_kernel = range.image == CodeRange::KERNEL;
        let (pmu, option) = if in_kernel { ("kprobe", "KPROBE") } else { ("uprobe", "UPROBE") };
        let kind = kernel.number(&format!("/sys/bus/event_source/devices/{pmu}/type"));
        let kind = kind.ok_or_else(|| {
            Failure::new(
                format!("--trigger needs the {pmu} PMU, which this kernel lacks"),
                format!(
                    "use a kernel with CONFIG_{option}_EVENTS, or end the snapshot with Ctrl-C"
                ),
            )
        })?;
        let stopwatch = options.slower_than.map(|limit| Stopwatch::new(limit.as_nanos() as u64));
        let is_timed = stopwatch.is_some();
        let path = CString::new(range.image).unwrap_or_default();
        let attr = Attr {
            kind: kind as u32,
            config1: if in_kernel { 0 } else { path.as_ptr() as usize as u64 },
            config2: range.offset,
            sample_period: 1,
            sample_type: sample::TID | sample::TIME,
            // Waking the agent for every call would slow the calls down, so it polls for those.
            wakeup_events: u32::from(!is_timed),
            flags: flag::DISABLED,
            ..Attr::default()
        };
        let is_traced = matches!(target.scope, TargetScope::Command | TargetScope::Cpus);
        let command = target.workload.as_ref().filter(|_| is_traced && !is_timed);
        let stops = command.map(|workload| workload.pid());
        let size = kernel.system().page_size * if is_timed { 64 } else { 4 };
        let configs: &[u64] = if is_timed { &[0, AT_RETURN] } else { &[0] };
        let mut probes = Vec::new();
        for &cpu in &target.cpus {
            for &config in configs {
                let attr = Attr { config, ..attr };
                let failed =
                    |error| access::open_failure(kernel, "the trigger's probe", &attr, -1, &error);
                let event = kernel.open_event(&attr, -1, cpu as i32, None).map_err(failed)?;
                let ring =
                    event.map(size).map_err(|error| access::map_failure(kernel, size, &error))?;
                if let Some(group) = stops {
                    event
                        .signal_on_sample(Recipient::Group(group), libc::SIGSTOP)
                        .map_err(failed)?;
                }
                probes.push(Probe { ring, event, is_return: config == AT_RETURN });
            }
        }
        let name = options.trigger_as_typed().unwrap_or(code).into();
        Ok(Some(Self { code: code.clone(), name, probes, stops, stopwatch, fired: false }))
    }

    pub fn arm(&self) {
        self.probes.iter().for_each(|probe| drop(probe.event.enable()));
    }

    pub fn fds(&self) -> Vec<RawFd> {
        self.probes.iter().map(|probe| probe.event.fd()).collect()
    }

    /// Returns when to ask again whether the trigger has fired, even if nothing wakes the agent.
    pub fn next_look(&self, now: u64) -> u64 {
        if self.stopwatch.is_some() { now + 2 * MILLISECOND } else { u64::MAX }
    }

    pub fn has_fired(
        &mut self,
        now: u64,
        sideband: &mut SidebandRecorder<'_>,
        link: &Link,
    ) -> bool {
        let mut hits = Vec::new();
        let mut has_lost = false;
        for Probe { ring, is_return, .. } in &mut self.probes {
            ring.drain(&mut |raw| {
                let mut fields = FieldReader(raw.body);
                let task = Task { pid: fields.u32(), tid: fields.u32() };
                let hit = Hit { task, time: fields.u64(), is_return: *is_return };
                hits.extend((raw.kind == record::SAMPLE).then_some(hit));
                has_lost |= raw.kind == record::LOST;
            });
        }
        if self.fired {
            return true;
        }
        let any_hit = !hits.is_empty();
        if any_hit {
            sideband.drain();
        }
        hits.retain(|hit| sideband.activity.has_observed(hit.task));
        let first = match &mut self.stopwatch {
            Some(stopwatch) => stopwatch.first_slow_return(hits, has_lost, now),
            None => hits.into_iter().min_by_key(|hit| hit.time),
        };
        if let Some(Hit { task: Task { pid, tid }, time, .. }) = first {
            link.send(&Triggered { code: self.code.clone(), time, pid, tid }, &[]);
            self.fired = true;
        } else if let Some(group) = self.stops.filter(|_| any_hit) {
            // Some other process ran the same code.
            send_signal(-(group as i32), Signal::CONT);
        }
        self.fired
    }

    pub fn finish(mut self, sideband: &mut SidebandRecorder<'_>, link: &Link) {
        let has_fired = self.has_fired(u64::MAX, sideband, link);
        let name = &self.name;
        let mut missed = format!("{name} was not reached");
        let mut fix = "check that the function runs, and that it was not inlined";
        if let Some(Stopwatch { limit, calls, longest, .. }) = self.stopwatch {
            link.send(&TriggerTiming { code: self.code, limit, calls, longest }, &[]);
            if calls > 0 {
                missed = format!(
                    "the slowest of {} of {name} took {}, and not more than {}",
                    counted(calls, "call"),
                    Nanoseconds(longest),
                    Nanoseconds(limit)
                );
                fix = "lower --slower-than, or record for longer";
            }
        }
        if !has_fired {
            let message = format!("{missed}; the snapshot shows the end of the recording");
            link.send(&Finding::new(FindingCode::TriggerNotReached, message, fix), &[]);
        }
    }
}
