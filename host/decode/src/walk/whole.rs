//! Looks up the paths that take all atoms from one address to the next, many at once.
//!
//! Without the return stack, nine paths in ten are of this kind. Each starts at an address from the
//! trace, so its key does not depend on the look-up before. Making the keys first leaves a loop of
//! look-ups that is short enough for the processor to overlap their cache misses.

use crate::Traversal;
use crate::graph::FirstKeys;
use crate::graph::keys::Keys;
use crate::graph::memo::{Entry, Key, Table};
use crate::packet::Elements;

/// Keys are made this many at a time. More would be wasted where the general walker often takes over.
const KEYS_AT_ONCE: usize = 128;

/// Writes a traversal to `free` for each address from number `from` on, for as long as the memo has
/// a path that takes all of its atoms and ends in an indirect branch. Returns how many it wrote.
#[inline]
pub(super) fn take_paths<E: Entry>(
    table: &mut Table<E>,
    keys: &Keys,
    elements: &Elements,
    first_keys: &mut FirstKeys,
    from: usize,
    free: &mut [Traversal],
) -> usize {
    if first_keys.end <= from {
        first_keys.end = elements.address_count.min(from + KEYS_AT_ONCE);
        make_keys(keys, elements, from, &mut first_keys.list[from..first_keys.end]);
    }
    look_up(table, &first_keys.list[from..first_keys.end], elements, from, free)
}

#[inline(never)]
fn make_keys(keys: &Keys, elements: &Elements, from: usize, made: &mut [Key]) {
    let addresses = elements.addresses[from..].iter().zip(elements.positions[from..].windows(2));
    for (key, (&address, positions)) in made.iter_mut().zip(addresses) {
        let len = positions[1] - positions[0];
        // Too many atoms make no key, so it does not matter which of them are read.
        let atoms = elements.marked_atoms(positions[0], len);
        *key = keys.key_if(len <= Key::MAX_ATOMS, address, atoms);
    }
}

#[inline(never)]
fn look_up<E: Entry>(
    table: &mut Table<E>,
    keys: &[Key],
    elements: &Elements,
    from: usize,
    free: &mut [Traversal],
) -> usize {
    let len = free.len().min(keys.len());
    let addresses = &elements.addresses[from..][..len];
    let positions = &elements.positions[from..][..len];
    for index in 0..len {
        match table.get(keys[index]).map(E::step) {
            Some(step) if step.is_whole_and_indirect() => {
                free[index] = Traversal::at_atom(step.path(), addresses[index], positions[index]);
            }
            _ => return index,
        }
    }
    len
}
