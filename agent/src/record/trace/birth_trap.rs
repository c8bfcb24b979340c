//! Makes the kernel stop a target as it creates its second thread, before that thread has run.

use std::os::fd::RawFd;

use crate::{
    device::tracefs,
    kernel::{
        Attr, Kernel, PerfEvent, Recipient, RecordRing,
        abi::{flag, kind, software},
    },
    workload::{ObservedTarget, TargetScope},
};

/// Events on the target's only thread, which send SIGSTOP at its first `clone`.
pub struct BirthTrap {
    ring: RecordRing,
    events: Vec<Box<dyn PerfEvent>>,
}

impl BirthTrap {
    /// Returns `None` unless the target is a command, and the signal is sure to come in time.
    pub fn open(kernel: &dyn Kernel, target: &ObservedTarget) -> Option<Self> {
        // The signal goes to the command's process group, so that it reaches a new process too.
        let pid = target.workload.as_ref().filter(|_| target.scope == TargetScope::Command)?.pid();
        // A real-time kernel leaves the signal to a thread, which may run after the new one.
        if kernel.exists("/sys/kernel/realtime") {
            return None;
        }
        let open = |mut attr: Attr| {
            attr.set(flag::DISABLED | flag::ENABLE_ON_EXEC, true);
            let event = kernel.open_event(&attr, pid as i32, -1, None).ok()?;
            event.signal_on_sample(Recipient::Group(pid), libc::SIGSTOP).ok().map(|()| event)
        };
        let records = open(Attr {
            kind: kind::SOFTWARE,
            config: software::DUMMY,
            flags: flag::TASK | flag::WATERMARK | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV,
            wakeup_events: 1,
            ..Attr::default()
        })?;
        let ring = records.map(kernel.system().page_size).ok()?;
        let mut events = vec![records];
        // Older kernels send the signal only for a sample, and not for the record of a fork.
        if kernel.system().version() < [6, 10, 0] {
            let config = tracefs::tracepoint(kernel, "task", "task_newtask")?;
            let kind = kind::TRACEPOINT;
            events.push(open(Attr { kind, config, sample_period: 1, ..Attr::default() })?);
        }
        Some(Self { ring, events })
    }

    /// The events stay open, because closing a tracepoint takes long and patches the kernel.
    pub fn disarm(&self) {
        self.events.iter().for_each(|event| drop(event.disable()));
    }

    pub fn fd(&self) -> RawFd {
        self.events[0].fd()
    }

    /// Whether the kernel has stopped the target. Besides a birth, that also happens when the
    /// thread exits or loses its events.
    pub fn has_sprung(&mut self) -> bool {
        let mut has_sprung = false;
        self.ring.drain(&mut |_| has_sprung = true);
        has_sprung
    }
}
