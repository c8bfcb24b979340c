//! Durations and waits agree with the program's own clock, and with what really executed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use coretrail_e2e::{Board, Run, RunExt, finding_codes, function, workload};
use serde_json::Value;

use crate::support::*;

const COMPUTES: u64 = 40;
const BLOCKS: u64 = 90;
const SLEEPS: u64 = 150;

fn requests() -> PathBuf {
    workload("stacks/requests.c", &["-O2", "-g", "-pthread", "-no-pie"])
}

/// What the workload says about itself.
struct OwnClock {
    durations: BTreeMap<u64, u64>,
    keeper: u64,
}

impl OwnClock {
    fn read(run: &Run) -> Self {
        let after = |word| run.stdout.lines().filter_map(move |line| line.strip_prefix(word));
        let pair = |line: &str| {
            line.split_once(' ').map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap()))
        };
        Self {
            durations: after("slow ").filter_map(pair).collect(),
            keeper: after("keeper ").next().unwrap().parse().unwrap(),
        }
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

fn slow_call(report: &Value, index: u64) -> &Value {
    let mut listed = report["slowest"].as_array().unwrap().iter();
    listed
        .find(|call| call["index"] == index)
        .unwrap_or_else(|| panic!("no call {index} in {report:#}"))
}

/// The program reads its clock outside the call, so it can only measure more than the trace does. The
/// call cannot take less than its sleep. The clock's rate is estimated, which allows 1% either way.
#[track_caller]
fn assert_between(measured: &Value, least: u64, most: u64) {
    let range = least * 99 / 100..=most * 101 / 100;
    assert!(range.contains(&number(measured)), "{measured} is not in {range:?}");
}

#[test]
fn one_command_names_each_slow_call_with_its_cause() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&requests());
    let (run, truth) =
        board.with_truth(|| record(&board, &format!("--off-cpu -- {program}")).run().ok());
    let own = OwnClock::read(&run);
    let report = board.ask("latency capture.trail serve -n 200");
    assert_eq!(
        (&report["unit"], number(&report["calls"]), number(&report["cut"])),
        (&"ns".into(), 200, 0)
    );
    assert!(finding_codes(&report).contains(&"time-estimated"), "{:#}", report["findings"]);

    let sleeper = slow_call(&report, SLEEPS);
    assert_between(&sleeper["duration"], 400_000_000, own.durations[&SLEEPS]);
    assert_between(&sleeper["blocked"], 390_000_000, own.durations[&SLEEPS]);
    assert_eq!(
        [&sleeper["waits"][0]["syscall"], &sleeper["callees"][0]["name"]],
        ["clock_nanosleep", "doze"]
    );
    assert_eq!(sleeper["waits"][0]["woken_by"], Value::Null);

    let blocked = slow_call(&report, BLOCKS);
    assert_between(&blocked["blocked"], own.durations[&BLOCKS] / 2, own.durations[&BLOCKS]);
    assert_eq!(
        [&blocked["waits"][0]["syscall"], &blocked["callees"][0]["name"]],
        ["futex", "book"]
    );
    assert_eq!(blocked["waits"][0]["woken_by"], own.keeper);
    for call in report["slowest"].as_array().unwrap() {
        let parts = ["running", "blocked", "preempted"].map(|part| number(&call[part]));
        assert_eq!(parts.iter().sum::<u64>(), number(&call["duration"]), "{call:#}");
    }

    let computer = slow_call(&report, COMPUTES);
    assert_eq!(computer["callees"][0]["name"], "recount");
    let [serve, main] = ["serve", "main"].map(|name| address_of(&requests(), name));
    let executed = truth.thread(number(&computer["tid"]) as u32);
    let starts = executed.iter().enumerate().filter(|(_, run)| run.code.start == serve.start);
    let from = starts.map(|(at, _)| at).nth(COMPUTES as usize).unwrap();
    let inside = executed[from..].iter().take_while(|run| !main.contains(&run.code.start));
    assert_eq!(
        computer["instructions"],
        inside.map(|run| (run.code.end - run.code.start) / 4).sum::<u64>()
    );

    one_call_opens(&board, sleeper);
    waiting_time_has_exact_stacks(&board, &own);
    a_window_holds_only_its_calls(&board, blocked, sleeper);
    the_log_has_the_same_durations(&board, sleeper);
}

