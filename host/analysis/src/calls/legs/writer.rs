//! Turns edges and paths into legs. Each block and each path is worked out when it first runs.

use std::{collections::BTreeMap, iter, mem, ops::Range, sync::Mutex};

use coretrail_code::symbols::SymbolKind;
use coretrail_decode::{
    BlockId, BranchKind, Edge, FileOffset, Graph, ImageId, PathId, Target, Traversal,
};
use coretrail_input::{Input, model::SourceId};
use rustc_hash::FxHashMap;

use super::{
    last::{LastEdge, RecentFlow},
    leg::{Departure, Leg},
    role::Role,
};
use crate::{
    flow::{Attribution, Detail, lock, ordered::Transcriber},
    profile::{
        Functions,
        shares::{Divider, Share},
    },
};

/// The legs of one part.
#[derive(Default)]
pub(crate) struct Legs {
    pub list: Vec<Leg>,
    /// For each leg, the distance from its file offsets to its addresses. This and `last_edges` are
    /// empty unless the writer was asked to keep edges.
    pub biases: Vec<u64>,
    last_edges: Vec<LastEdge>,
}

impl Legs {
    /// Returns the edges that were kept for the interruptions after some legs.
    pub fn last_edges(&self, legs: Range<usize>) -> &[LastEdge] {
        let position = |leg| self.last_edges.partition_point(|edge| edge.leg < leg);
        &self.last_edges[position(legs.start)..position(legs.end)]
    }
}

/// The legs of a path, with addresses that count from its start. It fills one cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Template {
    first: [Leg; 2],
    /// The number of legs. It is 0 until the path has run.
    len: u32,
    /// The index in [`LegWriter::further`] of the legs after the first two.
    rest: u32,
    /// The file offset of the path's start.
    start: u64,
}

impl Template {
    const UNKNOWN: Self = Self { first: [Leg::NONE; 2], len: 0, rest: 0, start: 0 };
}

pub(crate) struct LegWriter<'a> {
    blocks: BlockLegs<'a>,
    /// This is `None` if no edges are to be kept.
    recent: Option<RecentFlow>,
    /// This is indexed by path.
    templates: Vec<Template>,
    further: Vec<Leg>,
    legs: Legs,
    /// The allocator would give so large a block back to the system, and faulting it in again takes
    /// as long as writing it.
    spare_lists: Vec<Vec<Leg>>,
}

/// A writer keeps at most this many lists for later parts.
const SPARE_LISTS: usize = 4;

impl<'a> LegWriter<'a> {
    /// All the writers of one walk share `functions`, so that their IDs agree. `kept_edges` says
    /// how many edges to keep before each interruption.
    pub fn new(input: &'a Input, functions: &'a Mutex<Functions>, kept_edges: usize) -> Self {
        let blocks = BlockLegs {
            input,
            functions,
            divider: Divider::new(input),
            ranges: Vec::new(),
            legs: Vec::new(),
            known: FxHashMap::default(),
            shares: Vec::new(),
            cold_parents: BTreeMap::new(),
        };
        Self {
            blocks,
            recent: (kept_edges > 0).then(|| RecentFlow::new(kept_edges)),
            templates: Vec::new(),
            further: Vec::new(),
            legs: Legs::default(),
            spare_lists: Vec::new(),
        }
    }

    #[cold]
    fn learn(&mut self, graph: &Graph, path: PathId) {
        let edges = graph.path(path);
        let start = edges.first().map_or(0, |edge| graph.block(edge.block()).offset.0);
        let rest = self.further.len();
        self.blocks.append(graph, edges, start.wrapping_neg(), &mut self.further);
        let len = self.further.len() - rest;
        let mut first = [Leg::NONE; 2];
        let moved = self.further.drain(rest..rest + len.min(2));
        first.iter_mut().zip(moved).for_each(|(place, leg)| *place = leg);
        self.templates[path.index()] =
            Template { first, len: len as u32, rest: rest as u32, start };
    }

