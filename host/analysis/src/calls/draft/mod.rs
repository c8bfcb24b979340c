//! A call tree that is still growing.

mod order;

use std::mem;

use coretrail_code::tasks::ThreadId;
use coretrail_input::model::{Metric, Scope};
use coretrail_jobs::side_by_side;
use order::Order;

use super::{
    children::{Child, Children, Position},
    moves::{Callee, LinkSet},
    tree::{CallTree, Cost, Link, NodeId, NodePart},
};
use crate::profile::{FunctionId, Functions};

/// Each distinct stack has a slot. The slot [`Draft::BASE`] stands below the roots.
pub(super) struct Draft {
    pub slots: Vec<Slot>,
    pub children: Children,
    /// The costs that were moved out of their slots, to keep them apart by scope. Their nodes are
    /// still slots.
    parts: Vec<NodePart>,
    /// The number of parts after equal ones were last added up.
    distinct_parts: usize,
}

/// Stands for the CPU of a scope. It is 1 for an unknown CPU, and else 2 more than the CPU.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct CpuTag(u32);

impl CpuTag {
    /// The costs are not kept by scope, or there are none.
    pub const NO_SCOPE: Self = Self(0);

    pub fn of(cpu: Option<u32>) -> Self {
        Self(cpu.map_or(1, |cpu| cpu.saturating_add(2)))
    }
}

/// The fields that every call needs come first, so that they mostly share a cache line.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Slot {
    pub calls: u64,
    /// This and `thread` say in which scope `own` and `calls` were counted.
    pub cpu_tag: CpuTag,
    /// The links by which the slot was entered.
    pub links: LinkSet,
    /// Whether the slot is for a frame whose caller is unknown.
    is_unknown: bool,
    pub inferred: bool,
    pub own: Cost,
    pub function: FunctionId,
    pub parent: u32,
    thread: Option<ThreadId>,
    /// See [`Position::hash`].
    hash: u32,
    /// The number of frames up to its own, without those that were revealed after it was made.
    depth: u32,
}

impl Slot {
    const EMPTY: Self = Self {
        function: FunctionId(0),
        parent: Draft::BASE,
        hash: 0,
        depth: 0,
        links: LinkSet::EMPTY,
        is_unknown: false,
        inferred: false,
        cpu_tag: CpuTag::NO_SCOPE,
        thread: None,
        own: Cost { weight: 0, count: 0, branches: 0, cycles: 0, time: 0, paused: 0, off_cpu: 0 },
        calls: 0,
    };

    fn scope(&self) -> Scope {
        Scope { cpu: self.cpu_tag.0.checked_sub(2), thread: self.thread, is_outside_window: false }
    }

    /// A frame that was reached in several ways counts as called. So does a root whose callers were
    /// unknown when it began, since only a graft can tell that they stay so.
    pub fn link(&self) -> Link {
        match self.links.only() {
            _ if self.is_unknown => Link::Unknown,
            None | Some(Link::Unknown) => Link::Call,
            Some(link) => link,
        }
    }
}

impl Default for Draft {
    fn default() -> Self {
        Self {
            slots: vec![Slot::EMPTY],
            children: Children::default(),
            parts: Vec::new(),
            distinct_parts: 0,
        }
    }
}

impl Draft {
    pub const BASE: u32 = 0;

    /// Returns the slot for `function` above `parent`.
    pub fn child(&mut self, parent: u32, function: FunctionId, link: Link) -> u32 {
        self.find_or_add(parent, Callee::new(function, link), link == Link::Unknown).slot
    }

    pub fn position(&self, slot: u32) -> Position {
        Position { slot, hash: self.slots[slot as usize].hash }
    }

    /// Returns the position of `callee` above `parent`, and adds its link.
    ///
    /// A slot at the greatest depth gets no children, so every call from it comes here.
    #[inline(never)]
    pub fn find_or_add(&mut self, parent: u32, callee: Callee, is_unknown: bool) -> Position {
        let Slot { depth, parent: below, .. } = self.slots[parent as usize];
        if depth == CallTree::MAX_DEPTH {
            return self.find_or_add(below, callee, true);
        }
        let fresh = self.slots.len() as u32;
        let child = Child::of(self.position(parent), callee, is_unknown);
        let child = self.children.find_or_add(child, fresh);
        if child.slot == fresh {
            let (function, hash, depth) = (callee.function(), child.hash, depth + 1);
            self.slots.push(Slot { function, parent, hash, depth, is_unknown, ..Slot::EMPTY });
        }
        self.slots[child.slot as usize].links.add(callee.links());
        child
    }

    /// Returns a slot that is to count for a scope, after moving out what it has counted for another.
    #[inline]
    pub fn claim(&mut self, slot: u32, cpu_tag: CpuTag, thread: Option<ThreadId>) -> &mut Slot {
        let known = &self.slots[slot as usize];
        if known.cpu_tag != CpuTag::NO_SCOPE && (known.cpu_tag, known.thread) != (cpu_tag, thread) {
            self.set_apart(slot, known.scope());
        }
        let slot = &mut self.slots[slot as usize];
        (slot.cpu_tag, slot.thread) = (cpu_tag, thread);
        slot
    }

