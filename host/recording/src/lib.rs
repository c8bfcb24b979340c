//! The entry point for programs that read recordings.
//!
//! Open a [`Recording`], describe the results that you want in a request, and read the answer:
//!
//! ```
//! use coretrail_recording::{AnalysisRequest, Metric, NO_PROGRESS, OpenOptions, Recording};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! let path = std::path::Path::new("examples/board.trail");
//! let recording = Recording::open(path, &OpenOptions::default(), NO_PROGRESS)?;
//!
//! // Every analysis has a profile. This one also has a call tree, from the same decode.
//! let request = AnalysisRequest { tree: true, ..AnalysisRequest::default() };
//! let analysis = recording.analyze(&request, NO_PROGRESS)?;
//!
//! for finding in &analysis.report.findings {
//!     eprintln!("{finding}");
//! }
//! let profile = &analysis.report.traced;
//! for (function, counts) in profile.by_function(Metric::Instructions) {
//!     println!("{:>10} {}", counts.own, profile.functions[function].name);
//! }
//! let tree = analysis.tree.expect("the recording has trace");
//! assert_eq!(tree.total().weight, profile.sum(Metric::Instructions).own);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To get | Call |
//! |---|---|
//! | A profile, with any of a call tree, block counts, an ending and a timeline | [`Recording::analyze`] |
//! | The source and disassembly of a function, with counts | [`Recording::annotate`] |
//! | The duration of each call of a function, and why the slowest were slow | [`Recording::latency`] |
//! | The difference between two profiles | [`compare`] |
//! | The sum of many recordings, as a recording or as a file | [`Sum`] |
//! | A file in the format of another tool | [`Recording::export`] |
//! | Every call, or every executed range, in order | [`Recording::calls`], [`Recording::ranges`] |
//! | Results for a recording that is still arriving | The [`live`] module |
//!
//! A request that cannot be answered gives a [`Failure`]. An answer that is incomplete, doubtful or
//! empty comes with [`Finding`]s that say why, so always show them to the user. The remedies in
//! both name the flags of the `coretrail` program.
//!
//! This crate never prints, and it reads neither standard input nor environment variables. Long
//! operations report to a [`ProgressFn`] callback.

#![warn(missing_docs)]

mod analysis;
mod annotation;
mod bounds;
mod comparison;
mod decoding;
mod endings;
mod export;
mod grouping;
mod latency;
mod listing;
pub mod live;
mod merging;
mod naming;
mod narrowing;
mod recording;
mod sampled;
mod selection;

pub use analysis::{Analysis, AnalysisRequest};
pub use annotation::{AnnotationRequest, Annotations};
pub use comparison::{Comparison, ComparisonRequest, ComparisonSide, Verdict, compare};
pub use coretrail_analysis::{
    calls::{CallTree, Ending, Timeline},
    diff::{Change, Diff, Gate, Limit},
    profile::{FlowCounts, Key, OperationCounts, Profile},
    report::{Completeness, Exactness, Report, Summary},
};
pub use coretrail_annotate::Annotation;
pub use coretrail_export::{lcov::SourceFilter, perf_data::MAX_BRANCHES};
pub use coretrail_format::{Failure, Finding, FindingCode};
pub use coretrail_input::{
    Input, OpenOptions,
    model::{Filter, Metric},
    progress::ProgressFn,
};
pub use export::{Export, ExportFailure, ExportFormat, ExportRequest};
pub use grouping::{GroupedProfile, Grouping, LineOrder};
pub use latency::{Latencies, LatencyQuery, OneCall, TimelineFormat};
pub use listing::{ExecutedRange, FlowItem, ListingEnd};
pub use merging::{MergeRequest, Sum};
pub use recording::{NO_PROGRESS, Recording};
pub use selection::Selection;
