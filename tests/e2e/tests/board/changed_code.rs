//! Code that is not its file gets the right counts, or else a finding.

use coretrail_e2e::{Board, RunExt, analyze, finding_codes, function, workload};

use crate::support::*;

#[test]
fn programs_with_one_build_id_and_size_are_told_apart() {
    let Some(board) = Board::shared() else { return };
    let [first, second] = ["first", "second"].map(|callee| {
        let flags = ["-O1", "-Wl,--build-id=0x1122334455667788", &format!("-DCALLEE={callee}")];
        board.push_as(&workload("trace/changes.c", &flags), callee)
    });
    let calls = |script: &str| {
        record(&board, "-- sh -c").arg(script).run().ok();
        let report = analyze(&capture(&board));
        assert_eq!(report["trace"]["completeness"], "complete", "{:#}", report["findings"]);
        let ran = |name| function_names(&report).contains(&name);
        ["first", "second"]
            .map(|name| ran(name).then(|| function(&report, name)["calls"].as_u64().unwrap()))
    };
    assert_eq!(calls(&format!("{first}; {second}")), [Some(100); 2]);
    // Both programs are in the host's cache now.
    assert_eq!(calls(&second), [None, Some(100)]);
    assert_eq!(calls(&first), [Some(100), None]);
}

#[test]
fn patched_moved_and_generated_code_is_never_called_exact() {
    let Some(board) = Board::shared() else { return };
    let changes = board.push(&workload("trace/changes.c", &["-O1"]));
    for (mode, code) in [
        ("patch", "code-modified"),
        ("protect", "code-modified"),
        ("move", "code-modified"),
        ("generate", "generated-code"),
    ] {
        record(&board, &format!("-- {changes} {mode}")).run().ok();
        let report = analyze(&capture(&board));
        assert!(finding_codes(&report).contains(&code), "{mode}: {:#}", report["findings"]);
        assert_ne!(report["trace"]["completeness"], "complete", "{mode}");
    }
}

fn push_libraries(board: &Board) -> [String; 2] {
    [("alpha", 100), ("beta", 200)].map(|(name, count)| {
        let flags =
            ["-O1", "-shared", "-fPIC", &format!("-DNAME={name}"), &format!("-DCOUNT={count}")];
        board.push_as(&workload("trace/plug-in.c", &flags), name)
    })
}

#[test]
fn a_library_that_is_rewritten_at_once_is_not_taken_for_its_successor() {
    let Some(board) = Board::shared() else { return };
    let changes = board.push(&workload("trace/changes.c", &["-O1"]));
    let [alpha, beta] = push_libraries(&board);
    for mode in ["overwrite", "replace"] {
        let script = format!("cd {}; exec {changes} {mode} {alpha} {beta}", board.remote(""));
        record(&board, "-- sh -c").arg(script).run().ok();
        let report = analyze(&capture(&board));
        if report["trace"]["completeness"] == "complete" {
            assert_eq!(["alpha", "beta"].map(|name| &function(&report, name)["calls"]), [100, 200]);
        } else {
            let codes = finding_codes(&report);
            let explains = |code: &&str| ["code-modified", "image-not-embedded"].contains(code);
            assert!(codes.iter().any(explains), "{mode}: {codes:?}");
        }
    }
}

#[test]
fn libraries_that_take_turns_at_one_address_keep_their_calls() {
    let Some(board) = Board::shared() else { return };
    let changes = board.push(&workload("trace/changes.c", &["-O1"]));
    let [alpha, beta] = push_libraries(&board);
    for pin in ["little", "big"] {
        record(&board, &format!("--pin {pin} -- {changes} plug-ins {alpha} {beta}")).run().ok();
        let report = analyze(&capture(&board));
        assert_eq!(report["trace"]["completeness"], "complete", "{:#}", report["findings"]);
        assert_eq!(["alpha", "beta"].map(|name| &function(&report, name)["calls"]), [500, 1000]);
    }
}
