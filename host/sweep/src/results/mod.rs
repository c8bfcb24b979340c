//! What the runs of a sweep add up to, and the files that say so.

mod compare;
mod html;
mod junit;
mod rows;
mod statistics;

use std::{
    collections::{BTreeMap, HashMap},
    fmt::{self, Write},
};

use coretrail_shared::{Exit, Failure, Finding, text::counted};
use serde::Serialize;

pub use compare::{Comparison, Verdict};

use crate::{Folder, Key, Run, Shard, Status};

/// The name under which a `stat` run's wall time is summarized.
const ELAPSED: &str = "elapsed_ns";

/// It serializes as `summary.json`.
#[derive(Debug, Serialize)]
pub struct Results {
    #[serde(skip)]
    pub runs: Vec<Run>,
    pub planned: usize,
    /// How many runs ended in each way.
    pub statuses: BTreeMap<Status, usize>,
    pub series: Vec<Series>,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    shards: Vec<Shard>,
    /// Whether something other than a run's status fails the sweep.
    #[serde(skip)]
    failed: bool,
}

/// One event over the repeats of one setting on one device. Only `ok` runs are in it.
#[derive(Debug, Serialize)]
pub struct Series {
    #[serde(flatten, serialize_with = "without_repeat")]
    pub cell: Key,
    pub event: String,
    pub runs: usize,
    /// The planned runs that gave no value.
    pub missing: usize,
    pub median: f64,
    pub low: u64,
    pub high: u64,
    /// How sure it is that the true median lies from `low` to `high`.
    pub confidence: f64,
    pub comparison: Option<Comparison>,
    #[serde(skip)]
    values: Vec<u64>,
}

fn without_repeat<S: serde::Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
    let Key { device, workload, pin, frequency, event_set, repeat: _ } = key;
    let names = ["device", "workload", "pin", "frequency", "event_set"];
    serializer.collect_map(names.into_iter().zip([device, workload, pin, frequency, event_set]))
}

impl Series {
    fn new(cell: Key, event: String, mut values: Vec<u64>, planned: usize) -> Self {
        values.sort_unstable();
        let (runs, median) = (values.len(), statistics::median(&values));
        let (low, high, confidence) = statistics::median_interval(&values);
        // Rounded, so that the last digits of a logarithm do not reach the files.
        let confidence = (confidence * 1e6).round() / 1e6;
        let missing = planned.saturating_sub(runs);
        Self { cell, event, runs, missing, median, low, high, confidence, comparison: None, values }
    }

    fn is_regression(&self) -> bool {
        self.comparison.as_ref().is_some_and(|found| found.verdict == Verdict::Regression)
    }
}

impl Results {
    pub(crate) fn new(mut runs: Vec<Run>, shards: Vec<Shard>) -> Self {
        // The order is the same however the runs were sharded and merged.
        runs.sort_by_cached_key(|Run { key, .. }| {
            let axes = [&key.device, &key.workload, &key.pin, &key.frequency, &key.event_set];
            (axes.map(String::clone), key.repeat)
        });
        let mut statuses = BTreeMap::new();
        runs.iter().for_each(|run| *statuses.entry(run.status).or_default() += 1);
        let series =
            runs.chunk_by(|a, b| a.key.cell() == b.key.cell()).flat_map(series_of).collect();
        let (planned, findings) = (runs.len(), findings_of(&runs));
        Self { runs, planned, statuses, series, findings, shards, failed: false }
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
            self.fail(Finding::new("shard-missing", message, "merge the folders of all shards"));
        }
    }

    fn fail(&mut self, finding: Finding) {
        self.findings.push(finding);
        self.failed = true;
    }

    /// Compares each series with the same one of `baseline`. More is worse, for every event.
    pub fn compare(&mut self, baseline: &Self, threshold_percent: f64) {
        let gone = compare::compare(&mut self.series, &baseline.series, threshold_percent);
        let comparisons = self.series.iter().filter_map(|series| series.comparison.as_ref());
        let undecided = comparisons.filter(|comparison| !comparison.is_decided()).count();
        if undecided + gone > 0 || self.series.is_empty() {
            let all = self.series.len();
            let message = format!(
                "{undecided} of {all} series have no baseline or too few runs, and {gone} are only in the baseline"
            );
            let fix = "compare sweeps of one plan on the same devices, with 5 repeats or more";
            self.findings.push(Finding::new("not-compared", message, fix));
            // A gate that compared nothing must not pass.
            self.failed |= undecided == all;
        }
        let regressions: Vec<_> =
            self.series.iter().filter(|s| s.is_regression()).map(regression).collect();
        regressions.into_iter().for_each(|finding| self.fail(finding));
    }

    /// 0 only if every planned run is `ok`, and nothing regressed.
    pub fn exit(&self) -> Exit {
        match self
            .statuses
            .keys()
            .copied()
            .filter(|&status| status != Status::Ok)
            .collect::<Vec<_>>()[..]
        {
            _ if self.failed => Exit::Failed,
            [] => Exit::Done,
            [Status::Empty] => Exit::Empty,
            [.., worst] if worst.is_finished() => Exit::WorkloadFailed,
            _ => Exit::Failed,
        }
    }

    /// Such as `12 runs: 10 ok, 2 unreachable`.
    pub fn headline(&self) -> String {
        let parts: Vec<_> =
            self.statuses.iter().map(|(status, n)| format!("{n} {status}")).collect();
        let colon = if parts.is_empty() { "" } else { ": " };
        format!("{}{colon}{}", counted(self.planned as u64, "run"), parts.join(", "))
    }

    pub fn summary_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it is plain data") + "\n"
    }

    /// Writes the derived files of `folder`.
    pub fn write(&self, folder: &Folder) -> Result<(), Failure> {
        folder.write("results.csv", &self.results_csv())?;
        folder.write("results.jsonl", &self.results_jsonl())?;
        folder.write("summary.csv", &self.summary_csv())?;
        folder.write("summary.json", self.summary_json().as_bytes())?;
        folder.write("junit.xml", junit::document(self).as_bytes())?;
        folder.write("report.html", html::page(self).as_bytes())
    }
}

