//! Resolves speculation inside the buffer of [`Elements`] that a scan fills.
//!
//! It follows the same rules as [`Speculation`], for the few kinds of element that a scan reads. Of
//! those only atoms are P0 elements, so committing and cancelling just move two counters.

use super::Unit;
use super::depth::Depth;
use super::tables::Tally;
use crate::etm4::element::Element;
use crate::etm4::packet::Packet;
use crate::etm4::speculation::Speculation;
use crate::packet::{ADDRESS_SLOTS, CodeAddress, Elements, Time};

/// The most uncommitted atoms, and the most other elements, that a scan takes over.
pub(super) const MAX_CARRIED: usize = 1024;

/// The position of an address that is in the buffer only as part of the history: one from before the
/// scan, or one that has been cancelled.
const ONLY_HISTORY: u32 = u32::MAX;

/// The addresses that the parser remembers.
const HISTORY: usize = 3;

/// How much of the buffer a scan has filled.
#[derive(Clone, Copy)]
pub(super) struct Pending {
    depth: Depth,
    /// See [`Elements::write_atoms`].
    leading_atoms: u64,
    /// How many addresses the buffer has, less [`HISTORY`]. The last three are the history.
    addresses: usize,
    awaits_marker: bool,
}

impl Pending {
    /// Whether a scan can take over the elements that are uncommitted now.
    #[inline]
    pub fn can_carry(speculation: &Speculation, unit: Unit) -> bool {
        use Element::{Address, Atoms, Cycles, Timestamp};
        unit.max_depth as usize <= MAX_CARRIED
            && speculation.elements().len() <= MAX_CARRIED
            && (speculation.elements()).all(|element| {
                matches!(element, Atoms(_) | Address(_) | Timestamp { .. } | Cycles(_))
            })
    }

    /// Starts with the elements of `speculation`, which it [can carry](Self::can_carry).
    pub fn take_over(
        elements: &mut Elements,
        speculation: &mut Speculation,
        history: &[CodeAddress; HISTORY],
        unit: Unit,
    ) -> Self {
        elements.times.clear();
        elements.times_delivered = 0;
        let mut pending = Self {
            depth: Depth::new(unit),
            leading_atoms: 0,
            addresses: 0,
            awaits_marker: unit.awaits_marker,
        };
        let mut addresses = 0;
        let mut add_address = |elements: &mut Elements, place: CodeAddress, position| {
            elements.addresses[addresses] = place.pack();
            elements.positions[addresses] = position;
            addresses += 1;
        };
        for element in speculation.elements() {
            match *element {
                Element::Atoms(atoms) => pending.add_atoms(elements, atoms.bits.into(), atoms.len),
                Element::Address(place) => add_address(elements, place, pending.atoms()),
                Element::Timestamp { value, cycles } => {
                    pending.add_time(elements, Time::Timestamp { value, cycles });
                }
                Element::Cycles(cycles) => pending.add_time(elements, Time::Cycles(cycles)),
                _ => {}
            }
        }
        speculation.clear();
        history.iter().rev().for_each(|&place| add_address(elements, place, ONLY_HISTORY));
        Self { addresses: addresses - HISTORY, ..pending }
    }

    /// Ends the scan. It leaves only committed elements in the buffer, and moves the others to
    /// `speculation`.
    pub fn hand_back(
        self,
        elements: &mut Elements,
        speculation: &mut Speculation,
        history: &mut [CodeAddress; HISTORY],
    ) {
        let end = self.addresses + HISTORY;
        *history = self.history(elements);
        elements.address_range = HISTORY..end;
        if self.depth.speculates() {
            elements.address_range = 0..remove_history(elements, end);
        }
        move_uncommitted(elements, self.depth.committed(), self.depth.atoms, speculation);
    }

    /// Returns the last three addresses, newest first.
    pub fn history(&self, elements: &Elements) -> [CodeAddress; HISTORY] {
        let newest = self.addresses + HISTORY - 1;
        std::array::from_fn(|age| CodeAddress::unpack(elements.addresses[newest - age]))
    }

    pub fn depth(&self) -> Depth {
        self.depth
    }

    pub fn atoms(&self) -> u32 {
        self.depth.atoms
    }

    /// A count that grows by one with each address, cancelled or not.
    pub fn addresses(&self) -> usize {
        self.addresses
    }

    #[inline]
    pub fn add_atoms(&mut self, elements: &mut Elements, bits: u64, len: u32) {
        self.add_counted_atoms(
            elements,
            &mut Tally::new(self.atoms(), 0),
            bits,
            Tally::new(len, 0),
        );
    }

