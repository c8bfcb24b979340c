//! What can be said of heap and of work without a clock: allocations, on small captures.

use std::{io::Cursor, sync::Mutex};

use allocation_counter::{AllocationInfo, measure};
use coretrail_analysis::{
    calls::{LatencyRequest, StackRequest, Stacks, TreeRequest},
    report::{Report, Wanted},
};
use coretrail_code::{bytes::Bytes, images::Images};
use coretrail_export::{
    perf_data,
    timeline::{self, CallSource},
};
use coretrail_input::{
    Input, OpenOptions, capture,
    model::{EventId, Filter, Metric},
    progress::{Advance, Pass},
};
use coretrail_scale::{KIB, Recipe, Truth};

const SMALL: Recipe = Recipe {
    threads: 4,
    maps: 1,
    images: 1,
    chunk: 16 * KIB,
    batch: 4 * KIB,
    unique: 16 * KIB,
    ..Recipe::BASE
};

fn make(recipe: Recipe) -> (Bytes, Truth) {
    let mut bytes = Vec::new();
    let truth = recipe.write(&mut bytes).unwrap();
    (bytes.into(), truth)
}

fn read(bytes: Bytes) -> Input {
    capture::read(bytes, Images::default()).unwrap()
}

fn counted(report: &Report) -> Truth {
    let (traced, sampled) =
        (report.traced.sum(Metric::Instructions), report.sampled.sum(Metric::Event(EventId(0))));
    Truth {
        instructions: traced.own,
        calls: traced.calls,
        samples: sampled.samples,
        period: sampled.own,
    }
}

/// What reading a capture and `work` allocate. Its file is not counted, as it would be mapped.
fn allocations(recipe: Recipe, work: impl Fn(&Input, Truth)) -> AllocationInfo {
    let (bytes, truth) = make(recipe);
    measure(|| work(&read(bytes.clone()), truth))
}

fn tree() -> Wanted<'static> {
    Wanted {
        stacks: StackRequest { tree: Some(TreeRequest::default()), ..StackRequest::default() },
        ..Wanted::default()
    }
}

fn with_tree(input: &Input, truth: Truth) {
    let filter = &Filter::default();
    let (report, extras) = Report::with(input, filter, 1, &|_| {}, tree());
    assert_eq!(counted(&report), truth, "{:#?}", report.findings);
    assert_eq!(extras.stacks.tree.map_or(0, |(tree, _)| tree.total().weight), truth.instructions);
}

/// The heap may grow by a quarter of what the file does, as 300 MiB is to 1 GiB.
#[track_caller]
fn assert_little_growth(recipe: impl Fn(u64) -> Recipe, work: impl Fn(&Input, Truth)) {
    let (small, large) = (64 * KIB, 320 * KIB);
    let [less, more] = [small, large].map(|bytes| allocations(recipe(bytes), &work).bytes_max);
    assert!(more.saturating_sub(less) < (large - small) / 4, "the heap grew from {less} to {more}");
}

#[test]
fn samples_stay_in_their_file() {
    assert_little_growth(|samples| Recipe { samples, ..SMALL }, with_tree);
}

#[test]
fn neither_flow_nor_calls_are_kept() {
    assert_little_growth(|trace| Recipe { trace, by_cluster: true, ..SMALL }, with_tree);
}

#[test]
fn durations_are_not_kept() {
    // The starts of the first calls are kept, to number them. Both sizes are beyond that.
    assert_little_growth(
        |trace| Recipe { trace: trace + 1024 * KIB, ..SMALL },
        |input, _| {
            let metric = Metric::Instructions;
            let latency = LatencyRequest {
                group_of: &|_| Some(0),
                groups: 1,
                metric,
                slowest: 10,
                wanted: None,
            };
            let request = StackRequest { latency: Some(latency), ..StackRequest::default() };
            let (groups, _) =
                Stacks::of(input, &Filter::default(), request, 1, &|_| {}).latencies.unwrap();
            assert!(groups[0].durations.len() > 1000 && groups[0].slowest.len() == 10);
        },
    );
}

