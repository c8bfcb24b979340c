//! Recordings that are difficult on real devices. Each is compared with what really executed.

use coretrail_e2e::truth::Extent;
use coretrail_e2e::{
    Board, FREESTANDING, RunExt, analyze, coretrail, finding_codes, function, wait_until, workload,
};

use crate::support::*;

const ETF_BYTES: u64 = 64 * 1024;
/// A step of `walk` is two taken branches, each with an address that is seldom the last one.
const BYTES_PER_STEP: u64 = 4;

#[test]
fn a_thread_that_bounces_between_clusters_is_merged_in_order() {
    let Some(board) = Board::shared() else { return };
    let binary = program("walk");
    let walk = board.push(&binary);
    let steps: Vec<_> =
        (0..8).map(|step| address_of(&binary, &format!("step{step}")).start).collect();

    // Each move to another CPU empties a sink, so the agent does not have to flush.
    for sinks in [BOTH_ETFS, ""] {
        let recording = Recording::make(
            &board,
            &format!("{sinks} --flush-interval 600s -- {walk} 40 25 0 0 3 1 2"),
        );
        recording.assert_exact();

        let runs = recording.truth.thread(recording.thread());
        let executed: Vec<_> = runs
            .iter()
            .filter_map(|run| steps.iter().position(|&at| at == run.code.start))
            .collect();
        let calls = coretrail().arg("dump").arg(capture(&board)).arg("--calls").run().ok().stdout;
        let entered = |line: &str| {
            line.split_whitespace().find_map(|word| word.strip_prefix("step")?.parse().ok())
        };
        let listed: Vec<usize> = calls.lines().filter_map(entered).collect();
        assert_eq!(executed.len(), 1000);
        assert!(listed == executed, "with {sinks:?}:\n{calls:.3000}");
    }
}

#[test]
fn cpu_wide_trace_gives_no_instruction_to_the_wrong_process() {
    let Some(board) = Board::shared() else { return };
    board.push(&program("walk"));
    board.push_as(&workload("trace/walk.c", &[FREESTANDING, &["-DOTHER"]].concat()), "other");
    // The two take turns on the same CPUs, with different code at the same addresses.
    let script = "./walk 30 100 1 1 2 & echo $! >pids; ./other 30 150 1 1 2 & echo $! >>pids; wait";
    let mut command = record(&board, "-a --buffer-size 16M -- sh -c");
    command.arg(format!("cd {}; {script}; echo done", board.remote("")));
    let (recorder, truth) = board.with_truth(|| start_until_done(&mut command));
    recorder.wait().ok();
    let recording = Recording::read(&capture(&board), truth);

    let pids: Vec<u32> =
        board.shell("cat pids").ok().stdout.lines().map(|pid| pid.parse().unwrap()).collect();
    let both = recording.assert_true(&Extent { threads: Some(pids.clone()), ..Extent::default() });
    for (pid, own, foreign, steps) in
        [(pids[0], "step", "other", 3000), (pids[1], "other", "step", 4500)]
    {
        let report = analyze_only(&capture(&board), "--pid", &pid.to_string());
        assert!(!function_names(&report).contains(&format!("{foreign}0").as_str()));
        let calls: u64 = (0..8)
            .map(|n| function(&report, &format!("{own}{n}"))["calls"].as_u64().unwrap())
            .sum();
        assert!(
            calls == steps || calls < steps && recording.report["trace"]["gaps"] != 0,
            "{calls}: {both:?}"
        );
    }
}

#[test]
fn a_running_process_is_decoded_from_its_maps_in_proc() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push_as(&program("walk"), "running");
    let _running = board.adb().args(["shell", &walk, "1000000 200 20 0 3"]).start();
    let pid = wait_for_process(&board, "running");
    let _end = Undo(&board, format!("kill {pid}"));

    let recording = Recording::make(&board, &format!("-p {pid} --duration 2s"));
    recording.assert_true(&Extent { late_start: true, early_end: true, ..Extent::default() });
    assert_eq!(recording.thread(), pid);
    assert_eq!(function(&recording.report, "leg")["image"], walk.as_str());
    board.shell(&format!("grep -q '^State:.[RSD]' /proc/{pid}/status")).ok();
}

