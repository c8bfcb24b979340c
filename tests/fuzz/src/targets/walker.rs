//! Fuzzes the whole decoder. The parts are a [trace unit](super::trace_unit), its trace, and the
//! code.

use std::collections::BTreeMap;

use coretrail_decode::{Address, Config, Decoder, Edge, Event, FlatMemory, Graph, Region, Sink};

use super::trace_unit::{self, PROTOCOLS};
use crate::{Target, parts, program::BASE};

pub const TARGET: Target = Target { name: "walker", run, seeds };

/// One step of the decoded flow, in a form that does not depend on the IDs of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Block { start: Address, end: Address, taken: bool },
    Event(Event),
}

#[derive(Default)]
struct Log {
    only_counts: bool,
    region: Region,
    steps: Vec<Step>,
    counts: BTreeMap<(u32, u64, u32, bool), u64>,
}

impl Sink for Log {
    fn only_counts(&self) -> bool {
        self.only_counts
    }

    fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.repeated(graph, edges, 1);
        for edge in edges.iter().filter(|_| !self.only_counts) {
            let block = graph.block(edge.block());
            let region = self.region;
            let (start, end) = (region.address(block.offset), region.address(block.end()));
            assert!(block.image == region.image && region.contains(start) && end <= region.end);
            self.steps.push(Step::Block { start, end, taken: edge.taken() });
        }
    }

    fn repeated(&mut self, graph: &Graph, edges: &[Edge], times: u64) {
        for edge in edges {
            let block = graph.block(edge.block());
            let key = (block.image.0, block.offset.0, block.len, edge.taken());
            *self.counts.entry(key).or_default() += times;
        }
    }

    fn event(&mut self, _: &Graph, event: Event) {
        if let Event::Region(region) = event {
            self.region = region;
        }
        self.steps.push(Step::Event(event));
    }
}

fn run(input: &[u8]) -> bool {
    let [unit, trace, code] = parts::first(input);
    let Some((config, size)) = trace_unit::read(unit, &PROTOCOLS) else { return false };
    let mut memory = FlatMemory::new();
    // The code is mapped several times. Short addresses reach the first copy, and address
    // arithmetic overflows in the last two.
    let len = code.len().min(BASE as usize);
    for start in [0, BASE, (1 << 32) - len as u64, (len as u64).wrapping_neg()] {
        memory.add(Address(start), &code[..len]);
    }
    let whole = decode(&config, &mut memory, [trace], false);
    assert!(whole.steps == decode(&config, &mut memory, trace.chunks(size), false).steps);
    assert!(whole.counts == decode(&config, &mut memory, [trace], true).counts);
    !whole.counts.is_empty()
}

fn decode<'a>(
    config: &Config,
    memory: &mut FlatMemory,
    pieces: impl IntoIterator<Item = &'a [u8]>,
    only_counts: bool,
) -> Log {
    let mut decoder = Decoder::new(config);
    let mut graph = Graph::new();
    let mut log = Log { only_counts, ..Log::default() };
    for piece in pieces {
        decoder.decode(piece, &mut graph, memory, &mut log);
    }
    decoder.finish(&mut graph, memory, &mut log);
    log
}

fn seeds() -> Vec<Vec<u8>> {
    PROTOCOLS.into_iter().flat_map(trace_unit::seeds).map(parts::join).collect()
}
