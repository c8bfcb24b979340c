//! Finds what changed between two profiles, and judges whether that is a regression.

mod gate;
mod identity;
mod measure;
mod moves;
mod paths;

use std::{cmp::Reverse, collections::BTreeMap};

use coretrail_input::model::Metric;
use serde::Serialize;

pub use gate::{Gate, Limit};
use identity::StableName;
pub use measure::common_metric;
pub use moves::{Move, MoveKind};
use paths::{AFTER, BEFORE};
pub use paths::{CallPath, CallPaths};

use crate::{
    calls::CallTree,
    profile::{Counts, Profile},
};

/// A comparison lists at most this many of the call paths that grew.
const MAX_PATHS: usize = 100;

/// One side of a comparison.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// What is compared.
    pub metric: Metric,
    /// The profile that has the rows of `metric`.
    pub profile: &'a Profile,
    /// The call tree of `metric`.
    pub tree: &'a CallTree,
}

/// The cost of one function on both sides.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Change {
    /// The name, without the suffixes that compilers add.
    pub name: String,
    /// The cost of the function itself in the baseline.
    pub before: u64,
    /// Its cost on the other side.
    pub after: u64,
    /// The difference between the two.
    pub delta: i128,
    /// The number of calls in the baseline. Only trace counts calls.
    pub calls_before: Option<u64>,
    /// The number of calls on the other side.
    pub calls_after: Option<u64>,
    /// How fast the function ran on each side, if cycles or time are compared.
    #[serde(flatten)]
    pub speed: Option<Speed>,
    #[serde(skip)]
    instructions: [u64; 2],
}

/// The cost of a function per instruction, which does not depend on how often it ran. All of it is
/// interpolated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Speed {
    /// The instructions per cycle in the baseline, if cycles are compared and it ran there.
    pub ipc_before: Option<f64>,
    /// The same on the other side.
    pub ipc_after: Option<f64>,
    /// How many times as fast each instruction is on the other side, if it ran on both.
    pub speedup: Option<f64>,
    /// What the baseline's instructions would save at the other side's speed.
    pub gain: Option<i64>,
}

impl Speed {
    fn of(change: &Change, metric: Metric) -> Self {
        let [before, after] =
            [(change.before, BEFORE), (change.after, AFTER)].map(|(cost, side)| {
                let instructions = change.instructions[side];
                (cost > 0 && instructions > 0).then(|| instructions as f64 / cost as f64)
            });
        let speedup = before.zip(after).map(|(before, after)| after / before);
        Self {
            ipc_before: before.filter(|_| metric == Metric::Cycles),
            ipc_after: after.filter(|_| metric == Metric::Cycles),
            speedup,
            gain: speedup.map(|it| (change.before as f64 * (1.0 - 1.0 / it)).round() as i64),
        }
    }
}

/// A chain of calls whose last function costs more than before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct GrownPath {
    /// The names of the functions, with the outermost first.
    pub path: Vec<String>,
    /// The cost of the last function itself on this path, in the baseline.
    pub before: u64,
    /// Its cost on the other side.
    pub after: u64,
    /// The difference between the two.
    pub delta: u64,
}

/// The differences between two profiles.
#[derive(Debug, Default, Serialize)]
pub struct Diff {
    /// The name of the metric, such as `instructions`, `cycles` or a sampled event.
    pub unit: String,
    /// The function below which costs were counted, if the comparison was limited to one.
    pub below: Option<String>,
    /// The total of the baseline.
    pub before: u64,
    /// The total of the other side.
    pub after: u64,
    /// Every function of either side, with the biggest change or the biggest gain first.
    pub functions: Vec<Change>,
    /// Whether the functions are ranked by their gain.
    #[serde(skip)]
    pub is_ranked_by_gain: bool,
    /// The cost that only changed its function.
    pub moves: Vec<Move>,
    /// The call paths that grew most.
    pub paths: Vec<GrownPath>,
    /// Every call path of either side.
    #[serde(skip)]
    pub stacks: CallPaths,
    /// The cost of each function on both sides, including everything that it called.
    #[serde(skip)]
    totals: BTreeMap<String, [u64; 2]>,
}

