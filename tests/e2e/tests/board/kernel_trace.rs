//! Trace of the kernel's own code.

use coretrail_e2e::truth::Extent;
use coretrail_e2e::{Board, RunExt, analyze, function, wait_until, workload};

use crate::support::*;

#[test]
fn kernel_trace_is_decoded_from_the_running_kernel() {
    let Some(board) = Board::shared() else { return };
    assert_kernel_trace_is_true(&board);
}

pub fn assert_kernel_trace_is_true(board: &Board) {
    let exceptions = board.push(&program("exceptions"));
    let mut command =
        record(board, &format!("--kernel --buffer-size 16M --pin 3 -- {exceptions} 10"));
    let (recorder, truth) = board.with_kernel_truth(|| {
        let recorder = start_until_done(&mut command);
        // It stays a zombie until the agent has finished.
        let alive = "grep -q '^State:.[^Z]' /proc/$(pidof exceptions)/status";
        wait_until("its end", || board.shell(alive).code != Some(0));
        recorder
    });
    recorder.wait().ok();
    let recording = Recording::read(&capture(board), truth);

    assert_eq!(["touch", "on_signal", "on_fault"].map(|name| recording.calls(name)), [10; 3]);
    assert_eq!(function(&recording.report, "__arm64_sys_kill")["calls"], 10);
    let user = Extent { code: Some(0..1 << 48), ..Extent::default() };
    let coverage = recording.assert_true(&user);
    assert_eq!(coverage.decoded, coverage.executed);
    // While the kernel switches a thread out and in, that thread's trace is off.
    let all = Extent { late_start: true, early_end: true, restarts: true, ..Extent::default() };
    recording.assert_true(&all);
}

#[test]
fn a_seccomp_filter_is_decoded() {
    let Some(board) = Board::shared() else { return };
    let sandboxed = board.push(&workload("trace/sandboxed.c", &["-O1", "-static"]));
    let _running = board.adb().args(["shell", &sandboxed]).start();
    let pid = wait_for_process(&board, "sandboxed");
    let _end = Undo(&board, format!("kill {pid}"));
    record(&board, &format!("--kernel -p {pid} --duration 500ms")).run().ok();

    let report = analyze(&capture(&board));
    let functions = report["functions"].as_array().unwrap();
    assert!(functions.iter().any(|function| function["image"] == "[bpf]"));
    assert_eq!(report["trace"]["gaps"], 0, "{:#}", report["findings"]);
}
