//! Makes exact counts of instructions and calls from trace.
//!
//! Paths and edges are counted first. Each distinct block is then divided among its functions once.

use std::{collections::BTreeMap, mem, ops::Range, sync::Mutex};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Edge, FileOffset, Graph, ImageId, Traversal};
use coretrail_input::{
    Input,
    model::{Metric, Scope, SourceId},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Counts, Profile, Row,
    edges::EdgeCounts,
    shares::{Divider, Share},
};
use crate::flow::{Attribution, Detail, Health, Visitor, lock};

/// Identifies a function before it has a name, by its image and the start of its symbol. For
/// inlined code, the third part is the [`Share::inlined`] offset.
type Site = (ImageId, FileOffset, Option<FileOffset>);

/// An [`Attribution`] without its region.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    thread: Option<ThreadId>,
    cpu: Option<u32>,
    source: SourceId,
    assumed: bool,
    is_outside_window: bool,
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

/// Gathers the counts of each function from the workers of one walk.
pub(crate) struct FunctionSums<'a> {
    input: &'a Input,
    sums: Mutex<Sums>,
    /// The images whose symbols some worker has begun to read.
    named_images: Mutex<FxHashSet<ImageId>>,
}

impl<'a> FunctionSums<'a> {
    pub fn new(input: &'a Input) -> Self {
        Self { input, sums: Mutex::default(), named_images: Mutex::default() }
    }

    /// Makes the visitor for one worker.
    pub fn counter(&self) -> Box<dyn Visitor + '_> {
        Box::new(Counter {
            divider: Divider::new(self.input),
            owner: None,
            counts: EdgeCounts::default(),
            divided: Vec::new(),
            shares: Vec::new(),
            site_of: Vec::new(),
            numbers: FxHashMap::default(),
            sites: Vec::new(),
            touched: Vec::new(),
            shared: self,
        })
    }

    /// Names the functions once the walk has ended, and adds their instructions to its `health`.
    pub fn finish(&self, health: &mut Health) -> Profile {
        let sums = mem::take(&mut *lock(&self.sums));
        let mut profile = Profile::default();
        profile.rows.reserve_exact(sums.values().map(FxHashMap::len).sum());
        let mut owners = sums.into_iter().peekable();
        let mut of_thread = Vec::new();
        while let Some((Owner { thread, cpu, source, assumed, is_outside_window }, sums)) =
            owners.next()
        {
            let instructions: u64 = sums.values().map(|sum| sum.instructions).sum();
            let health = &mut health.sources[source.0];
            health.instructions += instructions;
            health.assumed_instructions += instructions * u64::from(assumed);
            health.threadless_instructions += instructions * u64::from(thread.is_none());
            let scope = Scope { cpu, thread, is_outside_window };
            of_thread.extend(sums.into_iter().map(|(site, sum)| (site, scope, sum)));
            if owners.peek().is_none_or(|(next, _)| next.thread != thread) {
                add_rows(self.input, mem::take(&mut of_thread), &mut profile);
            }
        }
        profile
    }
}

struct Counter<'a> {
    divider: Divider<'a>,
    /// The owner of everything in `counts`.
    owner: Option<Owner>,
    counts: EdgeCounts,
    /// For each block, its range in `shares`. The range is empty until the block has run.
    divided: Vec<Range<u32>>,
    shares: Vec<Share>,
    /// For each share, its index in `sites`.
    site_of: Vec<u32>,
    numbers: FxHashMap<Site, u32>,
    /// A flush sums by function here first, because a function has many edges and `sums` is slow
    /// to reach.
    sites: Vec<(Site, Sum)>,
    touched: Vec<u32>,
    shared: &'a FunctionSums<'a>,
}

