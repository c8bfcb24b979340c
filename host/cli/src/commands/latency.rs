//! `coretrail latency`.

use std::{io::Write, path::PathBuf};

use coretrail_analysis::report::LatencySummary;
use coretrail_protocol::{Outcome, options::Format};
use coretrail_recording::{Failure, Finding, Latencies, LatencyQuery, TimelineFormat};
use serde::Serialize;

use crate::{
    filter::{FilterArgs, Weight},
    input::InputArgs,
    output, progress,
    render::{
        self,
        calls::{Durations, Tree},
    },
};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Viewer {
    /// For the Perfetto UI
    #[default]
    Perfetto,
    /// For the Firefox Profiler
    Firefox,
}

const ONE_CALL: &str = "One call";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// The function whose calls to measure. A part of its name will do, if no other function has it
    #[arg(value_name = "FUNCTION")]
    function: String,
    /// The form of the report
    #[arg(long, value_enum, default_value_t, help_heading = "Report")]
    format: Format,
    /// How many of the slowest calls to explain
    #[arg(short = 'n', long, value_name = "CALLS", default_value_t = 10, help_heading = "Report")]
    limit: u16,
    /// What a duration counts [default: time, else cycles, else instructions]
    #[arg(long, value_enum, help_heading = "Report")]
    weight: Option<Weight>,
    #[command(flatten)]
    names: render::NameStyle,
    /// Show the call with this index as a tree
    #[arg(long, value_name = "INDEX", help_heading = ONE_CALL)]
    call: Option<u64>,
    /// Leave out the stacks below this share of the call [default: 0.5 in text, 0 in JSON]
    #[arg(long, value_name = "PERCENT", requires = "call", value_parser = super::percent_limit, help_heading = ONE_CALL)]
    percent_limit: Option<f64>,
    /// Write that call to this file as a timeline, instead of printing a report
    #[arg(short, long, value_name = "FILE", requires = "call", help_heading = ONE_CALL)]
    output: Option<PathBuf>,
    /// The format of the timeline
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t, requires = "output", help_heading = ONE_CALL)]
    to: Viewer,
    #[command(flatten)]
    filter: FilterArgs,
    /// Only the function in this image, by path or base name
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
}

const EXAMPLES: &str = "\
Examples:
  coretrail record --etm --off-cpu -- ./server
  coretrail latency capture.trail handle_request
  coretrail latency capture.trail handle_request --call 601
  coretrail latency capture.trail handle_request --call 601 -o call.pftrace";

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    summary: &'a LatencySummary<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    call_tree: Option<Tree<'a>>,
    findings: &'a [Finding],
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let inputs = std::slice::from_ref(&args.input.path);
    if args.output.as_ref().is_some_and(|path| output::replaces_any(path, inputs)) {
        return Err(output::would_replace_input().into());
    }
    if args.format == Format::Csv && args.call.is_some() {
        return Err(
            Failure::usage("a call tree does not fit a CSV table", "use --format json").into()
        );
    }
    let query = LatencyQuery {
        filter: args.filter.filter(),
        function: args.function,
        image: args.image,
        weight: args.weight.map(Into::into),
        slowest: args.limit.into(),
        call: args.call,
    };
    let recording = args.input.open("the duration of calls")?;
    let input = recording.input();
    let Latencies { latency, metric, mut call, findings } =
        progress::show(|progress| recording.latency(&query, progress))?;

    if let Some(path) = &args.output {
        render::warn(&findings);
        let Some(call) = call.take() else { return Ok(Outcome::Empty) };
        let format = match args.to {
            Viewer::Perfetto => TimelineFormat::Perfetto,
            Viewer::Firefox => TimelineFormat::Firefox,
        };
        render::warn(&output::write(path, |out| {
            progress::show(|progress| call.write(format, out, progress))
        })?);
        return Ok(Outcome::Done);
    }

    let durations = Durations::new(input, latency.as_ref(), metric, args.names);
    let tree = call.map(|call| progress::show(|progress| call.tree(progress)));
    let limit = args.percent_limit.unwrap_or(if args.format == Format::Text { 0.5 } else { 0.0 });
    let call_tree = tree.as_ref().map(|tree| Tree::new(input, tree, limit, args.names));
    let mut out = render::stdout();
    match args.format {
        Format::Text => {
            durations.write_text(&mut out, args.call)?;
            call_tree.iter().try_for_each(|tree| tree.write_text(&mut out))?;
            render::findings(&mut out, &findings)?;
        }
        Format::Json => {
            render::json(
                &mut out,
                &Document { summary: &durations.summary, call_tree, findings: &findings },
            )?;
        }
        Format::Csv => {
            render::warn(&findings);
            durations.table().write_csv(&mut out)?;
        }
    }
    out.flush()?;
    Ok(if durations.summary.calls == 0 && tree.is_none() { Outcome::Empty } else { Outcome::Done })
}
