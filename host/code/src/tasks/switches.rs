//! Gathers context-switch records, of which a capture can hold millions.

use coretrail_format::records::Switch;
use rustc_hash::FxHashMap;

/// A context-switch record without its CPU and process, which saves memory.
#[derive(Clone, Copy)]
pub(super) struct CpuSwitch {
    pub time: u64,
    pub tid: u32,
    pub out: bool,
}

/// Context-switch records, sorted into their CPUs as they arrive.
#[derive(Default)]
pub struct Switches {
    pub(super) by_cpu: FxHashMap<u32, Vec<CpuSwitch>>,
    /// The earliest switch of each thread, which may be the only record that mentions the thread.
    firsts: FxHashMap<u32, Switch>,
}

impl Switches {
    /// Adds records, which may be in any order.
    pub fn extend(&mut self, switches: &[Switch]) {
        for &switch @ Switch { time, cpu, tid, out, .. } in switches {
            self.by_cpu.entry(cpu).or_default().push(CpuSwitch { time, tid, out });
            let first = self.firsts.entry(tid).or_insert(switch);
            if time < first.time {
                *first = switch;
            }
        }
    }

    pub(super) fn firsts(&self) -> Vec<&Switch> {
        let mut firsts: Vec<_> = self.firsts.values().collect();
        firsts.sort_unstable_by_key(|switch| switch.tid);
        firsts
    }
}
