//! Ratios that follow from the counts: IPC, miss rates and the like.

use super::{CounterReading, CounterRow, DerivedMetric};

/// The names of an event, the names of the event that it is divided by, and the result's unit.
const RATIOS: [(&str, &str, &str); 13] = [
    ("instructions inst_retired", "cycles cpu-cycles cpu_cycles", "instructions per cycle"),
    ("cycles cpu-cycles cpu_cycles", "task-clock", "GHz"),
    ("branch-misses br_mis_pred_retired", BRANCHES, "% of branches"),
    ("br_mis_pred branch-load-misses", "br_pred branch-loads", "% of predictions"),
    ("cache-misses", "cache-references", "% of cache references"),
    ("l1-dcache-load-misses l1d_cache_refill", "l1-dcache-loads l1d_cache", "% of L1D accesses"),
    ("l1-icache-load-misses l1i_cache_refill", "l1-icache-loads l1i_cache", "% of L1I accesses"),
    ("l2d_cache_refill", "l2d_cache", "% of L2 accesses"),
    ("llc-load-misses ll_cache_miss_rd", "llc-loads ll_cache_rd", "% of last-level reads"),
    ("dtlb-load-misses l1d_tlb_refill", "dtlb-loads l1d_tlb", "% of data TLB accesses"),
    ("itlb-load-misses l1i_tlb_refill", "itlb-loads l1i_tlb", "% of instruction TLB accesses"),
    ("stalled-cycles-frontend stall_frontend", "cycles cpu-cycles cpu_cycles", "% of cycles"),
    ("stalled-cycles-backend stall_backend", "cycles cpu-cycles cpu_cycles", "% of cycles"),
];
const BRANCHES: &str = "branches branch-instructions br_retired";

/// An event's name, split into its PMU, the event itself and its modifiers.
fn parts(name: &str) -> (&str, &str, &str) {
    match name.split_once('/').and_then(|(pmu, rest)| Some((pmu, rest.split_once('/')?))) {
        Some((pmu, (event, modifiers))) => (pmu, event, modifiers),
        None => name.split_once(':').map_or(("", name, ""), |(event, rest)| ("", event, rest)),
    }
}

fn is_one_of(names: &str, event: &str) -> bool {
    names.split(' ').any(|name| name.eq_ignore_ascii_case(event))
}

pub(super) fn derive(rows: &mut [CounterRow<'_>], elapsed_ns: u64) {
    for scope in rows.chunk_by_mut(|a, b| a.reading.scope == b.reading.scope) {
        for index in 0..scope.len() {
            scope[index].metric = metric(&scope[index], scope, elapsed_ns);
        }
    }
}

fn metric(
    row: &CounterRow<'_>,
    scope: &[CounterRow<'_>],
    elapsed_ns: u64,
) -> Option<DerivedMetric> {
    let value = row.value? as f64;
    let (pmu, event, modifiers) = parts(&row.reading.event);
    if is_one_of("task-clock cpu-clock", event) {
        return (elapsed_ns > 0)
            .then(|| DerivedMetric { value: value / elapsed_ns as f64, unit: "CPUs" });
    }
    let &(_, divisors, unit) = RATIOS.iter().find(|(names, ..)| is_one_of(names, event))?;
    // The clocks ignore `:u` and `:k`, and a part of the cycles divided by all of the time is not a
    // frequency.
    if unit == "GHz" && modifiers.contains(['u', 'k']) {
        return None;
    }
    let fits = |other: &CounterReading| {
        let (other_pmu, other_event, other_modifiers) = parts(&other.event);
        (other_pmu, other_modifiers) == (pmu, modifiers) && is_one_of(divisors, other_event)
    };
    // A member of the same group counted over exactly the same time.
    let divisor = scope
        .iter()
        .filter(|other| fits(other.reading) && other.value.is_some_and(|value| value > 0))
        .min_by_key(|other| other.reading.group != row.reading.group)?;
    let factor = if unit.starts_with('%') { 100.0 } else { 1.0 };
    Some(DerivedMetric { value: factor * value / divisor.value? as f64, unit })
}
