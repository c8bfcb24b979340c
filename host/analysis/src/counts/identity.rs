//! Identifies the images of a recording by their code, and numbers them for its counts.

use std::collections::BTreeMap;

use coretrail_code::{elf::Anchor, images::Image};
use coretrail_decode::ImageId;
use coretrail_input::{
    Input,
    model::counts::{CodeOffset, CountedImage, ImageIdentity, StoredAnchor},
};
use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

use crate::profile::{Function, Location};

/// The images in which something was counted so far.
pub(super) struct ImageTable<'a> {
    input: &'a Input,
    identities: FxHashMap<ImageId, (u32, ImageIdentity)>,
    pub images: BTreeMap<ImageIdentity, CountedImage>,
}

impl<'a> ImageTable<'a> {
    pub fn new(input: &'a Input) -> Self {
        Self { input, identities: FxHashMap::default(), images: BTreeMap::new() }
    }

    /// Returns the stored form of a location, and adds its image if that is new.
    pub fn stored(&mut self, (id, offset): Location) -> CodeOffset {
        let (number, _) = self.identities.entry(id).or_insert_with(|| {
            let (identity, new) = describe(self.input.images.get(id));
            let number = self.images.len() as u32;
            let known = self.images.entry(identity.clone()).and_modify(|known| known.add(&new));
            (known.or_insert(CountedImage { number, ..new }).number, identity)
        });
        (*number, offset.0)
    }

    /// Keeps the name of `function`, which may have come from a file that a later reader lacks.
    pub fn keep_name(&mut self, function: &Function) -> Option<()> {
        let id = function.image.filter(|_| function.is_named())?;
        let symbol = self.input.images.get(id).symbols().at(function.symbol.as_ref()?.start)?;
        self.stored((id, symbol.start));
        let image = self.images.get_mut(&self.identities[&id].1)?;
        image.symbols.insert(symbol.start.0, (symbol.end.0, symbol.name.clone()));
        Some(())
    }
}

fn describe(image: &Image) -> (ImageIdentity, CountedImage) {
    let portable = image.portable();
    let anchor = portable.anchor.map(|anchor| match anchor {
        Anchor::Address(at, address) => StoredAnchor::Address(at.0, address.0),
        Anchor::Symbol(at, name) => StoredAnchor::Symbol(at.0, name),
        Anchor::Unknown => StoredAnchor::Unknown,
    });
    let identity = ImageIdentity {
        build_id: image.known_build_id().into(),
        digest: digest(image, anchor.as_ref()),
    };
    let counted = CountedImage {
        paths: [image.path.clone()].into(),
        bare: portable.bare,
        anchor,
        content: portable.content.unwrap_or_default(),
        ..CountedImage::default()
    };
    (identity, counted)
}

/// Hashes an image's instructions, because two builds can share a build ID. Stored counts hold this
/// digest, so it must not change between releases.
fn digest(image: &Image, anchor: Option<&StoredAnchor>) -> [u8; 32] {
    let mut hash = Sha256::new();
    // The kernel patches its text at each boot, so its bytes do not identify it.
    if let Some(code) = image.code().filter(|_| !image.is_kernel()) {
        let ranges = image.instruction_ranges();
        if ranges.is_empty() {
            hash.update(code);
        }
        for range in ranges {
            let [start, end] =
                [range.start, range.end].map(|at| at.0.min(code.len() as u64) as usize);
            hash.update(range.start.0.to_le_bytes());
            hash.update(code.get(start..end).unwrap_or_default());
        }
        return hash.finalize().into();
    }
    // Without the code, offsets are comparable only if they start from the same place.
    if let Some(StoredAnchor::Address(offset, _) | StoredAnchor::Symbol(offset, _)) = anchor {
        hash.update(offset.to_le_bytes());
    }
    if image.known_build_id().is_empty() {
        hash.update(&image.path);
        for symbol in image.symbols().iter() {
            hash.update(symbol.start.0.to_le_bytes());
            hash.update(&symbol.name);
        }
    }
    hash.finalize().into()
}
