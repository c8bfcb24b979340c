//! Holds elements until the trace unit commits, corrects or cancels them.

use std::collections::VecDeque;

use super::element::Element;
use crate::packet::Atoms;

/// This is far more than any core keeps in flight. It bounds the memory that bad trace can take.
const MAX_ELEMENTS: usize = 4096;

/// The trace resolved elements that it never sent, or never resolved those that it did.
pub(super) struct Inconsistent;

/// The uncommitted elements, oldest first. The oldest is always a P0 element, because nothing can
/// cancel what comes before the first of those.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Speculation {
    queue: VecDeque<Element>,
    depth: u64,
}

impl Speculation {
    /// How many P0 elements are held.
    #[inline]
    pub fn depth(&self) -> u64 {
        self.depth
    }

    /// The elements that are held, from the oldest.
    pub fn elements(&self) -> impl ExactSizeIterator<Item = &Element> {
        self.queue.iter()
    }

    pub fn clear(&mut self) {
        self.queue.clear();
        self.depth = 0;
    }

    #[inline]
    pub fn push(&mut self, element: Element) -> Result<(), Inconsistent> {
        if self.queue.len() >= MAX_ELEMENTS {
            return Err(Inconsistent);
        }
        self.hold(element);
        Ok(())
    }

    /// Like [`Self::push`], for a caller that bounds the number of elements itself.
    #[inline]
    pub fn hold(&mut self, element: Element) {
        self.depth += u64::from(element.p0_count());
        match (self.queue.back_mut(), element) {
            (Some(Element::Atoms(older)), Element::Atoms(newer))
                if older.len + newer.len <= Atoms::MAX =>
            {
                *older = older.then(newer);
            }
            _ => self.queue.push_back(element),
        }
    }

    /// Takes out the next element that a commit of `count` releases, and lowers `count` by it.
    #[inline]
    pub fn release(&mut self, count: &mut u64) -> Option<Element> {
        let oldest = self.queue.front_mut()?;
        let held = oldest.p0_count();
        let part = (*count).min(held.into()) as u32;
        *count -= u64::from(part);
        self.depth -= u64::from(part);
        match oldest {
            _ if part == held => self.queue.pop_front(),
            Element::Atoms(atoms) if part > 0 => {
                let released;
                (released, *atoms) = atoms.split(part);
                Some(Element::Atoms(released))
            }
            Element::Unseen(unseen) => {
                *unseen -= part;
                None
            }
            _ => None,
        }
    }

    /// Removes the newest `count` P0 elements, and whatever depends on them.
    pub fn cancel(&mut self, mut count: u32) -> Result<(), Inconsistent> {
        self.depth = self.depth.checked_sub(count.into()).ok_or(Inconsistent)?;
        let mut index = self.queue.len();
        while count > 0 && index > 0 {
            index -= 1;
            let element = &mut self.queue[index];
            let held = element.p0_count();
            match element {
                Element::Atoms(atoms) if held > count => *atoms = atoms.split(held - count).0,
                Element::Unseen(unseen) if held > count => *unseen -= count,
                _ if element.survives_cancel() => {}
                _ => drop(self.queue.remove(index)),
            }
            count = count.saturating_sub(held);
        }
        Ok(())
    }

    /// Flips the newest atom. Addresses after it were targets on the wrong path.
    pub fn mispredict(&mut self) -> Result<(), Inconsistent> {
        for index in (0..self.queue.len()).rev() {
            match &mut self.queue[index] {
                Element::Atoms(atoms) => {
                    atoms.bits ^= 1 << (atoms.len - 1);
                    return Ok(());
                }
                Element::Unseen(_) => return Ok(()),
                Element::Address(_) => drop(self.queue.remove(index)),
                _ => {}
            }
        }
        Err(Inconsistent)
    }

    /// Cancels everything, and returns the elements that stay valid anyway.
    pub fn discard(&mut self) -> impl Iterator<Item = Element> {
        self.depth = 0;
        self.queue.drain(..).filter(Element::survives_cancel)
    }
}
