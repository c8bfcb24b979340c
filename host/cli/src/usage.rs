//! Tips for those who type what perf or adb would take.

use clap::error::{ContextKind, ContextValue, Error};

/// Words of other tools, and what takes their place here.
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

#[cfg(test)]
mod tests {
    use clap::Parser;

    fn refusal(line: &str) -> String {
        super::with_tip(crate::Cli::try_parse_from(line.split(' ')).err().unwrap()).to_string()
    }

    #[test]
    fn other_tools_words_get_a_tip_and_no_bad_advice() {
        assert!(refusal("coretrail report").contains("coretrail analyze"));
        assert!(refusal("coretrail stat -s 1A2B -- true").contains("--device adb:SERIAL"));
        assert!(refusal("coretrail --device adb stat").contains("'stat --device' exists"));
        assert!(!refusal("coretrail record --per-thread -- true").contains("as a value"));
    }
}
