//! Takes whole runs of atoms from the graph's memo.
//!
//! The memo holds only what [`Walk::atoms`] has already linked, so a run does just what that would.

use super::batch::ROOM;
use super::{Position, Walk};
use crate::graph::{INDIRECT, UNLINKED};
use crate::packet::{Atoms, Place};
use crate::{Edge, Isa, Memory, Sink};

/// A position in the current window, packed for the memo: the window's name, then the flags below,
/// then the distance from the window's start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spot(u64);

const DISTANCE: u64 = u32::MAX as u64;
const THUMB: u64 = 1 << 32;
/// After a taken indirect branch, and so nowhere yet.
const BRANCHED: u64 = 1 << 33;
const WINDOW_SHIFT: u32 = 34;

/// Turns addresses into spots.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    start: u64,
    len: u64,
    name: u64,
}

impl Frame {
    /// The spot of an address that is not T32, if it lies in the window.
    #[inline]
    pub fn spot(&self, address: u64) -> Option<Spot> {
        let distance = address.wrapping_sub(self.start);
        (distance < self.len).then_some(Spot(self.name | distance))
    }

    fn spot_of(&self, place: Place) -> Spot {
        let thumb = if place.thumb { THUMB } else { 0 };
        Spot(self.name | thumb | place.address.wrapping_sub(self.start))
    }

    fn place(&self, spot: Spot) -> Place {
        Place { address: self.start.wrapping_add(spot.0 & DISTANCE), thumb: spot.0 & THUMB != 0 }
    }
}

impl Spot {
    #[inline]
    pub fn awaits_address(self) -> bool {
        self.0 & BRANCHED != 0
    }
}

impl<M: Memory, S: Sink> Walk<'_, M, S> {
    /// Where execution stands, if atoms and addresses would do no more than move it.
    #[inline]
    pub fn start_runs(&self) -> Option<(Frame, Spot)> {
        let context = self.state.context.filter(|context| !context.assumed)?;
        let (start, len) = (self.window.region.start.0, self.window.len);
        let fits = len <= DISTANCE && (context.aarch64 || start.saturating_add(len) <= DISTANCE);
        if !fits || self.state.after_sync || self.state.options.rules.return_stack {
            return None;
        }
        let place = self.place().filter(|place| self.window.contains(place.address))?;
        let name = self.window.key(if context.aarch64 { Isa::A64 } else { Isa::A32 });
        let name = u64::from(name).checked_mul(1 << WINDOW_SHIFT)?;
        let frame = Frame { start, len, name };
        Some((frame, frame.spot_of(place)))
    }

    /// Runs the atoms of up to eight one-byte `packets`, and returns where they lead. Does nothing
    /// and returns `None` if they take a step that is not linked.
    #[inline(always)]
    pub fn run_packets(
        &mut self,
        frame: &Frame,
        from: Spot,
        packets: u64,
        atoms: fn(u8) -> Atoms,
    ) -> Option<Spot> {
        let (slot, run) = match self.graph.memo.find(from.0, packets) {
            Ok(found) => found,
            Err(slot) => return self.record(*frame, slot, from, packets, atoms),
        };
        if self.sink.only_counts() {
            self.graph.memo.hit(slot);
        } else {
            if self.batch.is_full() {
                self.flush();
            }
            self.graph.memo.copy_edges(&run, self.batch.room());
            self.batch.advance(run.len());
        }
        Some(Spot(run.end))
    }

    #[inline(never)]
    fn record(
        &mut self,
        frame: Frame,
        slot: usize,
        from: Spot,
        packets: u64,
        atoms: fn(u8) -> Atoms,
    ) -> Option<Spot> {
        if from.awaits_address() {
            return None;
        }
        if self.batch.is_full() {
            self.flush();
        }
        let place = frame.place(from);
        let first =
            self.graph.block_at(&self.window, place.address, self.isa(place), self.memory)?;

        let edges = &mut self.batch.room()[..ROOM];
        let (mut link, mut len) = (Edge::new(first, false).0, 0);
        for header in packets.to_le_bytes().into_iter().take_while(|&header| header != 0) {
            for taken in atoms(header).iter() {
                edges[len] = Edge(link | u32::from(taken));
                link = *self.graph.links.get(edges[len].index())?;
                len += 1;
            }
        }
        let end = match link {
            UNLINKED => return None,
            INDIRECT => Spot(BRANCHED),
            _ => frame.spot_of(self.place_of(Edge(link).block())),
        };
        if self.graph.memo.is_full() {
            self.deliver_hits();
            self.graph.memo.make_room();
        } else {
            self.graph.memo.insert(slot, from.0, packets, &self.batch.room()[..len], end.0);
        }
        self.batch.advance(len);
        Some(end)
    }

    /// Makes `spot` the position. `given` says that an address packet led there.
    #[inline]
    pub fn end_runs(&mut self, frame: &Frame, spot: Spot, given: bool) {
        let place = frame.place(spot);
        self.state.position = match given {
            _ if spot.awaits_address() => Position::Target { pushed: false },
            true => Position::Given(place),
            false => Position::At(place),
        };
    }

    /// Tells a sink that only counts of the runs that the memo has counted for it.
    pub(super) fn deliver_hits(&mut self) {
        for (edges, times) in self.graph.memo.hits() {
            self.sink.repeated(self.graph, edges, times);
        }
        self.graph.memo.clear_hits();
    }
}
