//! Dates points in a chunk by its calls of `mmap`, for libraries that take turns at one address.
//!
//! The agent records the time and the return address of each call. Trace shows the same calls as
//! exceptions, even without code. If both list the same calls in the same order, then the trace
//! between two calls ran between their times. A loader maps a library's data after its code, so some
//! call always separates the new code from its first use.

use std::ops::RangeInclusive;

use coretrail_decode::{Address, Context, Event, Resume};
use coretrail_format::records::MapCall;
use rustc_hash::FxHashSet;

use super::{
    extent::Extent,
    rescan::{Scan, is_user, without_code},
    spaces::conflicts,
};
use crate::flow::visitor::SYSTEM_CALL;

/// For each call in one source's trace, the stream offset of the first code after it, and its time.
#[derive(Default)]
pub(super) struct DatedCalls(Vec<(u64, u64)>);

impl DatedCalls {
    /// Finds none if no code was replaced, or if the trace and the records do not match.
    pub fn find(extent: &Extent<'_>) -> Self {
        let Extent { trace, source, window, .. } = extent;
        let Some(cpu) = source.cpu else { return Self::default() };
        let upto = |time| trace.map_calls.partition_point(|it| (it.cpu, it.time) <= (cpu, time));
        let calls = trace.map_calls.get(upto(*window.start())..upto(*window.end())).unwrap_or(&[]);
        let threads: FxHashSet<u32> = calls.iter().map(|call| call.tid).collect();
        if !threads.iter().any(|&tid| replaces_code(extent, tid)) {
            return Self::default();
        }
        // Trace need not name its threads.
        let site = |call: &MapCall| [Some(call.tid), None].map(|tid| (tid, Address(call.address)));
        let sites = calls.iter().flat_map(site).collect();
        let CallScan { found, offsets, .. } =
            without_code(extent, CallScan { sites, ..CallScan::default() });
        let is_same = |(found, call)| site(call).contains(found);
        if found.len() != calls.len() || !found.iter().zip(calls).all(is_same) {
            return Self::default();
        }
        // The chunk may end inside its last call.
        let offsets = offsets.into_iter().chain(std::iter::repeat(u64::MAX));
        Self(offsets.zip(calls.iter().map(|call| call.time)).collect())
    }

    /// Narrows the chunk's `window` to the times at which the code at `offset` can have run.
    pub fn narrow(&self, window: &RangeInclusive<u64>, offset: u64) -> RangeInclusive<u64> {
        let (before, after) = self.0.split_at(self.0.partition_point(|&(at, _)| at <= offset));
        let time = |call: Option<&(u64, u64)>| call.map(|&(_, time)| time);
        time(before.last()).unwrap_or(*window.start())
            ..=time(after.first()).unwrap_or(*window.end())
    }
}

/// Whether a process of this thread ID had different code at one address during the chunk.
fn replaces_code(Extent { input, window, .. }: &Extent<'_>, tid: u32) -> bool {
    let tasks = &input.tasks;
    tasks.holders(tid, window).iter().any(|&thread| {
        let [from, to] = [window.start(), window.end()].map(|&time| tasks.view(Some(thread), time));
        from != to
            && tasks.mappings(to).iter().any(|mapping| {
                let mut all = tasks.resolve_during(from, to, mapping.start);
                all.pop().is_some_and(|new| all.iter().any(|old| conflicts(input, old, &new)))
            })
    })
}

/// A thread ID, if the trace has one, and the return address of a system call.
type Site = (Option<u32>, Address);

#[derive(Default)]
struct CallScan {
    sites: FxHashSet<Site>,
    context: Context,
    /// The calls that the trace shows at those sites.
    found: Vec<Site>,
    /// The offset at which execution resumed after each of them.
    offsets: Vec<u64>,
}

impl Scan for CallScan {
    fn resume(&mut self, _: &Extent<'_>, resume: &Resume) {
        self.offsets.resize(self.found.len(), resume.offset);
    }

    fn event(&mut self, extent: &Extent<'_>, event: Event) {
        let Self { sites, context, found, .. } = self;
        match event {
            Event::Context(new) => *context = new,
            Event::Exception { number: SYSTEM_CALL, return_address: Some(address) } => {
                let site = (extent.tid(context), address);
                found.extend((is_user(context) && sites.contains(&site)).then_some(site));
            }
            _ => {}
        }
    }
}