    /// Adds `more` atoms. `tally` must have all atoms so far, and gets these too.
    #[inline]
    pub fn add_counted_atoms(
        &mut self,
        elements: &mut Elements,
        tally: &mut Tally,
        bits: u64,
        more: Tally,
    ) {
        self.leading_atoms =
            elements.write_atoms(tally.atoms(), self.leading_atoms, bits, more.atoms());
        tally.add(more);
        self.depth.atoms = tally.atoms();
    }

    /// One of the last three addresses, packed. The newest is 2.
    #[inline]
    pub fn earlier_address(&self, elements: &Elements, which: u8) -> u64 {
        elements.addresses[self.addresses % ADDRESS_SLOTS + usize::from(which)]
    }

    /// Adds a packed address if `count` is 1, and nothing if it is 0, without a branch on that.
    #[inline]
    pub fn add_addresses(&mut self, elements: &mut Elements, address: u64, count: u8) {
        let index = self.addresses % ADDRESS_SLOTS;
        elements.addresses[index + HISTORY] = address;
        elements.positions[index + HISTORY] = self.depth.atoms;
        self.addresses = index + usize::from(count);
    }

    #[inline]
    fn add_time(&mut self, elements: &mut Elements, time: Time) {
        elements.times.push((self.depth.atoms, time));
    }

    /// Commits atoms. Returns false, and changes nothing, if there are not so many.
    #[inline]
    pub fn commit(&mut self, count: u8) -> bool {
        self.depth.after(&Packet::Commit(count.into())).map(|depth| self.depth = depth).is_some()
    }

    /// Acts on a packet that resolves speculation or tells time. Returns false, and changes nothing,
    /// if the packet cannot be right.
    #[inline(always)]
    pub fn apply(&mut self, elements: &mut Elements, packet: Packet) -> bool {
        let Some(depth) = self.depth.after(&packet) else { return false };
        match packet {
            Packet::Timestamp { value, cycles } if !self.awaits_marker => {
                self.add_time(elements, Time::Timestamp { value, cycles });
            }
            Packet::CycleCount { cycles, .. } => self.add_time(elements, Time::Cycles(cycles)),
            Packet::Correction { atoms, mispredict, .. } => {
                self.add_atoms(elements, atoms.bits.into(), atoms.len);
                self.keep_atoms(elements, depth.atoms, mispredict);
            }
            _ => {}
        }
        self.depth = depth;
        true
    }

    /// Cancels all but the first `kept` atoms. With `mispredict`, it then flips the last of them.
    #[inline(always)]
    fn keep_atoms(&mut self, elements: &mut Elements, kept: u32, mispredict: bool) {
        // An address after a cancelled or a flipped atom was a target on the wrong path.
        let last_sound = kept - u32::from(mispredict);
        let positions = elements.positions[..self.addresses + HISTORY].iter_mut().rev();
        positions.take_while(|at| **at > last_sound).for_each(|at| *at = ONLY_HISTORY);
        // Time passes on a wrong path too, so those elements stay.
        let times = elements.times.iter_mut().rev();
        times.take_while(|(position, _)| *position > kept).for_each(|time| time.0 = kept);
        elements.flip_atom_if(mispredict, last_sound);
        self.leading_atoms = elements.leading_atoms(kept);
    }
}

/// Removes those of the first `end` addresses that are only history. Returns how many are left.
fn remove_history(elements: &mut Elements, end: usize) -> usize {
    let mut kept = 0;
    for index in 0..end {
        let position = elements.positions[index];
        elements.addresses[kept % ADDRESS_SLOTS] = elements.addresses[index];
        elements.positions[kept % ADDRESS_SLOTS] = position;
        kept += usize::from(position != ONLY_HISTORY);
    }
    kept
}

fn move_uncommitted(elements: &mut Elements, committed: u32, all: u32, to: &mut Speculation) {
    let positions = &elements.positions[..elements.address_range.end];
    let uncommitted = positions[elements.address_range.start..].iter().rev();
    let first_address = positions.len() - uncommitted.take_while(|&&at| at > committed).count();
    let times = &elements.times;
    let first_time = times.len() - times.iter().rev().take_while(|(at, _)| *at > committed).count();

    let mut address = first_address;
    let mut time = first_time;
    for atom in committed..all {
        to.hold(Element::Atoms(elements.atoms(atom, 1)));
        while positions.get(address) == Some(&(atom + 1)) {
            to.hold(Element::Address(CodeAddress::unpack(elements.addresses[address])));
            address += 1;
        }
        while let Some(&(_, next)) = times.get(time).filter(|(at, _)| *at == atom + 1) {
            to.hold(match next {
                Time::Timestamp { value, cycles } => Element::Timestamp { value, cycles },
                Time::Cycles(cycles) => Element::Cycles(cycles),
            });
            time += 1;
        }
    }
    elements.times.truncate(first_time);
    elements.address_range.end = first_address;
    elements.positions[first_address] = committed;
}
