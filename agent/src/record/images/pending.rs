//! Sends the data of an announced image, one piece at a time.

use std::{ops::Range, rc::Rc};

use coretrail_format::records::{Image, ImageData};

use super::{
    ImageEmbedder,
    identity::{RunningChecksum, take_piece},
};
use crate::{
    kernel::{FileStatus, ReadableFile},
    link::Link,
};

/// An image whose data is still to be sent.
pub(super) struct PendingImage {
    pub image: u32,
    pub path: String,
    pub source: Option<Rc<dyn ReadableFile>>,
    /// How the file was when its build ID was read; `None` for memory.
    pub stat: Option<FileStatus>,
    /// Where the image begins in the source.
    pub base: u64,
    /// The ranges that are still to be sent, in reverse order.
    pub parts: Vec<Range<u64>>,
    pub sent: u32,
    /// Set while the image is compared with a file of the same build that the host has.
    pub comparison: Option<(Image, RunningChecksum)>,
}

impl PendingImage {
    /// `parts` are in rising order.
    pub fn new(
        link: &Link,
        image: &Image,
        path: String,
        source: Option<Rc<dyn ReadableFile>>,
        stat: Option<FileStatus>,
        base: u64,
        mut parts: Vec<Range<u64>>,
    ) -> Self {
        parts.reverse();
        let comparison = link
            .may_have_image(image)
            .then(|| (image.clone(), RunningChecksum::new(parts.clone())));
        Self { image: image.id, path, source, stat, base, parts, sent: 0, comparison }
    }
}

impl ImageEmbedder<'_> {
    /// Sends one piece of the oldest job. An image that cannot be read whole gets no last part.
    pub(super) fn send_piece(&mut self, most: u64) {
        let Some(pending) = self.pending.front_mut() else { return };
        if pending.source.is_none() {
            pending.source = self.kernel.open(&pending.path).ok().map(Rc::from);
        }
        if let (Some((image, running)), Some(source)) = (&mut pending.comparison, &pending.source) {
            let Some(checksum) = running.advance(&**source, pending.base) else { return };
            let is_unchanged = source
                .stat()
                .ok()
                .zip(pending.stat)
                .is_some_and(|(now, old)| now.has_content_of(&old));
            let is_reused = is_unchanged && self.announcer.link.reuse_image(image, checksum);
            pending.comparison = None;
            if is_reused {
                self.pending.pop_front();
            }
            return;
        }
        let part = take_piece(&mut pending.parts, most);
        let len = (part.end - part.start) as usize;
        let last = pending.parts.is_empty();

        let data = pending.source.as_ref().and_then(|source| {
            let data = source.bytes(pending.base + part.start, len);
            let same = !last
                || pending
                    .stat
                    .is_none_or(|old| source.stat().is_ok_and(|now| now.has_content_of(&old)));
            (same && data.len() == len).then_some(data)
        });
        if let Some(data) = &data {
            let record =
                ImageData { image: pending.image, part: pending.sent, offset: part.start, last };
            self.announcer.link.send(&record, data);
            pending.sent += 1;
        }
        if let Some(pending) = (last || data.is_none()).then(|| self.pending.pop_front()).flatten()
            && data.is_none()
        {
            self.note_unread(&pending.path);
        }
    }
}
