//! The files and ranges of memory that held code.
//!
//! An image is addressed by the offsets of the file *on the device*, whichever copy of that file
//! the host has. Nothing is searched for or parsed until it is needed.

pub mod archive;
mod art;
mod containers;
mod findings;
mod image;
mod jitdump;
mod module;
mod portable;
mod search;

use std::{path::PathBuf, sync::Arc};

use coretrail_decode::ImageId;
use coretrail_format::records::KERNEL_PID;
use rustc_hash::{FxHashMap, FxHashSet};

pub use image::{Image, OwnFile, PortableImage, is_anonymous};
pub use search::{Debuginfod, ImageSearch, KERNEL_IMAGE};

use crate::{
    bytes::{Bytes, compression::Codec},
    elf::{Anchor, Binary, same_build_id},
    symbols::{JavaNames, Symbol, SymbolText},
    tasks::{Mapping, Tasks},
};

/// The most bytes that are kept of kallsyms and all JIT maps together. A kernel's kallsyms takes
/// about 20 MiB.
const MAX_SYMBOL_TEXT: usize = 1 << 30;

/// All images of one recording.
#[derive(Default)]
pub struct Images {
    search: Arc<ImageSearch>,
    list: Vec<Image>,
    by_identity: FxHashMap<(String, Vec<u8>), ImageId>,
    texts: FxHashMap<u32, Arc<SymbolText>>,
    /// How far each jitdump has been read, by process and path.
    jitdumps: FxHashMap<(u32, String), jitdump::DumpReader>,
    jit_ranges: art::JitRanges,
    /// How reports show Java and Kotlin.
    pub java: JavaNames,
    /// How many bytes of symbol text were kept.
    text_kept: usize,
    /// How many bytes of symbol text did not fit.
    text_dropped: u64,
}

impl Images {
    /// Creates an empty set, whose files will be looked for as `search` says.
    pub fn new(search: ImageSearch) -> Self {
        Self { search: Arc::new(search), ..Self::default() }
    }

    /// Returns the places in which files are looked for.
    pub fn search(&self) -> &ImageSearch {
        &self.search
    }

    /// Adds an image, or returns the existing one with the same path and build ID. An image without
    /// a build ID is always a new one.
    pub fn add(&mut self, path: String, mut build_id: Vec<u8>) -> ImageId {
        let next = ImageId(self.list.len() as u32);
        if build_id.iter().all(|&byte| byte == 0) {
            build_id.clear();
        } else {
            let id = *self.by_identity.entry((path.clone(), build_id.clone())).or_insert(next);
            if id != next {
                return id;
            }
        }
        self.list.push(Image::new(path, build_id, self.search.clone()));
        next
    }

    /// Adds an image that differs from any earlier one with the same path and build ID.
    pub fn add_distinct(&mut self, path: String, build_id: Vec<u8>) -> ImageId {
        self.list.push(Image::new(path, build_id, self.search.clone()));
        ImageId(self.list.len() as u32 - 1)
    }

    /// Adds an image that is only instructions. No file is searched for, and `code` is never read
    /// as an ELF file.
    pub fn add_memory(&mut self, path: String, code: Bytes) -> ImageId {
        let id = self.add(path, Vec::new());
        self.embed(id, code);
        self.get_mut(id).given_mut().bare = true;
        id
    }

    /// Gives an image the bytes that the input holds for it.
    pub fn embed(&mut self, id: ImageId, content: Bytes) {
        self.embed_with(id, || Some(content));
    }

    /// Works like [`embed`](Self::embed), but calls `load` only if the bytes are needed.
    pub fn embed_with(
        &mut self,
        id: ImageId,
        load: impl FnOnce() -> Option<Bytes> + Send + 'static,
    ) {
        self.get_mut(id).given_mut().content = Some(image::Content::new(Box::new(load)));
    }

    /// Tells an image about the file at its path, on the machine that made the recording. Unless
    /// that file has changed, it is used as if the input held it.
    pub fn offer_own_file(&mut self, id: ImageId, path: PathBuf, state: OwnFile) {
        if self.get(id).has_content() {
            return;
        }
        self.get_mut(id).given_mut().own_file = Some(state);
        if state != OwnFile::Changed {
            self.embed_with(id, move || Bytes::map(&path).ok());
        }
    }

    /// Gives an image the separate debug file that the input holds for it. `load` is called only if
    /// the bytes are needed.
    pub fn embed_debug_file_with(
        &mut self,
        id: ImageId,
        load: impl FnOnce() -> Option<Bytes> + Send + 'static,
    ) {
        self.get_mut(id).given_mut().debug_file = Some(image::Content::new(Box::new(load)));
    }

    /// Gives an image symbols that the input holds. They are used for code that the image's files
    /// have no symbol for.
    pub fn add_symbols(&mut self, id: ImageId, symbols: impl IntoIterator<Item = Symbol>) {
        self.get_mut(id).given_mut().symbols.extend(symbols);
    }

