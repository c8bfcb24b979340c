//! Atoms: whole blocks, one after another.

use super::{Position, Walk};
use crate::graph::INDIRECT;
use crate::packet::{Atoms, Place};
use crate::{Address, Block, BlockId, Branch, BranchKind, Edge, Event, Isa, Memory, Sink, Target};

impl<M: Memory, S: Sink> Walk<'_, M, S> {
    /// Runs one block, up to a waypoint, for each atom.
    #[inline]
    pub fn atoms(&mut self, atoms: Atoms) {
        let Atoms { mut bits, len } = atoms;
        let mut left = len as usize;
        while left > 0 {
            let Some(block) = self.enter() else { return };
            if self.batch.is_full() {
                self.flush();
            }
            let links = &self.graph.links[..];
            let mut edge = Edge::new(block, false);
            let mut link = edge.0;
            let mut linked = 0;
            for slot in &mut self.batch.room()[..left] {
                edge = Edge(link | bits & 1);
                link = links[edge.index()];
                *slot = edge;
                if link >= INDIRECT {
                    break;
                }
                bits >>= 1;
                linked += 1;
            }
            let used_another = if link < INDIRECT {
                self.batch.advance(linked);
                self.state.position = Position::Block(Edge(link).block());
                return;
            } else if link == INDIRECT {
                self.batch.advance(linked + 1);
                self.state.position = Position::Target { pushed: false };
                true
            } else {
                self.batch.advance(linked);
                let at_waypoint = self.leave(edge.block(), edge.taken());
                if !at_waypoint {
                    self.run_to_waypoint();
                }
                at_waypoint
            };
            bits >>= u32::from(used_another);
            left -= linked + usize::from(used_another);
        }
    }

    /// Runs a whole block, finds where it leads, and links it there if nothing else needs doing
    /// the next time. Returns whether it ended in a waypoint.
    #[inline(never)]
    pub(super) fn leave(&mut self, id: BlockId, taken: bool) -> bool {
        let block = *self.graph.block(id);
        let region = self.window.region;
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

        let target = match branch.target {
            Target::Indirect if taken => {
                self.state.position = Position::Target { pushed };
                if branch.kind != BranchKind::ExceptionReturn {
                    if plain {
                        self.graph.links[edge.index()] = INDIRECT;
                    }
                } else if options.reports_exception_returns {
                    self.event(Event::ExceptionReturn);
                }
                return true;
            }
            Target::Direct(displacement) if taken => {
                let Address(source) = region.address(block.last());
                let address = source.wrapping_add_signed(displacement.into());
                self.narrow(Place { address, thumb: next.thumb != branch.exchanges })
            }
            _ => next,
        };
        self.state.position = Position::At(target);
        if plain
            && self.window.contains(target.address)
            && let Some(successor) =
                self.graph.block_at(&self.window, target.address, self.isa(target), self.memory)
        {
            self.graph.links[edge.index()] = Edge::new(successor, false).0;
            self.state.position = Position::Block(successor);
        }
        true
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
