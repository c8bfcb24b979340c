//! Turns the slots of a draft into the nodes of a tree.

use std::cmp::Reverse;

use coretrail_input::model::Scope;

use super::{Draft, Slot};
use crate::{
    calls::tree::{Cost, Node, NodeId},
    profile::FunctionId,
};

/// The order of a draft's slots in the tree: depth first, and heaviest first.
pub(super) struct Order {
    /// The slot of each node.
    slot_of: Vec<u32>,
    /// These are indexed by slot. A slot in and above which nothing was counted has no node.
    pub node_of: Vec<Option<NodeId>>,
    /// The children of slot `i` are `children[bounds[i]..bounds[i + 1]]`.
    bounds: Vec<u32>,
    children: Vec<Sibling>,
}

/// A slot with all that orders it among its siblings.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Sibling {
    weight: Reverse<u64>,
    function: FunctionId,
    is_unknown: bool,
    slot: u32,
}

impl Order {
    pub fn of(slots: &[Slot]) -> Self {
        // This has the total weight of each slot in or above which anything was counted.
        let mut totals = vec![None; slots.len()];
        let mut bounds = vec![0_u32; slots.len() + 1];
        for (index, slot) in slots.iter().enumerate().skip(1).rev() {
            let add = |total: Option<u64>, more| Some(total.unwrap_or(0).saturating_add(more));
            if slot.own != Cost::default() {
                totals[index] = add(totals[index], slot.own.weight);
            }
            if let Some(total) = totals[index] {
                totals[slot.parent as usize] = add(totals[slot.parent as usize], total);
                bounds[slot.parent as usize] += 1;
            }
        }
        (1..bounds.len()).for_each(|index| bounds[index] += bounds[index - 1]);
        let mut children = vec![Sibling::default(); bounds[slots.len()] as usize];
        for ((slot, &Slot { function, is_unknown, parent, .. }), total) in
            (0..).zip(slots).zip(totals).skip(1)
        {
            let Some(total) = total else { continue };
            bounds[parent as usize] -= 1;
            children[bounds[parent as usize] as usize] =
                Sibling { weight: Reverse(total), function, is_unknown, slot };
        }

        let (mut slot_of, mut node_of) = (Vec::new(), vec![None; slots.len()]);
        let mut ahead = vec![Draft::BASE as usize];
        while let Some(slot) = ahead.pop() {
            if slot != Draft::BASE as usize {
                node_of[slot] = Some(NodeId(slot_of.len() as u32));
                slot_of.push(slot as u32);
            }
            let children = &mut children[bounds[slot] as usize..bounds[slot + 1] as usize];
            children.sort_unstable();
            ahead.extend(children.iter().rev().map(|child| child.slot as usize));
        }
        Self { slot_of, node_of, bounds, children }
    }

    /// Returns the roots, all the nodes, and the scope of each node if it `has_scopes`.
    pub fn nodes(&self, slots: &[Slot], has_scopes: bool) -> (Vec<NodeId>, Vec<Node>, Vec<Scope>) {
        let mut scopes = Vec::new();
        let children_of = |slot: usize| {
            let children =
                &self.children[self.bounds[slot] as usize..self.bounds[slot + 1] as usize];
            let node = |child: &Sibling| self.node_of[child.slot as usize].expect("it has a count");
            children.iter().map(node).collect()
        };
        let node = |&slot: &u32| {
            let it @ &Slot { function, parent, inferred, own, calls, .. } = &slots[slot as usize];
            let (parent, link) = (self.node_of[parent as usize], it.link());
            scopes.extend(has_scopes.then(|| it.scope()));
            let children = children_of(slot as usize);
            Node { function, parent, children, link, inferred, own, total: own, calls }
        };
        let mut nodes: Vec<Node> = self.slot_of.iter().map(node).collect();
        for index in (0..nodes.len()).rev() {
            if let Node { parent: Some(parent), total, .. } = nodes[index] {
                nodes[parent.0 as usize].total += total;
            }
        }
        (children_of(Draft::BASE as usize), nodes, scopes)
    }
}
