//! Finds the files of an image, and takes its code and its layout from the best one.

use std::sync::LazyLock;

use super::{Derived, Image, Loaded};
use crate::{
    bytes::Bytes,
    elf::{Binary, ImageLayout},
    images::{ImageSearch, KERNEL_IMAGE, module, search::Found},
    symbols::dex,
};

impl Image {
    /// Returns the bytes of a container, such as an APK, which has no build ID to check.
    pub(in crate::images) fn container(&self) -> Option<Bytes> {
        self.content().cloned().or_else(|| self.search.file(&self.path))
    }

    /// Lists the image's ELF files. First comes the one embedded in the input, in which parts that
    /// were not needed are zeros. Then come those on the host, including debug files, and last
    /// those of debuginfod servers. Each search is made only if the iterator is advanced that far.
    pub(crate) fn binaries(&self) -> impl Iterator<Item = &Binary> {
        let Derived { downloaded_code, downloaded_debug_file, .. } = &self.derived;
        let download = |has: fn(&Binary) -> bool,
                        get: fn(&ImageSearch, &[u8]) -> Option<Binary>| {
            // A kernel's debug file is huge, and is not worth the wait if kallsyms names the code.
            let is_named = || self.is_kernel() && !self.given_symbols().is_empty();
            let is_needed = self.search.debuginfod.is_some()
                && !self.known_build_id().is_empty()
                && !self.opened_binaries().any(has)
                && !is_named();
            is_needed.then(|| get(&self.search, self.known_build_id()))?
        };
        let code = move || download(|file| file.has_code, ImageSearch::download_code);
        let debug_file = move || download(Binary::has_lines, ImageSearch::download_debug_file);
        (self.embedded().into_iter())
            .chain(lazily(|| &self.found().files))
            .chain(lazily(|| self.renamed()))
            .chain(lazily(move || downloaded_code.get_or_init(code)))
            .chain(lazily(move || downloaded_debug_file.get_or_init(debug_file)))
    }

    /// Lists those of [`Self::binaries`] that have been found so far.
    pub(super) fn opened_binaries(&self) -> impl Iterator<Item = &Binary> {
        let Derived { embedded, found, renamed, downloaded_code, downloaded_debug_file, .. } =
            &self.derived;
        (embedded.get().into_iter().flatten())
            .chain(found.get().into_iter().flat_map(|found| &found.files))
            .chain(renamed.get().into_iter().flatten())
            .chain(downloaded_code.get().into_iter().flatten())
            .chain(downloaded_debug_file.get().into_iter().flatten())
    }

    fn renamed(&self) -> &[Binary] {
        self.derived.renamed.get_or_init(|| {
            let known = || self.embedded().into_iter().chain(&self.found().files);
            let is_complete = known().any(|file| file.has_code) && known().any(Binary::has_lines);
            if is_complete || self.known_build_id().is_empty() {
                return Vec::new();
            }
            self.search.find_renamed(self.known_build_id())
        })
    }

    pub(super) fn content(&self) -> Option<&Bytes> {
        LazyLock::force(self.given.content.as_ref()?).as_ref()
    }

    pub(super) fn embedded(&self) -> Option<&Binary> {
        let content = self.content().filter(|_| !self.given.bare);
        let parse = || Binary::parse(content?.clone(), self.path.clone().into());
        self.derived.embedded.get_or_init(parse).as_ref()
    }

    pub(super) fn found(&self) -> &Found {
        self.derived.found.get_or_init(|| {
            if self.given.bare || self.is_anonymous() {
                return Found::default();
            }
            let mut found = self.search.find(&self.path, &self.build_id, self.embedded());
            let given = self.given.debug_file.as_ref().and_then(|it| LazyLock::force(it).clone());
            found.files.extend(given.and_then(|it| Binary::parse(it, self.path.clone().into())));
            found
        })
    }

    pub(super) fn loaded(&self) -> &Loaded {
        self.derived.loaded.get_or_init(|| {
            let content = self.content().cloned();
            if content.as_deref().is_some_and(dex::is_dex) {
                return Loaded::default();
            }
            // Code without ELF headers is used as it is. Kernel text that was read from memory has
            // no headers either, but a vmlinux may still describe it.
            if content.is_some() && self.embedded().is_none() && !self.is_kernel() {
                return Loaded { code: content, ..Loaded::default() };
            }
            let with_code = self.binaries().find(|binary| binary.has_code);
            let Some(binary) = with_code.or_else(|| self.binaries().next()) else {
                let layout = self.given.anchor.as_ref().and_then(ImageLayout::from_anchor);
                return Loaded { code: content, layout, ..Loaded::default() };
            };
            let loaded = Loaded { machine: Some(binary.machine), ..self.load(binary) };
            match content.filter(|_| self.embedded().is_none()) {
                Some(memory) => Loaded { code: Some(memory), unlinked_calls: 0, ..loaded },
                None => loaded,
            }
        })
    }

    fn load(&self, binary: &Binary) -> Loaded {
        let place = self.given.places.first();
        if binary.relocatable {
            let kallsyms = place.and_then(|place| Some((&place.mapping, place.text.as_deref()?)));
            let Some(linked) =
                module::link(binary, self.given.anchor.as_ref(), &self.given_symbols(), kallsyms)
            else {
                return Loaded::default();
            };
            return Loaded {
                code: binary.has_code.then_some(linked.code),
                layout: Some(linked.layout),
                unlinked_calls: linked.unlinked_calls,
                ..Loaded::default()
            };
        }
        let layout = if self.path.starts_with(KERNEL_IMAGE) {
            let symbols = self.given_symbols();
            let kallsyms = symbols.iter().map(|symbol| (symbol.start, symbol.name.as_str()));
            ImageLayout::of_kernel(binary, self.given.anchor.as_ref(), kallsyms)
        } else if self.is_anonymous() && binary.segments.is_empty() {
            Some(ImageLayout::of_generated_code())
        } else if self.embedded().is_some() {
            Some(ImageLayout::of_file(binary))
        } else {
            let mapping = place.map(|place| &place.mapping);
            Some(ImageLayout::of_copy(binary, self.given.anchor.as_ref(), mapping))
        };
        let Some(layout) = layout else { return Loaded::default() };
        Loaded {
            code: layout.code_from(binary),
            entry: binary.entry.and_then(|entry| layout.offset(entry)),
            layout: Some(layout),
            ..Loaded::default()
        }
    }
}

/// Calls `make` only when its first item is asked for.
pub(super) fn lazily<I: IntoIterator>(make: impl FnOnce() -> I) -> impl Iterator<Item = I::Item> {
    std::iter::once_with(make).flatten()
}
