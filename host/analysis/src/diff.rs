//! What changed between two profiles.

use std::{cmp::Reverse, collections::BTreeMap};

use coretrail_format::{Failure, Finding, FindingCode, text::some_of};
use coretrail_input::{Input, model::Metric};
use serde::Serialize;

use crate::{profile::Profile, report::Report};

/// One side of a comparison.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub input: &'a Input,
    pub report: &'a Report,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Change {
    pub name: String,
    pub before: u64,
    pub after: u64,
    pub delta: i128,
    /// Known for trace only.
    pub calls_before: Option<u64>,
    pub calls_after: Option<u64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    /// `instructions` for trace, or the name of the sampled event.
    pub unit: String,
    pub before: u64,
    pub after: u64,
    /// Every function of either side, biggest change first.
    pub functions: Vec<Change>,
    /// What was compared. An event is one of the first input's.
    #[serde(skip)]
    pub metric: Metric,
}

/// An event's name without its sampling rate and the modifiers that perf adds by itself, none of
/// which changes what is counted.
fn plain_name(name: &str) -> String {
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

impl Side<'_> {
    /// What the side can be measured in: trace first, then each event that has samples.
    fn measures(&self) -> Vec<(&str, &Profile, Metric)> {
        let traced = [("instructions", &self.report.traced, Metric::Instructions)];
        let events = self.input.samples.event_ids().map(Metric::Event);
        let sampled = events.map(|metric| (metric.name(self.input), &self.report.sampled, metric));
        let all = traced.into_iter().chain(sampled);
        all.filter(|(_, profile, metric)| profile.rows.iter().any(|row| row.metric == *metric))
            .collect()
    }
}

impl Diff {
    /// Compares the sides by `event`, or else by the first measure that both have.
    pub fn of(before: Side<'_>, after: Side<'_>, event: Option<&str>) -> Result<Self, Failure> {
        let old = before.measures();
        let new = after.measures();
        let named =
            event.and_then(|name| before.input.samples.event_named(name)).map(Metric::Event);
        let wanted = old.iter().filter(|&&(name, _, metric)| {
            event.is_none_or(|event| event == name) || named == Some(metric)
        });
        let alike = |old: &str| {
            let same = new.iter().find(|new| new.0 == old);
            same.or_else(|| new.iter().find(|new| plain_name(new.0) == plain_name(old)))
        };
        let mut pairs = wanted.filter_map(|old| Some((old, alike(old.0)?)));
        let (old, new) = pairs.next().ok_or_else(|| {
            let names =
                |side: &[(&str, &Profile, _)]| some_of(side.iter().map(|measure| measure.0.into()));
            let cause = format!(
                "the inputs cannot be compared{}: the first has {}, the second {}",
                event.map_or(String::new(), |event| format!(" by {event}")),
                names(&old),
                names(&new)
            );
            Failure::new(
                cause,
                "record both with --etm or with the same -e, and name an event that both have",
            )
        })?;

        let exact = (old.2.is_traced() && new.2.is_traced()).then_some(0);
        let mut changes: BTreeMap<&str, Change> = BTreeMap::new();
        for (is_after, &(_, profile, metric)) in [(false, old), (true, new)] {
            for (id, counts) in profile.by_function(metric).into_iter().filter(|(_, c)| c.own > 0) {
                let function = &profile.functions[id];
                // Offsets move from build to build, so code without symbols is matched by image.
                let name =
                    if function.symbol.is_some() { &function.name } else { function.image_name() };
                let change = changes.entry(name).or_insert_with(|| Change {
                    name: if function.symbol.is_some() {
                        name.into()
                    } else {
                        format!("[unknown] in {name}")
                    },
                    calls_before: exact,
                    calls_after: exact,
                    ..Change::default()
                });
                let (own, calls) = match is_after {
                    false => (&mut change.before, &mut change.calls_before),
                    true => (&mut change.after, &mut change.calls_after),
                };
                *own = own.saturating_add(counts.own);
                *calls = calls.map(|calls| calls + counts.calls);
                change.delta = i128::from(change.after) - i128::from(change.before);
            }
        }
        let mut functions: Vec<Change> = changes.into_values().collect();
        functions.sort_by_key(|change| Reverse(change.delta.abs()));
        Ok(Self {
            unit: old.0.into(),
            before: old.1.sum(old.2).own,
            after: new.1.sum(new.2).own,
            functions,
            metric: old.2,
        })
    }

    /// A finding if the total, or any function, grew by more than `percent` of the total before.
    /// Measuring against the total keeps a tiny function that doubles from failing a build.
    pub fn regression(&self, percent: f64) -> Option<Finding> {
        let total = ("the total", i128::from(self.after) - i128::from(self.before));
        let growths = self.functions.iter().map(|change| (change.name.as_str(), change.delta));
        let growths = [total].into_iter().chain(growths);
        let shares =
            growths.map(|(name, delta)| (name, delta as f64 * 100.0 / self.before.max(1) as f64));
        let over: Vec<_> = shares.filter(|&(_, share)| share > percent).collect();
        (!over.is_empty()).then(|| {
            let list = some_of(over.iter().map(|(name, share)| format!("{name} (+{share:.2}%)")));
            let message = format!(
                "{} grew by more than {percent}% of the earlier total in {list}",
                self.unit
            );
            Finding::new(
                FindingCode::Regression,
                message,
                "`coretrail annotate` shows where; or raise --threshold",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_modifiers_that_change_no_count_are_dropped() {
        let names = ["cpu-clock:pppH", "cycles:Pu", "cycles:k", "sched:sched_wakeup", "irq:ipH2"];
        let plain = ["cpu-clock", "cycles:u", "cycles:k", "sched:sched_wakeup", "irq:ipH2"];
        assert_eq!(names.map(super::plain_name), plain);
        let names = ["cpu-clock/period=1000/", "cycles/freq=99/u", "pmu/event=8,period=5/"];
        assert_eq!(names.map(super::plain_name), ["cpu-clock", "cycles:u", "pmu/event=8"]);
    }
}
