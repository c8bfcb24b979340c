//! Counts the atoms of a scan as they come, and as they are committed or cancelled.

use super::Unit;
use crate::etm4::packet::Packet;
use crate::etm4::parse::Parser;
use crate::etm4::speculation::Speculation;
use crate::packet::{Item, Parser as _, Reader};

/// How many atoms have come and not been cancelled, and how many of those are committed.
#[derive(Clone, Copy)]
pub(super) struct Depth {
    atoms: u32,
    /// Call [`Self::uncommitted`] to read it, since adding atoms can take it past `max_depth`.
    uncommitted: u32,
    max_depth: u32,
}

impl Depth {
    /// The counters before any atom.
    pub fn new(unit: Unit) -> Self {
        Self { atoms: 0, uncommitted: 0, max_depth: unit.max_depth }
    }

    #[inline]
    pub fn atoms(&self) -> u32 {
        self.atoms
    }

    #[inline]
    pub fn committed(&self) -> u32 {
        self.atoms - self.uncommitted()
    }

    /// If more elements are uncommitted than the unit's depth allows, the oldest are committed,
    /// although no packet says so.
    #[inline]
    fn uncommitted(&self) -> u32 {
        self.uncommitted.min(self.max_depth)
    }

    #[inline]
    pub fn add(&mut self, atoms: u32) {
        self.atoms += atoms;
        self.uncommitted += atoms;
    }

    #[inline]
    pub fn commit_all(&mut self) {
        self.uncommitted = 0;
    }

    /// The counters after a packet. `None` if it resolves atoms that were never sent, which the
    /// general interpreter then reports.
    #[inline(always)]
    pub fn after(mut self, packet: &Packet) -> Option<Self> {
        match *packet {
            Packet::Atoms(atoms) => self.add(atoms.len),
            // A scan takes only exceptions that will be cancelled, and counts each as an atom.
            Packet::Exception { .. } => self.add(1),
            // Without speculation, each element was already committed when it arrived.
            Packet::CycleCount { .. } if self.max_depth == 0 => {}
            Packet::Commit(commit) | Packet::CycleCount { commit, .. } => {
                self.uncommitted = self.uncommitted().checked_sub(commit)?;
            }
            Packet::Correction { atoms, cancel, mispredict } => {
                self.add(atoms.len);
                let left = self.uncommitted().checked_sub(cancel);
                self.uncommitted = left.filter(|&left| left >= mispredict.into())?;
                self.atoms -= cancel;
            }
            _ => {}
        }
        Some(self)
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
        let mut depth = Depth::new(unit);
        depth.add(speculation.depth() as u32);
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