    /// Keeps the last edges of another source, before flow comes from `source`.
    fn switch_to(&mut self, source: SourceId, graph: &Graph) {
        if self.recent.as_mut().is_some_and(|it| it.source.replace(source) != Some(source)) {
            self.interrupt(graph);
        }
    }
}

impl Transcriber for LegWriter<'_> {
    type Transcript = Legs;

    fn detail(&self) -> Detail {
        Detail::PathsAndTime
    }

    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
        self.switch_to(by.source, graph);
        let bias = by.region.bias();
        self.blocks.append(graph, edges, bias, &mut self.legs.list);
        if let Some(recent) = &mut self.recent {
            recent.add_edges(edges, bias);
            self.legs.biases.resize(self.legs.list.len(), bias);
        }
    }

    fn paths(&mut self, by: &Attribution, graph: &Graph, traversals: &[Traversal]) {
        self.switch_to(by.source, graph);
        self.templates.resize(graph.path_count(), Template::UNKNOWN);
        // This first loop is short, so the processor overlaps its cache misses.
        for traversal in traversals {
            if self.templates[traversal.path().index()].len == 0 {
                self.learn(graph, traversal.path());
            }
        }
        let list = &mut self.legs.list;
        for traversal in traversals {
            let Template { first, len, rest, .. } = &self.templates[traversal.path().index()];
            let address = traversal.address().0;
            let start = list.len();
            // Writing two legs and dropping one is faster than a branch that is hard to predict.
            // Copying them whole and then correcting the addresses is faster than moving each.
            list.extend_from_slice(first);
            for (leg, template) in list[start..].iter_mut().zip(first) {
                leg.address = template.address.wrapping_add(address);
            }
            list.truncate(start + *len as usize);
            if *len > 2 {
                let rest = &self.further[*rest as usize..][..*len as usize - 2];
                list.extend(rest.iter().map(|leg| leg.moved(address)));
            }
        }
        if let Some(recent) = &mut self.recent {
            recent.add_paths(traversals);
            for traversal in traversals {
                let Template { len, start, .. } = self.templates[traversal.path().index()];
                let bias = traversal.address().0.wrapping_sub(start);
                self.legs.biases.extend(iter::repeat_n(bias, len as usize));
            }
        }
    }

    fn interrupt(&mut self, graph: &Graph) {
        if let Some(recent) = &mut self.recent {
            recent.interrupt(graph, self.legs.list.len(), &mut self.legs.last_edges);
        }
    }

    fn forget_paths(&mut self) {
        self.templates.clear();
        self.further.clear();
    }

    fn entries(&self) -> usize {
        self.legs.list.len()
    }

    fn take(&mut self) -> Legs {
        let len = self.legs.list.len();
        // A tape can be held for long, so a small one must not get a large list.
        let spare = self.spare_lists.pop().filter(|list| list.capacity() / 4 <= len);
        let list = spare.unwrap_or_else(|| Vec::with_capacity(len + len / 4));
        let biases = Vec::with_capacity(self.legs.biases.len());
        mem::replace(&mut self.legs, Legs { list, biases, last_edges: Vec::new() })
    }

    fn reuse(&mut self, Legs { mut list, .. }: Legs) {
        list.clear();
        if self.spare_lists.len() < SPARE_LISTS {
            self.spare_lists.push(list);
        }
    }
}

/// The legs of each block, with file offsets for addresses, as if its branch were taken.
struct BlockLegs<'a> {
    input: &'a Input,
    functions: &'a Mutex<Functions>,
    divider: Divider<'a>,
    /// For each block, its range in `legs`. The range is empty until the block has run.
    ranges: Vec<Range<u32>>,
    legs: Vec<Leg>,
    /// For each function, a leg with the fields that depend only on the function.
    known: FxHashMap<(ImageId, FileOffset), Leg>,
    shares: Vec<Share>,
    cold_parents: BTreeMap<ImageId, BTreeMap<FileOffset, FileOffset>>,
}

