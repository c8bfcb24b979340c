//! Follows the stacks of all threads in one decode, for every result that needs them.

use std::{
    panic::resume_unwind,
    sync::{Mutex, mpsc::sync_channel},
    thread,
};

use coretrail_format::Finding;
use coretrail_input::{
    Input,
    model::{Filter, Metric},
    progress::ProgressFn,
};
use coretrail_jobs::{lock, side_by_side};

use super::{
    ending::{Ending, EndingRequest, Watcher},
    latency::{Latency, LatencyRequest, Timer},
    legs::{LegWriter, Legs},
    machine::{Machine, Shard},
    timeline::{Surveyor, Timeline},
    timing::Timing,
    traced::{self, ShardTree, TreeRequest},
    tree::CallTree,
};
use crate::flow::{
    Health, Visitors,
    ordered::{OrderedWalk, Stretch},
    walk_in_parallel,
};

/// A shard of the tree may fall this many stretches behind. Each of them keeps a tape in memory.
const MOST_BEHIND: usize = 16;

/// Says which results to make from the stacks of trace.
#[derive(Clone, Default)]
pub struct StackRequest<'r> {
    /// Asks for [`Stacks::tree`].
    pub tree: Option<TreeRequest>,
    /// Asks for [`Stacks::ending`].
    pub ending: Option<EndingRequest>,
    /// Asks for [`Stacks::timeline`].
    pub timeline: bool,
    /// Asks for [`Stacks::latencies`].
    pub latency: Option<LatencyRequest<'r>>,
}

impl StackRequest<'_> {
    /// Returns whether it asks for nothing.
    pub fn is_empty(&self) -> bool {
        self.tree.is_none() && !self.timeline && self.ending.is_none() && self.latency.is_none()
    }
}

/// The answer to a [`StackRequest`].
#[derive(Default)]
pub struct Stacks<'a> {
    /// The call tree, and the findings about its stacks.
    pub tree: Option<(CallTree, Vec<Finding>)>,
    /// The end of the thread that most likely crashed. It is `None` if no selected thread ran.
    pub ending: Option<Ending>,
    /// The first pass of a timeline.
    pub timeline: Option<Timeline<'a>>,
    /// The durations of the calls of each group of functions, and the findings about their stacks.
    pub latencies: Option<(Vec<Latency>, Vec<Finding>)>,
}

impl<'a> Stacks<'a> {
    /// Decodes the trace on up to `jobs` threads, and counts only the threads that pass `filter`.
    pub fn of(
        input: &'a Input,
        filter: &'a Filter,
        request: StackRequest<'_>,
        jobs: usize,
        progress: ProgressFn<'_>,
    ) -> Self {
        Self::beside(input, filter, request, jobs, progress, &Visitors::new, drop).0
    }

    /// Does the same as [`Self::of`], and gives each worker's flow to its own `visitors` too. Once
    /// they have finished, `sum_up` gets the health, while the stacks are made into results.
    pub(crate) fn beside<'v, R: Send>(
        input: &'a Input,
        filter: &'a Filter,
        request: StackRequest<'_>,
        jobs: usize,
        progress: ProgressFn<'_>,
        visitors: &(dyn Fn() -> Visitors<'v> + Sync),
        sum_up: impl FnOnce(Health) -> R + Send,
    ) -> (Self, R) {
        if request.is_empty() {
            return (Self::default(), sum_up(walk_in_parallel(input, jobs, progress, visitors)));
        }
        // The stacks of a thread cost about as much as its decoding, so they get half of the jobs.
        let count = (jobs / 2).min(input.tasks.threads().count()).max(1) as u32;
        let count = if request.tree.is_some() { count } else { 1 };
        let tree_request = request.tree.unwrap_or_default();
        let shard = |index| traced::machine(input, filter, tree_request, Shard { index, count });
        let mut tree = request.tree.map(|_| shard(0));
        let mut watcher = request.ending.map(|ending| Watcher::new(input, ending));
        let mut surveyor = request.timeline.then(|| Surveyor::new(input, filter));

        let functions = Mutex::default();
        let needs_cycles = request.latency.is_some_and(|it| it.metric == Metric::Cycles);
        let timed = |timer| {
            Machine::new(input, Shard::ALL, Timing::new(input, timer).with_cycles(needs_cycles))
        };
        let mut timer = request.latency.map(|it| timed(Timer::new(input, filter, it, &functions)));
        let kept_edges = if watcher.is_some() { Watcher::EDGES } else { 0 };
        let keeps_cycles = needs_cycles || tree.is_some() || surveyor.is_some();
        let writer = |edges| LegWriter::new(input, &functions, edges).with_cycles(keeps_cycles);
        let worker = &|| (writer(kept_edges), visitors() as Visitors<'_>);
        let decoders = jobs.saturating_sub(count as usize - 1);
        let walk = OrderedWalk { input, jobs: decoders, progress, worker, from: None };
        let (health, tree) = thread::scope(|scope| {
            let start_shard = |index| {
                let (sender, stretches) = sync_channel::<Stretch<'a, Legs>>(MOST_BEHIND);
                let thread = scope.spawn(move || {
                    let mut machine = shard(index);
                    stretches.iter().for_each(|stretch| stretch.play(&mut machine));
                    ShardTree::of(machine)
                });
                (sender, thread)
            };
            let (senders, threads): (Vec<_>, Vec<_>) = (1..count).map(start_shard).unzip();
            let health = walk.run(|merge| {
                while let Some(stretch) = merge.next() {
                    // Sending fails only if a shard has panicked, and joining passes that on.
                    senders.iter().for_each(|sender| _ = sender.send(stretch.clone()));
                    tree.iter_mut().for_each(|machine| stretch.play(machine));
                    timer.iter_mut().for_each(|machine| stretch.play(machine));
                    watcher.iter_mut().for_each(|watcher| stretch.play(watcher));
                    if let Some(surveyor) = &mut surveyor {
                        surveyor.read(&stretch, merge.bytes_delivered(), || merge.bookmark());
                    }
                }
            });
            drop(senders);
            let others = threads.into_iter().map(|thread| thread.join());
            let others = others.map(|tree| tree.unwrap_or_else(|panic| resume_unwind(panic)));
            (health, tree.map(ShardTree::of).into_iter().chain(others).reduce(ShardTree::join))
        });

        let latencies = timer.map(|machine| {
            let (Timing { out: mut timer, .. }, cuts) = machine.finish();
            if let Some(mut machine) = timer.second_pass().map(timed) {
                let worker = &|| (writer(0), Visitors::new());
                OrderedWalk { input, jobs, progress, worker, from: None }
                    .run(|merge| merge.for_each(|stretch| stretch.play(&mut machine)));
                timer = machine.finish().0.out;
            }
            (timer.finish(), cuts.findings())
        });
        let functions = || lock(&functions).clone();
        let timeline = surveyor.map(|it| it.finish(functions(), health.clone(), jobs));
        let ending = watcher.and_then(|watcher| watcher.finish(functions()));
        // Summing up may use the other half of the jobs meanwhile.
        let tree = || tree.map(|tree| tree.finish(functions(), tree_request.metric, jobs / 2));
        let (tree, sums) = side_by_side(jobs, tree, || sum_up(health));
        (Self { latencies, tree, ending, timeline }, sums)
    }
}
