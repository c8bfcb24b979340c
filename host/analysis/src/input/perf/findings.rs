//! What makes the reading of a perf.data file incomplete.

use coretrail_shared::{
    Finding,
    text::{Count, counted},
};

use super::{batches::Survey, events::Events, header::Header, stream::Stop};
use crate::model::Samples;

pub(super) const AGAIN: &str = "copy the file again from where it was recorded, or record again";

pub(super) fn of_damage(
    header: &Header,
    stop: Option<Stop>,
    malformed: u64,
    len: usize,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let lacks = "its build IDs, event names and symbols come last, and may be missing";
    if header.unfinished {
        let message =
            format!("the recorder did not finish the file, so its records were recovered; {lacks}");
        let fix = "pass the binaries with --symfs; stop perf with SIGINT or SIGTERM, not SIGKILL";
        findings.push(Finding::new("capture-truncated", message, fix));
    } else if header.cut || stop == Some(Stop::Cut) {
        let message = format!("the file is cut short after {} bytes; {lacks}", Count(len as u64));
        findings.push(Finding::new("capture-truncated", message, AGAIN));
    }
    let mut faults = Vec::new();
    match stop {
        Some(Stop::Damage(at)) if at == header.records.len() => {
            faults.push("its compressed records break off".into())
        }
        Some(Stop::Damage(at)) if !header.unfinished => {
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
            "capture-damaged",
            format!("the file is damaged: {}", faults.join("; ")),
            AGAIN,
        ));
    }
    findings
}

/// What was missed that no sampled event accounts for.
pub(super) fn of_other_records(
    samples: &Survey,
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
            "the kernel dropped {}, so some code may be missing or put down to the wrong thread",
            counted(lost, "record")
        );
        findings.push(Finding::new(
            "sideband-lost",
            message,
            "record with a larger ring (perf's -m)",
        ));
    }
    if samples.reader.in_guests > 0 {
        let message = format!(
            "{} fell in virtual machines, and are reported at address 0",
            counted(samples.reader.in_guests, "sample")
        );
        findings.push(Finding::new("guest-samples", message, "record inside the guest"));
    }
    findings
}

pub(super) fn of_samples(samples: &Samples) -> Vec<Finding> {
    let mut findings = Vec::new();
    for event in &samples.events {
        if event.lost > 0 {
            let message =
                format!("{} lost {} to a full ring", event.name, counted(event.lost, "sample"));
            let fix = "sample less often (-F, -c), or record with a larger ring (-m)";
            findings.push(Finding::new("samples-lost", message, fix));
        }
        if event.throttled > 0 {
            let times = counted(event.throttled, "time");
            let message = format!("the kernel paused {} {times} for firing too fast", event.name);
            let fix = "sample less often (-F, -c), or raise kernel.perf_event_max_sample_rate";
            findings.push(Finding::new("samples-throttled", message, fix));
        }
    }
    findings
}
