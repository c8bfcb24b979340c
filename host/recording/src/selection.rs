//! Selects the part of a recording that a request is about.

use coretrail_analysis::report::Report;
use coretrail_format::{Failure, text::some_of};
use coretrail_input::{
    Input,
    model::{Filter, Metric},
};

/// The part of a recording that a request is about. The default selects every CPU and thread.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The CPUs and threads to count.
    pub filter: Filter,
    /// The name of the sampled event to use. Without one, a request uses the trace, or the first
    /// event that has samples if the trace has no instructions.
    pub event: Option<String>,
}

impl Selection {
    /// Returns whether the results may come from trace, which is so unless an event is named.
    pub(crate) fn allows_trace(&self) -> bool {
        self.event.is_none()
    }

    /// Returns the named event, or the preferred metric among those that have counts.
    pub(crate) fn metric(&self, input: &Input, report: &Report) -> Result<Metric, Failure> {
        let Some(name) = &self.event else {
            return Ok(report.best().rows.iter().map(|row| row.metric).min().unwrap_or_default());
        };
        let event = input.samples.event_named(name).ok_or_else(|| {
            let names = some_of(input.samples.events.iter().map(|event| event.name.clone()));
            Failure::new(
                format!("the input has no event {name}; it has {names}"),
                "name one of those, or remove --event",
            )
        })?;
        Ok(Metric::Event(event))
    }

    /// Chooses the metric for a `result` that can show only one. If this leaves out events that the
    /// user did not exclude, it adds a finding to the report.
    pub(crate) fn single_metric(
        &self,
        input: &Input,
        report: &mut Report,
        result: &str,
    ) -> Result<Metric, Failure> {
        let metric = self.metric(input, report)?;
        if let Some(event) = metric.event().filter(|_| self.event.is_none()) {
            report.findings.extend(report.events_omitted(input, result, event));
        }
        Ok(metric)
    }
}
