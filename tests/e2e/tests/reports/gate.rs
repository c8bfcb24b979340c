//! The gates of `diff` and `sweep`, on builds that should pass, fail or be refused.

use std::{fs, path::Path, process::Command};

use coretrail_e2e::*;
use serde_json::{Value, json};

fn build(macros: &[&str]) -> std::path::PathBuf {
    workload("reports/builds.c", &[&["-O1", "-g", "-static"], macros].concat())
}

/// Records `program` as the capture `name`. Every build runs under one path, as in a CI job.
fn record(board: &Board, name: &str, program: &Path, flags: &str, arguments: &[&str]) -> Run {
    let remote = board.push_as(program, "app");
    let mut record = board.coretrail();
    record.args(["record", "--etm", "--pin", "0", "-o", name]).args(flags.split_whitespace());
    record.args(["--", &remote]).args(arguments).run()
}

fn diff(board: &Board, arguments: &str) -> Run {
    board.coretrail().args(["diff", "--format", "json"]).args(arguments.split(' ')).run()
}

fn text<'a>(report: &'a Value, code: &str, key: &str) -> &'a str {
    finding(report, code)[key].as_str().unwrap()
}

#[test]
fn a_crash_a_wrapped_sink_and_a_snapshot_are_refused_on_either_side() {
    let Some(board) = Board::shared() else { return };
    let long = build(&["-DROUNDS=400000"]);
    record(&board, "good", &build(&[]), "--stall", &[]).ok();
    record(&board, "crashed", &build(&[]), "--stall", &["crash"]).exits(4);
    record(&board, "wrapped", &long, "--sink tmc_etf0 --flush-interval 1h", &[]).ok();
    record(&board, "snapshot", &long, "--snapshot --sink tmc_etf0", &[]).ok();
    for (name, cause) in [
        ("crashed", "workload-killed"),
        ("wrapped", "trace-lost"),
        ("snapshot", "snapshot-wrapped"),
    ] {
        for pair in [format!("good {name}"), format!("{name} good")] {
            let report = diff(&board, &format!("{pair} --threshold 2")).exits(1).json();
            assert_eq!(report["verdict"], "not-comparable");
            let message = text(&report, "not-comparable", "message");
            assert!(message.starts_with(name) && message.contains(cause), "{message}");
            diff(&board, &format!("{pair} --threshold 1e9 --allow-incomplete")).ok();
            diff(&board, &pair).ok();
        }
    }
}

#[test]
fn a_thin_lto_rebuild_passes() {
    let Some(board) = Board::shared() else { return };
    if !have("clang-19") || !have("ld.lld-19") {
        return;
    }
    let main = repository().join("tests/workloads/reports/lto-main.c");
    let names = ["1", "2"].map(|version| {
        let define = format!("-DVERSION={version}");
        let mut flags = vec!["--target=aarch64-linux-gnu", "-O2", "-flto=thin", "-fuse-ld=lld"];
        flags.extend(["-static", &define, main.to_str().unwrap()]);
        let program = compile("clang-19", "reports/lto-library.c", &flags);
        record(&board, version, &program, "--stall", &[]).ok();
        let symbols = Command::new("aarch64-linux-gnu-nm").arg(program).run().ok().stdout;
        symbols.split_whitespace().find(|name| name.starts_with("hot.llvm.")).unwrap().to_owned()
    });
    assert_ne!(names[0], names[1]);
    let report = diff(&board, "1 2 --threshold 2").ok().json();
    let hot = function(&report, "hot");
    assert_eq!([&hot["delta"], &hot["calls_after"]], [0, 2]);
}

