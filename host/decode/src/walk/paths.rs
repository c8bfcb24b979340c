//! The walker's fast path: follows [`Elements`] a whole path at a time.
//!
//! There are three loops, each inside the one before.
//!
//! - [`Walk::follow`] makes progress whatever happens, by giving single elements to the general
//!   walker.
//! - [`Walk::follow_paths`] does what is rare but still fast: it fills the memo, finds windows, and
//!   delivers paths.
//! - [`look_up_paths`] only looks paths up, one after the other. Wherever it can, it lets [`whole`]
//!   do that for many at once.

use std::hint::select_unpredictable;

use super::returns::ReturnStack;
use super::{Position, Walk, whole};
use crate::graph::keys::{KeyContext, Keys};
use crate::graph::memo::{Arrival, Entry, Pushes, Step, Table};
use crate::graph::{FastBuffers, FirstKeys, Traversals};
use crate::packet::{ADDRESS_SLOTS, Atoms, CodeAddress, Elements};
use crate::{Memory, Sink, Traversal};

/// How far the elements have been followed.
#[derive(Clone, Copy)]
struct Cursor {
    /// The next atom, and the next address.
    atom: u32,
    address: usize,
}

/// What the fast path knows of the next instruction. It can express a part of [`Position`].
#[derive(Clone, Copy)]
struct Next {
    /// A packed address. After an indirect branch that did not push, it is the newest entry of the
    /// return stack.
    address: u64,
    arrival: Arrival,
}

/// Why [`look_up_paths`] stopped.
enum Stop {
    /// The elements are used up, or the next one is for the general walker.
    Done,
    BatchFull,
    UnknownWindow,
    /// The memo lacks the key for these atoms.
    UnknownPath(Atoms),
}

impl<M: Memory, S: Sink> Walk<'_, M, S> {
    /// Lends out the buffers whose elements a scan fills for [`Self::follow`].
    pub fn take_buffers(&mut self) -> Box<FastBuffers> {
        self.graph.buffers.fast.take().unwrap_or_else(FastBuffers::new)
    }

    /// Acts on the committed elements in `buffers`. The context must be known.
    ///
    /// Gaps carry the offset of the packet that committed an atom. Keeping those offsets would slow
    /// the scan down, so `offset_of` works one out when the general walker runs that atom.
    pub fn follow(&mut self, mut buffers: Box<FastBuffers>, mut offset_of: impl FnMut(u32) -> u64) {
        if self.graph.has_many_paths() && !self.graph.paths.are_held {
            self.deliver_counts();
            self.graph.forget_paths();
        }
        let mut at = Cursor { atom: 0, address: 0 };
        loop {
            if self.state.options.rules.return_stack {
                self.follow_paths::<(Step, Pushes)>(&mut buffers, &mut at);
            } else {
                self.follow_paths::<Step>(&mut buffers, &mut at);
            }
            let elements = &mut buffers.elements;
            self.deliver_times(elements, at.atom);
            let next_address = elements.positions[at.address];
            if at.atom == next_address {
                if at.address == elements.address_count {
                    break;
                }
                self.address(CodeAddress::unpack(elements.addresses[at.address]));
                at.address += 1;
            } else if self.state.position == (Position::Unknown { reported: true }) {
                // Of ignored flow, only the last address can matter, if the context changes after it.
                if self.state.is_ignored {
                    at.address = at.address.max(elements.address_count.saturating_sub(1));
                }
                at.atom = elements.positions[at.address];
            } else {
                // An atom of ignored flow that has its address causes no event.
                if !(self.state.is_ignored && matches!(self.state.position, Position::Given(_))) {
                    self.offset = offset_of(at.atom);
                }
                self.atoms(elements.atoms(at.atom, 1));
                at.atom += 1;
            }
        }
        self.graph.buffers.fast = Some(buffers);
    }

    /// Follows elements until the general walker is needed.
    fn follow_paths<E: Entry>(&mut self, buffers: &mut FastBuffers, at: &mut Cursor) {
        let FastBuffers { elements, keys, traversals, first_keys } = buffers;
        let (Some(space), Some(mut next)) = (self.state.space, self.next_for_paths()) else {
            return;
        };
        let rules = self.state.options.rules;
        let aarch64 = self.state.context.is_some_and(|context| context.aarch64);
        keys.enter(KeyContext { space, rules, aarch64 });
        first_keys.end = 0;
        loop {
            let table = E::table(&mut self.graph.memo);
            let returns = &mut self.state.returns;
            let stop = look_up_paths(
                Inputs { table, keys, elements },
                first_keys,
                returns,
                at,
                &mut next,
                traversals,
            );
            let address = CodeAddress::unpack(next.address).address;
            let mut window = || self.graph.window(space, address, rules, self.memory);
            let fixed = match stop {
                Stop::Done => None,
                Stop::BatchFull => {
                    self.deliver_paths(traversals, elements, at.atom);
                    Some(())
                }
                Stop::UnknownWindow => window().and_then(|window| keys.add(next.address, &window)),
                Stop::UnknownPath(atoms) => {
                    window().and_then(|window| self.record::<E>(window, keys, next.address, atoms))
                }
            };
            if fixed.is_none() {
                break;
            }
        }
        self.deliver_paths(traversals, elements, at.atom);
        let place = CodeAddress::unpack(next.address);
        self.state.position = match next.arrival {
            Arrival::GIVEN => Position::Given(place),
            Arrival::DIRECT => Position::At(self.narrow(place)),
            indirect => Position::Target { pushed: indirect == Arrival::INDIRECT_PUSHED },
        };
    }

    /// The position, if atoms and addresses can do no more than move it.
    fn next_for_paths(&self) -> Option<Next> {
        let likely = CodeAddress::unpack(self.state.returns.newest());
        let (place, arrival) = match self.state.position {
            _ if self.state.after_sync => return None,
            Position::Block(id) => (self.place_of(id), Arrival::DIRECT),
            Position::At(place) => (place, Arrival::DIRECT),
            Position::Given(place) => (place, Arrival::GIVEN),
            Position::Target { pushed: false } => (likely, Arrival::INDIRECT),
            Position::Target { pushed: true } => (likely, Arrival::INDIRECT_PUSHED),
            _ => return None,
        };
        Some(Next { address: place.pack(), arrival })
    }
}

