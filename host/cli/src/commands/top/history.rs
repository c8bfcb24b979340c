//! The counts that `top` keeps between refreshes. The interactive view and `--stdio` both show
//! them.

use std::{
    collections::{HashMap, HashSet},
    ops::AddAssign,
    rc::Rc,
};

use coretrail_analysis::profile::Function;
use coretrail_decode::{Address, FileOffset, ImageId};
use coretrail_format::records::Device;

/// Each refresh multiplies the earlier counts by this factor.
const DECAY: f64 = 0.75;
/// An entry is removed after this many refreshes without a hit.
const IDLE_LIMIT: u32 = 12;
const EXITED_LIMIT: u32 = 3;
pub const EXITED: &str = "[exited]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    Code(ImageId, FileOffset),
    /// All the traced code of an image that has no symbol.
    RestOf(ImageId),
    /// An address outside every mapping, and whether it is the kernel's.
    Unmapped(Address, bool),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowKey {
    pub event: usize,
    pub cpu: Option<u32>,
    pub pid: Option<u32>,
    pub comm: Rc<str>,
    /// This is `None` for the last hits of processes that have left the screen.
    pub site: Option<Site>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weight {
    /// The sum of the samples' periods, or the number of traced instructions.
    pub period: f64,
    /// The number of samples, or of traced instructions.
    pub count: f64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.period += other.period;
        self.count += other.count;
    }
}

#[derive(Debug, Default)]
pub struct Entry {
    pub weight: Weight,
    pub function: Option<Rc<Function>>,
    idle: u32,
}

#[derive(Clone, Debug)]
pub struct EventState {
    /// The name of the event. It is `None` for trace.
    pub name: Option<String>,
    /// The number of samples that were lost since the recording began.
    pub lost: u64,
    pub throttled: u64,
}

#[derive(Debug, Default)]
pub struct History {
    /// Describes the target and its device.
    pub subject: String,
    /// The name and the CPUs of each cluster.
    pub clusters: Vec<(String, Vec<u32>)>,
    pub events: Vec<EventState>,
    pub entries: HashMap<RowKey, Entry>,
    /// Whether the last refresh zeroed the history.
    pub zeroed: bool,
}

impl History {
    pub fn describe(&mut self, device: &Device, target: &str) {
        self.subject = format!("{target} on {}", device.model);
        self.clusters.clear();
        for cpu in &device.cpus {
            match self.clusters.iter_mut().find(|(name, _)| *name == cpu.cluster) {
                Some((_, cpus)) => cpus.push(cpu.cpu),
                None => self.clusters.push((cpu.cluster.clone(), vec![cpu.cpu])),
            }
        }
    }

    pub fn cluster_of(&self, cpu: Option<u32>) -> Option<usize> {
        self.clusters.iter().position(|(_, cpus)| cpu.is_some_and(|cpu| cpus.contains(&cpu)))
    }

    /// Reduces or zeroes the earlier counts, and adds an interval's hits.
    pub fn advance(&mut self, hits: Vec<(RowKey, Weight)>, living: &HashSet<u32>, zero: bool) {
        let has_exited = |pid: &u32| !living.contains(pid);
        // An exited process that was already shown is removed at once. One that lived for less than
        // an interval is shown once; otherwise a machine that runs only such processes would look
        // idle.
        let mut departed = HashSet::new();
        if zero {
            departed.extend(self.entries.keys().filter_map(|place| place.pid).filter(has_exited));
            self.entries.clear();
        }
        self.zeroed = zero;
        self.entries.retain(|place, Entry { weight, idle, .. }| {
            *weight = Weight { period: weight.period * DECAY, count: weight.count * DECAY };
            *idle += 1;
            let exited = place.pid.as_ref().is_some_and(has_exited);
            *idle < if exited { EXITED_LIMIT } else { IDLE_LIMIT }
        });
        for (mut place, weight) in hits {
            if place.pid.is_some_and(|pid| departed.contains(&pid)) {
                place = RowKey { pid: None, comm: EXITED.into(), site: None, ..place };
            }
            let entry = self.entries.entry(place).or_default();
            entry.weight += weight;
            entry.idle = 0;
        }
    }

    pub fn name(&mut self, mut function_at: impl FnMut(Site) -> Rc<Function>) {
        for (place, entry) in &mut self.entries {
            entry.function = place.site.map(&mut function_at);
        }
    }

    /// Returns the weight of each sampled instruction of `function`.
    pub fn within(&self, function: &Function, event: usize) -> HashMap<FileOffset, f64> {
        let mut weights = HashMap::new();
        for (place, entry) in self.entries.iter().filter(|(place, _)| place.event == event) {
            if let Some(Site::Code(_, offset)) = place.site
                && entry.function.as_deref() == Some(function)
            {
                *weights.entry(offset).or_default() += entry.weight.period;
            }
        }
        weights
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds 100 samples for each process in `running`, and returns the total and the commands.
    fn step(history: &mut History, running: &[u32], living: &[u32], zero: bool) -> (f64, String) {
        let hit = |&pid: &u32| {
            let comm = pid.to_string().into();
            let site = Some(Site::Unmapped(Address(1), false));
            let place = RowKey { event: 0, cpu: Some(0), pid: Some(pid), comm, site };
            (place, Weight { period: 1e6, count: 100.0 })
        };
        history.advance(running.iter().map(hit).collect(), &living.iter().copied().collect(), zero);
        let mut commands: Vec<_> = history.entries.keys().map(|place| &*place.comm).collect();
        commands.sort_unstable();
        (history.entries.values().map(|entry| entry.weight.count).sum(), commands.join(" "))
    }

    #[test]
    fn zeroing_keeps_one_interval_and_no_process_that_has_left() {
        let history = &mut History::default();
        for _ in 0..3 {
            assert_eq!(step(history, &[1, 2], &[1, 2], true), (200.0, "1 2".into()));
        }
        assert_eq!(step(history, &[1, 2, 3], &[1], true), (300.0, "1 3 [exited]".into()));
        assert_eq!(step(history, &[1], &[1], true), (100.0, "1".into()));
    }

    #[test]
    fn history_decays_to_a_limit_and_the_dead_fall_out() {
        let history = &mut History::default();
        step(history, &[1, 2, 3], &[1, 2, 3], false);
        assert_eq!(step(history, &[1], &[1, 2], false), (325.0, "1 2 3".into()));
        step(history, &[1], &[1, 2], false);
        assert_eq!(step(history, &[1], &[1, 2], false).1, "1 2");
        let (total, commands) =
            (0..99).map(|_| step(history, &[1], &[1, 2], false)).last().unwrap();
        assert_eq!((total.round(), &*commands), (400.0, "1"));
    }
}