fn one_call_opens(board: &Board, sleeper: &Value) {
    let tree = &board.ask("latency capture.trail serve --call 150")["call_tree"];
    assert_eq!([&tree["nodes"][0]["name"], &tree["nodes"][1]["name"]], ["serve", "doze"]);
    assert_eq!((&tree["nodes"][0]["calls"], &tree["total"]), (&1.into(), &sleeper["duration"]));

    let export = "latency capture.trail serve --call 150 -o call.pftrace";
    board.coretrail().args(export.split(' ')).run().ok();
    let timeline =
        String::from_utf8_lossy(&std::fs::read(board.path("call.pftrace")).unwrap()).into_owned();
    assert!(timeline.contains("blocked in clock_nanosleep") && !timeline.contains("futex"));
    board
        .coretrail()
        .args("latency capture.trail serve --call 200".split(' '))
        .run()
        .exits(1)
        .says(&["no call 200"]);
    board.coretrail().args("latency capture.trail absent".split(' ')).run().exits(3);
}

fn waiting_time_has_exact_stacks(board: &Board, own: &OwnClock) {
    for event in ["off-cpu", "wall"] {
        let report = board.ask(&format!("analyze capture.trail -e {event} --callers doze"));
        let callers = report["call_graph"][0]["callers"].as_array().unwrap();
        let under = |name: &str| &callers.iter().find(|it| it["name"] == name).unwrap()["total"];
        assert_between(under("serve"), 390_000_000, own.durations[&SLEEPS]);
        assert!(number(under("keep_ledger")) > 780_000_000);
    }
}

fn a_window_holds_only_its_calls(board: &Board, blocked: &Value, sleeper: &Value) {
    let middle = |call: &Value| (number(&call["start"]) + number(&call["duration"]) / 2) / 1000;
    let window = format!("--from {}us --to-time {}us", middle(blocked), middle(sleeper));
    let profile = board.ask(&format!("analyze capture.trail {window}"));
    assert_eq!(function(&profile, "serve")["calls"], SLEEPS - BLOCKS);
    assert_eq!(
        board.ask(&format!("latency capture.trail serve {window}"))["calls"],
        SLEEPS - BLOCKS
    );
}

fn the_log_has_the_same_durations(board: &Board, sleeper: &Value) {
    let dump = "dump capture.trail --calls --function serve --depth 1";
    let log = board.coretrail().args(dump.split(' ')).run().ok().stdout;
    let calls: Vec<Vec<&str>> = log
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert!(calls.len() == 200 && calls.iter().all(|words| words[3] == "serve"), "{log}");
    assert_eq!(calls[SLEEPS as usize][2], sleeper["duration"].to_string());
}

#[test]
fn a_call_that_a_gap_cuts_has_no_duration() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&requests());
    // The long call of `recount` alone makes more trace than the sink holds.
    record(
        &board,
        &format!("--branch-broadcast --sink tmc_etf1 --pin 3 --flush-interval 1h -- {program}"),
    )
    .run()
    .ok();
    let report = board.ask("latency capture.trail serve --weight instructions -n 200");
    assert!(
        number(&report["cut"]) > 0 && finding_codes(&report).contains(&"calls-cut"),
        "{report:#}"
    );
    assert!(number(&report["percentiles"]["max"]) < 50_000, "{report:#}");
}

#[test]
fn samples_give_the_waits_without_trace() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&requests());
    let run = board
        .coretrail()
        .args(["record", "--off-cpu", "--call-graph", "dwarf", "--", &program])
        .run()
        .ok();
    let own = OwnClock::read(&run);
    let report = board.ask("analyze capture.trail -e off-cpu --callers serve");
    let callees = report["call_graph"][0]["callees"].as_array().unwrap();
    let below = |name: &str| &callees.iter().find(|it| it["name"] == name).unwrap()["total"];
    assert_between(below("doze"), 390_000_000, own.durations[&SLEEPS]);
    assert!(number(below("book")) > own.durations[&BLOCKS] / 2);
}

#[test]
fn a_slow_call_fires_the_flight_recorder() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&requests());
    // A snapshot of several threads is complete only on one CPU of each sink.
    let flags = "--snapshot --pin 3 --off-cpu --trigger serve --slower-than";
    record(&board, &format!("{flags} 350ms -- {program} 1000000")).run().ok();
    let report = board.ask("latency capture.trail serve");
    let slowest = &report["slowest"][0];
    assert_eq!(
        (number(&slowest["index"]), &slowest["waits"][0]["syscall"]),
        (BLOCKS, &"futex".into())
    );

    record(&board, &format!("{flags} 1m -- {program}")).run().ok();
    let text = board.coretrail().args(["analyze", "capture.trail"]).run().ok().stdout;
    assert!(
        text.contains("none of 200 calls of serve") && text.contains("trigger-not-reached"),
        "{text}"
    );
}