#[test]
fn a_process_is_traced_after_its_main_thread_and_its_file_are_gone() {
    let Some(board) = Board::shared() else { return };
    let program = board.push_as(&lifecycle(), "leaderless");
    let _running = board.adb().args(["shell", "taskset 8", &program, "leaderless"]).start();
    let pid = wait_for_leaderless(&board, "leaderless");
    let _end = Undo(&board, format!("kill {pid}"));
    board.shell(&format!("rm {program}")).ok();

    // The command only decides how long to record: until the process has slept three more times.
    let sleeps = format!(
        "cat /proc/{pid}/task/*/status | awk '/^voluntary/ {{ n += $2 }} END {{ print n }}'"
    );
    let rounds =
        format!("n=$({sleeps}); while [ $({sleeps}) -lt $((n + 3)) ]; do sleep 0.05; done");
    record(&board, &format!("-p {pid} -- sh -c")).arg(&rounds).run().ok();
    let report = analyze(&capture(&board));
    assert!(function(&report, "tick")["calls"].as_u64().unwrap() >= 100);
    assert!(!finding_codes(&report).contains(&"image-missing"), "{:#}", report["findings"]);

    record(&board, &format!("-p {pid} --filter tick -- sh -c")).arg(&rounds).run().ok();
    assert_eq!(function_names(&analyze(&capture(&board))), ["tick"]);
}

#[test]
fn exec_from_a_second_thread_is_followed() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&lifecycle());
    record(&board, &format!("--pin 3 -- {program} exec")).run().ok();
    let report = analyze(&capture(&board));
    assert_eq!(report["trace"]["gaps"], 0, "{:#}", report["findings"]);
    let calls = ["main", "replace", "tick"].map(|name| function(&report, name)["calls"].clone());
    assert_eq!(calls, [2, 1, 100]);
}

#[test]
fn a_run_of_100_etfs_accounts_for_all_that_it_loses() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push(&program("walk"));
    let steps = 100 * ETF_BYTES / BYTES_PER_STEP / 4;
    let recording = Recording::make(&board, &format!("{BOTH_ETFS} -- {walk} 4 {steps} 0 0 3"));
    let coverage = recording.assert_accounted_for();
    let kept = recording.report["trace"]["bytes"].as_u64().unwrap();
    assert!(kept > 3 * ETF_BYTES, "the sinks were not emptied on the way");
    assert!(kept * coverage.executed / coverage.decoded > 100 * ETF_BYTES, "the run is too short");
}

#[test]
fn stalling_loses_nothing_of_a_run_that_outgrows_its_etfs() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push(&program("walk"));
    // Each leg of the walk fits in the sink, and the sleep after it empties the sink. So even a
    // starved agent cannot let it wrap, and any loss would come from the flushes.
    let recording = Recording::make(
        &board,
        &format!("{BOTH_ETFS} --stall --flush-interval 5ms -- {walk} 24 4000 1 0 3"),
    );
    recording.assert_exact();
    assert!(recording.report["trace"]["bytes"].as_u64().unwrap() > 4 * ETF_BYTES);
}

#[test]
fn flush_pauses_are_reported_gaps() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push(&program("walk"));
    let arguments = format!("--flush-interval 5ms --buffer-size 16M -- {walk} 2 100000 0 0 3");
    Recording::make(&board, &arguments).assert_accounted_for();
}

