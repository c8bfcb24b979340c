//! Straight runs that end where the trace says, which may be inside a block.

use super::follow::can_fall_through;
use super::{Position, Walk};
use crate::packet::CodeAddress;
use crate::{Address, Block, BlockId, Edge, Event, Isa, Memory, Sink, Target};

/// A straight run passes no more blocks than this. It bounds the work that one packet can cause.
const MAX_RUN_BLOCKS: usize = 4096;

/// Where a straight run ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    /// It ends before this address. No waypoint can lie on the way, because that would have had an
    /// atom.
    Before(u64),
    /// It ends with the taken waypoint at this address. The waypoints on the way were not taken.
    Waypoint(u64),
    /// It ends with the instruction at this address.
    Instruction(u64),
}

impl<M: Memory, S: Sink> Walk<'_, M, S> {
    /// Runs the instructions before an exception's preferred return address.
    pub(super) fn run_before(&mut self, address: u64) {
        match self.origin() {
            Some(from) if from.address < address => self.run(Until::Before(address)),
            Some(from) if from.address > address => self.diverge(from, address),
            // No instruction has run in this context, but the exception still belongs to it.
            Some(from) if self.state.space.is_none() => _ = self.select(from),
            _ => {}
        }
    }

    /// Follows ETE's Source Address element, which says that the waypoint at `source` was the next
    /// to be taken.
    pub fn source_address(&mut self, source: CodeAddress) {
        let source = self.narrow(source);
        match self.origin() {
            Some(from) if from.address <= source.address => {}
            from => {
                match from {
                    Some(from) => self.diverge(from, source.address),
                    None => self.cannot_follow(),
                }
                self.go_to(source);
            }
        }
        self.run(Until::Waypoint(source.address));
    }

    /// Follows PTM's Waypoint Update, which says that execution has reached and run the instruction
    /// at `last`.
    pub fn waypoint_update(&mut self, last: CodeAddress) {
        match self.origin() {
            Some(from) if from.address <= last.address => {
                self.run(Until::Instruction(last.address))
            }
            Some(_) => self.mismatch(),
            None => self.cannot_follow(),
        }
    }

    /// Runs blocks until the next one ends in a waypoint.
    #[cold]
    pub(super) fn run_to_waypoint(&mut self) {
        for _ in 0..MAX_RUN_BLOCKS {
            match self.enter() {
                Some(id) if self.graph.block(id).branch.is_none() => _ = self.leave(id, false),
                _ => return,
            }
        }
        self.mismatch();
    }

    fn run(&mut self, until: Until) {
        let (Until::Before(goal) | Until::Waypoint(goal) | Until::Instruction(goal)) = until;
        let inclusive = until != Until::Before(goal);
        for _ in 0..MAX_RUN_BLOCKS {
            let Some(id) = self.enter() else { return };
            let block = *self.graph.block(id);
            let distance = goal.wrapping_sub(self.window.region.address(block.offset).0);
            if distance < block.len.into() {
                let count = match self.index_in(&block, distance) {
                    Some(index) => index + u32::from(inclusive),
                    None if block.isa != Isa::T32 || until == Until::Waypoint(goal) => break,
                    // An exception can interrupt a 32-bit instruction, such as an LDM, and give the
                    // address of its second halfword. That instruction has begun, so it counts,
                    // unless it is a waypoint, which would have had an atom.
                    None => {
                        let Some(index) = self.index_in(&block, distance.wrapping_sub(2)) else {
                            break;
                        };
                        let is_waypoint = index + 1 == block.instructions && block.branch.is_some();
                        index + u32::from(inclusive || !is_waypoint)
                    }
                };
                let at_waypoint = count == block.instructions && block.branch.is_some();
                if until == Until::Waypoint(goal) && !at_waypoint && !self.tolerate(id) {
                    return;
                }
                return self.run_part(id, count, true);
            }
            if block.branch.is_some() && until != Until::Waypoint(goal) && !self.tolerate(id) {
                return;
            }
            self.leave(id, false);
            if !inclusive && distance == u64::from(block.len) {
                return;
            }
        }
        self.mismatch();
    }

    /// Which of the block's instructions starts `distance` bytes into it.
    fn index_in(&mut self, block: &Block, distance: u64) -> Option<u32> {
        if block.isa != Isa::T32 {
            return distance.is_multiple_of(4).then_some((distance / 4) as u32);
        }
        let mut offsets = block.instruction_offsets(self.memory.code(block.image));
        offsets.position(|offset| offset.0 - block.offset.0 == distance).map(|index| index as u32)
    }

    /// Runs the first `count` instructions of the current block. `taken` matters only if those are
    /// all of its instructions.
    fn run_part(&mut self, id: BlockId, count: u32, taken: bool) {
        if count == self.graph.block(id).instructions {
            self.leave(id, taken);
        } else if count > 0 {
            match self.graph.prefix(id, count, self.memory) {
                Some(prefix) => _ = self.leave(prefix, false),
                None => self.mismatch(),
            }
        }
    }

    /// Follows a Q element, which says how many instructions ran, and that execution then stood at
    /// `next`.
    pub fn q(&mut self, instructions: Option<u32>, next: Option<CodeAddress>) {
        let from = self.origin_if_known();
        let next = next.map(|next| self.narrow(next));
        let known = match (from, instructions, next) {
            (Some(_), Some(count @ 1..), Some(next)) => self.run_if_straight(count, next),
            _ => false,
        };
        if !known {
            let from = from.map(|from| Address(from.address));
            self.event(Event::UnknownPath { instructions, from });
            self.leave_space();
        }
        self.state.position = Position::Unknown { reported: true };
        if let Some(next) = next {
            self.go_to(next);
        }
    }

    /// Runs `count` instructions if only one path of that length can lead to `next`: no branch
    /// comes before the last of them.
    fn run_if_straight(&mut self, mut count: u32, next: CodeAddress) -> bool {
        let Some(from) = self.place() else { return false };
        if !self.window.contains(from.address) && !self.find_window(from) {
            return false;
        }
        let Some(space) = self.state.space else { return false };
        let isa = self.isa(from);
        let rules = self.window.rules;
        let mut address = from.address;
        let mut path = Vec::new();
        while path.len() < MAX_RUN_BLOCKS {
            let Some(window) = self.graph.window(space, address, rules, self.memory) else { break };
            let Some(mut id) = self.graph.block_at(&window, address, isa, self.memory) else {
                break;
            };
            if count < self.graph.block(id).instructions {
                let Some(prefix) = self.graph.prefix(id, count, self.memory) else { return false };
                id = prefix;
            }
            let block = self.graph.block(id);
            count -= block.instructions;
            address = address.wrapping_add(block.len.into());
            let falls_through = address == next.address;
            let taken = match block.branch {
                None => false,
                Some(branch) if branch.target == Target::Next => true,
                Some(_) if count > 0 => return false,
                Some(branch) => !(falls_through && can_fall_through(block, branch)),
            };
            path.push((window, Edge::new(id, taken)));
            if count == 0 {
                let branches = block.branch.is_some_and(|branch| branch.target != Target::Next);
                if branches || falls_through {
                    for (window, edge) in path {
                        self.enter_window(window);
                        self.push(edge);
                    }
                }
                return branches || falls_through;
            }
        }
        false
    }

    /// Follows an ETMv3 atom, which says that one instruction ran, and whether it passed its
    /// condition.
    pub fn instruction(&mut self, passed: bool) {
        let Some(id) = self.enter() else { return };
        self.state.progress += 1;
        if self.state.progress >= self.graph.block(id).instructions {
            self.state.progress = 0;
            self.leave(id, passed);
        }
    }

    /// Whether instructions have run that are not yet part of an edge.
    pub fn is_inside_block(&self) -> bool {
        self.state.progress > 0
    }

    /// Makes an edge of the instructions that have run in the current block.
    pub fn end_block(&mut self) {
        let count = std::mem::take(&mut self.state.progress);
        if count > 0
            && let Some(id) = self.enter()
        {
            self.run_part(id, count, false);
        }
    }
}
