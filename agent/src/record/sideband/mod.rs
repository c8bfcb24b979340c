//! Side-band: the maps, threads and switches that give trace and samples their meaning.

mod activity;
mod crashes;
mod existing;
mod feeds;
mod memory_changes;
mod rings;
mod waits;

use std::os::fd::RawFd;

use coretrail_format::{
    Failure, Finding, FindingCode,
    records::{self, Comm, Fork, Switch, ThreadExit},
};
use coretrail_protocol::options::record::RecordOptions;

pub use activity::{Activity, Transition, Transitions};

use crashes::CrashWatch;
use feeds::{SidebandRing, open_feeds};
use memory_changes::{MemoryChange, MemoryWatch};
use waits::WaitWatch;

use super::{images::ImageEmbedder, maps::ExecMapping, time::MILLISECOND};
use crate::{
    counters::AddressHits,
    device::tracefs,
    kernel::{
        Attr, FieldReader, Kernel, PerfEvent, RawRecord,
        abi::{flag, kind, misc, read_format, record, sample, software},
    },
    link::Link,
    workload::{Feed, ObservedTarget, TargetScope, Task},
};

/// A batch is sent once it has this many records.
const BATCH: usize = 4096;
/// A snapshot keeps between this many switches and twice as many.
const SNAPSHOT_SWITCHES: usize = 32 << 10;
/// A new mapping wakes the agent, so that it opens the file before the file can be deleted. This is
/// the shortest time between two such wake-ups.
const QUIET: u64 = 5 * MILLISECOND;

pub struct SidebandRecorder<'a> {
    feeds: Vec<SidebandRing>,
    pub activity: Activity,
    pub images: ImageEmbedder<'a>,
    kernel: &'a dyn Kernel,
    link: &'a Link,
    batch: records::Sideband,
    /// Maps whose files are still to be opened, which is too slow to do while a sink waits.
    mappings: Vec<ExecMapping>,
    memory: MemoryWatch,
    /// These are examined after `mappings`, which say where the code is.
    memory_changes: Vec<MemoryChange>,
    waits: WaitWatch,
    crashes: CrashWatch,
    cpu_wide: bool,
    /// Whether records end with the thread and the time.
    stamped: bool,
    /// Whether they tell `exec` from a change of name, and give each file's inode.
    modern: bool,
    snapshot: bool,
    quiet_until: u64,
}

/// The flags to give up for older kernels, newest first. The 0 stands for the dummy event.
const FALLBACKS: [u64; 3] = [flag::MMAP2 | flag::COMM_EXEC, 0, flag::SAMPLE_ID_ALL];

impl<'a> SidebandRecorder<'a> {
    pub fn open(
        kernel: &'a dyn Kernel,
        link: &'a Link,
        target: &ObservedTarget,
        options: &RecordOptions,
    ) -> Result<Self, Failure> {
        let mut attr = Attr {
            kind: kind::SOFTWARE,
            config: software::DUMMY,
            sample_type: sample::TID | sample::TIME,
            read_format: read_format::TIME_ENABLED,
            flags: flag::SAMPLE_ID_ALL | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV | flag::WATERMARK,
            ..Attr::default()
        };
        target.configure(&mut attr);
        let mut switches = Attr { flags: attr.flags | flag::CONTEXT_SWITCH, ..attr };
        attr.flags |= flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK;
        attr.wakeup_events = 1;
        let mut fallbacks = FALLBACKS.iter();
        let mut feeds = loop {
            match (open_feeds(kernel, target, &attr), fallbacks.next()) {
                (Ok(feeds), _) => break feeds,
                // On kernels without the dummy event, a clock that never samples does the same job.
                (Err((true, _)), Some(0)) => attr.config = software::CPU_CLOCK,
                (Err((true, _)), Some(&newer)) => attr.set(newer, false),
                (Err((_, failure)), _) => return Err(failure),
            }
        };
        switches.set(flag::WATERMARK, false);
        let wants_switches = options.trace.etm || options.off_cpu || options.sampling.uses_spe();
        let switch_feeds = match wants_switches.then(|| open_feeds(kernel, target, &switches)) {
            Some(Err((false, failure))) => return Err(failure),
            Some(Err(_)) if options.off_cpu => {
                let cause = "--off-cpu needs records of context switches, which this kernel lacks";
                return Err(Failure::new(cause, "use Linux 4.3 or later, or drop --off-cpu"));
            }
            feeds => feeds.and_then(Result::ok).unwrap_or_default(),
        };
        let cpu_wide = target.scope == TargetScope::Cpus;
        let activity = Activity::new(target, !switch_feeds.is_empty(), cpu_wide);
        let waits = WaitWatch::new(kernel, !switch_feeds.is_empty());
        feeds.extend(switch_feeds);
        Ok(Self {
            feeds,
            activity,
            images: ImageEmbedder::new(kernel, link, options),
            kernel,
            link,
            batch: records::Sideband::default(),
            mappings: Vec::new(),
            memory: match options.trace.etm && !cpu_wide {
                true => MemoryWatch::open(kernel, target),
                false => MemoryWatch::default(),
            },
            memory_changes: Vec::new(),
            waits,
            crashes: CrashWatch::default(),
            cpu_wide,
            stamped: attr.has(flag::SAMPLE_ID_ALL),
            modern: attr.has(flag::MMAP2),
            snapshot: options.trace.snapshot,
            quiet_until: 0,
        })
    }

