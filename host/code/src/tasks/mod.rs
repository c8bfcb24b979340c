//! Threads, processes and their mappings, through time.
//!
//! `exec` starts a new process and a new [`Thread`], as does the reuse of an ID, so that an
//! address is never looked up in the wrong program.

mod address_space;
mod build;
mod schedule;
mod switches;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use coretrail_decode::Address;
use coretrail_format::records::{Comm, KERNEL_PID, Map, Sideband};
use rustc_hash::FxHashMap;

use address_space::AddressSpace;
pub use address_space::Mapping;
pub use schedule::{Schedule, TimeSlice};
pub use switches::Switches;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessId(u32);

#[derive(Clone, Debug)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    /// Its last name; empty if it never had one.
    pub name: String,
    pub process: ProcessId,
    pub since: u64,
    pub exited: Option<u64>,
    /// Whether it began by `exec`, and so at its program's entry point.
    pub by_exec: bool,
}

#[derive(Debug, Default)]
struct Process {
    own: AddressSpace,
    /// Whose mappings it inherited, and when.
    parent: Option<(ProcessId, u64)>,
    /// When a mapping replaced a different one.
    remaps: Vec<u64>,
    /// Its threads, other than the leader.
    followers: Vec<ThreadId>,
}

/// A process's mappings between two remappings. Equal views resolve every address alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MappingView {
    process: Option<ProcessId>,
    /// The last moment before the next remapping.
    time: u64,
}

#[derive(Debug, Default)]
pub struct Tasks {
    threads: Vec<Thread>,
    processes: Vec<Process>,
    kernel: Process,
    /// Each ID's holders, oldest first.
    by_tid: FxHashMap<u32, Vec<ThreadId>>,
    /// Each ID's latest holder.
    by_pid: FxHashMap<u32, ProcessId>,
    /// When a thread ID passed to a new [`Thread`], in order.
    handovers: Vec<u64>,
    pub schedule: Schedule,
}

impl Tasks {
    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }

    pub fn threads(&self) -> impl Iterator<Item = (ThreadId, &Thread)> {
        (0..).map(ThreadId).zip(&self.threads)
    }

    /// The holder of `tid` at `time`, or its first holder if it had none yet.
    pub fn thread_at(&self, tid: u32, time: u64) -> Option<ThreadId> {
        self.holders(tid, &(time..=time)).first().copied()
    }

    /// The threads that held `tid` during `window`, oldest first.
    pub fn holders(&self, tid: u32, window: &RangeInclusive<u64>) -> &[ThreadId] {
        let Some(all) = self.by_tid.get(&tid) else { return &[] };
        let at = |time| all.partition_point(|&id| self.thread(id).since <= time).max(1) - 1;
        all.get(at(*window.start())..=at(*window.end())).unwrap_or_default()
    }

    /// Whether any thread ID had more than one holder during `window`.
    pub fn has_handover(&self, window: &RangeInclusive<u64>) -> bool {
        let first = self.handovers.partition_point(|time| time <= window.start());
        self.handovers.get(first).is_some_and(|time| time <= window.end())
    }

    /// What `thread` sees at `time`. Without a thread, only the kernel is visible.
    pub fn view(&self, thread: Option<ThreadId>, time: u64) -> MappingView {
        let process = thread.map(|id| self.thread(id).process);
        let next_remap = |process: &Process| {
            process.remaps.get(process.remaps.partition_point(|&at| at <= time)).copied()
        };
        let own = process.and_then(|id| next_remap(self.process(id)));
        let next = own.into_iter().chain(next_remap(&self.kernel)).min();
        MappingView { process, time: next.map_or(u64::MAX, |next| next - 1) }
    }

    /// The mapping that holds `address`, clipped to where no other covers it.
    pub fn resolve(&self, view: MappingView, address: Address) -> Option<Mapping> {
        self.resolve_during(view, view, address).pop()
    }

    /// Every mapping that held `address` from one view of a process to a later one, oldest first.
    pub fn resolve_during(
        &self,
        from: MappingView,
        to: MappingView,
        address: Address,
    ) -> Vec<Mapping> {
        // The kernel's map can claim every address, so it is clipped to the process's hole too.
        let (mut low, mut high) = (0, u64::MAX);
        let mut search = |first: &Process| {
            let mut process = first;
            let (mut from, mut to) = (from.time, to.time);
            let mut found = Vec::new();
            loop {
                let (start, end, history) = process.own.history(address);
                (low, high) = (low.max(start.0), high.min(end.0));
                let made_by = |time| history.partition_point(|&(since, _)| since <= time);
                let (before, during) = (made_by(from), made_by(to));
                found.extend(history[before.max(1) - 1..during].iter().rev().map(|(_, map)| *map));
                let Some((parent, forked)) = process.parent.filter(|_| before == 0) else { break };
                (process, from, to) = (self.process(parent), forked, forked);
            }
            let clipped = found.iter().rev().map(|map| map.clipped(Address(low), Address(high)));
            clipped.collect::<Vec<_>>()
        };
        let own = to.process.map(|id| search(self.process(id)));
        own.filter(|found| !found.is_empty()).unwrap_or_else(|| search(&self.kernel))
    }

    /// The user mappings of a view, in address order.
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

    /// The mappings that a process made itself, each with its time; some more than once.
    pub fn own_mappings(&self, process: ProcessId) -> impl Iterator<Item = &(u64, Mapping)> {
        self.process(process).own.all()
    }

    pub fn kernel_mappings(&self) -> impl Iterator<Item = Mapping> {
        self.kernel.own.mappings(u64::MAX)
    }

    /// The threads that had not exited by `time` and their latest mappings, as records of time 0.
    /// A live view starts afresh from them, so that its memory does not grow.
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

    fn process(&self, id: ProcessId) -> &Process {
        &self.processes[id.0 as usize]
    }
}
