use std::collections::{BTreeMap, HashMap};

use coretrail_decode::{Block, Event, FileOffset};

use super::*;
use crate::flow::testing::{Entry, input, walk_small, whole};
use crate::profile::Location;

/// The counts, made edge by edge from the whole flow.
#[derive(Default)]
struct Expected {
    /// How often the branch was not taken and taken, and the cycles.
    blocks: HashMap<Block, ([u64; 2], f64)>,
    ranges: BTreeMap<(Location, FileOffset), u64>,
    branches: BTreeMap<(Location, Location), (u64, u64)>,
}

impl Expected {
    fn add_source(&mut self, flow: &[Entry]) {
        let mut run: Vec<Block> = Vec::new();
        let mut jumping: Option<Block> = None;
        let mut untimed: Vec<Block> = Vec::new();
        for entry in flow {
            match *entry {
                Entry::Edge(block, taken) => {
                    self.blocks.entry(block).or_default().0[usize::from(taken)] += 1;
                    self.land(jumping.take(), Some(block.offset));
                    if run.last().is_some_and(|last| last.end() != block.offset) {
                        self.close(&mut run);
                    }
                    run.push(block);
                    untimed.push(block);
                    if taken {
                        self.close(&mut run);
                        jumping = Some(block);
                    }
                }
                Entry::Event(Event::Cycles(cycles)) => {
                    let all: u32 = untimed.iter().map(|block| block.instructions).sum();
                    let each = f64::from(cycles.unwrap_or(0)) / f64::from(all);
                    for block in untimed.drain(..) {
                        self.blocks.entry(block).or_default().1 +=
                            each * f64::from(block.instructions);
                    }
                }
                Entry::Event(event) if event.breaks_flow() => {
                    let target = event.stopped_at().filter(|at| (0x1000..0x1010).contains(&at.0));
                    self.land(jumping.take(), target.map(|at| FileOffset(at.0 - 0x1000)));
                    if matches!(event, Event::Gap(_) | Event::End { .. }) {
                        untimed.clear();
                    }
                }
                Entry::Event(_) => {}
            }
        }
        self.close(&mut run);
    }

    fn land(&mut self, from: Option<Block>, to: Option<FileOffset>) {
        if let Some((from, to)) = from.zip(to) {
            self.branches.entry(((from.image, from.last()), (from.image, to))).or_default().0 += 1;
        }
    }

    fn close(&mut self, run: &mut Vec<Block>) {
        if let Some((first, last)) = run.first().zip(run.last()) {
            *self.ranges.entry(((first.image, first.offset), last.last())).or_default() += 1;
        }
        run.clear();
    }
}

#[test]
fn counts_are_those_of_the_whole_flow_however_it_is_divided() {
    for seed in 0..12 {
        let input = &input(seed);
        let filter = &Filter::default();
        let count = |lists, jobs, part| {
            let sums = FlowSums::new(input, filter, lists, Some(super::Gauge::Cycles));
            let health = walk_small(input, jobs, part, &|| vec![sums.counter()]);
            (sums.finish(), health)
        };
        let (counts, health) = count(FlowLists::All, 1, 1 << 20);
        for (jobs, part) in [(1, 40), (2, 3001), (5, 700)] {
            use FlowLists::{All, Blocks, BlocksAndTargets, RangesAndBranches};
            for lists in [All, RangesAndBranches, BlocksAndTargets, Blocks] {
                let mut wanted = counts.clone();
                wanted.keep(lists);
                let found = count(lists, jobs, part);
                assert_eq!(found, (wanted, health.clone()), "seed {seed}, {jobs} jobs, {lists:?}");
            }
        }

        let mut expected = Expected::default();
        whole(input).0.0.values().for_each(|flow| expected.add_source(flow));
        assert_eq!(counts.ranges, expected.ranges, "seed {seed}");
        assert_eq!(counts.branches, expected.branches, "seed {seed}");
        assert_eq!(counts.blocks.len(), expected.blocks.len());
        for BlockCount { block, taken, not_taken, share: cycles } in counts.blocks {
            let (runs, exact) = expected.blocks[&block];
            assert_eq!([not_taken, taken], runs);
            assert!(cycles > 0 && (cycles as f64 - exact).abs() < 0.51, "{cycles} for {exact}");
        }
    }
}
