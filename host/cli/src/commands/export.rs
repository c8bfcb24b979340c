//! `coretrail export`.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use coretrail_analysis::{
    calls::{CallTree, Timeline},
    profile::FlowCounts,
    report::{self, Report},
};
use coretrail_annotate::{Annotator, Counts};
use coretrail_export::{
    compiler::Optimizer,
    html, images_named, lcov,
    perf_data::{self, MAX_BRANCHES, Sampling},
    timeline::{self, Calls},
};
use coretrail_format::{Failure, FailureKind, Finding, FindingCode, text::counted};
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};
use coretrail_protocol::Outcome;

use crate::{
    event::EventArg, filter::FilterArgs, input::InputArgs, output, progress, remote, render,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    /// For create_llvm_prof or create_gcov with --profiler=text
    Autofdo,
    /// For llvm-profgen --unsymbolized-profile
    LlvmProfgen,
    /// For perf2bolt --pa
    Bolt,
    /// Samples with branch stacks, for perf and all that reads its files
    PerfData,
    /// A call timeline for the Perfetto UI
    Perfetto,
    /// For pprof
    Pprof,
    /// For the Firefox Profiler
    Firefox,
    /// One stack to a line, for flame graph tools
    Folded,
    /// Line, function and branch coverage, for genhtml
    Lcov,
    /// A report in one offline file
    Html,
}

impl Target {
    /// Whether it is made from the blocks and branches of an image.
    fn is_of_branches(self) -> bool {
        matches!(self, Self::Autofdo | Self::LlvmProfgen | Self::Bolt | Self::Lcov)
    }
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The format to write
    #[arg(long, value_name = "FORMAT", value_enum)]
    to: Target,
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
    /// Where source files lie that are not at their recorded paths, for html. Repeatable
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
    args.check()?;
    let (input, filter) = (args.input.open()?, args.filter.filter());
    let (mut report, traced) =
        progress::show(|progress| Traced::with_report(&args, &input, &filter, progress));
    let metric = match args.to == Target::PerfData || args.to.is_of_branches() {
        true => args.event.choose(&input, &report)?,
        false => args.event.choose_one(&input, &mut report, "the export")?,
    };
    // The HTML report is worth having even then: it shows the findings.
    let written = match report.is_empty() && args.to != Target::Html {
        true => Ok(Outcome::Empty),
        false => Export { args: &args, input: &input, filter: &filter, metric }
            .write(traced, &mut report),
    };
    render::warn(&report.findings);
    let outcome = written?;
    if outcome == Outcome::Empty && args.to != Target::Html {
        remote::tell(&format!(
            "coretrail: there is nothing to export, so {} was not written",
            args.output.display()
        ));
    }
    Ok(outcome)
}

impl Args {
    fn check(&self) -> Result<(), Failure> {
        use Target::{Html, PerfData};
        let refuse = |cause: &str, remedy: &str| Err(Failure::usage(cause, remedy));
        let real = |path: &PathBuf| fs::canonicalize(path).ok();
        if real(&self.output).is_some_and(|output| Some(output) == real(&self.input.path)) {
            refuse("the output would replace the input", "choose another name with -o")
        } else if (self.period.is_some() || self.depth.is_some())
            && (self.to != PerfData || self.event.event.is_some())
        {
            refuse(
                "--period and --depth shape the samples that --to perf-data draws from trace",
                "drop them",
            )
        } else if self.event.event.is_some() && self.to.is_of_branches() {
            refuse(
                "this format is made from branches, not from the samples of one event",
                "drop --event",
            )
        } else if !self.source_dir.is_empty() && self.to != Html {
            refuse("only --to html holds source text", "drop --source-dir")
        } else {
            Ok(())
        }
    }
}

/// What the format needs of the trace, from the decode that also makes the report.
#[derive(Default)]
struct Traced<'a> {
    flow: Option<FlowCounts>,
    tree: Option<(CallTree, Vec<Finding>)>,
    timeline: Option<Timeline<'a>>,
}