#[test]
fn a_timeline_is_streamed() {
    assert_little_growth(
        |trace| Recipe { trace, ..SMALL },
        |input, truth| {
            let filter = Filter::default();
            let request = StackRequest { timeline: true, ..StackRequest::default() };
            let survey = Stacks::of(input, &filter, request, 1, &|_| {}).timeline.unwrap();
            assert_eq!(survey.instructions, truth.instructions);
            timeline::perfetto(
                input,
                &CallSource::Traced(survey.into(), Metric::Instructions),
                &|_| {},
                &mut std::io::sink(),
            )
            .unwrap();
        },
    );
}

#[test]
fn ten_times_the_threads_maps_or_images_allocate_ten_times_as_much_at_most() {
    let busy = |times: u32| {
        let trace = u64::from(times) * 12 * KIB;
        Recipe { trace, chunk: trace, unique: trace, samples: trace / 4, ..SMALL }
    };
    let recipes: [&dyn Fn(u32) -> Recipe; 3] = [
        &|times| Recipe { threads: 8 * times, ..busy(times) },
        &|times| Recipe { maps: 200 * times, images: 2, ..busy(times) },
        &|times| Recipe { maps: 3 * times, images: 3 * times, ..busy(times) },
    ];
    for recipe in recipes {
        let [one, ten] = [1, 10].map(|times| allocations(recipe(times), with_tree).bytes_total);
        assert!(ten < 12 * one, "{one} bytes, then {ten} for {:?}", recipe(10));
    }
}

#[test]
fn a_shared_decode_gives_the_report_of_a_parallel_one() {
    let (bytes, truth) = make(Recipe { trace: 200 * KIB, by_cluster: true, threads: 12, ..SMALL });
    let (input, filter) = (&read(bytes), &Filter::default());
    let alone = Report::of(input, filter, 3, &|_| {});
    let (shared, _) = Report::with(input, filter, 3, &|_| {}, tree());
    assert_eq!(counted(&alone), truth);
    assert!(alone.health.total().gap_count() > 0);
    assert_eq!(shared.health, alone.health);
    assert_eq!(shared.traced.rows, alone.traced.rows);
}

/// Opens and reports on a file, and gives each pass with the bytes that it announced and told of.
fn passes(file: &[u8]) -> (Input, Report, Vec<(Pass, u64, u64)>) {
    let mut named = tempfile::NamedTempFile::new().unwrap();
    std::io::copy(&mut { file }, &mut named).unwrap();
    let passes = Mutex::new(Vec::new());
    let progress = &|advance| match (advance, &mut *passes.lock().unwrap()) {
        (Advance::Begin(phase, bytes), passes) => passes.push((phase, bytes, 0)),
        (Advance::By(bytes), passes) => passes.last_mut().unwrap().2 += bytes,
    };
    let input = Input::open_with(named.path(), &OpenOptions::default(), progress).unwrap();
    let filter = &Filter::default();
    let (report, _) = Report::with(&input, filter, 1, progress, tree());
    (input, report, passes.into_inner().unwrap())
}

#[test]
fn a_tree_takes_one_decode_and_every_pass_tells_of_its_progress() {
    let (bytes, _) = make(Recipe { trace: 20 * KIB, samples: 20 * KIB, ..SMALL });
    let (.., passes) = passes(&bytes);
    let phases: Vec<_> = passes.iter().map(|&(phase, ..)| phase).collect();
    assert_eq!(phases, [Pass::Reading, Pass::Trace, Pass::Samples]);
    for (phase, announced, told) in passes {
        // The preamble is no frame.
        assert_eq!(announced - told, if phase == Pass::Reading { 32 } else { 0 });
    }
}

#[test]
fn a_long_perf_data_file_is_read_in_batches() {
    let (bytes, truth) = make(Recipe { samples: 300 * KIB, ..SMALL });
    let mut file = Cursor::new(Vec::new());
    perf_data::from_samples(&read(bytes), &Filter::default(), &|_| {}, &mut file).unwrap();
    let (input, report, passes) = passes(file.get_ref());
    assert!(input.sample_batches(&|_| {}).count() > 1);
    assert_eq!((counted(&report), input.samples.count()), (truth, truth.samples));
    assert!(matches!(passes[..], [(Pass::Reading, all, told), (Pass::Samples, ..)] if all == told));
}
