//! Fills the memo: finds the path that some atoms take.
//!
//! Recording has no effect on the walker or the sink. A path stops before any block for which the
//! general walker would send an event, so taking a path does exactly what the general walker would.

use super::Walk;
use super::follow::can_fall_through;
use crate::graph::keys::Keys;
use crate::graph::memo::{Arrival, Entry, Key, Pushes, Step};
use crate::graph::{INDIRECT, UNLINKED, Window};
use crate::packet::{Atoms, CodeAddress};
use crate::{BlockId, BranchKind, Edge, Memory, Sink};

/// A path that is not yet in the graph.
struct Found {
    edges: [Edge; Key::MAX_ATOMS as usize],
    len: usize,
    pushes: Pushes,
}

/// Where an edge leads.
enum Next {
    Block(BlockId),
    /// To an address for which the window has no block.
    Elsewhere,
    Indirect,
}

impl<M: Memory, S: Sink> Walk<'_, M, S> {
    /// Adds the key for some atoms from a packed address in `window` to the memo. Returns `None` if
    /// not even the first atom can be part of a path.
    #[inline(never)]
    pub(super) fn record<E: Entry>(
        &mut self,
        window: Window,
        keys: &Keys,
        start: u64,
        atoms: Atoms,
    ) -> Option<()> {
        // The walker's own window is that of the last path which the sink has received.
        let delivered = std::mem::replace(&mut self.window, window);
        let recorded = self.record_in_window::<E>(keys, start, atoms);
        self.window = delivered;
        recorded
    }

    fn record_in_window<E: Entry>(&mut self, keys: &Keys, start: u64, atoms: Atoms) -> Option<()> {
        let mut found =
            Found { edges: [Edge(0); Key::MAX_ATOMS as usize], len: 0, pushes: Pushes::default() };
        self.find_path::<E>(start, atoms, &mut found);
        let edges = &found.edges[..found.len];
        let last = *edges.last()?;
        let used = atoms.split(edges.len() as u32).0;

        // Keys that differ only beyond the end of a path share it, through the key that has just
        // the path's own atoms.
        let own_key = keys.key(start, used)?;
        let table = E::table(&mut self.graph.memo);
        let known = (used != atoms).then(|| table.get(own_key).map(E::step)).flatten();
        let step = match known {
            Some(step) => step,
            None => {
                let (arrival, distance) = match self.successor(last) {
                    Some(next) => (Arrival::DIRECT, distance(start, next)?),
                    None if E::RETURN_STACK && self.calls(last) => (Arrival::INDIRECT_PUSHED, 0),
                    None => (Arrival::INDIRECT, found.pushes.last().unwrap_or(0)),
                };
                let step = Step::new(self.graph.add_path(edges)?, used.len, arrival, distance);
                E::table(&mut self.graph.memo).insert(own_key, E::new(step, found.pushes));
                step
            }
        };
        if used != atoms {
            let entry = E::new(step.cut_short(), found.pushes);
            E::table(&mut self.graph.memo).insert(keys.key(start, atoms)?, entry);
        }
        Some(())
    }

    /// Follows atoms for as long as a path can hold them. It returns an `Option` only so that it
    /// can use `?`.
    #[inline]
    fn find_path<E: Entry>(&mut self, start: u64, atoms: Atoms, found: &mut Found) -> Option<()> {
        let mut block = self.block_in_window(self.narrow(CodeAddress::unpack(start)))?;
        for taken in atoms.iter() {
            let edge = Edge::new(block, taken);
            let next = match self.graph.links[edge.index()] {
                INDIRECT => Next::Indirect,
                UNLINKED => {
                    let next = self.link::<E>(edge)?;
                    if E::RETURN_STACK && self.calls(edge) {
                        let Pushes { distances, len } = &mut found.pushes;
                        *distances.get_mut(*len as usize)? =
                            distance(start, self.place_after(block))?;
                        *len += 1;
                    }
                    next
                }
                link => Next::Block(Edge(link).block()),
            };
            found.edges[found.len] = edge;
            found.len += 1;
            let Next::Block(next) = next else { break };
            block = next;
        }
        Some(())
    }

    /// Finds where an unlinked edge leads, and links it by the rules of [`Self::leave`]. Returns
    /// `None` if only the general walker can run the edge.
    fn link<E: Entry>(&mut self, edge: Edge) -> Option<Next> {
        let block = self.graph.block(edge.block());
        let branch = block.branch?;
        let needs_event = match edge.taken() {
            true => branch.kind == BranchKind::ExceptionReturn,
            false => !can_fall_through(block, branch),
        };
        if needs_event {
            return None;
        }
        let (next, link) = match self.successor(edge) {
            None => (Next::Indirect, INDIRECT),
            Some(target) => match self.block_in_window(self.narrow(target)) {
                Some(block) => (Next::Block(block), Edge::new(block, false).0),
                None => (Next::Elsewhere, UNLINKED),
            },
        };
        if !(E::RETURN_STACK && self.calls(edge)) {
            self.graph.links[edge.index()] = link;
        }
        Some(next)
    }

    fn calls(&self, edge: Edge) -> bool {
        let branch = self.graph.block(edge.block()).branch;
        edge.taken() && branch.is_some_and(|branch| branch.kind == BranchKind::Call)
    }
}

/// The bytes from one packed address to another, if they fit an entry of the memo.
fn distance(from: u64, to: CodeAddress) -> Option<i32> {
    i32::try_from(to.pack().wrapping_sub(from) as i64).ok()
}
