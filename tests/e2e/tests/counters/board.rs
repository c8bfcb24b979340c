//! Hardware events through adb, on QEMU's PMU under Debian's own driver.

use super::*;

#[track_caller]
fn run(board: &Board, line: &str) -> Run {
    board.coretrail().args(line.split(' ')).run()
}

#[test]
fn instructions_are_counted_exactly() {
    let Some(board) = Board::boot(Options { cpus: 1, icount: true, ..Default::default() }) else {
        return;
    };
    let program = board.push(&compile("aarch64-linux-gnu-gcc", "sampling/loop.S", FREESTANDING));
    let events = "{instructions,cycles,page-faults}:u,inst_retired:u,r8:u,instructions:u";
    let report = run(&board, &format!("stat --format json -e {events} -- {program}")).ok().json();
    let values = column(&report, "counters", "value");
    for at in [0, 3, 4, 5] {
        assert_eq!(number(values[at]), 2_000_005, "{report}");
    }
    assert_eq!(report["counters"][0]["metric"]["unit"], "instructions per cycle");
}

#[test]
fn the_pmu_has_only_so_many_counters() {
    let Some(board) = Board::shared() else { return };
    let busy = board.push(&workload("sampling/busy.c", NO_FRAME_POINTERS));
    let many = ["cycles"; 12].join(",");
    let refused =
        run(&board, &format!("stat -e task-clock,{{{many},cpu_cycles}} -- true")).exits(1);
    refused.says(&["can never fit the PMU", "no counter left for cycles"]);

    // Outside a group, the events take turns, and each is scaled up to about the same total.
    let report =
        run(&board, &format!("stat --format json -e {many} -- {busy} spin 600")).ok().json();
    assert!(finding_codes(&report).contains(&"counters-multiplexed"), "{report}");
    for counter in report["counters"].as_array().unwrap() {
        assert!(number(&counter["value"]) > number(&counter["raw_value"]), "{report}");
    }

    // Time on the other cluster is not multiplexing.
    let mut stat = board.coretrail();
    stat.args("stat --format json --per-cluster -e cycles,cache-misses -- sh -c".split(' '));
    stat.arg(format!("taskset 1 {busy} spin 100; taskset 8 {busy} spin 100"));
    let report = stat.run().ok().json();
    let counters = report["counters"].as_array().unwrap();
    for (cycles, cluster) in [(&counters[0], "little"), (&counters[2], "big")] {
        assert_eq!((&cycles["cluster"], &cycles["value"]), (&cluster.into(), &cycles["raw_value"]));
        assert!(number(&cycles["value"]) > 0);
    }
    assert!(counters[1]["value"].is_null(), "{report}");

    run(&board, &format!("record -c 5000000 -- {busy} spin 1000")).ok();
    let report = analyze(&board.path("capture.trail"));
    assert_eq!(report["events"][0]["name"], "cycles");
    assert_eq!(sum(&report, "functions", "self"), 5_000_000 * number(&report["samples"]));

    let list = run(&board, "list cycles").ok().stdout;
    assert!(list.contains("hardware\n  cycles") && list.contains("cpu_cycles"), "{list}");
}

#[test]
fn a_core_dump_is_reported() {
    let Some(board) = Board::shared() else { return };
    let script = format!("cd {}; ulimit -c unlimited; kill -ABRT $$", board.remote(""));
    let mut stat = board.coretrail();
    let report = stat.args(["stat", "--format", "json", "--", "sh", "-c", &script]).run().exits(4);
    let workload = &report.json()["workload"];
    assert_eq!((&workload["signal"], &workload["core_dumped"]), (&"SIGABRT".into(), &true.into()));
    board.shell("test -s core").ok();
}

#[test]
fn tracepoints_are_counted_and_sampled() {
    let Some(board) = Board::shared() else { return };
    let busy = board.push(&workload("sampling/busy.c", NO_FRAME_POINTERS));
    let events = "sched:sched_process_fork,syscalls:sys_enter_exit_group";
    let counted = run(&board, &format!("stat --format json -e {events} -- {busy} faults 1"));
    let sampled = run(&board, &format!("record -g -e {events} -- {busy} faults 1"));
    assert_eq!(column(&counted.ok().json(), "counters", "value"), [1, 2]);
    sampled.ok();
    let report = analyze(&board.path("capture.trail"));
    assert_eq!(column(&report, "events", "samples"), [1, 2]);
    assert_eq!(function(&report, "kernel_clone")["total"], 1, "{report}");
}

