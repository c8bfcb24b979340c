//! `coretrail export`.

use std::{
    fs,
    num::{NonZeroU16, NonZeroU64},
    path::PathBuf,
};

use coretrail_format::Failure;
use coretrail_protocol::Outcome;
use coretrail_recording::{ExportFailure, ExportFormat, ExportRequest, MAX_BRANCHES};

use crate::{
    filter::{EventArg, FilterArgs},
    input::InputArgs,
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
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    event: EventArg,
}

const EXAMPLES: &str = "\
Examples:
  coretrail export capture.trail --to html -o report.html
  coretrail export capture.trail --to perfetto -o calls.pftrace
  coretrail export capture.trail --to llvm-profgen --image app -o app.txt
  coretrail export capture.trail --to perf-data --period 10000 -o perf.data";

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let real = |path: &PathBuf| fs::canonicalize(path).ok();
    if real(&args.output).is_some_and(|output| Some(output) == real(&args.input.path)) {
        let cause = "the output would replace the input";
        return Err(Failure::usage(cause, "choose another name with -o").into());
    }
    let request = args.request();
    request.check()?;
    let recording = args.input.open()?;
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
    let findings = export.findings().to_vec();
    let written =
        output::write(&args.output, |out| progress::show(|progress| export.write(out, progress)));
    render::warn(&findings);
    render::warn(&written?);
    Ok(outcome)
}

impl Args {
    fn request(&self) -> ExportRequest {
        ExportRequest {
            format: self.to.into(),
            selection: self.filter.selection(&self.event),
            image: self.image.clone(),
            period: self.period.and_then(NonZeroU64::new),
            depth: self.depth.and_then(NonZeroU16::new),
            source_dirs: self.source_dir.clone(),
            title: self.input.path.file_name().unwrap_or_default().to_string_lossy().into(),
        }
    }
}