impl Diff {
    /// Compares the baseline with the other side. With `below`, it counts only the calls of that
    /// function and what ran inside them.
    pub fn of(unit: &str, sides: [Side<'_>; 2], below: Option<&str>) -> Self {
        let mut paths = CallPaths::default();
        let is_traced = sides.iter().all(|side| side.metric.is_traced());
        let mut changes = Changes { is_traced, by_name: BTreeMap::new() };
        for (side, Side { metric, profile, tree }) in sides.into_iter().enumerate() {
            paths.add(side, tree, below);
            if below.is_some() {
                for path in &paths.list {
                    let counts = Counts {
                        own: path.own[side],
                        calls: path.calls[side],
                        instructions: path.instructions[side],
                        ..Counts::default()
                    };
                    changes.add(side, paths.name(path), counts);
                }
                continue;
            }
            for (id, counts) in profile.by_function(metric) {
                let StableName { name, is_part } = StableName::of(&profile.functions[id]);
                changes.add(
                    side,
                    &name,
                    Counts { calls: if is_part { 0 } else { counts.calls }, ..counts },
                );
            }
        }
        let mut functions: Vec<Change> = changes.by_name.into_values().collect();
        functions.sort_by_key(|change| Reverse(change.delta.abs()));
        if let metric @ (Metric::Cycles | Metric::Time) = sides[BEFORE].metric {
            functions.iter_mut().for_each(|change| change.speed = Some(Speed::of(change, metric)));
        }
        let sum = |own: fn(&Change) -> u64| functions.iter().map(own).fold(0, u64::saturating_add);
        Self {
            unit: unit.into(),
            below: below.map(Into::into),
            before: sum(|change| change.before),
            after: sum(|change| change.after),
            moves: moves::find(&paths, &functions),
            paths: grown_paths(&paths, &functions),
            totals: paths.totals().into_iter().map(|(name, sums)| (name.into(), sums)).collect(),
            is_ranked_by_gain: false,
            stacks: paths,
            functions,
        }
    }

    /// Puts the functions that gain most first, if their speed is known. Those that ran on only one
    /// side come last. Moves and grown paths are dropped, because the sides are the same program.
    pub fn rank_by_gain(&mut self) {
        if self.functions.iter().any(|change| change.speed.is_some()) {
            self.functions.sort_by_key(|change| Reverse(change.speed.and_then(|speed| speed.gain)));
            self.moves.clear();
            self.paths.clear();
            self.is_ranked_by_gain = true;
        }
    }

    /// Returns `delta` as a percentage of the baseline's total.
    pub fn percent(&self, delta: i128) -> f64 {
        delta as f64 * 100.0 / self.before.max(1) as f64
    }

    /// Returns by how much the total grew.
    pub fn delta(&self) -> i128 {
        i128::from(self.after) - i128::from(self.before)
    }
}

struct Changes {
    is_traced: bool,
    by_name: BTreeMap<String, Change>,
}

impl Changes {
    fn add(&mut self, side: usize, name: &str, counts: Counts) {
        let Counts { own, calls, instructions, .. } = counts;
        if own == 0 {
            return;
        }
        let no_calls = self.is_traced.then_some(0);
        let change = self.by_name.entry(name.into()).or_insert_with(|| Change {
            name: name.into(),
            calls_before: no_calls,
            calls_after: no_calls,
            ..Change::default()
        });
        change.instructions[side] += instructions;
        let (own_sum, calls_sum) = match side {
            BEFORE => (&mut change.before, &mut change.calls_before),
            _ => (&mut change.after, &mut change.calls_after),
        };
        *own_sum = own_sum.saturating_add(own);
        *calls_sum = calls_sum.map(|sum| sum.saturating_add(calls));
        change.delta = i128::from(change.after) - i128::from(change.before);
    }
}

/// Lists the paths that grew most. A path is left out unless its last function grew too, because
/// inlining or a rename further out gives a function a new path at the same cost.
fn grown_paths(paths: &CallPaths, changes: &[Change]) -> Vec<GrownPath> {
    let growth: BTreeMap<&str, i128> = changes.iter().map(|it| (&*it.name, it.delta)).collect();
    let grown = paths.list.iter().filter(|path| {
        path.own[AFTER] > path.own[BEFORE] && growth.get(paths.name(path)).is_some_and(|&it| it > 0)
    });
    let mut grown: Vec<_> = grown.collect();
    grown.sort_by_key(|path| Reverse(path.own[AFTER] - path.own[BEFORE]));
    let describe = |path: &paths::CallPath| {
        let frames = [path].into_iter().chain(paths.callers(path));
        let mut names: Vec<String> = frames.map(|frame| paths.name(frame).into()).collect();
        names.reverse();
        let [before, after] = path.own;
        GrownPath { path: names, before, after, delta: after - before }
    };
    grown.into_iter().take(MAX_PATHS).map(describe).collect()
}
