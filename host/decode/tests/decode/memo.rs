//! The fast path gives every kind of sink what the general walker would.

use std::collections::BTreeMap;

use coretrail_decode::{Decoder, Edge, Event, Graph, PlacedTime, Sink, TimedPaths, Traversal};

use crate::support::{Log, Step, decode, instructions};
use crate::workload::{Workload, workload};

/// The fast path never takes a single byte, so that is the way to decode without the memo.
#[test]
fn the_memo_changes_nothing() {
    for seed in 0..200 {
        let Workload { config, mut memory, trace, instructions: ran } = workload(seed);
        let steps = decode(&config, &mut memory, [&trace[..]]);
        assert!(steps == decode(&config, &mut memory, trace.chunks(1)), "seed {seed}");
        assert!(seed % 2 == 1 || instructions(&steps) == ran, "seed {seed}");
    }
}

/// The counts of each stretch from one `Resume` to the next.
#[derive(Default)]
struct Counter {
    only_counts: bool,
    counts_on: bool,
    stretches: Vec<BTreeMap<(u32, u64, u32, bool), u64>>,
    repeats: u64,
}

impl Sink for Counter {
    fn only_counts(&self) -> bool {
        self.only_counts
    }

    fn counts_on(&self) -> bool {
        self.counts_on
    }

    fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
        for edge in edges {
            let block = graph.block(edge.block());
            let key = (block.image.0, block.offset.0, block.len, edge.taken());
            *self.stretches.last_mut().unwrap().entry(key).or_default() += 1;
        }
    }

    fn repeated(&mut self, graph: &Graph, edges: &[Edge], times: u64) {
        self.repeats += times;
        (0..times).for_each(|_| self.edges(graph, edges));
    }

    fn event(&mut self, _: &Graph, event: Event) {
        if matches!(event, Event::Resume { .. }) && (!self.counts_on || self.stretches.is_empty()) {
            self.stretches.push(BTreeMap::new());
        }
    }
}

fn count(workload: &mut Workload, graph: &mut Graph, mut counter: Counter) -> Counter {
    let Workload { config, memory, trace, .. } = workload;
    Decoder::new(config).decode(trace, graph, memory, &mut counter);
    counter
}

#[test]
fn a_sink_that_only_counts_gets_the_same_counts() {
    let mut repeats = 0;
    for seed in 0..100 {
        let workload = &mut workload(seed);
        let [ordered, counted] = [false, true].map(|only_counts| {
            let counter = Counter { only_counts, counts_on: seed % 3 == 0, ..Counter::default() };
            count(workload, &mut Graph::new(), counter)
        });
        assert!(ordered.stretches == counted.stretches, "seed {seed}");
        assert_eq!(ordered.repeats, 0);
        repeats += counted.repeats;
    }
    assert!(repeats > 1000, "the memo was hardly used");
}

#[test]
fn a_memo_that_fills_up_gives_the_same_edges() {
    let small = || Graph::new().with_path_limit(20);
    let mut emptied = [0; 2];
    for seed in 0..40 {
        let workload = &mut workload(seed);
        let Workload { config, memory, trace, .. } = workload;
        let mut graph = small();
        let mut log = Log::default();
        let mut decoder = Decoder::new(config);
        decoder.decode(trace, &mut graph, memory, &mut log);
        decoder.finish(&mut graph, memory, &mut log);
        assert!(log.steps == decode(config, memory, trace.chunks(1)), "seed {seed}");
        emptied[0] += graph.path_generation();

        let ordered = count(workload, &mut Graph::new(), Counter::default());
        let mut graph = small();
        let counted =
            count(workload, &mut graph, Counter { only_counts: true, ..Counter::default() });
        assert!(ordered.stretches == counted.stretches, "seed {seed}");
        emptied[1] += graph.path_generation();
    }
    assert!(emptied.iter().all(|&times| times > 100), "the memo filled only {emptied:?} times");
}

/// Logs paths by their own addresses, and everything else as a [`Log`] does.
#[derive(Default)]
struct PathLog {
    log: Log,
    needs_time_in_place: bool,
    paths: usize,
}

impl Sink for PathLog {
    fn takes_paths(&self) -> bool {
        true
    }

    fn needs_time_in_place(&self) -> bool {
        self.needs_time_in_place
    }

