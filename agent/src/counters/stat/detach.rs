//! Notices that the kernel took the events off the command, as it does when `exec` leaves a process
//! undumpable. Every program that is observed takes a page fault, so a count of none proves it.

use std::{fs::File, os::unix::fs::MetadataExt};

use coretrail_format::Finding;
use coretrail_protocol::reports::stat::StatRun;

use crate::{
    kernel::{
        Attr, Kernel, PerfEvent,
        abi::{flag, kind, software},
    },
    workload::{ObservedTarget, TargetScope},
};

const SET_USER_OR_GROUP_ID: u32 = 0o6000;
/// A command that was stopped sooner may not have reached its first instruction.
const SURELY_STARTED_NS: u64 = 100_000_000;

pub struct DetachDetector {
    program: String,
    faults: Box<dyn PerfEvent>,
}

impl DetachDetector {
    /// Returns `None` unless the program's permissions suggest a problem, because one more event
    /// slows every page fault.
    pub fn open(kernel: &dyn Kernel, target: &ObservedTarget) -> Option<Self> {
        let command = target.workload.as_ref().filter(|_| target.scope == TargetScope::Command)?;
        let mode =
            File::open(command.program()).and_then(|file| file.metadata()).map(|it| it.mode());
        if mode.is_ok_and(|mode| mode & SET_USER_OR_GROUP_ID == 0) {
            return None;
        }
        let kind = kind::SOFTWARE;
        let config = software::PAGE_FAULTS;
        let mut attr = Attr { kind, config, flags: flag::EXCLUDE_KERNEL, ..Attr::default() };
        target.configure(&mut attr);
        let faults = kernel.open_event(&attr, command.pid() as i32, -1, None).ok()?;
        Some(Self { program: command.program().into(), faults })
    }

    pub fn finding(self, run: &StatRun) -> Option<Finding> {
        let has_started =
            !run.workload.as_ref()?.stopped_by_agent || run.elapsed_ns > SURELY_STARTED_NS;
        let mut count = [0];
        self.faults.read(&mut count).ok()?;
        (has_started && count == [0]).then(|| Finding::detached(&self.program))
    }
}
