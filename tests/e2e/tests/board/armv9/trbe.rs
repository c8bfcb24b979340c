use coretrail_e2e::{
    Board, Options, RunExt, Soc, analyze, finding, finding_codes, function, truth::Extent, workload,
};

use super::{assert_kernel_is_content, boot, resume, starving};
use crate::support::*;

#[test]
fn trace_is_exact_with_every_way_of_recording() {
    let Some(board) = boot() else { return };
    let calls = board.push(&program("calls"));
    Recording::make(&board, &format!("-- {calls} {BOTH_CLUSTERS}")).assert_exact();
    assert_known_counts(&capture(&board), ["trbe0", "trbe3"]);
    let packets = board.coretrail().args(["dump", "capture.trail", "--packets"]).run().ok().stdout;
    assert!(!packets.to_lowercase().contains("timestamp"), "nobody asked for timestamps");

    // This fills most of the ring, in which a watermark would leave gaps.
    let nearly_full = Recording::make(&board, &format!("--buffer-size 1M -- {calls} 0 150000"));
    nearly_full.assert_exact();
    assert!(nearly_full.report["trace"]["bytes"].as_u64() > Some(512 << 10));

    let parallel = board.push(&workload("trace/parallel.c", &["-O1", "-pthread", "-static"]));
    for mode in ["sleepers", "forkser", "exec"] {
        let recording = Recording::make(&board, &format!("-- {parallel} {mode} 6 500"));
        recording.assert_exact();
        assert_eq!(
            (recording.calls("leaf"), finding_codes(&recording.report)),
            (3000, vec![]),
            "{mode}"
        );
    }

    let filtered = Recording::make(&board, &format!("--filter leaf -- {calls} 0 50000 3 1000"));
    assert_eq!((filtered.calls("leaf"), function_names(&filtered.report)), (51_000, vec!["leaf"]));

    let arguments =
        format!("--snapshot --buffer-size 128K --trigger fib --timestamps -- {calls} 0 300000");
    let snapshot = Recording::make(&board, &arguments);
    snapshot.assert_true(&Extent { late_start: true, early_end: true, ..Extent::default() });
    assert_eq!(
        snapshot.report["ending"]["stack"][0]["name"], "fib",
        "{:#}",
        snapshot.report["findings"]
    );
    finding(&snapshot.report, "snapshot-wrapped");
    assert!(snapshot.report["trace"]["bytes"].as_u64() <= Some(256 << 10));
    assert_kernel_is_content(&board);
}

#[test]
fn every_loss_is_reported() {
    let Some(board) = boot() else { return };
    board.push(&program("calls"));
    let walk = board.push(&program("walk"));
    for cpu in [0, 1] {
        let laps =
            Recording::make(&board, &format!("--buffer-size 128K -- {walk} 20 10000 1 {cpu}"));
        laps.assert_accounted_for();
        assert!(laps.report["findings"].to_string().contains("reached the end of its ring"));
    }

    // This kernel stops a thread that met the full ring once more, at a later context switch. So the
    // second program has many of those, and its end shows that trace is back for good.
    let steps = starving("./calls 1 200000", "./walk 100 100 30 1");
    let script = format!("cd {}; {steps}", board.remote(""));
    resume(&board, record(&board, "--pin 1 --buffer-size 512K -- sh -c").arg(script).start());
    let report = analyze(&capture(&board));
    assert!(
        report["findings"].to_string().contains("ring of trbe1 was full"),
        "{:#}",
        report["findings"]
    );
    assert!(function(&report, "leg")["self"].as_u64() > Some(3000), "trace did not start again");
    assert_eq!(function(&report, "finish")["calls"], 1);
    assert_kernel_is_content(&board);
}

#[test]
fn with_stall_a_run_of_a_hundred_rings_is_complete() {
    // This board's clock counts instructions. So a core traces about 300 MB in one of its seconds,
    // as on silicon, and a busy host cannot delay its timers.
    let options = Options { soc: Soc::Armv9, cpus: 1, icount: true, ..Options::default() };
    let Some(board) = Board::boot(options) else { return };
    let calls = board.push(&program("calls"));
    record(&board, &format!("--stall --buffer-size 128K -- {calls} 0 3300000")).run().ok();
    let report = analyze(&capture(&board));
    assert!(report["trace"]["bytes"].as_u64() > Some(100 * (128 << 10)));
    assert_eq!(report["trace"]["completeness"], "complete", "{:#}", report["findings"]);
    assert_eq!(function(&report, "leaf")["calls"], 3_300_000);
    assert_kernel_is_content(&board);
}