    fn paths(&mut self, graph: &Graph, traversals: &[Traversal]) {
        self.paths += traversals.len();
        for traversal in traversals {
            let edges = graph.path(traversal.path());
            let bias = traversal.address().0.wrapping_sub(graph.block(edges[0].block()).offset.0);
            self.log.steps.extend(edges.iter().map(|edge| {
                let block = graph.block(edge.block());
                let [start, end] = [block.offset, block.end()].map(|at| at.0.wrapping_add(bias));
                Step::Block { start, end, taken: Some(edge.taken()) }
            }));
        }
    }

    fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.log.edges(graph, edges);
    }

    fn event(&mut self, graph: &Graph, event: Event) {
        self.log.event(graph, event);
    }
}

#[test]
fn a_sink_that_takes_paths_gets_the_same_flow() {
    let is_time =
        |step: &Step| matches!(step, Step::Event(Event::Timestamp { .. } | Event::Cycles(_)));
    let only = |steps: &[Step], keep: &dyn Fn(&Step) -> bool| -> Vec<Step> {
        let steps = steps.iter().filter(|step| !matches!(step, Step::Event(Event::Region(_))));
        steps.copied().filter(keep).collect()
    };
    let mut paths = 0;
    let mut times = 0;
    for seed in 0..100 {
        let Workload { config, mut memory, trace, .. } = workload(seed);
        let expected = decode(&config, &mut memory, trace.chunks(1));
        times += only(&expected, &is_time).len();
        for needs_time_in_place in [true, false] {
            let mut sink = PathLog { needs_time_in_place, ..PathLog::default() };
            let mut graph = Graph::new().with_path_limit(50);
            let mut decoder = Decoder::new(&config);
            for piece in trace.chunks(300) {
                decoder.decode(piece, &mut graph, &mut memory, &mut sink);
                if graph.has_many_paths() {
                    graph.forget_paths();
                }
            }
            decoder.finish(&mut graph, &mut memory, &mut sink);
            paths += sink.paths;

            let flow = |step: &Step| needs_time_in_place || !is_time(step);
            assert!(only(&sink.log.steps, &flow) == only(&expected, &flow), "seed {seed}");
            let events = |step: &Step| matches!(step, Step::Event(_));
            assert!(only(&sink.log.steps, &events) == only(&expected, &events), "seed {seed}");
        }
    }
    assert!(paths > 10_000 && times > 1000, "only {paths} paths and {times} times were seen");
}

/// Puts the times that come with paths in their places, and counts them.
#[derive(Default)]
struct PlacingLog(PathLog, usize);

impl Sink for PlacingLog {
    fn takes_paths(&self) -> bool {
        true
    }

    fn needs_time_in_place(&self) -> bool {
        false
    }

    fn timed_paths(&mut self, graph: &Graph, paths: TimedPaths<'_>) {
        let start = self.0.log.steps.len();
        self.0.paths(graph, paths.traversals);
        for (earlier, PlacedTime { traversal, edges, event }) in paths.times().enumerate() {
            let whole = paths.traversals[..traversal].iter().map(|it| graph.path(it.path()).len());
            let place = start + whole.sum::<usize>() + edges + earlier;
            self.0.log.steps.insert(place, Step::Event(event));
            self.1 += 1;
        }
    }

    fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.0.edges(graph, edges);
    }

    fn event(&mut self, graph: &Graph, event: Event) {
        self.0.event(graph, event);
    }
}

#[test]
fn times_that_come_with_paths_have_their_exact_places() {
    let without_regions = |mut steps: Vec<Step>| {
        steps.retain(|step| !matches!(step, Step::Event(Event::Region(_))));
        steps
    };
    let mut placed = 0;
    for seed in 0..100 {
        let Workload { config, mut memory, trace, .. } = workload(seed);
        let expected = decode(&config, &mut memory, trace.chunks(1));
        let (mut sink, mut graph) = (PlacingLog::default(), Graph::new());
        let mut decoder = Decoder::new(&config);
        decoder.decode(&trace, &mut graph, &mut memory, &mut sink);
        decoder.finish(&mut graph, &mut memory, &mut sink);
        assert!(without_regions(sink.0.log.steps) == without_regions(expected), "seed {seed}");
        placed += sink.1;
    }
    assert!(placed > 500, "only {placed} times came with paths");
}