/// What [`look_up_paths`] only reads.
struct Inputs<'a, E> {
    table: &'a mut Table<E>,
    keys: &'a Keys,
    elements: &'a Elements,
}

/// Adds a traversal for each path, from `cursor` and `position` on, and moves those two.
#[inline(never)]
fn look_up_paths<E: Entry>(
    Inputs { table, keys, elements }: Inputs<'_, E>,
    first_keys: &mut FirstKeys,
    returns: &mut ReturnStack,
    cursor: &mut Cursor,
    position: &mut Next,
    traversals: &mut Traversals,
) -> Stop {
    let mut at = *cursor;
    let mut next = *position;
    let mut len = traversals.len;
    let stop = 'addresses: loop {
        let end = elements.positions[at.address % ADDRESS_SLOTS];
        let atoms_from = |atom| elements.marked_atoms(atom, Elements::AT_ONCE.min(end - atom));
        // Each look-up must wait for the one before. So the window, the atoms and the newest return
        // address are all fetched ahead, and little is left to do when an entry arrives.
        let mut span = keys.likely_span(next.address);
        let mut atoms = atoms_from(at.atom);
        while at.atom < end {
            if E::RETURN_STACK && next.arrival != Arrival::INDIRECT_PUSHED {
                // An atom after an indirect branch says that the target was on the return stack.
                if returns.pop_if(next.arrival.is_indirect()).is_none() {
                    break 'addresses Stop::Done;
                }
                next.arrival = next.arrival.after_pop();
            } else if next.arrival.is_indirect() {
                break 'addresses Stop::Done;
            }
            let Some(slot) = traversals.list.get_mut(len) else { break 'addresses Stop::BatchFull };
            if !span.holds(next.address) {
                rare();
                span = keys.likely_span(next.address);
                if !span.holds(next.address) {
                    break 'addresses Stop::UnknownWindow;
                }
            }
            let Some(entry) = table.get(span.key(next.address, atoms.oldest(E::KEY_ATOMS))) else {
                let atoms = elements.atoms(at.atom, E::KEY_ATOMS.min(end - at.atom));
                break 'addresses Stop::UnknownPath(atoms);
            };

            let (start, step, pushes) = (next.address, entry.step(), entry.pushes());
            *slot = Traversal::at_atom(step.path(), start, at.atom);
            len += 1;
            atoms = atoms_from(at.atom).after(step.atoms());
            at.atom += step.atoms();
            next.address = start.wrapping_add_signed(step.distance.into());
            next.arrival = step.arrival();
            if E::RETURN_STACK {
                let returns_to_earlier = next.arrival.is_indirect() & (pushes.len == 0);
                next.address =
                    select_unpredictable(returns_to_earlier, returns.newest(), next.address);
                returns.push_all(start, &pushes);
            }
        }

        if !E::RETURN_STACK && next.arrival == Arrival::INDIRECT {
            let free = &mut traversals.list[len..];
            let taken = whole::take_paths(table, keys, elements, first_keys, at.address, free);
            len += taken;
            at.address += taken;
            at.atom = elements.positions[at.address % ADDRESS_SLOTS];
        }
        let address = elements.addresses[at.address % ADDRESS_SLOTS];
        if at.address == elements.address_count {
            break Stop::Done;
        }
        // After a direct branch an address must confirm where that led, as with branch broadcast.
        if next.arrival == Arrival::DIRECT {
            rare();
            if address != next.address {
                break Stop::Done;
            }
        }
        next = Next { address, arrival: Arrival::GIVEN };
        at.address += 1;
    };
    *cursor = at;
    *position = next;
    traversals.len = len;
    stop
}

/// Tells the compiler that a branch is seldom taken.
#[cold]
#[inline(always)]
fn rare() {}
