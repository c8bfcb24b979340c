//! The profiles of an input together with everything that casts doubt on them.

mod completeness;
mod kept;
mod names;
mod summary;

use std::collections::{BTreeMap, BTreeSet};

use coretrail_code::images::Image;
use coretrail_format::{
    Finding, FindingCode,
    text::{counted, some_of},
};
use coretrail_input::{
    Input,
    model::{EventId, Filter, Metric, Scope},
    progress::ProgressFn,
};

pub use completeness::{Completeness, Exactness};
pub use summary::{
    Cluster, CpuSummary, Decoded, EventSummary, Loss, Origin, SourceSummary, Summary, TraceSummary,
};

use crate::{
    flow::{Collector, Health, collect},
    profile::Profile,
};

pub struct Report {
    /// Empty if the input holds no trace.
    pub traced: Profile,
    pub health: Health,
    pub sampled: Profile,
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn of(input: &Input, filter: &Filter, jobs: usize, progress: ProgressFn<'_>) -> Self {
        let traced = Profile::of_trace(input, &Filter::default(), jobs, progress);
        Self::complete(input, filter, traced, progress)
    }

    /// Like [`Self::of`], with the result of `collector` from the same decode, which is then on
    /// one thread. There is no result for an input without trace.
    pub fn with<C: Collector>(
        input: &Input,
        filter: &Filter,
        jobs: usize,
        progress: ProgressFn<'_>,
        collector: Option<C>,
    ) -> (Self, Option<C::Output>) {
        let Some(collector) = collector.filter(|_| input.trace.is_some()) else {
            return (Self::of(input, filter, jobs, progress), None);
        };
        let (traced, result) = collect(input, progress, (Profile::collector(input), collector));
        (Self::complete(input, filter, traced, progress), Some(result))
    }

    fn complete(
        input: &Input,
        filter: &Filter,
        (traced, health): (Profile, Health),
        progress: ProgressFn<'_>,
    ) -> Self {
        let sampled = Profile::of_samples(input, &Filter::default(), progress);
        let mut findings = findings(input, &health);
        findings.extend(sampled.stack_faults.findings(&input.images, input.samples.count()));
        findings.extend(samples_without_code(input, &sampled));
        findings.extend(names::symbols_missing(input, [&traced, &sampled]));
        if input.trace.is_some() && traced.rows.is_empty() {
            findings.push(health.why_empty(input));
        }
        let expects_samples = input.trace.is_none() || !input.samples.events.is_empty();
        if expects_samples
            && sampled.rows.is_empty()
            && !findings.iter().any(|f| f.code == FindingCode::NoSamples)
        {
            findings.push(no_samples(input));
        }

        let mut report = Self { traced, health, sampled, findings };
        let rows = || report.profiles().flat_map(|profile| &profile.rows);
        if !report.is_empty() && !rows().any(|row| filter.admits(input, row.scope)) {
            let scopes: BTreeSet<Scope> = rows().map(|row| row.scope).collect();
            report.findings.push(no_match(&filter.alternatives(input, &Vec::from_iter(scopes))));
        }
        for profile in [&mut report.traced, &mut report.sampled] {
            profile.rows.retain(|row| filter.admits(input, row.scope));
        }
        report
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        [&self.traced, &self.sampled].into_iter()
    }

    /// The exact profile if there is one, and otherwise that of the samples.
    pub fn best(&self) -> &Profile {
        if self.traced.rows.is_empty() { &self.sampled } else { &self.traced }
    }

    /// The profile that has the rows of `metric`.
    pub fn profile(&self, metric: Metric) -> &Profile {
        match metric {
            Metric::Instructions => &self.traced,
            Metric::Event(_) => &self.sampled,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.best().rows.is_empty()
    }

    /// For a result that is of the `shown` event alone, though the user chose none.
    pub fn events_omitted(&self, input: &Input, result: &str, shown: EventId) -> Option<Finding> {
        let sampled: BTreeSet<EventId> =
            self.sampled.rows.iter().filter_map(|row| row.metric.event()).collect();
        let name = |event: EventId| input.samples.event(event).name.clone();
        let others: Vec<_> =
            sampled.into_iter().filter(|&event| event != shown).map(name).collect();
        (!others.is_empty()).then(|| {
            let (shown, others) = (name(shown), some_of(others));
            let message =
                format!("{result} shows only {shown}, but the input also has samples of {others}");
            Finding::new(FindingCode::EventsOmitted, message, "choose an event with -e")
        })
    }
}

/// The findings of the recorder, of reading, of decoding and of looking for images.
pub fn findings(input: &Input, health: &Health) -> Vec<Finding> {
    [input.findings.clone(), health.findings(input), input.images.findings()].concat()
}

/// Says what there is to choose from, to a user whose filters left nothing.
pub fn no_match(alternatives: &[String]) -> Finding {
    let message = format!("nothing passes the filters; the input has {}", alternatives.join("; "));
    Finding::new(FindingCode::NoMatch, message, "choose one of those, or remove a filter")
}

fn no_samples(input: &Input) -> Finding {
    let message = match &input.samples.events[..] {
        [] => "the input holds neither trace nor samples".into(),
        events => {
            let names = some_of(events.iter().map(|event| event.name.clone()));
            format!(
                "the input holds no sample of {names}, and does not record how often the events occurred"
            )
        }
    };
    Finding::new(
        FindingCode::NoSamples,
        message,
        "record for longer, or with a shorter period (-c)",
    )
}

fn samples_without_code(input: &Input, sampled: &Profile) -> Option<Finding> {
    let mut missing = BTreeMap::new();
    for row in sampled.rows.iter().filter(|row| row.counts.samples > 0) {
        let function = &sampled.functions[row.function];
        let image = function.image.map(|id| input.images.get(id));
        if function.symbol.is_none() && image.is_none_or(|image| image.code().is_none()) {
            let name =
                image.map_or_else(|| format!("{} addresses", function.image_path), Image::describe);
            *missing.entry(name).or_insert(0) += row.counts.samples;
        }
    }
    let mut missing: Vec<(String, u64)> = missing.into_iter().collect();
    missing.sort_by_key(|&(_, samples)| std::cmp::Reverse(samples));
    let list: Vec<_> =
        missing.iter().map(|(name, n)| format!("{name} ({})", counted(*n, "sample"))).collect();
    (!list.is_empty()).then(|| {
        let message = format!("samples fall in code that was not found: {}", list.join(", "));
        Finding::new(FindingCode::ImageMissing, message, input.kind.remedy_for_missing_code())
    })
}

/// For a command that needs trace, given an input without any. `instead` is what does work on it.
pub fn no_trace(input: &Input, instead: &str) -> Finding {
    let samples = counted(input.samples.count(), "sample");
    let message =
        format!("this result needs instruction trace, but the input holds none (it has {samples})");
    Finding::new(FindingCode::NoTrace, message, format!("record with --etm, or use {instead}"))
}
