//! Finds out why the target's threads wait: in which system call, and who wakes them.

use std::os::fd::RawFd;

use coretrail_format::records::{Preemption, SystemCall, WaitCauses, Wakeup};

use super::rings::{OptionalRings, every_hit};
use crate::{
    device::tracefs,
    kernel::{
        Attr, FieldReader, Kernel,
        abi::{kind, record, sample, software},
    },
    link::Link,
    workload::ObservedTarget,
};

/// The number of a system call is in R7 for AArch32, and in X8 for AArch64.
const R7_AND_X8: u64 = 0b11 << 7;
/// The bits of a tracepoint's `common_flags` that say that it was hit in an interrupt.
const IN_INTERRUPT: u8 = 0x08 | 0x10;

#[derive(Default)]
pub struct WaitWatch {
    batch: WaitCauses,
    has_switches: bool,
    system_calls: OptionalRings,
    wakeups: OptionalRings,
    /// Where a record of `sched_waking` has the ID of the thread that is woken.
    woken_offset: usize,
}

impl WaitWatch {
    /// Makes a watch that knows only what the switch records say, if there are any.
    pub fn new(kernel: &dyn Kernel, has_switches: bool) -> Self {
        let marks_preemptions = kernel.system().version() >= [4, 17, 0];
        let batch = WaitCauses { marks_preemptions, ..WaitCauses::default() };
        Self { batch, has_switches, ..Self::default() }
    }

    /// Samples the registers of each thread that leaves a CPU, if this user may.
    pub fn watch_system_calls(&mut self, kernel: &dyn Kernel, target: &ObservedTarget) {
        let attr = Attr {
            kind: kind::SOFTWARE,
            config: software::CONTEXT_SWITCHES,
            sample_period: 1,
            sample_type: sample::TID | sample::TIME | sample::REGS_USER,
            sample_regs_user: R7_AND_X8,
            ..Attr::default()
        };
        self.system_calls = OptionalRings::open(kernel, target, [attr]);
    }

    /// Watches wake-ups, if this user may. The kernel gives this tracepoint to the events of the
    /// woken thread too, so a waker outside the target is seen as well.
    pub fn watch_wakeups(&mut self, kernel: &dyn Kernel, target: &ObservedTarget) {
        if let Some(offset) = tracefs::field_offset(kernel, "sched", "sched_waking", "pid") {
            let attr = every_hit(kernel, "sched", "sched_waking", sample::TID | sample::TIME);
            self.wakeups = OptionalRings::open(kernel, target, attr);
            self.woken_offset = offset;
        }
    }

    pub fn switch(&self, on: bool) {
        self.system_calls.switch(on);
        self.wakeups.switch(on);
    }

    pub fn fds(&self) -> impl Iterator<Item = RawFd> {
        self.system_calls.fds().chain(self.wakeups.fds())
    }

    pub fn note_preemption(&mut self, time: u64, cpu: u32) {
        self.batch.preemptions.push(Preemption { time, cpu });
    }

    pub fn drain(&mut self) {
        let Self { batch, system_calls, wakeups, woken_offset, .. } = self;
        system_calls.drain(&mut |raw| {
            let mut fields = FieldReader(raw.body);
            let [_pid, tid] = [(); 2].map(|()| fields.u32());
            let [time, abi, r7, x8] = [(); 4].map(|()| fields.u64());
            if raw.kind == record::SAMPLE && abi != 0 {
                let is_64_bit = abi == sample::REGS_ABI_64;
                let number = if is_64_bit { x8 } else { r7 } as u32;
                batch.system_calls.push(SystemCall { time, tid, number, is_64_bit });
            }
        });
        wakeups.drain(&mut |raw| {
            let mut fields = FieldReader(raw.body);
            let [_pid, running] = [(); 2].map(|()| fields.u32());
            let time = fields.u64();
            let _len = fields.u32();
            if let (record::SAMPLE, [_, _, flags, ..]) = (raw.kind, fields.0) {
                let tid = FieldReader(fields.0.get(*woken_offset..).unwrap_or_default()).u32();
                let waker = (flags & IN_INTERRUPT == 0).then_some(running);
                batch.wakeups.push(Wakeup { time, tid, waker });
            }
        });
    }

    /// Returns the number of records that wait to be sent.
    pub fn backlog(&self) -> usize {
        self.batch.preemptions.len() + self.batch.wakeups.len() + self.batch.system_calls.len()
    }

    /// Drops the records from before `time`, which a snapshot no longer needs.
    pub fn forget_before(&mut self, time: u64) {
        self.batch.preemptions.retain(|it| it.time >= time);
        self.batch.wakeups.retain(|it| it.time >= time);
        self.batch.system_calls.retain(|it| it.time >= time);
    }

    /// Notes that no switch after `now` is recorded. A thread that waits then has waited until then.
    pub fn stop(&mut self, now: u64) {
        self.batch.stopped = if self.has_switches { now } else { 0 };
    }

    pub fn flush(&mut self, link: &Link) {
        if self.batch.stopped > 0 || self.backlog() > 0 {
            link.send(&self.batch, &[]);
            self.batch.stopped = 0;
            self.forget_before(u64::MAX);
        }
    }
}
