//! Inlined functions in the profile, the tree, the exports and the crash stack of a trace.

use std::collections::BTreeMap;

use coretrail_e2e::*;
use serde_json::Value;

fn list<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    value[key].as_array().unwrap().iter()
}

#[test]
fn inlined_functions_have_exact_counts_and_frames() {
    let Some(board) = Board::shared() else { return };
    let program = board.push(&workload("symbols/inlined.c", &["-O2", "-g"]));
    let words = ["record", "--etm", "--stall", "--", &program, "1000", "crash"];
    board.coretrail().args(words).run().exits(4);
    let run = |command: &str, flags: &[&str]| {
        board.coretrail().args([command, "capture.trail"]).args(flags).run().ok()
    };
    let json = |command: &str, flags: &[&str]| {
        run(command, &[flags, &["--format", "json"]].concat()).json()
    };
    let plain = json("analyze", &[]);
    let report = json("analyze", &["--inline", "--tree", "--jobs", "1"]);
    assert_eq!(json("analyze", &["--inline", "--tree", "--jobs", "3"]), report);

    // The annotation counts each instruction separately, and knows nothing of frames.
    let mut by_instruction: BTreeMap<String, u64> = BTreeMap::new();
    for instruction in list(&json("annotate", &["hot"])["functions"][0], "instructions") {
        let name = instruction["source"][0]["function"].as_str().unwrap();
        *by_instruction.entry(name.into()).or_default() += instruction["count"].as_u64().unwrap();
    }
    let folded = run("export", &["--inline", "--to", "folded", "-o", "-"]).stdout;
    for stack in ["main;hot", "main;hot;outer", "main;hot;outer;inner"] {
        let name = stack.rsplit(';').next().unwrap();
        assert_eq!(function(&report, name)["self"], by_instruction[name], "{name}");
        assert!(folded.contains(&format!("{stack} {}\n", by_instruction[name])), "{folded}");
    }
    let called = &function(&plain, "called")["self"];
    assert!(folded.contains(&format!("main;hot;outer;inner;called {called}\n")), "{folded}");
    for name in ["hot", "called", "crash"] {
        assert_eq!(function(&report, name)["calls"], function(&plain, name)["calls"], "{name}");
    }
    assert_eq!(report["call_tree"]["total"], plain["trace"]["instructions"]);
    assert!(run("dump", &["--calls", "--inline"]).stdout.contains("inner (inlined)"));

    let frames = list(&report["ending"], "stack").take(3).map(|frame| {
        let line = frame["source"].as_str().unwrap().rsplit(':').next().unwrap();
        format!("{}:{line}", frame["name"].as_str().unwrap())
    });
    assert_eq!(frames.collect::<Vec<_>>(), ["store:28", "crash:32", "main:40"]);
}