impl<'a> Traced<'a> {
    fn with_report(
        args: &Args,
        input: &'a Input,
        filter: &'a Filter,
        progress: ProgressFn<'_>,
    ) -> (Report, Self) {
        let (jobs, of_trace) = (args.input.jobs(), args.event.event.is_none());
        match args.to {
            to if of_trace && to.is_of_branches() => {
                let collector = Some(FlowCounts::collector(input, filter));
                let (report, flow) = Report::with(input, filter, jobs, progress, collector);
                (report, Self { flow, ..Self::default() })
            }
            Target::Pprof | Target::Folded | Target::Html if of_trace => {
                let collector = Some(CallTree::collector(input, filter));
                let (report, tree) = Report::with(input, filter, jobs, progress, collector);
                (report, Self { tree, ..Self::default() })
            }
            Target::Perfetto | Target::Firefox if of_trace => {
                let collector = Some(Timeline::collector(input, filter));
                let (report, timeline) = Report::with(input, filter, jobs, progress, collector);
                (report, Self { timeline, ..Self::default() })
            }
            _ => (Report::of(input, filter, jobs, progress), Self::default()),
        }
    }
}

struct Export<'a> {
    args: &'a Args,
    input: &'a Input,
    filter: &'a Filter,
    metric: Metric,
}

