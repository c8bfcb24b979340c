//! Programs with several threads or processes, on CPUs that share a sink.

use coretrail_e2e::{
    Board, Options, RunExt, analyze, finding, finding_codes, function, wait_until, workload,
};
use serde_json::Value;

use crate::support::*;

const MODES: [&str; 6] = ["threads", "sleepers", "serial", "fork", "forkser", "exec"];

pub fn push_parallel(board: &Board) -> String {
    board.push(&workload("trace/parallel.c", &["-O1", "-pthread", "-static"]))
}

#[track_caller]
pub fn assert_complete(report: &Value, calls: u64, case: &str) {
    // The board's shell is stripped.
    let mut codes = finding_codes(report);
    codes.retain(|&code| code != "symbols-missing");
    assert_eq!(codes, [""; 0], "{case}: {:#}", report["findings"]);
    assert_eq!(report["trace"]["completeness"], "complete", "{case}");
    assert_eq!(function(report, "leaf")["calls"], calls, "{case}");
}

#[test]
fn every_way_of_starting_workers_gives_exact_counts() {
    let Some(board) = Board::shared() else { return };
    let parallel = push_parallel(&board);
    for flags in [String::new(), format!("--stall {BOTH_ETFS}")] {
        for mode in MODES {
            let recording = Recording::make(&board, &format!("{flags} -- {parallel} {mode} 4 500"));
            assert_complete(&recording.report, 2000, &format!("{flags} {mode}"));
            recording.assert_exact();
            assert_eq!(recording.decoded.threads().len(), 5);
        }
    }
}

/// This board runs an instruction in each nanosecond, so it fills its ETF as fast as a real core does.
#[test]
fn stalling_keeps_all_threads_at_the_rate_of_a_real_core() {
    let Some(board) = Board::boot(Options { cpus: 1, icount: true, ..Options::default() }) else {
        return;
    };
    let parallel = push_parallel(&board);
    for mode in MODES {
        record(&board, &format!("--stall --sink tmc_etf0 -- {parallel} {mode} 4 50000")).run().ok();
        assert_complete(&analyze(&capture(&board)), 200_000, mode);
    }
}

#[test]
fn a_child_that_ignores_the_signal_to_stop_is_not_lost_in_silence() {
    let Some(board) = Board::shared() else { return };
    let command = format!("-- {} namespace 1 500", push_parallel(&board));
    record(&board, &command).run().ok();
    let report = analyze(&capture(&board));
    assert!(finding(&report, "threads-missed")["fix"].as_str().unwrap().contains("-a"));
    assert_eq!(report["trace"]["completeness"], "doubtful");

    record(&board, &format!("-a {command}")).run().ok();
    assert_eq!(function(&analyze(&capture(&board)), "leaf")["calls"], 500);
}

#[test]
fn another_program_on_the_same_cpus_is_left_out() {
    let Some(board) = Board::shared() else { return };
    let parallel = push_parallel(&board);
    let walk = board.push_as(&program("walk"), "bystander");
    let _running = board.adb().args(["shell", &walk, "1000000 50 5 0 3"]).start();
    let pid = wait_for_process(&board, "bystander");
    let _end = Undo(&board, format!("kill {pid}"));

    let script = format!("{parallel} threads 4 500; sleep 0.2");
    record(&board, "-- sh -c").arg(script).run().ok();
    let report = analyze(&capture(&board));
    assert_complete(&report, 2000, "beside another program");
    assert!(!function_names(&report).contains(&"leg"));
    let dump = |layer| board.coretrail().args(["dump", "capture.trail", layer]).run().ok().stdout;
    assert!(dump("--packets").contains(&format!("{pid:#x}")), "the other program was not traced");
    assert!(!dump("--records").contains("bystander"));
}

#[test]
fn a_stalled_process_is_resumed_when_its_agent_is_killed() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push_as(&program("walk"), "held");
    let _running = board.adb().args(["shell", &walk, "1000000 200 20"]).start();
    let pid = wait_for_process(&board, "held");
    let _end = Undo(&board, format!("kill -9 {pid}"));
    let recorder = record(&board, &format!("--stall {BOTH_ETFS} -p {pid}")).start();
    let guard = wait_for_process(&board, "trail-guard");
    wait_until("the recording", || recorder.stderr().contains("Recording on"));

    // While the agent is stopped, nothing resumes the target after its time slice.
    let agent = format!("$(awk '/^PPid/ {{ print $2 }}' /proc/{guard}/status)");
    board.shell(&format!("kill -STOP {agent}; kill -STOP {pid}")).ok();
    let is_stopped =
        || board.shell(&format!("grep -q '^State:.T' /proc/{pid}/status")).code == Some(0);
    wait_until("the target to stop", is_stopped);
    board.shell(&format!("kill -9 {agent}")).ok();
    recorder.wait().exits(1);
    wait_until("the target to run again", || !is_stopped());
    wait_until("the guard to end", || board.shell("pidof trail-guard").code == Some(1));
}
