//! The report of a crash or a hang points at its cause, without being asked.

use coretrail_e2e::{Board, RunExt, analyze, finding_codes, workload};
use serde_json::Value;

use crate::support::*;

const SOURCE: &str = include_str!("../../../workloads/stacks/faults.c");

/// Records the workload, and returns its report as JSON and as text.
fn reports(board: &Board, flags: &str, way: &str, code: i32) -> (Value, String) {
    let program = board.push(&workload("stacks/faults.c", &["-O2", "-g", "-pthread"]));
    record(board, &format!("{flags} -- {program} {way}")).run().exits(code);
    (
        analyze(&capture(board)),
        board.coretrail().args(["analyze", "capture.trail"]).run().ok().stdout,
    )
}

fn names(stack: &Value) -> Vec<&str> {
    stack.as_array().unwrap().iter().map(|frame| frame["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_shows_the_store(report: &Value) {
    let ending = &report["ending"];
    assert_eq!(ending["exception"], "data fault", "{report:#}");
    assert_eq!(names(&ending["stack"])[..3], ["poke", "update", "main"]);
    let line = SOURCE.lines().position(|line| line.contains("The faulting line")).unwrap() + 1;
    assert!(ending["stack"][0]["source"].as_str().unwrap().ends_with(&format!("faults.c:{line}")));
}

#[test]
fn a_handler_does_not_hide_the_fault() {
    let Some(board) = Board::shared() else { return };
    for way in ["raise", "exit"] {
        let (report, text) = reports(&board, "--snapshot", way, 4);
        assert_shows_the_store(&report);
        assert_eq!(report["ending"]["handler"], format!("log_and_{way}"));
        assert!(text.contains("data fault with the PC at"), "{text}");
    }
}

#[test]
fn the_crash_of_a_child_is_shown() {
    let Some(board) = Board::shared() else { return };
    let (report, _) = reports(&board, "", "child", 0);
    assert_shows_the_store(&report);
    assert!(finding_codes(&report).contains(&"child-crashed"));
}

#[test]
fn a_wild_call_has_its_target_and_a_loop_is_folded() {
    let Some(board) = Board::shared() else { return };
    let (report, text) = reports(&board, "--snapshot", "wild", 4);
    let branches = report["ending"]["branches"].as_array().unwrap();
    let last = branches.last().unwrap();
    assert_eq!([&last["from"]["name"], &last["target"]], ["notify", "0x4141414140"]);
    let rounds =
        |branch: &Value| branch["from"]["name"] == "spin" && branch["loop"]["rounds"] == 499;
    assert!(branches.iter().any(rounds), "{text}");
    assert!(text.contains("went to 0x4141414140"), "{text}");
}

#[test]
fn a_hang_shows_what_every_thread_waits_in() {
    let Some(board) = Board::shared() else { return };
    let (report, text) = reports(&board, "--duration 4s", "hang", 0);
    let threads = report["ending"]["threads"].as_array().unwrap();
    assert_eq!(threads.len(), 3, "{text}");
    for (function, call) in [("hang", "futex"), ("want_lock", "futex"), ("want_input", "read")] {
        let thread =
            threads.iter().find(|it| names(&it["stack"]).contains(&function)).expect(&text);
        assert_eq!([&thread["state"], &thread["syscall"]], ["blocked", call], "{text}");
    }
}