impl Visitor for Counter<'_> {
    fn detail(&self) -> Detail {
        Detail::Paths
    }

    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
        self.count_for(by, graph);
        self.counts.add_edges(graph, edges);
    }

    fn paths(&mut self, by: &Attribution, graph: &Graph, traversals: &[Traversal]) {
        self.count_for(by, graph);
        self.counts.add_paths(graph, traversals);
    }

    /// Reads the symbols of an image that is running. At the end, all workers would wait for that.
    fn end_part(&mut self, graph: &Graph) {
        if let Some(block) = graph.blocks().last()
            && lock(&self.shared.named_images).insert(block.image)
        {
            self.shared.input.images.get(block.image).symbols();
        }
    }

    fn forget_paths(&mut self, graph: &Graph) {
        self.flush(graph);
    }

    fn finish(&mut self, graph: &Graph) {
        self.flush(graph);
    }
}

impl Counter<'_> {
    #[inline]
    fn count_for(&mut self, by: &Attribution, graph: &Graph) {
        let &Attribution { source, scope, assumed, .. } = by;
        let Scope { cpu, thread, is_outside_window } = scope;
        let owner = Some(Owner { thread, cpu, source, assumed, is_outside_window });
        if self.owner != owner {
            self.flush(graph);
            self.owner = owner;
        }
    }

    /// Moves the counts of edges to the sums of their functions.
    fn flush(&mut self, graph: &Graph) {
        let Some(owner) = self.owner else { return };
        self.divided.resize(graph.block_count(), 0..0);
        for (edge, count) in self.counts.drain(graph) {
            let range = &mut self.divided[edge.block().index()];
            if range.start == range.end {
                let block = graph.block(edge.block());
                range.start = self.shares.len() as u32;
                self.divider.divide(block, &mut self.shares);
                range.end = self.shares.len() as u32;
                for share in &self.shares[range.start as usize..] {
                    let site = (block.image, share.function, share.inlined);
                    self.site_of.push(*self.numbers.entry(site).or_insert_with(|| {
                        self.sites.push((site, Sum::default()));
                        self.sites.len() as u32 - 1
                    }));
                }
            }
            for at in range.start as usize..range.end as usize {
                let share = &self.shares[at];
                let site = self.site_of[at];
                let (_, sum) = &mut self.sites[site as usize];
                if sum.instructions == 0 {
                    self.touched.push(site);
                }
                sum.instructions += count * u64::from(share.instructions);
                sum.entries += count * u64::from(share.enters);
                sum.loops += count * u64::from(share.loops && edge.taken());
            }
        }
        let mut sums = lock(&self.shared.sums);
        let sums = sums.entry(owner).or_default();
        for site in self.touched.drain(..) {
            let (site, sum) = &mut self.sites[site as usize];
            sums.entry(*site).or_default().add(mem::take(sum));
        }
    }
}

/// Adds the rows for the sums of one thread.
fn add_rows(input: &Input, mut sums: Vec<(Site, Scope, Sum)>, profile: &mut Profile) {
    sums.sort_unstable_by_key(|&(site, scope, _)| (site, scope));
    sums.dedup_by(|(site, scope, more), (kept_site, kept_scope, sum)| {
        let same = (site, scope) == (kept_site, kept_scope);
        if same {
            sum.add(*more);
        }
        same
    });
    for of_site in sums.chunk_by(|a, b| a.0 == b.0) {
        // A jump back to a function's first instruction is not a call. A thread can take that jump
        // on one CPU and arrive on another, so one scope can owe the correction to another.
        let mut owed: u64 =
            of_site.iter().map(|(.., sum)| sum.loops.saturating_sub(sum.entries)).sum();
        for &((image, start, inlined), scope, sum) in of_site {
            let entries = sum.entries.saturating_sub(sum.loops);
            let calls = entries.saturating_sub(owed);
            owed -= entries - calls;
            let mut function = profile.functions.traced(&input.images, image, start);
            let chain = inlined.and_then(|offset| input.inline_chain(image, offset));
            if let Some(innermost) = chain.as_ref().and_then(|chain| chain.last()) {
                function = profile.functions.inlined(&input.images, image, innermost);
            }
            let counts = Counts {
                own: sum.instructions,
                instructions: sum.instructions,
                calls,
                ..Counts::default()
            };
            profile.rows.push(Row {
                function,
                scope,
                metric: Metric::Instructions,
                counts,
                detail: None,
            });
        }
    }
}
