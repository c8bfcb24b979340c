//! The timestamps and cycle counts that lie among legs.

use std::{mem, ops::Range};

use coretrail_decode::{Event, Graph, PathId, TimeMark, TimedPaths};

/// What the trace says of the time at some instruction.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    Timestamp(u64),
    /// The cycles since the last such reading.
    Cycles(u64),
}

impl Reading {
    /// A count that the trace unit does not know adds nothing.
    #[inline]
    pub fn of_cycles(count: Option<u32>) -> Self {
        Self::Cycles(count.unwrap_or(0).into())
    }

    #[inline]
    pub fn of(event: Event) -> Option<Self> {
        match event {
            Event::Timestamp { value, .. } => Some(Self::Timestamp(value)),
            Event::Cycles(cycles) => Some(Self::of_cycles(cycles)),
            _ => None,
        }
    }
}

/// The readings of one part. A leg is not cut at a reading, so their places count instructions.
#[derive(Default)]
pub(super) struct Readings {
    /// Each has the number of instructions that the part had run.
    list: Vec<(u64, Reading)>,
    /// For each item of flow, its first leg and the instructions before that.
    starts: Vec<(usize, u64)>,
    instructions: u64,
}

impl Readings {
    /// Returns empty readings, with room for as many as these.
    pub fn like(&self) -> Self {
        Self { list: Vec::with_capacity(self.list.len()), ..Self::default() }
    }

    pub fn begin_flow(&mut self, first_leg: usize) {
        self.starts.push((first_leg, self.instructions));
    }

    /// Notes the instructions of a batch of flow.
    pub fn pass(&mut self, instructions: u64) {
        self.instructions += instructions;
    }

    /// Adds the times among the paths of the coming batch.
    #[inline]
    pub fn add_times(&mut self, placer: &mut Placer, graph: &Graph, paths: TimedPaths<'_>) {
        if paths.marks.is_empty() {
            return;
        }
        let first = self.list.len();
        let reading = |mark: &TimeMark| Reading::of(mark.event()).expect("a time is a reading");
        self.list.extend(paths.marks.iter().map(|mark| (self.instructions, reading(mark))));
        placer.place(graph, paths, self.list[first..].iter_mut().map(|(position, _)| position));
    }

    /// Returns the readings from `leg` on, which must begin an item of flow. The flow before that leg
    /// is taken to have had `instructions`.
    pub fn from(&self, leg: usize, instructions: u64) -> ReadingsAhead<'_> {
        let start = self.instructions_before(leg);
        ReadingsAhead {
            list: &self.list[self.count_until(start)..],
            shift: instructions.wrapping_sub(start),
        }
    }

    /// Lists the readings of some whole items of flow.
    pub fn of(&self, legs: Range<usize>) -> impl Iterator<Item = Reading> {
        let [start, end] = [legs.start, legs.end].map(|leg| self.instructions_before(leg));
        self.list[self.count_until(start)..self.count_until(end)].iter().map(|&(_, it)| it)
    }

    fn instructions_before(&self, leg: usize) -> u64 {
        let item = self.starts.partition_point(|&(first, _)| first < leg);
        self.starts.get(item).map_or(self.instructions, |&(_, before)| before)
    }

    fn count_until(&self, instructions: u64) -> usize {
        self.list.partition_point(|&(position, _)| position <= instructions)
    }
}

/// Turns the place of a time among paths into a number of instructions.
#[derive(Default)]
pub(super) struct Placer {
    /// For each traversal of the latest batch, the instructions of those before it.
    pub starts: Vec<u32>,
    /// For each path that a time has fallen in, its index in `before_edges`, plus 1.
    paths: Vec<u32>,
    /// For each edge of those paths, the instructions of the path before it.
    before_edges: Vec<u32>,
    /// This is only room to work in.
    places: Vec<(usize, usize)>,
}

impl Placer {
    /// Adds to each position the instructions before its time. [`Self::starts`] must be for `paths`.
    ///
    /// Each loop is short, so that the processor overlaps its searches or its cache misses.
    #[inline]
    fn place<'p>(
        &mut self,
        graph: &Graph,
        paths: TimedPaths<'_>,
        positions: impl Iterator<Item = &'p mut u64>,
    ) {
        self.paths.resize(graph.path_count(), 0);
        let mut places = mem::take(&mut self.places);
        places.clear();
        places.extend(paths.times().map(|time| (time.traversal, time.edges)));
        for (traversal, edge) in &mut places {
            let path = paths.traversals[*traversal].path();
            if self.paths[path.index()] == 0 {
                self.learn(graph, path);
            }
            *edge += self.paths[path.index()] as usize - 1;
        }
        for (position, &(traversal, edge)) in positions.zip(&places) {
            *position += u64::from(self.starts[traversal] + self.before_edges[edge]);
        }
        self.places = places;
    }

    #[cold]
    fn learn(&mut self, graph: &Graph, path: PathId) {
        self.paths[path.index()] = self.before_edges.len() as u32 + 1;
        let mut instructions = 0;
        for edge in graph.path(path) {
            self.before_edges.push(instructions);
            instructions += graph.block(edge.block()).instructions;
        }
    }
}

/// The readings that a track has not reached yet.
pub(crate) struct ReadingsAhead<'a> {
    list: &'a [(u64, Reading)],
    /// From the instructions of the part to those of the track.
    shift: u64,
}

impl ReadingsAhead<'_> {
    /// Takes the readings up to so many instructions. Each comes with its own number of those.
    #[inline]
    pub fn until(&mut self, instructions: u64) -> impl Iterator<Item = (u64, Reading)> {
        let shift = self.shift;
        let is_due = |(position, _): &&(u64, Reading)| position.wrapping_add(shift) <= instructions;
        let (due, later) = self.list.split_at(self.list.iter().take_while(is_due).count());
        self.list = later;
        due.iter().map(move |&(position, reading)| (position.wrapping_add(shift), reading))
    }
}
