//! The profiles of an input together with everything that casts doubt on them.

mod completeness;
mod ending;
mod kept;
mod latency;
mod names;
mod summary;
mod unit;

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
use coretrail_jobs::side_by_side;

pub use completeness::{Completeness, Exactness};
pub use ending::{
    BranchSummary, CallSummary, EndingSummary, FrameSummary, LoopSummary, SpotSummary,
    ThreadSummary, TriggerSummary,
};
pub use latency::{
    Bucket, CalleeSummary, LatencySummary, Percentiles, SlowCallSummary, WaitSummary,
};
pub use summary::{
    Cluster, CpuSummary, Decoded, EventSummary, Loss, Origin, SourceSummary, Summary, TraceSummary,
    Window,
};
pub use unit::{Unit, accuracy};

use crate::{
    calls::{StackRequest, Stacks},
    flow::Health,
    profile::{FlowCounts, FlowLists, FlowSums, FunctionSums, Gauge, Profile},
};

/// The profiles of an input, and the findings about them.
pub struct Report {
    /// The profile of the trace. It is empty if the input holds no trace.
    pub traced: Profile,
    /// What became of all the trace, whatever the filter leaves out.
    pub health: Health,
    /// The profile of the samples.
    pub sampled: Profile,
    /// Everything that makes the profiles incomplete or doubtful.
    pub findings: Vec<Finding>,
}

/// Says which results a decode must give in addition to the [`Report`].
#[derive(Clone, Default)]
pub struct Wanted<'r> {
    /// Asks for the counts of blocks and branches.
    pub blocks: bool,
    /// Asks that those include [each block's share](crate::profile::BlockCount::share) of these
    /// readings, which takes longer.
    pub block_gauge: Option<Gauge>,
    /// The lists of those counts that are needed.
    pub lists: FlowLists,
    /// Asks for [`Extras::groups`].
    pub groups: &'r [Filter],
    /// Asks for the results that need call stacks.
    pub stacks: StackRequest<'r>,
}

/// The results that were [`Wanted`]. An input without trace gives none.
#[derive(Default)]
pub struct Extras<'a> {
    /// The counts of blocks and branches.
    pub blocks: Option<FlowCounts>,
    /// The counts of blocks for each of the filters that were asked for.
    pub groups: Vec<FlowCounts>,
    /// The results that need call stacks.
    pub stacks: Stacks<'a>,
}

/// Counts the blocks of each of the filters in `groups`, and makes the `stacks` of the threads that
/// pass `filter`, in one decode. This is for results that can be asked for only after a report.
pub fn follow_up<'a>(
    input: &'a Input,
    filter: &'a Filter,
    (groups, gauge): (&[Filter], Gauge),
    stacks: StackRequest<'_>,
    jobs: usize,
    progress: ProgressFn<'_>,
) -> (Stacks<'a>, Vec<FlowCounts>) {
    if groups.is_empty() && stacks.is_empty() {
        return Default::default();
    }
    let sums = sums_of_groups(input, groups, Some(gauge));
    let counters = &|| sums.iter().map(FlowSums::counter).collect();
    let sum_up = |_| sums.iter().map(FlowSums::finish).collect();
    Stacks::beside(input, filter, stacks, jobs, progress, counters, sum_up)
}

fn sums_of_groups<'a>(
    input: &'a Input,
    groups: &'a [Filter],
    gauge: Option<Gauge>,
) -> Vec<FlowSums<'a>> {
    groups.iter().map(|group| FlowSums::new(input, group, FlowLists::Blocks, gauge)).collect()
}

impl Report {
    /// Makes the profiles of the threads that pass `filter`, on up to `jobs` threads.
    pub fn of(input: &Input, filter: &Filter, jobs: usize, progress: ProgressFn<'_>) -> Self {
        Self::with(input, filter, jobs, progress, Wanted::default()).0
    }

