//! Makes exact counts of instructions and calls from trace.
//!
//! Paths and edges are counted first. Each distinct block is then divided among its functions once.

use std::{collections::BTreeMap, mem, slice, sync::Mutex};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Block, Edge, FileOffset, Graph, ImageId, Traversal};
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

/// The sums of each owner, by the numbers of their sites.
type Sums = BTreeMap<Owner, FxHashMap<u32, Sum>>;

/// Numbers the sites for all workers.
#[derive(Default)]
struct Sites {
    list: Vec<Site>,
    numbers: FxHashMap<Site, u32>,
}

impl Sites {
    fn number(&mut self, site: Site) -> u32 {
        *self.numbers.entry(site).or_insert_with(|| {
            self.list.push(site);
            self.list.len() as u32 - 1
        })
    }
}

/// A [`Share`] in a form that is small, because a large program has a million of them.
#[derive(Clone, Copy)]
struct Portion {
    site: u32,
    /// The decoder ends every block within 8 KiB.
    instructions: u16,
    enters: bool,
    loops: bool,
}

/// How a block divides among sites.
#[derive(Clone, Copy)]
enum Division {
    /// The block has not run yet.
    Unknown,
    Whole(Portion),
    /// A range of [`Counter::portions`].
    Split {
        start: u32,
        len: u16,
    },
}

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
    sites: Mutex<Sites>,
    sums: Mutex<Sums>,
    /// The images whose symbols some worker has begun to read.
    named_images: Mutex<FxHashSet<ImageId>>,
}

impl<'a> FunctionSums<'a> {
    pub fn new(input: &'a Input) -> Self {
        Self {
            input,
            sites: Mutex::default(),
            sums: Mutex::default(),
            named_images: Mutex::default(),
        }
    }

    /// Makes the visitor for one worker.
    pub fn counter(&self) -> Box<dyn Visitor + '_> {
        Box::new(Counter {
            divider: Divider::new(self.input),
            owner: None,
            counts: EdgeCounts::default(),
            divisions: Vec::new(),
            portions: Vec::new(),
            shares: Vec::new(),
            last_site: None,
            site_sums: Vec::new(),
            touched: Vec::new(),
            shared: self,
        })
    }

    /// Names the functions once the walk has ended, and adds their instructions to its `health`.
    pub fn finish(&self, health: &mut Health) -> Profile {
        let sums = mem::take(&mut *lock(&self.sums));
        let sites = mem::take(&mut *lock(&self.sites)).list;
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
            of_thread
                .extend(sums.into_iter().map(|(site, sum)| (sites[site as usize], scope, sum)));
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
    /// This is indexed by block.
    divisions: Vec<Division>,
    portions: Vec<Portion>,
    /// This is only room to work in.
    shares: Vec<Share>,
    /// The next new block is usually in the same function.
    last_site: Option<(Site, u32)>,
    /// A flush sums by site here first, because a function has many edges and the shared sums are
    /// slow to reach.
    site_sums: Vec<Sum>,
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
        self.divisions.resize(graph.block_count(), Division::Unknown);
        let mut counts = mem::take(&mut self.counts);
        for (edge, count) in counts.drain(graph) {
            let index = edge.block().index();
            if let Division::Unknown = self.divisions[index] {
                self.divisions[index] = self.divide(graph.block(edge.block()));
            }
            let portions = match &self.divisions[index] {
                Division::Whole(portion) => slice::from_ref(portion),
                &Division::Split { start, len } => &self.portions[start as usize..][..len.into()],
                Division::Unknown => &[],
            };
            for portion in portions {
                let sum = &mut self.site_sums[portion.site as usize];
                if sum.instructions == 0 {
                    self.touched.push(portion.site);
                }
                sum.instructions += count * u64::from(portion.instructions);
                sum.entries += count * u64::from(portion.enters);
                sum.loops += count * u64::from(portion.loops && edge.taken());
            }
        }
        self.counts = counts;
        let mut sums = lock(&self.shared.sums);
        let sums = sums.entry(owner).or_default();
        for site in self.touched.drain(..) {
            sums.entry(site).or_default().add(mem::take(&mut self.site_sums[site as usize]));
        }
    }

    fn divide(&mut self, block: &Block) -> Division {
        let start = self.portions.len();
        self.divider.divide(block, &mut self.shares);
        for Share { function, instructions, enters, loops, inlined } in self.shares.drain(..) {
            let site = (block.image, function, inlined);
            let known = self.last_site.filter(|(last, _)| *last == site);
            let (_, number) =
                known.unwrap_or_else(|| (site, lock(&self.shared.sites).number(site)));
            self.last_site = Some((site, number));
            self.site_sums.resize(self.site_sums.len().max(number as usize + 1), Sum::default());
            let instructions = instructions as u16;
            self.portions.push(Portion { site: number, instructions, enters, loops });
        }
        match self.portions.len() - start {
            1 => Division::Whole(self.portions.remove(start)),
            len => Division::Split { start: start as u32, len: len as u16 },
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