    /// Records where the device's file had its code, because a copy on the host may have it at
    /// other offsets.
    pub fn anchor(&mut self, id: ImageId, anchor: Anchor) {
        self.get_mut(id).given_mut().anchor = Some(anchor);
    }

    /// Adds lines of `/proc/kallsyms` (for [`KERNEL_PID`]) or of a process's `perf-PID.map`.
    /// They take effect at the next [`bind_symbol_text`](Self::bind_symbol_text).
    pub fn add_symbol_text(&mut self, pid: u32, text: &[u8]) {
        let known = self.texts.entry(pid).or_insert_with(|| SymbolText::new(pid).into());
        let fits = self.text_dropped == 0 && text.len() <= MAX_SYMBOL_TEXT - self.text_kept;
        if fits && Arc::make_mut(known).push(text).is_ok() {
            self.text_kept += text.len();
        } else {
            self.text_dropped += text.len() as u64;
        }
    }

    /// Returns whether any symbol text was added for `pid`.
    pub fn has_symbol_text(&self, pid: u32) -> bool {
        self.texts.contains_key(&pid)
    }

    /// Returns whether the symbol text of `pid` has at least one symbol with an address.
    pub fn has_symbols_in_text(&self, pid: u32) -> bool {
        self.texts.get(&pid).is_some_and(|text| !text.is_empty())
    }

    /// Tells each image where it was mapped, so that the addresses in symbol text can be converted
    /// to its offsets. It may be called again after more text or more mappings were added.
    pub fn bind_symbol_text(&mut self, tasks: &Tasks) {
        let mut places: FxHashMap<ImageId, Vec<(u32, Mapping)>> = FxHashMap::default();
        let mut note = |pid, mapping: Mapping| {
            let Some(image) = self.list.get(mapping.image.0 as usize) else { return };
            let known = places.entry(mapping.image).or_default();
            // One mapping is enough to find a file's layout, but symbol text needs all of them.
            let takes_text = pid == KERNEL_PID || image.is_anonymous();
            if known.is_empty() || takes_text && known.last() != Some(&(pid, mapping)) {
                known.push((pid, mapping));
            }
        };
        tasks.kernel_mappings().for_each(|mapping| note(KERNEL_PID, mapping));
        let mut seen = FxHashSet::default();
        for (_, thread) in tasks.threads().filter(|(_, thread)| seen.insert(thread.process)) {
            tasks.own_mappings(thread.process).for_each(|&(_, mapping)| note(thread.pid, mapping));
        }
        // If kallsyms is from another boot, the kernel's own symbols can be shifted to match the
        // recording. Those of its modules cannot, because each module moves separately.
        let other_boot = self.texts.get(&KERNEL_PID).is_some_and(|text| {
            let moved = |map: &Mapping, image: &Image| image.slide(map, text) != 0;
            tasks.kernel_mappings().any(|map| {
                self.list.get(map.image.0 as usize).is_some_and(|image| moved(&map, image))
            })
        });
        for (id, places) in places {
            let image = &mut self.list[id.0 as usize];
            let anonymous = image.is_anonymous();
            let in_kallsyms = !other_boot || image.path == KERNEL_IMAGE;
            let places = places.into_iter().map(|(pid, mapping)| image::Placement {
                mapping,
                kernel: pid == KERNEL_PID,
                text: self
                    .texts
                    .get(&pid)
                    .filter(|_| anonymous || pid == KERNEL_PID && in_kallsyms)
                    .cloned(),
            });
            image.place(places.collect());
        }
    }

    /// Returns the image with this ID, which must come from this set.
    pub fn get(&self, id: ImageId) -> &Image {
        &self.list[id.0 as usize]
    }

    fn get_mut(&mut self, id: ImageId) -> &mut Image {
        &mut self.list[id.0 as usize]
    }

    /// Lists the images in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = (ImageId, &Image)> {
        (0..).map(ImageId).zip(&self.list)
    }

    /// Uses a file that was pulled from the device as the content of an image. If its build ID
    /// matches and [`ImageSearch::cache`] names a folder, a copy is written there. The error
    /// says why the file cannot be used.
    pub fn adopt(&mut self, id: ImageId, file: Bytes) -> Result<(), String> {
        let image = self.get(id);
        let file = match archive::split(&image.path) {
            Some((_, name)) => archive::member(&file, name).ok_or("it is not in the archive")?,
            None => match Codec::of(&file) {
                Some(codec) => codec.unpack_image(&file).map_err(|why| format!("it {why}"))?.into(),
                None => file,
            },
        };
        let binary =
            Binary::parse(file, image.path.clone().into()).ok_or("it is not an ELF file")?;
        if !image.build_id.is_empty() {
            if !same_build_id(&binary.build_id, &image.build_id) {
                return Err("the device now has another build".into());
            }
            // If the cache cannot be written, the file is simply pulled again next time.
            let _ = self.search.keep(&image.build_id, &binary.bytes);
        }
        self.embed(id, binary.bytes);
        Ok(())
    }
}
