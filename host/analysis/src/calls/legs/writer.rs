//! Turns edges and paths into legs. Each path is worked out when it first runs.

use std::{mem, sync::Mutex};

use coretrail_decode::{Edge, Graph, PathId, Traversal};
use coretrail_input::{Input, model::SourceId};

use super::{
    blocks::BlockLegs,
    last::RecentFlow,
    leg::Leg,
    lists::{Legs, OpenLegs},
    shortcut::Group,
};
use crate::{
    flow::{Attribution, Detail, Paths, ordered::Transcriber},
    profile::Functions,
};

/// The legs of a path.
#[derive(Clone, Copy, Default)]
struct Template {
    /// A range of [`LegWriter::legs`]. It is empty until the path has run.
    start: u32,
    end: u32,
    instructions: u32,
}

pub(crate) struct LegWriter<'a> {
    blocks: BlockLegs<'a>,
    /// This is `None` if no edges are to be kept.
    recent: Option<RecentFlow>,
    /// This is indexed by path.
    templates: Vec<Template>,
    legs: Vec<Leg>,
    out: OpenLegs,
    keeps_cycles: bool,
    /// This is only room to work in.
    groups: Vec<Group>,
}

impl<'a> LegWriter<'a> {
    /// All the writers of one walk share `functions`, so that their IDs agree. `kept_edges` says
    /// how many edges to keep before each interruption.
    pub fn new(input: &'a Input, functions: &'a Mutex<Functions>, kept_edges: usize) -> Self {
        Self {
            blocks: BlockLegs::new(input, functions),
            recent: (kept_edges > 0).then(|| RecentFlow::new(kept_edges)),
            templates: Vec::new(),
            legs: Vec::new(),
            out: OpenLegs::new(!input.shows_inlined),
            keeps_cycles: true,
            groups: Vec::new(),
        }
    }

    /// Leaves out the cycle counts among paths unless they are `needed`, which saves time.
    pub fn with_cycles(self, needed: bool) -> Self {
        Self { keeps_cycles: needed, ..self }
    }

    #[cold]
    fn learn(&mut self, graph: &Graph, path: PathId) {
        let start = self.legs.len();
        self.blocks.append(graph, graph.path(path), &mut self.legs);
        self.templates[path.index()] = Template {
            start: start as u32,
            end: self.legs.len() as u32,
            instructions: instructions(&self.legs[start..]) as u32,
        };
    }

    /// Finds the group of each traversal, and returns the numbers of legs and of instructions. The loop
    /// is short, so the processor overlaps its cache misses.
    #[inline(never)]
    fn find_groups(
        &mut self,
        graph: &Graph,
        traversals: &[Traversal],
        groups: &mut [Group],
    ) -> (usize, u32) {
        let (mut len, mut instructions) = (0, 0);
        let (mut templates, mut legs) = (&self.templates[..], &self.legs[..]);
        for (traversal, group) in traversals.iter().zip(groups) {
            let mut template = templates[traversal.path().index()];
            if template.end == 0 {
                self.learn(graph, traversal.path());
                (templates, legs) = (&self.templates, &self.legs);
                template = templates[traversal.path().index()];
            }
            let Template { start, end, .. } = template;
            let bias = traversal.address().0.wrapping_sub(legs[start as usize].offset.0);
            *group = Group { start, end, bias };
            instructions += template.instructions;
            len += end - start;
        }
        (len as usize, instructions)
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
        match (self.blocks.input.shows_inlined, self.keeps_cycles) {
            (true, _) => Detail::PathsBetweenTimes,
            (false, true) => Detail::PathsAndTime,
            (false, false) => Detail::PathsAndTimestamps,
        }
    }

    fn begin_flow(&mut self) {
        self.out.end_shortcut();
        self.out.legs.readings.begin_flow(self.out.legs.list.len());
    }

    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
        self.switch_to(by.source, graph);
        let bias = by.region.bias();
        let first = self.legs.len();
        self.blocks.append(graph, edges, &mut self.legs);
        let new = &self.legs[first..];
        self.out.legs.readings.pass(instructions(new));
        self.out.extend_in_one_region(new, bias);
        self.legs.truncate(first);
        if let Some(recent) = &mut self.recent {
            recent.add_edges(edges, bias);
        }
    }

    fn paths(&mut self, by: &Attribution, graph: &Graph, paths: Paths<'_>) {
        let traversals = paths.traversals;
        self.switch_to(by.source, graph);
        self.templates.resize(graph.path_count(), Template::default());
        let mut groups = mem::take(&mut self.groups);
        groups.resize(traversals.len(), Group::default());
        let (len, instructions) = self.find_groups(graph, traversals, &mut groups);
        self.out.legs.readings.add_times(paths.times);
        self.out.legs.readings.pass(instructions.into());
        self.out.extend(&self.legs, &mut groups, len);
        self.groups = groups;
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
        self.legs.clear();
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
