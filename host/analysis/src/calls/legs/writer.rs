//! Turns edges and paths into legs. Each path is worked out when it first runs.

use std::{mem, ops::Range, sync::Mutex};

use coretrail_decode::{Edge, Graph, PathId, TimeMark, TimedPaths, Traversal};
use coretrail_input::{Input, model::SourceId};

use super::{
    blocks::BlockLegs,
    last::{LastEdge, RecentFlow},
    leg::Leg,
    readings::{Placer, Reading, Readings, ReadingsAhead},
};
use crate::{
    flow::{Attribution, Detail, ordered::Transcriber},
    profile::Functions,
};

/// The legs of one part.
#[derive(Default)]
pub(crate) struct Legs {
    /// Its end is unused, and holds anything.
    pub list: Vec<Leg>,
    /// For each leg, the distance from its file offsets to its addresses. This and `last_edges` are
    /// empty unless the writer was asked to keep edges.
    pub biases: Vec<u64>,
    last_edges: Vec<LastEdge>,
    readings: Readings,
}

impl Legs {
    /// Returns the readings from the first leg of some flow on, for a track that has run so many
    /// instructions before that leg.
    pub fn readings(&self, leg: usize, instructions: u64) -> ReadingsAhead<'_> {
        self.readings.from(leg, instructions)
    }

    /// Lists the readings of some flow.
    pub fn readings_of(&self, legs: Range<usize>) -> impl Iterator<Item = Reading> {
        self.readings.of(legs)
    }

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
    instructions: u32,
    /// The index in [`LegWriter::further`] of the legs after the first two.
    rest: u32,
}

impl Template {
    const UNKNOWN: Self = Self { first: [Leg::NONE; 2], len: 0, instructions: 0, rest: 0 };
}

pub(crate) struct LegWriter<'a> {
    blocks: BlockLegs<'a>,
    /// This is `None` if no edges are to be kept.
    recent: Option<RecentFlow>,
    /// This is indexed by path.
    templates: Vec<Template>,
    /// The file offset at which each path starts. This is empty unless edges are kept.
    offsets: Vec<u64>,
    further: Vec<Leg>,
    legs: Legs,
    /// How many of those legs are in use. Writing over old legs is faster than appending to a list.
    len: usize,
    placer: Placer,
    /// If cycle counts are left out, this is room for the other times of some paths.
    timestamps: Option<Vec<TimeMark>>,
    /// The allocator would give so large a block back to the system, and faulting it in again takes
    /// as long as writing it.
    spare_lists: Vec<Vec<Leg>>,
}

/// A writer keeps at most this many lists for later parts, and prefers the longest.
const SPARE_LISTS: usize = 4;

impl<'a> LegWriter<'a> {
    /// All the writers of one walk share `functions`, so that their IDs agree. `kept_edges` says
    /// how many edges to keep before each interruption.
    pub fn new(input: &'a Input, functions: &'a Mutex<Functions>, kept_edges: usize) -> Self {
        Self {
            blocks: BlockLegs::new(input, functions),
            recent: (kept_edges > 0).then(|| RecentFlow::new(kept_edges)),
            templates: Vec::new(),
            offsets: Vec::new(),
            further: Vec::new(),
            legs: Legs::default(),
            len: 0,
            placer: Placer::default(),
            timestamps: None,
            spare_lists: Vec::new(),
        }
    }

    /// Leaves out the cycle counts among paths unless they are `needed`, which saves time.
    pub fn with_cycles(self, needed: bool) -> Self {
        Self { timestamps: (!needed).then(Vec::new), ..self }
    }

    #[cold]
    fn learn(&mut self, graph: &Graph, path: PathId) {
        let rest = self.further.len();
        let bias = offset_of(graph, path).wrapping_neg();
        self.blocks.append(graph, graph.path(path), bias, &mut self.further);
        let instructions = instructions(&self.further[rest..]) as u32;
        let len = self.further.len() - rest;
        let mut first = [Leg::NONE; 2];
        let moved = self.further.drain(rest..rest + len.min(2));
        first.iter_mut().zip(moved).for_each(|(place, leg)| *place = leg);
        self.templates[path.index()] =
            Template { first, len: len as u32, instructions, rest: rest as u32 };
    }

    /// Learns the new paths, and returns the numbers of legs and of instructions. The loop is short,
    /// so the processor overlaps its cache misses.
    #[inline(never)]
    fn measure(&mut self, graph: &Graph, traversals: &[Traversal]) -> (usize, u32) {
        let (mut len, mut instructions) = (0, 0);
        let mut starts = mem::take(&mut self.placer.starts);
        starts.resize(traversals.len(), 0);
        let mut templates = &self.templates[..];
        for (traversal, start) in traversals.iter().zip(&mut starts) {
            let mut template = &templates[traversal.path().index()];
            if template.len == 0 {
                self.learn(graph, traversal.path());
                templates = &self.templates;
                template = &templates[traversal.path().index()];
            }
            *start = instructions;
            instructions += template.instructions;
            len += template.len as usize;
        }
        self.placer.starts = starts;
        (len, instructions)
    }

    /// Keeps the last edges of another source, before flow comes from `source`.
    fn switch_to(&mut self, source: SourceId, graph: &Graph) {
        if self.recent.as_mut().is_some_and(|it| it.source.replace(source) != Some(source)) {
            self.interrupt(graph);
        }
    }
}

