//! Learns from trace where functions begin, in code that has neither symbols nor unwind tables.
//!
//! The direct calls in such code are known before any decode. Only trace shows where calls through
//! pointers go.

use std::collections::{BTreeMap, HashSet};

use coretrail_analysis::{
    counts::CountedInput,
    profile::Profile,
    report::{Report, Wanted},
};
use coretrail_code::symbols::SymbolKind;
use coretrail_decode::{BranchKind, FileOffset, ImageId};
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};

/// Call targets cost two more decodes. They are worth that if at least one instruction in this many
/// ran in functions whose bounds are estimates.
const RAREST: u64 = 1000;

/// Divides functions at the targets of the traced calls, if that matters to `traced`. Returns
/// whether any function was divided, in which case the trace has to be counted again.
pub(crate) fn learn_from_calls(
    input: &Input,
    traced: &Profile,
    jobs: usize,
    progress: ProgressFn<'_>,
) -> bool {
    let mut all = 0;
    let mut estimated = 0;
    for row in &traced.rows {
        all += row.counts.own;
        if traced.functions[row.function].kind == Some(SymbolKind::Estimated) {
            estimated += row.counts.own;
        }
    }
    if estimated == 0 || estimated < all / RAREST {
        return false;
    }
    let wanted = Wanted { blocks: true, ..Wanted::default() };
    let flow = match CountedInput::of(input) {
        Some(counts) => counts.flow(Metric::Instructions),
        None => Report::with(input, &Filter::default(), jobs, progress, wanted)
            .1
            .blocks
            .unwrap_or_default(),
    };
    let blocks = flow.blocks.iter().map(|count| &count.block);
    let calls = blocks.filter(|block| block.branch.is_some_and(|it| it.kind == BranchKind::Call));
    let calls: HashSet<_> = calls.map(|block| (block.image, block.last())).collect();
    let mut targets: BTreeMap<ImageId, Vec<FileOffset>> = BTreeMap::new();
    for &(from, (image, offset)) in flow.branches.keys() {
        // A call into another image ends with the jump of a PLT stub.
        let stub = input.images.get(from.0).symbols().at(from.1);
        if calls.contains(&from) || stub.is_some_and(|stub| stub.kind == SymbolKind::Plt) {
            targets.entry(image).or_default().push(offset);
        }
    }
    let learn = |(image, targets)| input.images.get(image).learn_call_targets(targets);
    targets.into_iter().map(learn).filter(|&divided| divided).count() > 0
}
