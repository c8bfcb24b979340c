//! Sums the rows of a profile into the lines of a report, and orders them.

use std::cmp::Reverse;

use coretrail_analysis::{
    profile::{Counts, Group, Key, Profile},
    report::Report,
};
use coretrail_format::{Failure, Finding, FindingCode};
use coretrail_input::Input;

/// The count by which the lines of a profile are ordered, largest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LineOrder {
    /// The count of the function itself.
    #[default]
    Own,
    /// The count of the function and of everything that it called.
    Total,
    /// The number of calls of the function.
    Calls,
    /// The cycles that the operations which SPE sampled took together.
    Latency,
    /// The sampled misses of the level 1 data cache.
    L1dMisses,
    /// The sampled misses of the last-level cache.
    LlcMisses,
    /// The sampled misses of the TLB.
    TlbMisses,
    /// The sampled branches that were mispredicted.
    Mispredictions,
}

impl LineOrder {
    fn count(self, counts: &Counts) -> u64 {
        let operations = &counts.operations;
        match self {
            Self::Own => counts.own,
            Self::Total => counts.total,
            Self::Calls => counts.calls,
            Self::Latency => operations.latency,
            Self::L1dMisses => operations.l1d_misses.into(),
            Self::LlcMisses => operations.llc_misses.into(),
            Self::TlbMisses => operations.tlb_misses.into(),
            Self::Mispredictions => operations.mispredictions.into(),
        }
    }
}

/// How to sum a profile into lines. The default gives one line for each function.
#[derive(Clone, Debug, Default)]
pub struct Grouping {
    /// There is one line for each combination of these keys. An empty list means the function.
    pub keys: Vec<Key>,
    /// The order of the lines.
    pub order: LineOrder,
}

/// The lines of a profile.
pub struct GroupedProfile<'a> {
    /// Each line has the values of its keys, and its counts.
    pub lines: Vec<(Group<'a>, Counts)>,
    /// Whether [`Counts::total`] is known for these lines.
    pub has_totals: bool,
}

impl Grouping {
    /// Sums and orders the rows of `profile`, which must have been made from `input`.
    pub fn apply<'a>(&self, input: &'a Input, profile: &'a Profile) -> GroupedProfile<'a> {
        let mut lines = profile.grouped(input, self.keys_or_default());
        lines.sort_by_key(|(_, counts)| Reverse(self.order.count(counts)));
        GroupedProfile { lines, has_totals: profile.has_totals && self.separates_functions() }
    }

    /// Returns whether the lines divide a function by instruction or by data.
    pub fn has_details(&self) -> bool {
        self.keys.iter().any(|key| key.is_detail())
    }

    /// Fails if the input lacks what these lines are divided or ordered by.
    pub(crate) fn check(&self, input: &Input) -> Result<(), Failure> {
        let needs_spe = self.keys.iter().any(|key| key.is_about_data())
            || !matches!(self.order, LineOrder::Own | LineOrder::Total | LineOrder::Calls);
        if needs_spe && !input.samples.events.iter().any(|event| event.has_operations) {
            let cause = match input.counts {
                Some(_) => "a sum of recordings keeps no latencies, misses or data addresses",
                None => {
                    "only Arm SPE records latencies, misses and data addresses, and the input has none"
                }
            };
            return Err(Failure::new(cause, "name one recording that was made with -e arm_spe//"));
        }
        if self.has_details() && (input.samples.count() == 0 || input.counts.is_some()) {
            let cause = "only the samples of one recording can be listed by instruction";
            return Err(Failure::new(
                cause,
                "`coretrail annotate` counts each instruction of a function",
            ));
        }
        Ok(())
    }

    fn keys_or_default(&self) -> &[Key] {
        if self.keys.is_empty() { &[Key::Function] } else { &self.keys }
    }

    /// Returns whether no line holds more than one function.
    pub(crate) fn separates_functions(&self) -> bool {
        self.keys_or_default().contains(&Key::Function)
    }

    /// Returns whether no function is divided among several lines.
    pub(crate) fn keeps_functions_whole(&self) -> bool {
        self.keys.iter().all(|key| matches!(key, Key::Function | Key::Image))
    }

    /// Returns a finding if the lines are divided by CPU or cluster, but the input names none.
    pub(crate) fn unused_key(&self, input: &Input, report: &Report) -> Option<Finding> {
        let is_unused = |key| {
            let mut groups = report.profiles().flat_map(|profile| profile.grouped(input, &[key]));
            self.keys.contains(&key)
                && !report.is_empty()
                && groups.all(|(group, _)| group.cpu.is_none() && group.cluster.is_none())
        };
        let (what, fix) = if is_unused(Key::Cpu) {
            ("CPU", "record with coretrail, or with perf's --sample-cpu")
        } else if is_unused(Key::Cluster) {
            ("cluster", "use --by cpu, or record with coretrail")
        } else {
            return None;
        };
        let message = format!("the input does not say on which {what} anything ran");
        Some(Finding::new(FindingCode::OptionUnused, message, fix))
    }
}
