//! Divides the threads and clusters into the groups for which code is counted.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use coretrail_analysis::report::Report;
use coretrail_input::{Input, model::Filter};

/// This many pairs of a thread and a cluster get a group of their own. Each group costs a column of
/// counts, so the other threads of a cluster share one.
const MOST_THREADS: usize = 12;

/// Returns filters that divide what `filter` admits. There is always at least one.
pub fn scope_groups(input: &Input, filter: &Filter, report: &Report) -> Vec<Filter> {
    let mut sums = BTreeMap::<(Option<&str>, Option<u32>), u64>::new();
    for row in report.profiles().flat_map(|profile| &profile.rows) {
        let tid = row.scope.thread.map(|id| input.tasks.thread(id).tid);
        *sums.entry((input.cluster_of(row.scope.cpu), tid)).or_default() +=
            row.counts.instructions + row.counts.samples;
    }
    // No filter can name an unknown cluster or thread, so a single one keeps all of them together.
    let by_cluster = sums.keys().all(|(cluster, _)| cluster.is_some());
    let by_thread = sums.keys().all(|(_, tid)| tid.is_some());
    let mut pairs: Vec<_> = sums.into_iter().collect();
    pairs.sort_by_key(|&(_, sum)| Reverse(sum));
    let mut seen = BTreeSet::new();
    let pairs = pairs
        .into_iter()
        .map(|((cluster, tid), _)| (cluster.filter(|_| by_cluster), tid.filter(|_| by_thread)));
    let mut groups = BTreeMap::<_, Vec<u32>>::new();
    for (rank, (cluster, tid)) in pairs.filter(|&pair| seen.insert(pair)).enumerate() {
        groups.entry((rank.min(MOST_THREADS), cluster)).or_default().extend(tid);
    }
    if groups.len() < 2 {
        return vec![filter.clone()];
    }
    let narrowed = |((_, cluster), tids): ((usize, Option<&str>), Vec<u32>)| Filter {
        clusters: cluster.map_or_else(|| filter.clusters.clone(), |name| vec![name.into()]),
        tids: if tids.is_empty() { filter.tids.clone() } else { tids },
        ..filter.clone()
    };
    groups.into_iter().map(narrowed).collect()
}
