use coretrail_e2e::*;
use serde_json::{Value, json};

use crate::recorded::*;

fn annotation(recorded: &Recorded, name: &str) -> Value {
    recorded.command("annotate").args([name, "--format", "json"]).run().ok().json()["functions"][0]
        .clone()
}

fn list<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    value[key].as_array().unwrap().iter()
}

#[test]
fn lines_branches_and_indirect_targets_are_counted_exactly() {
    let Some(tally) = tally() else { return };
    let annotation = annotation(tally, "tally");
    assert_eq!(annotation["self"], function(&analyze(&tally.capture), "tally")["self"]);
    for (text, executions) in [("a tenth", 100), ("the rest", 900), ("indirect", 1000)] {
        let line = list(&annotation, "lines").find(|line| line["line"] == line_of(text)).unwrap();
        assert_eq!(line["executions"], executions, "{line}");
        assert!(line["text"].as_str().unwrap().contains(text));
    }
    let on_line = |text| {
        list(&annotation, "instructions").filter(move |i| i["source"][0]["line"] == line_of(text))
    };
    let unreached = on_line("unreached").find(|i| i["text"].as_str().unwrap().ends_with("<never>"));
    assert_eq!(unreached.unwrap()["count"], 0);
    let branch = on_line("i % 10").find(|instruction| !instruction["taken"].is_null()).unwrap();
    let mut ways = ["taken", "not_taken"].map(|way| branch[way].as_u64().unwrap());
    ways.sort_unstable();
    assert_eq!(ways, [100, 900]);
    let call = on_line("indirect")
        .find(|instruction| instruction["text"].as_str().unwrap().starts_with("blr"))
        .unwrap();
    assert_eq!(
        call["targets"],
        json!([{"name": "common", "count": 750}, {"name": "rare", "count": 250}])
    );
}

#[test]
fn inlined_code_names_its_call_site() {
    let Some(tally) = tally() else { return };
    let text = tally.command("annotate").arg("common").run().ok().stdout;
    let heading = format!(
        "tally.c:{} in twice, inlined at tally.c:{}",
        line_of("/* inlined"),
        line_of("return twice")
    );
    assert!(text.contains(&heading), "{text}");
}

#[test]
fn cycles_are_shared_among_blocks() {
    let (Some(tally), Some(board)) = (tally(), Board::shared()) else { return };
    let program = board.push(&tally.program);
    board
        .coretrail()
        .args(["record", "--etm", "--stall", "--cycles", "--pin", "big", "--", &program])
        .run()
        .ok();
    let report = board
        .coretrail()
        .args(["annotate", "capture.trail", "tally", "--format", "json"])
        .run()
        .ok()
        .json();
    let annotation = &report["functions"][0];
    // A big core of the board takes one cycle for each instruction.
    let cycles: u64 = list(annotation, "instructions")
        .filter_map(|instruction| instruction["cycles"].as_u64())
        .sum();
    let instructions = annotation["self"].as_u64().unwrap();
    assert!(
        cycles.abs_diff(instructions) < instructions / 10,
        "{cycles} cycles, {instructions} instructions"
    );
}

#[test]
fn a_name_that_matches_nothing_says_what_there_is() {
    let Some(tally) = tally() else { return };
    let text = tally.command("annotate").arg("never").run().exits(3).stdout;
    assert!(text.contains("no-match") && text.contains("tally in tally"), "{text}");
}

#[test]
fn every_sample_of_a_function_is_on_one_of_its_instructions() {
    let folder = tempfile::tempdir().unwrap();
    let capture = samples_only(folder.path());
    let report = analyze(&capture);
    let named = list(&report, "functions")
        .find(|function| !function["name"].as_str().unwrap().contains("0x"))
        .unwrap();
    let mut annotate = coretrail();
    let annotated = annotate.arg("annotate").arg(&capture).args([
        named["name"].as_str().unwrap(),
        "--format",
        "json",
    ]);
    assert_eq!(annotated.run().ok().json()["functions"][0]["self"], named["self"]);
}

#[test]
fn a_percent_limit_keeps_the_hot_parts_with_their_counts() {
    let Some(tally) = tally() else { return };
    let annotate = |options: &[&str]| {
        let mut annotate = tally.command("annotate");
        annotate.args(["tally", "--format", "json"]).args(options).run().ok().json()["functions"][0]
            .take()
    };
    let whole = annotate(&[]);
    let hot = annotate(&["--percent-limit", "5"]);
    let [all, kept] = [&whole, &hot].map(|it| it["instructions"].as_array().unwrap());
    assert!(kept.len() < all.len() && hot["omitted"] == all.len() - kept.len(), "{hot:#}");
    assert_eq!(hot["self"], whole["self"]);
    let least = whole["self"].as_u64().unwrap().div_ceil(20);
    assert!(all.iter().all(|it| kept.contains(it) || it["count"].as_u64().unwrap() < least));
}
