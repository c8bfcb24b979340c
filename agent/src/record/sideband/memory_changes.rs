//! Watches for the system calls that can change mapped code: `mprotect`, `mmap` and `mremap`.
//!
//! A program can map data very often. These records therefore have rings of their own, where they
//! cannot push out the records of maps and threads.

use std::{ops::Range, os::fd::RawFd};

use crate::{
    device::{access, tracefs},
    kernel::{
        Attr, FieldReader, Kernel, PerfEvent, RecordRing,
        abi::{flag, kind, record, sample, software},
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
    /// For each CPU, a ring and the events that write to it.
    rings: Vec<(RecordRing, Vec<Box<dyn PerfEvent>>)>,
}

impl MemoryWatch {
    /// Watches as much as the kernel allows. Only root can see `mremap`, through tracefs.
    pub fn open(kernel: &dyn Kernel, target: &ObservedTarget) -> Self {
        let mut maps = Attr {
            kind: kind::SOFTWARE,
            config: software::DUMMY,
            flags: flag::MMAP_DATA | flag::MMAP2 | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV,
            ..Attr::default()
        };
        target.configure(&mut maps);
        // The layout of the tracepoint's arguments is that of a 64-bit kernel.
        let mremap = tracefs::tracepoint(kernel, "syscalls", "sys_enter_mremap")
            .filter(|_| kernel.system().machine.contains("64"));
        let moves = mremap.map(|config| {
            let kind = kind::TRACEPOINT;
            let mut attr = Attr {
                kind,
                config,
                sample_period: 1,
                sample_type: sample::RAW,
                ..Attr::default()
            };
            target.configure(&mut attr);
            attr
        });
        let size = if access::lock_budget(kernel).is_some() { 8 << 10 } else { 128 << 10 };
        let open = |&cpu: &u32| {
            let mut events = target.open_events(kernel, &maps, cpu).ok()?;
            let ring = events[0].map(kernel.system().page_size.max(size)).ok()?;
            events.extend(
                moves
                    .and_then(|it| target.open_events(kernel, &it, cpu).ok())
                    .into_iter()
                    .flatten(),
            );
            events[1..].iter().try_for_each(|event| event.set_output(&*events[0])).ok()?;
            Some((ring, events))
        };
        // Open either all of them or none, so that enough descriptors are left for the trace.
        Self { rings: target.cpus.iter().map(open).collect::<Option<_>>().unwrap_or_default() }
    }

    pub fn enable(&self) {
        self.rings.iter().flat_map(|(_, events)| events).for_each(|event| drop(event.enable()));
    }

    pub fn fds(&self) -> impl Iterator<Item = RawFd> {
        self.rings.iter().map(|(_, events)| events[0].fd())
    }

    pub fn drain(&mut self, changes: &mut Vec<MemoryChange>) {
        for (ring, _) in &mut self.rings {
            ring.drain(&mut |raw| match raw.kind {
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
}
