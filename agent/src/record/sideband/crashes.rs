//! Notices the signals that report a fault. A command's exit status shows none of them if a handler
//! exits by itself, or if the fault is in a child.

use coretrail_format::records::CrashSignal;

use super::rings::{OptionalRings, every_hit};
use crate::{
    device::tracefs,
    kernel::{
        FieldReader, Kernel,
        abi::{record, sample},
        signals,
    },
    link::Link,
    workload::ObservedTarget,
};

/// Some runtimes handle faults all the time, so only this many of the latest are kept.
const MOST_KEPT: usize = 256;

#[derive(Default)]
pub struct CrashWatch {
    rings: OptionalRings,
    /// Where a record of `signal_deliver` has the signal's number, and the address of its handler.
    offsets: [usize; 2],
    handled: Vec<CrashSignal>,
}

impl CrashWatch {
    /// Only root can see signals, through tracefs.
    pub fn open(kernel: &dyn Kernel, target: &ObservedTarget) -> Option<Self> {
        let offset = |field| tracefs::field_offset(kernel, "signal", "signal_deliver", field);
        let offsets = [offset("sig")?, offset("sa_handler")?];
        let attr = every_hit(kernel, "signal", "signal_deliver", sample::TID | sample::TIME);
        Some(Self {
            rings: OptionalRings::open(kernel, target, attr),
            offsets,
            handled: Vec::new(),
        })
    }

    pub fn switch(&self, on: bool) {
        self.rings.switch(on);
    }

    /// Sends the signals that ended a process, and keeps those that had a handler.
    pub fn drain(&mut self, link: &Link) {
        let Self { rings, offsets, handled } = self;
        rings.drain(&mut |raw| {
            let mut fields = FieldReader(raw.body);
            let [pid, tid] = [(); 2].map(|()| fields.u32());
            let time = fields.u64();
            let _len = fields.u32();
            // The low half of a handler's address is enough to tell it from `SIG_DFL` and `SIG_IGN`.
            let [number, handler] =
                offsets.map(|at| FieldReader(fields.0.get(at..).unwrap_or_default()).u32());
            let signal = signals::name(number as i32);
            if raw.kind != record::SAMPLE || handler == 1 || !CrashSignal::NAMES.contains(&&*signal)
            {
                return;
            }
            let crash = CrashSignal { time, pid, tid, signal, is_handled: handler != 0 };
            if !crash.is_handled {
                return link.send(&crash, &[]);
            }
            if handled.len() == MOST_KEPT {
                handled.remove(0);
            }
            handled.push(crash);
        });
    }

    pub fn finish(&mut self, link: &Link) {
        self.handled.drain(..).for_each(|crash| link.send(&crash, &[]));
    }
}
