//! The findings that say why the results from a perf.data file are incomplete.

use std::collections::BTreeMap;

use coretrail_code::tasks::Tasks;
use coretrail_format::{
    Finding, FindingCode,
    text::{Count, counted, some_of},
};

use super::{
    batches::SampleScan,
    events::{EventAttr, Events, field::PERIOD},
    header::FileHeader,
    stream::StreamError,
};
use crate::model::{Samples, Trace};

pub(super) const AGAIN: &str = "copy the file again from where it was recorded, or record again";

pub(super) fn of_damage(
    header: &FileHeader,
    stop: Option<StreamError>,
    malformed: u64,
    len: usize,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let lacks = "its build IDs, event names and symbols come last, and may be missing";
    if header.unfinished {
        let message =
            format!("the recorder did not finish the file, so its records were recovered; {lacks}");
        let fix = "pass the binaries with --symfs; stop perf with SIGINT or SIGTERM, not SIGKILL";
        findings.push(Finding::new(FindingCode::CaptureTruncated, message, fix));
    } else if header.cut || stop == Some(StreamError::Cut) {
        let message = format!("the file is cut short after {} bytes; {lacks}", Count(len as u64));
        findings.push(Finding::new(FindingCode::CaptureTruncated, message, AGAIN));
    }
    let mut faults = Vec::new();
    match stop {
        Some(StreamError::Damage(at)) if at == header.records.len() => {
            faults.push("its compressed records end too early".into())
        }
        Some(StreamError::Damage(at)) if !header.unfinished => {
            faults.push(format!(
                "there is no record at byte {}, so the rest was not read",
                Count((header.records_at + at) as u64)
            ));
        }
        _ => {}
    }
    if malformed > 0 {
        faults.push(format!("{} had to be skipped", counted(malformed, "malformed record")));
    }
    if !faults.is_empty() {
        findings.push(Finding::new(
            FindingCode::CaptureDamaged,
            format!("the file is damaged: {}", faults.join("; ")),
            AGAIN,
        ));
    }
    findings
}

/// Reports lost side-band records, samples without a period, and samples in virtual machines.
pub(super) fn of_other_records(
    samples: &SampleScan,
    events: &Events,
    trace_pmu: Option<u32>,
) -> Vec<Finding> {
    let is_sideband = |attr: usize| {
        events.attrs.get(attr).is_some_and(|attr| attr.is_dummy() || Some(attr.pmu) == trace_pmu)
    };
    let lost = samples.missed.iter().filter(|&(&attr, _)| is_sideband(attr));
    let lost = lost.fold(0_u64, |sum, (_, missed)| sum.saturating_add(missed.records));
    let mut findings = Vec::new();
    if lost > 0 {
        let message = format!(
            "the kernel dropped {}, so some code may be missing or attributed to the wrong thread",
            counted(lost, "record")
        );
        findings.push(Finding::new(
            FindingCode::SidebandLost,
            message,
            "record with a larger ring (perf's -m)",
        ));
    }
    let unweighted = events.attrs.iter().filter(|it| it.rate_is_frequency() && !it.has(PERIOD));
    for attr in unweighted.filter(|attr| !attr.is_dummy() && Some(attr.pmu) != trace_pmu) {
        let message = format!(
            "the samples of {} have no period, so each has weight 1, and their sum is not a count of the event",
            attr.name()
        );
        findings.push(Finding::new(
            FindingCode::PeriodUnknown,
            message,
            "record without --no-period",
        ));
    }
    findings.extend(
        events.attrs.iter().any(EventAttr::has_filtered_branches).then(Finding::branches_filtered),
    );
    if samples.reader.in_guests > 0 {
        let message = format!(
            "{} fell in virtual machines, and are reported at address 0",
            counted(samples.reader.in_guests, "sample")
        );
        findings.push(Finding::new(FindingCode::GuestSamples, message, "record inside the guest"));
    }
    findings
}

/// Reports code or threads that the recorder left untraced, which the trace itself does not show.
pub(super) fn of_selection(
    command_line: &[String],
    trace: &Trace,
    tasks: &Tasks,
) -> Option<Finding> {
    address_filter(command_line).map(Finding::filtered).or_else(|| untraced(trace, tasks))
}

/// Returns the value of perf's `--filter` or simpleperf's `--addr-filter`.
fn address_filter(command_line: &[String]) -> Option<&str> {
    let own = command_line.split(|word| word == "--").next()?;
    let mut values = own.iter().enumerate().filter_map(|(at, word)| {
        let rest = word.strip_prefix("--filter").or(word.strip_prefix("--addr-filter"))?;
        if rest.is_empty() { Some(own.get(at + 1)?.as_str()) } else { rest.strip_prefix('=') }
    });
    // The same flag also sets filters on tracepoints, which have a different syntax.
    values.find(|value| ["filter ", "start ", "stop "].iter().any(|verb| value.starts_with(verb)))
}

/// Reports the threads that a `--per-thread` recording missed. That mode does not follow new
/// threads, and it loses a thread that moves to a CPU which is not connected to its sink.
fn untraced(trace: &Trace, tasks: &Tasks) -> Option<Finding> {
    let mut latest = BTreeMap::new();
    for chunk in trace.buffers.iter().flat_map(|buffer| &buffer.chunks) {
        let time = latest.entry(chunk.tid?).or_insert(0);
        *time = chunk.time?.max(*time);
    }
    let threads = tasks.threads().map(|(_, thread)| thread);
    let missed = threads.filter(|thread| match latest.get(&thread.tid) {
        Some(&time) => thread.by_exec && thread.since > time,
        None => thread.since > 0 && !latest.is_empty(),
    });
    let names: Vec<_> = missed.map(|thread| format!("{} ({})", thread.tid, thread.name)).collect();
    (!names.is_empty()).then(|| {
        let message = format!("these threads ran, and have no trace: {}", some_of(names));
        let fix = "record without --per-thread, into a sink that every CPU reaches";
        Finding::new(FindingCode::ThreadsUntraced, message, fix)
    })
}

pub(super) fn of_samples(samples: &Samples) -> Vec<Finding> {
    let mut findings = Vec::new();
    for event in &samples.events {
        if event.lost > 0 {
            let message =
                format!("{} lost {} to a full ring", event.name, counted(event.lost, "sample"));
            let fix = "sample less often (-F, -c), or record with a larger ring (-m)";
            findings.push(Finding::new(FindingCode::SamplesLost, message, fix));
        }
        if event.throttled > 0 {
            let times = counted(event.throttled, "time");
            let message = format!("the kernel paused {} {times} for firing too fast", event.name);
            let fix = "sample less often (-F, -c), or raise kernel.perf_event_max_sample_rate";
            findings.push(Finding::new(FindingCode::SamplesThrottled, message, fix));
        }
    }
    findings
}
