//! The rules that decide whether a difference is a regression.

use std::str::FromStr;

use coretrail_format::{
    Finding, FindingCode,
    text::{Count, some_of},
};

use super::{Diff, paths::is_named};

/// The rules of a comparison. The default has no rule, so that everything passes.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    /// Neither the total nor any one function may grow by more than this percentage of the
    /// baseline's total. Measuring against the total keeps a tiny function that doubles from
    /// failing a build.
    pub threshold: Option<f64>,
    /// Applies the threshold to the total alone.
    pub total_only: bool,
    /// Further limits, each on the total or on one function.
    pub limits: Vec<Limit>,
}

/// A limit on the total, or on a function together with everything that it calls. It is written as
/// `[FUNCTION=]PERCENT%` or `[FUNCTION=]COUNT`.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    function: Option<String>,
    bound: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bound {
    /// The cost may grow by this percentage of its own baseline.
    Growth(f64),
    /// The cost may be this high, whatever the baseline is.
    Count(u64),
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The name may contain `=` too, as that of a C++ operator does.
        let (function, bound) = text.rsplit_once('=').unwrap_or(("", text));
        let bound = match bound.trim().strip_suffix('%') {
            Some(percent) => {
                percent.parse().ok().filter(|it: &f64| it.is_finite()).map(Bound::Growth)
            }
            None => bound.trim().replace([',', '_'], "").parse().ok().map(Bound::Count),
        };
        Ok(Self {
            function: Some(function.trim().into()).filter(|name: &String| !name.is_empty()),
            bound: bound.ok_or("expected a percentage or a count, such as parse=5% or 1000000")?,
        })
    }
}

impl Gate {
    /// Returns whether there is any rule to judge by.
    pub fn has_rules(&self) -> bool {
        self.threshold.is_some() || !self.limits.is_empty()
    }

    /// Returns a finding for each rule that `diff` breaks, or that cannot be applied to it.
    pub fn judge(&self, diff: &Diff) -> Vec<Finding> {
        let threshold = self.threshold.and_then(|percent| self.past_threshold(diff, percent));
        threshold.into_iter().chain(self.limits.iter().filter_map(|it| it.judge(diff))).collect()
    }

    fn past_threshold(&self, diff: &Diff, percent: f64) -> Option<Finding> {
        let total = diff.percent(diff.delta());
        let functions = diff.functions.iter().filter(|_| !self.total_only);
        let mut over: Vec<_> =
            functions.map(|change| (change.name.as_str(), diff.percent(change.delta))).collect();
        over.insert(0, ("the total", total));
        over.retain(|&(_, growth)| growth > percent);
        if over.is_empty() {
            return None;
        }
        let list = some_of(over.iter().map(|(name, growth)| format!("{name} (+{growth:.2}%)")));
        let mut message =
            format!("{} grew by more than {percent}% of the earlier total in {list}", diff.unit);
        let mut fix = "use `coretrail annotate` to see where, or raise --threshold";
        if total <= percent {
            message += &format!(", although the total changed by {total:+.2}%");
            fix = "if the cost only moved between functions, as by inlining or a rename, pass \
                   --total-only to judge the total alone";
        }
        Some(Finding::new(FindingCode::Regression, message, fix))
    }
}

impl Limit {
    fn judge(&self, diff: &Diff) -> Option<Finding> {
        let name = self.function.as_deref().unwrap_or("the total");
        let cost = |side: usize| {
            let named = diff.totals.iter().filter(|(function, _)| is_named(function, name));
            named.map(|(_, totals)| totals[side]).fold(0, u64::saturating_add)
        };
        let [before, after] =
            if self.function.is_some() { [0, 1].map(cost) } else { [diff.before, diff.after] };
        if after == 0 || before == 0 && matches!(self.bound, Bound::Growth(_)) {
            let side = if after == 0 { "the second input" } else { "the baseline" };
            let message = format!("{name} has a limit, but nothing was counted in it in {side}");
            let fix =
                "check the name with `coretrail analyze`, and that the function is not inlined";
            return Some(Finding::new(FindingCode::NotComparable, message, fix));
        }
        let growth = (after as f64 - before as f64) * 100.0 / before.max(1) as f64;
        let excess = match self.bound {
            Bound::Growth(most) if growth > most => {
                format!("{growth:+.2}% against {}; its limit is {most}%", Count(before))
            }
            Bound::Count(most) if after > most => format!("above its limit of {}", Count(most)),
            _ => return None,
        };
        let message = format!("{name} is {} {}, which is {excess}", Count(after), diff.unit);
        let fix = "use `coretrail annotate` to see where, or raise the --limit";
        Some(Finding::new(FindingCode::Regression, message, fix))
    }
}
