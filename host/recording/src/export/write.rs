//! The second step of an export: writes the bytes.

use std::io::{self, Seek, Write};

use coretrail_analysis::{calls::CallTree, report::Report};
use coretrail_annotate::InstructionCounts;
use coretrail_decode::ImageId;
use coretrail_export::{
    callgrind,
    html::RecordingPage,
    perf_data,
    timeline::{self, CallSource},
};
use coretrail_format::{Failure, FailureKind, Finding, text::counted};
use coretrail_input::{Input, model::Metric, progress::ProgressFn};

use super::request::ExportRequest;

/// The data from which a format is written.
pub(super) enum ExportContent<'a> {
    Nothing,
    /// The finished text, and its image if the format describes exactly one.
    Text {
        text: String,
        image: Option<ImageId>,
    },
    PerfData,
    Perfetto(CallSource<'a>),
    Firefox(CallSource<'a>),
    Pprof(CallTree),
    Folded(CallTree),
    Callgrind(CallTree, InstructionCounts),
    Html(Box<RecordingPage<'a>>),
}

/// An export that is ready to be written.
pub struct Export<'a> {
    pub(super) input: &'a Input,
    pub(super) request: &'a ExportRequest,
    pub(super) jobs: usize,
    pub(super) metric: Metric,
    pub(super) report: Report,
    pub(super) content: ExportContent<'a>,
}

impl<'a> Export<'a> {
    /// Returns the findings so far. Writing can give more.
    pub fn findings(&self) -> &[Finding] {
        &self.report.findings
    }

    /// Returns whether there is a file to write. If there is not, a finding says why.
    pub fn has_output(&self) -> bool {
        !matches!(self.content, ExportContent::Nothing)
    }

    /// Returns whether the export has no counts. An HTML report has output even then.
    pub fn is_empty(&self) -> bool {
        !self.has_output() || self.report.is_empty()
    }

    /// Returns the path of the exported binary, if the format describes exactly one.
    pub fn image_path(&self) -> Option<&'a str> {
        let ExportContent::Text { image, .. } = self.content else { return None };
        Some(&self.input.images.get(image?).path)
    }

    /// Writes the export, and returns the findings that came up while writing.
    ///
    /// If the trace is too short to give any sample for a perf.data file, the error wraps a
    /// [`Failure`], which [`io::Error::downcast`] returns. After any error, discard the output.
    pub fn write(
        &self,
        out: &mut (impl Write + Seek),
        progress: ProgressFn<'_>,
    ) -> io::Result<Vec<Finding>> {
        let input = self.input;
        match &self.content {
            ExportContent::Perfetto(calls) => {
                return timeline::perfetto(input, calls, progress, out);
            }
            ExportContent::Firefox(calls) => return timeline::firefox(input, calls, progress, out),
            ExportContent::Nothing => {}
            ExportContent::Text { text, .. } => out.write_all(text.as_bytes())?,
            ExportContent::PerfData => self.write_perf_data(out, progress)?,
            ExportContent::Pprof(tree) => timeline::pprof(input, tree, out)?,
            ExportContent::Folded(tree) => timeline::folded(tree, out)?,
            ExportContent::Callgrind(tree, counts) => callgrind::write(input, tree, counts, out)?,
            ExportContent::Html(page) => {
                page.write(out, &self.request.title, input, &self.report, self.jobs)?
            }
        }
        Ok(Vec::new())
    }

    fn write_perf_data(&self, out: impl Write + Seek, progress: ProgressFn<'_>) -> io::Result<()> {
        let filter = &self.request.selection.filter;
        let sampling = self.request.sampling();
        let samples = match self.metric.is_traced() {
            true => perf_data::from_trace(self.input, filter, sampling, self.jobs, progress, out)?,
            false => perf_data::from_samples(self.input, filter, progress, out)?,
        };
        if samples > 0 {
            return Ok(());
        }
        let cause = format!(
            "no thread ran {} with a taken branch among them, so there is no sample to write",
            counted(sampling.period, "instruction")
        );
        let failure = Failure::new(cause, "choose a shorter --period");
        Err(io::Error::other(Failure { kind: FailureKind::Empty, ..failure }))
    }
}
