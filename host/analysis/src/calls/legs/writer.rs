//! Turns edges and paths into legs. Each path is worked out when it first runs.

use std::{mem, sync::Mutex};

use coretrail_decode::{Edge, Graph, PathId, TimeMark, TimedPaths, Traversal};
use coretrail_input::{Input, model::SourceId};

use super::{
    blocks::BlockLegs,
    last::RecentFlow,
    leg::Leg,
    lists::{Legs, OpenLegs},
    readings::Placer,
};
use crate::{
    flow::{Attribution, Detail, ordered::Transcriber},
    profile::Functions,
};

/// The legs of a path. It fills one cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Template {
    /// The legs, if there are no more than fit here.
    few: [Leg; 2],
    /// The number of legs. It is 0 until the path has run.
    len: u32,
    instructions: u32,
    /// If there are more legs, the index of the first in [`LegWriter::further`].
    start: u32,
}

impl Template {
    const UNKNOWN: Self = Self { few: [Leg::NONE; 2], len: 0, instructions: 0, start: 0 };

    #[inline(always)]
    fn legs<'t>(&'t self, further: &'t [Leg]) -> &'t [Leg] {
        let (start, len) = (self.start as usize, self.len as usize);
        self.few.get(..len).unwrap_or_else(|| &further[start..start + len])
    }
}

pub(crate) struct LegWriter<'a> {
    blocks: BlockLegs<'a>,
    /// This is `None` if no edges are to be kept.
    recent: Option<RecentFlow>,
    /// This is indexed by path.
    templates: Vec<Template>,
    further: Vec<Leg>,
    out: OpenLegs,
    placer: Placer,
    /// If cycle counts are left out, this is room for the other times of some paths.
    timestamps: Option<Vec<TimeMark>>,
}

impl<'a> LegWriter<'a> {
    /// All the writers of one walk share `functions`, so that their IDs agree. `kept_edges` says
    /// how many edges to keep before each interruption.
    pub fn new(input: &'a Input, functions: &'a Mutex<Functions>, kept_edges: usize) -> Self {
        Self {
            blocks: BlockLegs::new(input, functions),
            recent: (kept_edges > 0).then(|| RecentFlow::new(kept_edges)),
            templates: Vec::new(),
            further: Vec::new(),
            out: OpenLegs::new(!input.shows_inlined),
            placer: Placer::default(),
            timestamps: None,
        }
    }

    /// Leaves out the cycle counts among paths unless they are `needed`, which saves time.
    pub fn with_cycles(self, needed: bool) -> Self {
        Self { timestamps: (!needed).then(Vec::new), ..self }
    }

    #[cold]
    fn learn(&mut self, graph: &Graph, path: PathId) {
        let start = self.further.len();
        self.blocks.append(graph, graph.path(path), &mut self.further);
        let legs = &self.further[start..];
        let template = &mut self.templates[path.index()];
        (template.len, template.start) = (legs.len() as u32, start as u32);
        template.instructions = instructions(legs) as u32;
        if let Some(few) = template.few.get_mut(..legs.len()) {
            few.copy_from_slice(legs);
            self.further.truncate(start);
        }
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

fn instructions(legs: &[Leg]) -> u64 {
    legs.iter().map(|leg| leg.run.instructions()).sum()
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

    fn begin_flow(&mut self) {
        self.out.end_shortcut();
        self.out.legs.readings.begin_flow(self.out.legs.list.len());
    }

    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
        self.switch_to(by.source, graph);
        let bias = by.region.bias();
        let first = self.further.len();
        self.blocks.append(graph, edges, &mut self.further);
        let new = &self.further[first..];
        self.out.legs.readings.pass(instructions(new));
        self.out.extend(new.len(), [(new, bias)].into_iter());
        self.further.truncate(first);
        if let Some(recent) = &mut self.recent {
            recent.add_edges(edges, bias);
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
        let readings = &mut self.out.legs.readings;
        readings.add_times(&mut self.placer, graph, TimedPaths { marks, ..paths });
        readings.pass(instructions.into());
        let (templates, further) = (&self.templates[..], &self.further[..]);
        let groups = traversals.iter().map(move |traversal| {
            let legs = templates[traversal.path().index()].legs(further);
            (legs, traversal.address().0.wrapping_sub(legs[0].offset.0))
        });
        self.out.extend(len, groups);
        if let Some(recent) = &mut self.recent {
            recent.add_paths(traversals);
        }
    }

    fn interrupt(&mut self, graph: &Graph) {
        if let Some(recent) = &mut self.recent {
            let legs = &mut self.out.legs;
            recent.interrupt(graph, legs.list.len(), &mut legs.last_edges);
        }
    }

    fn forget_paths(&mut self) {
        self.templates.clear();
        self.placer = Placer::default();
        self.further.clear();
    }

    fn entries(&self) -> usize {
        self.out.legs.list.len()
    }

    fn take(&mut self) -> Legs {
        self.out.take()
    }

    fn reuse(&mut self, spent: Legs) {
        self.out.reuse(spent);
    }
}