#[test]
fn a_cpu_that_goes_offline_costs_only_reported_trace() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push_as(&program("walk"), "unplugged");
    let online = "/sys/devices/system/cpu/cpu3/online";
    let _restore = Undo(&board, format!("echo 1 >{online}"));
    let (_, truth) = board.with_truth(|| {
        let mut recorder =
            record(&board, &format!("{BOTH_ETFS} -- {walk} 1000000 300 20 3 2")).start();
        let pid = wait_for_process(&board, "unplugged");
        // The walk goes on for some legs before, while and after the CPU is offline.
        let sleeps = format!("awk '/^voluntary/ {{ print $2 }}' /proc/{pid}/status");
        let legs =
            format!("n=$({sleeps}); while [ $({sleeps}) -lt $((n + 12)) ]; do sleep 0.05; done");
        board
            .shell(&format!("{legs}; echo 0 >{online} || exit; {legs}; echo 1 >{online}; {legs}"))
            .ok();
        recorder.signal(libc::SIGINT);
        recorder.wait().ok()
    });
    let recording = Recording::read(&capture(&board), truth);
    recording.assert_true(&Extent { early_end: true, ..Extent::default() });
    assert!(recording.calls("leg") >= 10);
}

#[test]
fn a_cpu_that_is_offline_from_the_start_is_left_out() {
    let Some(board) = Board::shared() else { return };
    let calls = board.push(&program("calls"));
    let online = "/sys/devices/system/cpu/cpu2/online";
    let _restore = Undo(&board, format!("echo 1 >{online}"));
    board.shell(&format!("echo 0 >{online}")).ok();
    Recording::make(&board, &format!("{BOTH_ETFS} -- {calls} {BOTH_CLUSTERS}")).assert_exact();
    assert_known_counts(&capture(&board), ["tmc_etf0", "tmc_etf1"]);
}

/// All the settings that sysfs mode changes.
fn coresight_settings(board: &Board) -> String {
    let files = "*/enable_sink */enable_source */buffer_size etm*/mode etm*/ns_exlevel_vinst";
    board.shell(&format!("cd /sys/bus/coresight/devices; grep . {files}")).ok().stdout
}

#[test]
fn sysfs_mode_records_both_clusters_and_restores_the_device() {
    let Some(board) = Board::shared() else { return };
    let calls = board.push(&program("calls"));
    let before = coresight_settings(&board);
    let recording =
        Recording::make(&board, &format!("--sysfs --buffer-size 16M -- {calls} {BOTH_CLUSTERS}"));
    assert_eq!(coresight_settings(&board), before);

    recording.assert_true(&Extent { late_start: true, early_end: true, ..Extent::default() });
    assert_eq!(["leaf", "fib"].map(|name| recording.calls(name)), [3000, 354]);
}

#[test]
fn the_run_after_a_killed_agent_restores_the_device() {
    let Some(board) = Board::shared() else { return };
    let walk = board.push_as(&program("walk"), "orphan");
    let before = coresight_settings(&board);
    let recorder =
        record(&board, &format!("--sysfs -o killed.trail -- {walk} 1000000 10 200")).start();
    let pid = wait_for_process(&board, "orphan");
    board.shell(&format!("kill -9 $(awk '/^PPid/ {{ print $2 }}' /proc/{pid}/status)")).ok();
    recorder.wait().exits(1);
    wait_until("the command to end with its agent", || board.shell("pidof orphan").code == Some(1));
    assert_ne!(coresight_settings(&board), before);

    record(&board, "-- true").run().ok();
    assert_eq!(coresight_settings(&board), before);
}

#[test]
fn a_cpuset_that_narrows_the_pinned_cpus_is_reported() {
    let Some(board) = Board::shared() else { return };
    board.push_as(&coretrail_e2e::agent("aarch64"), "agent");
    let script = "mkdir sets && mount -t cgroup2 none sets && echo +cpuset >sets/cgroup.subtree_control &&
        mkdir sets/little && echo 0-1 >sets/little/cpuset.cpus &&
        sh -c 'echo $$ >sets/little/cgroup.procs; exec ./agent record -e cpu-clock --pin 1-2 -o pinned.trail -- ls -R /sys/bus >/dev/null'
        rmdir sets/little; echo -cpuset >sets/cgroup.subtree_control; umount sets";
    board.shell(script).ok().says(&["pin-narrowed", "off CPU 2"]);
}