impl Export<'_> {
    fn write(&self, traced: Traced<'_>, report: &mut Report) -> anyhow::Result<Outcome> {
        let Self { args, input, filter, metric } = *self;
        if args.image.is_some() && !args.to.is_of_branches() {
            let message = "this format holds every image, so --image has no effect";
            report.findings.push(Finding::new(FindingCode::OptionUnused, message, "drop --image"));
        }
        let Traced { flow, tree, timeline } = traced;
        let flow = || match metric {
            Metric::Instructions => flow.unwrap_or_default(),
            Metric::Event(_) => {
                progress::show(|progress| FlowCounts::of_samples(input, filter, progress))
            }
        };
        match args.to {
            Target::Autofdo => self.for_optimizer(Optimizer::AutoFdo, &flow(), report),
            Target::LlvmProfgen => self.for_optimizer(Optimizer::LlvmProfgen, &flow(), report),
            Target::Bolt => self.for_optimizer(Optimizer::Bolt, &flow(), report),
            Target::Lcov => self.lcov(flow, report),
            Target::PerfData => self.perf_data(),
            Target::Perfetto | Target::Firefox => self.timeline(timeline, report),
            Target::Html => self.html(&self.tree(tree, report), report),
            Target::Pprof | Target::Folded => {
                let tree = self.tree(tree, report);
                output::write(&args.output, |out| match args.to {
                    Target::Pprof => timeline::pprof(input, &tree, out),
                    _ => timeline::folded(&tree, out),
                })?;
                Ok(Outcome::Done)
            }
        }
    }

    fn tree(&self, traced: Option<(CallTree, Vec<Finding>)>, report: &mut Report) -> CallTree {
        let Metric::Event(event) = self.metric else {
            let (tree, findings) = traced.unwrap_or_default();
            report.findings.extend(findings);
            return tree;
        };
        progress::show(|progress| CallTree::of_samples(self.input, self.filter, event, progress))
    }

    fn timeline(
        &self,
        traced: Option<Timeline<'_>>,
        report: &mut Report,
    ) -> anyhow::Result<Outcome> {
        let Self { args, input, filter, metric } = *self;
        let sampled = metric.event().map(|event| Calls::Sampled(event, filter));
        let Some(calls) = sampled.or(traced.map(|timeline| Calls::Traced(timeline.into()))) else {
            return Ok(Outcome::Empty);
        };
        report.findings.extend(output::write(&args.output, |out| {
            progress::show(|progress| match args.to {
                Target::Perfetto => timeline::perfetto(input, calls, progress, out),
                _ => timeline::firefox(input, calls, progress, out),
            })
        })?);
        Ok(Outcome::Done)
    }

    fn save(&self, text: &str) -> anyhow::Result<Outcome> {
        output::write(&self.args.output, |out| out.write_all(text.as_bytes()))
            .map(|()| Outcome::Done)
    }

    fn for_optimizer(
        &self,
        optimizer: Optimizer,
        flow: &FlowCounts,
        report: &mut Report,
    ) -> anyhow::Result<Outcome> {
        if flow.ranges.is_empty() && flow.branches.is_empty() {
            let message = "an optimizer needs branches, and the input has neither trace nor samples with branch stacks";
            report.findings.push(Finding::new(
                FindingCode::NoBranches,
                message,
                "record with --etm",
            ));
            return Ok(Outcome::Empty);
        }
        let image = optimizer.choose(self.input, flow, self.args.image.as_deref())?;
        if self.args.image.is_none() {
            remote::tell(&format!(
                "coretrail: exporting {}; --image chooses another",
                self.input.images.get(image).path
            ));
        }
        self.save(&optimizer.profile(self.input, flow, image))
    }

    fn lcov(
        &self,
        flow: impl FnOnce() -> FlowCounts,
        report: &mut Report,
    ) -> anyhow::Result<Outcome> {
        if !self.metric.is_traced() {
            report.findings.push(report::no_trace(
                self.input,
                "`coretrail annotate` to see where samples fell",
            ));
            return Ok(Outcome::Empty);
        }
        let counts = Counts::of_flow(self.input, flow());
        let images = images_named(self.input, &counts.flow, self.args.image.as_deref())?;
        let omission = report.findings.iter().find(|it| it.code.omits_execution());
        let doubt = match (omission, report.health.total().gap_count()) {
            (Some(finding), _) => Some(format!("is not of all that ran ({})", finding.code)),
            (None, 0) => None,
            (None, gaps) => Some(format!("has {}", counted(gaps, "gap"))),
        };
        report.findings.extend(doubt.map(|doubt| {
            let message = format!(
                "the trace {doubt}, so a count of 0 means only that the line was not seen to run"
            );
            Finding::new(
                FindingCode::CoveragePartial,
                message,
                "mend the other findings, and record again",
            )
        }));
        self.save(&lcov::tracefile(self.input, &counts, &report.traced, &images)?)
    }

    fn perf_data(&self) -> anyhow::Result<Outcome> {
        let Self { args, input, filter, metric } = *self;
        let sampling = Sampling {
            period: args.period.unwrap_or(1000),
            depth: args.depth.unwrap_or(64).into(),
        };
        output::write(&args.output, |out| {
            let samples = progress::show(|progress| match metric {
                Metric::Instructions => {
                    perf_data::from_trace(input, filter, sampling, progress, out)
                }
                Metric::Event(_) => perf_data::from_samples(input, filter, progress, out),
            })?;
            if samples > 0 {
                return Ok(Outcome::Done);
            }
            let cause = format!(
                "no thread ran {} with a taken branch among them, so there is no sample to write",
                counted(sampling.period, "instruction")
            );
            Err(io::Error::other(Failure {
                kind: FailureKind::Empty,
                ..Failure::new(cause, "choose a shorter --period")
            }))
        })
    }

    fn html(&self, tree: &CallTree, report: &mut Report) -> anyhow::Result<Outcome> {
        let Self { args, input, filter, metric } = *self;
        let mut annotator =
            progress::show(|progress| Annotator::new(input, filter, metric, progress));
        annotator.source_dirs.clone_from(&args.source_dir);
        let title = args.input.path.file_name().unwrap_or_default().to_string_lossy();
        output::write(&args.output, |out| {
            html::write(out, &title, input, report, tree, &annotator)
        })?;
        Ok(if report.is_empty() { Outcome::Empty } else { Outcome::Done })
    }
}
