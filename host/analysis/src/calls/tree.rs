//! The calling-context tree: a node for each distinct stack.

use std::{
    cmp::Reverse,
    ops::{AddAssign, Index},
};

use coretrail_input::model::Metric;
use rustc_hash::FxHashMap;

use crate::profile::{FunctionId, Functions};

/// An index into a [`CallTree`]. A parent's is lower than its children's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

/// How a frame came to lie above the one below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    /// By a call, or as the true start of a stack.
    Call,
    /// By a tail call, or by a jump to a part that was split off, such as `f.cold`.
    Jump,
    Signal,
    /// As the vector of a system call, fault or interrupt.
    Exception,
    /// The frames below this one are missing: trace began or resumed here, or a sample was cut.
    Unknown,
}

impl Link {
    /// The stable name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Jump => "jump",
            Self::Signal => "signal",
            Self::Exception => "exception",
            Self::Unknown => "unknown",
        }
    }
}

/// What time is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Nanoseconds,
    /// Ticks of a trace clock whose rate the input does not give.
    Ticks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Instructions for trace; the sum of periods for samples.
    pub weight: u64,
    pub samples: u64,
    /// Interpolated between the trace's cycle counts.
    pub cycles: u64,
    /// Interpolated between the trace's timestamps. It leaves out the time that was not traced.
    pub time: u64,
}

impl AddAssign for Cost {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.samples += other.samples;
        self.cycles = self.cycles.saturating_add(other.cycles);
        self.time = self.time.saturating_add(other.time);
    }
}

/// One function, reached by one chain of callers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub function: FunctionId,
    pub parent: Option<NodeId>,
    /// Heaviest first.
    pub children: Vec<NodeId>,
    pub link: Link,
    /// The frame was deduced from a return into it, or was one of several that a `longjmp` or a
    /// throw may have landed in.
    pub inferred: bool,
    pub own: Cost,
    /// `own` with that of all descendants.
    pub total: Cost,
    /// How often trace entered the function here.
    pub calls: u64,
}

/// The sums of some nodes, in which recursion adds to `total` once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub own: Cost,
    pub total: Cost,
    pub calls: u64,
}

/// A step of [`CallTree::walk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    Enter(NodeId),
    Leave(NodeId),
}

/// The stacks of all admitted threads, merged.
#[derive(Debug, Default)]
pub struct CallTree {
    pub functions: Functions,
    /// Heaviest first.
    pub roots: Vec<NodeId>,
    /// What [`Cost::weight`] measures.
    pub metric: Metric,
    /// Whether [`Cost::cycles`] is known.
    pub has_cycles: bool,
    /// The unit of [`Cost::time`], if that is known. Time is always interpolated.
    pub time_unit: Option<TimeUnit>,
    nodes: Vec<Node>,
}

impl Index<NodeId> for CallTree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl CallTree {
    /// No node lies deeper. Deeper frames are listed side by side at this depth, so the counts of
    /// each function, and the totals of the frames above, stay exact.
    pub const MAX_DEPTH: u32 = 512;

    /// What to show below a node whose link is [`Link::Unknown`].
    pub const UNKNOWN_CALLER: &'static str = "[unknown caller]";

