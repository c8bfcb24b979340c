use std::{collections::BTreeMap, fs, process::Command};

use coretrail_e2e::*;

use crate::recorded::*;

#[test]
fn lcov_agrees_with_gcov_and_genhtml_reads_it() {
    let Some(tally) = Recorded::of(workload("reports/tally.c", &["-O0", "-g"]), &[]) else {
        return;
    };
    if !have("genhtml") || !have("qemu-aarch64") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let run = |program: &str, arguments: &[&str]| {
        Command::new(program).args(arguments).current_dir(&folder).run().ok().stdout
    };
    let tracefile =
        fs::read_to_string(tally.export("lcov", &["--image", "tally"], folder.path())).unwrap();
    let ours = tracefile.lines().filter_map(|line| line.strip_prefix("DA:")?.split_once(','));
    let ours: BTreeMap<u64, u64> =
        ours.map(|(line, count)| (line.parse().unwrap(), count.parse().unwrap())).collect();

    let source = repository().join("tests/workloads/reports/tally.c");
    run(
        "aarch64-linux-gnu-gcc",
        &["-O0", "--coverage", "-static", source.to_str().unwrap(), "-o", "tally"],
    );
    run("qemu-aarch64", &["./tally"]);
    let gcov = run("aarch64-linux-gnu-gcov", &["--stdout", "--json-format", "tally.gcda"]);
    let gcov: serde_json::Value = serde_json::from_str(&gcov).unwrap();
    let theirs = gcov["files"][0]["lines"].as_array().unwrap();
    assert!(theirs.len() > 15);
    for line in theirs {
        let number = line["line_number"].as_u64().unwrap();
        assert_eq!(ours.get(&number).copied(), line["count"].as_u64(), "line {number}");
    }

    let (tenth, unreached) = (line_of("i % 10"), line_of("x > 5"));
    let records = [
        format!("FNDA:{RARE_CALLS},rare"),
        "FNDA:0,never".into(),
        format!("BRDA:{tenth},0,0,100"),
        format!("BRDA:{tenth},0,1,900"),
        format!("BRDA:{unreached},0,0,-"),
    ];
    for record in records {
        assert!(tracefile.lines().any(|line| line == record), "no {record} in {tracefile}");
    }
    let summary = run("genhtml", &["--branch-coverage", "lcov", "-o", "site"]);
    let ran = ours.values().filter(|&&count| count > 0).count();
    for part in [
        format!("({ran} of {} lines)", ours.len()),
        "(5 of 6 functions)".into(),
        "(5 of 8 branches)".into(),
    ] {
        assert!(summary.contains(&part), "no {part} in {summary}");
    }
}

#[test]
fn code_that_the_linker_dropped_claims_no_line() {
    let flags =
        ["-O0", "-g", "-ffunction-sections", "-Wl,--gc-sections", "-fpatchable-function-entry=2"];
    let Some(recorded) = Recorded::of(workload("reports/dropped.c", &flags), &[]) else { return };
    let folder = tempfile::tempdir().unwrap();
    let tracefile = recorded.export("lcov", &["--image", "dropped"], folder.path());
    let tracefile = fs::read_to_string(tracefile).unwrap();
    let records = |kind| Vec::from_iter(tracefile.lines().filter(|line| line.starts_with(kind)));
    assert_eq!(records("FNDA:"), ["FNDA:1,main", "FNDA:1,twice"]);
    assert_eq!(records("DA:"), [11, 13, 14, 16, 17, 18, 19, 20].map(|line| format!("DA:{line},1")));
    let listing = recorded.command("annotate").arg("main").run().ok().stdout;
    assert!(listing.contains("twice") && !listing.contains("unused"), "{listing}");
}

#[test]
fn a_hoisted_constant_covers_no_line_and_inlined_functions_are_listed() {
    // With GCC 14's jump threading, the export counts 11 of these 20 calls, and the debug information
    // marks 21. That case is a known fault, which this test does not cover.
    let program = workload("reports/hoisted.c", &["-O2", "-g", "-fno-thread-jumps"]);
    let Some(recorded) = Recorded::of(program, &[]) else { return };
    let export = recorded.command("export").args(["--to", "lcov", "-o", "-"]).run().ok();
    let tracefile = export.says(&["coverage-optimized", "-O0"]).stdout;
    for record in
        ["DA:6,20", "DA:10,0", "DA:18,0", "FNDA:20,reached", "FNDA:0,unreached", "FNDA:1,main"]
    {
        assert!(tracefile.lines().any(|line| line == record), "no {record} in {tracefile}");
    }
}

#[test]
fn a_rust_program_is_covered_without_its_standard_library() {
    let folder = tempfile::tempdir().unwrap();
    if Board::shared().is_none() || !have("genhtml") {
        return;
    }
    let recorded = Recorded::of(rust_interpreter(folder.path(), "program", &[]), &[]).unwrap();
    let export = |filters: &[&str]| {
        let mut export = recorded.command("export");
        export.args(["--to", "lcov", "-o", "lcov"]).args(filters).current_dir(&folder).run()
    };
    let files = || fs::read_to_string(folder.path().join("lcov")).unwrap().matches("SF:").count();
    export(&["--include", "*"]).ok().says(&["source-missing", "--include"]);
    assert!(files() > 10);
    export(&["--exclude", "*.rs", "--include", "workloads"])
        .exits(1)
        .says(&["no source file passes"]);
    export(&[]).ok();
    // The C library of some toolchains adds its three start files.
    assert!((1..=4).contains(&files()));
    export(&["--include", "workloads"]).ok();
    assert_eq!(files(), 1);
    Command::new("genhtml").args(["lcov", "-o", "site"]).current_dir(&folder).run().ok();
}
