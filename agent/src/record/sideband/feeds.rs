//! Opens the events that report maps, threads and switches, with one ring for each CPU.

use coretrail_format::Failure;

use crate::{
    device::access,
    kernel::{Attr, Kernel, PerfEvent, RecordRing, abi::flag},
    workload::ObservedTarget,
};

/// One CPU's ring, and the events that write to it.
pub(super) struct SidebandRing {
    pub cpu: u32,
    pub ring: RecordRing,
    pub events: Vec<Box<dyn PerfEvent>>,
    pub attr: Attr,
    pub carries_switches: bool,
}

/// Opens `attr` on each CPU, with a ring. The flag in the error says whether an older kind of event
/// might work.
pub(super) fn open_feeds(
    kernel: &dyn Kernel,
    target: &ObservedTarget,
    attr: &Attr,
) -> Result<Vec<SidebandRing>, (bool, Failure)> {
    let page = kernel.system().page_size;
    let mut size =
        page.max(if access::lock_budget(kernel).is_some() { 64 << 10 } else { 256 << 10 });
    let failed = |(pid, error): (i32, std::io::Error)| {
        let unknown =
            matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOENT | libc::E2BIG));
        (
            unknown,
            access::open_failure(
                kernel,
                "the event that follows maps and threads",
                attr,
                pid,
                &error,
            ),
        )
    };
    let mut feeds = Vec::new();
    while let Some(&cpu) = target.cpus.get(feeds.len()) {
        let events = target.open_events(kernel, attr, cpu).map_err(failed)?;
        match events[0].map(size) {
            Ok(ring) => {
                for event in &events[1..] {
                    event.set_output(&*events[0]).map_err(|error| failed((0, error)))?;
                }
                feeds.push(SidebandRing {
                    cpu,
                    ring,
                    events,
                    attr: *attr,
                    carries_switches: attr.has(flag::CONTEXT_SWITCH),
                });
            }
            Err(_) if size > page => {
                size /= 2;
                feeds.clear();
            }
            Err(error) => return Err((false, access::map_failure(kernel, size, &error))),
        }
    }
    Ok(feeds)
}