#[test]
fn cost_that_only_moved_is_explained_and_passes_on_the_total() {
    let Some(board) = Board::shared() else { return };
    record(&board, "base", &build(&[]), "--stall", &[]).ok();
    record(&board, "renamed", &build(&["-DNAME=toil", "-DROUNDS=2000"]), "--stall", &[]).ok();
    record(&board, "inlined", &build(&["-DSTEP=always_inline"]), "--stall", &[]).ok();
    for (name, from, to) in [("renamed", "work", "toil"), ("inlined", "step", "work")] {
        let report = diff(&board, &format!("base {name} --threshold 2")).exits(1).json();
        assert!(text(&report, "regression", "fix").contains("--total-only"));
        let moved = &report["moves"][0];
        assert_eq!([&moved["kind"], &moved["from"], &moved["to"]], [name, from, to]);
        assert_eq!(moved["cost"], function(&report, to)["delta"]);
        diff(&board, &format!("base {name} --threshold 2 --total-only")).ok();
    }
    let report = diff(&board, "inlined base --threshold 2 --total-only").exits(1).json();
    assert_eq!(report["moves"][0]["kind"], "outlined");
}

#[test]
fn limits_and_paths_follow_the_calls() {
    let Some(board) = Board::shared() else { return };
    record(&board, "base", &build(&[]), "--stall", &[]).ok();
    record(&board, "slow", &build(&["-DROUNDS=3300"]), "--stall", &[]).ok();
    let report = diff(&board, "base slow --below main").ok().json();
    assert_eq!(report["functions"].as_array().unwrap().len(), 4, "{report:#}");
    assert_eq!(report["paths"][0]["path"], json!(["main", "work", "step"]));
    assert_eq!(report["moves"], json!([]));
    let after = report["after"].as_u64().unwrap();
    for (rule, code) in [
        ("--limit work=9%", 1),
        ("--limit work=11% --limit prepare=0%", 0),
        ("--below prepare --threshold 0", 0),
        (&format!("--limit main={after}"), 0),
        (&format!("--below main --limit {}", after - 1), 1),
        ("--limit absent=5%", 1),
        ("--below absent --threshold 5 --allow-incomplete", 1),
        ("--below absent", 3),
    ] {
        diff(&board, &format!("base slow {rule}")).exits(code);
    }
    let arguments = ["diff", "base", "slow", "--threshold", "1", "--format", "markdown"];
    let comment = board.coretrail().args(arguments).run().exits(1).stdout;
    assert!(comment.contains("| 3,000 | 3,300 | `step` |"), "{comment}");
}

#[test]
fn a_sweep_judges_one_traced_run_and_names_the_functions() {
    let Some(board) = Board::shared() else { return };
    let remote = board.remote("app");
    let sweep = |rounds: &str, flags: &str, arguments: &str| {
        let plan = format!(
            "devices = 'adb:{}'\npush = {{ from = {:?}, to = '{remote}' }}\n[[workload]]\n\
             name = 'traced'\ncommand = ['{remote}']\nmode = 'trace'\npins = 0\nflags = '{flags}'",
            board.serial(),
            build(&[&format!("-DROUNDS={rounds}")])
        );
        fs::write(board.path("plan.toml"), plan).unwrap();
        let mut sweep = board.coretrail();
        sweep.args(["sweep", "plan.toml", "--format", "json"]).args(arguments.split(' ')).run()
    };
    sweep("3000", "--stall", "-o base").ok();
    sweep("3000", "--stall", "-o same --baseline base").ok();
    let report = sweep("6000", "--stall", "-o slow --baseline base").exits(1).json();
    let comparison = &report["series"][0]["comparison"];
    assert_eq!(
        [&comparison["verdict"], &comparison["functions"][0]["name"]],
        ["regression", "step"]
    );
    assert!(text(&report, "regression", "message").contains("most of all in step"));
    let read = |name: &str| fs::read_to_string(board.path("slow").join(name)).unwrap();
    let page = comparison["page"].as_str().unwrap();
    assert!(
        read("report.html").contains(&format!("href=\"{page}\"")) && read(page).contains("<script")
    );

    let snapshot = "--snapshot --sink tmc_etf0";
    sweep("3000", snapshot, "-o short").ok();
    let report = sweep("400000", snapshot, "-o cut --baseline short").exits(1).json();
    assert_eq!(report["series"][0]["comparison"]["verdict"], "not-comparable");
    assert!(text(&report, "not-comparable", "message").contains("snapshot-wrapped"));
}
