//! Boards with what real ones have: a new kernel, KPTI, unlike cores, scattered pages and a slow bus.

use coretrail_e2e::{Board, Kernel, Options, Quirk, RunExt, analyze, finding, function};

use crate::kernel_trace::assert_kernel_trace_is_true;
use crate::support::*;
use crate::threads::{assert_complete, push_parallel};

#[test]
fn the_newest_kernel_is_traced_through_its_kpti_trampoline() {
    let quirks = vec![Quirk::Kaslr, Quirk::MixedCores];
    let options = Options { kernel: Kernel::Newest, quirks, ..Options::default() };
    let Some(board) = Board::boot(options) else { return };
    board.shell("dmesg | grep 'page table isolation forced ON by KASLR'").ok();

    let doctor = board.coretrail().arg("doctor").run().ok().stdout;
    let has_line =
        |words: [&str; 2]| doctor.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(has_line(["little", "Cortex-A53"]) && has_line(["big", "Cortex-A73"]), "{doctor}");
    assert!(has_line(["  ok ", "thread-ids"]), "{doctor}");

    let calls = board.push(&program("calls"));
    for (flags, sinks) in [(BOTH_ETFS, ["tmc_etf0", "tmc_etf1"]), ("", ["tmc_etr0"; 2])] {
        Recording::make(&board, &format!("{flags} -- {calls} {BOTH_CLUSTERS}")).assert_exact();
        assert_known_counts(&capture(&board), sinks);
    }
    record(&board, &format!("-- {} threads 4 500", push_parallel(&board))).run().ok();
    assert_complete(&analyze(&capture(&board)), 2000, "threads");

    assert_kernel_trace_is_true(&board);
    let report = analyze(&capture(&board));
    assert_eq!(function(&report, "tramp_vectors")["image"], "[kernel.trampoline]");
    assert_eq!(report["trace"]["gaps"], 0, "{:#}", report["findings"]);
    // The stacks reach from the program into the kernel.
    let export = ["export", "capture.trail", "--to", "folded", "-o", "-"];
    let stacks = board.coretrail().args(export).run().ok().stdout;
    let faults = stacks.lines().filter(|stack| stack.contains("touch;tramp_vectors;vectors;"));
    assert!(faults.filter(|stack| stack.contains("do_page_fault")).count() > 0, "{stacks}");
}

#[test]
fn an_etr_with_scattered_pages_is_paused_only_when_it_is_full() {
    // This kernel cannot be asked to prefer a flat buffer.
    let quirks = vec![Quirk::ScatterGather];
    let options = Options { kernel: Kernel::V6_1, quirks, ..Options::default() };
    let Some(board) = Board::boot(options) else { return };

    // The pointers do not show how full the ETR is, which must not pause a trace that fits.
    let sleepers = format!("-- {} sleepers 4 50000", push_parallel(&board));
    record(&board, &sleepers).run().ok();
    assert_complete(&analyze(&capture(&board)), 200_000, "with scattered pages");
    let control = board.shell("cat /sys/bus/coresight/devices/tmc_etr0/mgmt/axictl").ok().stdout;
    assert_ne!(u32::from_str_radix(&control.trim()[2..], 16).unwrap() & 1 << 7, 0);

    let calls = board.push(&program("calls"));
    let long_run = format!("--pin 0 --buffer-size 1M -- {calls} 0 600000");
    Recording::make(&board, &long_run).assert_accounted_for();
    Recording::make(&board, &format!("--stall {long_run}")).assert_exact();
}

#[test]
fn a_fifo_that_overflows_makes_reported_gaps() {
    let options = Options { cpus: 1, quirks: vec![Quirk::SlowBus], ..Options::default() };
    let Some(board) = Board::boot(options) else { return };
    let calls = board.push(&program("calls"));
    let crowded = Recording::make(&board, &format!("--branch-broadcast -- {calls} 0 2000"));
    let coverage = crowded.assert_accounted_for();
    assert!(coverage.decoded < coverage.executed, "{coverage:?}");
    let lost = finding(&crowded.report, "trace-lost");
    assert!(lost["message"].as_str().unwrap().contains("FIFO"), "{lost:#}");
    assert!(lost["fix"].as_str().unwrap().contains("branch broadcast"), "{lost:#}");
    Recording::make(&board, &format!("-- {calls} 0 2000")).assert_exact();
}
