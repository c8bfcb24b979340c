//! Each trace option changes the bytes, and none may change the instructions.

use coretrail_e2e::truth::Extent;
use coretrail_e2e::{Board, RunExt, analyze, finding};

use crate::support::*;

fn walk_with(board: &Board, options: &str) -> Recording {
    let walk = board.push(&program("walk"));
    let recording = Recording::make(board, &format!("{options} -- {walk} 4 1500 0 0 3"));
    recording.assert_exact();
    recording
}

/// The trace bytes of one CPU.
fn bytes(recording: &Recording, cpu: usize) -> u64 {
    let entry =
        recording.report["cpus"].as_array().unwrap().iter().find(|entry| entry["cpu"] == cpu);
    entry.unwrap()["bytes"].as_u64().unwrap()
}

fn first_number(note: &str) -> u64 {
    note.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn timestamps_and_cycle_counts() {
    let Some(board) = Board::shared() else { return };
    let recording = walk_with(&board, "--timestamps --cycles --cycle-threshold 16");
    assert!(recording.decoded.notes("timestamp").count() > 50);

    // An instruction takes one cycle, and a taken branch four more on a little core. A trace unit that
    // stops does not report its last few cycles.
    let cycles: u64 = recording.decoded.notes("cycles").map(first_number).sum();
    let instructions = recording.report["trace"]["instructions"].as_u64().unwrap();
    let tree = board.ask("analyze capture.trail --tree --weight branches --cluster little");
    let expected = instructions + 4 * tree["call_tree"]["total"].as_u64().unwrap();
    assert!((expected * 9 / 10..=expected).contains(&cycles), "{cycles} of {expected}");
}

#[test]
fn the_return_stack_saves_bytes_and_branch_broadcast_costs_them() {
    let Some(board) = Board::shared() else { return };
    let [plain, stack, broadcast] = ["", "--return-stack", "--branch-broadcast"]
        .map(|option| walk_with(&board, &format!("--no-timestamps {option}")));
    assert!(bytes(&stack, 0) < bytes(&plain, 0) * 9 / 10);
    assert!(bytes(&broadcast, 0) > bytes(&plain, 0) * 11 / 10);
    assert!(bytes(&broadcast, 3) > bytes(&plain, 3) * 11 / 10);
}

#[test]
fn the_cluster_without_a_return_stack_is_named() {
    let Some(board) = Board::shared() else { return };
    record(&board, "--return-stack -- true").run().ok().says(&["--return-stack", "2-3"]);
}

#[test]
fn a_filter_keeps_one_function_whole() {
    let Some(board) = Board::shared() else { return };
    let binary = program("calls");
    let calls = board.push(&binary);
    let recording = Recording::make(&board, &format!("--filter fib -- {calls} {BOTH_CLUSTERS}"));
    let coverage = recording
        .assert_true(&Extent { code: Some(address_of(&binary, "fib")), ..Extent::default() });
    assert_eq!(coverage.decoded, coverage.executed);
    assert_eq!(function_names(&recording.report), ["fib"]);
    assert_eq!(recording.calls("fib"), 354);
    assert_eq!(
        finding(&recording.report, "trace-filtered")["message"],
        "only this code was traced: fib"
    );
    let lcov = ["export", "capture.trail", "--to", "lcov", "-o", "calls.info"];
    board.coretrail().args(lcov).run().ok().says(&["coverage-partial", "see trace-filtered"]);
}

#[test]
fn a_filter_takes_any_name_of_a_function_but_no_ifunc() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&lifecycle());
    // `free` has several names, and reports show a different one.
    record(&board, &format!("--filter __libc_free@libc.so.6 -- {program} work")).run().ok();
    let report = analyze(&capture(&board));
    assert!(matches!(function_names(&report)[..], [name] if name.ends_with("free")), "{report:#}");
    let refused = record(&board, &format!("--filter strlen@libc.so.6 -- {program} work")).run();
    refused.exits(1).says(&["strlen", "IFUNC"]);
}

#[test]
fn strobing_keeps_true_windows_and_says_so() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push(&program("walk"));
    let recording = Recording::make(&board, &format!("--strobe 1000:10 -- {walk} 2 20000 0 0 3"));
    let coverage =
        recording.assert_true(&Extent { restarts: true, early_end: true, ..Extent::default() });
    assert!(
        (coverage.executed / 20..coverage.executed / 2).contains(&coverage.decoded),
        "{coverage:?}"
    );
    finding(&recording.report, "trace-strobed");
}
