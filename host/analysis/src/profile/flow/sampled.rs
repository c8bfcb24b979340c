//! Counts runs and branches from the branch stacks of samples.

use coretrail_decode::Address;
use coretrail_format::FindingCode;
use coretrail_input::{
    Input,
    model::{DecodedSamples, Filter},
    progress::ProgressFn,
};

use super::model::FlowCounts;
use crate::profile::Location;
use crate::profile::sampled::Resolver;

impl FlowCounts {
    /// Counts the runs and branches in the branch stacks of the samples that pass `filter`.
    pub fn of_samples(input: &Input, filter: &Filter, progress: ProgressFn<'_>) -> Self {
        let mut counts = Self::default();
        if input.samples.summary.has_branches {
            for batch in input.sample_batches(progress) {
                counts.add_branch_stacks(input, filter, &batch);
            }
        }
        counts
    }

    fn add_branch_stacks(&mut self, input: &Input, filter: &Filter, batch: &DecodedSamples) {
        let resolver = Resolver::new(input);
        // Code runs straight from one branch to the next only if no branch between them is left out.
        let is_filtered = input.findings.iter().any(|it| it.code == FindingCode::BranchesFiltered);
        for sample in batch.list.iter().filter(|sample| !sample.branches.is_empty()) {
            let (scope, view) = resolver.place(sample);
            if !filter.admits(input, scope) {
                continue;
            }
            let locate = |address: Address| {
                input.tasks.resolve(view, address).map(|map| (map.image, map.offset_of(address)))
            };
            let mut later: Option<Location> = None;
            for branch in batch.branches_of(sample) {
                let from = locate(branch.from);
                let to = locate(branch.to);
                if let Some(ends) = from.zip(to) {
                    let (count, mispredicted) = self.branches.entry(ends).or_default();
                    *count += 1;
                    *mispredicted += u64::from(branch.mispredicted);
                }
                if let Some((first, last)) = to.zip(later).filter(|(a, b)| a.0 == b.0 && a.1 <= b.1)
                {
                    *self.ranges.entry((first, last.1)).or_default() += 1;
                }
                later = from.filter(|_| !is_filtered);
            }
        }
    }
}
