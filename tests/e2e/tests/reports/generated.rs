//! Reports on generated captures, in which `main` calls `f1`, and `fN` calls `f2N` and `f2N+1`.

use std::process::Command;

use coretrail_e2e::*;
use coretrail_scale::{FIRST_TID, KIB, Recipe, Truth};
use serde_json::Value;
use tempfile::NamedTempFile;

const SMALL: Recipe =
    Recipe { threads: 4, maps: 1, images: 1, chunk: 4 * KIB, batch: 4 * KIB, ..Recipe::BASE };

fn capture(recipe: Recipe) -> (NamedTempFile, Truth) {
    let file = NamedTempFile::new().unwrap();
    let truth = recipe.write(&file).unwrap();
    (file, truth)
}

fn report(capture: &NamedTempFile, flags: &[&str]) -> Value {
    coretrail()
        .arg("analyze")
        .arg(capture.path())
        .args(flags)
        .args(["--format", "json"])
        .run()
        .ok()
        .json()
}

fn column<'a>(lines: &'a Value, key: &str) -> Vec<&'a Value> {
    lines.as_array().unwrap().iter().map(|line| &line[key]).collect()
}

#[test]
fn samples_sort_by_total() {
    let (capture, truth) = capture(Recipe { samples: 16 * KIB, ..SMALL });
    let rows = &report(&capture, &["--sort", "total"])["rows"];
    let totals: Vec<_> =
        column(rows, "total").iter().map(|total| total.as_u64().unwrap()).collect();
    assert!(totals.is_sorted_by(|a, b| a >= b), "{totals:?}");
    assert_eq!(totals[..2], [truth.period; 2]);
    assert_eq!(column(rows, "name")[..2], ["f1", "main"]);
    assert_eq!(rows[1]["self"], 0);
}

#[test]
fn samples_give_callers_and_callees() {
    let (capture, _) = capture(Recipe { samples: 16 * KIB, ..SMALL });
    let report = report(&capture, &["--callers", "f2"]);
    let [graph] = &report["call_graph"].as_array().unwrap()[..] else { panic!("{report}") };
    let total = |name| &function(&report, name)["total"];
    assert_eq!(column(&graph["callers"], "name"), ["f1"]);
    assert_eq!([&graph["function"]["total"], &graph["callers"][0]["total"]], [total("f2"); 2]);
    let mut callees = graph["callees"].as_array().unwrap().clone();
    callees.sort_by_key(|line| line["name"].to_string());
    let callees = callees.into();
    assert_eq!(column(&callees, "name"), ["f4", "f5"]);
    assert_eq!(column(&callees, "total"), [total("f4"), total("f5")]);
}

#[test]
fn a_trigger_shows_the_ending_of_its_thread() {
    let recipe = Recipe { trace: 16 * KIB, ..SMALL };
    assert_eq!(report(&capture(recipe).0, &[]).get("ending"), None);
    for tid in [FIRST_TID + 1, FIRST_TID + 2] {
        let (capture, _) = capture(Recipe { trigger: Some(tid), ..recipe });
        let ending = &report(&capture, &[])["ending"];
        assert_eq!(ending["tid"], tid);
        assert_eq!(column(&ending["stack"], "name"), ["main"]);
        let chosen = report(&capture, &["--ending", "--tid", &FIRST_TID.to_string()]);
        assert_eq!(chosen["ending"]["tid"], FIRST_TID);
    }
}

/// The exit code when nobody reads either stream, as after `2>&1 | head`.
fn into_closed_pipe(command: &mut Command) -> Option<i32> {
    // Use a socket, because another test's child could keep a pipe open between its fork and its
    // exec.
    let (socket, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let stream = || std::os::fd::OwnedFd::from(socket.try_clone().unwrap());
    command.stdout(stream()).stderr(stream()).status().unwrap().code()
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let (capture, _) =
        capture(Recipe { trace: 64 * KIB, samples: 4 * KIB, by_cluster: true, ..SMALL });
    // This finding makes sure that there is something to write to standard error.
    finding(&report(&capture, &[]), "trace-lost");
    let path = capture.path().to_str().unwrap();
    let mut lines = Vec::new();
    for format in ["text", "json", "csv"] {
        lines.push(format!("analyze {path} --format {format}"));
        lines.push(format!("annotate {path} f1 --format {format}"));
        lines.push(format!("diff {path} {path} --format {format}"));
    }
    lines.extend(["records", "packets", "ranges", "calls"].map(|it| format!("dump {path} --{it}")));
    lines.extend(["folded", "perfetto", "bolt"].map(|to| format!("export {path} --to {to} -o -")));
    for line in lines {
        assert_eq!(into_closed_pipe(coretrail().args(line.split(' '))), Some(0), "{line}");
    }

    let shell = |redirection: &str| {
        let script = format!(r#"set -o pipefail; "$0" dump --ranges "$1" {redirection}"#);
        Command::new("bash").args(["-c", &script]).arg(coretrail_path()).arg(path).run()
    };
    assert_eq!(shell("| head -1").ok().stderr, "");
    shell(">/dev/full").exits(1).says(&["cannot write the output", "free some space"]);
}

#[test]
fn a_closed_pipe_hides_no_regression() {
    let [before, after] = [8, 16].map(|kib| capture(Recipe { trace: kib * KIB, ..SMALL }).0);
    let mut diff = coretrail();
    diff.arg("diff").args([before.path(), after.path()]).args(["--threshold", "10"]);
    assert_eq!(into_closed_pipe(&mut diff), Some(1));
}
