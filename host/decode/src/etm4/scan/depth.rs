//! Counts the atoms of a scan as they come, and as they are committed or cancelled.

use super::Unit;
use crate::etm4::packet::Packet;
use crate::etm4::parse::Parser;
use crate::etm4::speculation::Speculation;
use crate::packet::{Item, Parser as _, Reader};

/// How many atoms have come and not been cancelled, and how many of those are committed.
#[derive(Clone, Copy)]
pub(super) struct Depth {
    pub atoms: u32,
    /// Call [`Self::committed`] to read it, since adding atoms does not bring it up to date.
    committed: u32,
    max_depth: u32,
}

impl Depth {
    /// The counters before any atom.
    pub fn new(unit: Unit) -> Self {
        Self { atoms: 0, committed: 0, max_depth: unit.max_depth }
    }

    pub fn speculates(&self) -> bool {
        self.max_depth > 0
    }

    /// If more elements are uncommitted than the unit's depth allows, the oldest are committed,
    /// although no packet says so.
    #[inline]
    pub fn committed(&self) -> u32 {
        self.committed.max(self.atoms.saturating_sub(self.max_depth))
    }

    /// The counters after a packet. `None` if it resolves atoms that were never sent, which the
    /// general interpreter then reports.
    #[inline(always)]
    pub fn after(mut self, packet: &Packet) -> Option<Self> {
        match *packet {
            Packet::Atoms(atoms) => self.atoms += atoms.len,
            // A scan takes only exceptions that will be cancelled, and counts each as an atom.
            Packet::Exception { .. } => self.atoms += 1,
            // Without speculation, each element was already committed when it arrived.
            Packet::CycleCount { .. } if self.max_depth == 0 => {}
            Packet::Commit(commit) | Packet::CycleCount { commit, .. } => {
                self.committed = self.committed().checked_add(commit)?;
            }
            Packet::Correction { atoms, cancel, mispredict } => {
                self.atoms += atoms.len;
                self.committed = self.committed();
                self.atoms = self.atoms.checked_sub(cancel)?;
                if mispredict && self.atoms == self.committed {
                    return None;
                }
            }
            _ => {}
        }
        (self.committed <= self.atoms).then_some(self)
    }
}

/// Reads a scan's packets again, slowly, and only as far as it is asked to.
pub(super) struct CommitOffsets<'a> {
    parser: Parser,
    bytes: &'a [u8],
    depth: Depth,
    /// Where the last packet that was read begins, and where the next one does.
    last: usize,
    next: usize,
}

impl<'a> CommitOffsets<'a> {
    /// Takes the state from before the scan.
    pub fn new(parser: Parser, bytes: &'a [u8], speculation: &Speculation, unit: Unit) -> Self {
        let depth = Depth { atoms: speculation.depth() as u32, ..Depth::new(unit) };
        Self { parser, bytes, depth, last: 0, next: 0 }
    }

    /// Where the packet that committed an atom begins. Ask for atoms in rising order.
    pub fn of(&mut self, atom: u32) -> usize {
        // An exception counts only from its Address packet on.
        let mut awaits_address = false;
        while self.depth.committed() <= atom || awaits_address {
            let mut reader = Reader::new(&self.bytes[self.next..]);
            let Ok(Item::Packet(packet)) = self.parser.parse(&mut reader) else { break };
            self.depth = self.depth.after(&packet).unwrap_or(self.depth);
            awaits_address = matches!(packet, Packet::Exception { .. });
            self.last = self.next;
            self.next += reader.consumed().len();
        }
        self.last
    }
}
