//! Finds where in a chunk a thread ID passed to another program.
//!
//! Trace rarely shares a clock with the side-band, and `exec` keeps the thread ID. Two static
//! programs even share their addresses. So the chunk is scanned once, without code, for the points
//! at which user code resumed somewhere other than where it had stopped. The resumption at a new
//! program's entry point is its `exec`. If that was on another CPU, switch records suggest which
//! program came back, and a trial decode checks it.

mod scan;
mod trial;

use std::ops::Range;

use coretrail_code::tasks::{Mapping, ThreadId};
use coretrail_decode::Address;
use rustc_hash::FxHashMap;

use scan::Landing;
use trial::Trials;

use super::extent::Extent;

/// The largest number of programs that are tried for one landing.
const MOST_TRIED: usize = 8;

/// For each thread ID, the stream offsets at which it passes to each of its holders. A *holder* is
/// one program that ran under the ID.
#[derive(Default)]
pub(super) struct Handovers(FxHashMap<u32, Vec<(u64, ThreadId)>>);

impl Handovers {
    pub fn find(extent: &Extent<'_>) -> Self {
        let landings = scan::landings(extent);
        let trials = &Trials::new(extent);
        let mut handovers = Self::default();
        // Trace that names no thread could belong to any thread that ran.
        let unnamed = landings.get(&None).into_iter().flat_map(|landings| {
            let threads = extent.input.tasks.threads();
            threads.map(move |(_, thread)| (thread.tid, landings))
        });
        let named = landings.iter().filter_map(|(tid, landings)| Some(((*tid)?, landings)));
        for (tid, landings) in named.chain(unnamed) {
            let holders = extent.input.tasks.holders(tid, &extent.window);
            if holders.len() > 1 {
                let plan = || Succession { extent, trials, tid, holders }.assign(landings);
                handovers.0.entry(tid).or_insert_with(plan);
            }
        }
        handovers
    }

    pub fn holder(&self, tid: u32, offset: u64) -> Option<ThreadId> {
        let plan = self.0.get(&tid)?;
        let reached = plan.partition_point(|&(from, _)| from <= offset);
        Some(plan.get(reached.max(1) - 1)?.1)
    }
}

/// The holders of one thread ID during a chunk.
struct Succession<'a> {
    extent: &'a Extent<'a>,
    trials: &'a Trials<'a>,
    tid: u32,
    holders: &'a [ThreadId],
}

impl Succession<'_> {
    fn assign(&self, landings: &[Landing]) -> Vec<(u64, ThreadId)> {
        let (visits, last) = self.visits();
        let mut visits = visits.into_iter();
        let mut current = visits.next().unwrap_or(0).min(last);
        let mut plan = Vec::new();
        for (i, landing) in landings.iter().enumerate() {
            let later = current + usize::from(i > 0)..last + 1;
            let stretch = landing.offset..landings.get(i + 1).map_or(u64::MAX, |next| next.offset);
            let choose = |holders: Vec<usize>| self.choose(holders, landing.address, &stretch);
            let next = self.entered(later, landing.address).or_else(|| {
                if landing.after_loss {
                    // The trace that survives a loss is the newest. So the latest holder is the
                    // most likely one, up to the next `exec` in the trace.
                    let mut execs = landings[i + 1..].iter().take(64);
                    let exec = execs.find_map(|l| self.entered(current + 1..last + 1, l.address));
                    return choose((current..exec.unwrap_or(last + 1)).rev().collect());
                }
                // The visit is only a hint, because a visit may run no user code, and a signal
                // looks like a visit.
                let visit = landing.moved.then(|| visits.next()).flatten().unwrap_or(0);
                let hint = visit.clamp(current, last);
                choose((hint..=last).chain(current..hint).collect())
            });
            current = next.unwrap_or(current);
            if plan.last().is_none_or(|&(_, holder)| holder != self.holders[current]) {
                plan.push((landing.offset, self.holders[current]));
            }
        }
        plan
    }

    /// Returns the first of `holders` that has code at `address`. If several have, it returns the
    /// first whose code can have given this `stretch` of the trace. That can tell apart even two runs
    /// of one static program, since a signal handler returns through a vDSO that has moved.
    fn choose(&self, holders: Vec<usize>, address: Address, stretch: &Range<u64>) -> Option<usize> {
        let is_mapped = |&holder: &usize| !self.mappings(holder, address).is_empty();
        let candidates: Vec<_> = holders.into_iter().filter(is_mapped).take(MOST_TRIED).collect();
        let fits = |&&holder: &&usize| self.trials.fits(self.tid, holder, stretch);
        let fitting = (candidates.len() > 1).then(|| candidates.iter().find(fits)).flatten();
        fitting.or(candidates.first()).copied()
    }

    /// Returns the holder at each move from another CPU to the source's CPU, and the last holder
    /// that ran there.
    fn visits(&self) -> (Vec<usize>, usize) {
        let Extent { input, source, window, .. } = self.extent;
        let holder_at = |time| {
            self.holders.partition_point(|&id| input.tasks.thread(id).since <= time).max(1) - 1
        };
        let mut visits = Vec::new();
        let mut last = None;
        let mut previous = None;
        for run in input.tasks.schedule.of(self.tid, window) {
            if Some(run.cpu) == source.cpu {
                visits.extend((previous != source.cpu).then(|| holder_at(run.start)));
                last = Some(holder_at(run.end));
            }
            previous = Some(run.cpu);
        }
        (visits, last.unwrap_or(self.holders.len() - 1))
    }

    fn mappings(&self, holder: usize, address: Address) -> Vec<Mapping> {
        let tasks = &self.extent.input.tasks;
        let view = |time| tasks.view(Some(self.holders[holder]), time);
        tasks.resolve_during(view(0), view(*self.extent.window.end()), address)
    }

    /// The first of `holders` whose program begins at `address`.
    fn entered(&self, mut holders: Range<usize>, address: Address) -> Option<usize> {
        let input = self.extent.input;
        let is_entry =
            |map: &Mapping| input.images.get(map.image).entry() == Some(map.offset_of(address));
        holders.find(|&holder| {
            input.tasks.thread(self.holders[holder]).by_exec
                && self.mappings(holder, address).iter().any(is_entry)
        })
    }
}
