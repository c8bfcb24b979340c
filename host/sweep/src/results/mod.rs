//! Computes the results of a sweep from its runs, and writes them in several formats.

mod baseline;
mod compare;
mod comparison;
mod culprits;
mod files;
mod findings;
mod html;
mod junit;
mod markup;
mod rows;
mod series;
mod statistics;

use std::{collections::BTreeMap, path::PathBuf};

use coretrail_format::{Finding, FindingCode, text::counted};
use coretrail_protocol::Outcome;
use serde::Serialize;

pub use compare::BaselineRules;
pub use comparison::{Comparison, ComparisonVerdict};
use findings::findings_of;
use markup::Markup;
pub use series::Series;
use series::series_of;

use crate::{Folder, RunStatus, Shard, SweepRun, manifest::RunDefinition};

/// The results of a sweep. Their serialized form is `summary.json`.
#[derive(Debug, Serialize)]
pub struct Results {
    /// Every planned run, sorted by its key.
    #[serde(skip)]
    pub runs: Vec<SweepRun>,
    /// The number of planned runs.
    pub planned: usize,
    /// How many runs ended in each way.
    pub statuses: BTreeMap<RunStatus, usize>,
    /// The statistics of each event for each setting and device.
    pub series: Vec<Series>,
    /// The problems of the runs and of the comparison with the baseline.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    shards: Vec<Shard>,
    #[serde(skip)]
    definitions: Vec<RunDefinition>,
    #[serde(skip)]
    folder: PathBuf,
    /// The findings that make the sweep fail, other than a run's status or a regression.
    #[serde(skip)]
    failures: Vec<Finding>,
}

impl Results {
    fn new(folder: &Folder) -> Self {
        let mut runs = folder.runs();

        // The order is the same however the runs were sharded and merged.
        runs.sort_by(|a, b| (a.key.axes(), a.key.repeat).cmp(&(b.key.axes(), b.key.repeat)));
        let mut statuses = BTreeMap::new();
        runs.iter().for_each(|run| *statuses.entry(run.status).or_default() += 1);
        let series =
            runs.chunk_by(|a, b| a.key.axes() == b.key.axes()).flat_map(series_of).collect();
        let planned = runs.len();
        let findings = findings_of(&runs);
        Self {
            runs,
            planned,
            statuses,
            series,
            findings,
            shards: folder.manifest.shards.clone(),
            definitions: folder.manifest.definitions.clone(),
            folder: folder.path().into(),
            failures: Vec::new(),
        }
    }

    /// Fails the sweep unless it holds every shard.
    pub fn expect_all_shards(&mut self) {
        let of = |shard: &Shard| shard.of.min(10_000);
        let missing = |shard: &Shard| {
            let all = (1..=of(shard)).map(|index| Shard { index, of: shard.of });
            all.filter(|shard| !self.shards.contains(shard)).collect::<Vec<_>>()
        };
        let mut splits = self.shards.clone();
        splits.dedup_by_key(|shard| shard.of);
        let missing = splits.iter().map(missing).min_by_key(Vec::len).unwrap_or_default();
        if !missing.is_empty() {
            let names: Vec<_> =
                missing.iter().take(8).map(|s| format!("{}/{}", s.index, s.of)).collect();
            let count = counted(missing.len() as u64, "shard");
            let message = format!("the results lack {count}: {}", names.join(", "));
            self.fail(Finding::new(
                FindingCode::ShardMissing,
                message,
                "merge the folders of all shards",
            ));
        }
    }

    fn fail(&mut self, finding: Finding) {
        self.failures.push(finding.clone());
        self.findings.push(finding);
    }

    /// Returns the outcome of the sweep. It is `Done` only if every planned run is `ok` and nothing
    /// regressed.
    pub fn outcome(&self) -> Outcome {
        let troubles = self.statuses.keys().copied().filter(|&status| status != RunStatus::Ok);
        match troubles.collect::<Vec<_>>()[..] {
            _ if !self.failures.is_empty() || self.series.iter().any(Series::is_regression) => {
                Outcome::Failed
            }
            [] => Outcome::Done,
            [RunStatus::Empty] => Outcome::Empty,
            [.., worst] if worst.is_finished() => Outcome::WorkloadFailed,
            _ => Outcome::Failed,
        }
    }

    /// Returns a one-line summary, such as `12 runs: 10 ok, 2 unreachable`.
    pub fn headline(&self) -> String {
        let parts: Vec<_> =
            self.statuses.iter().map(|(status, n)| format!("{n} {status}")).collect();
        let colon = if parts.is_empty() { "" } else { ": " };
        format!("{}{colon}{}", counted(self.planned as u64, "run"), parts.join(", "))
    }

    /// Returns the contents of `summary.json`.
    pub fn summary_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it is plain data") + "\n"
    }
}
