//! `--snapshot` keeps the trace that led up to the end.

use coretrail_e2e::truth::Extent;
use coretrail_e2e::{Board, RunExt, analyze, finding};
use serde_json::Value;

use crate::support::*;

/// The innermost frames of a report's ending.
fn innermost<const N: usize>(report: &Value, key: &str) -> [String; N] {
    std::array::from_fn(|at| report["ending"]["stack"][at][key].as_str().unwrap_or("").into())
}

#[test]
fn a_snapshot_holds_the_end_of_a_long_run() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push(&program("walk"));
    let recording = Recording::make(
        &board,
        &format!("--snapshot --buffer-size 64K {BOTH_ETFS} -- {walk} 2 60000 0 0 3"),
    );
    let coverage = recording.assert_true(&Extent { late_start: true, ..Extent::default() });
    assert!(coverage.decoded < coverage.executed / 2, "{coverage:?}");
    assert_eq!(recording.calls("finish"), 1);
}

#[test]
fn a_trigger_saves_what_led_to_a_function() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push(&program("walk"));
    let recording = Recording::make(
        &board,
        &format!("--snapshot --trigger halfway --pin 3 -- {walk} 6 500 200"),
    );
    // The probe runs one displaced instruction outside the program.
    let program = Some(0x40_0000..0x50_0000);
    recording.assert_true(&Extent {
        late_start: true,
        early_end: true,
        code: program,
        ..Extent::default()
    });
    assert!(recording.calls("leg") >= 3);
    assert!(!function_names(&recording.report).contains(&"finish"));
    board.shell("pidof walk").exits(1);
    assert_eq!(recording.report["ending"]["trigger"]["shown"], true);
    assert_eq!(innermost(&recording.report, "name"), ["halfway", "main"]);
}

#[test]
fn the_ending_is_the_trigger_though_the_target_ran_on() {
    let Some(board) = Board::shared() else { return };
    let program = board.push_as(&lifecycle(), "runs-on");
    let _running = board.adb().args(["shell", "taskset 8", &program, "leaderless"]).start();
    let pid = wait_for_leaderless(&board, "runs-on");
    let _end = Undo(&board, format!("kill {pid}"));
    record(&board, &format!("--snapshot --trigger tick -p {pid}")).run().ok();
    let report = analyze(&capture(&board));
    assert_eq!(report["ending"]["trigger"]["shown"], true, "{report:#}");
    assert_eq!(innermost(&report, "name"), ["tick", "work"]);
    let text = board.coretrail().args(["analyze", "capture.trail"]).run().ok().stdout;
    assert!(text.contains("The trigger tick is reached by thread"), "{text}");
}

#[test]
fn a_caller_keeps_its_line_past_the_lazy_binder_and_a_null_pointer() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&lifecycle());
    let source = include_str!("../../../workloads/trace/lifecycle.c");
    for (mode, caller, call) in
        [("abort", "give_up", " abort();"), ("null", "call_nothing", " nothing();")]
    {
        record(&board, &format!("--snapshot --pin 3 -- {program} {mode}")).run().exits(4);
        let ending = &analyze(&capture(&board))["ending"];
        let frame = ending["stack"].as_array().unwrap().iter().find(|it| it["name"] == caller);
        let line = source.lines().position(|line| line.contains(call)).unwrap() + 1;
        let shown = frame.and_then(|frame| frame["source"].as_str()).unwrap_or("");
        assert!(shown.ends_with(&format!("lifecycle.c:{line}")), "{:#}", ending["stack"]);
    }
}

#[test]
fn a_crash_shows_the_calls_that_led_to_it() {
    let Some(board) = Board::shared() else { return };
    let exceptions = board.push(&program("exceptions"));
    let (_, truth) = board.with_truth(|| {
        record(&board, &format!("--snapshot -- {exceptions} 20 crash")).run().exits(4)
    });
    let recording = Recording::read(&capture(&board), truth);
    recording.assert_true(&Extent { late_start: true, ..Extent::default() });
    assert!(
        finding(&recording.report, "workload-killed")["message"]
            .as_str()
            .unwrap()
            .contains("SIGSEGV")
    );

    // The profile is filtered to one function, so any other name must come from the ending.
    let text = board
        .coretrail()
        .args(["analyze", "capture.trail", "--function", "touch"])
        .run()
        .ok()
        .stdout;
    assert!(text.contains("last_words") && text.contains("doomed"), "{text}");
}
