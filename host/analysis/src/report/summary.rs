//! The health of an input by source, CPU and cluster. These structs are also the JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use coretrail_decode::GapReason;
use coretrail_format::{records::LossReason, text::Nanoseconds};
use coretrail_input::{
    Input,
    model::{EventId, EventTotal, SampledEvent, Samples, TraceSource},
};
use serde::Serialize;

use super::{Exactness, Report};
use crate::flow::SourceHealth;

/// What an input holds, as the first part of a report shows it.
#[derive(Debug, Serialize)]
pub struct Summary<'a> {
    pub input: Origin<'a>,
    pub trace: Option<TraceSummary<'a>>,
    /// The part of the recording that the profile counts, if that is not all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    /// The number of samples of all events.
    pub samples: u64,
    pub events: Vec<EventSummary<'a>>,
    pub cpus: Vec<CpuSummary<'a>>,
    pub clusters: Vec<Cluster<'a>>,
}

/// Some time, in nanoseconds since the start of the recording.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Window {
    pub from: u64,
    pub to: u64,
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the time from {} to {}", Nanoseconds(self.from), Nanoseconds(self.to))
    }
}

/// Where an input came from.
#[derive(Debug, Serialize)]
pub struct Origin<'a> {
    pub kind: &'static str,
    pub device: Option<&'a str>,
    pub kernel: Option<&'a str>,
    pub command: &'a [String],
    /// The number of recordings that were added up, which is 1 unless the input is a sum.
    pub recordings: u64,
}

/// How much trace was decoded.
#[derive(Debug, Serialize)]
pub struct Decoded {
    pub bytes: u64,
    pub packets: u64,
    pub instructions: u64,
    pub assumed_instructions: u64,
    pub gaps: u64,
}

impl From<&SourceHealth> for Decoded {
    fn from(health: &SourceHealth) -> Self {
        let SourceHealth { bytes, packets, instructions, assumed_instructions, .. } = *health;
        Self { bytes, packets, instructions, assumed_instructions, gaps: health.gap_count() }
    }
}

/// The whole trace of an input.
#[derive(Debug, Serialize)]
pub struct TraceSummary<'a> {
    /// Here `bytes` includes the formatter's framing.
    #[serde(flatten)]
    pub decoded: Decoded,
    #[serde(flatten)]
    pub exactness: Exactness,
    pub unknown_path_instructions: u64,
    pub gaps_by_reason: BTreeMap<&'a str, u64>,
    pub sources: Vec<SourceSummary<'a>>,
}

/// The trace of one trace unit.
#[derive(Debug, Serialize)]
pub struct SourceSummary<'a> {
    pub name: &'a str,
    pub cpu: Option<u32>,
    pub sink: Option<&'a str>,
    pub protocol: String,
    #[serde(flatten)]
    pub decoded: Decoded,
}

/// The samples of one event.
#[derive(Debug, Serialize)]
pub struct EventSummary<'a> {
    pub name: &'a str,
    pub samples: u64,
    /// The sum of the samples' periods.
    pub period: u64,
    pub lost: u64,
    pub throttled: u64,
    /// Whether the event is made from the samples of others, as `off-cpu` and `wall` are.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub derived: bool,
}

/// The trace and the samples of one CPU.
#[derive(Debug, Serialize)]
pub struct CpuSummary<'a> {
    pub cpu: u32,
    pub cluster: Option<&'a str>,
    pub core: Option<&'a str>,
    pub sink: Option<&'a str>,
    #[serde(flatten)]
    pub decoded: Decoded,
    pub samples: u64,
    pub losses: Vec<Loss>,
}

/// The losses of trace that had one reason. A loss in a shared sink is listed under each CPU that
/// it may have affected.
#[derive(Debug, Serialize)]
pub struct Loss {
    pub reason: &'static str,
    pub times: u64,
    pub bytes: Option<u64>,
    pub nanoseconds: Option<u64>,
}

/// The sums over the CPUs of one cluster.
#[derive(Debug, Serialize)]
pub struct Cluster<'a> {
    pub name: &'a str,
    pub cpus: Vec<u32>,
    #[serde(flatten)]
    pub decoded: Decoded,
    pub samples: u64,
}

