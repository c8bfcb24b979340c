//! The periods during which a thread had no CPU, and what the recording says about their causes.

use std::{ops::Range, sync::OnceLock};

use coretrail_format::records::{Preemption, SystemCall, WaitCauses, Wakeup};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Tasks;

/// Why a thread left its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// It had to wait for something, such as a lock, a timer or a disk.
    Blocked,
    /// It could have run on, but the scheduler gave the CPU to another thread.
    Preempted,
}

impl WaitKind {
    /// Returns the stable name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Blocked => "blocked",
            Self::Preempted => "preempted",
        }
    }
}

/// The time from a thread's switch out to its next switch in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The kernel's ID of the thread.
    pub tid: u32,
    /// The CPU that the thread left.
    pub cpu: u32,
    /// When it left.
    pub start: u64,
    /// When it got a CPU again, or `u64::MAX` if it still waited when the recording ended.
    pub end: u64,
}

/// The waits of all threads. They are worked out from the schedule when they are first needed.
#[derive(Debug, Default)]
pub(super) struct Waits {
    pub causes: WaitCauses,
    index: OnceLock<WaitIndex>,
}

#[derive(Debug, Default)]
struct WaitIndex {
    by_tid: FxHashMap<u32, Vec<Wait>>,
    preemptions: FxHashSet<Preemption>,
    /// These two are sorted by thread, and then by time.
    wakeups: Vec<Wakeup>,
    system_calls: Vec<SystemCall>,
}

impl Waits {
    pub fn forget_index(&mut self) {
        self.index.take();
    }
}

impl Tasks {
    /// Adds what a recording says about the causes of its context switches.
    pub fn add_wait_causes(&mut self, more: WaitCauses) {
        let causes = &mut self.waits.causes;
        causes.marks_preemptions |= more.marks_preemptions;
        causes.stopped = causes.stopped.max(more.stopped);
        causes.preemptions.extend(more.preemptions);
        causes.wakeups.extend(more.wakeups);
        causes.system_calls.extend(more.system_calls);
        self.waits.forget_index();
    }

    /// Returns whether the recording has any wake-ups.
    pub fn has_wakeups(&self) -> bool {
        !self.waits.causes.wakeups.is_empty()
    }

    /// Returns when the recording of switches stopped, if the input says.
    pub fn switches_stopped(&self) -> Option<u64> {
        Some(self.waits.causes.stopped).filter(|&time| time > 0)
    }

    /// Returns whether context switches were recorded. A recorder may note where the threads ran at
    /// the start without doing so.
    pub fn has_switch_records(&self) -> bool {
        self.switches_stopped().is_some() || self.all_waits().next().is_some()
    }

    /// Returns the waits of thread `tid` that overlap `window`, in time order.
    pub fn waits_of(&self, tid: u32, window: Range<u64>) -> &[Wait] {
        let all = self.wait_index().by_tid.get(&tid).map_or(&[][..], Vec::as_slice);
        let later = &all[all.partition_point(|wait| wait.end <= window.start)..];
        &later[..later.partition_point(|wait| wait.start < window.end)]
    }

    /// Lists the waits of all threads, ordered by thread and then by time.
    pub fn all_waits(&self) -> impl Iterator<Item = &Wait> {
        let mut threads: Vec<_> = self.wait_index().by_tid.iter().collect();
        threads.sort_unstable_by_key(|&(tid, _)| tid);
        threads.into_iter().flat_map(|(_, waits)| waits)
    }

    /// Returns why a wait began. Kernels before 4.17, and captures of format 1.0, do not say.
    pub fn wait_kind(&self, wait: &Wait) -> Option<WaitKind> {
        let switch = Preemption { time: wait.start, cpu: wait.cpu };
        match self.wait_index().preemptions.contains(&switch) {
            true => Some(WaitKind::Preempted),
            false => self.waits.causes.marks_preemptions.then_some(WaitKind::Blocked),
        }
    }

    /// Returns the wake-up that ended a wait, if it was recorded.
    pub fn wakeup_of(&self, wait: &Wait) -> Option<Wakeup> {
        let all = &self.wait_index().wakeups;
        let last =
            all[..all.partition_point(|it| (it.tid, it.time) <= (wait.tid, wait.end))].last();
        // A thread can be woken while it is still on its way off the CPU.
        let earlier = self.waits_of(wait.tid, 0..wait.start).last().map_or(0, |it| it.end);
        last.copied().filter(|it| it.tid == wait.tid && it.time > earlier)
    }

    /// Lists the system call that was recorded for a wait, and then those of the thread's earlier
    /// waits. The list is empty if this wait has none.
    pub fn system_calls_before(&self, wait: &Wait) -> impl Iterator<Item = &SystemCall> {
        let all = &self.wait_index().system_calls;
        let own = all.partition_point(|it| it.tid < wait.tid)
            ..all.partition_point(|it| (it.tid, it.time) <= (wait.tid, wait.start));
        let earlier = self.waits_of(wait.tid, 0..wait.start).last().map_or(0, |it| it.end);
        let is_its = all[own.clone()].last().is_some_and(|it| it.time >= earlier);
        all[own].iter().rev().take_while(move |_| is_its)
    }

    fn wait_index(&self) -> &WaitIndex {
        self.waits.index.get_or_init(|| {
            let WaitCauses { preemptions, mut wakeups, mut system_calls, .. } =
                self.waits.causes.clone();
            wakeups.sort_unstable_by_key(|it| (it.tid, it.time));
            system_calls.sort_unstable_by_key(|it| (it.tid, it.time));
            // The idle threads, which all have ID 0, do not wait for anything.
            let tids = self.by_tid.keys().filter(|&&tid| tid != 0);
            WaitIndex {
                by_tid: tids.map(|&tid| (tid, self.between_slices(tid))).collect(),
                preemptions: preemptions.into_iter().collect(),
                wakeups,
                system_calls,
            }
        })
    }

    fn between_slices(&self, tid: u32) -> Vec<Wait> {
        let mut slices = self.schedule.of(tid, &(0..=u64::MAX));
        slices.sort_by_key(|slice| slice.start);
        let next_starts = slices.iter().skip(1).map(|next| next.start).chain([u64::MAX]);
        let waits = slices.iter().zip(next_starts).filter_map(|(slice, end)| {
            let exited = self.thread(self.thread_at(tid, slice.end)?).exited;
            let is_wait = slice.end < end && exited.is_none_or(|exit| exit > end);
            is_wait.then_some(Wait { tid, cpu: slice.cpu, start: slice.end, end })
        });
        waits.collect()
    }
}
