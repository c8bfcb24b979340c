//! Finds cost that only moved from one function to another, by inlining or by a rename.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Serialize;

use super::{
    Change,
    paths::{AFTER, BEFORE, CallPaths},
};

/// Calls count as inlined if their cost fell by this factor. Compilers often keep a rare call.
const MOSTLY_GONE: u64 = 10;

/// How cost came to be counted under another name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MoveKind {
    /// A function is gone, and a new one has the same callers and the same number of calls.
    Renamed,
    /// A function no longer makes some calls, and it grew.
    Inlined,
    /// A function makes new calls, and it shrank.
    Outlined,
}

/// Cost that one function lost and another gained. It is inferred from the counts, not from the
/// code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Move {
    /// The likely cause.
    pub kind: MoveKind,
    /// The function that had the cost before.
    pub from: String,
    /// The function that has it now.
    pub to: String,
    /// The part of the growth of `to` that `from` lost.
    pub cost: u64,
}

/// Lists the moves, largest first. No function gives more than it lost or takes more than it
/// gained.
pub(super) fn find(paths: &CallPaths, changes: &[Change]) -> Vec<Move> {
    let on_both_sides: BTreeSet<&str> =
        changes.iter().filter(|it| it.before > 0 && it.after > 0).map(|it| &*it.name).collect();
    let renames = renames(paths, changes, &on_both_sides);
    let mut candidates = BTreeMap::<_, u64>::new();
    candidates.extend(renames.iter().map(|&(from, to)| ((MoveKind::Renamed, from, to), u64::MAX)));
    for ((host, callee), [before, after]) in costs_by_caller(paths, &on_both_sides, &renames) {
        if after <= before / MOSTLY_GONE {
            candidates.insert((MoveKind::Inlined, callee, host), before - after);
        } else if before <= after / MOSTLY_GONE {
            candidates.insert((MoveKind::Outlined, host, callee), after - before);
        }
    }

    let mut unexplained: BTreeMap<&str, i128> =
        changes.iter().map(|change| (change.name.as_str(), change.delta)).collect();
    let mut moves = Vec::new();
    for ((kind, from, to), most) in candidates {
        let delta = |name| unexplained.get(name).copied().unwrap_or(0);
        let cost = i128::from(most).min(-delta(from)).min(delta(to));
        if cost > 0 {
            *unexplained.entry(from).or_default() += cost;
            *unexplained.entry(to).or_default() -= cost;
            moves.push(Move { kind, from: from.into(), to: to.into(), cost: cost as u64 });
        }
    }
    moves.sort_by_key(|moved| Reverse(moved.cost));
    moves
}

/// Sums the own cost of each function by its nearest caller that both sides have. Whole paths
/// cannot be compared, because a change further out would make all of them new.
fn costs_by_caller<'a>(
    paths: &'a CallPaths,
    on_both_sides: &BTreeSet<&str>,
    renames: &[(&str, &str)],
) -> BTreeMap<(&'a str, &'a str), [u64; 2]> {
    let renamed: BTreeSet<&str> = renames.iter().flat_map(|&(from, to)| [from, to]).collect();
    let mut costs = BTreeMap::<_, [u64; 2]>::new();
    for path in &paths.list {
        let mut callers = paths.callers(path).map(|caller| paths.name(caller));
        let host = callers.find(|name| on_both_sides.contains(name) || renamed.contains(name));
        // What a renamed function calls stays in place, although the name of its caller changes.
        if let Some(host) = host.filter(|name| !renamed.contains(name)) {
            let sums = costs.entry((host, paths.name(path))).or_default();
            *sums = [BEFORE, AFTER].map(|side| sums[side].saturating_add(path.own[side]));
        }
    }
    costs
}

/// Pairs the functions that are gone with new ones that are called in the same way.
fn renames<'a>(
    paths: &'a CallPaths,
    changes: &'a [Change],
    on_both_sides: &BTreeSet<&str>,
) -> Vec<(&'a str, &'a str)> {
    let mut callers = BTreeMap::<&str, BTreeSet<&str>>::new();
    for path in &paths.list {
        // The direct caller may have been renamed too.
        let mut names = paths.callers(path).map(|caller| paths.name(caller));
        let known = names.find(|name| on_both_sides.contains(name));
        callers.entry(paths.name(path)).or_default().extend(known);
    }
    let mut alike = BTreeMap::<_, [Vec<&Change>; 2]>::new();
    for change in changes.iter().filter(|change| !on_both_sides.contains(&*change.name)) {
        let (side, calls) = match change.before {
            0 => (AFTER, change.calls_after),
            _ => (BEFORE, change.calls_before),
        };
        let callers = callers.get(&*change.name).filter(|callers| !callers.is_empty());
        if calls.is_some() || callers.is_some() {
            alike.entry((calls, callers)).or_default()[side].push(change);
        }
    }
    // The changes are sorted by size, so the largest function is paired with the largest.
    let pairs = alike.into_values().flat_map(|[gone, new]| gone.into_iter().zip(new));
    pairs.map(|(gone, new)| (gone.name.as_str(), new.name.as_str())).collect()
}
