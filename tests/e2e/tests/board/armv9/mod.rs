//! ETE, TRBE and SPE, with Linux's own drivers at EL2. Each test boots a board, so each has several
//! steps.

mod spe;
mod trbe;

use coretrail_e2e::{Board, Options, RunExt, Running, Soc, wait_until};

use crate::support::*;

fn boot() -> Option<Board> {
    Board::boot(Options { soc: Soc::Armv9, ..Options::default() })
}

/// Returns a script that stops the agent while `first` runs, and then waits for [`resume`].
fn starving(first: &str, then: &str) -> String {
    format!(
        "kill -STOP $PPID; {first}; kill -CONT $PPID; echo resumed; until [ -e go ]; do sleep 0.1; done; {then}"
    )
}

/// The agent passes on the script's output, so it has caught up once that arrives.
fn resume(board: &Board, recorder: Running) {
    wait_until("the agent to run again", || recorder.stdout().contains("resumed"));
    board.shell("touch go").ok();
    recorder.wait().ok();
}

#[track_caller]
fn assert_kernel_is_content(board: &Board) {
    let warnings = board.shell("dmesg | grep -A8 'WARNING\\|BUG\\|nobody cared'").stdout;
    assert_eq!(warnings, "");
}

#[test]
fn perf_decodes_ete_and_spe_to_the_ground_truth_and_we_read_its_files_alike() {
    let Some(board) = boot() else { return };
    board.push(&program("exceptions"));
    let perf = "taskset 8 perf record -q -B -N --no-bpf-event";
    let truth = executed(
        &board,
        &format!("{perf} -e cs_etm//u --per-thread -o ete.data --"),
        "./exceptions 30",
    );
    let script = "perf script -i ete.data --itrace=i1i -F ip --comms exceptions";
    let decoded = addresses(&board.shell(script).ok().stdout);
    assert!(
        truth.len() > 1000 && decoded.ends_with(&truth),
        "{} against {}",
        decoded.len(),
        truth.len()
    );

    board.push(&program("memory"));
    let event = "-e arm_spe/ts_enable=1,period=1024/u";
    let truth = executed(&board, &format!("{perf} {event} -o spe.data --"), "./memory 100000");
    let sampled = addresses(
        &board.shell("perf script -i spe.data --itrace=i1i -F ip --comms memory").ok().stdout,
    );
    // The shell's own instructions decide where the count stands when the program begins.
    let every_1024th = |first: usize| truth.iter().skip(first).step_by(1024).eq(&sampled);
    assert!(
        sampled.len() > 2000 && (0..1024).any(every_1024th),
        "{} of {}",
        sampled.len(),
        truth.len()
    );

    board.shell(&format!("{perf} {event} -o alone.data -- ./memory 100000")).ok();
    spe::assert_read_as_perf_does(&board, "alone.data");
    let text = [&["doctor"][..], &["list", "arm_spe"]]
        .map(|it| board.coretrail().args(it).run().ok().stdout)
        .concat();
    for phrase in ["ETE 1.0", "trbe3", "ok       spe: CPU 0 sampled", "arm_spe_0//", "min_latency"]
    {
        assert!(text.contains(phrase), "no {phrase} in {text}");
    }
    board
        .coretrail()
        .args(["stat", "-e", "arm_spe//", "--", "true"])
        .run()
        .exits(2)
        .says(&["record"]);
    assert_kernel_is_content(&board);
}
