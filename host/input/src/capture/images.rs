//! Collects the images that a capture holds. The parts of an image are joined only when it is first
//! used.

use std::ops::Range;

use coretrail_code::{bytes::Bytes, images::Images};
use coretrail_decode::ImageId;
use coretrail_format::{
    capture::{FormatError, Frame, FrameHeader},
    records::{DebugFile, Image, ImageData},
};
use coretrail_jobs::side_by_side;
use memmap2::MmapMut;
use rustc_hash::FxHashMap;

use crate::model::FileIdentity;

/// Larger images are treated as missing.
const MAX_IMAGE: u64 = 16 << 30;

/// Fewer parts than this are not worth a second thread.
const LEAST_PARTS_TO_SHARE: usize = 8;

struct ImagePart {
    /// The bytes of the image that it holds.
    range: Range<u64>,
    header: FrameHeader,
    payload: Bytes,
}

struct PendingImage {
    id: ImageId,
    /// Whether the pieces are those of the image's debug file.
    is_debug_file: bool,
    size: u64,
    pieces: Vec<ImagePart>,
}

#[derive(Default)]
pub(super) struct ImageLoader {
    entries: FxHashMap<u32, PendingImage>,
    /// The first image with each build ID. It is used in place of any later one with the same ID.
    by_build_id: FxHashMap<Vec<u8>, ImageId>,
    /// The number of the image that is announced next, if it has other content than that first one.
    pub distinct: Option<u32>,
}

impl ImageLoader {
    /// Adds an image. If it has no build ID, this returns what else can identify its file.
    pub fn announce(
        &mut self,
        Image { id: key, path, build_id, size }: Image,
        images: &mut Images,
    ) -> Option<FileIdentity> {
        let id = match self.by_build_id.get(&build_id) {
            _ if self.distinct.take() == Some(key) => images.add_distinct(path, build_id.clone()),
            Some(&first) => first,
            None => images.add(path, build_id.clone()),
        };
        self.entries
            .insert(key, PendingImage { id, is_debug_file: false, size, pieces: Vec::new() });
        if !build_id.is_empty() {
            self.by_build_id.entry(build_id).or_insert(id);
            return None;
        }
        let is_file = !images.get(id).is_anonymous();
        let size = Some(size);
        is_file.then_some(FileIdentity {
            image: id,
            inode: None,
            generation: None,
            size,
            mapped: None,
        })
    }

    pub fn announce_debug_file(&mut self, file: DebugFile, images: &mut Images) {
        let id = self.id(file.image, images);
        let pending = PendingImage { id, is_debug_file: true, size: file.size, pieces: Vec::new() };
        self.entries.insert(file.id, pending);
    }

    /// Returns the image that has the number `key` in the capture. If its record was lost, an image
    /// without content is created for it.
    pub fn id(&mut self, key: u32, images: &mut Images) -> ImageId {
        if !self.entries.contains_key(&key) {
            let path = format!("[lost image {key}]");
            self.announce(Image { id: key, path, ..Image::default() }, images);
        }
        self.entries[&key].id
    }

    pub fn data(
        &mut self,
        frame: &Frame<'_>,
        file: &Bytes,
        images: &mut Images,
    ) -> Result<(), FormatError> {
        let ImageData { image, part, offset, last } = frame.record()?;
        // If a part is missing, the image is not used, because the zeros in the gap would be taken
        // for code.
        let Some(entry) = self.entries.get_mut(&image).filter(|e| e.pieces.len() == part as usize)
        else {
            return Ok(());
        };
        entry.pieces.push(ImagePart {
            range: offset..offset.saturating_add(frame.data_len() as u64),
            header: frame.header,
            payload: file.share(frame.payload()),
        });
        if last {
            let size = entry.size;
            let pieces = std::mem::take(&mut entry.pieces);
            let jobs = images.search().jobs;
            let load = move || assemble(size, &pieces, jobs);
            match entry.is_debug_file {
                true => images.embed_debug_file_with(entry.id, load),
                false => images.embed_with(entry.id, load),
            }
        }
        Ok(())
    }
}

/// Joins the parts of an image in anonymous memory. Only the pages that are written use memory,
/// whatever size the capture claims.
fn assemble(size: u64, pieces: &[ImagePart], jobs: usize) -> Option<Bytes> {
    let size = usize::try_from(size).ok().filter(|_| size <= MAX_IMAGE)?;
    let mut image = MmapMut::map_anon(size).ok()?;
    unpack(pieces, &mut image, 0, jobs)?;
    Some(image.make_read_only().ok()?.into())
}

/// Writes parts to `out`, which begins at the offset `start` of their image. It uses up to `jobs`
/// threads, because every worker of a decode waits for a large image.
fn unpack(pieces: &[ImagePart], out: &mut [u8], start: u64, jobs: usize) -> Option<()> {
    let position = |offset: u64| usize::try_from(offset.checked_sub(start)?).ok();
    let are_in_order = || pieces.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start);
    if jobs < 2 || pieces.len() < LEAST_PARTS_TO_SHARE || !are_in_order() {
        return pieces.iter().try_for_each(|piece| {
            let rest = out.get_mut(position(piece.range.start)?..)?;
            Frame::new(piece.header, &piece.payload).ok()?.write_data(rest)
        });
    }
    let (first, second) = pieces.split_at(pieces.len() / 2);
    let middle = second[0].range.start;
    let (first_out, second_out) = out.split_at_mut_checked(position(middle)?)?;
    let (own, other) = side_by_side(
        jobs,
        || unpack(first, first_out, start, jobs.div_ceil(2)),
        || unpack(second, second_out, middle, jobs / 2),
    );
    own.and(other)
}

#[cfg(test)]
mod tests {
    use coretrail_format::capture::{CaptureId, CaptureItem, CaptureReader, Framer};

    use super::*;

    /// Embeds parts of 1,000 bytes at these offsets, and checks that each wrote over those before it.
    fn check(offsets: &[u64]) {
        let mut file = Vec::new();
        let mut framer = Framer::start(CaptureId::default(), &mut file);
        let mut expected = vec![0; 50_000];
        for (part, &offset) in (0..).zip(offsets) {
            let data = [part as u8 + 1; 1000];
            expected[offset as usize..][..data.len()].copy_from_slice(&data);
            let last = part as usize + 1 == offsets.len();
            framer.push(&ImageData { image: 0, part, offset, last }, &data, &mut file);
        }
        let file = Bytes::from(file);
        for jobs in 0..6 {
            let mut images = crate::OpenOptions { jobs, ..Default::default() }.images().unwrap();
            let mut loader = ImageLoader::default();
            let size = expected.len() as u64;
            loader.announce(Image { path: "//anon".into(), size, ..Image::default() }, &mut images);
            for item in CaptureReader::new(&file).unwrap() {
                let CaptureItem::Frame(frame) = item else { panic!("the capture is damaged") };
                loader.data(&frame, &file, &mut images).unwrap();
            }
            let id = loader.id(0, &mut images);
            assert_eq!(images.get(id).code(), Some(&expected[..]), "{jobs} jobs");
        }
    }

    #[test]
    fn an_image_is_the_same_on_any_number_of_threads() {
        check(&Vec::from_iter((0..40).map(|part| part * 1000)));
        check(&Vec::from_iter((0..37).map(|part| 300 + part * 1200)));
        check(&Vec::from_iter((0..40).map(|part| part * 900)));
        check(&Vec::from_iter((0..40).rev().map(|part| part * 1000)));
    }
}
