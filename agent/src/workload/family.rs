//! Tells whether any descendant of a command still runs.
//!
//! Descendants can close their output, leave the process group and get a new parent. But they all
//! inherit the command's perf events, and an event hangs up only when its last heir has exited.

use std::os::fd::RawFd;

use crate::kernel::{
    Attr, Kernel, PerfEvent, RecordRing,
    abi::{flag, kind, software},
};

pub(super) struct FamilyWatch {
    /// An event without a ring always reports a hang-up.
    _ring: RecordRing,
    event: Box<dyn PerfEvent>,
}

impl FamilyWatch {
    /// Watches the command `pid`. `cpu` can be any online CPU, because the event never runs.
    pub fn open(kernel: &dyn Kernel, pid: u32, cpu: u32) -> Option<Self> {
        let attr = Attr {
            kind: kind::SOFTWARE,
            config: software::DUMMY,
            // Kernels that never report the hang-up are also too old for `USE_CLOCKID`, and refuse it.
            flags: flag::DISABLED
                | flag::INHERIT
                | flag::EXCLUDE_KERNEL
                | flag::EXCLUDE_HV
                | flag::USE_CLOCKID,
            clockid: libc::CLOCK_MONOTONIC,
            ..Attr::default()
        };
        let event = kernel.open_event(&attr, pid as i32, cpu as i32, None).ok()?;
        Some(Self { _ring: event.map(kernel.system().page_size).ok()?, event })
    }

    /// Returns a descriptor that hangs up when the command and all its descendants have exited.
    pub fn fd(&self) -> Option<RawFd> {
        Some(self.event.fd()).filter(|&fd| fd >= 0)
    }
}
