//! Makes exact counts of instructions and calls from trace.
//!
//! Paths and edges are counted first. Their counts go to functions when their owner changes.

use std::{collections::BTreeMap, mem, sync::Mutex};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Edge, Graph, ImageId, PathCounts};
use coretrail_input::{
    Input,
    model::{Metric, Scope, SourceId},
};
use coretrail_jobs::lock;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Counts, FunctionId, Profile, Row,
    edges::EdgeCounts,
    portions::{Portion, Portions, Site, Sites},
};
use crate::flow::{Attribution, Detail, Health, Paths, Visitor};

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
            portions: Portions::new(self.input, &self.sites),
            owner: None,
            edges: EdgeCounts::default(),
            paths: PathCounts::default(),
            site_sums: Vec::new(),
            touched: Vec::new(),
            shared: self,
        })
    }

    /// Names the functions once the walk has ended, and adds their instructions to its `health`.
    pub fn finish(&self, health: &mut Health) -> Profile {
        let sums = mem::take(&mut *lock(&self.sums));
        let mut profile = Profile::default();
        let sites = name_sites(self.input, &mem::take(&mut *lock(&self.sites)).list, &mut profile);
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
                add_rows(&mut of_thread, &mut profile.rows);
            }
        }
        profile
    }
}

struct Counter<'a> {
    portions: Portions<'a>,
    /// The owner of everything in `edges` and `paths`.
    owner: Option<Owner>,
    edges: EdgeCounts,
    paths: PathCounts,
    /// A flush sums by site here first, because a function has many paths and the shared sums are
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
        self.edges.add(graph, edges);
    }

    fn paths(&mut self, by: &Attribution, graph: &Graph, paths: Paths<'_>) {
        self.count_for(by, graph);
        self.paths.add(graph, paths.traversals);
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
        self.portions.forget_paths();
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

    /// Moves the counts of edges and paths to the sums of their functions.
    fn flush(&mut self, graph: &Graph) {
        let Some(owner) = self.owner else { return };
        let Self { portions, edges, paths, site_sums, touched, .. } = self;
        let mut add = |Portion { site, instructions, entries, loops }, times: u64| {
            if site_sums.len() <= site as usize {
                site_sums.resize(site as usize + 1, Sum::default());
            }
            let sum = &mut site_sums[site as usize];
            if sum.instructions == 0 {
                touched.push(site);
            }
            sum.instructions += times * u64::from(instructions);
            sum.entries += times * u64::from(entries);
            sum.loops += times * u64::from(loops);
        };
        portions.grow(graph);
        paths.drain(|path, times| portions.of_path(graph, path, |portion| add(portion, times)));
        for (edge, times) in edges.drain() {
            portions.blocks.of_edge(graph, edge, |portion| add(portion, times));
        }
        let mut sums = lock(&self.shared.sums);
        let sums = sums.entry(owner).or_default();
        for site in self.touched.drain(..) {
            sums.entry(site).or_default().add(mem::take(&mut self.site_sums[site as usize]));
        }
    }
}

/// A site's place in the order of all sites, and its function.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct NamedSite {
    rank: u32,
    function: FunctionId,
}

/// Adds the function of each site to a profile. Workers number the sites as they happen to meet them, so
/// they are named in the order of their positions. That also reads each table of symbols from end to end.
fn name_sites(input: &Input, sites: &[Site], profile: &mut Profile) -> Vec<NamedSite> {
    let mut ordered: Vec<(Site, u32)> = sites.iter().copied().zip(0..).collect();
    ordered.sort_unstable_by_key(|&(site, _)| site);
    profile.functions.reserve(sites.len());
    let mut named = vec![NamedSite::default(); sites.len()];
    for (rank, ((image, start, inlined), number)) in (0..).zip(ordered) {
        let mut function = profile.functions.traced(&input.images, image, start);
        let chain = inlined.and_then(|offset| input.inline_chain(image, offset));
        if let Some(innermost) = chain.as_ref().and_then(|chain| chain.last()) {
            function = profile.functions.inlined(&input.images, image, innermost);
        }
        named[number as usize] = NamedSite { rank, function };
    }
    named
}

/// Turns the sums of one thread into rows, and removes them.
fn add_rows(sums: &mut Vec<(NamedSite, Scope, Sum)>, rows: &mut Vec<Row>) {
    sums.sort_unstable_by_key(|&(site, scope, _)| (site, scope));
    sums.dedup_by(|(site, scope, more), (kept_site, kept_scope, sum)| {
        let same = (site, scope) == (kept_site, kept_scope);
        if same {
            sum.add(*more);
        }
        same
    });
    for of_site in sums.chunk_by(|a, b| a.0 == b.0) {
        let function = of_site[0].0.function;
        // A jump back to a function's first instruction is not a call. A thread can take that jump
        // on one CPU and arrive on another, so one scope can owe the correction to another.
        let mut owed: u64 =
            of_site.iter().map(|(.., sum)| sum.loops.saturating_sub(sum.entries)).sum();
        for &(_, scope, sum) in of_site {
            let entries = sum.entries.saturating_sub(sum.loops);
            let calls = entries.saturating_sub(owed);
            owed -= entries - calls;
            let counts = Counts {
                own: sum.instructions,
                instructions: sum.instructions,
                calls,
                ..Counts::default()
            };
            rows.push(Row { function, scope, metric: Metric::Instructions, counts, detail: None });
        }
    }
    sums.clear();
}
