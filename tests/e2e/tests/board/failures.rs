//! Each failure gets one message, with its cause and its remedy.

use coretrail_e2e::{
    AdbServer, Board, Run, RunExt, agent, coretrail, finding, finding_codes, wait_until, workload,
};

use crate::support::*;

#[track_caller]
fn assert_refused(run: Run, phrases: &[&str]) {
    let run = run.exits(1).says(phrases);
    assert_eq!(run.stderr.matches("fix:").count(), 1, "{run}");
    assert!(run.stdout.is_empty(), "{run}");
}

#[test]
fn no_device_and_several_devices() {
    let Some(board) = Board::shared() else { return };
    let server = AdbServer::start().unwrap();
    let try_record = || {
        let mut command = record(&board, "-- true");
        command
            .env("ANDROID_ADB_SERVER_PORT", server.port().to_string())
            .env_remove("ANDROID_SERIAL")
            .run()
    };
    assert_refused(try_record(), &["no device"]);

    // To adb, the same board under a second name is a second device.
    let alias = board.serial().replace("127.0.0.1", "localhost");
    board.connect(server.port());
    AdbServer::client(server.port()).args(["connect", &alias]).run().ok();
    assert_refused(try_record(), &[board.serial(), &alias, "--device"]);
}

#[test]
fn a_sink_that_is_unknown_or_out_of_reach() {
    let Some(board) = Board::shared() else { return };
    assert_refused(record(&board, "--sink tmc_etf7 -- true").run(), &["tmc_etf7", "tmc_etf0"]);
    assert_refused(record(&board, "--sink tmc_etf0 -C 3 -- true").run(), &["tmc_etf0", "tmc_etf1"]);
    assert_refused(
        record(&board, "--sink tmc_etf0 --pin big -- true").run(),
        &["tmc_etf0", "tmc_etf1"],
    );
}

#[test]
fn a_cluster_left_without_a_sink_is_never_silent() {
    let Some(board) = Board::shared() else { return };
    let calls = board.push(&program("calls"));
    let recording = Recording::make(&board, &format!("--sink tmc_etf0 -- {calls} {BOTH_CLUSTERS}"));
    assert_eq!(recording.calls("leaf"), 1000);
    assert!(finding(&recording.report, "cpu-not-traced")["message"].to_string().contains("2-3"));
    finding(&recording.report, "trace-lost");
}

#[test]
fn a_killed_recorder_leaves_the_trace_and_its_code() {
    let Some(board) = Board::shared() else { return };
    let binary = workload("trace/ticks.c", &["-O1", "-Wl,--build-id=uuid"]);
    let ticks = board.push(&binary);
    std::fs::remove_file(binary).unwrap();
    let report = || board.coretrail().args(["analyze", "capture.trail", "--format", "json"]).run();
    let has_ticks = || report().stdout.contains(r#""name": "tick""#);
    for options in ["--stall", ""] {
        let mut recorder = record(&board, &format!("{options} --filter tick -- {ticks}")).start();
        wait_until("a tick", || recorder.stdout().contains("tick") && has_ticks());
        recorder.signal(libc::SIGKILL);
        recorder.wait();
        finding(&report().ok().json(), "capture-truncated");
        assert!(has_ticks());
        let gone = "! pidof ticks && ! ps | grep -q '[c]oretrail-agent'";
        wait_until("the agent to end", || board.shell(gone).code == Some(0));
    }
}

#[test]
fn no_permission() {
    let Some(board) = Board::shared() else { return };
    board.push_as(&agent("aarch64"), "agent");
    let run = board.shell(&format!(
        "su shell -c '{} record --etm -o {} -- true'",
        board.remote("agent"),
        board.remote("run.trail")
    ));
    assert_refused(run, &["perf_event_paranoid", "root"]);
}

#[test]
fn a_full_disk_keeps_the_earlier_capture() {
    let Some(board) = Board::shared() else { return };
    board.push(&program("walk"));
    board.push_as(&agent("aarch64"), "agent");
    board.shell("mkdir small && mount -t tmpfs -o size=64k small small && echo earlier >small/run.trail").ok();
    let _unmount = Undo(&board, "umount small".into());

    let run = board.shell("./agent record --etm -o small/run.trail -- ./walk 100000 5000 5");
    assert_refused(run, &["run.trail", "space"]);
    board.shell("grep -q -x earlier small/run.trail small/run.trail.old").ok();
    board.shell("pidof walk").exits(1);
}

#[test]
fn failed_recordings_keep_the_earlier_capture() {
    let Some(board) = Board::shared() else { return };
    let calls = board.push(&program("calls"));
    record(&board, &format!("-- {calls} {BOTH_CLUSTERS}")).run().ok();
    let earlier = std::fs::read(capture(&board)).unwrap();

    // Fail more than once, because a second failure could push the good capture out of `.old`.
    for arguments in
        ["--sink tmc_etf7 -- true", "-- /no/such/program", "--sink tmc_etf0 -C 3 -- true"]
    {
        record(&board, arguments).run().exits(1);
        assert!(std::fs::read(capture(&board)).unwrap() == earlier, "after {arguments}");
    }
    record(&board, "-- true").run().ok();
    assert!(std::fs::read(board.path("capture.trail.old")).unwrap() == earlier);
}

#[test]
fn a_failed_command_exits_4_and_keeps_its_trace() {
    let Some(board) = Board::shared() else { return };
    let calls = board.push(&program("calls"));
    let (_, truth) =
        board.with_truth(|| record(&board, &format!("-- {calls} 0 10 60 10")).run().exits(4));
    let recording = Recording::read(&capture(&board), truth);
    recording.assert_exact();
    assert_eq!(recording.calls("leaf"), 10);
}

#[test]
fn an_empty_trace_exits_3_and_says_why() {
    let Some(board) = Board::shared() else { return };
    let exceptions = board.push(&program("exceptions"));
    let doomed = address_of(&program("exceptions"), "doomed");
    let filter = format!("{:#x}/0x4@{exceptions}", doomed.start - 0x40_0000);
    let run = record(&board, &format!("--filter {filter} -- {exceptions} 1")).run();
    assert!(matches!(run.code, Some(0 | 3)), "{run}");

    let report = coretrail()
        .arg("analyze")
        .arg(capture(&board))
        .args(["--format", "json"])
        .run()
        .exits(3)
        .json();
    assert_eq!(report["trace"]["instructions"], 0);
    assert!(!finding_codes(&report).is_empty());
}

#[test]
fn a_second_recorder_is_told_who_has_the_sink() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push_as(&program("walk"), "first");
    let mut first = record(&board, &format!("-o first.trail -- {walk} 1000000 10 200")).start();
    let pid = wait_for_process(&board, "first");
    let holder =
        board.shell(&format!("awk '/^PPid/ {{ print $2 }}' /proc/{pid}/status")).ok().stdout;

    let second = record(&board, "-- true").run();
    first.signal(libc::SIGINT);
    first.wait().ok();
    assert_refused(second, &["tmc_etr0", holder.trim()]);
}
