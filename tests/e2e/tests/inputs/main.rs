//! Recordings that real perf makes, on the board and on this machine, through the program.

mod debuginfod;
mod inlined;
mod names;
mod own_files;

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use coretrail_e2e::*;
use serde_json::Value;

fn counts(report: &Value) -> [(u64, u64); 3] {
    ["leaf", "fib", "phase"].map(|name| {
        let function = function(report, name);
        (function["self"].as_u64().unwrap(), function["calls"].as_u64().unwrap())
    })
}

#[test]
fn perf_and_coretrail_record_the_same_counts() {
    let Some(board) = Board::shared() else { return };
    let local = workload("trace/calls.c", FREESTANDING);
    let program = board.push(&local);
    let arguments = ["0", "1000", "3", "2000"];
    board.coretrail().args(["record", "--etm", "--", &program]).args(arguments).run().ok();
    let ours = counts(&analyze(&board.path("capture.trail")));
    assert_eq!((ours[0].1, ours[1].1), (3000, 354));

    let report = |flags: &[&str]| {
        let mut command = board.coretrail();
        command.env("CORETRAIL_CACHE_DIR", board.path("cache"));
        command.args(["analyze", "perf.data", "--format", "json"]).args(flags).run()
    };
    let record = |mode: &str| {
        let command = format!("-N -e cs_etm/@tmc_etr0/u -- {program} {}", arguments.join(" "));
        board.shell(&format!("rm -f perf.data; perf record {mode} {command}")).ok();
        board.pull("perf.data");
    };
    for mode in ["--per-thread", "", "--per-thread --snapshot=e", "-o - >perf.data"] {
        record(mode);
        let theirs = report(&["--symfs", local.to_str().unwrap()]).ok().json();
        assert_eq!(counts(&theirs), ours, "perf record {mode}: {}", theirs["findings"]);
    }

    let codes = |command: &str| {
        board.shell(&format!("rm -f perf.data; perf record -N --per-thread {command}")).ok();
        board.pull("perf.data");
        finding_codes(&report(&["--symfs", local.to_str().unwrap()]).json()).join(" ")
    };
    let (etr, calls) = ("-e cs_etm/@tmc_etr0/u", format!("{program} 0 10"));
    let filtered = codes(&format!("{etr} --filter 'filter fib @ {program}' -- {calls}"));
    assert_eq!(filtered, "trace-filtered");
    assert!(codes(&format!("{etr} -- sh -c '{calls}; true'")).contains("threads-untraced"));

    // With no binary on the host, it is pulled once and then found in the cache.
    record("--per-thread --buildid-mmap");
    finding(&report(&[]).exits(3).json(), "image-missing");
    assert_eq!(counts(&report(&["--device", "adb"]).ok().json()), ours);
    assert_eq!(counts(&report(&[]).ok().json()), ours);
}

/// Samples a program with this machine's perf. Returns `None` if perf is not permitted.
fn record_here(folder: &Path, flags: &str) -> Option<()> {
    let program = compile(
        "gcc",
        "symbols/spin.c",
        &["-O1", "-g", "-fno-omit-frame-pointer", "-Wl,--build-id"],
    );
    let script =
        format!("perf record -q -N -e cpu-clock:u -c 1000000 {flags} -- {}", program.display());
    let run =
        have("perf").then(|| Command::new("sh").args(["-c", &script]).current_dir(folder).run())?;
    (run.code == Some(0)).then_some(()).or_else(|| {
        skip(&format!("perf cannot record here: {}", run.stderr));
        None
    })
}

#[test]
fn samples_have_the_symbols_that_perf_gives_them() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("perf.data");
    for flags in ["-g", "-z --buildid-mmap", "--buildid-mmap -o - >perf.data", "--call-graph dwarf"]
    {
        let Some(()) = record_here(folder.path(), flags) else { return };
        let mut perf = Command::new("perf");
        let script = perf.args(["script", "-G", "-F", "ip,sym", "-i"]).arg(&file).run().ok().stdout;
        let mut theirs: BTreeMap<&str, u64> = BTreeMap::new();
        for name in script.lines().filter_map(|line| line.split_whitespace().nth(1)) {
            *theirs.entry(name).or_default() += 1;
        }

        let piped =
            format!("cat perf.data | '{}' analyze - --format json", coretrail_path().display());
        let report = Command::new("sh").args(["-c", &piped]).current_dir(&folder).run().ok().json();
        assert_eq!(report["samples"], theirs.values().sum::<u64>(), "{flags}");
        for name in ["light", "heavy"] {
            assert_eq!(function(&report, name)["self"], theirs[name] * 1_000_000, "{flags}");
        }
        if flags.contains("dwarf") {
            let total = function(&report, "main")["total"].as_u64().unwrap();
            assert!(total >= (theirs["light"] + theirs["heavy"]) * 1_000_000);
        }
        fs::remove_file(&file).unwrap();
    }
}
