use std::{fs, path::Path, process::Command};

use coretrail_e2e::*;

use crate::recorded::*;

/// Checks a profile in LLVM's text format, whose headers are `name:total:entries`.
fn check_entries(profile: &Path) {
    // AutoFDO 0.19 writes stray bytes for the names of inlined C functions.
    let profile = String::from_utf8_lossy(&fs::read(profile).unwrap()).into_owned();
    for (name, calls) in [("common", COMMON_CALLS), ("rare", RARE_CALLS)] {
        let header = profile.lines().find(|line| line.starts_with(&format!("{name}:")));
        assert!(
            header.is_some_and(|header| header.ends_with(&format!(":{calls}"))),
            "{name} in {profile}"
        );
    }
    assert!(profile.contains("common:750 rare:250"), "{profile}");
}

fn both_builds() -> impl Iterator<Item = &'static Recorded> {
    tally().into_iter().chain(tally_at_a_fixed_address())
}

#[test]
fn create_llvm_prof_reads_autofdo() {
    for tally in both_builds().filter(|_| have("create_llvm_prof")) {
        let folder = tempfile::tempdir().unwrap();
        tally.export("autofdo", &[], folder.path());
        let mut consumer = Command::new("create_llvm_prof");
        consumer.args([
            "--profiler=text",
            "--profile=autofdo",
            "--format=text",
            "--out=profile",
            "--binary",
        ]);
        let outcome = consumer.arg(&tally.program).current_dir(&folder).run();
        if outcome.stderr.contains("support was not enabled") {
            return skip("this create_llvm_prof was built without LLVM, as Debian 13's is");
        }
        outcome.ok();
        check_entries(&folder.path().join("profile"));
    }
}

fn profgen(recorded: &Recorded, folder: &Path) -> Option<std::path::PathBuf> {
    recorded.export("llvm-profgen", &["--image", recorded.program.to_str().unwrap()], folder);
    let mut consumer = llvm("llvm-profgen")?;
    consumer.args([
        "--unsymbolized-profile=llvm-profgen",
        "--format=text",
        "--output=profile",
        "--binary",
    ]);
    consumer.arg(&recorded.program).current_dir(folder).run().ok();
    Some(folder.join("profile"))
}

#[test]
fn llvm_profgen_reads_its_format() {
    for tally in both_builds() {
        let folder = tempfile::tempdir().unwrap();
        let Some(profile) = profgen(tally, folder.path()) else { return };
        check_entries(&profile);
        // `main` is called from the C library.
        let text = fs::read_to_string(profile).unwrap();
        assert!(text.lines().any(|it| it.starts_with("main:") && it.ends_with(":1")), "{text}");
    }
}

#[test]
fn perf2bolt_reads_bolt() {
    for tally in both_builds() {
        let (folder, Some(mut consumer)) = (tempfile::tempdir().unwrap(), llvm("perf2bolt")) else {
            return;
        };
        tally.export("bolt", &["--image", "tally"], folder.path());
        consumer
            .arg(&tally.program)
            .args(["--pa", "-p", "bolt", "-o", "fdata"])
            .current_dir(&folder)
            .run()
            .ok();
        let fdata = fs::read_to_string(folder.path().join("fdata")).unwrap();
        // Each line is: 1 FROM OFFSET 1 TO OFFSET MISPREDICTED COUNT
        let branches = fdata.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let calls = branches.filter(|fields| fields[1] == "tally" && fields[4] == "common");
        let mut calls: Vec<u64> = calls.map(|fields| fields[7].parse().unwrap()).collect();
        calls.sort_unstable();
        assert_eq!(calls, [750, 900], "{fdata}");
        assert!(fdata.lines().any(|line| line.ends_with(" 1 main 0 0 1")), "{fdata}");
    }
}

/// This follows the steps of `docs/guides/other-tools.md`.
#[test]
fn a_rebuild_with_the_profile_runs_fewer_instructions() {
    let (folder, Some(_)) = (tempfile::tempdir().unwrap(), llvm("clang")) else { return };
    let build = |name: &str, options: &[&str]| {
        let (mut clang, program) = (llvm("clang").unwrap(), folder.path().join(name));
        clang
            .args([
                "--target=aarch64-linux-gnu",
                "-O2",
                "-gline-tables-only",
                "-fdebug-info-for-profiling",
            ])
            .args(options);
        clang
            .arg(repository().join("tests/workloads/reports/interpreter.c"))
            .arg("-o")
            .arg(&program)
            .current_dir(&folder)
            .run()
            .ok();
        Recorded::of(program, &[])
    };
    let Some(before) = build("before", &[]) else { return };
    let Some(_) = profgen(&before, folder.path()) else { return };
    let Some(after) = build("after", &["-fprofile-sample-use=profile"]) else { return };
    let diff =
        before.command("diff").arg(&after.capture).args(["--format", "json"]).run().ok().json();
    let [before, after] = ["before", "after"].map(|side| diff[side].as_u64().unwrap());
    println!("{before} instructions before, {after} after");
    assert!(after < before * 9 / 10);
}