/// Returns `len` legs of a list from `start` on, after making it long enough.
fn room(list: &mut Vec<Leg>, start: usize, len: usize) -> &mut [Leg] {
    list.resize(list.len().max(start + len), Leg::NONE);
    &mut list[start..][..len]
}

/// Writes the legs of some traversals. `out` must have room for one more.
#[inline(never)]
fn write_legs(templates: &[Template], further: &[Leg], traversals: &[Traversal], out: &mut [Leg]) {
    let mut next = 0;
    for traversal in traversals {
        let Template { first, len, rest, .. } = &templates[traversal.path().index()];
        let (address, len) = (traversal.address().0, *len as usize);
        // Writing two legs and dropping one is faster than a branch that is hard to predict.
        // Copying them whole and then correcting the addresses is faster than moving each.
        let pair: &mut [Leg; 2] = (&mut out[next..next + 2]).try_into().expect("two legs");
        *pair = *first;
        pair[0].address = first[0].address.wrapping_add(address);
        pair[1].address = first[1].address.wrapping_add(address);
        if len > 2 {
            for (leg, template) in
                out[next + 2..next + len].iter_mut().zip(&further[*rest as usize..])
            {
                *leg = *template;
                leg.address = template.address.wrapping_add(address);
            }
        }
        next += len;
    }
}

/// Returns the file offset at which a path starts.
fn offset_of(graph: &Graph, path: PathId) -> u64 {
    graph.block(graph.path(path)[0].block()).offset.0
}

fn instructions(legs: &[Leg]) -> u64 {
    legs.iter().map(|leg| u64::from(leg.instructions)).sum()
}

impl Transcriber for LegWriter<'_> {
    type Transcript = Legs;

    /// Inlined code has legs without instructions, among which a count of those gives no place.
    fn detail(&self) -> Detail {
        match self.blocks.input.shows_inlined {
            true => Detail::PathsBetweenTimes,
            false => Detail::PathsAndTime,
        }
    }

    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
        self.switch_to(by.source, graph);
        let bias = by.region.bias();
        let first = self.further.len();
        self.blocks.append(graph, edges, bias, &mut self.further);
        let new = &self.further[first..];
        self.legs.readings.add_batch(self.len, instructions(new));
        room(&mut self.legs.list, self.len, new.len()).copy_from_slice(new);
        self.len += new.len();
        self.further.truncate(first);
        if let Some(recent) = &mut self.recent {
            recent.add_edges(edges, bias);
            self.legs.biases.resize(self.len, bias);
        }
    }

    fn paths(&mut self, by: &Attribution, graph: &Graph, paths: TimedPaths<'_>) {
        let traversals = paths.traversals;
        self.switch_to(by.source, graph);
        self.templates.resize(graph.path_count(), Template::UNKNOWN);
        let (len, instructions) = self.measure(graph, traversals);
        let marks = self.timestamps.as_mut().map_or(paths.marks, |kept| {
            kept.clear();
            kept.extend(paths.marks.iter().filter(|mark| mark.timestamp().is_some()));
            kept
        });
        self.legs.readings.add_times(&mut self.placer, graph, TimedPaths { marks, ..paths });
        self.legs.readings.add_batch(self.len, instructions.into());
        let out = room(&mut self.legs.list, self.len, len + 1);
        write_legs(&self.templates, &self.further, traversals, out);
        self.len += len;
        if let Some(recent) = &mut self.recent {
            recent.add_paths(traversals);
            let new_paths = (self.offsets.len() as u32..graph.path_count() as u32).map(PathId);
            self.offsets.extend(new_paths.map(|path| offset_of(graph, path)));
            let first = self.legs.biases.len();
            self.legs.biases.resize(self.len + 1, 0);
            let mut out = &mut self.legs.biases[first..];
            for traversal in traversals {
                let path = traversal.path().index();
                let len = self.templates[path].len as usize;
                let bias = traversal.address().0.wrapping_sub(self.offsets[path]);
                // As with legs, writing one too many is faster than a branch.
                out[..2].fill(bias);
                if len > 2 {
                    out[2..len].fill(bias);
                }
                out = &mut out[len..];
            }
            self.legs.biases.pop();
        }
    }

    fn interrupt(&mut self, graph: &Graph) {
        if let Some(recent) = &mut self.recent {
            recent.interrupt(graph, self.len, &mut self.legs.last_edges);
        }
    }

    fn forget_paths(&mut self) {
        self.templates.clear();
        self.offsets.clear();
        self.placer = Placer::default();
        self.further.clear();
    }

    fn entries(&self) -> usize {
        self.len
    }

    fn take(&mut self) -> Legs {
        let len = mem::take(&mut self.len);
        let spare = self.spare_lists.pop();
        let mut list = spare.unwrap_or_else(|| Vec::with_capacity(len + len / 4));
        // A tape can be held for long, so a small one must not get a large list.
        if len < self.legs.list.capacity() / 4 {
            self.reuse(Legs { list, ..Legs::default() });
            let copy = self.legs.list[..len].to_vec();
            list = mem::replace(&mut self.legs.list, copy);
        }
        let biases = Vec::with_capacity(self.legs.biases.len());
        let readings = self.legs.readings.like();
        mem::replace(&mut self.legs, Legs { list, biases, readings, last_edges: Vec::new() })
    }

    fn reuse(&mut self, Legs { list, .. }: Legs) {
        self.spare_lists.push(list);
        self.spare_lists.sort_by_key(Vec::capacity);
        self.spare_lists.drain(..self.spare_lists.len().saturating_sub(SPARE_LISTS));
    }
}
