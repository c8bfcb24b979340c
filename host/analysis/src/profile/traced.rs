//! Exact instruction and call counts from trace.
//!
//! Edges are counted first; each distinct block is then divided among its functions once.

use std::{
    collections::BTreeMap,
    mem,
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Edge, FileOffset, Graph, ImageId};
use coretrail_input::{
    Input,
    model::{Filter, Metric, Scope, SourceId},
    progress::ProgressFn,
};
use rustc_hash::FxHashMap;

use super::{Counts, Profile, Row, blocks::EdgeCounts};
use crate::{
    flow::{Collector, Health, Place, Visitor, ordered::OrderedVisitor, walk_in_parallel},
    profile::shares::{Share, divide},
};

/// A function, before it has a name: its image, and the start of its symbol.
type Site = (ImageId, FileOffset);

/// A [`Place`] without its region.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    thread: Option<ThreadId>,
    cpu: Option<u32>,
    source: SourceId,
    assumed: bool,
}

type Sums = BTreeMap<Owner, FxHashMap<Site, Sum>>;

#[derive(Clone, Copy, Default)]
struct Sum {
    instructions: u64,
    entries: u64,
    loops: u64,
}

impl Sum {
    fn add(&mut self, more: Self) {
        self.instructions += more.instructions;
        self.entries += more.entries;
        self.loops += more.loops;
    }
}

struct Counter<'a> {
    input: &'a Input,
    owner: Option<Owner>,
    counts: EdgeCounts,
    /// For each block, its part of `shares`; empty until it is needed.
    divided: Vec<Range<u32>>,
    shares: Vec<Share>,
    /// For each share, its index in `sites`.
    site_of: Vec<u32>,
    numbers: FxHashMap<Site, u32>,
    /// Sums a flush by function first, as a function has many edges and `sums` is slow to reach.
    sites: Vec<(Site, Sum)>,
    touched: Vec<u32>,
    sums: Sums,
    /// The sums that are final, of all the threads that decode.
    kept: Arc<Mutex<Sums>>,
}

impl Visitor for Counter<'_> {
    const ONLY_COUNTS: bool = true;

    #[inline]
    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) {
        self.repeated(place, graph, edges, 1);
    }

    #[inline]
    fn repeated(&mut self, place: &Place, graph: &Graph, edges: &[Edge], times: u64) {
        let &Place { source, scope: Scope { cpu, thread }, assumed, .. } = place;
        let owner = Some(Owner { thread, cpu, source, assumed });
        if self.owner != owner {
            self.flush(graph);
            self.owner = owner;
        }
        self.counts.add(graph, edges, times);
    }

    fn keep(&mut self, graph: &Graph) {
        self.flush(graph);
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        for (owner, sums) in mem::take(&mut self.sums) {
            match kept.entry(owner).or_default() {
                kept if kept.is_empty() => *kept = sums,
                kept => {
                    sums.into_iter().for_each(|(site, sum)| kept.entry(site).or_default().add(sum))
                }
            }
        }
    }

    fn forget(&mut self) {
        self.counts.drain().for_each(drop);
        self.sums.clear();
    }
}

impl OrderedVisitor for Counter<'_> {}

impl Collector for Counter<'_> {
    type Output = (Profile, Health);

    const FOLLOWS_THREADS: bool = false;

    fn conclude(mut self, graph: &Graph, health: &Health) -> Self::Output {
        self.keep(graph);
        profile(self.input, &Filter::default(), &self.kept, health.clone())
    }
}

impl<'a> Counter<'a> {
    fn new(input: &'a Input, kept: Arc<Mutex<Sums>>) -> Self {
        let (owner, counts, divided, shares, sums) = Default::default();
        let (site_of, numbers, sites, touched) = Default::default();
        Self { input, owner, counts, divided, shares, site_of, numbers, sites, touched, sums, kept }
    }