    /// Also notes why threads wait or crash, where a report can use that and the kernel allows it.
    pub fn watch_causes(&mut self, target: &ObservedTarget, options: &RecordOptions) {
        let trace = &options.trace;
        if trace.timestamps || options.off_cpu {
            self.waits.watch_wakeups(self.kernel, target);
        }
        // Any such recording may end in a hang. The code does not always show the number of the
        // call, because glibc 2.41 passes it to a routine that all blocking calls share.
        let reports_ending = trace.etm && target.scope != TargetScope::Cpus && !options.live;
        if reports_ending || trace.timestamps || trace.snapshot {
            self.waits.watch_system_calls(self.kernel, target);
        }
        if reports_ending {
            self.crashes = CrashWatch::open(self.kernel, target).unwrap_or_default();
        }
    }

    fn switch_optional_rings(&self, on: bool) {
        self.memory.switch(on);
        self.waits.switch(on);
        self.crashes.switch(on);
    }

    /// Also notes when each thread begins to exit, if the kernel lets us. No switch says so.
    pub fn watch_exits(&mut self, target: &ObservedTarget) {
        let ids = |system, names: &[&str]| -> Option<Vec<u64>> {
            names.iter().map(|name| tracefs::tracepoint(self.kernel, system, name)).collect()
        };
        // Some stable kernels reach the scheduler's only after the thread's events are gone.
        let ids = ids("syscalls", &["sys_enter_exit", "sys_enter_exit_group"])
            .or_else(|| ids("sched", &["sched_process_exit"]));
        let Some(ids) = ids.filter(|_| !self.cpu_wide) else { return };
        let mut attr = Attr {
            kind: kind::TRACEPOINT,
            sample_period: 1,
            sample_type: sample::TID | sample::TIME,
            flags: flag::SAMPLE_ID_ALL,
            ..Attr::default()
        };
        target.configure(&mut attr);
        let open = |feed: &SidebandRing| {
            let mut events = Vec::new();
            for &config in &ids {
                let attr = Attr { config, ..attr };
                events.extend(target.open_events(self.kernel, &attr, feed.cpu).ok()?);
            }
            events.iter().all(|event| event.set_output(&*feed.events[0]).is_ok()).then_some(events)
        };
        // Open either all of them or none, so that enough descriptors are left for the images.
        let opened: Option<Vec<_>> =
            self.feeds.iter().filter(|feed| feed.carries_switches).map(open).collect();
        let feeds = self.feeds.iter_mut().filter(|feed| feed.carries_switches);
        feeds.zip(opened.unwrap_or_default()).for_each(|(feed, events)| feed.events.extend(events));
    }

