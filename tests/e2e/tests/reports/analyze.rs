use coretrail_e2e::*;
use serde_json::Value;

use crate::recorded::*;

fn sum(rows: &Value, key: &str) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum()
}

#[test]
fn every_grouping_adds_up_to_the_same_instructions() {
    let Some(tally) = tally() else { return };
    let report = analyze(&tally.capture);
    assert_eq!(function(&report, "common")["calls"], COMMON_CALLS);
    assert_eq!(function(&report, "rare")["calls"], RARE_CALLS);
    let all = report["trace"]["instructions"].as_u64().unwrap();
    assert_eq!(
        [sum(&report["cpus"], "instructions"), sum(&report["clusters"], "instructions")],
        [all; 2]
    );
    for options in
        [["--by", "cluster"], ["--by", "thread"], ["--sort", "comm,dso"], ["--sort", "calls"]]
    {
        let report =
            tally.command("analyze").args(options).args(["--format", "json"]).run().ok().json();
        assert_eq!([sum(&report["functions"], "self"), sum(&report["rows"], "self")], [all; 2]);
    }
}

#[test]
fn a_filter_that_matches_nothing_says_what_there_is() {
    let Some(tally) = tally() else { return };
    for (options, there) in [
        (["--comm", "x"], "commands: tally"),
        (["--image", "x"], "libc.so.6"),
        (["--function", "zzz"], "tally"),
    ] {
        let report =
            tally.command("analyze").args(options).args(["--format", "json"]).run().exits(3).json();
        let message = finding(&report, "no-match")["message"].as_str().unwrap();
        assert!(message.contains(there), "{message}");
    }
}

#[test]
fn diff_fails_a_job_only_past_its_threshold() {
    let Some(before) = tally() else { return };
    let Some(after) = Recorded::of(before.program.clone(), &["twice as long"]) else { return };
    let diff = |threshold| {
        let mut diff = before.command("diff");
        diff.arg(&after.capture).args(["--format", "json", "--threshold", threshold]).run()
    };
    let report = diff("1").exits(1).json();
    assert_eq!(report["functions"][0]["name"], "tally");
    let common = function(&report, "common");
    assert_eq!([&common["calls_before"], &common["calls_after"]], [COMMON_CALLS, 2 * COMMON_CALLS]);
    assert_eq!(common["delta"], common["before"]);
    finding(&report, "regression");
    diff("100").ok();
}

#[test]
fn diff_compares_the_clusters_of_one_capture() {
    let mut diff = coretrail();
    diff.arg("diff").arg(repository().join("examples/board.trail"));
    let report = diff.args(["--clusters", "little,big", "--format", "json"]).run().ok().json();
    let leaf = function(&report, "leaf");
    assert_eq!([&leaf["calls_before"], &leaf["calls_after"]], [1000, 2000]);
    assert_eq!(function(&report, "fib")["delta"], 0);
}

#[test]
fn names_stay_text_in_terminals_and_spreadsheets() {
    let Some(names) = hostile_names() else { return };
    assert_eq!(function(&analyze(&names.capture), "\x1b[2Jwipe")["calls"], 5000);
    let commands: [(&str, &[&str]); 6] = [
        ("analyze", &[]),
        ("analyze", &["--tree"]),
        ("analyze", &["--format", "csv"]),
        ("annotate", &["main"]),
        ("dump", &["--ranges"]),
        ("dump", &["--calls"]),
    ];
    for (command, options) in commands {
        let text = names.command(command).args(options).run().ok().stdout;
        assert!(text.contains(r"\u{1b}[2Jwipe") && !text.contains('\x1b'), "{command} {options:?}");
    }
    let csv = names.command("analyze").args(["--format", "csv"]).run().stdout;
    assert!(csv.contains(",'=cmd()\n") && !csv.contains(",=cmd()"), "{csv}");
}
