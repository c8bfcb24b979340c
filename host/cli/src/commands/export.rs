//! `coretrail export`.

use std::{
    num::{NonZeroU16, NonZeroU64},
    path::PathBuf,
};

use coretrail_protocol::Outcome;
use coretrail_recording::{
    ExportFailure, ExportFormat, ExportRequest, MAX_BRANCHES, MergeRequest, SourceFilter,
};

use crate::{
    filter::{FilterArgs, MeasureArgs},
    inputs::InputsArgs,
    output, progress,
    remote::tell,
    render,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum ExportFormatArg {
    /// For create_llvm_prof or create_gcov with --profiler=text
    Autofdo,
    /// For llvm-profgen --unsymbolized-profile
    LlvmProfgen,
    /// For perf2bolt --pa
    Bolt,
    /// Samples with branch stacks, for perf and the tools that read its files
    PerfData,
    /// A call timeline for the Perfetto UI
    Perfetto,
    /// For pprof
    Pprof,
    /// For the Firefox Profiler
    Firefox,
    /// One line for each stack, for flame graph tools
    Folded,
    /// Line, function and branch coverage, for genhtml
    Lcov,
    /// The cost of instructions and calls, for KCachegrind
    Callgrind,
    /// A report in one offline file
    Html,
}

impl From<ExportFormatArg> for ExportFormat {
    fn from(format: ExportFormatArg) -> Self {
        match format {
            ExportFormatArg::Autofdo => Self::AutoFdo,
            ExportFormatArg::LlvmProfgen => Self::LlvmProfgen,
            ExportFormatArg::Bolt => Self::Bolt,
            ExportFormatArg::PerfData => Self::PerfData,
            ExportFormatArg::Perfetto => Self::Perfetto,
            ExportFormatArg::Pprof => Self::Pprof,
            ExportFormatArg::Firefox => Self::Firefox,
            ExportFormatArg::Folded => Self::Folded,
            ExportFormatArg::Lcov => Self::Lcov,
            ExportFormatArg::Callgrind => Self::Callgrind,
            ExportFormatArg::Html => Self::Html,
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The format to write
    #[arg(long, value_name = "FORMAT", value_enum)]
    to: ExportFormatArg,
    /// The file to write; `-` is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The binary, by path or base name, for autofdo, llvm-profgen, bolt and lcov
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// Instructions between samples, for perf-data from trace [default: 1000]
    #[arg(short = 'c', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    period: Option<u64>,
    /// Branches in each stack, for perf-data from trace [default: 64]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_BRANCHES as i64))]
    depth: Option<u16>,
    /// Where to look for source files that are not at their recorded paths, for html. Repeatable
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Cover only the source files whose paths contain this, for lcov. `*` is any text. Repeatable
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// Leave out the source files whose paths contain this, for lcov. Repeatable
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    #[command(flatten)]
    inputs: InputsArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    measure: MeasureArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail export capture.trail --to html -o report.html
  coretrail export capture.trail --to perfetto -o calls.pftrace
  coretrail export capture.trail --to llvm-profgen --image app -o app.txt
  coretrail export capture.trail --to perf-data --period 10000 -o perf.data";

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    if output::replaces_any(&args.output, &args.inputs.paths) {
        return Err(output::would_replace_input().into());
    }
    let request = args.request();
    request.check()?;
    let filter = request.selection.filter.clone();
    let stacks = request.needs_stacks() || request.selection.weight.is_some();
    let recording = args.inputs.open(MergeRequest { filter, stacks, ..MergeRequest::default() })?;
    let export = progress::show(|progress| recording.export(&request, progress)).map_err(
        |ExportFailure { failure, findings }| {
            render::warn(&findings);
            failure
        },
    )?;
    if !export.has_output() {
        render::warn(export.findings());
        let output = args.output.display();
        tell(&format!("coretrail: there is nothing to export, so {output} was not written"));
        return Ok(Outcome::Empty);
    }
    if let Some(path) = export.image_path().filter(|_| args.image.is_none()) {
        tell(&format!("coretrail: exporting {path}; --image chooses another"));
    }

    let outcome = if export.is_empty() { Outcome::Empty } else { Outcome::Done };
    let written =
        output::write(&args.output, |out| progress::show(|progress| export.write(out, progress)));
    render::warn(export.findings());
    render::warn(&written?);
    output::leave_to_exit(export);
    output::leave_to_exit(recording);
    Ok(outcome)
}

impl Args {
    fn request(&self) -> ExportRequest {
        let names = self.inputs.paths.iter().filter_map(|path| path.file_name());
        ExportRequest {
            format: self.to.into(),
            selection: self.filter.selection(&self.measure),
            image: self.image.clone(),
            period: self.period.and_then(NonZeroU64::new),
            depth: self.depth.and_then(NonZeroU16::new),
            source_dirs: self.source_dir.clone(),
            sources: SourceFilter { include: self.include.clone(), exclude: self.exclude.clone() },
            title: coretrail_format::text::some_of(names.map(|name| name.to_string_lossy().into())),
        }
    }
}
