//! Tells files apart by their content. Two different files can have the same build ID and size,
//! for example if one was patched after linking.

use std::{ops::Range, rc::Rc};

use coretrail_format::capture::Checksum;

use super::{ImageEmbedder, elf::Elf};
use crate::kernel::{FileStatus, ReadableFile};

/// How many bytes are read at a time.
const PIECE: u64 = 128 << 10;

/// Computes the checksum of some ranges of a file, a piece at a time.
pub struct RunningChecksum {
    /// The ranges that are still to be read, in reverse order.
    rest: Vec<Range<u64>>,
    checksum: Checksum,
}

impl RunningChecksum {
    pub fn new(reversed_ranges: Vec<Range<u64>>) -> Self {
        Self { rest: reversed_ranges, checksum: Checksum::new() }
    }

    /// Reads the next piece of the image at `base`. Returns the checksum after the last one.
    pub fn advance(&mut self, source: &(dyn ReadableFile + 'static), base: u64) -> Option<u32> {
        let piece = take_piece(&mut self.rest, PIECE);
        self.checksum.update(&source.bytes(base + piece.start, (piece.end - piece.start) as usize));
        self.rest.is_empty().then(|| self.checksum.clone().finalize())
    }
}

/// Takes up to `most` bytes from the front of `reversed_ranges`.
pub fn take_piece(reversed_ranges: &mut Vec<Range<u64>>, most: u64) -> Range<u64> {
    let mut piece = reversed_ranges.pop().unwrap_or_default();
    if piece.end - piece.start > most {
        reversed_ranges.push(piece.start + most..piece.end);
        piece.end = piece.start + most;
    }
    piece
}

/// The first file of a capture that had a certain build ID.
pub struct FirstBuild {
    pub image: u32,
    pub path: String,
    pub status: FileStatus,
    pub base: u64,
    /// The checksum of its code, once that was needed.
    pub checksum: Option<u32>,
}

fn code_checksum(source: &(dyn ReadableFile + 'static), base: u64) -> Option<u32> {
    let size = source.stat().ok()?.size.saturating_sub(base);
    let segments = Elf::at(source, base)?.segments().into_iter().filter(|it| it.is_code);
    let ranges = segments.map(|it| it.bytes.start.min(size)..it.bytes.end.min(size));
    let mut running = RunningChecksum::new(ranges.collect());
    std::iter::repeat_with(|| running.advance(source, base)).flatten().next()
}

impl ImageEmbedder<'_> {
    /// Says whether a file has the same code as the first one with its `build_id`, or returns
    /// `None` if it is the first. If the first can no longer be read, they count as different.
    pub(super) fn equals_first_build(
        &mut self,
        build_id: &[u8],
        source: &(dyn ReadableFile + 'static),
        base: u64,
    ) -> Option<bool> {
        let first = self.builds.get_mut(build_id)?;
        if first.base == base && source.stat().is_ok_and(|status| status == first.status) {
            return Some(true);
        }
        if first.checksum.is_none() {
            let pending = self.pending.iter().find(|pending| pending.image == first.image);
            let held = pending.and_then(|pending| pending.source.clone());
            let file = held.or_else(|| self.kernel.open(&first.path).ok().map(Rc::from));
            let file =
                file.filter(|it| it.stat().is_ok_and(|now| now.has_content_of(&first.status)));
            first.checksum = file.and_then(|file| code_checksum(&*file, first.base));
        }
        Some(first.checksum.is_some() && first.checksum == code_checksum(source, base))
    }
}