#[test]
fn a_rust_rebuild_with_the_profile_runs_fewer_instructions() {
    let folder = tempfile::tempdir().unwrap();
    if Board::shared().is_none() {
        return;
    }
    let before = Recorded::of(rust_interpreter(folder.path(), "before", &[]), &[]).unwrap();
    let Some(profile) = profgen(&before, folder.path()) else { return };
    let flag = format!("-Zprofile-sample-use={}", profile.display());
    let after = Recorded::of(rust_interpreter(folder.path(), "after", &[&flag]), &[]).unwrap();
    let mut diff = before.command("diff");
    let report = diff.arg(&after.capture).args(["--format=json", "--limit=-10%"]).run().ok().json();
    let moved = &report["moves"][0];
    assert_eq!([&moved["kind"], &moved["from"]], ["inlined", "interpreter::step"]);
}

#[test]
fn a_binary_that_bolt_rewrote_takes_fewer_branches() {
    let folder = tempfile::tempdir().unwrap();
    let program = workload("reports/skewed.c", &["-O2", "-Wl,--emit-relocs"]);
    let Some(before) = Recorded::of(program, &[]) else { return };
    let (Some(mut convert), Some(mut bolt)) = (llvm("perf2bolt"), llvm("llvm-bolt")) else {
        return;
    };
    let taken_branches = |recorded: &Recorded| -> u64 {
        let profile = fs::read_to_string(recorded.export("bolt", &[], folder.path())).unwrap();
        let branches = profile.lines().filter(|line| line.starts_with("B "));
        branches.map(|line| line.split(' ').nth(3).unwrap().parse::<u64>().unwrap()).sum()
    };
    let taken_before = taken_branches(&before);
    convert.arg(&before.program).args(["--pa", "-p", "bolt", "-o", "fdata"]);
    convert.current_dir(&folder).run().ok();
    bolt.arg(&before.program).args(["-data=fdata", "-reorder-blocks=ext-tsp", "-o", "after"]);
    bolt.current_dir(&folder).run().ok();
    let taken_after = taken_branches(&Recorded::of(folder.path().join("after"), &[]).unwrap());
    println!("{taken_before} taken branches before, {taken_after} after");
    assert!(taken_after < taken_before / 2);
}

#[test]
fn a_stripped_binary_is_exported_and_named_later() {
    let Some(tally) = tally() else { return };
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("stripped");
    Command::new("aarch64-linux-gnu-strip").arg(&tally.program).arg("-o").arg(&copy).run().ok();
    let stripped = Recorded::of(copy, &[]).unwrap();
    let mut merge = stripped.command("merge");
    merge.args(["-o", "counts"]).current_dir(&folder).run().ok();
    let run = |arguments: &[&str]| coretrail().args(arguments).current_dir(&folder).run().ok();
    run(&["export", "counts", "--to", "llvm-profgen", "-o", "text"]).says(&["dwarf-unsuitable"]);
    let Some(mut consumer) = llvm("llvm-profgen") else { return };
    consumer.args(["--unsymbolized-profile=text", "--format=text", "--output=profile", "--binary"]);
    consumer.arg(&tally.program).current_dir(&folder).run().ok();
    check_entries(&folder.path().join("profile"));

    fs::create_dir(folder.path().join("debug")).unwrap();
    fs::copy(&tally.program, folder.path().join("debug/stripped")).unwrap();
    let report = run(&["analyze", "counts", "--symfs", "debug", "--format", "json"]).json();
    assert_eq!(function(&report, "rare")["calls"], RARE_CALLS);
}

#[test]
fn dwarf_that_autofdo_cannot_read_is_reported() {
    let Some(readable) = tally() else { return };
    let newer = Recorded::of(workload("reports/tally.c", &["-O1", "-gdwarf-5"]), &[]).unwrap();
    let warns = |recorded: &Recorded| {
        let export = recorded.command("export").args(["--to", "autofdo", "-o", "-"]).run().ok();
        export.stderr.contains("-gdwarf-4")
    };
    assert_eq!([warns(readable), warns(&newer)], [false, true]);
}

#[test]
fn what_cannot_be_exported_is_explained_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let (samples, output) = (samples_only(folder.path()), folder.path().join("out"));
    let Some(tally) = tally() else { return };
    for format in ["autofdo", "llvm-profgen", "lcov"] {
        let export = |input: &Path, options: &[&str]| {
            coretrail()
                .arg("export")
                .arg(input)
                .args(["--to", format, "-o"])
                .arg(&output)
                .args(options)
                .run()
        };
        export(&samples, &[]).exits(3).says(&["record with --etm", "was not written"]);
        if format == "lcov" {
            export(&tally.capture, &["--image", "libc.so.6"])
                .exits(1)
                .says(&["has no line table", "--symfs"]);
        }
        export(&tally.capture, &["--image", "absent"])
            .exits(1)
            .says(&["nothing ran in an image named absent", "libc.so.6"]);
        assert!(!output.exists());
    }
    tally
        .command("export")
        .args(["--to", "bolt", "-o"])
        .arg(&tally.capture)
        .run()
        .exits(2)
        .says(&["replace the input"]);
}
