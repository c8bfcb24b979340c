//! The main job: record both clusters, and get exact counts on the host.

use coretrail_e2e::{
    Board, FREESTANDING, RunExt, agent, analyze, finding_codes, function, repository, wait_until,
    workload,
};

use crate::support::*;

#[test]
fn both_etfs_give_exact_counts_with_no_binary_left_anywhere() {
    let Some(board) = Board::shared() else { return };
    // This test gets its own build, so that no other test depends on the file.
    let binary = workload("trace/calls.c", &[FREESTANDING, &["-Wl,--build-id=uuid"]].concat());
    let calls = board.push(&binary);
    std::fs::remove_file(binary).unwrap();

    let (_, truth) = board.with_truth(|| {
        record(&board, &format!("{BOTH_ETFS} -- {calls} {BOTH_CLUSTERS}")).run().ok()
    });
    board.shell("rm calls").ok();

    assert_known_counts(&capture(&board), ["tmc_etf0", "tmc_etf1"]);
    Recording::read(&capture(&board), truth).assert_exact();
}

#[test]
fn the_default_sink_is_the_etr() {
    let Some(board) = Board::shared() else { return };
    let calls = board.push(&program("calls"));
    Recording::make(&board, &format!("-- {calls} {BOTH_CLUSTERS}")).assert_exact();
    assert_known_counts(&capture(&board), ["tmc_etr0"; 2]);
}

#[test]
fn the_agent_records_by_hand() {
    let Some(board) = Board::shared() else { return };
    board.push(&program("calls"));
    board.push_as(&agent("aarch64"), "agent");
    // Without PATH, the agent cannot depend on any program on the device.
    board
        .shell(&format!(
            "PATH= ./agent record --etm {BOTH_ETFS} -o run.trail -- ./calls {BOTH_CLUSTERS}"
        ))
        .ok();
    assert_known_counts(&board.pull("run.trail"), ["tmc_etf0", "tmc_etf1"]);
}

#[test]
fn the_armv7_agent_records_the_same() {
    let Some(board) = Board::shared() else { return };
    let calls = board.push(&program("calls"));
    let mut command = record(&board, BOTH_ETFS);
    command.arg("--agent").arg(agent("armv7")).args(["--", &calls]).args(BOTH_CLUSTERS.split(' '));
    let (_, truth) = board.with_truth(|| command.run().ok());
    assert_known_counts(&capture(&board), ["tmc_etf0", "tmc_etf1"]);
    Recording::read(&capture(&board), truth).assert_exact();
}

#[test]
fn threads_children_and_shared_libraries_are_followed() {
    let Some(board) = Board::shared() else { return };
    let threads = board.push(&workload("trace/threads.cpp", &["-O1", "-pthread"]));
    let recording = Recording::make(&board, &format!("-- {threads}"));
    recording.assert_exact();
    assert_eq!(recording.decoded.threads().len(), 4);
    let sum =
        function_names(&recording.report).into_iter().find(|name| name.starts_with("demo::sum"));
    assert_eq!(recording.calls(sum.unwrap()), 300);
    assert_eq!(function(&recording.report, "malloc")["image"], "/lib/libc.so.6");
}

#[test]
fn threads_that_share_a_sink_across_cpus_lose_nothing_or_say_so() {
    let Some(board) = Board::shared() else { return };
    let threads = board.push(&workload("trace/threads.cpp", &["-O1", "-pthread"]));
    for options in ["--stall", "--stall --sink tmc_etf0 --sink tmc_etf1"] {
        let recording = Recording::make(&board, &format!("{options} -- {threads}"));
        recording.assert_exact();
        assert_eq!(recording.decoded.threads().len(), 4);
    }
    // Without `--stall`, nothing prevents the driver's race on an ETF.
    Recording::make(&board, &format!("{BOTH_ETFS} -- {threads}")).assert_accounted_for();
}

#[test]
fn a_static_pie_is_exact() {
    let Some(board) = Board::shared() else { return };
    let names = board.push(&workload("reports/names.c", &["-O1", "-static-pie"]));
    Recording::make(&board, &format!("-- {names}")).assert_exact();
}

#[test]
fn faults_and_signals_lose_no_instruction() {
    let Some(board) = Board::shared() else { return };
    let exceptions = board.push(&program("exceptions"));
    for cluster in ["little", "big"] {
        let recording = Recording::make(&board, &format!("--pin {cluster} -- {exceptions} 40"));
        recording.assert_exact();
        assert_eq!(
            ["touch", "on_signal", "fault", "on_fault"].map(|name| recording.calls(name)),
            [40; 4]
        );
    }
}

#[test]
fn ctrl_c_ends_the_command_and_keeps_a_whole_capture() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push_as(&program("walk"), "endless");
    let mut recorder = record(&board, &format!("-- {walk} 1000000 100 100")).start();
    let pid = wait_for_process(&board, "endless");
    wait_until("the first leg", || {
        board.shell(&format!("grep -q sleep /proc/{pid}/wchan")).code == Some(0)
    });
    recorder.signal(libc::SIGINT);
    recorder.wait().ok();

    let report = analyze(&capture(&board));
    assert!(!finding_codes(&report).contains(&"capture-truncated"), "{report:#}");
    assert!(function(&report, "leg")["calls"].as_u64().unwrap() >= 1);
    board.shell("pidof endless").exits(1);
}

#[test]
fn the_shipped_capture_has_the_known_counts() {
    let example = repository().join("examples/board.trail");
    assert_known_counts(&example, ["tmc_etf0", "tmc_etf1"]);
    assert_eq!(finding_codes(&analyze(&example)), [""; 0]);
}
