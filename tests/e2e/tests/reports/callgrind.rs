//! The Callgrind export, as Valgrind's own reader sees it.

use std::{path::Path, process::Command};

use coretrail_e2e::*;

use crate::recorded::*;

/// Returns the first number on the line of `callgrind_annotate` that contains `text`.
fn cost(profile: &Path, options: &[&str], text: &str) -> u64 {
    let mut reader = Command::new("callgrind_annotate");
    let run =
        reader.args(["--threshold=100", "--show-percs=no"]).args(options).arg(profile).run().ok();
    assert!(!run.stderr.contains("WARNING"), "{run}");
    let line = run.stdout.lines().find(|line| line.contains(text));
    let number = line.unwrap_or_else(|| panic!("no {text} in {run}")).split_whitespace().next();
    number.unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn callgrind_annotate_finds_our_own_and_inclusive_costs() {
    let Some(tally) = tally().filter(|_| have("callgrind_annotate")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let profile = tally.export("callgrind", &[], folder.path());
    let report = tally.command("analyze").args(["--tree", "--format", "json"]).run().ok().json();
    assert_eq!(report["trace"]["instructions"], cost(&profile, &[], "PROGRAM TOTALS"));
    for name in ["main", "tally", "common", "rare"] {
        let label = format!("tally.c:{name} ");
        assert_eq!(function(&report, name)["self"], cost(&profile, &[], &label));
        assert_eq!(function(&report, name)["total"], cost(&profile, &["--inclusive=yes"], &label));
    }
    cost(&profile, &["--tree=calling"], "tally.c:rare (350x)");

    let samples = samples_only(folder.path());
    coretrail()
        .arg("export")
        .arg(&samples)
        .args(["--to", "callgrind", "-o"])
        .arg(&profile)
        .run()
        .ok();
    assert_eq!(analyze(&samples)["events"][0]["period"], cost(&profile, &[], "PROGRAM TOTALS"));
}