    /// Begins to listen, and then reads what exists already, so that nothing falls in between.
    pub fn start(&mut self, target: &ObservedTarget) {
        let kernel = self.kernel;
        if self.cpu_wide && target.scope != TargetScope::Cpus {
            self.activity = Activity::new(target, false, true);
        }
        if !self.modern {
            let times = if self.stamped { "" } else { ", nor when (sample_id_all)" };
            let message = format!(
                "the kernel does not say which process ran exec (mmap2, comm_exec){times}: \
                 addresses around an exec may be given to the wrong program"
            );
            self.link.send(
                &Finding::new(FindingCode::FeatureDropped, message, "use Linux 3.16 or later"),
                &[],
            );
        }
        if let Some(workload) = &target.workload {
            self.images.keep_open(workload.program());
        }
        if !self.cpu_wide && target.enables_on_exec() {
            return;
        }
        self.feeds.iter().flat_map(|feed| &feed.events).for_each(|event| drop(event.enable()));
        self.switch_optional_rings(true);
        let pids = match self.cpu_wide {
            true => kernel.list("/proc").iter().filter_map(|name| name.parse().ok()).collect(),
            false => self.activity.processes(),
        };
        self.describe(target, pids);
    }

    /// Lists each ring with what is needed to add events to it.
    pub fn feeds(&mut self) -> impl Iterator<Item = Feed<'_>> {
        self.feeds.iter_mut().map(|feed| Feed {
            cpu: feed.cpu,
            attr: feed.attr,
            events: &mut feed.events,
        })
    }

    /// Adds a map that lets the host tell the kernel addresses in samples from user addresses.
    pub fn add_kernel_map(&mut self) {
        self.batch.maps.push(self.images.kernel_map());
    }

    /// Adds what to wait for, and returns when to come back at the latest.
    pub fn add_fds(&self, now: u64, fds: &mut Vec<RawFd>) -> u64 {
        let quiet = now < self.quiet_until;
        let awake = self.feeds.iter().filter(|feed| feed.carries_switches || !quiet);
        fds.extend(awake.map(|feed| feed.events[0].fd()));
        fds.extend(self.memory.fds().chain(self.waits.fds()));
        if quiet { self.quiet_until } else { u64::MAX }
    }

    pub fn event_on(&self, cpu: u32) -> Option<&dyn PerfEvent> {
        self.feeds.iter().find(|feed| feed.cpu == cpu).map(|feed| &*feed.events[0])
    }

    pub fn drain(&mut self) {
        self.memory.drain(&mut self.memory_changes);
        self.waits.drain();
        self.crashes.drain(self.link);
        let mut feeds = std::mem::take(&mut self.feeds);
        let forks = self.batch.forks.len();
        for feed in &mut feeds {
            feed.ring.drain(&mut |raw| self.take(feed.cpu, raw));
        }
        self.feeds = feeds;
        // A parent's birth may be in another ring than its child's.
        let born = &mut self.batch.forks[forks..];
        for sorted in 1..born.len() {
            let at = born[..sorted].partition_point(|fork| fork.time <= born[sorted].time);
            born[at..=sorted].rotate_right(1);
        }
        for fork in &*born {
            self.activity.birth(Task { pid: fork.pid, tid: fork.tid }, fork.parent_pid);
        }
        self.activity.settle();
        if self.mappings.len() + self.memory_changes.len() >= BATCH {
            self.open_mappings();
        }
        let records::Sideband { maps, forks, comms, exits, switches, .. } = &mut self.batch;
        if self.snapshot && switches.len() > 2 * SNAPSHOT_SWITCHES {
            switches.drain(..switches.len() - SNAPSHOT_SWITCHES);
            self.waits.forget_before(switches.iter().map(|it| it.time).min().unwrap_or(0));
        }
        let switches = if self.snapshot { 0 } else { switches.len() + self.waits.backlog() };
        let others = maps.len() + forks.len() + comms.len() + exits.len() + self.memory.backlog();
        if others + switches >= BATCH {
            self.flush();
        }
    }

    fn take(&mut self, cpu: u32, raw: RawRecord<'_>) {
        let mut stamp = FieldReader(&raw.body[raw.body.len().saturating_sub(16)..]);
        let (own_pid, own_tid) = (stamp.u32(), stamp.u32());
        let time = if self.stamped { stamp.u64() } else { 0 };
        let mut fields = FieldReader(raw.body);
        match raw.kind {
            record::MMAP | record::MMAP2 => {
                let mapping = ExecMapping::from_record(raw, time);
                self.mappings.push(mapping);
                self.quiet_until = time + QUIET;
            }
            record::COMM => {
                let pid = fields.u32();
                let tid = fields.u32();
                let exec = raw.misc & misc::COMM_EXEC != 0;
                self.batch.comms.push(Comm { time, pid, tid, name: fields.text(), exec });
                // Events that start at `exec` have seen no switch to the thread.
                if exec && !self.activity.ran(cpu, 0) {
                    self.batch.switches.push(Switch { time, cpu, pid, tid, out: false });
                    self.activity.remember(cpu, time, Transition::In);
                }
                self.activity.switch(cpu, time, true);
            }
            record::FORK | record::EXIT => {
                let (pid, parent_pid) = (fields.u32(), fields.u32());
                let (tid, parent_tid, time) = (fields.u32(), fields.u32(), fields.u64());
                if raw.kind == record::FORK {
                    self.batch.forks.push(Fork { time, pid, tid, parent_pid, parent_tid });
                } else {
                    self.batch.exits.push(ThreadExit { time, pid, tid });
                    self.activity.exit(cpu, time, tid);
                }
                self.quiet_until = time + QUIET;
            }
            record::SWITCH | record::SWITCH_CPU_WIDE => {
                let out = raw.misc & misc::SWITCH_OUT != 0;
                self.batch.switches.push(Switch { time, cpu, pid: own_pid, tid: own_tid, out });
                if out && raw.misc & misc::SWITCH_OUT_PREEMPT != 0 {
                    self.waits.note_preemption(time, cpu);
                }
                self.activity.switch(cpu, time, !out);
                self.activity.remember(
                    cpu,
                    time,
                    if out { Transition::Out } else { Transition::In },
                );
            }
            record::SAMPLE => self.activity.remember(cpu, time, Transition::Exiting),
            record::LOST => {
                let (_id, count) = (fields.u64(), fields.u64());
                self.batch.lost += count;
                self.activity.records_lost(cpu, time);
            }
            _ => {}
        }
    }

    pub fn flush(&mut self) {
        let kept =
            if self.snapshot { std::mem::take(&mut self.batch.switches) } else { Vec::new() };
        let next = records::Sideband { switches: kept, ..Default::default() };
        let batch = std::mem::replace(&mut self.batch, next);
        if batch != records::Sideband::default() {
            self.link.send(&batch, &[]);
        }
        self.memory.flush(self.link);
        if !self.snapshot {
            self.waits.flush(self.link);
        }
    }

    /// Embeds code for up to `spare` nanoseconds, and returns when there is more to do.
    pub fn embed(&mut self, spare: u64) -> u64 {
        self.open_mappings();
        self.images.work(spare, &mut self.batch.maps)
    }

    /// Whether [`embed`](Self::embed) has work that cannot wait.
    pub fn is_busy(&self, now: u64) -> bool {
        !self.mappings.is_empty() || self.images.is_due(now)
    }

    fn open_mappings(&mut self) {
        for mapping in self.mappings.drain(..) {
            self.batch.maps.push(self.images.map(&mapping));
        }
        for change in self.memory_changes.drain(..) {
            match change {
                MemoryChange::Writable(mapping) => self.images.changes.note_writable(&mapping),
                MemoryChange::Moved(addresses) => self.images.changes.note_move(&addresses),
            }
        }
    }

    /// Stops listening, and takes a last look at generated code while its process may still live.
    pub fn stop(&mut self) {
        self.feeds.iter().flat_map(|feed| &feed.events).for_each(|event| drop(event.disable()));
        self.switch_optional_rings(false);
        self.waits.stop(self.kernel.now());
        self.drain();
        self.crashes.finish(self.link);
        self.open_mappings();
        self.images.last_look(&mut self.batch.maps);
    }

    /// Sends the rest. With `hits`, that is only the code which samples may refer to.
    pub fn finish(mut self, hits: Option<&AddressHits>) {
        self.snapshot = false;
        self.flush();
        hits.inspect(|hits| self.images.keep_only(hits));
        self.images.finish(&mut self.batch.maps);
        self.flush();
    }
}
