//! The two short cuts that profiles take: the memo of atom runs, and decoding a chunk in parts.

use std::collections::BTreeMap;

use coretrail_conformance::ours::Recorder;
use coretrail_conformance::{Case, Step};
use coretrail_decode::{Address, Decoder, Edge, Event, FlatMemory, Graph, Region, Sink};
use coretrail_encoder::Random;

use crate::seeds::{check, describe, is_the_truth, pieces};

/// How often each address ran, as the change from the address before it.
#[derive(Debug, Default, PartialEq, Eq)]
struct Histogram(BTreeMap<u64, i64>);

impl Histogram {
    fn add(&mut self, start: u64, end: u64, times: i64) {
        for (address, change) in [(start, times), (end, -times)] {
            let total = self.0.entry(address).or_default();
            *total += change;
            if *total == 0 {
                self.0.remove(&address);
            }
        }
    }
}

#[derive(Default)]
struct Counter {
    /// Counted edges may come in any order, so the region of each image is kept.
    regions: BTreeMap<u32, Region>,
    histogram: Histogram,
    repeats: u64,
}

impl Counter {
    fn count(&mut self, graph: &Graph, edges: &[Edge], times: u64) {
        for block in edges.iter().map(|edge| graph.block(edge.block())) {
            let region = self.regions[&block.image.0];
            let [start, end] = [block.offset, block.end()].map(|offset| region.address(offset).0);
            self.histogram.add(start, end, times as i64);
        }
    }
}

impl Sink for Counter {
    fn edges(&mut self, graph: &Graph, edges: &[Edge]) {
        self.count(graph, edges, 1);
    }

    fn event(&mut self, _: &Graph, event: Event) {
        if let Event::Region(region) = event {
            self.regions.insert(region.image.0, region);
        }
    }

    fn only_counts(&self) -> bool {
        true
    }

    fn repeated(&mut self, graph: &Graph, edges: &[Edge], times: u64) {
        self.repeats += times;
        self.count(graph, edges, times);
    }
}

fn memory(case: &Case) -> FlatMemory {
    let mut memory = FlatMemory::new();
    for code in case.program.code() {
        memory.add(Address(code.address), code.bytes);
    }
    memory
}

#[test]
fn counting_gives_the_true_count_of_every_instruction() {
    let repeats = std::cell::Cell::new(0);
    check(300, true, |case| {
        let (mut graph, mut memory) = (Graph::new(), memory(case));
        let mut random = Random::new(case.seed);
        for source in &case.sources {
            let (mut decoder, mut counter) =
                (Decoder::new(&source.unit.config()), Counter::default());
            for piece in pieces(&mut random, &source.trace, 2000) {
                decoder.decode(piece, &mut graph, &mut memory, &mut counter);
            }
            decoder.finish(&mut graph, &mut memory, &mut counter);
            repeats.set(repeats.get() + counter.repeats);

            let mut truth = Histogram::default();
            for step in source.truth.steps() {
                if let Step::Range { start, end, .. } = *step {
                    truth.add(start, end, 1);
                }
            }
            if counter.histogram != truth {
                return Err(describe(source, "the counts differ"));
            }
        }
        Ok(())
    });
    assert_ne!(repeats.get(), 0, "the memo was never used");
}

#[test]
fn a_decoder_that_started_late_can_take_over_once_it_agrees() {
    let handovers = std::cell::Cell::new(0);
    check(200, true, |case| {
        let (mut graph, mut memory) = (Graph::new(), memory(case));
        let mut random = Random::new(case.seed);
        for source in &case.sources {
            let config = source.unit.config();
            let start = random.below(source.trace.len() as u32) as usize;
            let mut recorder = Recorder::default();
            let mut decoder = Decoder::new(&config);
            decoder.decode(&source.trace[..start], &mut graph, &mut memory, &mut recorder);
            let mut late_recorder = Recorder::default();
            let mut late = Some(Decoder::new(&config).with_offset(start as u64));
            for piece in pieces(&mut random, &source.trace[start..], 12) {
                decoder.decode(piece, &mut graph, &mut memory, &mut recorder);
                if let Some(late) = &mut late {
                    late.decode(piece, &mut graph, &mut memory, &mut late_recorder);
                }
                if let Some(late) = late.take_if(|late| late.agrees_with(&decoder)) {
                    decoder = late;
                    handovers.set(handovers.get() + 1);
                }
            }
            decoder.finish(&mut graph, &mut memory, &mut recorder);
            is_the_truth(source, &recorder.flow)?;
        }
        Ok(())
    });
    assert_ne!(handovers.get(), 0, "no late decoder ever agreed");
}
