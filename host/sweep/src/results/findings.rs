//! Summarizes what went wrong in a sweep as findings.

use std::collections::BTreeMap;

use coretrail_format::{
    Finding, FindingCode,
    text::{Count, counted},
};

use super::Series;
use crate::{RunStatus, SweepRun};

pub(super) fn regression(series: &Series) -> Finding {
    let Series { cell, event, median, comparison, .. } = series;
    let before = comparison.as_ref().and_then(|found| found.baseline_median).unwrap_or_default();
    let setting = cell.setting();
    let device = &cell.device;
    let [before, median] = [before, *median].map(|value| Count(value.round() as u64));
    let message = format!("{event} of {setting} on {device} rose from {before} to {median}");
    let functions = comparison.iter().flat_map(|found| &found.functions);
    let functions: Vec<_> =
        functions.map(|it| format!("{} (+{})", it.name, Count(it.delta as u64))).collect();
    if functions.is_empty() {
        let fix = "record both builds, and compare them with `coretrail diff`";
        return Finding::new(FindingCode::Regression, message, fix);
    }
    Finding::new(
        FindingCode::Regression,
        format!("{message}, most of all in {}", functions.join(", ")),
        "compare the captures that results.csv names with `coretrail diff`",
    )
}

/// Returns one finding for each way in which runs failed on a device, and one for each kind of
/// finding that its `ok` runs have.
pub(super) fn findings_of(runs: &[SweepRun]) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, (u64, &str, &str)>::new();
    for run in runs {
        let mut add = |code: FindingCode, subject, message, fix| {
            // The findings of `ok` runs are grouped without their messages, which contain each
            // run's own figures.
            let reason = if run.status == RunStatus::Ok { "" } else { message };
            groups
                .entry((&run.key.device, code, subject, reason))
                .or_insert((0, message, fix))
                .0 += 1;
        };
        let workload = run.key.workload.as_str();
        match (run.status, run.status.finding_code()) {
            (_, None) => {
                for finding in &run.findings {
                    add(finding.code.clone(), workload, &finding.message, &finding.fix);
                }
            }
            (RunStatus::NotRun, Some(code)) => add(code, "", "not made yet", "run the sweep again"),
            (RunStatus::Unreachable, Some(code)) => add(code, "", &run.reason, &run.fix),
            (_, Some(code)) => add(code, workload, &run.reason, &run.fix),
        }
    }
    let finding =
        |((device, code, workload, _), (count, message, fix)): ((_, FindingCode, &str, _), _)| {
            let of = if workload.is_empty() { "" } else { " of " };
            let message = format!("{}{of}{workload} on {device}: {message}", counted(count, "run"));
            Finding::new(code, message, fix)
        };
    groups.into_iter().map(finding).collect()
}
