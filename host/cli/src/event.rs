//! The flag that chooses between an input's trace and its sampled events.

use coretrail_analysis::report::Report;
use coretrail_format::{Failure, text::some_of};
use coretrail_input::{Input, model::Metric};

#[derive(clap::Args)]
pub struct EventArg {
    /// Use the samples of this event [default: the trace, else the first event with samples]
    #[arg(short, long, value_name = "NAME", help_heading = "Filters")]
    pub event: Option<String>,
}

impl EventArg {
    /// The event that the flag names, or else the best metric that has counts.
    pub fn choose(&self, input: &Input, report: &Report) -> Result<Metric, Failure> {
        let Some(name) = &self.event else {
            return Ok(report.best().rows.iter().map(|row| row.metric).min().unwrap_or_default());
        };
        let events = &input.samples.events;
        let event = input.samples.event_named(name).ok_or_else(|| {
            let names = some_of(events.iter().map(|event| event.name.clone()));
            Failure::new(
                format!("the input has no event {name}; it has {names}"),
                "name one of those, or drop --event",
            )
        })?;
        Ok(Metric::Event(event))
    }

    /// As [`choose`](Self::choose), for a `result` that leaves the other events out, and says so.
    pub fn choose_one(
        &self,
        input: &Input,
        report: &mut Report,
        result: &str,
    ) -> Result<Metric, Failure> {
        let metric = self.choose(input, report)?;
        let by_default = metric.event().filter(|_| self.event.is_none());
        report
            .findings
            .extend(by_default.and_then(|event| report.events_omitted(input, result, event)));
        Ok(metric)
    }
}
