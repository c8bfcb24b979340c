//! Selects the part of a recording that a request is about, and what is measured.

use coretrail_analysis::{flow::time_base, report::Report};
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
    /// The name of the event to use. Without one, a request uses the trace, or the first event that
    /// has samples if the trace has no instructions. Trace has the events `off-cpu` and `wall` too.
    pub event: Option<String>,
    /// What trace is measured in. The default is instructions.
    pub weight: Option<Metric>,
}

impl Selection {
    /// Returns what to measure in the trace, or `None` if the results are to come from samples. It
    /// fails if the trace lacks the readings for that.
    pub(crate) fn traced_metric(&self, input: &Input) -> Result<Option<Metric>, Failure> {
        let metric = match (self.event.as_deref(), self.weight) {
            (Some(_), Some(_)) => {
                let cause =
                    "--weight measures trace, and --event chooses something else to measure";
                return Err(Failure::usage(cause, "give only one of them"));
            }
            (Some(name), _)
                if input.trace.is_none() || input.samples.event_named(name).is_some() =>
            {
                return Ok(None);
            }
            (Some(Metric::OFF_CPU), _) => Metric::OffCpu,
            (Some(Metric::WALL), _) => Metric::Wall,
            (Some(_), _) => return Ok(None),
            (None, None) => return Ok(Some(Metric::Instructions)),
            (None, Some(weight)) => weight,
        };
        check_readings(input, metric).map(|()| Some(metric))
    }

    /// Returns what was asked for, or else the preferred metric among those that have counts.
    pub(crate) fn metric(&self, input: &Input, report: &Report) -> Result<Metric, Failure> {
        let traced = self.traced_metric(input)?;
        if let Some(metric) = traced.filter(|&metric| metric != Metric::Instructions) {
            return Ok(metric);
        }
        let Some(name) = &self.event else {
            let counted = || report.best().rows.iter().map(|row| row.metric);
            let preferred = input.samples.preferred.map(Metric::Event);
            let preferred = preferred.filter(|&metric| counted().any(|it| it == metric));
            return Ok(preferred.or(counted().min()).unwrap_or_default());
        };
        let event = input.samples.event_named(name).ok_or_else(|| {
            let names = some_of(input.samples.events.iter().map(|event| event.name.clone()));
            let remedy = match name.as_str() {
                Metric::OFF_CPU | Metric::WALL => "record with --off-cpu",
                _ => "name one of those, or remove --event",
            };
            Failure::new(format!("the input has no event {name}; it has {names}"), remedy)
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

/// Fails unless the input's trace can be measured in `metric`.
pub(crate) fn check_readings(input: &Input, metric: Metric) -> Result<(), Failure> {
    let name = metric.name(input);
    let Some(trace) = &input.trace else {
        let cause = "--weight measures trace, but the input has only samples";
        return Err(Failure::new(cause, "choose an event with -e, or record with --etm"));
    };
    let (lack, remedy) = match metric {
        Metric::Instructions => return Ok(()),
        Metric::Cycles if input.counts.is_some() => return Ok(()),
        _ if input.counts.is_some() => {
            ("added counts keep only instructions and cycles", "name one capture")
        }
        Metric::Cycles if !trace.has_cycle_counts() => {
            ("the trace has no cycle counts", "record with --cycles")
        }
        Metric::Time if !trace.has_timestamps() => {
            ("the trace has no timestamps", "record with --timestamps")
        }
        Metric::OffCpu | Metric::Wall if !trace.has_timestamps() => {
            ("the trace has no timestamps", "record with --off-cpu")
        }
        Metric::OffCpu if input.tasks.schedule.is_empty() => (
            "the input has no records of context switches",
            "record with --off-cpu, or use -e wall",
        ),
        Metric::OffCpu if time_base(input).is_none() => {
            ("the rate of the trace clock is unknown", "give it, as in --trace-clock 19.2MHz")
        }
        _ => return Ok(()),
    };
    Err(Failure::new(format!("{name} cannot be measured, because {lack}"), remedy))
}