impl BlockLegs<'_> {
    /// Appends the legs of some edges to `out`, with `bias` added to their file offsets.
    fn append(&mut self, graph: &Graph, edges: &[Edge], bias: u64, out: &mut Vec<Leg>) {
        self.ranges.resize(graph.block_count(), 0..0);
        let mut open: Option<Leg> = None;
        for edge in edges {
            if self.ranges[edge.block().index()].is_empty() {
                self.learn(graph, edge.block());
            }
            let Range { start, end } = self.ranges[edge.block().index()];
            for leg in &self.legs[start as usize..end as usize] {
                let mut leg = leg.moved(bias);
                if !edge.taken() {
                    leg.set_departure(Departure::Direct);
                    leg.branches = 0;
                }
                match open.and_then(|open| open.joined(&leg)) {
                    Some(joined) => open = Some(joined),
                    None => out.extend(open.replace(leg)),
                }
            }
        }
        out.extend(open);
    }

    #[cold]
    fn learn(&mut self, graph: &Graph, id: BlockId) {
        let block = graph.block(id);
        let mut shares = mem::take(&mut self.shares);
        shares.clear();
        self.divider.divide(block, &mut shares);
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let starts_program = self.input.images.get(block.image).entry() == Some(block.offset);
        let flags = flag(starts_program, Leg::STARTS_PROGRAM)
            | flag(block.last_size == 2, Leg::ENDS_NARROW);

        let start = self.legs.len() as u32;
        for share in &shares {
            let mut leg = self.leg_in(block.image, share.function);
            let chain = share.inlined.and_then(|at| self.input.inline_chain(block.image, at));
            for name in chain.iter().flat_map(|chain| chain.iter()) {
                let function = lock(self.functions).inlined(&self.input.images, block.image, name);
                self.legs.push(Leg {
                    function,
                    role: Role::Inlined,
                    flags: Leg::INLINED,
                    ..Leg::NONE
                });
                leg.flags |= Leg::INLINED;
            }
            self.legs.push(Leg {
                address: block.offset.0,
                // The decoder ends every block within 8 KiB.
                extent: block.len as i16,
                instructions: share.instructions as u16,
                flags: leg.flags | flags | flag(share.enters, Leg::ENTERS),
                ..leg
            });
        }
        let last = self.legs.last_mut().expect("a block has an instruction");
        let departure = match block.branch.map(|branch| (branch.kind, branch.target)) {
            _ if last.role == Role::HardenedVectors => Departure::Direct,
            Some((BranchKind::Call, _)) => Departure::Call,
            Some((BranchKind::Return, _)) => Departure::Return,
            Some((BranchKind::ExceptionReturn, _)) => Departure::ExceptionReturn,
            Some((_, Target::Indirect)) => Departure::Indirect,
            _ if shares.last().is_some_and(|share| share.loops) => Departure::Loop,
            _ => Departure::Direct,
        };
        last.set_departure(departure);
        // A barrier has an atom too, but it is not a branch.
        last.branches = block.branch.is_some_and(|branch| branch.target != Target::Next).into();
        self.ranges[id.index()] = start..self.legs.len() as u32;
        self.shares = shares;
    }

    /// Returns an empty leg in the function that starts at `start`.
    fn leg_in(&mut self, id: ImageId, start: FileOffset) -> Leg {
        *self.known.entry((id, start)).or_insert_with(|| {
            let images = &self.input.images;
            let image = images.get(id);
            let symbol = image.symbols().at(start);
            let parent = symbol.filter(|symbol| symbol.kind == SymbolKind::Cold).and_then(|cold| {
                let parents = self.cold_parents.entry(id);
                parents.or_insert_with(|| image.symbols().cold_parents()).get(&cold.start).copied()
            });
            let function_at = |offset| lock(self.functions).traced(images, id, offset);
            let function = function_at(start);
            Leg {
                function,
                home: parent.map_or(function, function_at),
                role: Role::of(symbol),
                flags: if image.is_kernel() { Leg::KERNEL } else { 0 },
                ..Leg::NONE
            }
        })
    }
}