    /// Moves what a slot has counted into a part for `scope`.
    pub fn set_apart(&mut self, slot: u32, scope: Scope) {
        let Slot { own, calls, .. } = &mut self.slots[slot as usize];
        let part =
            NodePart { node: NodeId(slot), scope, own: mem::take(own), calls: mem::take(calls) };
        if part.own != Cost::default() || part.calls > 0 {
            self.add_part(part);
        }
    }

    fn add_part(&mut self, part: NodePart) {
        self.parts.push(part);
        if self.parts.len() > 2 * self.distinct_parts.max(self.slots.len()) {
            add_up(&mut self.parts);
            self.distinct_parts = self.parts.len();
        }
    }

    /// Gives the slot `base` to a caller that a return has revealed. Returns the new base below it.
    pub fn reveal(&mut self, base: u32, function: FunctionId) -> u32 {
        let below = self.slots.len() as u32;
        self.slots.push(Slot { hash: Position::base(below).hash, ..Slot::EMPTY });
        let slot = &mut self.slots[base as usize];
        slot.function = function;
        slot.parent = below;
        slot.inferred = true;
        below
    }

    /// Adds the slots that lie above `base` in `other` to this draft, above `parent`. If `link` is
    /// given, it replaces the link of those that lie directly on `base`.
    pub fn graft(&mut self, other: Self, base: u32, parent: u32, link: Option<Link>) {
        if self.slots.len() == 1 && base == Self::BASE && link.is_none() {
            *self = other;
            return;
        }
        let slots = &other.slots;
        let mut places = vec![None; slots.len()];
        places[base as usize] = Some(parent);
        let mut unplaced = Vec::new();
        for mut at in 0..slots.len() {
            // A revealed caller comes after its callees.
            let mut below = loop {
                match places[at] {
                    Some(place) => break place,
                    None => unplaced.push(at),
                }
                at = slots[at].parent as usize;
            };
            while let Some(at) = unplaced.pop() {
                let slot = &slots[at];
                let link = link.filter(|_| slot.parent == base).unwrap_or(slot.link());
                below = self.child(below, slot.function, link);
                places[at] = Some(below);
                let place = self.claim(below, slot.cpu_tag, slot.thread);
                place.own += slot.own;
                place.calls += slot.calls;
                place.inferred |= slot.inferred;
            }
        }
        for part in other.parts {
            let place = places[part.node.0 as usize].expect("every slot has been placed");
            self.add_part(NodePart { node: NodeId(place), ..part });
        }
    }

    /// Makes the tree, without the slots in and above which nothing was counted. The order of its
    /// nodes does not depend on the order in which the slots were made.
    pub fn finish(mut self, functions: Functions, metric: Metric, jobs: usize) -> CallTree {
        // A slot that has counted for several scopes gets a part for each of them.
        for slot in Vec::from_iter(self.parts.iter().map(|part| part.node.0)) {
            self.claim(slot, CpuTag::NO_SCOPE, None);
        }
        let Self { mut slots, children, mut parts, .. } = self;
        drop(children);
        for part in &mut parts {
            part.own.weight = part.own.of(metric);
            slots[part.node.0 as usize].own += part.own;
            slots[part.node.0 as usize].calls += part.calls;
        }
        slots.iter_mut().for_each(|slot| slot.own.weight = slot.own.of(metric));
        let order = Order::of(&slots);
        let jobs = if parts.len() > MANY_PARTS { jobs } else { 1 };
        let has_scopes = !parts.is_empty() || slots.iter().any(|it| it.cpu_tag != CpuTag::NO_SCOPE);
        let ((roots, nodes, scopes), first_parts) = side_by_side(
            jobs,
            || order.nodes(&slots, has_scopes),
            || {
                let node_of = |part: &NodePart| order.node_of[part.node.0 as usize];
                parts.retain_mut(|part| node_of(part).map(|id| part.node = id).is_some());
                add_up(&mut parts);
                let mut first_parts = Vec::new();
                for (index, part) in (0..).zip(&parts) {
                    first_parts.resize(part.node.0 as usize + 1, index);
                }
                first_parts
            },
        );
        CallTree {
            functions,
            roots,
            nodes,
            scopes,
            parts,
            first_parts,
            metric,
            ..CallTree::default()
        }
    }
}

/// So many parts are worth a thread of their own.
const MANY_PARTS: usize = 1 << 12;

/// Sorts the parts, and adds up those that have the same node and scope.
fn add_up(parts: &mut Vec<NodePart>) {
    // Parts are large, and this sort moves each only once.
    parts.sort_by_cached_key(|part| part.node);
    for of_node in parts.chunk_by_mut(|a, b| a.node == b.node) {
        of_node.sort_unstable_by_key(|part| part.scope);
    }
    parts.dedup_by(|more, kept| {
        let is_same = (more.node, more.scope) == (kept.node, kept.scope);
        if is_same {
            kept.own += more.own;
            kept.calls += more.calls;
        }
        is_same
    });
}
