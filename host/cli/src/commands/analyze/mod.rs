//! `coretrail analyze`.

mod health;
mod keys;
mod listing;
mod stacks;

use std::io::{self, IsTerminal, Write};

use coretrail_protocol::{Outcome, options::Format};
use coretrail_recording::{AnalysisRequest, Finding, Grouping, MergeRequest, Summary};
use serde::Serialize;

use keys::SortKey;
use listing::{Lines, Listing};
use stacks::{Sections, StackArgs};

use crate::{
    filter::{FilterArgs, MeasureArgs},
    inputs::InputsArgs,
    output, progress, render,
};

/// The default number of profile lines on a terminal.
const SCREENFUL: usize = 25;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    inputs: InputsArgs,
    #[arg(
        long,
        value_enum,
        default_value_t,
        help_heading = "Report",
        help = "The form of the report"
    )]
    format: Format,
    /// The keys that divide the profile into lines, and the count that orders the lines [default:
    /// function,self]
    #[arg(
        short,
        long,
        value_name = "KEYS",
        value_enum,
        value_delimiter = ',',
        help_heading = "Report"
    )]
    sort: Vec<SortKey>,
    /// List the functions of each thread, process, comm, cpu or cluster
    #[arg(
        long,
        value_name = "KEY",
        value_parser = SortKey::parse_division,
        conflicts_with = "sort",
        help_heading = "Report"
    )]
    by: Option<SortKey>,
    /// How many lines of text to show; 0 for all [default: 25 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "LINES", help_heading = "Report")]
    limit: Option<usize>,
    #[command(flatten)]
    names: render::NameStyle,
    #[command(flatten)]
    filter: FilterArgs,
    /// Only functions of these images, by path or base name
    #[arg(long, alias = "dsos", value_name = "NAME", value_delimiter = ',')]
    image: Vec<String>,
    /// Only functions whose name contains this
    #[arg(long, alias = "symbols", value_name = "TEXT")]
    function: Vec<String>,
    #[command(flatten)]
    measure: MeasureArgs,
    #[command(flatten)]
    stacks: StackArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail analyze capture.trail
  coretrail analyze capture.trail --by cluster
  coretrail analyze capture.trail --tree
  coretrail analyze capture.trail --weight cycles --from 1s --to-time 1.5s
  coretrail analyze capture.trail --tree -e off-cpu
  coretrail analyze perf.data --symfs out/symbols --sort comm,image
  coretrail analyze spe.trail --sort data-symbol,function,latency
  coretrail analyze runs/*.trail
  coretrail analyze snapshot/ --format json";

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    summary: &'a Summary<'a>,
    functions: Lines<'a>,
    /// The samples of an input whose `functions` come from trace.
    #[serde(skip_serializing_if = "Lines::is_empty")]
    sampled_functions: Lines<'a>,
    /// The lines that `--sort` or `--by` asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    rows: Option<Lines<'a>>,
    #[serde(flatten)]
    stacks: &'a Sections<'a>,
    findings: &'a [Finding],
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    args.stacks.check(args.format)?;
    let keys: Vec<SortKey> = args.by.map_or(args.sort, |by| vec![by, SortKey::Function]);
    let request = AnalysisRequest {
        selection: args.filter.selection(&args.measure),
        images: args.image,
        functions: args.function,
        grouping: SortKey::grouping(&keys),
        totals: keys.contains(&SortKey::Total),
        ..args.stacks.request()
    };
    let filter = request.selection.filter.clone();
    let stacks = args.stacks.wants_tree() || request.totals || request.selection.weight.is_some();
    let recording = args.inputs.open(MergeRequest { filter, stacks, ..MergeRequest::default() })?;
    let analysis = progress::show(|progress| recording.analyze(&request, progress))?;

    let input = recording.input();
    let report = &analysis.report;
    let summary = Summary::of(input, report);
    let sections = args.stacks.sections(input, &analysis, args.format, args.names);
    let listings =
        || report.profiles().map(|profile| Listing::new(input, profile, &request.grouping));
    let mut out = render::stdout();
    match args.format {
        Format::Text => {
            health::write(&mut out, input, &summary)?;
            render::findings(&mut out, &report.findings)?;
            sections.write_text(&mut out)?;
            let default = if io::stdout().is_terminal() { SCREENFUL } else { 0 };
            let limit = Some(args.limit.unwrap_or(default)).filter(|&limit| limit > 0);
            if !args.stacks.wants_tree() || !keys.is_empty() {
                let exactness = &report.exactness(input).to_string();
                listings().try_for_each(|listing| {
                    listing.write_text(&mut out, limit, exactness, args.names)
                })?;
            }
        }
        Format::Csv => {
            render::warn(&report.findings);
            Listing::write_csv(&mut out, &listings().collect::<Vec<_>>())?;
        }
        Format::Json => {
            let functions =
                |profile| Lines(vec![Listing::new(input, profile, &Grouping::default())]);
            let both = !report.traced.rows.is_empty();
            let document = Document {
                summary: &summary,
                functions: functions(report.best()),
                sampled_functions: if both {
                    functions(&report.sampled)
                } else {
                    Lines(Vec::new())
                },
                rows: (!keys.is_empty()).then(|| Lines(listings().collect())),
                stacks: &sections,
                findings: &report.findings,
            };
            render::json(&mut out, &document)?;
        }
    }
    out.flush()?;
    let lacks_focus =
        request.focus.is_some() && analysis.tree.is_some() && analysis.focus.is_empty();
    let outcome = if lacks_focus || report.is_empty() { Outcome::Empty } else { Outcome::Done };
    output::leave_to_exit(analysis);
    output::leave_to_exit(recording);
    Ok(outcome)
}
