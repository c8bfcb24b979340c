//! Tests that `--help`, the README and `docs/` agree with the code.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use clap::{CommandFactory, Parser};
use coretrail_format::FindingCode;

use crate::Cli;

/// Returns the texts of the files with this extension at or below `path`, in the checkout.
fn texts(path: impl AsRef<Path>, extension: &str) -> Vec<(PathBuf, String)> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path);
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        entries.flat_map(|entry| texts(entry.unwrap().path(), extension)).collect()
    } else if path.extension().is_some_and(|found| found == extension) {
        let text = fs::read_to_string(&path).unwrap();
        vec![(path, text)]
    } else {
        Vec::new()
    }
}

/// Checks that the program accepts a command line. The line ends at the first shell operator or
/// comment.
fn assert_accepted(line: &str, place: &str) {
    let end = ["  ", " #", " |", " >", " <", " &&", ")"].map(|sign| line.find(sign));
    let line = &line[..end.into_iter().flatten().min().unwrap_or(line.len())];
    let words = shlex::split(line).unwrap_or_else(|| panic!("{place}: {line}"));
    if let Err(error) = Cli::try_parse_from(words) {
        assert!(!error.use_stderr(), "{place}: {line}\n{error}");
    }
}

/// clap finds clashing flags only when their command is used.
#[test]
fn the_flags_of_every_command_are_consistent() {
    Cli::command().debug_assert();
}

#[test]
fn every_command_has_examples_that_it_accepts() {
    let cli = Cli::command();
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set()).chain([&cli]) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let (_, examples) =
            help.split_once("Examples:\n").unwrap_or_else(|| panic!("{command} has none"));
        for line in examples.lines().take_while(|line| !line.is_empty()) {
            assert_accepted(&line[line.find("coretrail ").expect(line)..], command.get_name());
        }
    }
}

#[test]
fn the_commands_in_the_manual_are_accepted() {
    let mut count = 0;
    for (path, text) in [texts("README.md", "md"), texts("docs", "md")].concat() {
        let mut fenced = false;
        for line in text.replace(" \\\n", " ").lines() {
            fenced ^= line.starts_with("```");
            let command = line.trim_start().trim_start_matches("host").trim_start_matches("$ ");
            // A screen of `top` and a synopsis also begin with the program's name.
            let is_command = command.starts_with("coretrail ")
                && ![" top:", " INPUT"].iter().any(|sign| command.contains(sign));
            if is_command && (fenced || line.starts_with("    ")) {
                assert_accepted(command, &path.display().to_string());
                count += 1;
            }
        }
    }
    assert!(count > 50, "only {count} commands were found");
}

#[test]
fn the_manual_lists_exactly_the_findings_of_the_code() {
    let page = texts("docs/findings.md", "md").remove(0).1;
    let listed = page.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    let listed: BTreeSet<_> = listed.filter(|&code| code != "run-STATUS").collect();

    let codes = FindingCode::ALL.iter().filter(|code| !code.is_run_status());
    let made: BTreeSet<_> = codes.map(FindingCode::as_str).collect();
    let unlisted: Vec<_> = made.difference(&listed).collect();
    let unmade: Vec<_> = listed.difference(&made).collect();
    assert!(
        unlisted.is_empty() && unmade.is_empty(),
        "not listed: {unlisted:?}; not made: {unmade:?}"
    );
}
