use std::{collections::BTreeMap, fs, path::Path, process::Command};

use coretrail_e2e::*;

use crate::recorded::*;

fn perf_script(file: &Path, fields: &str, symfs: &Path) -> Vec<Vec<String>> {
    let mut perf = Command::new("perf");
    let text = perf
        .args(["script", "-F", fields, "-G", "--symfs"])
        .arg(symfs)
        .arg("-i")
        .arg(file)
        .run()
        .ok()
        .stdout;
    text.lines().map(|line| line.split_whitespace().map(Into::into).collect()).collect()
}

#[test]
fn perf_finds_a_thread_a_symbol_and_a_branch_stack_in_every_sample() {
    let Some(tally) = tally().filter(|_| have("perf")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join(&tally.remote[1..]);
    fs::create_dir_all(copy.parent().unwrap()).unwrap();
    fs::copy(&tally.program, copy).unwrap();
    let report = analyze(&tally.capture);
    let instructions = report["trace"]["instructions"].as_u64().unwrap();

    let samples = perf_script(
        &tally.export("perf-data", &[], folder.path()),
        "comm,tid,period,ip,dso,brstack",
        folder.path(),
    );
    assert_eq!(samples.len() as u64, instructions / 1000);
    for sample in &samples {
        assert_eq!([&sample[0], &sample[2]], ["tally", "1000"]);
        assert!(sample[1].parse::<i32>().unwrap() > 0 && sample[4].starts_with("(/"), "{sample:?}");
        // Each branch is FROM/TO/FLAGS. Newer versions of perf put spaces inside it.
        let branches = sample[5..].concat().matches(")/0x").count();
        assert!((1..=64).contains(&branches), "{sample:?}");
    }

    let every = tally.export("perf-data", &["--period", "1", "--depth", "1"], folder.path());
    let samples = perf_script(&every, "ip,sym,brstacksym", folder.path());
    // perf puts no space between the symbol and the first branch.
    let in_rare: Vec<_> = samples.iter().filter(|sample| sample[1].starts_with("rare")).collect();
    assert_eq!(function(&report, "rare")["self"], in_rare.len());
    for sample in in_rare {
        let stack = sample[1..].concat();
        assert!(
            stack.starts_with("raretally+") && stack.matches("/rare+0x0/").count() == 1,
            "{stack}"
        );
    }
}

#[test]
fn the_export_reads_back_as_branch_stacks() {
    let Some(tally) = tally() else { return };
    let folder = tempfile::tempdir().unwrap();
    let file = tally.export("perf-data", &["--period", "100"], folder.path());
    let mut export = coretrail();
    export.arg("export").arg(file).args(["--to", "bolt", "--image", "tally", "-o", "-", "--symfs"]);
    let sampled = export.arg(tally.program.parent().unwrap()).run().ok().stdout;
    let exact = fs::read_to_string(tally.export("bolt", &[], folder.path())).unwrap();
    assert!(sampled.lines().count() > 10);
    for line in sampled.lines() {
        let ends: Vec<_> = line.split(' ').take(3).collect();
        assert!(exact.contains(&format!("{} ", ends.join(" "))), "{line} never ran");
    }
}

#[test]
fn samples_are_exported_as_they_are() {
    if !have("perf") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let (capture, file) = (samples_only(folder.path()), folder.path().join("perf.data"));
    coretrail().arg("export").arg(&capture).args(["--to", "perf-data", "-o"]).arg(&file).run().ok();
    let (report, samples) =
        (analyze(&capture), perf_script(&file, "period,event,ip,dso", Path::new("/")));
    assert_eq!(report["samples"], samples.len());
    assert_eq!(
        report["events"][0]["period"],
        samples.iter().map(|sample| sample[0].parse::<u64>().unwrap()).sum::<u64>()
    );
    assert!(
        samples.iter().all(|sample| sample[1] == "cpu-clock:u:" && sample[3] != "([unknown])"),
        "{samples:?}"
    );
}

#[test]
fn perf_names_the_kernel_functions_of_an_export_as_we_do() {
    let Some(board) = have("perf").then(Board::shared).flatten() else { return };
    let run = |line: &str| board.coretrail().args(line.split(' ')).run().ok();
    // The kernel clears each page of the large buffer in a function that has two names.
    let script = "dd if=/dev/urandom of=/dev/null bs=1M count=4
        dd if=/dev/zero of=/dev/null bs=32M count=1";
    let mut record = board.coretrail();
    record.args(["record", "-e", "cpu-clock:k", "-o", "k.trail", "--", "sh", "-c", script]);
    record.run().ok();
    run("export k.trail --to perf-data -o perf.data");
    board.shell("cat /proc/kallsyms >kallsyms").ok();
    let kallsyms = board.pull("kallsyms");
    let mut perf = board.aim(Command::new("perf"));
    perf.args(["script", "-F", "ip,sym", "--kallsyms"]).arg(&kallsyms);
    let samples = perf.run().ok().stdout;
    let mut theirs = BTreeMap::new();
    for name in samples.lines().filter_map(|line| line.split_whitespace().nth(1)) {
        *theirs.entry(name).or_insert(0) += 1;
    }

    // The export has no map for each module, so perf cannot name the functions in modules.
    let kallsyms = fs::read_to_string(kallsyms).unwrap();
    let is_in_module = |name: &str| kallsyms.contains(&format!(" {name}\t["));
    let report = analyze(&board.path("k.trail"));
    let mut ours = BTreeMap::new();
    for function in report["functions"].as_array().unwrap() {
        let name = function["name"].as_str().unwrap();
        let name =
            if theirs.contains_key(name) || !is_in_module(name) { name } else { "[unknown]" };
        // Static functions in different files can have the same name.
        *ours.entry(name).or_insert(0) += function["samples"].as_u64().unwrap();
    }
    assert_eq!(ours, theirs);
    assert!(ours.contains_key("__pi_clear_page"), "{ours:?}");

    let hottest = &report["functions"][0];
    let read_back = run("analyze perf.data --kallsyms kallsyms --format json").json();
    assert_eq!(read_back["functions"][0]["name"], hottest["name"]);
}
