//! A call tree that is still growing.

use std::{cmp::Reverse, mem};

use coretrail_input::model::{Metric, Scope};

use super::{
    children::{Child, Children, Position},
    steps::LinkSet,
    tree::{CallTree, Cost, Link, Node, NodeId, NodePart},
};
use crate::profile::{FunctionId, Functions};

/// Each distinct stack has a slot. The slot [`Draft::BASE`] stands below the roots.
pub(super) struct Draft {
    pub slots: Vec<Slot>,
    children: Children,
    /// The costs that were moved out of their slots, to keep them apart by scope. Their nodes are
    /// still slots.
    parts: Vec<NodePart>,
    /// The number of parts after equal ones were last added up.
    distinct_parts: usize,
}

/// The fields that every call needs come first, so that they mostly share a cache line.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Slot {
    pub calls: u64,
    /// Lets the builder tell on which CPU `own` and `calls` were counted.
    pub cpu_tag: u32,
    /// The links by which the slot was entered.
    pub links: LinkSet,
    /// Whether the slot is for a frame whose caller is unknown.
    is_unknown: bool,
    pub inferred: bool,
    pub own: Cost,
    pub function: FunctionId,
    pub parent: u32,
    /// See [`Position::stack`].
    stack: u64,
}

impl Slot {
    const EMPTY: Self = Self {
        function: FunctionId(0),
        parent: Draft::BASE,
        stack: 0,
        links: LinkSet::EMPTY,
        is_unknown: false,
        inferred: false,
        cpu_tag: 0,
        own: Cost { weight: 0, count: 0, branches: 0, cycles: 0, time: 0, paused: 0, off_cpu: 0 },
        calls: 0,
    };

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
        let slot = self.find_or_add(self.position(parent), function, link == Link::Unknown).slot;
        self.slots[slot as usize].links.add(link.into());
        slot
    }

    pub fn position(&self, slot: u32) -> Position {
        Position { slot, stack: self.slots[slot as usize].stack }
    }

    /// Does the same as [`Self::child`] without reading a slot, so the caller must add the link.
    #[inline(always)]
    pub fn enter(&mut self, parent: Position, function: FunctionId) -> Position {
        let known = self.children.at_home(Child::of(parent, function, false));
        known.unwrap_or_else(|| self.find_or_add(parent, function, false))
    }

    /// A slot at the greatest depth gets no children, so every call from it comes here.
    #[inline(never)]
    fn find_or_add(
        &mut self,
        parent: Position,
        function: FunctionId,
        is_unknown: bool,
    ) -> Position {
        if parent.depth() == CallTree::MAX_DEPTH {
            let below = self.position(self.slots[parent.slot as usize].parent);
            return self.find_or_add(below, function, true);
        }
        let fresh = self.slots.len() as u32;
        let child = self.children.find_or_add(Child::of(parent, function, is_unknown), fresh);
        if child.slot == fresh {
            let (parent, stack) = (parent.slot, child.stack);
            self.slots.push(Slot { function, parent, stack, is_unknown, ..Slot::EMPTY });
        }
        child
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
        self.slots.push(Slot { stack: Position::base(below).stack, ..Slot::EMPTY });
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
                let place = &mut self.slots[below as usize];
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
    pub fn finish(self, functions: Functions, metric: Metric) -> CallTree {
        let Self { mut slots, children, mut parts, .. } = self;
        drop(children);
        for part in &mut parts {
            part.own.weight = part.own.of(metric);
            slots[part.node.0 as usize].own += part.own;
            slots[part.node.0 as usize].calls += part.calls;
        }
        slots.iter_mut().for_each(|slot| slot.own.weight = slot.own.of(metric));
        let mut node_of = vec![None; if parts.is_empty() { 0 } else { slots.len() }];
        let mut totals: Vec<Cost> = slots.iter().map(|slot| slot.own).collect();
        // The children of slot `i` will be `children[bounds[i]..bounds[i + 1]]`.
        let mut bounds = vec![0; slots.len() + 1];
        let mut counted = Vec::with_capacity(slots.len());
        for (index, slot) in slots.iter().enumerate().skip(1).rev() {
            let total = totals[index];
            if total != Cost::default() {
                totals[slot.parent as usize] += total;
                bounds[slot.parent as usize] += 1;
                counted.push((index as u32, slot.parent));
            }
        }
        (1..bounds.len()).for_each(|index| bounds[index] += bounds[index - 1]);
        let mut children = vec![0; counted.len()];
        for (index, parent) in counted {
            bounds[parent as usize] -= 1;
            children[bounds[parent as usize]] = index;
        }

        let mut roots = Vec::new();
        let mut nodes: Vec<Node> = Vec::with_capacity(children.len());
        let mut ahead = vec![(Self::BASE as usize, None)];
        while let Some((index, parent)) = ahead.pop() {
            let children = &mut children[bounds[index]..bounds[index + 1]];
            children.sort_unstable_by_key(|&child| {
                let Slot { function, is_unknown, .. } = slots[child as usize];
                (Reverse(totals[child as usize].weight), function, is_unknown)
            });
            let id = (index != Self::BASE as usize).then(|| {
                let id = NodeId(nodes.len() as u32);
                parent.map_or(&mut roots, |NodeId(at)| &mut nodes[at as usize].children).push(id);
                node_of.get_mut(index).into_iter().for_each(|node| *node = Some(id));
                let Slot { function, inferred, own, calls, .. } = slots[index];
                let link = slots[index].link();
                let children = Vec::with_capacity(children.len());
                let total = totals[index];
                nodes.push(Node { function, parent, children, link, inferred, own, total, calls });
                id
            });
            ahead.extend(children.iter().rev().map(|&child| (child as usize, id)));
        }
        drop((slots, totals));
        parts.retain_mut(|part| node_of[part.node.0 as usize].map(|id| part.node = id).is_some());
        add_up(&mut parts);
        CallTree { functions, roots, nodes, parts, metric, ..CallTree::default() }
    }
}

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
