//! Threads, processes and their mappings, and how they changed over time.
//!
//! `exec` starts a new process and a new [`Thread`], and so does the reuse of an ID. An address is
//! therefore never looked up in the wrong program.

mod address_space;
mod build;
mod schedule;
mod switches;
#[cfg(test)]
mod tests;
mod waits;

use std::ops::RangeInclusive;

use coretrail_decode::Address;
use coretrail_format::records::{Comm, KERNEL_PID, Map, Sideband};
use rustc_hash::FxHashMap;

use address_space::AddressSpace;
pub use address_space::Mapping;
pub use schedule::{Schedule, TimeSlice};
pub use switches::Switches;
use waits::Waits;
pub use waits::{Wait, WaitKind};

/// Identifies a [`Thread`] within its [`Tasks`]. It is an index, not the kernel's thread ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(pub u32);

/// Identifies a process within its [`Tasks`]. It is an index, not the kernel's process ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessId(u32);

/// One thread, for as long as it runs one program.
#[derive(Clone, Debug)]
pub struct Thread {
    /// The kernel's ID of its process.
    pub pid: u32,
    /// The kernel's ID of the thread.
    pub tid: u32,
    /// The last name that it had, which is empty if no record gives one.
    pub name: String,
    /// The process whose address space it uses.
    pub process: ProcessId,
    /// When it began, or 0 if no record says.
    pub since: u64,
    /// When it ended, if that was during the recording.
    pub exited: Option<u64>,
    /// Whether it began with `exec`, and so at its program's entry point.
    pub by_exec: bool,
}

#[derive(Debug, Default)]
struct ProcessHistory {
    own: AddressSpace,
    /// The process whose mappings it inherited, and the time of the fork.
    parent: Option<(ProcessId, u64)>,
    /// The times at which a mapping replaced a different one.
    remaps: Vec<u64>,
    /// Its threads, other than the thread-group leader.
    followers: Vec<ThreadId>,
}

/// Identifies the mappings of a process during a period in which none was replaced. Equal views
/// resolve every address in the same way, so a view can be the key of a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MappingView {
    process: Option<ProcessId>,
    /// The last moment before the next mapping is replaced.
    time: u64,
}

impl MappingView {
    /// Returns the last time at which the process still has these mappings.
    pub fn last_time(self) -> u64 {
        self.time
    }
}

/// All threads and processes of one recording.
#[derive(Debug, Default)]
pub struct Tasks {
    threads: Vec<Thread>,
    processes: Vec<ProcessHistory>,
    kernel: ProcessHistory,
    /// The threads that have had each kernel thread ID, oldest first.
    by_tid: FxHashMap<u32, Vec<ThreadId>>,
    /// The latest process that had each kernel process ID.
    by_pid: FxHashMap<u32, ProcessId>,
    /// The times at which a kernel thread ID passed to a new [`Thread`], in order.
    handovers: Vec<u64>,
    /// Which thread ran on which CPU at what time.
    pub schedule: Schedule,
    waits: Waits,
}

