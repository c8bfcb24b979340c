//! Watches for the system calls that can change mapped code: `mprotect`, `mmap` and `mremap`.

use std::{ops::Range, os::fd::RawFd};

use coretrail_format::records::{MapCall, MapCalls};

use super::rings::{OptionalRings, every_hit};
use crate::{
    kernel::{
        Attr, FieldReader, Kernel,
        abi::{flag, kind, record, sample, software},
    },
    link::Link,
    record::maps::ExecMapping,
    workload::ObservedTarget,
};

pub enum MemoryChange {
    /// A part of a file became writable.
    Writable(ExecMapping),
    /// The memory at these addresses was moved over other memory.
    Moved(Range<u64>),
}

#[derive(Default)]
pub struct MemoryWatch {
    rings: OptionalRings,
    /// Calls of `mmap` tell the host which trace ran before a library replaced another one.
    call_rings: OptionalRings,
    calls: MapCalls,
}

impl MemoryWatch {
    /// Watches as much as the kernel allows. Only root can see the calls, through tracefs.
    pub fn open(kernel: &dyn Kernel, target: &ObservedTarget) -> Self {
        let maps = Attr {
            kind: kind::SOFTWARE,
            config: software::DUMMY,
            flags: flag::MMAP_DATA | flag::MMAP2 | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV,
            ..Attr::default()
        };
        // The layout of the tracepoint's arguments is that of a 64-bit kernel.
        let moves = every_hit(kernel, "syscalls", "sys_enter_mremap", 0)
            .filter(|_| kernel.system().machine.contains("64"));
        let sample_type = sample::IP | sample::TID | sample::TIME | sample::CPU;
        let calls = every_hit(kernel, "syscalls", "sys_enter_mmap", 0);
        Self {
            rings: OptionalRings::open(kernel, target, [maps].into_iter().chain(moves)),
            call_rings: OptionalRings::open(
                kernel,
                target,
                calls.map(|attr| Attr { sample_type, ..attr }),
            ),
            calls: MapCalls::default(),
        }
    }

    pub fn switch(&self, on: bool) {
        self.rings.switch(on);
        self.call_rings.switch(on);
    }

    pub fn fds(&self) -> impl Iterator<Item = RawFd> {
        self.rings.fds().chain(self.call_rings.fds())
    }

    /// Returns the number of calls that wait to be sent.
    pub fn backlog(&self) -> usize {
        self.calls.calls.len()
    }

    pub fn flush(&mut self, link: &Link) {
        if self.backlog() > 0 {
            link.send(&std::mem::take(&mut self.calls), &[]);
        }
    }

    pub fn drain(&mut self, changes: &mut Vec<MemoryChange>) {
        self.call_rings.drain(&mut |raw| {
            let mut fields = FieldReader(raw.body);
            let address = fields.u64();
            let [_pid, tid] = [(); 2].map(|()| fields.u32());
            let time = fields.u64();
            if raw.kind == record::SAMPLE {
                self.calls.calls.push(MapCall { time, cpu: fields.u32(), tid, address });
            }
        });
        self.rings.drain(&mut |raw| match raw.kind {
            record::MMAP2 => {
                let mapping = ExecMapping::from_record(raw, 0);
                if mapping.is_writable && mapping.inode != 0 {
                    changes.push(MemoryChange::Writable(mapping));
                }
            }
            record::SAMPLE => {
                // The arguments follow the sample's length and the tracepoint's own fields.
                let mut arguments = FieldReader(raw.body.get(4 + 16..).unwrap_or_default());
                let [start, len, _new_len, flags] = [(); 4].map(|()| arguments.u64());
                if flags & libc::MREMAP_FIXED as u64 != 0 {
                    changes.push(MemoryChange::Moved(start..start.saturating_add(len)));
                }
            }
            _ => {}
        });
    }
}
