//! Adds a process to the rings of a recording that has begun.

use coretrail_format::{Failure, Finding};

use super::ObservedTarget;
use crate::{
    device::access,
    kernel::{Attr, Kernel, PerfEvent, abi::flag},
};

/// The events that write to one CPU's ring. The first one owns the ring.
pub struct Feed<'a> {
    pub cpu: u32,
    pub attr: Attr,
    pub events: &'a mut Vec<Box<dyn PerfEvent>>,
}

impl ObservedTarget {
    /// Opens and enables the events of `feeds` on every thread of process `pid`. Returns that process,
    /// and a finding if some of its threads may be missing.
    pub fn adopt(
        &mut self,
        kernel: &dyn Kernel,
        pid: u32,
        mut feeds: Vec<Feed<'_>>,
    ) -> Result<(Self, Option<Finding>), Failure> {
        // The kernel lowers its limit when samples take too long, and then refuses the old frequency.
        let limit = kernel.number(access::MAX_RATE).unwrap_or(u64::MAX);
        for Feed { attr, .. } in feeds.iter_mut().filter(|feed| feed.attr.has(flag::FREQ)) {
            attr.sample_period = attr.sample_period.min(limit);
        }
        let open = || {
            let process = self.only_process(kernel, pid);
            let open_feed = |Feed { cpu, attr, events }: &Feed<'_>| {
                let failed =
                    |pid, error| access::open_failure(kernel, "an event", attr, pid, &error);
                let new = process
                    .open_events(kernel, attr, *cpu)
                    .map_err(|(pid, error)| failed(pid, error))?;
                new.iter()
                    .try_for_each(|event| event.set_output(&*events[0]))
                    .map_err(|error| failed(0, error))?;
                Ok(new)
            };
            let opened: Vec<_> = feeds.iter().map(open_feed).collect::<Result<_, Failure>>()?;
            Ok((process, opened))
        };
        let ((process, opened), missed) = Self::open_whole(kernel, open, |it| &it.0)?;
        for (feed, new) in feeds.into_iter().zip(opened) {
            new.iter().for_each(|event| drop(event.enable()));
            feed.events.extend(new);
        }
        self.tasks.extend(&process.tasks);
        Ok((process, missed))
    }
}