impl Tasks {
    /// Returns the thread with this ID, which must come from these tasks.
    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }

    /// Lists all threads, in the order in which they became known.
    pub fn threads(&self) -> impl Iterator<Item = (ThreadId, &Thread)> {
        (0..).map(ThreadId).zip(&self.threads)
    }

    /// Returns the thread that had `tid` at `time`. If none had it yet, it returns the first that
    /// did.
    pub fn thread_at(&self, tid: u32, time: u64) -> Option<ThreadId> {
        self.holders(tid, &(time..=time)).first().copied()
    }

    /// Returns the threads that had `tid` during `window`, oldest first.
    pub fn holders(&self, tid: u32, window: &RangeInclusive<u64>) -> &[ThreadId] {
        let Some(all) = self.by_tid.get(&tid) else { return &[] };
        let at = |time| all.partition_point(|&id| self.thread(id).since <= time).max(1) - 1;
        all.get(at(*window.start())..=at(*window.end())).unwrap_or_default()
    }

    /// Returns whether any kernel thread ID passed from one thread to another during `window`.
    pub fn has_handover(&self, window: &RangeInclusive<u64>) -> bool {
        let first = self.handovers.partition_point(|time| time <= window.start());
        self.handovers.get(first).is_some_and(|time| time <= window.end())
    }

    /// Returns the mappings that `thread` sees at `time`. Without a thread, only the kernel's
    /// mappings are visible.
    pub fn view(&self, thread: Option<ThreadId>, time: u64) -> MappingView {
        let process = thread.map(|id| self.thread(id).process);
        let next_remap = |process: &ProcessHistory| {
            process.remaps.get(process.remaps.partition_point(|&at| at <= time)).copied()
        };
        let own = process.and_then(|id| next_remap(self.process(id)));
        let next = own.into_iter().chain(next_remap(&self.kernel)).min();
        MappingView { process, time: next.map_or(u64::MAX, |next| next - 1) }
    }

    /// Returns the mapping that contains `address`, cut down to the part that no other mapping
    /// covers.
    pub fn resolve(&self, view: MappingView, address: Address) -> Option<Mapping> {
        self.resolve_during(view, view, address).pop()
    }

    /// Returns every mapping that contained `address` between two views of one process, oldest
    /// first.
    pub fn resolve_during(
        &self,
        from: MappingView,
        to: MappingView,
        address: Address,
    ) -> Vec<Mapping> {
        // The kernel's mapping can claim every address. It is therefore also cut down to the gap
        // between the process's own mappings.
        let (mut low, mut high) = (0, u64::MAX);
        let mut search = |first: &ProcessHistory| {
            let mut process = first;
            let (mut from, mut to) = (from.time, to.time);
            let mut found = Vec::new();
            loop {
                let (start, end, history) = process.own.history(address);
                (low, high) = (low.max(start.0), high.min(end.0));
                let made_by = |time| history.partition_point(|&(since, _)| since <= time);
                let before = made_by(from);
                let during = made_by(to);
                found.extend(history[before.max(1) - 1..during].iter().rev().map(|(_, map)| *map));
                let Some((parent, forked)) = process.parent.filter(|_| before == 0) else { break };
                process = self.process(parent);
                from = forked;
                to = forked;
            }
            let clipped = found.iter().rev().map(|map| map.clipped(Address(low), Address(high)));
            clipped.collect::<Vec<_>>()
        };
        let own = to.process.map(|id| search(self.process(id)));
        own.filter(|found| !found.is_empty()).unwrap_or_else(|| search(&self.kernel))
    }

    /// Returns the user-space mappings of a view, in address order.
    pub fn mappings(&self, view: MappingView) -> Vec<Mapping> {
        let mut line = Vec::new();
        let mut next = view.process.map(|id| (id, view.time));
        while let Some((id, time)) = next {
            line.push((id, time));
            next = self.process(id).parent;
        }
        let mut merged = AddressSpace::default();
        for &(id, time) in line.iter().rev() {
            for mapping in self.process(id).own.mappings(time) {
                merged.map(0, mapping);
            }
        }
        merged.mappings(0).collect()
    }

    /// Lists the mappings that a process made itself, each with its time. A mapping may be listed
    /// more than once.
    pub fn own_mappings(&self, process: ProcessId) -> impl Iterator<Item = &(u64, Mapping)> {
        self.process(process).own.all()
    }

    /// Lists the latest mappings of the kernel and its modules, in address order.
    pub fn kernel_mappings(&self) -> impl Iterator<Item = Mapping> {
        self.kernel.own.mappings(u64::MAX)
    }

    /// Returns the threads that had not exited by `time`, and their latest mappings, as records
    /// with time 0. A live view rebuilds its tasks from these, so that its memory use does not
    /// grow.
    pub fn survivors(&self, time: u64) -> Sideband {
        let record = |pid, mapping: Mapping| Map {
            time: 0,
            pid,
            start: mapping.start.0,
            len: mapping.end.0 - mapping.start.0,
            file_offset: mapping.file_offset.0,
            image: mapping.image.0,
        };
        let mut live = Sideband::default();
        live.maps.extend(self.kernel_mappings().map(|mapping| record(KERNEL_PID, mapping)));
        let mut mapped = rustc_hash::FxHashSet::default();
        let latest = self.by_tid.iter().filter_map(|(&tid, holders)| Some((tid, *holders.last()?)));
        for (_, id) in latest.filter(|&(tid, id)| self.thread(id).tid == tid) {
            let Thread { pid, tid, ref name, exited, .. } = *self.thread(id);
            match exited {
                Some(exit) if exit <= time => continue,
                Some(time) => {
                    live.exits.push(coretrail_format::records::ThreadExit { time, pid, tid })
                }
                None => {}
            }
            live.comms.push(Comm { time: 0, pid, tid, name: name.clone(), exec: false });
            if mapped.insert(pid) {
                let mappings = self.mappings(self.view(Some(id), u64::MAX));
                live.maps.extend(mappings.into_iter().map(|mapping| record(pid, mapping)));
            }
        }
        live
    }

    fn process(&self, id: ProcessId) -> &ProcessHistory {
        &self.processes[id.0 as usize]
    }
}
