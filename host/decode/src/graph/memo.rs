//! Remembers where some atoms lead from an instruction, to save following them link by link.
//!
//! The memo maps a [`Key`], which is an instruction and the next few atoms, to a [`Step`], which is
//! the path that those atoms take and where it ends. Programs take the same paths again and again,
//! so most atoms cost a small share of one look-up.
//!
//! For example, take this loop, and the atoms E E N E:
//!
//! ```text
//! 0x1000  subs x0, x0, #1
//! 0x1004  b.ne 0x1000
//! 0x1008  ret
//! ```
//!
//! The key holds the place of 0x1000 in the code space, and `0b1_1011`. The step holds a path of
//! four edges, and says that it ends in an indirect branch. With only E E N, the step would say that
//! execution goes on 8 bytes further.
//!
//! Each graph has its own memo, and only one thread uses a graph, so nothing here is shared.

use super::{PathId, Window};
use crate::packet::{Atoms, Elements, MarkedAtoms};

/// An instruction, and the atoms that follow it.
///
/// ```text
///  63        62 .. 25                    24 .. 0
/// +---------+---------------------------+-------------------------------+
/// | AArch64 | the instruction's place   | 0 .. 0 1 atoms, oldest lowest |
/// |         | in the code space, plus   |                               |
/// |         | 1 if it is T32            |                               |
/// +---------+---------------------------+-------------------------------+
/// ```
///
/// The 1 above the atoms gives their number. It also keeps every key apart from [`Key::EMPTY`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(u64);

impl Key {
    /// The most atoms in a key.
    pub const MAX_ATOMS: u32 = 24;

    /// A key that no table holds, since it lacks the 1 above its atoms.
    pub const UNUSABLE: Self = Self(1 << Self::PLACE_SHIFT);

    const EMPTY: Self = Self(0);
    const PLACE_SHIFT: u32 = Self::MAX_ATOMS + 1;
    /// How much of the code space keys can reach: 256 GiB. Code beyond goes without the memo.
    const PLACES: u64 = 1 << (u64::BITS - 1 - Self::PLACE_SHIFT);

    /// The key for a place, and at most [`Self::MAX_ATOMS`] atoms.
    #[inline]
    pub fn new(place: u64, atoms: MarkedAtoms) -> Self {
        Self(place << Self::PLACE_SHIFT | atoms.word())
    }

    /// Bits 63 to 25 of the keys for a window's first byte. Those of each further byte are one
    /// higher. `None` if keys cannot reach all of the window.
    pub fn place(window: &Window, aarch64: bool) -> Option<u64> {
        let state = if aarch64 { Self::PLACES } else { 0 };
        (window.base + window.len <= Self::PLACES).then_some(state + window.base)
    }
}

const _: () = assert!(Key::MAX_ATOMS <= Atoms::MAX && 2 * Key::MAX_ATOMS <= Elements::AT_ONCE);
const _: () = assert!(Key::MAX_ATOMS <= Step::ATOMS_MASK);
const _: () = assert!(Step::PATH_SHIFT + PathId::BITS <= u32::BITS);

/// The path that a key's atoms take.
///
/// ```text
///           31 .. 8   7 .. 6    5           4 .. 0
///          +--------+---------+-----------+-------+
/// packed   | PathId | Arrival | cut short | atoms |
///          +--------+---------+-----------+-------+
/// ```
///
/// A path can use fewer atoms than its key has. It is *cut short* after a taken indirect branch,
/// after a branch that leaves the window, and wherever the general walker must take over.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Step {
    packed: u32,
    /// From the packed address of the key to that of the next instruction, in bytes. After an
    /// indirect branch, it leads to the last of the path's [`Pushes`], or is 0 if there are none. A
    /// path whose distance does not fit is not remembered.
    pub distance: i32,
}

/// How execution comes to the next instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arrival(u32);

impl Arrival {
    /// The code led there.
    pub const DIRECT: Self = Self(0);
    /// By an indirect branch, whose target the trace or the return stack has yet to give.
    pub const INDIRECT: Self = Self(1 << 6);
    /// The trace gave its address. No step has this.
    pub const GIVEN: Self = Self(2 << 6);
    /// Like [`Self::INDIRECT`], by a call that pushed onto the return stack.
    pub const INDIRECT_PUSHED: Self = Self(3 << 6);

    #[inline]
    pub fn is_indirect(self) -> bool {
        self.0 & Self::INDIRECT.0 != 0
    }

    /// Turns [`Self::INDIRECT`] into [`Self::DIRECT`], once the return stack has given the target.
    #[inline]
    pub fn after_pop(self) -> Self {
        Self(self.0 & !Self::INDIRECT.0)
    }
}

impl Step {
    const ATOMS_MASK: u32 = 0x1f;
    const CUT_SHORT: u32 = 1 << 5;
    const ARRIVAL_MASK: u32 = 3 << 6;
    const PATH_SHIFT: u32 = 8;

    pub fn new(path: PathId, atoms: u32, arrival: Arrival, distance: i32) -> Self {
        Self { packed: path.0 << Self::PATH_SHIFT | arrival.0 | atoms, distance }
    }

    /// The same step, for a key that has further atoms.
    pub fn cut_short(self) -> Self {
        Self { packed: self.packed | Self::CUT_SHORT, ..self }
    }

    #[inline]
    pub fn path(self) -> PathId {
        PathId(self.packed >> Self::PATH_SHIFT)
    }

    /// How many atoms the path uses, which is also the number of its edges.
    #[inline]
    pub fn atoms(self) -> u32 {
        self.packed & Self::ATOMS_MASK
    }