fn regression(series: &Series) -> Finding {
    let Series { cell, event, median, comparison, .. } = series;
    let before = comparison.as_ref().and_then(|found| found.baseline_median).unwrap_or_default();
    let (setting, device) = (cell.setting(), &cell.device);
    let message = format!("{event} of {setting} on {device} rose from {before} to {median}");
    Finding::new(
        "regression",
        message,
        "record both builds, and compare them with `coretrail diff`",
    )
}

/// The series of the repeats of one cell.
fn series_of(repeats: &[Run]) -> Vec<Series> {
    let mut events = Vec::<(String, Vec<u64>)>::new();
    for run in repeats.iter().filter(|run| run.status == Status::Ok) {
        let counters = run.counters.iter().map(|counter| (counter.event.as_str(), counter.value));
        let mut seen = HashMap::new();
        for (event, value) in counters.chain([(ELAPSED, run.elapsed_ns)]) {
            // An event may be counted in two groups, and one run must not pass for two.
            let name = match *seen.entry(event).and_modify(|times| *times += 1).or_insert(1) {
                1 => event.into(),
                times => format!("{event} #{times}"),
            };
            match (events.iter_mut().find(|known| known.0 == name), value) {
                (Some(known), _) => known.1.extend(value),
                (None, Some(value)) => events.push((name, vec![value])),
                (None, None) => {}
            }
        }
    }
    let series = |(event, values)| Series::new(repeats[0].key.cell(), event, values, repeats.len());
    events.into_iter().map(series).collect()
}

/// One finding for each way in which runs failed on a device, and for each finding of its `ok` runs.
fn findings_of(runs: &[Run]) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, (u64, &str, &str)>::new();
    for run in runs {
        let mut add = |code: String, subject, message, fix| {
            groups.entry((&run.key.device, code, subject)).or_insert((0, message, fix)).0 += 1;
        };
        match run.status {
            Status::Ok => {
                for finding in &run.findings {
                    add(
                        finding.code.clone(),
                        &run.key.workload[..],
                        &finding.message,
                        &finding.fix,
                    );
                }
            }
            Status::NotRun => add("run-not-run".into(), "", "not made yet", "run the sweep again"),
            Status::Unreachable => add("run-unreachable".into(), "", &run.reason, &run.fix),
            status => add(format!("run-{status}"), &run.key.workload, &run.reason, &run.fix),
        }
    }
    let finding = |((device, code, workload), (count, message, fix)): ((_, String, &str), _)| {
        let of = if workload.is_empty() { "" } else { " of " };
        let message = format!("{}{of}{workload} on {device}: {message}", counted(count, "run"));
        Finding::new(&code, message, fix)
    };
    groups.into_iter().map(finding).collect()
}

/// Displays foreign text inside HTML or XML.
struct Markup<'a>(&'a str);

impl fmt::Display for Markup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        coretrail_shared::text::plain(self.0).chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            // XML has no way to write these two.
            '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(c),
        })
    }
}
