//! The calling-context tree: a node for each distinct stack.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    ops::{AddAssign, Index},
};

use coretrail_input::model::{Metric, Scope};
use rustc_hash::FxHashMap;

use crate::profile::{Counts, FunctionId, Functions, Location, Profile, Row};

/// An index into a [`CallTree`]. A parent has a lower index than its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

/// How a frame came to lie above the one below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    /// By a call, or as the true start of a stack.
    Call,
    /// By a tail call, or by a jump to a part that was split off, such as `f.cold`.
    Jump,
    /// As a function that the compiler inlined into the frame below.
    Inlined,
    /// As the handler of a signal.
    Signal,
    /// As the vector of a system call, fault or interrupt.
    Exception,
    /// The frames below this one are missing: trace began or resumed here, or a sample was cut.
    Unknown,
}

impl Link {
    /// Returns the stable name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Jump => "jump",
            Self::Inlined => "inlined",
            Self::Signal => "signal",
            Self::Exception => "exception",
            Self::Unknown => "unknown",
        }
    }
}

/// The unit in which time is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    /// Nanoseconds.
    Nanoseconds,
    /// Ticks of a trace clock whose rate the input does not give.
    Ticks,
}

/// What some code cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The count of the tree's [metric](CallTree::metric).
    pub weight: u64,
    /// The number of instructions for trace, or the number of samples.
    pub count: u64,
    /// The taken branches.
    pub branches: u64,
    /// The cycles, interpolated between the trace's cycle counts.
    pub cycles: u64,
    /// The time in traced code, interpolated between the trace's timestamps.
    pub time: u64,
    /// The time during which the thread was not traced, because it was in the kernel or had no CPU.
    pub paused: u64,
    /// The part of `paused` during which the thread had no CPU.
    pub off_cpu: u64,
}

impl Cost {
    /// Returns the count of a metric that comes from trace, or the weight for a sampled event.
    pub fn of(&self, metric: Metric) -> u64 {
        match metric {
            Metric::Instructions => self.count,
            Metric::Branches => self.branches,
            Metric::Cycles => self.cycles,
            Metric::Time => self.time,
            Metric::OffCpu => self.off_cpu,
            Metric::Wall => self.time.saturating_add(self.paused),
            Metric::Event(_) => self.weight,
        }
    }
}

impl AddAssign for Cost {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.count = self.count.saturating_add(other.count);
        self.branches = self.branches.saturating_add(other.branches);
        self.cycles = self.cycles.saturating_add(other.cycles);
        self.time = self.time.saturating_add(other.time);
        self.paused = self.paused.saturating_add(other.paused);
        self.off_cpu = self.off_cpu.saturating_add(other.off_cpu);
    }
}

/// The part of a node's own cost that one thread had on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodePart {
    /// The node.
    pub node: NodeId,
    /// The thread and the CPU.
    pub scope: Scope,
    /// The cost of the node's function itself.
    pub own: Cost,
    /// How often trace entered the function.
    pub calls: u64,
}

/// One function, reached by one chain of callers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// The function, in [`CallTree::functions`].
    pub function: FunctionId,
    /// The node of the caller, or `None` for a root.
    pub parent: Option<NodeId>,
    /// The nodes of the callees, heaviest first.
    pub children: Vec<NodeId>,
    /// How control came here from the parent.
    pub link: Link,
    /// The frame was deduced from a return into it, or was one of several that a `longjmp` or a
    /// throw may have landed in.
    pub inferred: bool,
    /// The cost of the function itself, with these callers.
    pub own: Cost,
    /// `own`, and the cost of all descendants.
    pub total: Cost,
    /// How often trace entered the function here.
    pub calls: u64,
}

/// The sums of some nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    /// The cost of the nodes themselves.
    pub own: Cost,
    /// Their cost with that of their descendants. Recursion adds to it only once.
    pub total: Cost,
    /// How often trace entered the nodes.
    pub calls: u64,
}