    fn flush(&mut self, graph: &Graph) {
        let Some(owner) = self.owner else { return };
        self.divided.resize(graph.block_count(), 0..0);
        for (edge, count) in self.counts.drain() {
            let range = &mut self.divided[edge.block().index()];
            if range.start == range.end {
                let block = graph.block(edge.block());
                range.start = self.shares.len() as u32;
                divide(self.input, block, &mut self.shares);
                range.end = self.shares.len() as u32;
                for share in &self.shares[range.start as usize..] {
                    let site = (block.image, share.function);
                    self.site_of.push(*self.numbers.entry(site).or_insert_with(|| {
                        self.sites.push((site, Sum::default()));
                        self.sites.len() as u32 - 1
                    }));
                }
            }
            for at in range.start as usize..range.end as usize {
                let (share, site) = (&self.shares[at], self.site_of[at]);
                let (_, sum) = &mut self.sites[site as usize];
                if sum.instructions == 0 {
                    self.touched.push(site);
                }
                sum.instructions += count * u64::from(share.instructions);
                sum.entries += count * u64::from(share.enters);
                sum.loops += count * u64::from(share.loops && edge.taken());
            }
        }
        let sums = self.sums.entry(owner).or_default();
        for site in self.touched.drain(..) {
            let (site, sum) = &mut self.sites[site as usize];
            sums.entry(*site).or_default().add(mem::take(sum));
        }
    }
}

impl Profile {
    /// Decodes the trace. The health covers all of it, whatever `filter` leaves out.
    pub fn of_trace(
        input: &Input,
        filter: &Filter,
        jobs: usize,
        progress: ProgressFn<'_>,
    ) -> (Self, Health) {
        let kept = Arc::default();
        let start = || Counter::new(input, Arc::clone(&kept));
        let finish = |mut counter: Counter<'_>, graph: &Graph| counter.keep(graph);
        let (_, health) = walk_in_parallel(input, jobs, progress, start, finish);
        profile(input, filter, &kept, health)
    }

    /// Makes the profile of all the trace in a decode that other results share.
    pub fn collector(input: &Input) -> impl Collector<Output = (Self, Health)> {
        Counter::new(input, Arc::default())
    }
}

/// Names the sums, and adds their instructions to the health.
fn profile(
    input: &Input,
    filter: &Filter,
    sums: &Mutex<Sums>,
    mut health: Health,
) -> (Profile, Health) {
    let sums = mem::take(&mut *sums.lock().unwrap_or_else(PoisonError::into_inner));
    let mut profile = Profile::default();
    profile.rows.reserve_exact(sums.values().map(FxHashMap::len).sum());
    let (mut owners, mut of_thread) = (sums.into_iter().peekable(), Vec::new());
    while let Some((Owner { thread, cpu, source, assumed }, sums)) = owners.next() {
        let instructions: u64 = sums.values().map(|sum| sum.instructions).sum();
        let health = &mut health.sources[source.0];
        health.instructions += instructions;
        health.assumed_instructions += instructions * u64::from(assumed);
        health.threadless_instructions += instructions * u64::from(thread.is_none());
        of_thread.extend(sums.into_iter().map(|(site, sum)| (site, Scope { cpu, thread }, sum)));
        if owners.peek().is_none_or(|(next, _)| next.thread != thread) {
            add_rows(input, filter, mem::take(&mut of_thread), &mut profile);
        }
    }
    (profile, health)
}

/// Adds the sums of one thread.
fn add_rows(
    input: &Input,
    filter: &Filter,
    mut sums: Vec<(Site, Scope, Sum)>,
    profile: &mut Profile,
) {
    sums.sort_unstable_by_key(|&(site, scope, _)| (site, scope));
    sums.dedup_by(|(site, scope, more), (kept_site, kept_scope, sum)| {
        let same = (site, scope) == (kept_site, kept_scope);
        if same {
            sum.add(*more);
        }
        same
    });
    for of_site in sums.chunk_by(|a, b| a.0 == b.0) {
        // A thread can take the jump on one CPU and arrive on another.
        let mut owed: u64 =
            of_site.iter().map(|(.., sum)| sum.loops.saturating_sub(sum.entries)).sum();
        for &((image, start), scope, sum) in of_site {
            let entries = sum.entries.saturating_sub(sum.loops);
            let calls = entries.saturating_sub(owed);
            owed -= entries - calls;
            if filter.admits(input, scope) {
                let function = profile.functions.traced(&input.images, image, start);
                let counts = Counts { own: sum.instructions, calls, ..Counts::default() };
                profile.rows.push(Row { function, scope, metric: Metric::Instructions, counts });
            }
        }
    }
}