#[test]
fn aarch64_stacks_hold_the_callers_of_leaves() {
    let Some(board) = Board::shared() else { return };
    let framed = ["-O1", "-g", "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer", "-pthread"];
    for (flags, method) in [(&framed[..], "fp"), (NO_FRAME_POINTERS, "dwarf")] {
        // Build as distributions do, so that functions that make calls sign their return address.
        let flags = [flags, &["-mbranch-protection=standard"]].concat();
        let busy = board.push(&workload("sampling/busy.c", &flags));
        run(
            &board,
            &format!("record -e cpu-clock:u -F 100 --call-graph {method} -- {busy} spin 2000 3"),
        )
        .ok();
        let report = analyze(&board.path("capture.trail"));
        let leaves = share(&report, "heavy", "self");
        for caller in ["spin", "descend", "main"] {
            assert!(
                share(&report, caller, "total") >= leaves - 1e-9,
                "{method} {caller}: {report}"
            );
        }
    }
}

#[test]
fn samples_go_beside_trace_and_top_shows_either() {
    let Some(board) = Board::shared() else { return };
    let calls = board.push(&workload("trace/calls.c", FREESTANDING));
    run(&board, &format!("record --etm -e page-faults:u -c 1 -- {calls} 0 1000")).ok();
    let report = analyze(&board.path("capture.trail"));
    assert_eq!(function(&report, "leaf")["calls"], 1000);
    assert!(number(&report["samples"]) > 0, "{report}");

    let top = run(&board, &format!("top --etm -d 1m -- {calls} 0 1000")).ok();
    let screen = top.stdout + &top.stderr;
    let row = screen.lines().find(|line| line.ends_with(" leaf")).expect(&screen);
    let shown: u64 = row.split_whitespace().nth(1).unwrap().replace(',', "").parse().unwrap();
    let ran = number(&function(&report, "leaf")["self"]);
    // A flush can fall inside the run.
    assert!(shown == ran || shown < ran && screen.contains("trace-lost"), "{screen}");

    let screen = run(&board, &format!("top --etm --stall --filter leaf -d 1m -- {calls} 0 1000"));
    let screen = screen.ok().stdout;
    assert!(screen.contains(" 6,000 instructions traced"), "{screen}");

    let busy = board.push(&workload("sampling/busy.c", NO_FRAME_POINTERS));
    let screen = run(
        &board,
        &format!("top -e cpu-clock -F 100 --per-cluster --pin big -- {busy} spin 2000"),
    )
    .ok()
    .stdout;
    let row = screen.lines().rfind(|line| line.ends_with(" heavy")).expect(&screen);
    assert!(screen.contains("little      big"), "{screen}");
    assert_eq!(row.split_whitespace().nth(2), Some("0.00%"), "{screen}");
}

#[test]
fn a_cpu_that_was_unplugged_meanwhile_is_reported() {
    let Some(board) = Board::shared() else { return };
    let codes = |script: &str| {
        let mut stat = board.coretrail();
        stat.args("stat --format json -C 3 -e page-faults -- sh -c".split(' ')).arg(script);
        finding_codes(&stat.run().ok().json()).join(" ")
    };
    let online = "/sys/devices/system/cpu/cpu3/online";
    let unplugged = codes(&format!("echo 0 >{online}; echo 1 >{online}; true"));
    board.shell(&format!("echo 1 >{online}")).ok();
    assert!(unplugged.contains("cpu-hotplug"), "{unplugged}");
    assert_eq!(codes("true"), "");
}

#[test]
fn a_program_that_gains_privileges_is_not_shown_as_idle() {
    let Some(board) = Board::shared() else { return };
    let busy = board.push(&workload("sampling/busy.c", NO_FRAME_POINTERS));
    board.shell(&format!("chgrp 2000 {busy} && chmod 2755 {busy}")).ok();
    let report = run(&board, &format!("stat --format json -e page-faults -- {busy} faults 9"));
    assert_eq!(finding_codes(&report.ok().json()), ["exec-privileged"]);

    let mut record = board.coretrail();
    record.args("record -e page-faults -c 1 -- sh -c".split(' '));
    record.arg(format!("{busy} faults 9; true")).run().ok();
    assert!(message(&analyze(&board.path("capture.trail")), "exec-privileged").contains("busy"));
}
