//! Debian's older kernels.

use coretrail_e2e::{Board, Kernel, Options, RunExt};

use crate::support::*;

#[test]
fn linux_6_1_records_with_legacy_trace_ids() {
    let Some(board) = Board::boot(Options { kernel: Kernel::V6_1, ..Options::default() }) else {
        return;
    };
    assert!(board.shell("uname -r").ok().stdout.starts_with("6.1."));
    let calls = board.push(&program("calls"));
    for (flags, sinks) in [(BOTH_ETFS, ["tmc_etf0", "tmc_etf1"]), ("", ["tmc_etr0"; 2])] {
        Recording::make(&board, &format!("{flags} -- {calls} {BOTH_CLUSTERS}")).assert_exact();
        assert_known_counts(&capture(&board), sinks);
    }
}

#[test]
fn linux_5_10_is_told_that_it_has_no_coresight() {
    let Some(board) = Board::boot(Options { kernel: Kernel::V5_10, cpus: 2, ..Options::default() })
    else {
        return;
    };
    let doctor = board.coretrail().arg("doctor").run();
    assert!(
        doctor.stdout.contains("5.10") && doctor.stdout.contains("CONFIG_CORESIGHT"),
        "{doctor}"
    );

    record(&board, "-- true").run().exits(1).says(&["CoreSight", "fix:"]);
    assert!(!capture(&board).exists());
}