fn known(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

impl<'a> Summary<'a> {
    /// Summarizes the whole input, including what the report's filter left out.
    pub fn of(input: &'a Input, report: &Report) -> Self {
        let sources = input.trace.iter().flat_map(|trace| &trace.sources);
        let sources: Vec<(&TraceSource, &SourceHealth)> =
            sources.zip(&report.health.sources).collect();
        let health_of = |cpus: &[u32]| {
            let mut sum = SourceHealth::default();
            let theirs = sources
                .iter()
                .filter(|(source, _)| source.cpu.is_some_and(|cpu| cpus.contains(&cpu)));
            theirs.for_each(|(_, health)| sum.merge(health));
            sum
        };
        let sampled_cpus = &input.samples.summary.by_cpu;
        let samples_on = |cpus: &[u32]| cpus.iter().filter_map(|cpu| sampled_cpus.get(cpu)).sum();

        let mut numbers: BTreeSet<u32> = input.device.cpus.iter().map(|cpu| cpu.cpu).collect();
        numbers.extend(sources.iter().filter_map(|(source, _)| source.cpu));
        numbers.extend(sampled_cpus.keys());
        let mut members: Vec<(&str, Vec<u32>)> = Vec::new();
        let mut cpus = Vec::new();
        for cpu in numbers {
            let cluster = input.cluster_of(Some(cpu));
            let health = health_of(&[cpu]);
            match members.iter_mut().find(|(name, _)| Some(*name) == cluster) {
                Some((_, cpus)) => cpus.push(cpu),
                None => members.extend(cluster.map(|name| (name, vec![cpu]))),
            }
            let own = sources.iter().filter(|(source, _)| source.cpu == Some(cpu));
            cpus.push(CpuSummary {
                cpu,
                cluster,
                core: input.cpu(cpu).and_then(|cpu| known(&cpu.core)),
                sink: own
                    .rev()
                    .max_by_key(|(_, health)| health.bytes)
                    .and_then(|(s, _)| s.sink.as_deref()),
                decoded: (&health).into(),
                samples: samples_on(&[cpu]),
                losses: losses(input, cpu, &health),
            });
        }
        let cluster = |(name, cpus): (&'a str, Vec<u32>)| Cluster {
            name,
            decoded: (&health_of(&cpus)).into(),
            samples: samples_on(&cpus),
            cpus,
        };
        Self {
            input: Origin {
                kind: input.kind.name(),
                device: known(&input.device.model),
                kernel: known(&input.device.kernel),
                command: &input.session.command,
                recordings: input.counts.as_ref().map_or(1, |counts| counts.inputs),
            },
            trace: TraceSummary::of_sum(input, report).or_else(|| {
                let bytes = input.trace.as_ref()?.bytes();
                Some(TraceSummary::new(
                    bytes,
                    &report.health.total(),
                    report.exactness(input),
                    &sources,
                ))
            }),
            window: input.window.as_ref().map(|_| {
                let span = input.span();
                let counted = input.clipped(span.clone());
                Window { from: counted.start - span.start, to: counted.end - span.start }
            }),
            samples: input.samples.count(),
            events: events(&input.samples),
            cpus,
            clusters: members.into_iter().map(cluster).collect(),
        }
    }
}

impl<'a> TraceSummary<'a> {
    /// Returns `None` unless the input is a sum that has trace.
    fn of_sum(input: &'a Input, report: &Report) -> Option<Self> {
        let trace = input.counts.as_ref()?.trace.as_ref()?;
        let blocks = trace.flow.blocks.iter();
        let decoded = Decoded {
            bytes: trace.bytes,
            packets: trace.packets,
            instructions: blocks
                .map(|((_, block), runs)| (runs[0] + runs[1]) * u64::from(block.instructions))
                .sum(),
            assumed_instructions: trace.assumed_instructions,
            gaps: trace.gaps.values().fold(0, |sum, &gaps| gaps.saturating_add(sum)),
        };
        Some(Self {
            decoded,
            exactness: report.exactness(input),
            unknown_path_instructions: trace.unknown_path_instructions,
            gaps_by_reason: trace.gaps.iter().map(|(why, &gaps)| (why.as_str(), gaps)).collect(),
            sources: Vec::new(),
        })
    }

    fn new(
        bytes: u64,
        total: &SourceHealth,
        exactness: Exactness,
        sources: &[(&'a TraceSource, &SourceHealth)],
    ) -> Self {
        let source = |&(source, health): &(&'a TraceSource, &SourceHealth)| SourceSummary {
            name: &source.name,
            cpu: source.cpu,
            sink: source.sink.as_deref(),
            protocol: source.config.to_string(),
            decoded: health.into(),
        };
        Self {
            decoded: Decoded { bytes, ..total.into() },
            exactness,
            unknown_path_instructions: total.unknown_path_instructions,
            gaps_by_reason: total
                .gaps
                .iter()
                .map(|(reason, tally)| (reason.name(), tally.count))
                .collect(),
            sources: sources.iter().map(source).collect(),
        }
    }
}

fn events(samples: &Samples) -> Vec<EventSummary<'_>> {
    let summarize = |id: EventId| {
        let &SampledEvent { ref name, lost, throttled, .. } = samples.event(id);
        let derived = samples.is_derived(id);
        let EventTotal { samples, period } = samples.summary.of(id.0 as usize);
        EventSummary { name, samples, period, lost, throttled, derived }
    };
    samples.event_ids().map(summarize).collect()
}

fn losses(input: &Input, cpu: u32, health: &SourceHealth) -> Vec<Loss> {
    let blank = |reason: LossReason| Loss {
        reason: reason.name(),
        times: 0,
        bytes: None,
        nanoseconds: None,
    };
    let add = |sum: &mut Option<u64>, more: Option<u64>| {
        *sum = more.map(|more| more.saturating_add(sum.unwrap_or(0))).or(*sum);
    };
    let mut sums = BTreeMap::new();
    for loss in
        input.trace.iter().flat_map(|trace| &trace.losses).filter(|loss| loss.cpus.contains(&cpu))
    {
        let sum = sums.entry(loss.reason).or_insert_with(|| blank(loss.reason));
        sum.times += 1;
        add(&mut sum.bytes, loss.bytes);
        add(&mut sum.nanoseconds, loss.nanoseconds);
    }
    if let Some(overflows) = health.gaps.get(&GapReason::Overflow) {
        sums.insert(
            LossReason::OVERFLOW,
            Loss { times: overflows.count, ..blank(LossReason::OVERFLOW) },
        );
    }
    sums.into_values().collect()
}
