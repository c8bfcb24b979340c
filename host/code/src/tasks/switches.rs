//! Gathers context-switch records, of which a capture can hold millions.

use coretrail_format::records::Switch;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub time: u64,
    pub tid: u32,
    pub out: bool,
}

#[derive(Default)]
pub struct Switches {
    pub(super) by_cpu: FxHashMap<u32, Vec<Turn>>,
    /// The earliest switch of each thread, which may be all that announces it.
    firsts: FxHashMap<u32, Switch>,
}

impl Switches {
    pub fn extend(&mut self, switches: &[Switch]) {
        for &switch @ Switch { time, cpu, tid, out, .. } in switches {
            self.by_cpu.entry(cpu).or_default().push(Turn { time, tid, out });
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
