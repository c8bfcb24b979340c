//! The first step of an export: decodes the recording, and gathers what the format needs.

use std::fmt;

use coretrail_analysis::{
    calls::CallTree,
    profile::FlowCounts,
    report::{self, Exactness},
};
use coretrail_export::{compiler::Optimizer, images_named, lcov, timeline::CallSource};
use coretrail_format::{Failure, Finding, FindingCode};
use coretrail_input::{Input, model::Metric, progress::ProgressFn};

use super::{
    page::PageMaker,
    request::{ExportFormat, ExportRequest},
    write::{Export, ExportContent},
};
use crate::{
    annotation::instruction_counts,
    decoding::{TraceResults, decode},
    recording::Recording,
    sampled,
};

/// The reason why an export cannot be made.
#[derive(Debug)]
pub struct ExportFailure {
    /// What went wrong, and what to do about it.
    pub failure: Failure,
    /// The findings up to that point, which often explain the failure.
    pub findings: Vec<Finding>,
}

impl From<Failure> for ExportFailure {
    fn from(failure: Failure) -> Self {
        Self { failure, findings: Vec::new() }
    }
}

impl fmt::Display for ExportFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failure.fmt(f)
    }
}

impl std::error::Error for ExportFailure {}

impl Recording {
    /// Prepares an export. Call [`Export::write`] to write it.
    pub fn export<'a>(
        &'a self,
        request: &'a ExportRequest,
        progress: ProgressFn<'_>,
    ) -> Result<Export<'a>, ExportFailure> {
        request.check()?;
        let input = &self.input;
        let ExportRequest { format, selection, .. } = request;
        self.check_filter(&selection.filter)?;
        if matches!(format, ExportFormat::PerfData | ExportFormat::Perfetto | ExportFormat::Firefox)
        {
            self.check_is_single("this format")?;
        }
        let traced = selection.traced_metric(input)?;
        if *format == ExportFormat::PerfData && traced.is_some() && selection.event.is_some() {
            let cause = "the waiting time of trace cannot be written as samples";
            return Err(Failure::usage(cause, "use --to pprof, folded or perfetto").into());
        }
        let mut results =
            decode(input, &selection.filter, self.jobs, progress, request.wanted(input, traced));
        let has_every_event = matches!(format, ExportFormat::PerfData | ExportFormat::Html);
        let metric = match has_every_event || format.uses_branches() {
            true => selection.metric(input, &results.report)?,
            false => selection.single_metric(input, &mut results.report, "the export")?,
        };
        let mut preparation =
            Preparation { input, request, jobs: self.jobs, metric, results, progress };
        let content = preparation.content();
        let report = preparation.results.report;
        match content {
            Ok(content) => Ok(Export { input, request, jobs: self.jobs, metric, report, content }),
            Err(failure) => Err(ExportFailure { failure, findings: report.findings }),
        }
    }
}

/// An export whose recording has been decoded.
struct Preparation<'a, 'p> {
    input: &'a Input,
    request: &'a ExportRequest,
    jobs: usize,
    metric: Metric,
    results: TraceResults<'a>,
    progress: ProgressFn<'p>,
}

