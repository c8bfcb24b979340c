//! Writes a comparison as text. The Markdown report has the same tables.

use std::io::{self, Write};

use coretrail_analysis::diff::{Change, Diff, GrownPath, Move, MoveKind, Speed};
use coretrail_format::text::{Count, Plain, counted};
use coretrail_recording::{Comparison, Verdict};

use crate::render::{self, Cell, NameStyle, Table};

/// The text shows this many moves and this many call paths. JSON has more.
const ROWS_SHOWN: usize = 5;
/// A call path shows at most this many of its innermost functions.
const FRAMES_SHOWN: usize = 6;

pub fn write(
    out: &mut impl Write,
    comparison: &Comparison,
    labels: [&str; 2],
    names: NameStyle,
) -> io::Result<()> {
    let Comparison { diff, findings, verdict } = comparison;
    if diff.functions.is_empty() {
        writeln!(out, "Nothing to compare")?;
        return render::findings(out, findings);
    }
    let unit = unit(diff);
    writeln!(out, "Before  {} {} in {}", Count(diff.before), Plain(&unit), Plain(labels[0]))?;
    write!(out, "After   {} {} in {}", Count(diff.after), Plain(&unit), Plain(labels[1]))?;
    writeln!(out, " ({:+.2}%)", diff.percent(diff.delta()))?;
    if let Some(verdict) = verdict_in_words(*verdict) {
        writeln!(out, "Gate    {verdict}")?;
    }
    writeln!(out)?;
    let changed = changed(diff);
    if !changed.is_empty() {
        if diff.is_ranked_by_gain {
            writeln!(
                out,
                "The gain is what {}'s work would save at {}'s speed (~ is interpolated)",
                Plain(labels[0]),
                Plain(labels[1])
            )?;
        }
        functions(diff, changed, names).write_text(out)?;
    }
    if let same @ 1.. = diff.functions.len() - changed.len() {
        writeln!(out, "  {} did not change", counted(same as u64, "function"))?;
    }
    for (title, table) in explanations(diff, names) {
        writeln!(out, "\n{title}")?;
        table.write_text(out)?;
    }
    render::findings(out, findings)
}

/// Returns what the totals count, such as `instructions below main`.
pub fn unit(diff: &Diff) -> String {
    diff.below.as_ref().map_or(diff.unit.clone(), |name| format!("{} below {name}", diff.unit))
}

pub fn verdict_in_words(verdict: Verdict) -> Option<&'static str> {
    match verdict {
        Verdict::Passed => Some("passed"),
        Verdict::Regression => Some("failed: a regression"),
        Verdict::NotComparable => Some("failed: the inputs are not comparable"),
        Verdict::NotJudged | Verdict::Empty => None,
    }
}

pub fn changed(diff: &Diff) -> &[Change] {
    if diff.is_ranked_by_gain {
        return &diff.functions;
    }
    &diff.functions[..diff.functions.partition_point(|change| change.delta != 0)]
}

pub fn functions(diff: &Diff, changes: &[Change], names: NameStyle) -> Table {
    let has_speed = diff.functions.iter().any(|change| change.speed.is_some());
    let costs = ["delta", "change%", "before", "after", "calls_before", "calls_after"];
    let speeds = ["~gain", "~speedup", "~ipc_before", "~ipc_after"];
    // The columns by which the rows are ranked come first.
    fn arrange<T>(diff: &Diff, costs: [T; 6], speeds: Option<[T; 4]>, name: T) -> Vec<T> {
        let mut row: Vec<T> = costs.into_iter().chain(speeds.into_iter().flatten()).collect();
        if diff.is_ranked_by_gain {
            row.rotate_left(6);
        }
        row.push(name);
        row
    }
    let mut table = Table::new(arrange(diff, costs, has_speed.then_some(speeds), "function"));
    for change in changes {
        let costs = [
            Cell::Delta(change.delta),
            (change.before > 0).then_some(Cell::Growth(change.delta, change.before)).into(),
            Cell::Count(change.before),
            Cell::Count(change.after),
            change.calls_before.map(Cell::Count).into(),
            change.calls_after.map(Cell::Count).into(),
        ];
        let Speed { ipc_before, ipc_after, speedup, gain } = change.speed.unwrap_or_default();
        let [speedup, before, after] =
            [speedup, ipc_before, ipc_after].map(|it| it.map(Cell::Ratio).into());
        let speeds = [gain.map(|gain| Cell::Delta(gain.into())).into(), speedup, before, after];
        table.push(arrange(diff, costs, has_speed.then_some(speeds), names.cell(&change.name)));
    }
    table
}

/// Returns the tables that follow the functions, with their titles. Empty tables are left out.
pub fn explanations(diff: &Diff, names: NameStyle) -> Vec<(&'static str, Table)> {
    let mut tables = Vec::new();
    if !diff.moves.is_empty() {
        let mut table = Table::new(["moved", "likely cause", "from", "to"]);
        for Move { kind, from, to, cost } in diff.moves.iter().take(ROWS_SHOWN) {
            let cause = match kind {
                MoveKind::Renamed => "renamed",
                MoveKind::Inlined => "inlined",
                MoveKind::Outlined => "no longer inlined",
            };
            table.push([Cell::Count(*cost), cause.into(), names.cell(from), names.cell(to)]);
        }
        tables.push(("Cost that only moved between functions", table));
    }
    if diff.paths.iter().any(|grown| grown.path.len() > 1) {
        let mut table = Table::new(["delta", "before", "after", "path"]);
        for GrownPath { path, before, after, delta } in diff.paths.iter().take(ROWS_SHOWN) {
            // Recursion, and calls within code that has no symbols, repeat one name.
            let mut path = path.clone();
            path.dedup();
            let hidden = path.len().saturating_sub(FRAMES_SHOWN);
            let shown: Vec<_> = path[hidden..].iter().map(|name| names.show(name)).collect();
            let start = if hidden > 0 { "... > " } else { "" };
            table.push([
                Cell::Delta((*delta).into()),
                Cell::Count(*before),
                Cell::Count(*after),
                Cell::Text(format!("{start}{}", shown.join(" > "))),
            ]);
        }
        tables.push(("Call paths that grew most", table));
    }
    tables
}
