//! Narrows a report to some CPUs or threads.

use std::collections::BTreeSet;

use coretrail_code::tasks::ThreadId;
use coretrail_format::text::{Nanoseconds, some_of};

use super::Input;

/// The CPU and the thread on which something ran, as far as the input says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scope {
    /// The number of the CPU, if it is known.
    pub cpu: Option<u32>,
    /// The thread, if it is known.
    pub thread: Option<ThreadId>,
    /// Whether it ran before or after [`Input::window`]. No filter admits it then.
    pub is_outside_window: bool,
}

/// Selects what a report includes. Something must match every list that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// The numbers of the CPUs to include.
    pub cpus: Vec<u32>,
    /// The names of the clusters to include.
    pub clusters: Vec<String>,
    /// The IDs of the processes to include.
    pub pids: Vec<u32>,
    /// The IDs of the threads to include.
    pub tids: Vec<u32>,
    /// The names of the threads to include.
    pub comms: Vec<String>,
}

impl Filter {
    /// Describes each list that is not empty, as in `cluster big`.
    pub fn describe(&self) -> Vec<String> {
        fn list<T: ToString>(what: &str, items: &[T]) -> Option<String> {
            (!items.is_empty())
                .then(|| format!("{what} {}", some_of(items.iter().map(T::to_string))))
        }
        let Self { cpus, clusters, pids, tids, comms } = self;
        let lists = [
            list("CPU", cpus),
            list("cluster", clusters),
            list("process", pids),
            list("thread", tids),
            list("command", comms),
        ];
        lists.into_iter().flatten().collect()
    }

    /// Returns whether a report includes what ran in `scope`.
    pub fn admits(&self, input: &Input, scope: Scope) -> bool {
        fn listed<T: PartialEq<U>, U>(list: &[T], value: impl FnOnce() -> Option<U>) -> bool {
            list.is_empty() || value().is_some_and(|value| list.iter().any(|item| *item == value))
        }
        let thread = scope.thread.map(|id| input.tasks.thread(id));
        !scope.is_outside_window
            && listed(&self.cpus, || scope.cpu)
            && listed(&self.clusters, || input.cluster_of(scope.cpu))
            && listed(&self.pids, || Some(thread?.pid))
            && listed(&self.tids, || Some(thread?.tid))
            && listed(&self.comms, || Some(thread?.name.as_str()))
    }

    /// Lists the values that occur in `scopes`, for each list of this filter that is not empty.
    /// This tells a user whose filter matched nothing what would have matched.
    pub fn alternatives(&self, input: &Input, scopes: &[Scope]) -> Vec<String> {
        fn list<T: Ord + ToString>(label: &str, values: impl Iterator<Item = T>) -> String {
            let values: BTreeSet<T> = values.collect();
            format!("{label} {}", some_of(values.iter().map(T::to_string)))
        }
        let threads = || scopes.iter().filter_map(|scope| Some(input.tasks.thread(scope.thread?)));
        let clusters = scopes.iter().filter_map(|scope| input.cluster_of(scope.cpu));
        let kinds = [
            (self.cpus.is_empty(), list("CPUs:", scopes.iter().filter_map(|scope| scope.cpu))),
            (self.clusters.is_empty(), list("clusters:", clusters)),
            (self.pids.is_empty(), list("processes:", threads().map(|thread| thread.pid))),
            (self.tids.is_empty(), list("threads:", threads().map(|thread| thread.tid))),
            (self.comms.is_empty(), list("commands:", threads().map(|thread| &thread.name))),
        ];
        let span = input.span();
        let times = format!("times: 0 to {}", Nanoseconds(span.end - span.start));
        let kinds = kinds.into_iter().chain([(input.window.is_none(), times)]);
        kinds.filter(|(unasked, _)| !unasked).map(|(_, list)| list).collect()
    }
}
