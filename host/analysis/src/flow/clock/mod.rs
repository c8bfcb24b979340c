//! Converts the trace's timestamps to nanoseconds.
//!
//! The kernel gives a conversion only for cores whose trace clock is the system counter. For the
//! others, one is fitted. Whenever the trace shows a thread running, the switch records must show
//! that thread on that CPU too, and that leaves little room for the rate and the offset.

mod fit;
mod visits;

use coretrail_format::{Finding, FindingCode};
use coretrail_input::{
    Input,
    model::{TimeBase, Trace},
};

/// How many bytes of trace are read for the fit, half from each end. The second amount is used only
/// if the first leaves the rate in doubt.
const BUDGETS: [u64; 2] = [1 << 20, 64 << 20];
/// A rate that is known to within this share needs no more trace.
const GOOD_ENOUGH: f64 = 0.01;

/// Returns the best conversion for the input's timestamps. It returns `None` if the trace has no
/// timestamps, or if they can only be given in ticks.
pub fn time_base(input: &Input) -> Option<TimeBase> {
    let trace = input.trace.as_ref().filter(|trace| trace.has_timestamps())?;
    *trace.time_base.get_or_init(|| match trace.clock {
        Some(clock) => Some(TimeBase { clock, is_estimated: false, error: None }),
        None => fitted(input, trace),
    })
}

fn fitted(input: &Input, trace: &Trace) -> Option<TimeBase> {
    if input.tasks.schedule.is_empty() && trace.tick_rate.is_none() {
        return None;
    }
    let mut best = None;
    for budget in BUDGETS {
        best = fit::fit(input, trace, visits::find(input, trace, budget));
        let is_good =
            |it: TimeBase| !it.is_estimated || it.error.is_some_and(|it| it < GOOD_ENOUGH);
        if budget >= trace.bytes() || best.is_some_and(is_good) {
            break;
        }
    }
    best
}

/// Returns a finding if the input's times are estimates, or are not in nanoseconds at all.
pub fn time_finding(input: &Input) -> Option<Finding> {
    let fix = "if you know the rate of the trace clock, give it, as in --trace-clock 19.2MHz";
    let Some(base) = time_base(input) else {
        let message = "the rate of the trace clock is unknown, and the input has too few context \
                       switches to estimate it, so times are in ticks";
        let has_timestamps = input.trace.as_ref()?.has_timestamps();
        return has_timestamps.then(|| Finding::new(FindingCode::TimeUnknown, message, fix));
    };
    base.is_estimated.then(|| {
        let tick = f64::from(base.clock.time_mult) / 2_f64.powi(base.clock.time_shift.into());
        let error = base.error.map_or("with an unknown error".into(), |error| {
            format!("to within {:.2}%", (100.0 * error).max(0.01))
        });
        let message = format!(
            "the kernel does not give the rate of the trace clock, so times are estimated: the \
             context switches put it at {:.2} MHz, {error}",
            1e3 / tick
        );
        Finding::new(FindingCode::TimeEstimated, message, fix)
    })
}
