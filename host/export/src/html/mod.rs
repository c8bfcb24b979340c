//! Writes a report as one HTML file that needs no network.
//!
//! The page gets whole call trees, divided by thread and cluster, and sums them for whatever its
//! reader selects. It shows text only through text nodes, so that no name from a device can become
//! markup. `page/data.js` describes the same data from the other side.

mod code;
mod document;
mod groups;
mod stacks;

use std::io::{self, Write};

use coretrail_analysis::{
    calls::{CallTree, Ending, Latency},
    diff::{Diff, Move},
    report::{EndingSummary, LatencySummary, Report, Summary},
};
use coretrail_format::Finding;
use coretrail_input::{
    Input,
    model::{Filter, Metric},
};
use serde::Serialize;

pub use code::CodeCounts;
use code::CodeIndex;
pub use groups::{likely_groups, scope_groups};
use stacks::Stacks;

/// What the page of one recording shows, besides its [`Report`].
pub struct RecordingPage<'a> {
    /// The CPUs and threads that were counted.
    pub filter: &'a Filter,
    /// The tree of the trace and that of each sampled event, with their parts.
    pub trees: Vec<CallTree>,
    /// The metric that the page opens with.
    pub shown: Metric,
    /// The counts of single instructions.
    pub code: CodeCounts<'a>,
    /// The calls of some functions, and what their durations count.
    pub latencies: Option<(Vec<Latency>, Metric)>,
    /// How the recording ended, after a crash, a trigger or a hang.
    pub ending: Option<Ending>,
}

#[derive(Default, Serialize)]
struct PageData<'a> {
    title: &'a str,
    summary: Option<Summary<'a>>,
    filters: Vec<String>,
    exactness: Option<String>,
    findings: &'a [Finding],
    #[serde(flatten)]
    stacks: Stacks<'a>,
    shown: usize,
    code: Option<CodeIndex>,
    latencies: Vec<PageLatency<'a>>,
    ending: Option<EndingSummary<'a>>,
    comparison: Option<PageComparison<'a>>,
}

#[derive(Serialize)]
struct PageLatency<'a> {
    function: usize,
    #[serde(flatten)]
    summary: LatencySummary<'a>,
}

#[derive(Serialize)]
struct PageComparison<'a> {
    labels: [&'a str; 2],
    verdict: &'a str,
    below: Option<&'a str>,
    moves: &'a [Move],
}

impl RecordingPage<'_> {
    /// Writes the page, on up to `jobs` threads.
    pub fn write(
        &self,
        out: &mut impl Write,
        title: &str,
        input: &Input,
        report: &Report,
        jobs: usize,
    ) -> io::Result<()> {
        let exactness = input.trace.as_ref().map(|_| report.exactness(input).to_string());
        let trees: Vec<_> = self.trees.iter().filter(|tree| !tree.roots.is_empty()).collect();
        let mut stacks =
            Stacks::of_measures(input, &trees, exactness.as_deref().unwrap_or_default());
        let measures = stacks.metrics();
        let measured =
            self.latencies.iter().flat_map(|(all, metric)| all.iter().map(move |it| (it, *metric)));
        let latencies =
            measured.filter(|(it, _)| !it.durations.is_empty()).map(|(latency, metric)| {
                PageLatency {
                    function: stacks.function_id(&latency.functions[latency.members[0]]),
                    summary: LatencySummary::of(input, Some(latency), metric),
                }
            });
        let latencies = latencies.collect();
        let (code, batches) = code::plan(input, &self.code, &stacks);
        let summary = Summary::of(input, report);
        let mut data = PageData {
            title,
            filters: self
                .filter
                .describe()
                .into_iter()
                .chain(summary.window.map(|it| it.to_string()))
                .collect(),
            summary: Some(summary),
            exactness,
            findings: &report.findings,
            shown: measures.iter().position(|&it| it == self.shown).unwrap_or(0),
            stacks,
            code: Some(code),
            latencies,
            ending: self.ending.as_ref().map(|ending| EndingSummary::of(input, ending)),
            comparison: None,
        };
        let (packed, blocks) = code::list(&self.code, &measures, &batches, jobs, || {
            data.stacks.add_trees(input, &trees, &self.code.groups);
            document::pack(&data)
        });
        document::write(out, &packed?, &blocks?)
    }
}

/// Writes the page of a comparison. `labels` name the baseline and the other side.
pub fn write_comparison(
    out: &mut impl Write,
    diff: &Diff,
    labels: [&str; 2],
    verdict: &str,
    findings: &[Finding],
) -> io::Result<()> {
    let data = PageData {
        title: &format!("{} against {}", labels[1], labels[0]),
        findings,
        stacks: Stacks::of_comparison(diff),
        shown: 1,
        comparison: Some(PageComparison {
            labels,
            verdict,
            below: diff.below.as_deref(),
            moves: &diff.moves,
        }),
        ..PageData::default()
    };
    document::write(out, &document::pack(&data)?, &[])
}
