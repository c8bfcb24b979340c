//! Shares each cycle count, or the time between two timestamps, equally among the instructions that
//! it covers.
//!
//! Each such amount gives a *rate* per instruction, in fixed point, and each block sums the rates of
//! its executions. These sums are exact, so they do not depend on how the trace was divided.

use std::mem;

use coretrail_decode::{Block, BlockId, Config, Edge, Event, Graph, PathId, Traversal};
use coretrail_format::records::TraceClock;
use coretrail_input::model::Metric;

use super::rates::RateSums;
use crate::flow::{PathTime, Paths};

/// The number of bits after the binary point of a rate.
const FRACTION_BITS: u32 = 22;

/// An amount that covers more instructions than this is not shared out. A trace unit emits a cycle
/// count after at most 4,095 cycles, and a timestamp at least with each synchronization.
const MOST_INSTRUCTIONS: u64 = 1 << 18;

/// Says which of the trace's readings are shared among blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gauge {
    /// The cycle counts.
    Cycles,
    /// The timestamps.
    Time,
}

impl Gauge {
    /// Returns the readings that go with `metric`. Cycles are shown beside any count that is not a time.
    pub fn of(metric: Metric) -> Self {
        if matches!(metric, Metric::Time | Metric::Wall) { Self::Time } else { Self::Cycles }
    }

    /// Returns whether a trace unit with this configuration gives such readings.
    pub(super) fn is_in(self, config: &Config) -> bool {
        match self {
            Self::Cycles => config.cycle_counts(),
            Self::Time => config.timestamps(),
        }
    }
}

/// Picks the readings of a gauge out of the events.
#[derive(Clone, Copy)]
pub(super) struct Meter {
    pub gauge: Gauge,
    /// Turns timestamps into nanoseconds. Without it they stay ticks.
    pub clock: Option<TraceClock>,
}

impl Meter {
    /// Returns what an event says about the cost of the flow before it.
    #[inline]
    pub fn reading(self, event: Event) -> Option<Reading> {
        match (self.gauge, event) {
            (Gauge::Cycles, Event::Cycles(cycles)) => Some(Reading::Cycles(cycles.unwrap_or(0))),
            (Gauge::Time, Event::Timestamp { value, .. }) => {
                Some(Reading::Time(self.clock.map_or(value, |clock| clock.nanoseconds(value))))
            }
            (_, Event::Gap(_) | Event::End { .. }) | (Gauge::Time, Event::TraceOn { .. }) => {
                Some(Reading::Break)
            }
            _ => None,
        }
    }
}

/// Something that ends a stretch of flow.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    /// The stretch took this many cycles.
    Cycles(u32),
    /// The stretch ended at this time, and the next one begins.
    Time(u64),
    /// The flow broke, so the cost of the stretch is unknown.
    Break,
}

impl Reading {
    /// Returns the rate of a stretch. `since` is the time of its start, and becomes that of its end.
    fn rate(self, since: &mut Option<u64>, instructions: u64) -> u64 {
        let amount = match self {
            Self::Cycles(cycles) => cycles.into(),
            Self::Time(time) => since.replace(time).map_or(0, |since| time.saturating_sub(since)),
            Self::Break => {
                *since = None;
                0
            }
        };
        match instructions {
            1..=MOST_INSTRUCTIONS => {
                ((amount.min(u32::MAX.into()) << FRACTION_BITS) + instructions / 2) / instructions
            }
            _ => 0,
        }
    }
}

