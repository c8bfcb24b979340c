//! Lists the trace in order, as calls or as ranges of instructions.

use std::io;

use coretrail_analysis::{
    calls::Timeline,
    flow::{self, Attribution, Visitor},
    profile::FunctionId,
    report,
};
use coretrail_decode::{Address, Block, BlockId, Edge, Event, Graph};
use coretrail_format::{Finding, text::some_of};
use coretrail_input::{
    model::{Filter, Scope, SourceId},
    progress::ProgressFn,
};

use crate::{
    decoding::{Wanted, add_time_findings, decode, timeline_alone},
    naming::FunctionName,
    recording::{NO_PROGRESS, Recording},
};

/// What there is to say after a listing.
#[derive(Debug)]
pub struct ListingEnd {
    /// The findings about the recording and the listing.
    pub findings: Vec<Finding>,
    /// Whether there was nothing to list. If so, the last finding says why.
    pub is_empty: bool,
}

/// One execution of a block, which is a sequence of instructions that only its last can leave.
#[derive(Clone, Copy, Debug)]
pub struct ExecutedRange<'a> {
    /// The trace unit that traced it.
    pub source: SourceId,
    /// The CPU and thread that ran it, where they are known.
    pub scope: Scope,
    /// The address of the first instruction.
    pub start: Address,
    /// The address after the last instruction.
    pub end: Address,
    /// The block's position in its image, and its number of instructions.
    pub block: &'a Block,
    /// A small number that identifies the block throughout one listing.
    pub block_id: BlockId,
    /// Whether the execution state was inferred, because the trace had no Context packet.
    pub assumed: bool,
}

/// One entry in the listing of [`Recording::ranges`].
#[derive(Clone, Copy, Debug)]
pub enum FlowItem<'a> {
    /// Some instructions ran.
    Range(ExecutedRange<'a>),
    /// The trace of a source has an event, such as an exception, a timestamp or a gap.
    Event(SourceId, Event),
}

impl Recording {
    /// Prepares to list the calls of the threads that pass `filter`. Unless the listing is empty,
    /// call [`Timeline::play`] to receive them.
    ///
    /// This is cheaper than asking [`Self::analyze`] for a timeline, because it makes no profile.
    pub fn calls<'a>(
        &'a self,
        filter: &'a Filter,
        progress: ProgressFn<'_>,
    ) -> (Timeline<'a>, ListingEnd) {
        let input = &self.input;
        let timeline = timeline_alone(input, filter, self.jobs, progress);
        let mut findings = report::findings(input, &timeline.health);
        findings.extend_from_slice(&timeline.findings);
        if timeline.time_unit.is_some() {
            add_time_findings(input, &mut findings);
        }
        let is_empty = timeline.instructions == 0;
        if is_empty {
            findings.push(match timeline.scopes.is_empty() {
                true => timeline.health.why_empty(input),
                false => report::no_match(&filter.alternatives(input, &timeline.scopes)),
            });
        }
        (timeline, ListingEnd { findings, is_empty })
    }

    /// Returns the functions of a timeline that have this name, or else those whose names contain it.
    /// If there is none, it marks the listing as empty.
    pub fn functions_named(
        &self,
        timeline: &Timeline<'_>,
        name: &str,
        end: &mut ListingEnd,
    ) -> Vec<FunctionId> {
        let all: Vec<FunctionId> = timeline.functions.iter().map(|(id, _)| id).collect();
        let found = FunctionName::new(&self.input, name).select(&all, |id| &timeline.functions[id]);
        if found.is_empty() && !std::mem::replace(&mut end.is_empty, true) {
            let names = some_of(timeline.functions.iter().map(|(_, it)| it.name.clone()));
            end.findings.push(report::no_match(&[format!("functions: {names}")]));
        }
        found
    }

    /// Passes every executed range and every event of the trace to `receive`, in the order of each
    /// source. It stops at the first error that `receive` returns.
    pub fn ranges(
        &self,
        receive: impl FnMut(FlowItem<'_>) -> io::Result<()>,
    ) -> io::Result<ListingEnd> {
        let input = &self.input;
        let sources = input.trace.as_ref().map_or(0, |trace| trace.sources.len());
        let counts = vec![ListedInstructions::default(); sources];
        let mut lister = RangeLister { receive, counts, result: Ok(()) };
        let mut health = flow::walk(input, NO_PROGRESS, &mut lister);
        lister.result?;
        for (source, listed) in health.sources.iter_mut().zip(lister.counts) {
            source.instructions = listed.all;
            source.assumed_instructions = listed.assumed;
        }
        let mut findings = report::findings(input, &health);
        let is_empty = health.total().instructions == 0;
        findings.extend(is_empty.then(|| match input.window {
            Some(_) => report::no_match(&Filter::default().alternatives(input, &[])),
            None => health.why_empty(input),
        }));
        Ok(ListingEnd { findings, is_empty })
    }

    /// Returns the end of a listing that needs trace, if the recording has none.
    pub fn listing_without_trace(&self) -> Option<ListingEnd> {
        self.input.trace.is_none().then(|| {
            self.empty_listing(report::no_trace(&self.input, "`coretrail dump --records`"))
        })
    }

    /// Returns the end of a listing that found no packet. It decodes the trace to learn why.
    pub fn listing_without_packets(&self) -> ListingEnd {
        let all = Filter::default();
        let report = decode(&self.input, &all, self.jobs, NO_PROGRESS, Wanted::default()).report;
        self.empty_listing(report.health.why_empty(&self.input))
    }

    fn empty_listing(&self, why: Finding) -> ListingEnd {
        let findings = self.input.findings.iter().cloned().chain([why]).collect();
        ListingEnd { findings, is_empty: true }
    }
}

#[derive(Clone, Copy, Default)]
struct ListedInstructions {
    all: u64,
    assumed: u64,
}

struct RangeLister<F> {
    receive: F,
    /// The counts are indexed by source.
    counts: Vec<ListedInstructions>,
    result: io::Result<()>,
}

impl<F: FnMut(FlowItem<'_>) -> io::Result<()>> Visitor for RangeLister<F> {
    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
        for edge in edges.iter().filter(|_| !by.scope.is_outside_window) {
            if self.result.is_err() {
                return;
            }
            let block = graph.block(edge.block());
            let counts = &mut self.counts[by.source.0];
            counts.all += u64::from(block.instructions);
            counts.assumed += u64::from(block.instructions) * u64::from(by.assumed);
            self.result = (self.receive)(FlowItem::Range(ExecutedRange {
                source: by.source,
                scope: by.scope,
                start: by.region.address(block.offset),
                end: by.region.address(block.end()),
                block,
                block_id: edge.block(),
                assumed: by.assumed,
            }));
        }
    }

    fn event(&mut self, by: &Attribution, _: &Graph, event: Event) {
        if self.result.is_ok() && !by.scope.is_outside_window {
            self.result = (self.receive)(FlowItem::Event(by.source, event));
        }
    }

    fn is_done(&self) -> bool {
        self.result.is_err()
    }
}
