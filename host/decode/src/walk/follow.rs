//! Follows atoms, each of which runs whole blocks up to the next waypoint.

use super::{Position, Walk};
use crate::graph::{INDIRECT, UNLINKED};
use crate::packet::{Atoms, CodeAddress};
use crate::{Address, Block, BlockId, Branch, BranchKind, Edge, Event, Isa, Memory, Sink, Target};

impl<M: Memory, S: Sink> Walk<'_, M, S> {
    /// Runs one block, up to a waypoint, for each atom.
    #[inline]
    pub fn atoms(&mut self, atoms: Atoms) {
        for taken in atoms.iter() {
            if !self.atom(taken) {
                return;
            }
        }
    }

    /// Runs up to the next waypoint. Returns false if it is not known where execution stands.
    #[inline]
    pub(super) fn atom(&mut self, taken: bool) -> bool {
        loop {
            let Some(block) = self.enter() else { return false };
            let edge = Edge::new(block, taken);
            let link = self.graph.links[edge.index()];
            self.state.position = match link {
                UNLINKED if self.leave(block, taken) => return true,
                UNLINKED => {
                    self.run_to_waypoint();
                    continue;
                }
                INDIRECT => Position::Target { pushed: false },
                _ => Position::Block(Edge(link).block()),
            };
            self.push(edge);
            return true;
        }
    }

    /// Runs a whole block, and finds where it leads. It links the edge to that place, unless the
    /// edge needs more work each time that it runs. Returns whether the block ended in a waypoint.
    #[inline(never)]
    pub(super) fn leave(&mut self, id: BlockId, taken: bool) -> bool {
        let block = *self.graph.block(id);
        let next = self.place_after(id);
        let Some(branch) = block.branch else {
            self.push(Edge::new(id, false));
            self.state.position = Position::At(next);
            return false;
        };

        let options = self.state.options;
        let impossible = !taken && !can_fall_through(&block, branch);
        if impossible && !self.tolerate(id) {
            return true;
        }
        let edge = Edge::new(id, taken);
        self.push(edge);

        let calls = taken && branch.kind == BranchKind::Call;
        // The unit empties its stack at a sync point, and fills it from the next address on.
        let pushed = calls && options.rules.return_stack && !self.state.after_sync;
        if pushed {
            self.state.returns.push(next);
        }
        let plain = !(impossible || calls && options.rules.return_stack);

        let Some(target) = self.successor(edge) else {
            self.state.position = Position::Target { pushed };
            if branch.kind != BranchKind::ExceptionReturn {
                if plain {
                    self.graph.links[edge.index()] = INDIRECT;
                }
            } else if options.reports_exception_returns {
                self.event(Event::ExceptionReturn);
            }
            return true;
        };
        let target = self.narrow(target);
        self.state.position = Position::At(target);
        if plain && let Some(successor) = self.block_in_window(target) {
            self.graph.links[edge.index()] = Edge::new(successor, false).0;
            self.state.position = Position::Block(successor);
        }
        true
    }

    /// Where an edge of the current window leads, or `None` if only the trace can say. The address
    /// has not been [narrowed](Self::narrow).
    #[inline]
    pub(super) fn successor(&self, edge: Edge) -> Option<CodeAddress> {
        let block = self.graph.block(edge.block());
        let next = self.place_after(edge.block());
        match block.branch.filter(|_| edge.taken()) {
            Some(Branch { target: Target::Indirect, .. }) => None,
            Some(Branch { target: Target::Direct(displacement), exchanges, .. }) => {
                let Address(source) = self.window.region.address(block.last());
                let address = source.wrapping_add_signed(displacement.into());
                Some(CodeAddress { address, thumb: next.thumb != exchanges })
            }
            _ => Some(next),
        }
    }

    /// The block at an address, if the current window has one there.
    #[inline]
    pub(super) fn block_in_window(&mut self, place: CodeAddress) -> Option<BlockId> {
        if !self.window.contains(place.address) {
            return None;
        }
        self.graph.block_at(&self.window, place.address, self.isa(place), self.memory)
    }
}

/// Whether an N atom can be right for the block's branch.
pub(super) fn can_fall_through(block: &Block, branch: Branch) -> bool {
    // An IT instruction covers up to four more, and may lie before the block.
    let maybe_in_it_block = block.isa == Isa::T32 && block.instructions <= 4;
    // Some units trace a branch to the next instruction as not taken.
    let leads_on = [Target::Next, Target::Direct(block.last_size.into())].contains(&branch.target);
    branch.conditional || maybe_in_it_block || leads_on
}
