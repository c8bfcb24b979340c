//! Works out from context-switch records which thread ran on which CPU at what time.

use std::{
    ops::{Range, RangeInclusive},
    sync::OnceLock,
};

use coretrail_format::records::ThreadExit;
use rustc_hash::FxHashMap;

use super::switches::{CpuSwitch, Switches};

/// A period during which one thread ran on one CPU without being switched out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeSlice {
    /// The number of the CPU.
    pub cpu: u32,
    /// The kernel's ID of the thread.
    pub tid: u32,
    /// When the thread was switched in.
    pub start: u64,
    /// When it was switched out, or `u64::MAX` if it was still running when the recording ended.
    pub end: u64,
}

/// Most windows are those of a chunk of trace, and hold fewer slices than this.
const FEW: usize = 16;

#[derive(Debug, Default)]
struct CpuSchedule {
    slices: Vec<TimeSlice>,
    /// The indices of `slices`, sorted by thread.
    by_thread: OnceLock<Vec<u32>>,
}

impl CpuSchedule {
    fn switch(&mut self, cpu: u32, CpuSwitch { time, tid, out }: CpuSwitch) {
        let slices = &mut self.slices;
        let open = slices.last_mut().filter(|slice| slice.end == u64::MAX);
        let closed_own = open.is_some_and(|slice| {
            slice.end = time.max(slice.start);
            slice.tid == tid
        });
        let free_since = slices.last().map_or(0, |slice| slice.end);
        if !out {
            slices.push(TimeSlice { cpu, tid, start: time.max(free_since), end: u64::MAX });
        } else if !closed_own {
            // The thread was already running when its events were enabled.
            slices.push(TimeSlice { cpu, tid, start: free_since, end: time.max(free_since) });
        }
    }

    /// Ends the time slice of a thread that exits, for which the kernel writes no switch record.
    fn exit(&mut self, exit: &ThreadExit) {
        if let Some(slice) =
            self.slices.last_mut().filter(|slice| slice.tid == exit.tid && slice.end == u64::MAX)
        {
            slice.end = exit.time.max(slice.start);
        }
    }

    fn during(&self, window: &RangeInclusive<u64>) -> Range<usize> {
        let first = self.slices.partition_point(|slice| slice.end < *window.start());
        let has_begun = |slice: &TimeSlice| slice.start <= *window.end();
        let later = &self.slices[first..];
        let near = later.get(..FEW).filter(|near| !has_begun(&near[FEW - 1])).unwrap_or(later);
        first..first + near.partition_point(has_begun)
    }

    /// Appends the slices of one thread that overlap `window`.
    fn of(&self, tid: u32, window: &RangeInclusive<u64>, out: &mut Vec<TimeSlice>) {
        let during = self.during(window);
        if during.len() < FEW {
            return out.extend(self.slices[during].iter().filter(|slice| slice.tid == tid));
        }
        let key = |&index: &u32| (self.slices[index as usize].tid, index as usize);
        let by_thread = self.by_thread.get_or_init(|| {
            let mut indices: Vec<u32> = (0..self.slices.len() as u32).collect();
            indices.sort_unstable_by_key(key);
            indices
        });
        let place = |bound| by_thread.partition_point(|index| key(index) < (tid, bound));
        let indices = &by_thread[place(during.start)..place(during.end)];
        out.extend(indices.iter().map(|&at| self.slices[at as usize]));
    }
}

/// The time slices of every CPU.
#[derive(Debug, Default)]
pub struct Schedule {
    by_cpu: FxHashMap<u32, CpuSchedule>,
}

impl Schedule {
    /// Returns whether the recording has no context-switch records.
    pub fn is_empty(&self) -> bool {
        self.by_cpu.is_empty()
    }

    /// Lists the times of the first and the last switches of each CPU.
    pub fn outermost_times(&self) -> impl Iterator<Item = u64> {
        let ends = self.by_cpu.values().flat_map(|cpu| [cpu.slices.first(), cpu.slices.last()]);
        let times = ends.flatten().flat_map(|slice| [slice.start, slice.end]);
        times.filter(|&time| time != 0 && time != u64::MAX)
    }

    /// Adds records that are later than those already added. They may be in any order.
    pub(super) fn extend(&mut self, mut switches: Switches, exits: &[ThreadExit]) {
        let mut exits = exits.to_vec();
        exits.sort_by_key(|exit| exit.time);
        switches.by_cpu.keys().for_each(|&number| _ = self.by_cpu.entry(number).or_default());
        for (&number, cpu) in &mut self.by_cpu {
            let mut turns = switches.by_cpu.remove(&number).unwrap_or_default();
            if !turns.is_sorted_by_key(|turn| turn.time) {
                turns.sort_by_key(|turn| turn.time);
            }
            cpu.by_thread.take();
            cpu.slices.reserve(turns.iter().filter(|turn| !turn.out).count() + 1);
            let mut exits = exits.iter().peekable();
            for turn in turns {
                while let Some(exit) = exits.next_if(|exit| exit.time < turn.time) {
                    cpu.exit(exit);
                }
                cpu.switch(number, turn);
            }
            exits.for_each(|exit| cpu.exit(exit));
        }
    }

    /// Returns the time slices on `cpu` that overlap `window`, in time order.
    pub fn on(&self, cpu: u32, window: &RangeInclusive<u64>) -> &[TimeSlice] {
        self.by_cpu.get(&cpu).map_or(&[], |cpu| &cpu.slices[cpu.during(window)])
    }

    /// Returns the time slices of thread `tid` on any CPU that overlap `window`, in time order.
    pub fn of(&self, tid: u32, window: &RangeInclusive<u64>) -> Vec<TimeSlice> {
        let mut slices = Vec::new();
        self.by_cpu.values().for_each(|cpu| cpu.of(tid, window, &mut slices));
        slices.sort_by_key(|slice| (slice.end, slice.cpu));
        slices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_long_windows_give_every_slice_that_they_overlap() {
        let mut cpu = CpuSchedule::default();
        for turn in 0..100 {
            let tid = turn as u32 % 3;
            cpu.switch(0, CpuSwitch { time: 10 * turn, tid, out: false });
            cpu.switch(0, CpuSwitch { time: 10 * turn + 7, tid, out: true });
        }
        for (start, len) in (0..1020).step_by(17).flat_map(|at| (0..300).map(move |len| (at, len)))
        {
            let mut found = Vec::new();
            cpu.of(1, &(start..=start + len), &mut found);
            let overlaps =
                |it: &&TimeSlice| it.tid == 1 && it.end >= start && it.start <= start + len;
            assert!(found.iter().eq(cpu.slices.iter().filter(overlaps)), "{start}, {len}");
        }
    }
}
