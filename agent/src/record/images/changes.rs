//! Notices when the code in memory may no longer be the code in its file.

use std::{collections::BTreeMap, ops::Range};

use coretrail_format::{Finding, FindingCode};

use crate::{
    kernel::{FileStatus, Kernel, pages::PageMap},
    record::maps::{ExecMapping, mappings},
};

/// Limits on the mappings that are remembered, and on the files that the finding names.
const MOST_PLACES: usize = 16 << 10;
const MOST_NAMED: usize = 8;

/// One executable mapping of a file.
struct CodePlace {
    time: u64,
    image: u32,
    path: String,
    addresses: Range<u64>,
}

#[derive(Default)]
pub struct CodeChanges {
    /// For each image, the offsets in its file at which it has instructions.
    pub segments: BTreeMap<u32, Vec<Range<u64>>>,
    /// The key is the inode and the address of the file's first byte. It has no process ID, because
    /// a child inherits its parent's mappings without any record.
    places: BTreeMap<(u64, u64), CodePlace>,
    /// The process, file offset and file of each mapping that [`Self::note_load`] had to trust.
    trusted: Vec<(u32, u64, FileStatus)>,
    /// The files whose code may have changed, each with the reason.
    changed: Vec<String>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn origin(mapping: &ExecMapping) -> u64 {
    mapping.start.wrapping_sub(mapping.file_offset)
}

impl CodeChanges {
    /// Notes an executable mapping of `image`.
    pub fn place(&mut self, mapping: &ExecMapping, image: u32) {
        if self.places.len() >= MOST_PLACES {
            self.places.pop_first();
        }
        let addresses = mapping.start..mapping.start.saturating_add(mapping.len);
        let place = CodePlace { time: mapping.time, image, path: mapping.path.clone(), addresses };
        self.places.insert((mapping.inode, origin(mapping)), place);
        if mapping.is_writable {
            self.note_writable(mapping);
        }
    }

    /// Returns the addresses in `mapping` that hold instructions of `image`.
    fn instructions(&self, mapping: &ExecMapping, image: u32) -> Vec<Range<u64>> {
        let offsets = mapping.file_offset..mapping.file_offset.saturating_add(mapping.len);
        let address = |offset: u64| origin(mapping).wrapping_add(offset);
        let parts = self.segments.get(&image).into_iter().flatten();
        let parts = parts.map(|segment| overlap(segment, &offsets)).filter(|it| !it.is_empty());
        parts.map(|part| address(part.start)..address(part.end)).collect()
    }

    /// Notes a writable mapping of any file. A loader maps the last page of code once more as data,
    /// but at another address, so a private mapping counts only where the code itself is.
    pub fn note_writable(&mut self, mapping: &ExecMapping) {
        let origins =
            if mapping.is_shared { 0..=u64::MAX } else { origin(mapping)..=origin(mapping) };
        let mut places =
            self.places.range((mapping.inode, *origins.start())..=(mapping.inode, *origins.end()));
        if places.any(|(_, place)| {
            place.path == mapping.path && !self.instructions(mapping, place.image).is_empty()
        }) {
            self.add(&mapping.path, "was made writable");
        }
    }

    /// Notes that `file` was found for `mapping`. If it `is_fresh`, its times do not tell whether it
    /// was written just before the mapping or just after. It is then trusted if it is still mapped,
    /// unless the process maps it once more: that later mapping may be the one that was seen.
    pub fn note_load(
        &mut self,
        kernel: &dyn Kernel,
        mapping: &ExecMapping,
        file: FileStatus,
        is_fresh: bool,
    ) {
        let load = (mapping.pid, mapping.file_offset, file);
        let mut is_sure = !is_fresh;
        if is_fresh && self.trusted.len() < MOST_PLACES {
            mappings(kernel, mapping.pid, &mut |now| {
                is_sure |= (now.start, now.inode) == (mapping.start, mapping.inode);
            });
        }
        if !is_sure || self.trusted.contains(&load) {
            self.add(&mapping.path, "was written at about the time that it was loaded");
        } else if is_fresh {
            self.trusted.push(load);
        }
    }

    /// Notes that `mremap` moved the memory at `addresses`, for which the kernel writes no map.
    pub fn note_move(&mut self, addresses: &Range<u64>) {
        let is_moved = |place: &&CodePlace| !overlap(&place.addresses, addresses).is_empty();
        // Unmapping is not reported, so older mappings may seem to be at these addresses too.
        let newest = self.places.values().filter(is_moved).max_by_key(|place| place.time);
        if let Some(path) = newest.map(|place| place.path.clone()) {
            self.add(&path, "was moved with mremap");
        }
    }

    /// Looks for code that was written to before the recording. Such a page is a private copy.
    pub fn check_pages(&mut self, kernel: &dyn Kernel, mapping: &ExecMapping, image: u32) {
        let Some(pages) = PageMap::open(kernel, mapping.pid) else { return };
        let has_copy = |part: &Range<u64>| {
            pages.states(part.start, part.end - part.start).iter().any(|page| page.is_private())
        };
        if self.instructions(mapping, image).iter().any(has_copy) {
            self.add(&mapping.path, "was patched in memory");
        }
    }

    fn add(&mut self, path: &str, how: &str) {
        let change = format!("the code of {path} {how}");
        if self.changed.len() < MOST_NAMED && !self.changed.contains(&change) {
            self.changed.push(change);
        }
    }

    pub fn finding(&self) -> Option<Finding> {
        (!self.changed.is_empty()).then(|| {
            let changes = self.changed.join("; ");
            Finding::new(
                FindingCode::CodeModified,
                format!("{changes}, so other code than that in the file may have run, and counts may be wrong"),
                "turn off whatever patches or moves the code, such as hooks, probes or breakpoints; after writing a file, let 20 ms pass before it is loaded",
            )
        })
    }
}
