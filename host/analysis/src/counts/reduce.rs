//! Reduces one recording to its counts.

use coretrail_decode::FileOffset;
use coretrail_format::{Finding, FindingCode};
use coretrail_input::{
    Input,
    model::{
        Filter,
        counts::{
            CountedFinding, CountedFlow, EventCounts, MergedCounts, StackCounts, StackKey,
            StackSite, Stacks, TraceCounts,
        },
    },
};

use super::{identity::ImageTable, shapes::shape};
use crate::{
    calls::{CallTree, Link},
    profile::{BlockCount, FlowCounts, Resolver},
    report::{Completeness, Report},
};

/// The results of decoding a recording with one filter.
pub struct Decoded<'a> {
    /// The profiles and all the findings.
    pub report: &'a Report,
    /// The blocks and branches of the trace.
    pub flow: &'a FlowCounts,
    /// The call tree of the trace. It may be empty if the caller needs no stacks.
    pub tree: &'a CallTree,
}

/// Returns the counts of what `filter` admits in `input`. Findings call the input `name`.
pub fn reduce(name: &str, input: &Input, filter: &Filter, decoded: &Decoded<'_>) -> MergedCounts {
    let Decoded { report, flow, tree } = decoded;
    let mut images = ImageTable::new(input);
    let mut counts = MergedCounts {
        inputs: 1,
        command: Some(input.session.command.clone()),
        ..MergedCounts::default()
    };
    for Finding { code, message, fix } in &report.findings {
        let example = [name.into(), message.clone(), fix.clone()];
        counts.findings.entry(code.clone()).or_insert(CountedFinding { inputs: 1, example });
    }
    if let Some(trace) = &input.trace {
        let health = report.health.total();
        let exactness = report.exactness(input);
        let reasons = |level| {
            let reasons = exactness.reasons.iter().filter(|_| exactness.completeness == level);
            reasons.cloned().collect::<std::collections::BTreeSet<FindingCode>>()
        };
        counts.trace = Some(TraceCounts {
            bytes: trace.bytes(),
            packets: health.packets,
            assumed_instructions: health.assumed_instructions,
            unknown_path_instructions: health.unknown_path_instructions,
            gaps: health.gaps.iter().map(|(why, tally)| (why.name().into(), tally.count)).collect(),
            omissions: reasons(Completeness::Partial),
            doubts: reasons(Completeness::Doubtful),
            flow: stored_flow(flow, &mut images),
            stacks: stored_tree(tree, &mut images),
        });
    }
    for (event, sampled) in
        input.samples.events.iter().zip(stored_samples(input, filter, &mut images))
    {
        // Two events can have one name, as they do on two PMUs. The first one has created the entry
        // then.
        let ours = counts.events.entry(event.name.clone()).or_insert(sampled);
        ours.lost = ours.lost.saturating_add(event.lost);
        ours.throttled = ours.throttled.saturating_add(event.throttled);
    }
    counts.sampled_flow = stored_flow(&FlowCounts::of_samples(input, filter, &|_| {}), &mut images);
    for profile in report.profiles() {
        profile.rows.iter().for_each(|row| _ = images.keep_name(&profile.functions[row.function]));
    }
    tree.nodes().for_each(|(_, node)| _ = images.keep_name(&tree.functions[node.function]));
    MergedCounts { images: images.images, ..counts }
}

fn stored_flow(flow: &FlowCounts, images: &mut ImageTable<'_>) -> CountedFlow {
    // Two images of a recording can have one identity, so each entry is added to any earlier one.
    let mut stored = CountedFlow::default();
    for &BlockCount { block, taken, not_taken, share: cycles } in &flow.blocks {
        let key = (images.stored((block.image, block.offset)), shape(&block));
        let sums = stored.blocks.entry(key).or_default();
        *sums = [sums[0] + not_taken, sums[1] + taken, sums[2] + cycles];
    }
    for (&(first, last), &count) in &flow.ranges {
        *stored.ranges.entry((images.stored(first), last.0)).or_default() += count;
    }
    for (&(from, to), &(count, mispredicted)) in &flow.branches {
        let sums = stored.branches.entry((images.stored(from), images.stored(to))).or_default();
        *sums = [sums[0] + count, sums[1] + mispredicted];
    }
    stored
}

fn stored_tree(tree: &CallTree, images: &mut ImageTable<'_>) -> Stacks {
    let mut stacks = Stacks::default();
    let mut numbers = Vec::new();
    for (_, node) in tree.nodes() {
        let function = &tree.functions[node.function];
        let start = function.symbol.as_ref().map_or(FileOffset(u64::MAX), |symbol| symbol.start);
        let site = function.image.map(|image| StackSite::Code(images.stored((image, start))));
        let key = StackKey {
            parent: node.parent.map_or(0, |parent| numbers[parent.0 as usize]),
            site: site.unwrap_or(StackSite::Unmapped(0, false)),
            link: node.link.stored(),
        };
        let counts = StackCounts {
            weight: node.own.count,
            calls: node.calls,
            cycles: node.own.cycles,
            inferred: node.inferred,
            ..StackCounts::default()
        };
        numbers.push(stacks.count(key, counts));
    }
    stacks
}

/// Returns the counts of each event. Those of an event whose name an earlier one has are added to
/// that one.
fn stored_samples(input: &Input, filter: &Filter, images: &mut ImageTable<'_>) -> Vec<EventCounts> {
    let events = &input.samples.events;
    let first_of_name = |name: &str| events.iter().position(|event| event.name == name);
    let firsts: Vec<_> = events.iter().filter_map(|event| first_of_name(&event.name)).collect();
    let mut counts = vec![EventCounts::default(); events.len()];
    Resolver::new(input).for_each_stack(filter, &|_| {}, |row, stack, frames| {
        let Some(event) = row.metric.event() else { return };
        let counts = &mut counts[firsts[event.0 as usize]];
        if let Some(location) = frames[0].location {
            let sum = counts.instructions.entry(images.stored(location)).or_default();
            *sum = sum.saturating_add(row.counts.own);
        }
        let mut parent = 0;
        for (depth, frame) in frames.iter().enumerate().rev() {
            let site = match frame.location {
                Some((image, offset)) => {
                    let symbol = input.images.get(image).symbols().at(offset);

                    StackSite::Code(images.stored((image, symbol.map_or(offset, |it| it.start))))
                }
                None => {
                    let address = stack.frames.get(depth).map_or(0, |address| address.0);
                    // A profile names a caller by a byte of its call instruction.
                    let address = address.saturating_sub(stack.is_return(depth).into());
                    StackSite::Unmapped(address, depth < stack.kernel_frames)
                }
            };
            let link = if parent == 0 && stack.cut.is_some() { Link::Unknown } else { Link::Call };
            let mut own = StackCounts::default();
            if depth == 0 {
                own.weight = row.counts.own;
                own.samples = row.counts.samples;
            }
            parent = counts.stacks.count(StackKey { parent, site, link: link.stored() }, own);
        }
    });
    counts
}
