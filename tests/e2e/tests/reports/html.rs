//! The HTML report in Chromium. These tests make the inputs for `tests/browser/scenarios.js`.

use std::{path::Path, process::Command};

use coretrail_e2e::*;

use crate::recorded::*;

#[track_caller]
fn visit(scenario: &str, inputs: &[&Path]) {
    let tests = repository().join("tests/browser");
    if !have("chromium") || !have("node") {
        return;
    }
    if !tests.join("node_modules").exists() {
        return skip("the browser tests are not installed; run `npm ci` in tests/browser");
    }
    let folder = tempfile::tempdir().unwrap();
    let mut node = Command::new("node");
    node.arg(tests.join("scenarios.js")).arg(scenario).arg(coretrail_path()).args(inputs);
    node.current_dir(&folder).env_remove("DEBUGINFOD_URLS").run().ok();
}

/// Records a program into `name` in the test's folder. `PROGRAM` in `arguments` stands for it.
fn record(
    board: &Board,
    program: &Path,
    arguments: &str,
    name: &str,
    code: i32,
) -> std::path::PathBuf {
    let arguments = arguments.replace("PROGRAM", &board.push(program));
    board
        .coretrail()
        .args(["record", "--etm", "-o", name])
        .args(arguments.split(' '))
        .run()
        .exits(code);
    board.path(name)
}

#[test]
fn every_number_is_that_of_the_command_line() {
    let Some(board) = Board::shared() else { return };
    let requests = workload("stacks/requests.c", &["-O2", "-g", "-pthread"]);
    visit("numbers", &[&record(&board, &requests, "--off-cpu --cycles -- PROGRAM", "a.trail", 0)]);
}

#[test]
fn clusters_stand_side_by_side_and_narrow_every_view() {
    let Some(board) = Board::shared() else { return };
    let calls = workload("trace/calls.c", FREESTANDING);
    visit(
        "clusters",
        &[&record(&board, &calls, "--cycles -- PROGRAM 0 1000 3 2000", "a.trail", 0)],
    );
}

#[test]
fn the_keyboard_and_the_address_drive_the_page_and_names_stay_text() {
    let Some(names) = hostile_names() else { return };
    visit("keyboard", &[&names.capture]);
}

#[test]
fn samples_have_their_number_and_their_unit() {
    let folder = tempfile::tempdir().unwrap();
    visit("samples", &[&samples_only(folder.path())]);
}

#[test]
fn the_page_of_a_crash_opens_with_it() {
    let Some(board) = Board::shared() else { return };
    let faults = workload("stacks/faults.c", &["-O2", "-g", "-pthread"]);
    visit("crash", &[&record(&board, &faults, "--snapshot -- PROGRAM exit", "a.trail", 4)]);
}

#[test]
fn a_comparison_has_the_numbers_of_diff() {
    let Some(board) = Board::shared() else { return };
    let calls = workload("trace/calls.c", FREESTANDING);
    let before = record(&board, &calls, "-- PROGRAM 0 1000", "a.trail", 0);
    visit("comparison", &[&before, &record(&board, &calls, "-- PROGRAM 0 2000", "b.trail", 0)]);
}
