use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Edge, Event, Graph};
use coretrail_input::{model::SourceId, progress::Advance};

use super::*;
use crate::flow::{
    Attribution, Detail,
    testing::{Entry, input, small, whole},
};

#[derive(Default)]
struct Copier(Vec<Entry>);

impl Transcriber for Copier {
    type Transcript = Vec<Entry>;

    fn detail(&self) -> Detail {
        Detail::PathsAndTime
    }

    fn edges(&mut self, _: &Attribution, graph: &Graph, edges: &[Edge]) {
        self.0
            .extend(edges.iter().map(|edge| Entry::Edge(*graph.block(edge.block()), edge.taken())));
    }

    fn entries(&self) -> usize {
        self.0.len()
    }

    fn take(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.0)
    }
}

type Flow = Vec<(SourceId, Entry)>;

impl Reader<Vec<Entry>> for Flow {
    fn flow(&mut self, by: &Attribution, transcript: &Vec<Entry>, entries: Range<usize>) {
        self.extend(transcript[entries].iter().map(|&entry| (by.source, entry)));
    }

    fn event(&mut self, by: &Attribution, event: Event) {
        self.push((by.source, Entry::event(event)));
    }

    fn doubt(&mut self, _: ThreadId, _: Doubt) {}
}

/// Returns the flow, and a bookmark after every hundredth stretch with the length of the flow there.
fn read<'a>(
    input: &'a Input,
    jobs: usize,
    from: Option<&Bookmark<'a>>,
) -> (Flow, Vec<(Bookmark<'a>, usize)>) {
    let mut flow = Flow::new();
    let mut bookmarks = Vec::new();
    let worker = &|| (Copier::default(), Visitors::new());
    let walk = OrderedWalk { input, jobs, progress: &|_| {}, worker, from };
    walk.run_in_parts(small(2000, true), |merge| {
        for count in 1.. {
            let Some(stretch) = merge.next() else { break };
            stretch.play(&mut flow);
            bookmarks.extend((count % 100 == 0).then(|| (merge.bookmark(), flow.len())));
        }
    });
    (flow, bookmarks)
}

#[test]
fn the_order_does_not_depend_on_the_jobs_and_a_bookmark_gives_the_rest_of_it() {
    for seed in 0..6 {
        let input = &input(seed);
        let (serial, _) = read(input, 1, None);
        let (parallel, bookmarks) = read(input, 3, None);
        assert!(parallel == serial, "seed {seed}");
        assert!(bookmarks.len() > 1);
        for (bookmark, position) in &bookmarks {
            assert!(read(input, 2, Some(bookmark)).0 == serial[*position..], "seed {seed}");
        }
        for (source, expected) in whole(input).0.0 {
            let is_edge = |entry: &&Entry| matches!(entry, Entry::Edge(..));
            let own = serial.iter().filter(|(it, _)| *it == source).map(|(_, entry)| entry);
            assert!(own.filter(is_edge).eq(expected.iter().filter(is_edge)), "seed {seed}");
        }
    }
}

#[test]
fn decoding_stops_soon_after_the_reader_does() {
    let input = &input(0);
    for jobs in [1, 2] {
        let decoded = AtomicU64::new(0);
        let progress = &|advance| {
            if let Advance::By(bytes) = advance {
                decoded.fetch_add(bytes, Ordering::Relaxed);
            }
        };
        let worker = &|| (Copier::default(), Visitors::new());
        let walk = OrderedWalk { input, jobs, progress, worker, from: None };
        walk.run_in_parts(small(1024, true), |merge| assert!(merge.next().is_some()));
        assert!(decoded.into_inner() < input.trace.as_ref().unwrap().bytes() / 3);
    }
}
