//! Divides the threads and clusters into the groups for which code is counted.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use coretrail_analysis::report::Report;
use coretrail_input::{
    Input,
    model::{Filter, Scope},
};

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
    groups.into_iter().map(|((_, cluster), tids)| narrowed(filter, cluster, tids)).collect()
}

/// Guesses the [`scope_groups`] before a decode, from where the threads were scheduled. It returns
/// none if there would be only one, or if the counts must decide which threads share a group.
pub fn likely_groups(input: &Input, filter: &Filter) -> Vec<Filter> {
    let mut pairs = BTreeSet::new();
    for (id, thread) in input.tasks.threads() {
        let runs = input.tasks.schedule.of(thread.tid, &(0..=u64::MAX));
        for cpu in BTreeSet::from_iter(runs.iter().map(|run| Some(run.cpu))) {
            if filter.admits(input, Scope { cpu, thread: Some(id), ..Scope::default() }) {
                pairs.insert((input.cluster_of(cpu), thread.tid));
            }
        }
        if pairs.len() > MOST_THREADS {
            return Vec::new();
        }
    }
    let groups = pairs.iter().map(|&(cluster, tid)| narrowed(filter, cluster, vec![tid]));
    groups.filter(|_| pairs.len() > 1).collect()
}

fn narrowed(filter: &Filter, cluster: Option<&str>, tids: Vec<u32>) -> Filter {
    Filter {
        clusters: cluster.map_or_else(|| filter.clusters.clone(), |name| vec![name.into()]),
        tids: if tids.is_empty() { filter.tids.clone() } else { tids },
        ..filter.clone()
    }
}
