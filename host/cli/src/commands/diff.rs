//! `coretrail diff`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use coretrail_analysis::diff::{Change, Diff};
use coretrail_format::{
    Failure, Finding,
    text::{Count, Plain, counted},
};
use coretrail_protocol::{Outcome, options::Format};
use coretrail_recording::{Comparison, ComparisonRequest, ComparisonSide, Filter, compare};
use serde::Serialize;

use crate::{
    filter::FilterArgs,
    input::OpenArgs,
    progress,
    render::{self, Cell, Table},
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The baseline
    #[arg(value_name = "A")]
    before: PathBuf,
    /// What to compare with it
    #[arg(value_name = "B", required_unless_present = "clusters")]
    after: Option<PathBuf>,
    /// Compare two clusters of one input
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with_all = ["after", "cluster"])]
    clusters: Vec<String>,
    /// Exit 1 if the total, or any function, grows by more than this share of A's total
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    threshold: Option<f64>,
    /// The sampled event to compare [default: trace, else the first event of both]
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    open: OpenArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail diff before.trail after.trail
  coretrail diff before.trail after.trail --threshold 2     Fail a CI job
  coretrail diff capture.trail --clusters little,big";

fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (0.0..f64::INFINITY).contains(percent))
        .ok_or("expected a percentage, such as 2.5")
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    diff: &'a Diff,
    findings: &'a [Finding],
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let filter = args.filter.filter();
    let only = |cluster: &String| Filter { clusters: vec![cluster.clone()], ..filter.clone() };
    let sides = match (&args.after, &args.clusters[..]) {
        (Some(after), _) => {
            [&args.before, after].map(|path| (path.display().to_string(), filter.clone()))
        }
        (None, [a, b]) => [a, b].map(|cluster| (cluster.clone(), only(cluster))),
        _ => {
            return Err(Failure::usage(
                "--clusters takes two names",
                "write --clusters little,big",
            )
            .into());
        }
    };
    let first = args.open.open(&args.before)?;
    let second = args.after.as_deref().map(|path| args.open.open(path)).transpose()?;
    let [(before_label, before_filter), (after_label, after_filter)] = &sides;
    let request = ComparisonRequest {
        before: ComparisonSide { label: before_label, recording: &first, filter: before_filter },
        after: ComparisonSide {
            label: after_label,
            recording: second.as_ref().unwrap_or(&first),
            filter: after_filter,
        },
        event: args.event.as_deref(),
        threshold: args.threshold,
    };
    let Comparison { diff, findings, is_empty, is_regression } =
        progress::show(|progress| compare(&request, progress))?;
    let outcome = if is_regression {
        Outcome::Failed
    } else if is_empty {
        Outcome::Empty
    } else {
        Outcome::Done
    };

    let mut out = render::stdout();
    let mut print = || {
        match args.format {
            Format::Text => {
                write_text(&mut out, &diff, [before_label, after_label])?;
                render::findings(&mut out, &findings)?;
            }
            Format::Json => render::json(&mut out, &Document { diff: &diff, findings: &findings })?,
            Format::Csv => {
                render::warn(&findings);
                table(&diff.functions).write_csv(&mut out)?;
            }
        }
        out.flush()
    };
    match print() {
        // A job that shows only the first lines must still fail on a regression.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(outcome),
    }
}

fn write_text(out: &mut impl Write, diff: &Diff, labels: [&str; 2]) -> io::Result<()> {
    if diff.functions.is_empty() {
        return writeln!(out, "Nothing to compare");
    }
    let unit = Plain(&diff.unit);
    let delta = i128::from(diff.after) - i128::from(diff.before);
    writeln!(out, "Before  {} {unit} in {}", Count(diff.before), Plain(labels[0]))?;
    write!(out, "After   {} {unit} in {}", Count(diff.after), Plain(labels[1]))?;
    writeln!(out, " ({:+.2}%)\n", delta as f64 * 100.0 / diff.before.max(1) as f64)?;
    let (changed, same) =
        diff.functions.split_at(diff.functions.partition_point(|change| change.delta != 0));
    if !changed.is_empty() {
        table(changed).write_text(out)?;
    }
    if !same.is_empty() {
        writeln!(out, "  {} did not change", counted(same.len() as u64, "function"))?;
    }
    Ok(())
}

fn table(changes: &[Change]) -> Table {
    let mut table = Table::new([
        "delta",
        "change%",
        "before",
        "after",
        "calls_before",
        "calls_after",
        "function",
    ]);
    for change in changes {
        table.push([
            Cell::Delta(change.delta),
            (change.before > 0).then_some(Cell::Growth(change.delta, change.before)).into(),
            Cell::Count(change.before),
            Cell::Count(change.after),
            change.calls_before.map(Cell::Count).into(),
            change.calls_after.map(Cell::Count).into(),
            change.name.as_str().into(),
        ]);
    }
    table
}
