//! `coretrail analyze`.

mod health;
mod listing;
mod stacks;

use std::io::{self, IsTerminal, Write};

use coretrail_analysis::{
    profile::{Key, Profile, Row},
    report::{self, Report, Summary},
};
use coretrail_format::{Finding, FindingCode, text::some_of};
use coretrail_input::{Input, model::EventId};
use coretrail_protocol::{Outcome, options::Format};
use serde::Serialize;

use listing::{Line, Listing, SortKey};
use stacks::{Sections, StackArgs};

use crate::{event::EventArg, filter::FilterArgs, input::InputArgs, progress, render};

/// How many lines of a profile a terminal gets unless told otherwise.
const SCREENFUL: usize = 25;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    #[arg(
        long,
        value_enum,
        default_value_t,
        help_heading = "Report",
        help = "The form of the report"
    )]
    format: Format,
    /// What makes a line, and what the lines are ordered by [default: function,self]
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
    filter: FilterArgs,
    /// Only functions of these images, by path or base name
    #[arg(long, alias = "dsos", value_name = "NAME", value_delimiter = ',')]
    image: Vec<String>,
    /// Only functions whose name contains this
    #[arg(long, alias = "symbols", value_name = "TEXT")]
    function: Vec<String>,
    #[command(flatten)]
    event: EventArg,
    #[command(flatten)]
    stacks: StackArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail analyze capture.trail
  coretrail analyze capture.trail --by cluster
  coretrail analyze capture.trail --tree
  coretrail analyze perf.data --symfs out/symbols --sort comm,image
  coretrail analyze snapshot/ --format json";

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    summary: &'a Summary<'a>,
    functions: Vec<Line<'a>>,
    /// The samples of an input whose `functions` come from trace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sampled_functions: Vec<Line<'a>>,
    /// The lines that `--sort` or `--by` asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    rows: Option<Vec<Line<'a>>>,
    #[serde(flatten)]
    stacks: &'a Sections<'a>,
    findings: &'a [Finding],
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    args.stacks.check(args.format)?;
    let input = args.input.open()?;
    let (filter, jobs) = (args.filter.filter(), args.input.jobs());
    let keys: Vec<SortKey> = args.by.map_or(args.sort.clone(), |by| vec![by, SortKey::Function]);
    SortKey::check(&keys)?;
    let collector = args.stacks.collector(&input, &filter, &args.event, &keys)?;
    let (mut report, traced) =
        progress::show(|progress| Report::with(&input, &filter, jobs, progress, collector));
    let summary = Summary::of(&input, &report);
    report.findings.extend(unused_division(&input, &report, &keys));
    args.narrow(&input, &mut report);

    let stacks = args.stacks.follow(&input, &filter, &args.event, &keys, traced, &mut report)?;
    let sections = args.stacks.sections(&input, &stacks, args.format);
    let listings = || report.profiles().map(|profile| Listing::new(&input, profile, &keys));
    let mut out = render::stdout();
    match args.format {
        Format::Text => {
            health::write(&mut out, &summary)?;
            render::findings(&mut out, &report.findings)?;
            sections.write_text(&mut out)?;
            let default = if io::stdout().is_terminal() { SCREENFUL } else { 0 };
            let limit = Some(args.limit.unwrap_or(default)).filter(|&limit| limit > 0);
            if !args.stacks.wants_tree() || !keys.is_empty() {
                let exactness = render::exactness(&report.findings);
                listings()
                    .try_for_each(|listing| listing.write_text(&mut out, limit, exactness))?;
            }
        }
        Format::Csv => {
            render::warn(&report.findings);
            Listing::write_csv(&mut out, &listings().collect::<Vec<_>>())?;
        }
        Format::Json => {
            let functions = |profile| Listing::new(&input, profile, &[]).lines();
            let both = !report.traced.rows.is_empty();
            let document = Document {
                summary: &summary,
                functions: functions(report.best()),
                sampled_functions: if both { functions(&report.sampled) } else { Vec::new() },
                rows: (!keys.is_empty())
                    .then(|| listings().flat_map(|listing| listing.lines()).collect()),
                stacks: &sections,
                findings: &report.findings,
            };
            render::json(&mut out, &document)?;
        }
    }
    out.flush()?;
    Ok(if stacks.unmatched || report.is_empty() { Outcome::Empty } else { Outcome::Done })
}

/// Says so if the lines were to be told apart by CPU or cluster, and the input names none.
fn unused_division(input: &Input, report: &Report, keys: &[SortKey]) -> Option<Finding> {
    let lacks = |key| {
        let mut groups = report.profiles().flat_map(|profile| profile.grouped(input, &[key]));
        !report.is_empty()
            && groups.all(|(group, _)| group.cpu.is_none() && group.cluster.is_none())
    };
    let (what, fix) = if keys.contains(&SortKey::Cpu) && lacks(Key::Cpu) {
        ("CPU", "record with coretrail, or with perf's --sample-cpu")
    } else if keys.contains(&SortKey::Cluster) && lacks(Key::Cluster) {
        ("cluster", "use --by cpu, or record with coretrail")
    } else {
        return None;
    };
    let message = format!("the input does not say on which {what} anything ran");
    Some(Finding::new(FindingCode::OptionUnused, message, fix))
}

impl Args {
    /// Applies the filters on images, functions and events.
    fn narrow(&self, input: &Input, report: &mut Report) {
        if report.is_empty()
            || self.image.is_empty() && self.function.is_empty() && self.event.event.is_none()
        {
            return;
        }
        let alternatives = self.alternatives(input, report.best());
        // By name, which several events can share.
        let name = |event: Option<EventId>| Some(&input.samples.event(event?).name);
        let wanted = self.event.event.as_ref().map(|text| name(input.samples.event_named(text)));
        for Profile { functions, rows, .. } in [&mut report.traced, &mut report.sampled] {
            rows.retain(|&Row { function, metric, .. }| {
                let function = &functions[function];
                (self.image.is_empty() || self.image.iter().any(|name| function.is_in(name)))
                    && (self.function.is_empty()
                        || self.function.iter().any(|text| function.name.contains(text)))
                    && wanted
                        .is_none_or(|wanted| wanted.is_some() && wanted == name(metric.event()))
            });
        }
        if report.is_empty() {
            report.findings.push(report::no_match(&alternatives));
        }
    }

    fn alternatives(&self, input: &Input, profile: &Profile) -> Vec<String> {
        let busiest = |key| profile.grouped(input, &[key]).into_iter().map(|(group, _)| group);
        let mut lists = Vec::new();
        if !self.image.is_empty() {
            lists.push(format!(
                "images: {}",
                some_of(busiest(Key::Image).filter_map(|g| g.image.map(Into::into)))
            ));
        }
        if !self.function.is_empty() {
            lists.push(format!(
                "functions: {}",
                some_of(busiest(Key::Function).filter_map(|g| g.name.map(Into::into)))
            ));
        }
        if self.event.event.is_some() && input.samples.events.is_empty() {
            lists.push("trace alone, and no event to choose with -e".into());
        } else if self.event.event.is_some() {
            lists.push(format!(
                "events: {}",
                some_of(input.samples.events.iter().map(|event| event.name.clone()))
            ));
        }
        lists
    }
}