impl<'a> Preparation<'a, '_> {
    fn content(&mut self) -> Result<ExportContent<'a>, Failure> {
        let ExportRequest { format, image, .. } = self.request;
        // An HTML report without counts is still useful, because it shows the findings.
        if self.results.report.is_empty() && *format != ExportFormat::Html {
            return Ok(ExportContent::Nothing);
        }
        if image.is_some() && !format.uses_branches() {
            let message = "this format holds every image, so --image has no effect";
            self.note(Finding::new(FindingCode::OptionUnused, message, "remove --image"));
        }
        match format {
            ExportFormat::AutoFdo => self.for_optimizer(Optimizer::AutoFdo),
            ExportFormat::LlvmProfgen => self.for_optimizer(Optimizer::LlvmProfgen),
            ExportFormat::Bolt => self.for_optimizer(Optimizer::Bolt),
            ExportFormat::Lcov => self.coverage(),
            ExportFormat::PerfData => Ok(ExportContent::PerfData),
            ExportFormat::Perfetto => {
                Ok(self.calls().map_or(ExportContent::Nothing, ExportContent::Perfetto))
            }
            ExportFormat::Firefox => {
                Ok(self.calls().map_or(ExportContent::Nothing, ExportContent::Firefox))
            }
            ExportFormat::Pprof => Ok(ExportContent::Pprof(self.tree())),
            ExportFormat::Folded => Ok(ExportContent::Folded(self.tree())),
            ExportFormat::Callgrind => Ok(self.callgrind()),
            ExportFormat::Html => Ok(self.html()),
        }
    }

    fn note(&mut self, finding: Finding) {
        self.results.report.findings.push(finding);
    }

    fn blocks(&mut self) -> FlowCounts {
        match self.metric.is_traced() {
            true => self.results.blocks.take().unwrap_or_default(),
            false => sampled::flow(self.input, &self.request.selection.filter, self.progress),
        }
    }

    fn tree(&mut self) -> CallTree {
        if let Metric::Event(event) = self.metric {
            let filter = &self.request.selection.filter;
            return sampled::tree(self.input, filter, event, false, self.progress);
        }
        let (tree, findings) = self.results.tree.take().unwrap_or_default();
        self.results.report.findings.extend(findings);
        tree
    }

    fn calls(&mut self) -> Option<CallSource<'a>> {
        Some(match self.metric.event() {
            None => CallSource::Traced(self.results.timeline.take()?.into(), self.metric),
            Some(event) => CallSource::Sampled(event, &self.request.selection.filter),
        })
    }

    fn callgrind(&mut self) -> ExportContent<'a> {
        let tree = self.tree();
        let filter = &self.request.selection.filter;
        let blocks = self.results.blocks.take();
        let counts =
            instruction_counts(self.input, filter, self.metric, blocks, Some(&tree), self.progress);
        ExportContent::Callgrind(tree, counts)
    }

    fn html(&mut self) -> ExportContent<'a> {
        let Self { input, request, jobs, progress, .. } = *self;
        let page =
            PageMaker { input, request, jobs, progress }.make(&mut self.results, self.metric);
        ExportContent::Html(page.into())
    }

    fn for_optimizer(&mut self, optimizer: Optimizer) -> Result<ExportContent<'a>, Failure> {
        let flow = self.blocks();
        if flow.ranges.is_empty() && flow.branches.is_empty() {
            let message = "an optimizer needs branches, but the input has neither trace nor \
                           samples with branch stacks";
            self.note(Finding::new(FindingCode::NoBranches, message, "record with --etm"));
            return Ok(ExportContent::Nothing);
        }
        let image = optimizer.choose(self.input, &flow, self.request.image.as_deref())?;
        self.results.report.findings.extend(optimizer.warning(self.input.images.get(image)));
        let text = optimizer.profile(self.input, &flow, image, self.jobs);
        Ok(ExportContent::Text { text, image: Some(image) })
    }

    fn coverage(&mut self) -> Result<ExportContent<'a>, Failure> {
        let input = self.input;
        if !self.metric.is_traced() {
            self.note(report::no_trace(input, "`coretrail annotate` to see where samples fell"));
            return Ok(ExportContent::Nothing);
        }
        let flow = self.blocks();
        let ExportRequest { image, sources, .. } = self.request;
        let images = images_named(input, &flow, image.as_deref())?;
        let report = &mut self.results.report;
        report.findings.extend(partial_coverage(&report.exactness(input)));
        let (text, findings) =
            lcov::tracefile(input, flow, &report.traced, &images, sources, self.jobs)?;
        report.findings.extend(findings);
        Ok(ExportContent::Text { text, image: None })
    }
}

/// Returns a finding if some of the execution may be missing from the trace.
fn partial_coverage(exactness: &Exactness) -> Option<Finding> {
    if exactness.is_complete() {
        return None;
    }
    let message = format!(
        "the trace is not complete ({exactness}), so a count of 0 means only that the line was \
         not seen to run"
    );
    let fix = "fix the causes of the other findings, and record again";
    Some(Finding::new(FindingCode::CoveragePartial, message, fix))
}
