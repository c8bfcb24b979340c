//! Estimates which share of a run an incomplete trace holds.

use std::ops::RangeInclusive;

use coretrail_format::{FindingCode, records::TraceLoss};
use coretrail_input::{Input, model::Trace};

use crate::flow::SourceHealth;

/// Returns the share of the run that was decoded, if something measures each of the `reasons` why
/// instructions are missing.
pub(super) fn kept_share(
    input: &Input,
    decoded: &SourceHealth,
    reasons: &[FindingCode],
) -> Option<f64> {
    let trace = input.trace.as_ref()?;
    let mut kept = 1.0;
    for reason in reasons {
        kept *= match reason {
            // The losses of both kinds are estimated together.
            FindingCode::SnapshotWrapped if reasons.contains(&FindingCode::TraceLost) => 1.0,
            FindingCode::SnapshotWrapped | FindingCode::TraceLost => after_losses(input, trace)?,
            FindingCode::TraceUnsynced => {
                share(decoded.bytes.saturating_sub(decoded.skipped_bytes), decoded.skipped_bytes)
            }
            FindingCode::PathUnknown => {
                share(decoded.instructions, decoded.unknown_path_instructions)
            }
            _ => return None,
        };
    }
    Some(kept).filter(|&kept| kept < 1.0)
}

fn share(kept: u64, lost: u64) -> f64 {
    kept as f64 / (kept as f64 + lost as f64).max(1.0)
}

/// Estimates the share that the recorder's losses left.
fn after_losses(input: &Input, trace: &Trace) -> Option<f64> {
    let is_measured = |loss: &TraceLoss| loss.bytes.or(loss.nanoseconds).is_some();
    if trace.losses.is_empty() {
        return None;
    }
    let sum = |amount: fn(&TraceLoss) -> Option<u64>| {
        trace.losses.iter().filter_map(amount).fold(0, u64::saturating_add)
    };
    let mut lost_bytes = sum(|loss| loss.bytes);
    if !trace.losses.iter().all(is_measured) {
        lost_bytes = lost_bytes.max(bytes_lost_by_rate(input, trace)?);
    }
    let lost_time = sum(|loss| loss.nanoseconds.filter(|_| loss.bytes.is_none()));
    if lost_time == 0 {
        return Some(share(trace.bytes(), lost_bytes));
    }
    let end = trace.losses.iter().map(|loss| loss.time);
    let end = end.chain(trace.buffers.iter().filter_map(|it| it.chunks.last()?.time)).max()?;
    let cpus: Vec<u32> = input.device.cpus.iter().map(|cpu| cpu.cpu).collect();
    let kept_time = running_time(input, &cpus, &(0..=end)).checked_sub(lost_time)?;
    Some(share(trace.bytes(), lost_bytes) * share(kept_time, lost_time))
}

/// Estimates the bytes that were overwritten. A sink does not say how often it wrapped, so this
/// assumes that the target made trace in that time as fast as in its fastest chunk.
fn bytes_lost_by_rate(input: &Input, trace: &Trace) -> Option<u64> {
    let mut rate: f64 = 0.0;
    let mut wrapped = Vec::new();
    for buffer in &trace.buffers {
        for (index, chunk) in buffer.chunks.iter().enumerate().filter(|(_, it)| it.time.is_some()) {
            let cpus: Vec<u32> =
                chunk.layout.sources().filter_map(|id| trace.source(id).cpu).collect();
            let time = running_time(input, &cpus, &buffer.window(index)) as f64;
            if chunk.follows_loss {
                wrapped.push((time, chunk.bytes() as f64));
            } else if time > 0.0 {
                rate = rate.max(chunk.bytes() as f64 / time);
            }
        }
    }
    let lost: f64 = wrapped.iter().map(|(time, bytes)| (rate * time - bytes).max(0.0)).sum();
    (lost >= 1.0).then_some(lost as u64)
}

/// Returns for how many nanoseconds the observed threads ran on `cpus` during `window`.
fn running_time(input: &Input, cpus: &[u32], window: &RangeInclusive<u64>) -> u64 {
    let slices = cpus.iter().flat_map(|&cpu| input.tasks.schedule.on(cpu, window));
    // Thread 0 is the idle task. A slice that starts at 0 began at an unknown time.
    let slices = slices.filter(|slice| slice.tid != 0 && slice.start != 0);
    slices
        .map(|slice| slice.end.min(*window.end()).saturating_sub(slice.start.max(*window.start())))
        .fold(0, u64::saturating_add)
}
