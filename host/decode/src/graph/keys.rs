//! Turns a run-time address into a key of the memo, without a branch on which window holds it.
//!
//! Programs go from one library to another every few dozen instructions, too irregularly to predict.
//! So a table gives the window for each 16 KiB of addresses. The table is only a hint: the window
//! that it names is checked against the address, and a wrong hint is replaced.

use std::{fmt, hint::select_unpredictable};

use rustc_hash::FxHashMap;

use super::memo::Key;
use super::{Rules, Window};
use crate::SpaceId;
use crate::packet::{Atoms, MarkedAtoms};

const GRANULE_BITS: u32 = 14;
/// Addresses 1 GiB apart share a hint, so few programs have two busy windows that do.
const GRANULES: usize = 1 << 16;
/// As many as a hint can name.
const WINDOWS: usize = 1 << u8::BITS;

/// All that decides which key an address has.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct KeyContext {
    pub space: SpaceId,
    pub rules: Rules,
    pub aarch64: bool,
}

/// What is needed of a [`Window`]. One with no length holds no address.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(crate) struct Span {
    start: u64,
    len: u64,
    /// From an address to its [place](Key::place).
    to_place: u64,
}

impl Span {
    #[inline]
    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }

    /// The key for an address that the span [holds](Self::holds), and at most [`Key::MAX_ATOMS`].
    #[inline]
    pub fn key(&self, address: u64, atoms: MarkedAtoms) -> Key {
        Key::new(address.wrapping_add(self.to_place), atoms)
    }
}

pub(crate) struct Keys {
    context: KeyContext,
    /// For each granule, an index into `spans`.
    hints: [u8; GRANULES],
    spans: [Span; WINDOWS],
    /// The index of the span for each start address. It outlasts a change of context, so that the
    /// hints are still right when a process runs again.
    indices: FxHashMap<u64, u8>,
}

impl Keys {
    pub fn new() -> Self {
        Self {
            context: KeyContext::default(),
            hints: [0; GRANULES],
            spans: [Span::default(); WINDOWS],
            indices: FxHashMap::default(),
        }
    }

    /// Makes all further keys be for this context.
    #[inline]
    pub fn enter(&mut self, context: KeyContext) {
        if std::mem::replace(&mut self.context, context) != context {
            self.spans[..self.indices.len()].fill(Span::default());
        }
    }

    /// The key for a [packed](crate::packet::CodeAddress::pack) address and at most
    /// [`Key::MAX_ATOMS`] atoms. `None` if the address's window must be [added](Self::add) first.
    #[inline]
    pub fn key(&self, address: u64, atoms: Atoms) -> Option<Key> {
        let span = self.likely_span(address);
        span.holds(address).then(|| span.key(address, atoms.into()))
    }

    /// Like [`Self::key`], without a branch. It gives [`Key::UNUSABLE`] in place of `None`, and also
    /// if the key is not `wanted`.
    #[inline]
    pub fn key_if(&self, wanted: bool, address: u64, atoms: MarkedAtoms) -> Key {
        let span = self.likely_span(address);
        select_unpredictable(wanted & span.holds(address), span.key(address, atoms), Key::UNUSABLE)
    }

    /// The span that holds an address, unless its window must be [added](Self::add) first.
    #[inline]
    pub fn likely_span(&self, address: u64) -> &Span {
        &self.spans[usize::from(self.hints[granule(address)])]
    }

    /// Notes the window that holds an address. Returns `None` if that address can have no key.
    pub fn add(&mut self, address: u64, window: &Window) -> Option<()> {
        let (start, aarch64) = (window.region.start.0, self.context.aarch64);
        // In AArch32 an address wraps at 4 GiB, which the distances in the memo do not.
        if !aarch64 && start.saturating_add(window.len) > u32::MAX.into() {
            return None;
        }
        let to_place = Key::place(window, aarch64)?.wrapping_sub(start);
        let span = Span { start, len: window.len, to_place };
        if self.indices.len() == WINDOWS && !self.indices.contains_key(&start) {
            self.indices.clear();
            self.spans.fill(Span::default());
        }
        let fresh = self.indices.len() as u8;
        let index = *self.indices.entry(start).or_insert(fresh);
        self.spans[usize::from(index)] = span;
        self.hints[granule(address)] = index;
        self.key(address, Atoms::NONE).map(drop)
    }
}

#[inline]
fn granule(address: u64) -> usize {
    (address >> GRANULE_BITS) as usize % GRANULES
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}
