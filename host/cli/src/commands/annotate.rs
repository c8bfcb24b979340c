//! `coretrail annotate`.

use std::{io::Write, path::PathBuf};

use coretrail_protocol::{Outcome, options::Format};
use coretrail_recording::{
    Annotation, AnnotationRequest, Annotations, Failure, Finding, MergeRequest,
};
use serde::Serialize;

use crate::{
    filter::{FilterArgs, MeasureArgs},
    inputs::InputsArgs,
    progress,
    render::{self, Cell, Table, operations},
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = USAGE)]
// clap cannot find a last positional argument after a list when flags stand between them.
#[command(mut_arg("paths", |arg| arg.value_name("INPUT... FUNCTION").help(OPERANDS)))]
pub struct Args {
    #[command(flatten)]
    inputs: InputsArgs,
    /// The form of the report
    #[arg(long, value_enum, default_value_t, help_heading = "Report")]
    format: Format,
    /// Show only the parts around lines and instructions that have at least this share of the
    /// function
    #[arg(long, value_name = "PERCENT", value_parser = super::percent_limit, help_heading = "Report")]
    percent_limit: Option<f64>,
    /// Where to look for source files that are not at their recorded paths. Repeatable
    #[arg(long, value_name = "DIR", help_heading = "Report")]
    source_dir: Vec<PathBuf>,
    #[command(flatten)]
    filter: FilterArgs,
    /// Only the function in this image, by path or base name
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    #[command(flatten)]
    measure: MeasureArgs,
}

const USAGE: &str = "coretrail annotate [OPTIONS] <INPUT>... <FUNCTION>";
const OPERANDS: &str = "The inputs, which are added up, and then the function's name. The name may \
    have its parameters, or be a part that only one function has";

const EXAMPLES: &str = "\
Examples:
  coretrail annotate capture.trail parse_line
  coretrail annotate capture.trail interpret --percent-limit 1
  coretrail annotate capture.trail 'Parser::next' --source-dir ~/src/app --cluster big";

#[derive(Serialize)]
struct Document<'a> {
    functions: &'a [Annotation],
    findings: &'a [Finding],
}

pub fn run(mut args: Args) -> anyhow::Result<Outcome> {
    let function = args.inputs.paths.pop().filter(|_| !args.inputs.paths.is_empty());
    let function = function.ok_or_else(|| {
        Failure::usage(
            "annotate needs an input and a FUNCTION",
            "name the function after the input",
        )
    })?;
    let request = AnnotationRequest {
        selection: args.filter.selection(&args.measure),
        function: function.to_string_lossy().into(),
        image: args.image,
        source_dirs: args.source_dir,
        percent_limit: args.percent_limit,
    };
    request.check()?;
    let filter = request.selection.filter.clone();
    let stacks = request.selection.weight.is_some();
    let recording = args.inputs.open(MergeRequest { filter, stacks, ..MergeRequest::default() })?;
    let Annotations { functions: annotations, exactness, findings } =
        progress::show(|progress| recording.annotate(&request, progress))?;

    let mut out = render::stdout();
    match args.format {
        Format::Text => {
            for (index, annotation) in annotations.iter().enumerate() {
                out.write_all(if index > 0 { b"\n" } else { b"" })?;
                render::annotation::write(
                    &mut out,
                    recording.input(),
                    annotation,
                    &exactness.to_string(),
                )?;
            }
            render::findings(&mut out, &findings)?;
        }
        Format::Json => {
            render::json(&mut out, &Document { functions: &annotations, findings: &findings })?
        }
        Format::Csv => {
            render::warn(&findings);
            table(&annotations).write_csv(&mut out)?;
        }
    }
    out.flush()?;
    Ok(if annotations.is_empty() { Outcome::Empty } else { Outcome::Done })
}

fn table(annotations: &[Annotation]) -> Table {
    let columns = [
        "function",
        "address",
        "instruction",
        "count",
        "taken",
        "not_taken",
        "cycles",
        "file",
        "line",
        "weight",
    ];
    let mut instructions = annotations.iter().flat_map(|annotation| &annotation.instructions);
    let has_spe = instructions.any(|instruction| instruction.sampled.is_some());
    let more = ["samples"].into_iter().chain(operations::CSV_COLUMNS);
    let mut table = Table::new(columns.into_iter().chain(more.filter(|_| has_spe)));
    for annotation in annotations {
        for instruction in &annotation.instructions {
            let count = |count: Option<u64>| count.map(Cell::Count).into();
            let origin = instruction.source.first();
            let cells = [
                annotation.name.as_str().into(),
                Cell::Text(format!("{:#x}", instruction.address)),
                instruction.text.as_str().into(),
                Cell::Count(instruction.count),
                count(instruction.taken),
                count(instruction.not_taken),
                count(instruction.cycles),
                origin.map(|origin| origin.file.as_str()).into(),
                origin.map(|origin| Cell::Id(origin.line)).into(),
                Cell::Count(instruction.weight),
            ];
            let more = [count(instruction.sampled.map(|it| it.samples))]
                .into_iter()
                .chain(operations::csv_cells(instruction.sampled.map(|it| it.counts)));
            table.push(cells.into_iter().chain(more.filter(|_| has_spe)));
        }
    }
    table
}
