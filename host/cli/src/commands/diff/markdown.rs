//! Writes a comparison as a comment for a code review.

use std::io::{self, Write};

use coretrail_format::{
    Finding,
    text::{Count, counted},
};
use coretrail_recording::Comparison;

use super::text;
use crate::render::markdown_code as code;

/// A comment lists this many functions, because review sites limit its length.
const FUNCTIONS_SHOWN: usize = 20;

pub fn write(
    out: &mut impl Write,
    comparison: &Comparison,
    labels: [&str; 2],
    names: crate::render::NameStyle,
) -> io::Result<()> {
    let Comparison { diff, findings, verdict } = comparison;
    let gate = text::verdict_in_words(*verdict).map(|words| format!(" (the gate {words})"));
    let gate = gate.unwrap_or_default();
    if diff.functions.is_empty() {
        writeln!(out, "### Nothing to compare{gate}")?;
    } else {
        let unit = code(&text::unit(diff));
        writeln!(out, "### {:+.2}% in {unit}{gate}\n", diff.percent(diff.delta()))?;
        let [before, after] = labels.map(code);
        let [old, new] = [diff.before, diff.after].map(Count);
        writeln!(out, "From {old} in {before} to {new} in {after}.")?;
    }
    let changed = text::changed(diff);
    let (shown, rest) = changed.split_at(changed.len().min(FUNCTIONS_SHOWN));
    if !shown.is_empty() {
        writeln!(out)?;
        text::functions(diff, shown, names).write_markdown(out)?;
    }
    if !rest.is_empty() {
        writeln!(out, "\n{} changed by less.", counted(rest.len() as u64, "more function"))?;
    }
    for (title, table) in text::explanations(diff, names) {
        writeln!(out, "\n#### {title}\n")?;
        table.write_markdown(out)?;
    }
    if !findings.is_empty() {
        writeln!(out, "\n#### Findings\n")?;
    }
    for Finding { code: name, message, fix } in findings {
        writeln!(out, "- {}: {}  \n  Fix: {}", code(name.as_str()), code(message), code(fix))?;
    }
    Ok(())
}
