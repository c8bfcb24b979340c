//! The formats of an export, and the options that apply to each.

use std::{
    num::{NonZeroU16, NonZeroU64},
    path::PathBuf,
};

use coretrail_analysis::profile::{FlowLists, Gauge};
use coretrail_export::{lcov::SourceFilter, perf_data::Sampling};
use coretrail_format::Failure;
use coretrail_input::{Input, model::Metric};

use super::page::{groups_to_count, metric_of_code};
use crate::{decoding::Wanted, endings, selection::Selection};

/// A format that a recording can be exported to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportFormat {
    /// The text profile that `create_llvm_prof` and `create_gcov` read.
    AutoFdo,
    /// The unsymbolized profile that `llvm-profgen` reads.
    LlvmProfgen,
    /// The pre-aggregated profile that `perf2bolt` reads.
    Bolt,
    /// A perf.data file of samples. Samples that are made from trace have branch stacks.
    PerfData,
    /// A timeline of calls for the Perfetto UI.
    Perfetto,
    /// A profile for pprof.
    Pprof,
    /// A profile for the Firefox Profiler.
    Firefox,
    /// One line for each stack, for flame graph tools.
    Folded,
    /// Line, function and branch coverage, for `genhtml`.
    Lcov,
    /// The cost of instructions and calls, for KCachegrind.
    Callgrind,
    /// A report in one HTML file that needs no network.
    Html,
}

impl ExportFormat {
    /// Returns whether the format is made from the blocks and branches of chosen images.
    pub(super) fn uses_branches(self) -> bool {
        matches!(self, Self::AutoFdo | Self::LlvmProfgen | Self::Bolt | Self::Lcov)
    }

    fn uses_tree(self) -> bool {
        matches!(self, Self::Pprof | Self::Folded | Self::Html | Self::Callgrind)
    }
}

/// What to ask of [`Recording::export`](crate::Recording::export).
#[derive(Clone, Debug)]
pub struct ExportRequest {
    /// The format to write.
    pub format: ExportFormat,
    /// The CPUs, threads and event to export.
    pub selection: Selection,
    /// The path, base name or build ID of the binary, for AutoFDO, llvm-profgen, BOLT and lcov.
    pub image: Option<String>,
    /// The number of instructions between samples, for perf.data from trace. The default is 1000.
    pub period: Option<NonZeroU64>,
    /// The number of branches in each stack, for perf.data from trace. The default is 64, and no
    /// more than [`MAX_BRANCHES`](crate::MAX_BRANCHES) are written.
    pub depth: Option<NonZeroU16>,
    /// The folders in which an HTML report looks for source files that have moved.
    pub source_dirs: Vec<PathBuf>,
    /// The source files that lcov covers.
    pub sources: SourceFilter,
    /// The title of an HTML report.
    pub title: String,
}

impl ExportRequest {
    /// Asks for the whole recording in `format`, with the default options.
    pub fn new(format: ExportFormat) -> Self {
        Self {
            format,
            selection: Selection::default(),
            image: None,
            period: None,
            depth: None,
            source_dirs: Vec::new(),
            sources: SourceFilter::default(),
            title: String::new(),
        }
    }

    /// Checks that the options apply to the format. An export does this too, but a caller can find
    /// the mistake before it opens a large recording.
    pub fn check(&self) -> Result<(), Failure> {
        let names_event = self.selection.event.is_some();
        let makes_samples = self.format == ExportFormat::PerfData && !names_event;
        if (self.period.is_some() || self.depth.is_some()) && !makes_samples {
            Err(Failure::usage(
                "--period and --depth apply only to the samples that --to perf-data makes from trace",
                "remove --period and --depth",
            ))
        } else if names_event && self.format.uses_branches() {
            Err(Failure::usage(
                "this format is made from branches, not from the samples of one event",
                "remove --event",
            ))
        } else if self.selection.weight.is_some_and(|it| it != Metric::Instructions)
            && (self.format.uses_branches() || self.format == ExportFormat::PerfData)
        {
            Err(Failure::usage(
                "this format holds counts of executions, which have no weight",
                "remove --weight",
            ))
        } else if !self.source_dirs.is_empty() && self.format != ExportFormat::Html {
            Err(Failure::usage("only --to html holds source text", "remove --source-dir"))
        } else if self.sources != SourceFilter::default() && self.format != ExportFormat::Lcov {
            Err(Failure::usage(
                "only --to lcov chooses source files",
                "remove --include and --exclude",
            ))
        } else {
            Ok(())
        }
    }

    /// Returns whether the format is made from call stacks.
    pub fn needs_stacks(&self) -> bool {
        self.selection.event.is_none() && self.format.uses_tree()
    }

    /// Returns what the format needs from the trace.
    pub(super) fn wanted(&self, input: &Input, traced: Option<Metric>) -> Wanted<'static> {
        use ExportFormat::{AutoFdo, Bolt, Callgrind, Firefox, Html, Lcov, LlvmProfgen, Perfetto};
        // The page has the trace even if it opens with a sampled event.
        let Some(metric) = traced.or((self.format == Html).then_some(Metric::Instructions)) else {
            return Wanted::default();
        };
        let wanted = Wanted {
            metric,
            blocks: self.format.uses_branches() || matches!(self.format, Html | Callgrind),
            block_gauge: metric.is_interpolated().then_some(Gauge::of(metric)),
            tree: self.format.uses_tree(),
            timeline: matches!(self.format, Perfetto | Firefox),
            ..Wanted::default()
        };
        match self.format {
            Html => Wanted {
                block_gauge: Some(Gauge::of(metric_of_code(input, metric))),
                lists: FlowLists::BlocksAndTargets,
                groups: groups_to_count(input, &self.selection.filter),
                tree_by_scope: true,
                ending: endings::request(input, &self.selection.filter, false),
                ..wanted
            },
            AutoFdo | Bolt | LlvmProfgen => {
                Wanted { lists: FlowLists::RangesAndBranches, ..wanted }
            }
            Lcov => Wanted { lists: FlowLists::Blocks, ..wanted },
            _ => wanted,
        }
    }

    pub(super) fn sampling(&self) -> Sampling {
        Sampling {
            period: self.period.map_or(1000, NonZeroU64::get),
            depth: self.depth.map_or(64, NonZeroU16::get).into(),
        }
    }
}
