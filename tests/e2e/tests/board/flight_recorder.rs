//! `--snapshot` keeps the trace that led up to the end.

use coretrail_e2e::truth::Extent;
use coretrail_e2e::{Board, RunExt, finding};

use crate::support::*;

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

    // Filtered to one function, the profile cannot be what names the others.
    let text = board
        .coretrail()
        .args(["analyze", "capture.trail", "--function", "touch"])
        .run()
        .ok()
        .stdout;
    assert!(text.contains("last_words") && text.contains("doomed"), "{text}");
}
