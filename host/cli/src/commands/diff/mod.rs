//! `coretrail diff`.

mod markdown;
mod text;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use coretrail_format::{Failure, Finding};
use coretrail_protocol::Outcome;
use coretrail_recording::{
    Comparison, ComparisonRequest, ComparisonSide, Diff, Filter, Gate, Limit, MergeRequest,
    Verdict, compare,
};
use serde::Serialize;

use crate::{
    filter::{FilterArgs, Weight},
    input::OpenArgs,
    inputs::InputsArgs,
    progress, render,
};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum DiffFormat {
    #[default]
    Text,
    Json,
    Csv,
    #[value(alias = "md")]
    Markdown,
    Html,
}

const GATE: &str = "The gate";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("rules").multiple(true))]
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
    /// Count only this function and what runs below it, which leaves out the program's start-up
    #[arg(long, value_name = "FUNCTION")]
    below: Option<String>,
    /// The event to compare, such as cycles, off-cpu or wall [default: trace, else the first event of both]
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
    /// What trace is measured in [default: instructions, or cycles for --clusters]
    #[arg(long, value_enum, conflicts_with = "event")]
    weight: Option<Weight>,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: DiffFormat,
    #[command(flatten)]
    names: render::NameStyle,
    /// Exit 1 if the total, or any function, grows by more than this share of A's total
    #[arg(long, value_name = "PERCENT", value_parser = percentage, group = "rules", help_heading = GATE)]
    threshold: Option<f64>,
    /// Apply --threshold to the total alone, and not to each function
    #[arg(long, requires = "threshold", help_heading = GATE)]
    total_only: bool,
    /// Exit 1 if the total, or FUNCTION with its callees, grows by more than N% or exceeds the
    /// count N. Repeatable
    #[arg(long = "limit", value_name = "[FUNCTION=]N[%]", group = "rules", help_heading = GATE)]
    limits: Vec<Limit>,
    /// Judge a run even if it failed or is incomplete
    #[arg(long, requires = "rules", help_heading = GATE)]
    allow_incomplete: bool,
    #[command(flatten)]
    open: OpenArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail diff before.trail after.trail
  coretrail diff before.trail after.trail --threshold 2     Fail a CI job
  coretrail diff before.trail after.trail --below main --limit parse=5% --format markdown
  coretrail diff before.trail after.trail --format html > diff.html
  coretrail diff capture.trail --clusters little,big";

fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (0.0..f64::INFINITY).contains(percent))
        .ok_or("expected a percentage, such as 2.5")
}

#[derive(Serialize)]
struct Document<'a> {
    verdict: &'static str,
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
            let remedy = "write --clusters little,big";
            return Err(Failure::usage("--clusters takes two names", remedy).into());
        }
    };
    // Either side may be the folder of a sweep, whose captures are then added up.
    let open = |path: &PathBuf| {
        let inputs =
            InputsArgs { paths: vec![path.clone()], open: args.open.clone(), keep_failed: false };
        inputs.open(MergeRequest { filter: filter.clone(), stacks: true, keep_failed: false })
    };
    let first = open(&args.before)?;
    let second = args.after.as_ref().map(open).transpose()?;
    let [(before_label, before_filter), (after_label, after_filter)] = &sides;
    let before = ComparisonSide { label: before_label, recording: &first, filter: before_filter };
    let after = ComparisonSide {
        label: after_label,
        recording: second.as_ref().unwrap_or(&first),
        filter: after_filter,
    };
    let request = ComparisonRequest {
        event: args.event,
        weight: args.weight.map(Into::into),
        compares_cpus: args.after.is_none(),
        below: args.below,
        gate: Gate { threshold: args.threshold, total_only: args.total_only, limits: args.limits },
        allow_incomplete: args.allow_incomplete,
    };
    let comparison = progress::show(|progress| compare([before, after], &request, progress))?;
    match print(&comparison, [before_label, after_label], args.format, args.names) {
        // A job that shows only the first lines must still fail on a regression.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(match comparison.verdict {
            Verdict::NotJudged | Verdict::Passed => Outcome::Done,
            Verdict::Regression | Verdict::NotComparable => Outcome::Failed,
            Verdict::Empty => Outcome::Empty,
        }),
    }
}

fn print(
    comparison: &Comparison,
    labels: [&str; 2],
    format: DiffFormat,
    names: render::NameStyle,
) -> io::Result<()> {
    let Comparison { diff, findings, verdict } = comparison;
    let mut out = render::stdout();
    match format {
        DiffFormat::Text => text::write(&mut out, comparison, labels, names)?,
        DiffFormat::Markdown => markdown::write(&mut out, comparison, labels, names)?,
        DiffFormat::Html => {
            render::warn(findings);
            comparison.write_html(&mut out, labels)?;
        }
        DiffFormat::Json => {
            render::json(&mut out, &Document { verdict: verdict.name(), diff, findings })?
        }
        DiffFormat::Csv => {
            render::warn(findings);
            text::functions(diff, &diff.functions, render::NameStyle::FULL).write_csv(&mut out)?;
        }
    }
    out.flush()
}
