//! Reports in cycles and in branches. An instruction takes the board one cycle, and a taken branch
//! takes a little core four more.

use coretrail_e2e::{Board, RunExt, function};

use crate::support::*;

#[track_caller]
fn assert_close(measured: &serde_json::Value, expected: f64) {
    let error = measured.as_f64().unwrap() / expected - 1.0;
    assert!(error.abs() < 0.02, "{measured} is not close to {expected}");
}

#[test]
fn the_big_core_gains_where_branches_are_taken() {
    let Some(board) = Board::shared() else { return };
    let calls = board.push(&program("calls"));
    record(&board, &format!("--cycles --cycle-threshold 4 {BOTH_ETFS} -- {calls} {BOTH_CLUSTERS}"))
        .run()
        .ok();
    let own = |flags: &str, name| {
        function(&board.ask(&format!("analyze capture.trail {flags}")), name)["self"]
            .as_f64()
            .unwrap()
    };
    // `leaf` is six instructions, of which only the return is a branch.
    assert_eq!(own("--weight branches", "leaf"), 3000.0);
    assert_close(&own("--weight cycles --cluster little", "leaf").into(), 10_000.0);
    assert_close(
        &own("--weight cycles --cluster big", "leaf").into(),
        own("--cluster big", "leaf"),
    );

    let diff = board.ask("diff capture.trail --clusters little,big");
    assert_eq!(diff["unit"], "cycles");
    for (rank, name) in ["phase", "leaf"].into_iter().enumerate() {
        let change = &diff["functions"][rank];
        assert_eq!(change["name"], name);
        assert_close(&change["gain"], 4.0 * own("--weight branches --cluster little", name));
        assert_close(&change["ipc_after"], 1.0);
    }

    let annotated =
        &board.ask("annotate capture.trail leaf --weight cycles --cluster little")["functions"][0];
    assert_close(&annotated["self"], 10_000.0);
    assert_close(&annotated["ipc"], 0.6);
    let folded = board
        .coretrail()
        .args("export capture.trail --weight branches --to folded -o -".split(' '))
        .run()
        .ok();
    assert!(
        folded.stdout.lines().any(|line| line.ends_with("phase;leaf 3000")),
        "{}",
        folded.stdout
    );
}

#[test]
fn a_weight_that_was_not_recorded_is_refused() {
    let example = coretrail_e2e::repository().join("examples/board.trail");
    let mut command = coretrail_e2e::coretrail();
    command
        .arg("analyze")
        .arg(example)
        .args(["--weight", "cycles"])
        .run()
        .exits(1)
        .says(&["record with --cycles"]);
}
