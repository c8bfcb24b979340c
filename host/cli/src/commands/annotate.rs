//! `coretrail annotate`.

use std::{io::Write, path::PathBuf};

use coretrail_analysis::{
    profile::{FlowCounts, Function},
    report::Report,
};
use coretrail_annotate::{Annotation, Annotator, Counts};
use coretrail_format::{Failure, Finding, FindingCode, text::some_of};
use coretrail_input::model::Metric;
use coretrail_protocol::{Outcome, options::Format};
use serde::Serialize;

use crate::{
    event::EventArg,
    filter::FilterArgs,
    input::InputArgs,
    progress,
    render::{self, Cell, Table},
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// The function's name, with or without parameters, or a part of it that only one function has
    #[arg(value_name = "FUNCTION", help_heading = None)]
    function: String,
    /// The form of the report
    #[arg(long, value_enum, default_value_t, help_heading = "Report")]
    format: Format,
    /// Where source files lie that are not at their recorded paths. Repeatable
    #[arg(long, value_name = "DIR", help_heading = "Report")]
    source_dir: Vec<PathBuf>,
    #[command(flatten)]
    filter: FilterArgs,
    /// Only the function in this image, by path or base name
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    #[command(flatten)]
    event: EventArg,
}

const EXAMPLES: &str = "\
Examples:
  coretrail annotate capture.trail parse_line
  coretrail annotate capture.trail 'Parser::next' --source-dir ~/src/app --cluster big";

#[derive(Serialize)]
struct Document<'a> {
    functions: &'a [Annotation],
    findings: &'a [Finding],
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    for folder in &args.source_dir {
        folder.metadata().map_err(|error| Failure::file("read", folder, &error))?;
    }
    let (input, filter) = (args.input.open()?, args.filter.filter());
    let collector = args.event.event.is_none().then(|| FlowCounts::collector(&input, &filter));
    let (mut report, flow) = progress::show(|progress| {
        Report::with(&input, &filter, args.input.jobs(), progress, collector)
    });
    let metric = args.event.choose_one(&input, &mut report, "the annotation")?;
    let profile = report.profile(metric);
    let counted = profile.by_function(metric).into_iter().filter(|(_, counts)| counts.own > 0);
    let counted: Vec<&Function> = counted.map(|(id, _)| &profile.functions[id]).collect();

    let (mut annotations, mut findings) = (Vec::new(), report.findings.clone());
    match choose(&counted, &args.function, args.image.as_deref()) {
        Ok(functions) => {
            let counts = match metric {
                Metric::Instructions => Counts::of_flow(&input, flow.unwrap_or_default()),
                Metric::Event(event) => {
                    progress::show(|progress| Counts::of_samples(&input, &filter, event, progress))
                }
            };
            let mut annotator = Annotator::with_counts(&input, metric, counts);
            annotator.source_dirs = args.source_dir;
            annotations.extend(functions.iter().map(|function| annotator.annotate(function)));
            findings.extend(annotations.iter().filter_map(missing_source));
        }
        Err(finding) => findings.extend((!report.is_empty()).then_some(finding)),
    }

    let mut out = render::stdout();
    match args.format {
        Format::Text => {
            for (index, annotation) in annotations.iter().enumerate() {
                out.write_all(if index > 0 { b"\n" } else { b"" })?;
                render::annotation::write(&mut out, annotation, render::exactness(&findings))?;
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

/// The functions that `name` means, out of those with counts.
fn choose<'a>(
    counted: &[&'a Function],
    name: &str,
    image: Option<&str>,
) -> Result<Vec<&'a Function>, Finding> {
    let demangled = coretrail_code::symbols::demangle(name);
    let find = |matches: &dyn Fn(&str) -> bool| -> Vec<&'a Function> {
        let in_image = counted
            .iter()
            .copied()
            .filter(|function| image.is_none_or(|image| function.is_in(image)));
        in_image.filter(|function| matches(&function.name)).collect()
    };
    let whole = find(&|own| {
        own == demangled || own.strip_prefix(name).is_some_and(|rest| rest.starts_with('('))
    });
    let partial = find(&|own| own.contains(name));
    let names = |functions: &[&Function]| {
        some_of(functions.iter().map(|f| format!("{} in {}", f.name, f.image_name())))
    };
    let message = match partial.len() {
        _ if !whole.is_empty() => return Ok(whole),
        1 => return Ok(partial),
        0 => format!(
            "nothing was counted in a function named {name}; the busiest are {}",
            names(counted)
        ),
        _ => format!("several functions have {name} in their names: {}", names(&partial)),
    };
    Err(Finding::new(
        FindingCode::NoMatch,
        message,
        "name one of those; `coretrail analyze` lists them all",
    ))
}

fn missing_source(annotation: &Annotation) -> Option<Finding> {
    let (message, fix) = match annotation.lines.first() {
        None => (
            format!("{} has no line table for {}", annotation.image, annotation.name),
            "build it with -g, or pass the folder of its unstripped copy with --symfs",
        ),
        Some(_) if annotation.lines.iter().any(|line| line.text.is_some()) => return None,
        Some(line) => (
            format!("the source file {} was not found", line.file),
            "pass its folder with --source-dir",
        ),
    };
    Some(Finding::new(FindingCode::SourceMissing, message, fix))
}

fn table(annotations: &[Annotation]) -> Table {
    let mut table = Table::new([
        "function",
        "address",
        "instruction",
        "count",
        "taken",
        "not_taken",
        "cycles",
        "file",
        "line",
    ]);
    for annotation in annotations {
        for instruction in &annotation.instructions {
            let (count, origin) =
                (|count: Option<u64>| count.map(Cell::Count).into(), instruction.source.first());
            table.push([
                annotation.name.as_str().into(),
                Cell::Text(format!("{:#x}", instruction.address)),
                instruction.text.as_str().into(),
                Cell::Count(instruction.count),
                count(instruction.taken),
                count(instruction.not_taken),
                count(instruction.cycles),
                origin.map(|origin| origin.file.as_str()).into(),
                origin.map(|origin| Cell::Id(origin.line)).into(),
            ]);
        }
    }
    table
}
