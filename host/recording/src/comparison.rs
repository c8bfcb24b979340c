//! Compares the profiles of two recordings, or of two parts of one recording.

use std::io::{self, Write};

use coretrail_analysis::{
    calls::CallTree,
    diff::{Diff, Gate, Side, common_metric},
    flow::time_base,
    report::Report,
};
use coretrail_export::html;
use coretrail_format::{Failure, Finding, FindingCode};
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};

use crate::{
    analysis::no_stacks,
    decoding::{TraceResults, Wanted, decode},
    recording::Recording,
    sampled,
    selection::Selection,
};

/// One of the two things to compare.
pub struct ComparisonSide<'a> {
    /// The name that is put before each finding about this side.
    pub label: &'a str,
    /// The recording. Both sides may use the same one, with different filters.
    pub recording: &'a Recording,
    /// The CPUs and threads to count.
    pub filter: &'a Filter,
}

/// How to compare two sides. The default compares everything, and judges nothing.
#[derive(Clone, Debug, Default)]
pub struct ComparisonRequest {
    /// The sampled event to compare. The default is the trace if both sides have it, and otherwise
    /// the first event that both have.
    pub event: Option<String>,
    /// What trace is measured in. The default is instructions.
    pub weight: Option<Metric>,
    /// Says that the sides are two kinds of CPU, which may have done different amounts of work. The
    /// default weight is then the best that shows their speed, and functions are ranked by the gain.
    pub compares_cpus: bool,
    /// Counts only the calls of the function with this name, and what ran inside them.
    pub below: Option<String>,
    /// The rules that decide what is a regression.
    pub gate: Gate,
    /// Applies the rules even if a run failed or is incomplete.
    pub allow_incomplete: bool,
}

/// The result of a comparison in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The sides were compared, and there is no rule to judge them by.
    NotJudged,
    /// No rule is broken.
    Passed,
    /// A rule is broken.
    Regression,
    /// The rules cannot be applied, for example because a run failed or is incomplete.
    NotComparable,
    /// One of the sides has no counts.
    Empty,
}

impl Verdict {
    /// Returns the name that reports use. It does not change between releases.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotJudged => "not-judged",
            Self::Passed => "passed",
            Self::Regression => "regression",
            Self::NotComparable => "not-comparable",
            Self::Empty => "empty",
        }
    }
}

/// The answer to a [`ComparisonRequest`].
#[derive(Debug)]
pub struct Comparison {
    /// The change of each function.
    pub diff: Diff,
    /// The findings about each side, and then those about the comparison.
    pub findings: Vec<Finding>,
    /// What the rules say about the change.
    pub verdict: Verdict,
}

impl Comparison {
    /// Writes the comparison as one HTML page. `labels` name the baseline and the other side.
    pub fn write_html(&self, out: &mut impl Write, labels: [&str; 2]) -> io::Result<()> {
        html::write_comparison(out, &self.diff, labels, self.verdict.name(), &self.findings)
    }
}

/// Compares the baseline, which is the first of `sides`, with the second. This fails if they have
/// no metric in common.
pub fn compare(
    sides: [ComparisonSide<'_>; 2],
    request: &ComparisonRequest,
    progress: ProgressFn<'_>,
) -> Result<Comparison, Failure> {
    sides.iter().try_for_each(|side| side.recording.check_filter(side.filter))?;
    let mut findings = Vec::new();
    let mut weight = request.weight;
    // A gate keeps to instructions unless it is told otherwise, because only they are exact.
    if request.compares_cpus
        && weight.is_none()
        && request.event.is_none()
        && !request.gate.has_rules()
    {
        weight = measure_of_speed(sides[0].recording.input(), &mut findings);
    }
    let selection = Selection { event: request.event.clone(), weight, ..Selection::default() };
    let [old, new] = sides.map(|side| DecodedSide::new(side, &selection, request, progress));
    let [mut old, mut new] = [old?, new?];
    let mut diff = Diff::default();
    let mut metrics = None;
    let needs_stacks = request.below.is_some();
    if !old.report.is_empty() && !new.report.is_empty() {
        let reports = [&old, &new].map(|side| (side.input(), &side.report));
        let [before, after] = common_metric(reports, request.event.as_deref())?;
        if let Some(event) = before.event().filter(|_| request.event.is_none()) {
            findings.extend(old.report.events_omitted(old.input(), "the comparison", event));
        }
        let unit = before.name(old.input());
        let in_ticks = |input, metric: Metric| {
            metric.is_traced() && metric.is_time(input) && time_base(input).is_none()
        };
        if in_ticks(old.input(), before) != in_ticks(new.input(), after) {
            let cause =
                "the times of one input are in nanoseconds, and those of the other in ticks";
            return Err(Failure::new(cause, "give the rate of the trace clock with --trace-clock"));
        }
        let sides =
            [old.side(before, needs_stacks, progress), new.side(after, needs_stacks, progress)];
        diff = Diff::of(unit, sides, request.below.as_deref());
        if request.compares_cpus {
            diff.rank_by_gain();
        }
        metrics = Some([before, after]);
    }

    let mut refusals = Vec::new();
    for (index, (side, total)) in [(&old, diff.before), (&new, diff.after)].into_iter().enumerate()
    {
        let metric = metrics.map(|metrics| metrics[index]);
        if let Some(name) = request.below.as_ref().filter(|_| metric.is_some() && total == 0) {
            let code = match request.gate.has_rules() {
                true => FindingCode::NotComparable,
                false => FindingCode::NoMatch,
            };
            let message = format!("{}: nothing ran in a function named {name}", side.given.label);
            let fix = "check the name with `coretrail analyze --tree`, and that the function is \
                       not inlined";
            refusals.push(Finding::new(code, message, fix));
        } else if request.gate.has_rules() && !request.allow_incomplete {
            refusals.extend(side.refusal(metric, needs_stacks));
        }
    }
    let is_empty = diff.before == 0 || diff.after == 0;
    let judgement = match refusals.is_empty() && !is_empty {
        true => request.gate.judge(&diff),
        false => refusals,
    };
    let has = |code| judgement.iter().any(|finding| finding.code == code);
    let verdict = match () {
        () if has(FindingCode::NotComparable) => Verdict::NotComparable,
        () if is_empty => Verdict::Empty,
        () if has(FindingCode::Regression) => Verdict::Regression,
        () if request.gate.has_rules() => Verdict::Passed,
        () => Verdict::NotJudged,
    };
    let findings = [old.labelled_findings(), new.labelled_findings(), findings, judgement].concat();
    Ok(Comparison { diff, findings, verdict })
}

/// Returns the weight that shows how fast a CPU is. Without one, it says how to get it.
fn measure_of_speed(input: &Input, findings: &mut Vec<Finding>) -> Option<Metric> {
    let trace = input.trace.as_ref().filter(|_| input.counts.is_none())?;
    if !trace.has_cycle_counts() {
        let message = "the trace has no cycle counts, so this compares instructions, and does not \
                       show which cluster is faster";
        let fix = match trace.has_timestamps() {
            true => "record with --cycles, or compare with --weight time",
            false => "record with --cycles",
        };
        findings.push(Finding::new(FindingCode::NoCycles, message, fix));
    }
    trace.has_cycle_counts().then_some(Metric::Cycles)
}

struct DecodedSide<'a> {
    given: ComparisonSide<'a>,
    report: Report,
    tree: CallTree,
}

