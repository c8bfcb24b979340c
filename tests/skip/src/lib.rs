//! What a test does when it lacks a tool or the corpus.

use std::{io::Write, path::PathBuf};

/// Says that the running test cannot run, and why. If `CI` is set, this fails the test instead.
#[track_caller]
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(std::env::var_os("CI").is_none(), "{test} cannot run: {reason}");
    // Write directly, because the test runner hides the output of `eprintln!` when a test passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {reason}");
}

/// Whether `program` is on `PATH`. If not, the test is [`skip`]ped.
#[track_caller]
pub fn have(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
    if !found {
        skip(&format!("{program} is not installed; scripts/test installs it"));
    }
    found
}

/// The folder of real traces. Without one, the test is [`skip`]ped.
#[track_caller]
pub fn corpus() -> Option<PathBuf> {
    let folder =
        std::env::var_os("CORETRAIL_CORPUS").map(PathBuf::from).filter(|path| path.is_dir());
    if folder.is_none() {
        skip("CORETRAIL_CORPUS is not set to the folder of real traces");
    }
    folder
}
