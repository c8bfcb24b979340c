//! Narrows a report to some images, some functions or one event.

use coretrail_analysis::{
    profile::{Function, Key, Profile},
    report::{self, Report},
};
use coretrail_format::text::some_of;
use coretrail_input::{
    Input,
    model::{EventId, Metric},
};

use crate::naming::FunctionName;

/// The filters that apply to the rows of a finished report. An empty filter keeps every row.
pub(crate) struct RowFilter<'a> {
    pub images: &'a [String],
    pub functions: &'a [String],
    pub event: Option<&'a str>,
}

impl RowFilter<'_> {
    /// Removes the rows that do not pass. If none is left, a finding lists what the input has.
    pub fn apply(&self, input: &Input, report: &mut Report) {
        let keeps_all = self.images.is_empty() && self.functions.is_empty() && self.event.is_none();
        if keeps_all || report.is_empty() {
            return;
        }
        let alternatives = self.alternatives(input, report.best());
        // Events are compared by name, because several events of one input can have the same name.
        let name = |event: Option<EventId>| Some(&input.samples.event(event?).name);
        let wanted = self.event.map(|text| name(input.samples.event_named(text)));
        let admits_event =
            |event| wanted.is_none_or(|wanted| wanted.is_some() && wanted == name(event));
        let names: Vec<_> = self.functions.iter().map(|it| FunctionName::new(input, it)).collect();
        for Profile { functions, rows, .. } in [&mut report.traced, &mut report.sampled] {
            let admitted: Vec<bool> =
                functions.iter().map(|(_, it)| self.admits(it, &names)).collect();
            rows.retain(|row| {
                admitted[row.function.0 as usize] && admits_event(row.metric.event())
            });
        }
        if report.is_empty() {
            report.findings.push(report::no_match(&alternatives));
        }
    }

    fn admits(&self, function: &Function, names: &[FunctionName<'_>]) -> bool {
        let is_meant = |name: &FunctionName<'_>| name.is_part_of(function) || name.names(function);
        (self.images.is_empty() || self.images.iter().any(|name| function.is_in(name)))
            && (names.is_empty() || names.iter().any(is_meant))
    }

    /// Lists, for each filter in use, the values that the user could choose.
    fn alternatives(&self, input: &Input, profile: &Profile) -> Vec<String> {
        let busiest = |key| profile.grouped(input, &[key]).into_iter().map(|(group, _)| group);
        let mut lists = Vec::new();
        if !self.images.is_empty() {
            let names = busiest(Key::Image).filter_map(|group| group.image.map(Into::into));
            lists.push(format!("images: {}", some_of(names)));
        }
        if !self.functions.is_empty() {
            let names = busiest(Key::Function).filter_map(|group| group.name.map(Into::into));
            lists.push(format!("functions: {}", some_of(names)));
        }
        if self.event.is_some() && input.samples.events.is_empty() {
            lists.push("only trace, whose events are off-cpu and wall".into());
        } else if self.event.is_some() {
            let names = input.samples.events.iter().map(|event| event.name.clone());
            let is_waiting = matches!(self.event, Some(Metric::OFF_CPU | Metric::WALL));
            let hint = if is_waiting { " (record with --off-cpu for waiting time)" } else { "" };
            lists.push(format!("events: {}{hint}", some_of(names)));
        }
        lists
    }
}
