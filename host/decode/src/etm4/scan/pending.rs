//! Resolves speculation inside the buffer of [`Elements`] that a scan fills.
//!
//! It follows the same rules as [`Speculation`], for the few kinds of element that a scan reads. Of
//! those only atoms are P0 elements, so committing and cancelling just move two counters.

use super::Unit;
use super::depth::Depth;
use crate::etm4::element::Element;
use crate::etm4::packet::Packet;
use crate::etm4::speculation::Speculation;
use crate::packet::{ADDRESS_SLOTS, CodeAddress, Elements, Time, TimeMark};

/// The most uncommitted atoms, and the most other elements, that a scan takes over.
pub(super) const MAX_CARRIED: usize = 1024;

/// The addresses that the parser remembers.
const HISTORY: usize = 3;

/// How much of the buffer a scan has filled.
#[derive(Clone, Copy)]
pub(super) struct Pending {
    depth: Depth,
    /// How many addresses have come, and how many of those have been cancelled.
    addresses: u32,
    cancelled: u32,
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
        elements.cut_atoms(0);
        let mut pending = Self {
            depth: Depth::new(unit),
            addresses: 0,
            cancelled: 0,
            awaits_marker: unit.awaits_marker,
        };
        for element in speculation.elements() {
            match *element {
                Element::Atoms(atoms) => pending.add_atoms(elements, atoms.bits.into(), atoms.len),
                Element::Address(place) => pending.add_addresses(elements, place.pack(), 1),
                Element::Timestamp { value, cycles } => {
                    pending.add_time(elements, Time::Timestamp { value, cycles });
                }
                Element::Cycles(cycles) => pending.add_time(elements, Time::Cycles(cycles)),
                _ => {}
            }
        }
        speculation.clear();
        let slots = elements.history[pending.addresses as usize..].iter_mut();
        slots.zip(history.iter().rev()).for_each(|(slot, place)| *slot = place.pack());
        pending
    }

    /// Ends the scan. It leaves only committed elements in the buffer, and moves the others to
    /// `speculation`.
    pub fn hand_back(
        self,
        elements: &mut Elements,
        speculation: &mut Speculation,
        history: &mut [CodeAddress; HISTORY],
    ) {
        *history = self.history(elements);
        elements.address_count = self.next_slot();
        move_uncommitted(elements, self.depth.committed(), self.depth.atoms(), speculation);
    }

    /// Returns the last three addresses, newest first.
    pub fn history(&self, elements: &Elements) -> [CodeAddress; HISTORY] {
        [2, 1, 0].map(|which| CodeAddress::unpack(self.earlier_address(elements, which)))
    }

    pub fn depth(&self) -> Depth {
        self.depth
    }

    /// Changes nothing for a unit that does not speculate, but spares the compiler two counters.
    #[inline]
    pub fn without_speculation(mut self) -> Self {
        self.depth.commit_all();
        Self { cancelled: 0, ..self }
    }

    #[inline]
    pub fn add_atoms(&mut self, elements: &mut Elements, bits: u64, len: u32) {
        elements.write_atoms(self.depth.atoms(), bits);
        self.depth.add(len);
    }

    /// One of the last three addresses, packed. The newest is 2.
    #[inline]
    pub fn earlier_address(&self, elements: &Elements, which: u8) -> u64 {
        elements.history[self.addresses as usize % ADDRESS_SLOTS + usize::from(which)]
    }

    /// Adds a packed address if `count` is 1, and nothing if it is 0, without a branch on that.
    #[inline]
    pub fn add_addresses(&mut self, elements: &mut Elements, address: u64, count: u32) {
        elements.history[self.addresses as usize % ADDRESS_SLOTS + HISTORY] = address;
        elements.addresses[self.next_slot()] = address;
        elements.positions[self.next_slot()] = self.depth.atoms();
        self.addresses = self.addresses % ADDRESS_SLOTS as u32 + count;
    }

    #[inline]
    fn next_slot(&self) -> usize {
        (self.addresses - self.cancelled) as usize % ADDRESS_SLOTS
    }

    #[inline]
    fn add_time(&mut self, elements: &mut Elements, time: Time) {
        elements.times.push(TimeMark { position: self.depth.atoms(), time });
    }

    /// Commits atoms. Returns false, and changes nothing, if there are not so many.
    #[inline]
    pub fn commit(&mut self, count: u32) -> bool {
        self.depth.after(&Packet::Commit(count)).map(|depth| self.depth = depth).is_some()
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
                self.keep_atoms(elements, depth.atoms(), mispredict);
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
        // A scan never writes the last slot, so the 0 there stands for what lies before the first.
        let is_unsound = |this: &Self| {
            elements.positions[this.next_slot().wrapping_sub(1) % ADDRESS_SLOTS] > last_sound
        };
        // There are seldom more than two, and this way no branch depends on how many.
        self.cancelled += u32::from(is_unsound(self));
        self.cancelled += u32::from(is_unsound(self));
        while is_unsound(self) {
            self.cancelled += 1;
        }
        // Time passes on a wrong path too, so those elements stay.
        let times = elements.times.iter_mut().rev();
        times.take_while(|mark| mark.position > kept).for_each(|mark| mark.position = kept);
        elements.flip_atom_if(mispredict, last_sound);
        elements.cut_atoms(kept);
    }
}

fn move_uncommitted(elements: &mut Elements, committed: u32, all: u32, to: &mut Speculation) {
    let positions = &elements.positions[..elements.address_count];
    let uncommitted = positions.iter().rev().take_while(|&&at| at > committed);
    let first_address = positions.len() - uncommitted.count();
    let times = &elements.times;
    let first_time =
        times.len() - times.iter().rev().take_while(|mark| mark.position > committed).count();

    let mut address = first_address;
    let mut time = first_time;
    for atom in committed..all {
        to.hold(Element::Atoms(elements.atoms(atom, 1)));
        while positions.get(address) == Some(&(atom + 1)) {
            to.hold(Element::Address(CodeAddress::unpack(elements.addresses[address])));
            address += 1;
        }
        while let Some(next) = times.get(time).filter(|mark| mark.position == atom + 1) {
            to.hold(match next.time {
                Time::Timestamp { value, cycles } => Element::Timestamp { value, cycles },
                Time::Cycles(cycles) => Element::Cycles(cycles),
            });
            time += 1;
        }
    }
    elements.times.truncate(first_time);
    elements.address_count = first_address;
    elements.positions[first_address] = committed;
}
