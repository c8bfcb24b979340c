//! Watches for the system calls that can change mapped code: `mprotect`, `mmap` and `mremap`.

use std::ops::Range;

use super::rings::{OptionalRings, every_hit};
use crate::{
    kernel::{
        Attr, FieldReader, Kernel,
        abi::{flag, kind, record, software},
    },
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
    pub rings: OptionalRings,
}

impl MemoryWatch {
    /// Watches as much as the kernel allows. Only root can see `mremap`, through tracefs.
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
        Self { rings: OptionalRings::open(kernel, target, [maps].into_iter().chain(moves)) }
    }

    pub fn drain(&mut self, changes: &mut Vec<MemoryChange>) {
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