    /// Does the same as [`Self::of`], and makes the `wanted` results in the same decode.
    pub fn with<'a>(
        input: &'a Input,
        filter: &'a Filter,
        jobs: usize,
        progress: ProgressFn<'_>,
        wanted: Wanted<'_>,
    ) -> (Self, Extras<'a>) {
        let Wanted { blocks, block_gauge, lists, groups, stacks } =
            if input.trace.is_some() { wanted } else { Wanted::default() };
        let functions = FunctionSums::new(input);
        let blocks = blocks.then(|| FlowSums::new(input, filter, lists, block_gauge));
        let groups = sums_of_groups(input, groups, block_gauge);
        let flows = || blocks.iter().chain(&groups);
        let counters = &|| flows().map(FlowSums::counter).chain([functions.counter()]).collect();
        // Any stacks take half of the jobs meanwhile.
        let free_jobs = if stacks.is_empty() { jobs } else { jobs.div_ceil(2) };
        let free_jobs = if blocks.is_some() { free_jobs } else { 1 };
        let sum_up = |mut health| {
            let flows = || {
                let groups = groups.iter().map(FlowSums::finish).collect();
                (blocks.as_ref().map(FlowSums::finish), groups)
            };
            let (flows, traced) = side_by_side(free_jobs, flows, || functions.finish(&mut health));
            (traced, health, flows)
        };
        let (stacks, (traced, health, (blocks, groups))) =
            Stacks::beside(input, filter, stacks, jobs, progress, counters, sum_up);
        let extras = Extras { blocks, groups, stacks };
        (Self::complete(input, filter, (traced, health), progress), extras)
    }

    fn complete(
        input: &Input,
        filter: &Filter,
        (traced, health): (Profile, Health),
        progress: ProgressFn<'_>,
    ) -> Self {
        let sampled = Profile::of_samples(input, progress);
        let mut findings = findings(input, &health);
        findings.extend(sampled.stack_faults.findings(&input.images, input.samples.count()));
        findings.extend(samples_without_code(input, &sampled));
        findings.extend(names::symbols_missing(input, [&traced, &sampled]));
        findings.extend(names::inlining_unknown(input, [&traced, &sampled]));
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

    /// Returns the profile of the trace and that of the samples.
    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        [&self.traced, &self.sampled].into_iter()
    }

    /// Returns the profile of the trace if it has counts, and otherwise that of the samples.
    pub fn best(&self) -> &Profile {
        if self.traced.rows.is_empty() { &self.sampled } else { &self.traced }
    }

    /// Returns the profile that has the rows of `metric`.
    pub fn profile(&self, metric: Metric) -> &Profile {
        if metric.is_traced() { &self.traced } else { &self.sampled }
    }

    /// Returns whether nothing was counted.
    pub fn is_empty(&self) -> bool {
        self.best().rows.is_empty()
    }

    /// Returns a finding if `result` shows only one of several events, although the user chose none.
    pub fn events_omitted(&self, input: &Input, result: &str, shown: EventId) -> Option<Finding> {
        // The wall time is made from all the other events of a recording of waiting time.
        if input.samples.preferred == Some(shown) {
            return None;
        }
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

/// Returns the findings of the recorder, of reading, of decoding and of the search for images.
pub fn findings(input: &Input, health: &Health) -> Vec<Finding> {
    [input.findings.clone(), health.findings(input), input.images.findings()].concat()
}

/// Returns the finding for filters that left nothing. It says what there is to choose from.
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
        if row.metric.event().is_some_and(|event| input.samples.is_derived(event)) {
            continue;
        }
        let image = function.image.map(|id| input.images.get(id));
        if function.kind.is_none() && image.is_none_or(|image| image.code().is_none()) {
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

/// Returns the finding for a command that needs trace, when the input has none. `instead` names
/// what does work on such an input.
pub fn no_trace(input: &Input, instead: &str) -> Finding {
    let samples = counted(input.samples.count(), "sample");
    let message =
        format!("this result needs instruction trace, but the input holds none (it has {samples})");
    Finding::new(FindingCode::NoTrace, message, format!("record with --etm, or use {instead}"))
}