/// Turns the sum of a block's rates into its share of the readings, to the nearest whole number.
pub(super) fn share_of(block: &Block, rates: u64) -> u64 {
    let exact = u128::from(rates) * u128::from(block.instructions);
    ((exact + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS) as u64
}

/// What one source has run since its last reading.
pub(super) struct Untimed {
    paths: Vec<PathId>,
    blocks: Vec<BlockId>,
    instructions: u64,
    since: Option<u64>,
    /// Whether the next reading also covers flow of an earlier part.
    continues: bool,
    head: Option<(Covered, Reading)>,
}

impl Untimed {
    pub fn new(continues: bool) -> Self {
        Self {
            paths: Vec::new(),
            blocks: Vec::new(),
            instructions: 0,
            since: None,
            continues,
            head: None,
        }
    }

    pub fn add_edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.instructions += instructions(graph, edges);
        if self.instructions <= MOST_INSTRUCTIONS {
            self.blocks.extend(edges.iter().map(|edge| edge.block()));
        }
    }

    /// Adds paths, and shares out the readings that `meter` finds among them.
    pub fn add_paths(
        &mut self,
        graph: &Graph,
        paths: Paths<'_>,
        meter: Meter,
        rates: &mut RateSums,
    ) {
        rates.grow(graph);
        let Paths { traversals, times } = paths;
        let reading = |time: &PathTime| meter.reading(time.mark.event());
        let is_reading = |time: &PathTime| reading(time).is_some();
        let ends = times.iter().position(is_reading).zip(times.iter().rposition(is_reading));
        let Some((first, last)) = ends else {
            return self.add_whole_paths(graph, traversals, rates);
        };
        let (times, first, last) = (&times[first..=last], &times[first], &times[last]);
        let path = |time: &PathTime| graph.path(traversals[time.traversal()].path());
        self.add_whole_paths(graph, &traversals[..first.traversal()], rates);
        self.add_edges(graph, &path(first)[..first.edges()]);
        reading(first).into_iter().for_each(|reading| self.end(reading, graph, rates));
        rates.add_between(graph, Paths { traversals, times }, |time, instructions| {
            Some(reading(time)?.rate(&mut self.since, instructions))
        });
        self.add_edges(graph, &path(last)[last.edges()..]);
        self.add_whole_paths(graph, &traversals[last.traversal() + 1..], rates);
    }

    fn add_whole_paths(&mut self, graph: &Graph, traversals: &[Traversal], rates: &mut RateSums) {
        for traversal in traversals {
            self.instructions += u64::from(rates.instructions(graph, traversal.path()));
        }
        if self.instructions <= MOST_INSTRUCTIONS {
            self.paths.extend(traversals.iter().map(Traversal::path));
        }
    }

    /// Shares a reading among what has run, and starts again.
    pub fn end(&mut self, reading: Reading, graph: &Graph, rates: &mut RateSums) {
        let rate = reading.rate(&mut self.since, self.instructions);
        if mem::take(&mut self.continues) {
            self.head = Some((self.take(graph), reading));
            return;
        }
        self.instructions = 0;
        rates.grow(graph);
        self.paths.drain(..).for_each(|path| rates.add_to_path(path, rate));
        self.blocks.drain(..).for_each(|block| rates.add_to_block(block, rate));
    }

    /// Ends the part, and returns what only its neighbours can complete.
    pub fn into_seam(mut self, graph: &Graph) -> Option<Box<ReadingSeam>> {
        let tail = self.take(graph);
        (self.head.is_some() || tail.instructions > 0 || tail.since.is_some())
            .then(|| Box::new(ReadingSeam { head: self.head, tail }))
    }

    fn take(&mut self, graph: &Graph) -> Covered {
        let in_paths = self.paths.drain(..).flat_map(|path| graph.path(path));
        let ids = in_paths.map(|edge| edge.block()).chain(self.blocks.drain(..));
        let instructions = mem::take(&mut self.instructions);
        let ids = ids.filter(|_| instructions <= MOST_INSTRUCTIONS);
        Covered {
            blocks: ids.map(|id| *graph.block(id)).collect(),
            instructions,
            since: self.since,
        }
    }
}

fn instructions(graph: &Graph, edges: &[Edge]) -> u64 {
    edges.iter().map(|edge| u64::from(graph.block(edge.block()).instructions)).sum()
}

/// Executions of blocks that one reading covers.
#[derive(Default)]
pub(super) struct Covered {
    /// The time at which they began, if it is known.
    since: Option<u64>,
    blocks: Vec<Block>,
    instructions: u64,
}

impl Covered {
    fn append(&mut self, mut other: Self) {
        self.instructions += other.instructions;
        if self.instructions <= MOST_INSTRUCTIONS {
            self.blocks.append(&mut other.blocks);
        }
    }
}

/// The flow at the two ends of a part, whose readings also cover flow of its neighbours.
pub(super) struct ReadingSeam {
    /// The flow up to the part's first reading, and that reading.
    head: Option<(Covered, Reading)>,
    /// The flow after its last reading.
    tail: Covered,
}

impl ReadingSeam {
    /// Joins the part to the flow `before` it, and passes each block that gets a rate to `share`.
    pub fn join(self, before: &mut Covered, mut share: impl FnMut(Block, u64)) {
        if let Some((head, reading)) = self.head {
            before.append(head);
            let Covered { blocks, instructions, mut since } = mem::take(before);
            let rate = reading.rate(&mut since, instructions);
            blocks.into_iter().for_each(|block| share(block, rate));
        }
        before.since = self.tail.since.or(before.since);
        before.append(self.tail);
    }
}