impl<'a> DecodedSide<'a> {
    fn new(
        given: ComparisonSide<'a>,
        selection: &Selection,
        request: &ComparisonRequest,
        progress: ProgressFn<'_>,
    ) -> Result<Self, Failure> {
        let Recording { input, jobs, .. } = given.recording;
        let metric = selection.traced_metric(input)?.unwrap_or_default();
        let wanted = Wanted { metric, tree: true, ..Wanted::default() };
        let TraceResults { mut report, tree, .. } =
            decode(input, given.filter, *jobs, progress, wanted);
        let (tree, about_stacks) = tree.unwrap_or_default();
        if request.below.is_some() {
            report.findings.extend(about_stacks);
        }
        Ok(Self { given, report, tree })
    }

    fn input(&self) -> &'a Input {
        self.given.recording.input()
    }

    fn side(&mut self, metric: Metric, needs_stacks: bool, progress: ProgressFn<'_>) -> Side<'_> {
        if let Metric::Event(event) = metric {
            self.tree = sampled::tree(self.input(), self.given.filter, event, false, progress);
            if needs_stacks && !self.input().samples.has_stacks() {
                self.report.findings.push(no_stacks());
            }
        }
        Side { metric, profile: self.report.profile(metric), tree: &self.tree }
    }

    fn labelled_findings(&self) -> Vec<Finding> {
        let label = |finding: &Finding| Finding {
            message: format!("{}: {}", self.given.label, finding.message),
            ..finding.clone()
        };
        self.report.findings.iter().map(label).collect()
    }

    /// Returns a finding if this side's counts are not those of a whole, successful run. There is
    /// no `metric` if either side is empty.
    fn refusal(&self, metric: Option<Metric>, needs_stacks: bool) -> Option<Finding> {
        let input = self.input();
        let find = |test: &dyn Fn(&FindingCode) -> bool| {
            self.report.findings.iter().map(|finding| &finding.code).find(|code| test(code))
        };
        let exactness = self.report.exactness(input);
        let lacks_stacks = |code: &FindingCode| {
            use FindingCode::{NoStacks, StacksCut, StacksTooDeep, StacksUnordered};
            needs_stacks && matches!(code, NoStacks | StacksCut | StacksTooDeep | StacksUnordered)
        };
        let why = if let Some(code) = find(&FindingCode::is_failed_run) {
            format!("its command failed ({code})")
        } else if input.workload.as_ref().is_some_and(|end| end.stopped_by_agent) {
            "its command was stopped before it had finished".into()
        } else if metric?.is_traced() && !exactness.is_complete() {
            format!("its trace is not complete ({exactness})")
        } else if let Some(code) =
            find(&FindingCode::omits_samples).filter(|_| !metric.is_some_and(Metric::is_traced))
        {
            format!("some of its samples are missing ({code})")
        } else {
            format!("some of its call stacks are not complete ({})", find(&lacks_stacks)?)
        };
        let message = format!("{} cannot be judged, because {why}", self.given.label);
        let fix = "record a complete, successful run, or pass --allow-incomplete to judge this one";
        Some(Finding::new(FindingCode::NotComparable, message, fix))
    }
}
