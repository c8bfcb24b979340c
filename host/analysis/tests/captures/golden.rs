//! Captures that released versions wrote. These files are never rewritten: every later version must
//! read them as it says here.

use coretrail_input::model::{EventId, Metric};

use crate::recording::Analysis;

fn golden(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../shared/format/tests/golden/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

/// `calls 0 1000 3 2000` on the virtual board, traced into both ETFs.
#[test]
fn a_trace_of_format_1_0_opens_whole() {
    let analysis = Analysis::of(golden("1.0-trace.trail"));
    assert_eq!(analysis.codes(), [""; 0]);
    let counts = analysis.counts();
    let of = |name| *counts.iter().find(|(key, _)| key.ends_with(name)).unwrap().1;
    assert_eq!([of(" leaf"), of(" fib")], [(18_000, 3_000), (4_772, 354)]);
}

/// `calls 0 2000000` on the virtual board, sampled every 5 ms with stacks.
#[test]
fn samples_of_format_1_0_open_whole() {
    let analysis = Analysis::of(golden("1.0-samples.trail"));
    assert_eq!(analysis.codes(), [""; 0]);
    let profile = &analysis.report.sampled;
    let rows = profile.by_function(Metric::Event(EventId(0)));
    let rows = rows.iter().map(|(id, counts)| {
        (profile.functions[*id].name.as_str(), counts.samples, counts.total / 5_000_000)
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [("leaf", 41, 41), ("phase", 35, 76), ("_start", 0, 76), ("main", 0, 76)]
    );
}

/// `memory 20000` on the Armv9 board, sampled by SPE once in 1,024 operations.
#[test]
fn spe_of_format_1_2_opens_whole() {
    let analysis = Analysis::of(golden("1.2-spe.trail"));
    assert_eq!(analysis.codes(), [""; 0]);
    let profile = &analysis.report.sampled;
    let rows = profile.by_function(Metric::Event(EventId(0)));
    let rows = rows.iter().map(|(id, counts)| {
        let operations = counts.operations;
        (
            profile.functions[*id].name.as_str(),
            counts.samples,
            operations.latency,
            operations.llc_misses,
        )
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [("stride", 175, 6536, 6), ("tally", 118, 354, 0), ("guess", 117, 471, 0)]
    );
}
