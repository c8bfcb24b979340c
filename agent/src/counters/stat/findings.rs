//! The findings that cast doubt on the counts.

use coretrail_format::{Finding, FindingCode};
use coretrail_protocol::reports::stat::{CountStatus, StatRun};

use crate::{
    counters::events::SelectedEvent,
    device::access::{AS_ROOT, paranoid},
    kernel::Kernel,
};

/// Doubts that the readings alone do not show. Events are identified by their position on the
/// command line.
#[derive(Default)]
pub struct CountCaveats {
    starved: Vec<usize>,
    silent: Vec<usize>,
    others: Vec<Finding>,
    pub interrupted: bool,
}

impl CountCaveats {
    /// Keeps the findings of a run, unless an earlier run had them.
    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if !self.others.contains(&finding) {
                self.others.push(finding);
            }
        }
    }

    pub fn note(&mut self, position: usize, starved: bool, silent: bool) {
        for (list, applies) in [(&mut self.starved, starved), (&mut self.silent, silent)] {
            if applies && !list.contains(&position) {
                list.push(position);
            }
        }
    }
}

pub fn of(
    kernel: &dyn Kernel,
    runs: &[StatRun],
    events: &[SelectedEvent],
    caveats: &CountCaveats,
) -> Vec<Finding> {
    let mut findings = caveats.others.clone();
    for (index, run) in runs.iter().enumerate() {
        let Some(mut finding) = run.workload.as_ref().and_then(|end| end.finding()) else {
            continue;
        };
        if runs.len() > 1 {
            let number = index + 1;
            let all = runs.len();
            finding.message +=
                &format!(" in run {number} of {all}, which is left out of the statistics");
        }
        findings.push(finding);
    }

    let mut add = |code, applies: &dyn Fn(usize, &SelectedEvent) -> bool, says: &str, fix: &str| {
        let mut names = Vec::new();
        for (_, event) in events.iter().enumerate().filter(|(at, event)| applies(*at, event)) {
            names.push(if event.encodings.is_empty() { event.absence() } else { event.name() });
        }
        if !names.is_empty() {
            findings.push(Finding::new(code, says.replace("{}", &names.join(", ")), fix));
        }
    };
    let counted = |at: usize| {
        let readings = runs.iter().flat_map(|run| &run.readings);
        readings.filter(move |r| r.position as usize == at && r.status == CountStatus::Counted)
    };
    add(
        FindingCode::EventUnsupported,
        &|_, event| event.encodings.is_empty(),
        "this device cannot count {}",
        "coretrail list shows the events that it has",
    );
    add(
        FindingCode::CounterUnavailable,
        &|at, _| caveats.starved.contains(&at),
        "{} never got a counter on some or all CPUs, and that time is missing from the count",
        "use smaller groups or run for longer; the NMI watchdog or a driver may hold counters, so \
         that a group never fits",
    );
    add(
        FindingCode::CountersMultiplexed,
        &|at, _| counted(at).any(|reading| reading.value != reading.raw),
        "{} took turns on the PMU, so the counts are estimates, scaled up to the whole time",
        "count fewer hardware events at once",
    );
    add(
        FindingCode::EventUnannounced,
        &|at, _| caveats.silent.contains(&at),
        "{} stayed at 0 on a core that does not announce it, and may not implement it",
        "check the core's manual; the raw syntax shows the count as it is",
    );
    add(
        FindingCode::EventPartlySupported,
        &|_, event| event.partial || event.refusal.is_some() && !event.encodings.is_empty(),
        "only some of the clusters can count {}",
        "add --per-cluster to see which, and --pin to keep the command there",
    );
    let level = paranoid(kernel);
    let unlock = format!("set kernel.perf_event_paranoid to 1, or {AS_ROOT}");
    add(
        FindingCode::KernelExcluded,
        &|_, event| event.demoted && !event.encodings.is_empty(),
        &format!("this user may not observe the kernel (perf_event_paranoid is {level}): {{}}"),
        &unlock,
    );
    add(
        FindingCode::EventNeedsKernel,
        &|_, event| event.is_blinded(),
        "{} can only happen in the kernel, so nothing could be counted",
        &unlock,
    );
    if caveats.interrupted {
        let message = "counting was interrupted before the end; an unfinished repeat is left out";
        findings.push(Finding::new(FindingCode::Interrupted, message, "let it run to its end"));
    }
    findings
}
