//! Follows the stacks of all threads in one decode, for every result that needs them.

use std::{
    panic::resume_unwind,
    sync::{Mutex, mpsc::sync_channel},
    thread,
};

use coretrail_format::Finding;
use coretrail_input::{Input, model::Filter, progress::ProgressFn};

use super::{
    ending::{Ending, Watcher},
    legs::{LegWriter, Legs},
    machine::Shard,
    timeline::{Surveyor, Timeline},
    traced::{self, ShardTree},
    tree::CallTree,
};
use crate::flow::{
    Health, Visitors, lock,
    ordered::{OrderedWalk, Stretch},
};

/// A shard of the tree may fall this many stretches behind. Each of them keeps a tape in memory.
const MOST_BEHIND: usize = 16;

/// Says which results to make from the stacks of trace.
#[derive(Clone, Debug, Default)]
pub struct StackRequest {
    /// Asks for [`Stacks::tree`].
    pub tree: bool,
    /// Asks for [`Stacks::ending`], and selects the threads among which to look for it.
    pub ending: Option<Filter>,
    /// Asks for [`Stacks::timeline`].
    pub timeline: bool,
}

impl StackRequest {
    /// Returns whether it asks for nothing.
    pub fn is_empty(&self) -> bool {
        !self.tree && !self.timeline && self.ending.is_none()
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
}

impl<'a> Stacks<'a> {
    /// Decodes the trace on up to `jobs` threads, and counts only the threads that pass `filter`.
    pub fn of(
        input: &'a Input,
        filter: &'a Filter,
        request: StackRequest,
        jobs: usize,
        progress: ProgressFn<'_>,
    ) -> Self {
        Self::beside(input, filter, request, jobs, progress, &Visitors::new).0
    }

    /// Does the same as [`Self::of`], and gives each worker's flow to its own `visitors` too.
    pub(crate) fn beside<'v>(
        input: &'a Input,
        filter: &'a Filter,
        request: StackRequest,
        jobs: usize,
        progress: ProgressFn<'_>,
        visitors: &(dyn Fn() -> Visitors<'v> + Sync),
    ) -> (Self, Health) {
        // The stacks of a thread cost about as much as its decoding, so they get half of the jobs.
        let count = (jobs / 2).min(input.tasks.threads().count()).max(1) as u32;
        let count = if request.tree { count } else { 1 };
        let shard = |index| traced::machine(input, filter, Shard { index, count });
        let mut tree = request.tree.then(|| shard(0));
        let mut watcher = request.ending.map(|threads| Watcher::new(input, threads));
        let mut surveyor = request.timeline.then(|| Surveyor::new(input, filter));

        let functions = Mutex::default();
        let kept_edges = if watcher.is_some() { Watcher::EDGES } else { 0 };
        let worker =
            &|| (LegWriter::new(input, &functions, kept_edges), visitors() as Visitors<'_>);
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

        let functions = || lock(&functions).clone();
        let stacks = Self {
            tree: tree.map(|tree| tree.finish(functions())),
            ending: watcher.and_then(|watcher| watcher.finish(functions())),
            timeline: surveyor.map(|surveyor| surveyor.finish(functions(), health.clone(), jobs)),
        };
        (stacks, health)
    }
}
