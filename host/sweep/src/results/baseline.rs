//! Judges the results of a sweep against those of an earlier one.

use std::collections::BTreeSet;

use coretrail_format::{
    Finding, FindingCode,
    text::{counted, some_of},
};

use super::{
    ComparisonVerdict, Results, Series,
    compare::{self, BaselineRules},
    culprits,
    findings::regression,
};
use crate::{RunStatus, manifest::RunDefinition};

impl Results {
    /// Compares each series with the same series of `baseline`. For every event, a higher value is
    /// worse.
    pub fn compare(&mut self, baseline: &Self, rules: BaselineRules) {
        let gone = compare::compare(&mut self.series, &baseline.series, rules);
        self.refuse_changed_workloads(baseline);
        if !rules.allow_incomplete {
            let sides = [(&*self, "this sweep"), (baseline, "the baseline")];
            let refusals = sides.map(|(results, name)| results.unsound_runs(name));
            refusals.into_iter().flatten().for_each(|finding| self.fail(finding));
        }
        let comparisons = self.series.iter().filter_map(|series| series.comparison.as_ref());
        let undecided = comparisons.filter(|comparison| !comparison.is_decided());
        let undecided =
            undecided.filter(|it| it.verdict != ComparisonVerdict::NotComparable).count();
        if undecided + gone > 0 || self.series.is_empty() {
            let all = self.series.len();
            let message = format!(
                "{undecided} of {all} series have no baseline or too few runs, and {gone} are only in the baseline"
            );
            let fix = "compare sweeps of one plan on the same devices, with 5 repeats or more";
            let finding = Finding::new(FindingCode::NotCompared, message, fix);
            // A comparison that could compare nothing must fail, or a CI job would pass without
            // checking anything.
            if undecided == all { self.fail(finding) } else { self.findings.push(finding) }
        }
        for (rank, series) in
            self.series.iter_mut().filter(|series| series.is_regression()).enumerate()
        {
            culprits::explain(series, rank, [&baseline.folder, &self.folder]);
        }
        self.findings.extend(self.series.iter().filter(|s| s.is_regression()).map(regression));
        // A finding that makes the baseline's values doubtful makes the comparison doubtful too.
        let doubts = baseline.findings.iter().filter(|finding| !finding.code.is_run_status());
        self.findings.extend(doubts.map(|finding| Finding {
            message: format!("in the baseline, {}", finding.message),
            ..finding.clone()
        }));
    }

    /// Withdraws the verdicts on workloads that do not do what they did in the baseline.
    fn refuse_changed_workloads(&mut self, baseline: &Self) {
        let mut changes = BTreeSet::new();
        for Series { cell, comparison, .. } in &mut self.series {
            let [old, new] = [&baseline.definitions, &self.definitions].map(|definitions| {
                let is_its = |it: &&RunDefinition| it.defines(cell);
                definitions.iter().find(is_its)
            });
            if let Some(change) = old.zip(new).and_then(|(old, new)| new.change_from(old)) {
                changes.insert(format!("{} cannot be judged, because {change}", cell.workload));
                comparison.iter_mut().for_each(|comparison| comparison.refuse());
            }
        }
        for message in changes {
            let fix = "make a new baseline with this plan, or give the changed workload a new name";
            self.fail(Finding::new(FindingCode::NotComparable, message, fix));
        }
    }

    /// Returns a finding if any run failed, or measured only a part of its command.
    fn unsound_runs(&self, name: &str) -> Option<Finding> {
        let unsound = self.runs.iter().filter_map(|run| {
            let why = match run.status {
                RunStatus::Ok => run.incompleteness()?.to_string(),
                status => status.is_finished().then(|| status.to_string())?,
            };
            Some(format!("{} on {} ({why})", run.key.setting(), run.key.device))
        });
        let unsound: Vec<_> = unsound.collect();
        let count = counted(unsound.len() as u64, "failed or incomplete run");
        let distinct = BTreeSet::from_iter(unsound);
        (!distinct.is_empty()).then(|| {
            let message =
                format!("{name} cannot be judged, because it has {count}: {}", some_of(distinct));
            let fix = "make complete, successful runs, or pass --allow-incomplete to judge these";
            Finding::new(FindingCode::NotComparable, message, fix)
        })
    }
}