    /// Whether the path takes all atoms of its key, and then an address is due.
    #[inline]
    pub fn is_whole_and_indirect(self) -> bool {
        self.packed & (Self::ARRIVAL_MASK | Self::CUT_SHORT) == Arrival::INDIRECT.0
    }

    #[inline]
    pub fn arrival(self) -> Arrival {
        Arrival(self.packed & Self::ARRIVAL_MASK)
    }
}

/// What the calls on a path push onto the return stack.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pushes {
    /// From the start of the path to each return address, as in [`Step::distance`].
    pub distances: [i32; Self::MAX],
    pub len: u32,
}

impl Pushes {
    /// A path is cut short before a further call. With this many, a slot is 32 bytes.
    pub const MAX: usize = 3;

    pub fn last(&self) -> Option<i32> {
        self.distances[..self.len as usize].last().copied()
    }
}

/// The value for a key, in a table for trace with or without the return stack. Keeping the two
/// apart halves the size of the table that most trace uses.
pub(crate) trait Entry: Copy + Default {
    const RETURN_STACK: bool;
    /// How many atoms go into a key. More save look-ups, but make more distinct keys.
    const KEY_ATOMS: u32;

    fn new(step: Step, pushes: Pushes) -> Self;
    fn step(&self) -> Step;
    fn pushes(&self) -> Pushes;
    fn table(memo: &mut Memo) -> &mut Table<Self>;
}

impl Entry for Step {
    const RETURN_STACK: bool = false;
    const KEY_ATOMS: u32 = Key::MAX_ATOMS;

    fn new(step: Step, _: Pushes) -> Self {
        step
    }

    #[inline]
    fn step(&self) -> Step {
        *self
    }

    #[inline]
    fn pushes(&self) -> Pushes {
        Pushes::default()
    }

    #[inline]
    fn table(memo: &mut Memo) -> &mut Table<Self> {
        &mut memo.plain
    }
}

impl Entry for (Step, Pushes) {
    const RETURN_STACK: bool = true;
    // No address marks a return, so a key holds atoms from beyond the end of its path, and one path
    // has a key for each way in which the program goes on.
    const KEY_ATOMS: u32 = 10;

    fn new(step: Step, pushes: Pushes) -> Self {
        (step, pushes)
    }

    #[inline]
    fn step(&self) -> Step {
        self.0
    }

    #[inline]
    fn pushes(&self) -> Pushes {
        self.1
    }

    #[inline]
    fn table(memo: &mut Memo) -> &mut Table<Self> {
        &mut memo.with_return_stack
    }
}

const _: () = assert!(size_of::<Slot<Step>>() == 16 && size_of::<Slot<(Step, Pushes)>>() == 32);

#[derive(Debug, Default)]
pub(crate) struct Memo {
    plain: Table<Step>,
    with_return_stack: Table<(Step, Pushes)>,
}

impl Memo {
    /// The number of keys.
    pub fn len(&self) -> usize {
        self.plain.len + self.with_return_stack.len
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(align(16))]
struct Slot<E> {
    key: Key,
    entry: E,
}

/// A hash table with linear probing. A look-up nearly always reads one cache line, where a general
/// hash map reads two.
#[derive(Debug, Default)]
pub(crate) struct Table<E> {
    /// Empty, or a power of two of which at most half is in use.
    slots: Vec<Slot<E>>,
    len: usize,
    /// How far to shift a hash to get an index.
    shift: u32,
}

impl<E: Entry> Table<E> {
    const FIRST_SLOTS: usize = 1 << 9;

    /// The slot at which the search for a key begins: the top bits of a multiplicative hash.
    #[inline]
    fn home(&self, key: Key) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        (key.0.wrapping_mul(GOLDEN_RATIO) >> self.shift) as usize
    }

    #[inline]
    pub fn get(&mut self, key: Key) -> Option<&E> {
        let home = self.home(key);
        if self.slots.get(home)?.key != key {
            self.bring_home(key, home)?;
        }
        Some(&self.slots[home].entry)
    }

    /// Swaps a key into its home slot. The key that was there moves further into a run of full slots,
    /// where a search still finds it.
    ///
    /// Whether a search must go on is known only when the slot has come from memory, and a wrong
    /// guess then throws away the look-ups that overlapped. So the keys in use are kept at home.
    #[inline]
    #[cold]
    fn bring_home(&mut self, key: Key, home: usize) -> Option<()> {
        let mut index = home;
        while self.slots[index].key != key {
            if self.slots[index].key == Key::EMPTY {
                return None;
            }
            index = (index + 1) & (self.slots.len() - 1);
        }
        self.slots.swap(home, index);
        Some(())
    }

    /// Adds a key that the table does not have.
    pub fn insert(&mut self, key: Key, entry: E) {
        if 2 * self.len >= self.slots.len() {
            self.grow();
        }
        self.place(Slot { key, entry });
        self.len += 1;
    }

    fn place(&mut self, slot: Slot<E>) {
        let mask = self.slots.len() - 1;
        let mut index = self.home(slot.key);
        while self.slots[index].key != Key::EMPTY {
            index = (index + 1) & mask;
        }
        self.slots[index] = slot;
    }

    #[cold]
    fn grow(&mut self) {
        // A large table grows more slowly, since look-ups then wait for the pages that it spans.
        let factor = if self.slots.len() < 1 << 19 { 4 } else { 2 };
        let size = (factor * self.slots.len()).max(Self::FIRST_SLOTS);
        let empty = Slot { key: Key::EMPTY, entry: E::default() };
        let old = std::mem::replace(&mut self.slots, vec![empty; size]);
        self.shift = u64::BITS - size.ilog2();
        old.into_iter().filter(|slot| slot.key != Key::EMPTY).for_each(|slot| self.place(slot));
    }
}