/// A step of [`CallTree::walk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    /// The walk comes to a node, before its children.
    Enter(NodeId),
    /// The walk has been through all of the node's children.
    Leave(NodeId),
}

/// The stacks of all admitted threads, merged.
#[derive(Debug, Default)]
pub struct CallTree {
    /// The functions that the nodes refer to.
    pub functions: Functions,
    /// The outermost frames, heaviest first.
    pub roots: Vec<NodeId>,
    /// What [`Cost::weight`] measures.
    pub metric: Metric,
    /// Whether [`Cost::cycles`] is known.
    pub has_cycles: bool,
    /// The unit of [`Cost::time`], if that is known. Time is always interpolated.
    pub time_unit: Option<TimeUnit>,
    /// The cost of the pauses at each instruction. Only `paused` and `off_cpu` are set.
    pub pauses: BTreeMap<Location, Cost>,
    pub(super) nodes: Vec<Node>,
    /// The scope of each node that ran in only one. This and `parts` are empty unless costs were to be
    /// kept by scope.
    pub(super) scopes: Vec<Scope>,
    /// The parts of the other nodes, ordered by node.
    pub(super) parts: Vec<NodePart>,
    /// For each node up to the last that has parts, the index in `parts` at which its own would begin.
    pub(super) first_parts: Vec<u32>,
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

    /// Lists all nodes, each after its parent.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), node))
    }

    /// Returns everything that was counted.
    pub fn total(&self) -> Cost {
        let mut total = Cost::default();
        self.roots.iter().for_each(|&root| total += self[root].total);
        total
    }

    /// Lists the parts of a node. Unless costs were kept by scope, each node is one part of no known
    /// scope.
    pub fn parts_of(&self, node: NodeId) -> impl Iterator<Item = NodePart> {
        let first = self.first_parts.get(node.0 as usize);
        let later = first.map_or(&[][..], |&first| &self.parts[first as usize..]);
        let parts = &later[..later.iter().take_while(|part| part.node == node).count()];
        let Node { own, calls, .. } = self[node];
        let scope = self.scopes.get(node.0 as usize).copied();
        let is_whole = parts.is_empty() && (scope.is_none() || own != Cost::default() || calls > 0);
        let whole = NodePart { node, scope: scope.unwrap_or_default(), own, calls };
        parts.iter().copied().chain(is_whole.then_some(whole))
    }

    /// Makes the flat profile of a tree from trace. It has threads and CPUs if the tree has parts.
    pub fn profile(&self) -> Profile {
        let mut sums = BTreeMap::<_, Counts>::new();
        for NodePart { node, scope, own, calls } in
            self.nodes().flat_map(|(id, _)| self.parts_of(id))
        {
            *sums.entry((self[node].function, scope)).or_default() +=
                Counts { own: own.weight, instructions: own.count, calls, ..Counts::default() };
        }
        let row = |((function, scope), counts)| Row {
            function,
            scope,
            metric: self.metric,
            counts,
            detail: None,
        };
        let rows = sums.into_iter().map(row).collect();
        Profile { functions: self.functions.clone(), rows, ..Profile::default() }
    }

    /// Lists a node, and then its ancestors from the innermost to the outermost.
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

    /// Returns the sums of each function, with the largest total first.
    pub fn by_function(&self) -> Vec<(FunctionId, Sums)> {
        self.sum_by(|node| Some(node.function))
    }

    /// Returns the sums of `function` for each of its callers, with the largest total first. The
    /// caller is `None` where there is none, or where it is unknown.
    pub fn callers(&self, function: FunctionId) -> Vec<(Option<FunctionId>, Sums)> {
        self.sum_by(|node| (node.function == function).then(|| self.caller(node)))
    }

    /// Returns the sums of the calls that `function` made, for each callee, with the largest total
    /// first.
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
        // Each sum comes with the number of its nodes that the walk is inside.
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
