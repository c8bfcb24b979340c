//! Rings for records that are useful, but that a recording can do without.
//!
//! Such records can be very frequent. In rings of their own, they cannot push out the records of
//! maps and threads.

use std::os::fd::RawFd;

use crate::{
    device::{access, tracefs},
    kernel::{
        Attr, Kernel, PerfEvent, RawRecord, RecordRing,
        abi::{kind, sample},
    },
    workload::ObservedTarget,
};

/// For each CPU, a ring and the events that write to it. It is empty if the kernel refused them.
#[derive(Default)]
pub struct OptionalRings(Vec<(RecordRing, Vec<Box<dyn PerfEvent>>)>);

impl OptionalRings {
    /// Opens the first of `attrs` on the target, and as many of the others as the kernel allows.
    pub fn open(
        kernel: &dyn Kernel,
        target: &ObservedTarget,
        attrs: impl IntoIterator<Item = Attr>,
    ) -> Self {
        let mut attrs: Vec<Attr> = attrs.into_iter().collect();
        attrs.iter_mut().for_each(|attr| target.configure(attr));
        let size = if access::lock_budget(kernel).is_some() { 8 << 10 } else { 128 << 10 };
        let open = |&cpu: &u32| {
            let (first, others) = attrs.split_first()?;
            let mut events = target.open_events(kernel, first, cpu).ok()?;
            let ring = events[0].map(kernel.system().page_size.max(size)).ok()?;
            let others = others.iter().filter_map(|it| target.open_events(kernel, it, cpu).ok());
            events.extend(others.flatten());
            events[1..].iter().try_for_each(|event| event.set_output(&*events[0])).ok()?;
            Some((ring, events))
        };
        // Open either all of them or none, so that enough descriptors are left for the rest.
        Self(target.cpus.iter().map(open).collect::<Option<_>>().unwrap_or_default())
    }

    pub fn switch(&self, on: bool) {
        for event in self.0.iter().flat_map(|(_, events)| events) {
            let _ = if on { event.enable() } else { event.disable() };
        }
    }

    pub fn fds(&self) -> impl Iterator<Item = RawFd> {
        self.0.iter().map(|(_, events)| events[0].fd())
    }

    pub fn drain(&mut self, each: &mut dyn FnMut(RawRecord<'_>)) {
        self.0.iter_mut().for_each(|(ring, _)| ring.drain(each));
    }
}

/// Returns an event that samples every hit of a tracepoint, with `fields` and the tracepoint's own.
pub fn every_hit(kernel: &dyn Kernel, system: &str, name: &str, fields: u64) -> Option<Attr> {
    Some(Attr {
        kind: kind::TRACEPOINT,
        config: tracefs::tracepoint(kernel, system, name)?,
        sample_period: 1,
        sample_type: fields | sample::RAW,
        ..Attr::default()
    })
}
