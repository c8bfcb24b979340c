//! Makes profiles, trees and block counts from merged counts.

use std::collections::BTreeMap;

use coretrail_decode::{FileOffset, ImageId};
use coretrail_input::{
    Input,
    model::{
        EventId, Metric, Scope,
        counts::{CodeOffset, CountedFlow, MergedCounts, Stacks},
    },
};

use super::shapes::block;
use crate::{
    calls::CallTree,
    flow::Health,
    profile::{BlockCount, Counts, FlowCounts, Location, Profile, Row, shares::Divider},
    report::Report,
};

/// An input that consists of counts.
#[derive(Clone, Copy)]
pub struct CountedInput<'a> {
    input: &'a Input,
    counts: &'a MergedCounts,
}

fn location((image, offset): CodeOffset) -> Location {
    (ImageId(image), FileOffset(offset))
}

impl<'a> CountedInput<'a> {
    /// Returns `None` if `input` is a recording with its own trace and samples.
    pub fn of(input: &'a Input) -> Option<Self> {
        Some(Self { input, counts: input.counts.as_deref()? })
    }

    /// Makes the profiles. Functions are looked up now, so a debug file that the recordings lacked
    /// can name them.
    pub fn report(self) -> Report {
        let traced = self.traced_profile();
        let sampled = self.sampled_profile();
        let mut findings = self.input.findings.clone();
        let mut about_images = self.input.images.findings();
        about_images.retain(|new| findings.iter().all(|known| known.code != new.code));
        findings.extend(about_images);
        Report { traced, health: Health::default(), sampled, findings }
    }

    /// Returns the blocks and branches of the trace, or the branches of the samples' branch stacks.
    pub fn flow(self, metric: Metric) -> FlowCounts {
        let CountedFlow { blocks, ranges, branches } = match (metric, &self.counts.trace) {
            (Metric::Event(_), _) => &self.counts.sampled_flow,
            (_, Some(trace)) => &trace.flow,
            (_, None) => return FlowCounts::default(),
        };
        let blocks = blocks.iter().map(|(&(at, shape), &[not_taken, taken, cycles])| BlockCount {
            block: block(at, shape),
            taken,
            not_taken,
            share: cycles,
        });
        let ranges = ranges.iter().map(|(&(at, last), &n)| ((location(at), FileOffset(last)), n));
        let branches = branches.iter().map(|(&(from, to), &[count, mispredicted])| {
            ((location(from), location(to)), (count, mispredicted))
        });
        FlowCounts {
            blocks: blocks.collect(),
            ranges: ranges.collect(),
            branches: branches.collect(),
        }
    }

    /// Returns the call tree of `metric`.
    pub fn tree(self, metric: Metric) -> CallTree {
        let stacks = match metric.event() {
            Some(event) => self.counts.events.values().nth(event.0 as usize).map(|it| &it.stacks),
            None => self.counts.trace.as_ref().map(|trace| &trace.stacks),
        };
        CallTree::of_stored(self.input, stacks.unwrap_or(&Stacks::default()), metric)
    }

    /// Lists the sum of the periods of `event` at each instruction.
    pub fn periods(self, event: EventId) -> impl Iterator<Item = (Location, u64)> + use<'a> {
        let counts = self.counts.events.values().nth(event.0 as usize).into_iter();
        counts.flat_map(|it| &it.instructions).map(|(&at, &period)| (location(at), period))
    }

    fn traced_profile(self) -> Profile {
        // For each function: its instructions, the arrivals at its start, and the loops among
        // those.
        let mut sums = BTreeMap::<Location, [u64; 3]>::new();
        let mut shares = Vec::new();
        let mut divider = Divider::new(self.input);
        for BlockCount { block, taken, not_taken, .. } in self.flow(Metric::Instructions).blocks {
            divider.divide(&block, &mut shares);
            for share in shares.drain(..) {
                let [own, entries, loops] = sums.entry((block.image, share.function)).or_default();
                *own += (taken + not_taken) * u64::from(share.instructions);
                *entries += (taken + not_taken) * u64::from(share.enters);
                *loops += taken * u64::from(share.loops);
            }
        }
        let mut profile = Profile::default();
        for ((image, start), [own, entries, loops]) in sums {
            profile.rows.push(Row {
                detail: None,
                function: profile.functions.traced(&self.input.images, image, start),
                scope: Scope::default(),
                metric: Metric::Instructions,
                counts: Counts {
                    own,
                    instructions: own,
                    calls: entries.saturating_sub(loops),
                    ..Counts::default()
                },
            });
        }
        profile
    }

    fn sampled_profile(self) -> Profile {
        let mut profile =
            Profile { has_totals: self.input.samples.has_stacks(), ..Profile::default() };
        for metric in self.input.samples.event_ids().map(Metric::Event) {
            let tree = self.tree(metric);
            let ids = profile.functions.adopt(&tree.functions);
            for (id, sums) in tree.by_function() {
                let counts = Counts {
                    own: sums.own.weight,
                    total: sums.total.weight,
                    samples: sums.own.count,
                    ..Counts::default()
                };
                let function = ids[id.0 as usize];
                profile.rows.push(Row {
                    function,
                    scope: Scope::default(),
                    metric,
                    counts,
                    detail: None,
                });
            }
        }
        profile
    }
}
