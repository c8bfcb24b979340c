//! The common form of a true execution and of either decoder's output.

use std::fmt::Write;

use coretrail_decode::{GapReason, Security, Transaction};

/// The context that instructions run in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub el: Option<u8>,
    pub security: Security,
    pub aarch64: bool,
    pub context_id: Option<u32>,
    pub vmid: Option<u32>,
}

/// One thing that happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Instructions ran in sequence. `end` is exclusive.
    Range {
        start: u64,
        end: u64,
        instructions: u64,
    },
    /// A Q element whose path is unknown. The count is 0 if that is unknown too.
    UnknownPath {
        instructions: u32,
    },
    TraceOn,
    Context(State),
    Exception {
        number: u16,
        return_address: Option<u64>,
    },
    ExceptionReturn,
    Timestamp {
        value: u64,
        cycles: u32,
    },
    /// The count is 0 if it is unknown.
    Cycles(u32),
    Event(u8),
    Instrumentation {
        el: u8,
        value: u64,
    },
    Transaction(Transaction),
    Gap(GapReason),
}

/// Steps in order. Ranges that touch are joined, so where a decoder cuts them does not matter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flow(Vec<Step>);

impl Flow {
    pub fn push(&mut self, step: Step) {
        if let Step::Range { start, end, instructions } = step
            && let Some(Step::Range { end: last_end, instructions: total, .. }) = self.0.last_mut()
            && *last_end == start
        {
            *last_end = end;
            *total += instructions;
        } else {
            self.0.push(step);
        }
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    /// The steps that `keep` accepts.
    pub fn only(&self, keep: impl FnMut(&Step) -> bool) -> Self {
        self.0.iter().copied().filter(keep).collect()
    }

    pub fn ranges(&self) -> Self {
        self.only(|step| matches!(step, Step::Range { .. }))
    }

    /// Without the contexts that change nothing, such as those of sync points.
    pub fn without_repeated_contexts(&self) -> Self {
        let mut current = None;
        self.only(|step| match *step {
            Step::Context(state) => current.replace(state) != Some(state),
            _ => true,
        })
    }

    pub fn instructions(&self) -> u64 {
        let count = |step: &Step| match *step {
            Step::Range { instructions, .. } => instructions,
            _ => 0,
        };
        self.0.iter().map(count).sum()
    }

    /// Whether this flow's instructions are the first of `whole`'s.
    pub fn starts(&self, whole: &Self) -> bool {
        let (part, whole) = (self.ranges().0, whole.ranges().0);
        let Some((&last, rest)) = part.split_last() else { return true };
        whole.starts_with(rest)
            && matches!(
                (last, whole.get(rest.len())),
                (Step::Range { start, end, .. }, Some(&Step::Range { start: from, end: to, .. }))
                    if start == from && end <= to
            )
    }

    /// Whether this flow's instructions are the last of `whole`'s.
    pub fn ends(&self, whole: &Self) -> bool {
        let (part, whole) = (self.ranges().0, whole.ranges().0);
        let Some((&first, rest)) = part.split_first() else { return true };
        whole.ends_with(rest)
            && matches!(
                (first, whole.iter().nth_back(rest.len())),
                (Step::Range { start, end, .. }, Some(&Step::Range { start: from, end: to, .. }))
                    if start >= from && end == to
            )
    }

    /// Shows where this flow first departs from `expected`, if it does.
    pub fn difference(&self, expected: &Self) -> Option<String> {
        let length = self.0.len().max(expected.0.len());
        let index = (0..length).find(|&index| self.0.get(index) != expected.0.get(index))?;
        let mut text = format!("step {index} of {} differs (in hex)\n", expected.0.len());
        for (label, steps, window) in [
            ("both", &self.0, index.saturating_sub(4)..index),
            ("expected", &expected.0, index..index + 3),
            ("decoded", &self.0, index..index + 3),
        ] {
            for step in window.filter_map(|index| steps.get(index)) {
                writeln!(text, "  {label:>8}: {step:x?}").expect("strings grow");
            }
        }
        Some(text)
    }
}

impl FromIterator<Step> for Flow {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        let mut flow = Self::default();
        steps.into_iter().for_each(|step| flow.push(step));
        flow
    }
}
