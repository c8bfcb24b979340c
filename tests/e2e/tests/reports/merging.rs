//! Several inputs as one, and the counts files of `merge`.

use std::{fs, path::Path};

use coretrail_e2e::*;
use serde_json::Value;

use crate::recorded::*;

/// Runs `coretrail` in `folder`, with the arguments split at spaces.
fn run(folder: &Path, arguments: &str) -> Run {
    coretrail().args(arguments.split(' ')).current_dir(folder).run()
}

fn json(folder: &Path, arguments: &str) -> Value {
    run(folder, &format!("{arguments} --format json")).ok().json()
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn a_counts_file_gives_the_results_of_its_capture() {
    let Some(tally) = tally() else { return };
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    fs::copy(&tally.capture, here.join("trace")).unwrap();
    fs::rename(samples_only(here), here.join("samples")).unwrap();
    for (input, exports) in [
        ("trace", &["folded", "autofdo", "llvm-profgen", "bolt", "lcov"][..]),
        ("samples", &["folded"]),
    ] {
        run(here, &format!("merge {input} -o counts")).ok();
        let [direct, merged] = [input, "counts"].map(|it| json(here, &format!("analyze {it}")));
        assert_eq!(direct["functions"], merged["functions"]);
        assert_eq!(direct["events"], merged["events"]);
        assert_eq!(finding_codes(&direct), finding_codes(&merged));
        for key in ["instructions", "bytes", "completeness"] {
            assert_eq!(direct["trace"][key], merged["trace"][key]);
        }
        let hottest = direct["functions"][0]["name"].as_str().unwrap();
        let [direct, merged] =
            [input, "counts"].map(|it| json(here, &format!("annotate {it} {hottest}")));
        assert_eq!(direct["functions"], merged["functions"]);
        for format in exports {
            let export = |it| run(here, &format!("export {it} --to {format} -o -")).ok().stdout;
            assert_eq!(sorted_lines(&export(input)), sorted_lines(&export("counts")), "{format}");
        }
    }

    run(here, "merge trace --no-embed -o bare").ok();
    let size = |name| fs::metadata(here.join(name)).unwrap().len();
    assert!(size("bare") * 10 < size("trace"));
    assert_eq!(function(&json(here, "analyze bare"), "rare")["calls"], RARE_CALLS);
    let programs = tally.program.parent().unwrap().display();
    run(here, &format!("export bare --to bolt -o - --symfs {programs}")).ok();
}

#[test]
fn inputs_add_up_by_their_code_in_any_order_and_failed_runs_are_named() {
    let Some(board) = Board::shared() else { return };
    let here = &board.path("");
    let build = |rounds| workload("reports/builds.c", &["-O1", "-g", "-static", rounds]);
    for (name, rounds, path, argument) in [
        ("a", "-DROUNDS=3000", "app", None),
        ("moved", "-DROUNDS=3000", "copy", None),
        ("rebuilt", "-DROUNDS=500", "app", None),
        ("crashed", "-DROUNDS=3000", "app", Some("crash")),
    ] {
        let remote = board.push_as(&build(rounds), path);
        let mut record = board.coretrail();
        record.args(["record", "--etm", "--stall", "-o", name, "--", &remote]).args(argument);
        record.run().exits(if argument.is_some() { 4 } else { 0 });
    }
    let calls = |report: &Value, name: &str| -> Vec<u64> {
        let lines = report["functions"].as_array().unwrap().iter().filter(|it| it["name"] == name);
        lines.map(|line| line["calls"].as_u64().unwrap()).collect()
    };
    let report = json(here, "analyze a moved crashed");
    assert_eq!([calls(&report, "step"), calls(&report, "prepare")], [[6000], [2]]);
    assert_eq!(finding_codes(&report), ["inputs-left-out"]);
    assert!(report["findings"][0]["message"].as_str().unwrap().contains("crashed (the command"));
    assert_eq!(calls(&json(here, "analyze a crashed --keep-failed"), "prepare"), [2]);
    run(here, "analyze crashed crashed").exits(3);
    let annotation = run(here, "annotate a --format json moved step").ok().json();
    assert_eq!(annotation["functions"][0]["instructions"][0]["count"], 6000);
    assert!(run(here, "export a moved --to lcov -o -").ok().stdout.contains("FNDA:6000,step"));

    let report = json(here, "analyze a rebuilt");
    assert_eq!(calls(&report, "step"), [3000, 500]);
    finding(&report, "builds-mixed");
    run(here, "export a rebuilt --to bolt -o -").exits(2).says(&["--image"]);
    let build = function(&report, "step")["build"].as_str().unwrap();
    let chosen = run(here, &format!("export a rebuilt --to bolt -o - --image {build}")).ok();
    assert_eq!(chosen.stdout, run(here, "export a --to bolt -o -").stdout);

    run(here, "merge a moved rebuilt crashed -o all").ok();
    run(here, "merge crashed -o tree").exits(3);
    run(here, "merge rebuilt moved -o pair -j1").ok();
    run(here, "merge tree pair -o tree").ok();
    run(here, "merge a tree -o tree").ok();
    assert!(fs::read(here.join("all")).unwrap() == fs::read(here.join("tree")).unwrap());
    let gate = run(here, "diff a all --threshold 1000").exits(1);
    assert!(gate.stdout.contains("not-comparable"), "{gate}");
}

#[test]
fn filters_apply_to_each_input_and_what_a_sum_lacks_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    fs::copy(repository().join("examples/board.trail"), here.join("a")).unwrap();
    assert_eq!(function(&json(here, "analyze a a --cluster little"), "leaf")["calls"], 2000);
    run(here, "merge a -o sum").ok();
    run(here, "analyze sum --cluster little").exits(2).says(&["coretrail merge"]);
    for command in [
        "analyze a a --by cpu",
        "analyze sum --inline",
        "dump sum --ranges",
        "export sum --to perfetto -o x",
    ] {
        run(here, command).exits(2).says(&["needs a single recording"]);
    }
    run(here, "merge a sum -o a").exits(2).says(&["replace the input"]);
    run(here, "merge a absent -o x").exits(1).says(&["absent"]);
    assert!(!here.join("x").exists());
}

#[test]
fn the_first_format_opens_whole_and_damage_is_refused() {
    let golden = repository().join("tests/e2e/tests/reports/golden/1.counts");
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    let bytes = fs::read(&golden).unwrap();
    fs::write(here.join("golden"), &bytes).unwrap();
    let report = json(here, "analyze golden --tree");
    assert_eq!([&report["trace"]["instructions"], &report["call_tree"]["total"]], [43_944; 2]);
    assert_eq!(function(&report, "leaf")["calls"], 3000);
    assert!(report["samples"].as_u64() > Some(0));
    finding(&report, "inputs-left-out");
    // The identity of the code is part of the format: new counts must join the stored ones.
    fs::copy(repository().join("examples/board.trail"), here.join("new")).unwrap();
    assert_eq!(function(&json(here, "analyze golden new"), "leaf")["calls"], 6000);

    let changed = |at: usize, byte: u8| [&bytes[..at], &[byte], &bytes[at + 1..]].concat();
    let middle = bytes.len() / 2;
    for (damaged, cause) in [
        (bytes[..middle].to_vec(), "damaged"),
        (changed(middle, !bytes[middle]), "damaged"),
        ([&bytes[..7], &bytes[8..]].concat(), "as binary"),
        (bytes.repeat(2), "more data follows"),
        (changed(11, 2), "newer counts format 2"),
    ] {
        fs::write(here.join("damaged"), damaged).unwrap();
        run(here, "analyze damaged").exits(1).says(&[cause]);
    }
}
