//! Exact instruction and call counts from trace.
//!
//! Edges are counted first; each distinct block is then divided among its functions once.

use std::ops::Range;

use coretrail_decode::{Edge, FileOffset, Graph, ImageId};
use rustc_hash::FxHashMap;

use super::{Counts, Filter, Functions, Profile, Row, Scope, blocks::EdgeCounts};
use crate::{
    Input,
    model::SourceId,
    stacks::shares::{Share, divide},
    trace::{Health, Place, Progress, Visitor, walk_in_parallel},
};

/// A function, before it has a name: its image, and the start of its symbol.
type Site = (ImageId, FileOffset);

/// A [`Place`] without its region.
type Owner = (SourceId, Scope, bool);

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
    sums: FxHashMap<(Owner, Site), Sum>,
    /// The sums that are final.
    kept: FxHashMap<(Owner, Site), Sum>,
}

impl Visitor for Counter<'_> {
    const ONLY_COUNTS: bool = true;

    #[inline]
    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) {
        self.repeated(place, graph, edges, 1);
    }

    #[inline]
    fn repeated(&mut self, place: &Place, graph: &Graph, edges: &[Edge], times: u64) {
        let owner = Some((place.source, place.scope, place.assumed));
        if self.owner != owner {
            self.flush(graph);
            self.owner = owner;
        }
        self.counts.add(graph, edges, times);
    }

    fn keep(&mut self, graph: &Graph) {
        self.flush(graph);
        for (key, sum) in self.sums.drain() {
            self.kept.entry(key).or_default().add(sum);
        }
    }

    fn forget(&mut self) {
        self.counts.drain().for_each(drop);
        self.sums.clear();
    }
}

impl Counter<'_> {
    fn flush(&mut self, graph: &Graph) {
        let Some(owner) = self.owner else { return };
        self.divided.resize(graph.block_count(), 0..0);
        for (edge, count) in self.counts.drain() {
            let (block, range) =
                (graph.block(edge.block()), &mut self.divided[edge.block().index()]);
            if range.start == range.end {
                range.start = self.shares.len() as u32;
                divide(self.input, block, &mut self.shares);
                range.end = self.shares.len() as u32;
            }
            for share in &self.shares[range.start as usize..range.end as usize] {
                let sum = self.sums.entry((owner, (block.image, share.function))).or_default();
                sum.instructions += count * u64::from(share.instructions);
                sum.entries += count * u64::from(share.enters);
                sum.loops += count * u64::from(share.loops && edge.taken());
            }
        }
    }
}

impl Profile {
    /// Decodes the trace. The health covers all of it, whatever `filter` leaves out.
    pub fn of_trace(
        input: &Input,
        filter: &Filter,
        jobs: usize,
        progress: Progress<'_>,
    ) -> (Self, Health) {
        let start = || Counter {
            input,
            owner: None,
            counts: EdgeCounts::default(),
            divided: Vec::new(),
            shares: Vec::new(),
            sums: FxHashMap::default(),
            kept: FxHashMap::default(),
        };
        let finish = |mut counter: Counter<'_>, graph: &Graph| {
            counter.keep(graph);
            counter.kept
        };
        let (parts, mut health) = walk_in_parallel(input, jobs, progress, start, finish);

        let mut sums = Vec::new();
        for (((source, scope, assumed), site), sum) in parts.into_iter().flatten() {
            let health = &mut health.sources[source.0];
            health.instructions += sum.instructions;
            health.assumed_instructions += sum.instructions * u64::from(assumed);
            health.threadless_instructions += sum.instructions * u64::from(scope.thread.is_none());
            sums.push((site, scope, sum));
        }
        sums.sort_unstable_by_key(|&(site, scope, _)| (site, scope.thread, scope.cpu));
        sums.dedup_by(|(site, scope, more), (kept_site, kept_scope, sum)| {
            let same = (site, scope) == (kept_site, kept_scope);
            if same {
                sum.add(*more);
            }
            same
        });

        let (mut functions, mut rows) = (Functions::default(), Vec::new());
        for of_thread in sums.chunk_by(|a, b| (a.0, a.1.thread) == (b.0, b.1.thread)) {
            // A thread can take the jump on one CPU and arrive on another.
            let mut owed: u64 =
                of_thread.iter().map(|(.., sum)| sum.loops.saturating_sub(sum.entries)).sum();
            for &((image, start), scope, sum) in of_thread {
                let entries = sum.entries.saturating_sub(sum.loops);
                let calls = entries.saturating_sub(owed);
                owed -= entries - calls;
                if filter.admits(input, scope) {
                    let function = functions.traced(&input.images, image, start);
                    let counts = Counts { own: sum.instructions, calls, ..Counts::default() };
                    rows.push(Row { function, scope, event: None, counts });
                }
            }
        }
        (Self { functions, rows, has_totals: false }, health)
    }
}
