//! Builds [`Tasks`] by replaying side-band records in time order.

use coretrail_decode::{Address, FileOffset, ImageId};
use coretrail_format::records::{Comm, Fork, KERNEL_PID, Map, Sideband, Switch, ThreadExit};

use super::{Mapping, ProcessHistory, ProcessId, Switches, Tasks, Thread, ThreadId};

enum SidebandChange<'a> {
    Fork(&'a Fork),
    Comm(&'a Comm),
    Map(&'a Map),
    Switch(&'a Switch),
    Exit(&'a ThreadExit),
}

impl Tasks {
    /// Builds the tasks from records in any order. Their `image` fields must be [`ImageId`]s.
    pub fn new(sideband: &Sideband) -> Self {
        let mut tasks = Self::default();
        tasks.extend(sideband, Switches::default());
        tasks
    }

    /// Adds records that are later than those already added.
    pub fn extend(&mut self, sideband: &Sideband, mut switches: Switches) {
        switches.extend(&sideband.switches);
        // The sort is stable, so records with the same time are applied in the order listed here.
        let mut changes: Vec<(u64, SidebandChange<'_>)> = Vec::new();
        changes.extend(sideband.forks.iter().map(|fork| (fork.time, SidebandChange::Fork(fork))));
        changes.extend(sideband.comms.iter().map(|comm| (comm.time, SidebandChange::Comm(comm))));
        changes.extend(sideband.maps.iter().map(|map| (map.time, SidebandChange::Map(map))));
        changes.extend(
            switches.firsts().into_iter().map(|first| (first.time, SidebandChange::Switch(first))),
        );
        changes.extend(sideband.exits.iter().map(|exit| (exit.time, SidebandChange::Exit(exit))));
        changes.sort_by_key(|&(time, _)| time);
        for (_, change) in changes {
            match change {
                SidebandChange::Fork(fork) => self.fork(fork),
                SidebandChange::Comm(comm) => self.comm(comm),
                SidebandChange::Map(map) => self.map(map),
                SidebandChange::Switch(first) => _ = self.ensure_thread(first.pid, first.tid),
                SidebandChange::Exit(&ThreadExit { time, pid, tid }) => {
                    let id = self.ensure_thread(pid, tid);
                    self.threads[id.0 as usize].exited = Some(time);
                }
            }
        }
        self.schedule.extend(switches, &sideband.exits);
        self.waits.forget_index();
    }

    /// Returns the latest thread with this `tid`. If no record has announced one, it creates one
    /// without a name.
    pub fn ensure_thread(&mut self, pid: u32, tid: u32) -> ThreadId {
        self.latest_thread(tid).unwrap_or_else(|| {
            let process = self.ensure_process(pid);
            self.start_thread(pid, tid, process, 0, String::new())
        })
    }

    fn latest_thread(&self, tid: u32) -> Option<ThreadId> {
        self.by_tid.get(&tid)?.last().copied()
    }

    fn ensure_process(&mut self, pid: u32) -> ProcessId {
        self.by_pid.get(&pid).copied().unwrap_or_else(|| self.start_process(pid, None))
    }

    fn start_process(&mut self, pid: u32, parent: Option<(ProcessId, u64)>) -> ProcessId {
        let id = ProcessId(self.processes.len() as u32);
        self.processes.push(ProcessHistory { parent, ..ProcessHistory::default() });
        self.by_pid.insert(pid, id);
        id
    }

    fn start_thread(
        &mut self,
        pid: u32,
        tid: u32,
        process: ProcessId,
        since: u64,
        name: String,
    ) -> ThreadId {
        let id = ThreadId(self.threads.len() as u32);
        // The kernel's idle threads have ID 0, and no record ever names them.
        let name = if pid == 0 && tid == 0 && name.is_empty() { "swapper".into() } else { name };
        self.threads.push(Thread { pid, tid, name, process, since, exited: None, by_exec: false });
        if tid != pid {
            self.processes[process.0 as usize].followers.push(id);
        }
        self.hand_over(tid, id, since);
        id
    }

    fn hand_over(&mut self, tid: u32, to: ThreadId, time: u64) {
        let holders = self.by_tid.entry(tid).or_default();
        if !holders.is_empty() {
            self.handovers.push(time);
        }
        holders.push(to);
    }

    fn exec(&mut self, pid: u32, tid: u32, time: u64) -> ThreadId {
        let old = self.by_pid.get(&pid).map(|old| &mut self.processes[old.0 as usize].followers);
        let followers = old.map(std::mem::take).unwrap_or_default();
        let process = self.start_process(pid, None);
        let id = self.start_thread(pid, tid, process, time, String::new());
        // A thread that is still alive at this point is the one that called `exec`. It takes over
        // the leader's ID, but CONTEXTIDR keeps its old ID until the next context switch.
        for follower in followers {
            let Thread { tid: own, exited, .. } = *self.thread(follower);
            if exited.is_none() && self.latest_thread(own) == Some(follower) {
                self.threads[follower.0 as usize].exited = Some(time);
                self.hand_over(own, id, time);
            }
        }
        id
    }

    fn fork(&mut self, &Fork { time, pid, tid, parent_pid, parent_tid }: &Fork) {
        let name = self.latest_thread(parent_tid).map(|parent| self.thread(parent).name.clone());
        let process = if pid == parent_pid || pid != tid {
            self.ensure_process(pid)
        } else {
            let parent = self.ensure_process(parent_pid);
            // Skipping ancestors that mapped nothing keeps lookups short in long chains of forks.
            let inherited = match self.process(parent) {
                ProcessHistory { own, parent: grandparent, .. } if own.is_empty() => *grandparent,
                _ => Some((parent, time)),
            };
            self.start_process(pid, inherited)
        };
        self.start_thread(pid, tid, process, time, name.unwrap_or_default());
    }

    fn comm(&mut self, &Comm { time, pid, tid, ref name, exec }: &Comm) {
        let id = if exec { self.exec(pid, tid, time) } else { self.ensure_thread(pid, tid) };
        let thread = &mut self.threads[id.0 as usize];
        thread.name.clone_from(name);
        thread.by_exec |= exec;
    }

    fn map(&mut self, map: &Map) {
        let mapping = Mapping {
            start: Address(map.start),
            end: Address(map.start.saturating_add(map.len)),
            image: ImageId(map.image),
            file_offset: FileOffset(map.file_offset),
        };
        let process = if map.pid == KERNEL_PID {
            &mut self.kernel
        } else {
            let thread = self.ensure_thread(map.pid, map.pid);
            let id = self.ensure_process(map.pid);
            let by_exec = self.thread(thread).by_exec;
            let process = &mut self.processes[id.0 as usize];
            // Since Linux 6.10, `exec` maps a static PIE twice: once to find room, and again to
            // align it. The first mapping is forgotten.
            if by_exec && process.own.holds_only_a_copy_of(&mapping) {
                process.own = Default::default();
            }
            process
        };
        // A child's mapping may cover one that it inherited from its parent.
        let replaced = process.own.map(map.time, mapping) || process.parent.is_some();
        if replaced && map.time > process.remaps.last().copied().unwrap_or(0) {
            process.remaps.push(map.time);
        }
    }
}
