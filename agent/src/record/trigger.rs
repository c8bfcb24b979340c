//! Ends a snapshot when a function is reached.
//!
//! A uprobe or kprobe notices. It is CPU-wide, as such events cannot be inherited, and it makes the
//! kernel itself stop the command, before more trace can overwrite what led there.

use std::{ffi::CString, os::fd::RawFd};

use coretrail_format::{
    Failure, Finding, FindingCode,
    records::{CodeRange, Triggered},
};
use rustix::process::Signal;

use super::sideband::SidebandRecorder;
use crate::{
    coresight::locate,
    device::access,
    kernel::{
        Attr, FieldReader, Kernel, PerfEvent, RecordRing,
        abi::{flag, record, sample},
        signals::send_signal,
    },
    link::Link,
    workload::{ObservedTarget, TargetScope, Task},
};

pub struct TriggerProbe {
    code: String,
    /// The code as the user typed it, for messages.
    name: String,
    probes: Vec<(RecordRing, Box<dyn PerfEvent>)>,
    /// The process group that a hit stops, as a negative number.
    stops: Option<i32>,
    fired: bool,
}

impl TriggerProbe {
    pub fn open(
        kernel: &dyn Kernel,
        target: &ObservedTarget,
        code: &str,
        name: &str,
    ) -> Result<Self, Failure> {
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
        let path = CString::new(range.image).unwrap_or_default();
        let attr = Attr {
            kind: kind as u32,
            config1: if in_kernel { 0 } else { path.as_ptr() as usize as u64 },
            config2: range.offset,
            sample_period: 1,
            sample_type: sample::TID | sample::TIME,
            wakeup_events: 1,
            flags: flag::DISABLED,
            ..Attr::default()
        };
        let is_traced = matches!(target.scope, TargetScope::Command | TargetScope::Cpus);
        let command = target.workload.as_ref().filter(|_| is_traced);
        let stops = command.map(|workload| -(workload.pid() as i32));
        let mut probes = Vec::new();
        for &cpu in &target.cpus {
            let failed =
                |error| access::open_failure(kernel, "the trigger's probe", &attr, -1, &error);
            let event = kernel.open_event(&attr, -1, cpu as i32, None).map_err(failed)?;
            let size = 4 * kernel.system().page_size;
            let ring =
                event.map(size).map_err(|error| access::map_failure(kernel, size, &error))?;
            if let Some(group) = stops {
                event.signal_on_sample(group, libc::SIGSTOP).map_err(failed)?;
            }
            probes.push((ring, event));
        }
        Ok(Self { code: code.into(), name: name.into(), probes, stops, fired: false })
    }

    pub fn arm(&self) {
        self.probes.iter().for_each(|(_, event)| drop(event.enable()));
    }

    pub fn fds(&self) -> Vec<RawFd> {
        self.probes.iter().map(|(_, event)| event.fd()).collect()
    }

    pub fn has_fired(&mut self, sideband: &mut SidebandRecorder<'_>, link: &Link) -> bool {
        let mut hits = Vec::new();
        for (ring, _) in &mut self.probes {
            ring.drain(&mut |raw| {
                let mut fields = FieldReader(raw.body);
                hits.extend(
                    (raw.kind == record::SAMPLE)
                        .then(|| (fields.u32(), fields.u32(), fields.u64())),
                );
            });
        }
        if hits.is_empty() || self.fired {
            return self.fired;
        }
        sideband.drain();
        let ours =
            hits.iter().filter(|hit| sideband.activity.observes(Task { pid: hit.0, tid: hit.1 }));
        if let Some(&(pid, tid, time)) = ours.min_by_key(|hit| hit.2) {
            link.send(&Triggered { code: self.code.clone(), time, pid, tid }, &[]);
            self.fired = true;
        } else if let Some(group) = self.stops {
            // Some other process ran the same code.
            send_signal(group, Signal::CONT);
        }
        self.fired
    }

    pub fn finish(mut self, sideband: &mut SidebandRecorder<'_>, link: &Link) {
        if !self.has_fired(sideband, link) {
            let message = format!(
                "{} was not reached; the snapshot shows the end of the recording",
                self.name
            );
            let fix = "check that the function runs, and that it was not inlined";
            link.send(&Finding::new(FindingCode::TriggerNotReached, message, fix), &[]);
        }
    }
}