    /// All nodes, each after its parent.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), node))
    }

    /// Everything that was counted.
    pub fn total(&self) -> Cost {
        let mut total = Cost::default();
        self.roots.iter().for_each(|&root| total += self[root].total);
        total
    }

    /// A node, then its ancestors outward.
    pub fn stack(&self, id: NodeId) -> impl Iterator<Item = &Node> {
        std::iter::successors(Some(&self[id]), |node| Some(&self[node.parent?]))
    }

    /// Enters and leaves every node, depth first and heaviest first.
    pub fn walk(&self) -> impl Iterator<Item = Visit> {
        let mut ahead: Vec<Visit> = self.roots.iter().rev().map(|&id| Visit::Enter(id)).collect();
        std::iter::from_fn(move || {
            let visit = ahead.pop()?;
            if let Visit::Enter(id) = visit {
                ahead.push(Visit::Leave(id));
                ahead.extend(self[id].children.iter().rev().map(|&id| Visit::Enter(id)));
            }
            Some(visit)
        })
    }

    /// The sums of each function, largest total first.
    pub fn by_function(&self) -> Vec<(FunctionId, Sums)> {
        self.sum_by(|node| Some(node.function))
    }

    /// The sums of `function` by the function that called it; `None` where there is no caller or it
    /// is unknown. Largest total first.
    pub fn callers(&self, function: FunctionId) -> Vec<(Option<FunctionId>, Sums)> {
        self.sum_by(|node| (node.function == function).then(|| self.caller(node)))
    }

    /// The sums of the functions that `function` called, for those calls. Largest total first.
    pub fn callees(&self, function: FunctionId) -> Vec<(FunctionId, Sums)> {
        self.sum_by(|node| (self.caller(node) == Some(function)).then_some(node.function))
    }

    fn caller(&self, node: &Node) -> Option<FunctionId> {
        Some(self[node.parent.filter(|_| node.link != Link::Unknown)?].function)
    }

    fn sum_by<K: Copy + Ord + std::hash::Hash>(
        &self,
        key: impl Fn(&Node) -> Option<K>,
    ) -> Vec<(K, Sums)> {
        // Beside each sum, how many of its nodes the walk is inside.
        let mut sums: FxHashMap<K, (Sums, u32)> = FxHashMap::default();
        for visit in self.walk() {
            let (Visit::Enter(id) | Visit::Leave(id)) = visit;
            let node = &self[id];
            let Some(key) = key(node) else { continue };
            let (sum, open) = sums.entry(key).or_default();
            if visit == Visit::Leave(id) {
                *open -= 1;
                continue;
            }
            sum.own += node.own;
            sum.calls += node.calls;
            if *open == 0 {
                sum.total += node.total;
            }
            *open += 1;
        }
        let mut sums: Vec<_> = sums.into_iter().map(|(key, (sum, _))| (key, sum)).collect();
        sums.sort_unstable_by_key(|&(key, sum)| (Reverse(sum.total.weight), key));
        sums
    }
}

/// A tree that is still growing. Slot [`Draft::BASE`] stands below its roots.
pub(super) struct Draft {
    pub slots: Vec<Slot>,
    ids: FxHashMap<(u32, FunctionId, bool), u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub function: FunctionId,
    pub parent: u32,
    pub depth: u32,
    pub link: Link,
    pub inferred: bool,
    pub own: Cost,
    pub calls: u64,
}

impl Slot {
    const EMPTY: Self = Self {
        function: FunctionId(0),
        parent: Draft::BASE,
        depth: 0,
        link: Link::Call,
        inferred: false,
        own: Cost { weight: 0, samples: 0, cycles: 0, time: 0 },
        calls: 0,
    };
}

impl Default for Draft {
    fn default() -> Self {
        Self { slots: vec![Slot::EMPTY], ids: FxHashMap::default() }
    }
}

impl Draft {
    pub const BASE: u32 = 0;

    /// The slot for `function` above `parent`.
    #[inline]
    pub fn child(&mut self, mut parent: u32, function: FunctionId, mut link: Link) -> u32 {
        let below = &self.slots[parent as usize];
        let depth = (below.depth + 1).min(CallTree::MAX_DEPTH);
        if below.depth == CallTree::MAX_DEPTH {
            (parent, link) = (below.parent, Link::Unknown);
        }
        let id = *self.ids.entry((parent, function, link == Link::Unknown)).or_insert_with(|| {
            self.slots.push(Slot { function, parent, depth, link, ..Slot::EMPTY });
            self.slots.len() as u32 - 1
        });
        let slot = &mut self.slots[id as usize];
        if slot.link != link {
            slot.link = Link::Call;
        }
        id
    }

    /// Drops the slots in and above which nothing was counted.
    pub fn finish(self, functions: Functions) -> CallTree {
        let mut totals: Vec<Cost> = self.slots.iter().map(|slot| slot.own).collect();
        for (index, slot) in self.slots.iter().enumerate().skip(1).rev() {
            let total = totals[index];
            totals[slot.parent as usize] += total;
        }
        let (mut nodes, mut roots) = (Vec::<Node>::new(), Vec::new());
        let mut ids = vec![None; self.slots.len()];
        for (index, (slot, total)) in self.slots.into_iter().zip(totals).enumerate().skip(1) {
            if total == Cost::default() {
                continue;
            }
            let (id, parent) = (NodeId(nodes.len() as u32), ids[slot.parent as usize]);
            ids[index] = Some(id);
            match parent {
                Some(NodeId(parent)) => nodes[parent as usize].children.push(id),
                None => roots.push(id),
            }
            let Slot { function, link, inferred, own, calls, .. } = slot;
            let children = Vec::new();
            nodes.push(Node { function, parent, children, link, inferred, own, total, calls });
        }
        let weights: Vec<u64> = nodes.iter().map(|node| node.total.weight).collect();
        for list in nodes.iter_mut().map(|node| &mut node.children).chain([&mut roots]) {
            list.sort_by_key(|id| Reverse(weights[id.0 as usize]));
        }
        CallTree { functions, roots, nodes, ..CallTree::default() }
    }
}
