//! No result depends on the number of jobs, and a window of a timeline is a part of the whole.

use std::{
    io,
    sync::atomic::{AtomicU64, Ordering},
};

use coretrail_analysis::{
    calls::{
        Axis, Call, CallEvent, CallSink, EndingRequest, LatencyRequest, Moment, StackRequest,
        Stacks, Timeline, TreeRequest, Window,
    },
    profile::Gauge,
    report::{Report, Wanted},
};
use coretrail_code::images::Images;
use coretrail_input::{
    Input, capture,
    model::{Filter, Metric},
    progress::{Advance, Pass},
};
use coretrail_recording::{ExportFormat, ExportRequest, OpenOptions, Recording};
use coretrail_scale::{KIB, Recipe};

/// Twelve threads that move between two sinks, which often wrap, with timestamps.
fn input(trace: u64) -> Input {
    let recipe = Recipe {
        trace,
        by_cluster: true,
        threads: 12,
        maps: 2,
        images: 2,
        chunk: 24 * KIB,
        visit: 6 * KIB,
        unique: trace,
        ..Recipe::BASE
    };
    let mut bytes = Vec::new();
    recipe.write(&mut bytes).unwrap();
    let mut input = capture::read(bytes.into(), Images::default()).unwrap();
    // The trace of these chunks now starts in the middle of a stack.
    let buffers = input.trace.iter_mut().flat_map(|trace| &mut trace.buffers);
    for chunk in buffers.flat_map(|buffer| &mut buffer.chunks).step_by(3) {
        chunk.parts[0] = chunk.parts[0].slice(1024..chunk.parts[0].len()).unwrap();
        chunk.follows_loss = true;
    }
    input
}

#[derive(Default, PartialEq)]
struct Events(Vec<(Moment, Vec<Call>, CallEvent)>);

impl CallSink for Events {
    fn event(&mut self, at: &Moment, stack: &[Call], event: CallEvent) -> io::Result<()> {
        self.0.push((*at, stack.to_vec(), event));
        Ok(())
    }
}

fn play(timeline: &Timeline<'_>) -> Events {
    let mut events = Events::default();
    timeline.play(&|_| {}, &mut events).unwrap();
    events
}

#[test]
fn every_result_is_the_same_for_any_number_of_jobs() {
    let input = &input(200 * KIB);
    let filter = &Filter::default();
    let results = |jobs, ending| {
        let metric = Metric::Wall;
        let latency = Some(LatencyRequest {
            group_of: &|_| Some(0),
            groups: 1,
            metric,
            slowest: 20,
            wanted: None,
        });
        let tree = Some(TreeRequest { by_scope: true, ..TreeRequest::default() });
        let stacks = StackRequest { tree, timeline: true, ending, latency };
        let wanted = Wanted {
            blocks: true,
            block_gauge: Some(Gauge::Cycles),
            lists: Default::default(),
            groups: &[],
            stacks,
        };
        let (report, extras) = Report::with(input, filter, jobs, &|_| {}, wanted);
        let (tree, findings) = extras.stacks.tree.unwrap();
        assert!(tree.time_unit.is_some() && tree.nodes().len() > 20);
        let timeline = extras.stacks.timeline.unwrap();
        let names = [&tree.functions, &timeline.functions];
        let names = names.map(|it| it.iter().map(|(_, it)| it.clone()).collect::<Vec<_>>());
        let nodes: Vec<_> = tree.nodes().map(|(_, node)| node.clone()).collect();
        let latency = extras.stacks.latencies.unwrap().0.remove(0);
        let slowest: Vec<_> =
            latency.slowest.into_iter().map(|it| (it.index, it.duration, it.callees)).collect();
        let calls = (latency.durations.values().to_vec(), latency.cut, slowest);
        (
            report.traced.rows,
            report.health,
            extras.blocks,
            findings,
            names,
            nodes,
            tree.nodes().flat_map(|(id, _)| tree.parts_of(id)).collect::<Vec<_>>(),
            calls,
            play(&timeline),
        )
    };
    let serial = results(1, None);
    assert!(results(2, Some(EndingRequest::default())) == serial);
    assert!(results(6, None) == serial);

    let unordered = Wanted { blocks: true, ..Wanted::default() };
    assert_eq!(Report::with(input, filter, 3, &|_| {}, unordered).1.blocks, serial.2);
}

#[test]
fn a_window_has_the_events_and_stacks_of_the_whole_and_decodes_little() {
    let input = &input(600 * KIB);
    let some = Filter { cpus: vec![0, 1, 4, 5, 6], ..Filter::default() };
    for filter in [&Filter::default(), &some] {
        let request = StackRequest { timeline: true, ..StackRequest::default() };
        let timeline = Stacks::of(input, filter, request, 1, &|_| {}).timeline.unwrap();
        let Events(all) = play(&timeline);
        assert!(all.iter().any(|(_, stack, _)| stack.iter().any(|call| call.inferred)));
        for tenth in 0..10 {
            let (at, ..) = all[all.len() * tenth / 10];
            assert_eq!(timeline.track_of(at.scope.thread.unwrap()), Some(at.track));
            let axis = [Axis::Instructions, Axis::Time][tenth % 2];
            let position = |at: &Moment| if axis == Axis::Time { at.time } else { at.instructions };
            let own = || all.iter().filter(|(other, ..)| other.track == at.track);
            let end = own().map(|(at, ..)| position(at)).filter(|&it| it > position(&at)).nth(300);
            let window =
                Window { track: at.track, axis, range: position(&at)..end.unwrap_or(u64::MAX) };

            let decoded = AtomicU64::new(0);
            let progress = &|advance| {
                if let Advance::By(bytes) = advance {
                    decoded.fetch_add(bytes, Ordering::Relaxed);
                }
            };
            let mut events = Events::default();
            timeline.play_window(&window, progress, &mut events).unwrap();
            let expected = own().filter(|(at, ..)| window.range.contains(&position(at)));
            assert!(!events.0.is_empty() && events.0.iter().eq(expected), "{window:?}");
            let decoded = decoded.into_inner();
            assert!(
                decoded < input.trace.as_ref().unwrap().bytes() / 2,
                "{decoded} for {window:?}"
            );
        }
    }
}

#[test]
fn a_page_without_times_takes_one_decode_unless_threads_must_share_their_counts() {
    for (threads, expected) in [(4, 1), (40, 2)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        Recipe { trace: 100 * KIB, threads, ..Recipe::BASE }.write(&mut file.as_file()).unwrap();
        let recording = Recording::open(file.path(), &OpenOptions::default(), &|_| {}).unwrap();
        let decodes = AtomicU64::new(0);
        let count = |advance| {
            let begins = matches!(advance, Advance::Begin(Pass::Trace, _));
            decodes.fetch_add(begins.into(), Ordering::Relaxed);
        };
        let request = ExportRequest::new(ExportFormat::Html);
        let page = recording.export(&request, &count).unwrap();
        page.write(&mut io::Cursor::new(Vec::new()), &count).unwrap();
        assert_eq!(decodes.into_inner(), expected, "{threads} threads");
    }
}
