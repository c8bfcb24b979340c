//! Gathers the images that a capture holds. They are put together only when first used.

use coretrail_code::{bytes::Bytes, images::Images};
use coretrail_decode::ImageId;
use coretrail_format::{
    capture::{FormatError, Frame, FrameHeader},
    records::{Image, ImageData},
};
use memmap2::MmapMut;
use rustc_hash::FxHashMap;

/// Larger images are treated as missing.
const MAX_IMAGE: u64 = 16 << 30;

struct Piece {
    offset: u64,
    header: FrameHeader,
    payload: Bytes,
}

struct Entry {
    id: ImageId,
    size: u64,
    pieces: Vec<Piece>,
}

#[derive(Default)]
pub(super) struct ImageLoader {
    entries: FxHashMap<u32, Entry>,
    /// The first image of each build ID, which stands for the rest.
    by_build_id: FxHashMap<Vec<u8>, ImageId>,
}

impl ImageLoader {
    pub fn announce(
        &mut self,
        Image { id: key, path, build_id, size }: Image,
        images: &mut Images,
    ) {
        let id = match self.by_build_id.get(&build_id) {
            Some(&first) => first,
            None => images.add(path, build_id.clone()),
        };
        if !build_id.is_empty() {
            self.by_build_id.insert(build_id, id);
        }
        self.entries.insert(key, Entry { id, size, pieces: Vec::new() });
    }

    /// The image that the capture numbers `key`; a nameless one if its record was lost.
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
        // With a piece missing, its zeros would pass for code.
        let Some(entry) = self.entries.get_mut(&image).filter(|e| e.pieces.len() == part as usize)
        else {
            return Ok(());
        };
        entry.pieces.push(Piece {
            offset,
            header: frame.header,
            payload: file.share(frame.payload()),
        });
        if last {
            let (size, pieces) = (entry.size, std::mem::take(&mut entry.pieces));
            images.embed_with(entry.id, move || assemble(size, &pieces));
        }
        Ok(())
    }
}

/// Anonymous memory costs only the pages that are written, whatever size the capture claims.
fn assemble(size: u64, pieces: &[Piece]) -> Option<Bytes> {
    let size = usize::try_from(size).ok().filter(|_| size <= MAX_IMAGE)?;
    let mut image = MmapMut::map_anon(size).ok()?;
    for piece in pieces {
        let data = Frame::new(piece.header, &piece.payload).ok()?.data().ok()?;
        let rest = image.get_mut(usize::try_from(piece.offset).ok()?..)?;
        rest.get_mut(..data.len())?.copy_from_slice(&data);
    }
    Some(image.make_read_only().ok()?.into())
}
