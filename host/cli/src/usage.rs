//! Gives tips to users who type the commands or flags of perf or adb.

use std::io::{self, Write};

use clap::error::{ContextKind, ContextValue, Error};

/// Each entry has words that other tools take, and a tip that names our equivalent.
const TIPS: [(&[&str], &str); 9] = [
    (&["report"], "`coretrail analyze INPUT` prints the profile"),
    (&["script"], "`coretrail dump INPUT --ranges` or `--calls` prints what ran"),
    (&["inject", "convert"], "`coretrail export INPUT --to FORMAT` writes other tools' formats"),
    (&["devices"], "`adb devices` lists them, and `coretrail doctor` describes one"),
    (&["version"], "`coretrail --version` prints it"),
    (&["-i", "--input"], "an input is named without a flag"),
    (&["-s", "--serial"], "a device is chosen with `--device adb:SERIAL`"),
    (
        &["-x", "--csv", "--json"],
        "a report's form is chosen with `--format csv` or `--format json`",
    ),
    (&["-o", "--output"], "this command prints its result; redirect it with `> FILE`"),
];

/// Replaces clap's advice to put `--` before an unknown flag, which would run it as the command.
pub fn with_tip(mut error: Error) -> Error {
    let unknown = error.get(ContextKind::InvalidSubcommand).or_else(|| {
        let is_unknown = error.kind() == clap::error::ErrorKind::UnknownArgument;
        error.get(ContextKind::InvalidArg).filter(|_| is_unknown)
    });
    let Some(ContextValue::String(word)) = unknown.cloned() else { return error };
    if let Some(ContextValue::StyledStrs(mut tips)) = error.remove(ContextKind::Suggested) {
        tips.retain(|tip| !tip.to_string().starts_with("to pass"));
        if !tips.is_empty() {
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
            return error;
        }
    }
    if let Some((_, tip)) = TIPS.iter().find(|(words, _)| words.contains(&&*word)) {
        error.remove(ContextKind::SuggestedSubcommand);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![(*tip).into()]));
    }
    error
}

/// Warns if one of our flags was passed to the measured command. A user who wrote `--` has said
/// where that command begins, and gets no warning.
pub fn warn_of_late_flag(command: &[String]) {
    if let Some(flag) = late_flag(command).filter(|_| std::env::args_os().all(|word| word != "--"))
    {
        let note = format!("{flag} goes to the command; coretrail's own flags come before it");
        let _ = writeln!(io::stderr(), "coretrail: {note}");
    }
}

fn late_flag(command: &[String]) -> Option<&'static str> {
    let is_given = |flag: &&str| command.iter().any(|word| word.split('=').next() == Some(flag));
    ["-o", "--output", "--device", "--etm", "--sink", "--pin", "--root"].into_iter().find(is_given)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    fn refusal(line: &str) -> String {
        super::with_tip(crate::Cli::try_parse_from(line.split(' ')).err().unwrap()).to_string()
    }

    #[test]
    fn our_flags_are_noticed_in_the_command() {
        let late = |line: &str| super::late_flag(&Vec::from_iter(line.split(' ').map(Into::into)));
        assert_eq!([late("./app --device=local"), late("ls -l")], [Some("--device"), None]);
    }

    #[test]
    fn other_tools_words_get_a_tip_and_no_bad_advice() {
        assert!(refusal("coretrail report").contains("coretrail analyze"));
        assert!(refusal("coretrail stat -s 1A2B -- true").contains("--device adb:SERIAL"));
        assert!(refusal("coretrail --device adb stat").contains("'stat --device' exists"));
        assert!(!refusal("coretrail record --per-thread -- true").contains("as a value"));
    }
}
