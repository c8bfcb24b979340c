//! Each finding that the board can provoke goes away when its advice is followed.

use coretrail_e2e::{Board, RunExt};
use serde_json::Value;

use crate::support::*;

/// A finding, a recording that has it, some words of its advice, and the recording that follows them.
/// In a recording, the flags after `|` are for `analyze`.
const CASES: [[&str; 4]; 17] = [
    [
        "trace-lost",
        "--etm ETFS --flush-interval 60s -- calls 0 100000",
        "larger",
        "--etm --flush-interval 60s -- calls 0 100000",
    ],
    [
        "snapshot-wrapped",
        "--etm --snapshot --buffer-size 64K -- calls 0 100000",
        "without --snapshot",
        "--etm -- calls 0 100000",
    ],
    [
        "cpu-not-traced",
        "--etm --sink tmc_etf0 -- calls 0 10",
        "--pin 0-1",
        "--etm --sink tmc_etf0 --pin 0-1 -- calls 0 10",
    ],
    [
        "option-unsupported",
        "--etm --return-stack -- calls 0 10",
        "--pin 0-1",
        "--etm --return-stack --pin 0-1 -- calls 0 10",
    ],
    ["trace-filtered", "--etm --filter FILE -- calls 0 10", "--filter", "--etm -- calls 0 10"],
    ["trace-strobed", "--etm --strobe 5000:2 -- calls 0 9000", "--strobe", "--etm -- calls 0 9000"],
    [
        "trigger-not-reached",
        "--etm --snapshot --trigger leaf -- calls 0 0",
        "runs",
        "--etm --snapshot --trigger leaf -- calls 0 1",
    ],
    [
        "image-missing",
        "--etm --no-embed -- calls 0 10",
        "--symfs",
        "--etm --no-embed -- calls 0 10 | --symfs SYMFS",
    ],
    ["image-missing", "--etm --no-embed -- calls 0 10", "--no-embed", "--etm -- calls 0 10"],
    [
        "symbols-missing",
        "--etm -- stripped 0 10",
        "--symfs",
        "--etm -- stripped 0 10 | --symfs SYMFS",
    ],
    ["children-outlived", "--etm -- sh leaves", "wait", "--etm -- sh waits"],
    [
        "time-distorted",
        "--etm --timestamps --stall ETFS -- calls 0 100000 | --tree -e wall",
        "--stall",
        "--etm --timestamps -- calls 0 100000 | --tree -e wall",
    ],
    [
        "time-distorted",
        "--etm --timestamps --stall ETFS -- calls 0 100000 | --tree",
        "--stall",
        "--etm --timestamps -- calls 0 100000 | --tree",
    ],
    [
        "time-estimated",
        "--etm --timestamps -- walk 20 50 2 0 | --weight time",
        "--trace-clock",
        "--etm --timestamps -- walk 20 50 2 0 | --weight time --trace-clock 1GHz",
    ],
    [
        "no-samples",
        "-e page-faults -c 100000 -- calls 0 10",
        "-c",
        "-e page-faults -c 1 -- calls 0 10",
    ],
    [
        "rate-limited",
        "-e cpu-clock -F 900000 -- calls 0 100000",
        "less",
        "-e cpu-clock -F 1000 -- calls 0 100000",
    ],
    ["workload-failed", "--etm -- sh fails", "command", "--etm -- sh waits"],
];

fn report(board: &Board, case: &str) -> Value {
    let case = (case.replace("ETFS", BOTH_ETFS).replace("FILE", &board.remote("calls")))
        .replace("SYMFS", "symbols")
        .replace("-- sh ", "-- sh ./")
        .replace("-- calls", "-- ./calls")
        .replace("-- walk", "-- ./walk")
        .replace("-- stripped", "-- ./stripped")
        .replace("./", &board.remote(""));
    let (recording, analysis) = case.split_once(" | ").unwrap_or((&case, ""));
    let _ = std::fs::remove_file(capture(board));
    let recorded = board.coretrail().arg("record").args(recording.split(' ')).run();
    assert!(capture(board).exists(), "{recorded}");
    let mut analyze = board.coretrail();
    analyze.args(["analyze", "capture.trail", "--format", "json"]);
    let report = analyze.args(analysis.split_whitespace()).run().json();

    for finding in report["findings"].as_array().unwrap() {
        let fix = finding["fix"].as_str().unwrap();
        for flag in recording.split(' ').filter(|word| word.starts_with("--") && word.len() > 2) {
            let advice = ["add", "use", "with", "pass"].map(|verb| format!("{verb} {flag}"));
            assert!(!advice.iter().any(|advice| fix.contains(advice)), "{case}: {fix}");
        }
    }
    report
}

#[test]
fn following_a_findings_advice_makes_it_go_away() {
    let Some(board) = Board::shared() else { return };
    let calls = program("calls");
    board.push_as(&calls, "calls");
    board.push_as(&program("walk"), "walk");
    std::fs::create_dir(board.path("symbols")).unwrap();
    std::fs::copy(&calls, board.path("symbols/calls")).unwrap();
    let mut strip = board.aim(std::process::Command::new("aarch64-linux-gnu-strip"));
    strip.args(["-o", "stripped", "symbols/calls"]).run().ok();
    board.push(&board.path("stripped"));
    board.shell("echo 'sleep 3 &' >leaves; echo 'true & wait' >waits; echo false >fails").ok();

    let fault = |[code, before, advice, after]: [&str; 4]| {
        let fix_in = |report: Value| {
            let mut findings = report["findings"].as_array().unwrap().iter();
            findings.find(|it| it["code"] == code).map(|it| it["fix"].to_string())
        };
        let fixes = [before, after].map(|case| fix_in(report(&board, case)));
        let is_cured = matches!(&fixes, [Some(fix), None] if fix.contains(advice));
        (!is_cured).then(|| format!("{code}, before and after: {fixes:?}"))
    };
    let faults: Vec<_> = CASES.into_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}
