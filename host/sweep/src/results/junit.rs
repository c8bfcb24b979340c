//! Writes the results as JUnit XML, with a suite for each device and a case for each run and each
//! comparison.

use std::fmt::Write;

use coretrail_format::Finding;

use super::{Markup, Results, findings::regression};
use crate::RunStatus;

#[derive(Default)]
struct Suite {
    cases: String,
    tests: usize,
    failures: usize,
    errors: usize,
    skipped: usize,
}

/// How a case ended, and why.
enum CaseResult<'a> {
    Passed,
    Failure(&'a str, &'a str),
    Error(&'a str, &'a str),
    Skipped(&'a str),
}

impl Suite {
    fn add(&mut self, device: &str, name: &str, nanoseconds: u64, result: CaseResult<'_>) {
        let problem =
            |tag, kind, message| format!(r#"<{tag} type="{kind}" message="{}"/>"#, Markup(message));
        let (count, body) = match result {
            CaseResult::Passed => (&mut 0, String::new()),
            CaseResult::Failure(kind, why) => (&mut self.failures, problem("failure", kind, why)),
            CaseResult::Error(kind, why) => (&mut self.errors, problem("error", kind, why)),
            CaseResult::Skipped(why) => {
                (&mut self.skipped, format!(r#"<skipped message="{why}"/>"#))
            }
        };
        *count += 1;
        self.tests += 1;
        let device = Markup(device);
        let name = Markup(name);
        let seconds = nanoseconds as f64 / 1e9;
        let _ = writeln!(
            self.cases,
            r#"    <testcase classname="{device}" name="{name}" time="{seconds:.3}">{body}</testcase>"#
        );
    }

    fn write(self, name: &str, xml: &mut String) {
        let Self { cases, tests, failures, errors, skipped } = self;
        let name = Markup(name);
        let _ = writeln!(
            xml,
            r#"  <testsuite name="{name}" tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}">"#
        );
        let _ = writeln!(xml, "{cases}  </testsuite>");
    }
}

pub fn document(results: &Results) -> String {
    let mut xml = String::from(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"coretrail sweep\">\n",
    );
    for runs in results.runs.chunk_by(|a, b| a.key.device == b.key.device) {
        let device = &runs[0].key.device;
        let mut suite = Suite::default();
        for run in runs {
            let result = match run.status {
                RunStatus::Ok => CaseResult::Passed,
                RunStatus::NotRun => CaseResult::Skipped("not run"),
                status if status.is_finished() => CaseResult::Failure(status.name(), &run.reason),
                status => CaseResult::Error(status.name(), &run.reason),
            };
            let name = format!("{} #{}", run.key.setting(), run.key.repeat);
            suite.add(device, &name, run.elapsed_ns.unwrap_or(0), result);
        }
        for series in results.series.iter().filter(|series| series.cell.device == *device) {
            let Some(comparison) = &series.comparison else { continue };
            let message = regression(series).message;
            let result = match comparison.is_decided() {
                true if series.is_regression() => CaseResult::Failure("regression", &message),
                true => CaseResult::Passed,
                false => CaseResult::Skipped(comparison.verdict.name()),
            };
            let name = format!("{} {} against the baseline", series.cell.setting(), series.event);
            suite.add(device, &name, 0, result);
        }
        suite.write(device, &mut xml);
    }
    if !results.failures.is_empty() {
        let mut suite = Suite::default();
        for Finding { code, message, .. } in &results.failures {
            suite.add("sweep", code.as_str(), 0, CaseResult::Error(code.as_str(), message));
        }
        suite.write("sweep", &mut xml);
    }
    xml + "</testsuites>\n"
}
