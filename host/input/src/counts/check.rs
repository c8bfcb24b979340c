//! Checks the counts from a file, so that no later step has to distrust them.

use crate::model::counts::{CodeOffset, CountedFlow, MergedCounts, StackSite, Stacks};

/// No file offset is as high as this, so that adding a length to one cannot overflow.
const MAX_OFFSET: u64 = u64::MAX - u32::MAX as u64;
/// The blocks of a file may have this many instructions in all. Annotations list each of them.
const MAX_BLOCK_INSTRUCTIONS: u64 = 1 << 30;
/// The counts that reports add up must not come to more than this.
const MAX_SUM: u128 = 1 << 62;

pub(super) fn is_consistent(counts: &MergedCounts) -> bool {
    let is_known = |(image, _): CodeOffset| (image as usize) < counts.images.len();
    let mut images = (0..).zip(counts.images.values());
    let flows = counts.trace.iter().map(|trace| &trace.flow).chain([&counts.sampled_flow]);
    let trees = counts.trace.iter().map(|trace| &trace.stacks);
    let trees: Vec<_> = trees.chain(counts.events.values().map(|event| &event.stacks)).collect();
    let frames = trees.iter().flat_map(|tree| tree.0.values());
    images.all(|(number, image)| image.number == number && !image.paths.is_empty())
        && flows.into_iter().all(|flow| is_sound_flow(flow, is_known))
        && trees.iter().all(|tree| is_sound_tree(tree, is_known))
        && counts.events.values().all(|event| event.instructions.keys().copied().all(is_known))
        && frames.map(|it| u128::from(it.samples) + u128::from(it.calls)).sum::<u128>() <= MAX_SUM
}

fn is_sound_flow(flow: &CountedFlow, is_known: impl Fn(CodeOffset) -> bool) -> bool {
    let mut listed = 0;
    let mut sum = 0;
    for (&(at, shape), counts) in &flow.blocks {
        listed += u64::from(shape.instructions);
        sum +=
            counts.iter().map(|&it| u128::from(it) * u128::from(shape.instructions)).sum::<u128>();
        let is_sound = is_known(at)
            && at.1 < MAX_OFFSET
            && (1..=shape.len / 2).contains(&shape.instructions)
            && (1..=shape.len).contains(&shape.last_size.into());
        if !is_sound || listed > MAX_BLOCK_INSTRUCTIONS || sum > MAX_SUM {
            return false;
        }
    }
    flow.ranges
        .keys()
        .all(|&(first, last)| is_known(first) && (first.1..MAX_OFFSET).contains(&last))
        && flow.branches.keys().all(|&(from, to)| is_known(from) && is_known(to))
}

/// In the canonical form, the frames are numbered in the order of the map.
fn is_sound_tree(tree: &Stacks, is_known: impl Fn(CodeOffset) -> bool) -> bool {
    (1..).zip(&tree.0).all(|(number, (key, frame))| {
        let has_image = !matches!(key.site, StackSite::Code(at) if !is_known(at));
        frame.number == number && key.parent < number && has_image
    })
}
