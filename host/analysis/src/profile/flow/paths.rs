//! Counts whole paths.
//!
//! What a path adds to the counts depends only on the path and on the [`Standing`] before it. So
//! those pairs are counted, and each path is worked out once.

use std::{hint::select_unpredictable, mem};

use coretrail_decode::{BlockId, Edge, Graph, PathId, Traversal};
use rustc_hash::FxHashMap;

use super::sums::{Completed, NO_BLOCK, Standing, Sums};

/// What is known of one path.
#[derive(Clone, Copy)]
struct Recent {
    /// The latest standing before the path, and how often the path has followed it since it changed.
    before: Standing,
    count: u32,
    after: Standing,
    /// How often it has followed the jumps that have been displaced from `before`.
    fresh: u32,
    first: BlockId,
    /// Whether the path has a taken branch, so that `after` does not depend on `before`.
    jumps: bool,
}

impl Recent {
    /// No source stands as `before` says, so the first traversal does not match it.
    const UNSEEN: Self = Self {
        before: Standing { first: BlockId(0), last: NO_BLOCK },
        count: 0,
        after: Standing::IDLE,
        fresh: 0,
        first: NO_BLOCK,
        jumps: false,
    };

    /// Works out where the path leads from `before`.
    #[cold]
    fn learn(&mut self, path: &[Edge], sums: &Sums, graph: &Graph) {
        self.first = path[0].block();
        let last = path[path.len() - 1].block();
        let last_jump = path.iter().rposition(|&edge| sums.jumps(edge));
        self.jumps = last_jump.is_some();
        let first = match last_jump {
            Some(jump) => path.get(jump + 1).map_or(NO_BLOCK, |edge| edge.block()),
            None => self.before.after(path[0], graph, drop).first,
        };
        self.after = Standing { first, last };
    }
}

/// A count that has been displaced from a [`Recent`].
#[derive(Clone, Copy)]
struct Displaced {
    path: PathId,
    before: Standing,
    count: u32,
}

/// Counts how often each path followed each standing.
#[derive(Default)]
pub(super) struct PathTallies {
    /// This is indexed by path.
    recent: Vec<Recent>,
    /// The displaced counts that [`Recent::fresh`] does not have.
    earlier: FxHashMap<(PathId, Standing), u64>,
    /// This is only room to work in.
    displaced: Vec<Displaced>,
}

impl PathTallies {
    /// Counts paths that follow a standing, and returns the standing after them.
    pub fn add(
        &mut self,
        mut standing: Standing,
        traversals: &[Traversal],
        sums: &mut Sums,
        graph: &Graph,
    ) -> Standing {
        sums.grow(graph);
        self.recent.resize(graph.path_count(), Recent::UNSEEN);
        let mut displaced = mem::take(&mut self.displaced);
        let unused = Displaced { path: PathId(0), before: Standing::IDLE, count: 0 };
        displaced.resize(displaced.len().max(traversals.len()), unused);
        let (all, mut len) = (&mut self.recent[..], 0);
        // Whether the standing has changed is hard to predict, and a wrong guess would keep the
        // processor from overlapping the cache misses. So this loop does not branch on it.
        for traversal in traversals {
            let recent = &mut all[traversal.path().index()];
            let Recent { before, count, .. } = *recent;
            let has_changed = (before != standing) | (count == u32::MAX);
            displaced[len] = Displaced { path: traversal.path(), before, count };
            len += usize::from(has_changed);
            (recent.before, recent.count) =
                (standing, select_unpredictable(has_changed, 0, count) + 1);
            if !recent.jumps && has_changed {
                recent.learn(graph.path(traversal.path()), sums, graph);
            }
            standing = recent.after;
        }
        displaced[..len].iter().for_each(|&it| self.set_aside(it, sums));
        self.displaced = displaced;
        standing
    }

    /// A jump before the path is counted at once, since far fewer pairs of blocks are joined by a jump
    /// than there are pairs of paths.
    #[inline(always)]
    fn set_aside(&mut self, Displaced { path, before, count }: Displaced, sums: &mut Sums) {
        let recent = &mut self.recent[path.index()];
        match recent.fresh.checked_add(count).filter(|_| before.is_jumping()) {
            _ if count == 0 => {}
            Some(fresh) => {
                recent.fresh = fresh;
                sums.complete(
                    Completed::Branch { from: before.last, to: recent.first },
                    count.into(),
                );
            }
            None => *self.earlier.entry((path, before)).or_default() += u64::from(count),
        }
    }

    /// Moves all counts to the blocks.
    pub fn flush(&mut self, sums: &mut Sums, graph: &Graph) {
        sums.grow(graph);
        for path in (0..self.recent.len() as u32).map(PathId) {
            let Recent { before, count, .. } = self.recent[path.index()];
            self.set_aside(Displaced { path, before, count }, sums);
        }
        let mut totals: Vec<u64> = self.recent.iter().map(|it| it.fresh.into()).collect();
        for ((path, before), count) in self.earlier.drain() {
            sums.add(before, sums.head(graph.path(path)), count, graph);
            totals[path.index()] += count;
        }
        for ((path, recent), total) in (0..).map(PathId).zip(self.recent.drain(..)).zip(totals) {
            if total > 0 {
                sums.add_path(graph.path(path), recent.fresh.into(), total);
            }
        }
    }
}
