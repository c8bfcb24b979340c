//! Chooses what two inputs are compared by.

use coretrail_format::{Failure, text::some_of};
use coretrail_input::{Input, model::Metric};

use crate::report::Report;

/// Returns the metric of each input to compare by. That is `event` if it is given, and otherwise
/// the first metric that both inputs have, with trace before samples.
pub fn common_metric(
    sides: [(&Input, &Report); 2],
    event: Option<&str>,
) -> Result<[Metric; 2], Failure> {
    let [old, new] = sides.map(|(input, report)| metrics(input, report));
    let named = event.and_then(|name| sides[0].0.samples.event_named(name)).map(Metric::Event);
    let wanted = old.iter().filter(|&&(name, metric)| {
        event.is_none_or(|event| event == name) || named == Some(metric)
    });
    let alike = |old: &str| {
        let same = new.iter().find(|new| new.0 == old);
        same.or_else(|| new.iter().find(|new| plain_event_name(new.0) == plain_event_name(old)))
    };
    wanted.filter_map(|old| Some([old.1, alike(old.0)?.1])).next().ok_or_else(|| {
        let names = |side: &[(&str, Metric)]| some_of(side.iter().map(|metric| metric.0.into()));
        let cause = format!(
            "the inputs cannot be compared{}: the first has {}, the second {}",
            event.map_or(String::new(), |event| format!(" by {event}")),
            names(&old),
            names(&new)
        );
        let remedy = "record both with --etm or with the same -e, and name an event that both have";
        Failure::new(cause, remedy)
    })
}

/// Lists the metrics that have counts, with their names.
fn metrics<'a>(input: &'a Input, report: &Report) -> Vec<(&'a str, Metric)> {
    let traced = report.traced.rows.first().map(|row| row.metric);
    let all = traced.into_iter().chain(input.samples.event_ids().map(Metric::Event));
    all.filter(|&metric| report.profile(metric).rows.iter().any(|row| row.metric == metric))
        .map(|metric| (metric.name(input), metric))
        .collect()
}

/// Returns an event's name without its sampling rate and the modifiers that perf adds by itself.
/// Neither changes what is counted.
pub(crate) fn plain_event_name(name: &str) -> String {
    let is_modifiers = |text: &str| text.chars().all(|letter| "ukhpPH".contains(letter));
    let (event, modifiers) = match name.rsplit_once('/') {
        Some((event, modifiers)) if event.contains('/') => (event, modifiers),
        _ => name.rsplit_once(':').filter(|(_, suffix)| is_modifiers(suffix)).unwrap_or((name, "")),
    };
    let is_rate = |term: &&str| term.starts_with("period=") || term.starts_with("freq=");
    let parts: Vec<_> = event.split(['/', ',']).filter(|term| !is_rate(term)).collect();
    let plain = format!("{}:{}", parts.join("/"), modifiers.replace(['p', 'P', 'H'], ""));
    plain.trim_end_matches(':').into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_modifiers_that_change_no_count_are_dropped() {
        let names = ["cpu-clock:pppH", "cycles:Pu", "cycles:k", "sched:sched_wakeup", "irq:ipH2"];
        let plain = ["cpu-clock", "cycles:u", "cycles:k", "sched:sched_wakeup", "irq:ipH2"];
        assert_eq!(names.map(super::plain_event_name), plain);
        let names = ["cpu-clock/period=1000/", "cycles/freq=99/u", "pmu/event=8,period=5/"];
        assert_eq!(names.map(super::plain_event_name), ["cpu-clock", "cycles:u", "pmu/event=8"]);
    }
}
