//! The mappings of one address space, and how they changed over time.

use std::collections::BTreeMap;

use coretrail_decode::{Address, FileOffset, ImageId, Region};

/// A part of an image, mapped at a range of run-time addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The first address.
    pub start: Address,
    /// The address just past the last one.
    pub end: Address,
    /// The image that is mapped.
    pub image: ImageId,
    /// The offset in the image that is mapped at `start`.
    pub file_offset: FileOffset,
}

impl From<Mapping> for Region {
    fn from(Mapping { start, end, image, file_offset }: Mapping) -> Self {
        Self { start, end, image, file_offset }
    }
}

impl Mapping {
    /// Returns whether `address` is within the mapping.
    pub fn contains(&self, address: Address) -> bool {
        (self.start.0..self.end.0).contains(&address.0)
    }

    /// Converts an address within the mapping to an offset in its image.
    pub fn offset_of(&self, address: Address) -> FileOffset {
        FileOffset(self.file_offset.0.wrapping_add(address.0.wrapping_sub(self.start.0)))
    }

    /// Returns the part of the mapping that lies within `start..end`.
    pub fn clipped(&self, start: Address, end: Address) -> Self {
        let (start, end) = (Address(start.0.max(self.start.0)), Address(end.0.min(self.end.0)));
        Self { start, end, image: self.image, file_offset: self.offset_of(start) }
    }

    /// Returns whether both mappings put the same bytes at the addresses that they share.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.image == other.image && self.offset_of(other.start) == other.file_offset
    }
}

/// A range of addresses that have all had the same mappings at all times.
#[derive(Clone, Debug)]
struct AddressSpan {
    end: u64,
    /// The mappings, oldest first, each with the time it was made. The list is never empty.
    history: Vec<(u64, Mapping)>,
}

/// The history of an address space. The kernel's perf events do not report unmapping, so a mapping
/// lasts until another one covers it.
#[derive(Clone, Debug, Default)]
pub(super) struct AddressSpace {
    spans: BTreeMap<u64, AddressSpan>,
}

impl AddressSpace {
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// Returns whether the only mapping so far has the same bytes as `mapping`, possibly at another
    /// address.
    pub fn holds_only_a_copy_of(&self, mapping: &Mapping) -> bool {
        let bytes = |it: &Mapping| (it.image, it.file_offset, it.end.0 - it.start.0);
        let mut all = self.all();
        // When `exec` aligns a mapping, it moves it to a lower address. A file's next segment would
        // be at a higher one.
        let is_copy = |only: &Mapping| bytes(only) == bytes(mapping) && mapping.start <= only.start;
        all.next().is_some_and(|(_, only)| is_copy(only)) && all.next().is_none()
    }

    /// Adds a mapping, which must not be older than the others. Returns whether it replaced a
    /// different one.
    pub fn map(&mut self, time: u64, mapping: Mapping) -> bool {
        let (start, end) = (mapping.start.0, mapping.end.0);
        self.split(start);
        self.split(end);
        let mut at = start;
        let mut holes = Vec::new();
        let mut replaced = false;
        for (&from, span) in self.spans.range_mut(start..end) {
            holes.push(at..from);
            at = span.end;
            if !span.history.last().is_some_and(|(_, old)| old.agrees_with(&mapping)) {
                span.history.push((time, mapping));
                replaced = true;
            }
        }
        holes.push(at..end);
        for hole in holes.into_iter().filter(|hole| !hole.is_empty()) {
            self.spans
                .insert(hole.start, AddressSpan { end: hole.end, history: vec![(time, mapping)] });
        }
        replaced
    }

    fn split(&mut self, at: u64) {
        if let Some((_, span)) = self.spans.range_mut(..at).next_back()
            && span.end > at
        {
            let upper = span.clone();
            span.end = at;
            self.spans.insert(at, upper);
        }
    }

    /// Returns the range around `address` that has the same history, and that history. The history
    /// is empty where nothing was ever mapped.
    pub fn history(&self, address: Address) -> (Address, Address, &[(u64, Mapping)]) {
        match self.spans.range(..=address.0).next_back() {
            Some((&start, span)) if address.0 < span.end => {
                (Address(start), Address(span.end), &span.history)
            }
            below => {
                let end = self.spans.range(address.0..).next().map_or(u64::MAX, |(&at, _)| at);
                (Address(below.map_or(0, |(_, span)| span.end)), Address(end), &[])
            }
        }
    }

    /// Lists what is mapped at `time`, in address order.
    pub fn mappings(&self, time: u64) -> impl Iterator<Item = Mapping> {
        self.spans.iter().filter_map(move |(&start, span)| {
            let (_, mapping) = span.history.iter().rfind(|(since, _)| *since <= time)?;
            Some(mapping.clipped(Address(start), Address(span.end)))
        })
    }

    /// Lists every mapping that was ever made, once for each span that it covers.
    pub fn all(&self) -> impl Iterator<Item = &(u64, Mapping)> {
        self.spans.values().flat_map(|span| &span.history)
    }
}
