//! One image: its code, its layout, its symbols and its source lines.

use std::{
    ops::Range,
    sync::{Arc, LazyLock, OnceLock},
};

use coretrail_decode::{Address, FileOffset};
use coretrail_format::text::{counted, hex};

use super::{ImageSearch, KERNEL_IMAGE, module, search::Found};
use crate::{
    bytes::Bytes,
    elf::{Anchor, Binary, ElfAddress, ElfMachine, ImageLayout, Segment},
    symbols::{Definition, LineTable, Symbol, SymbolTable, SymbolText, definitions},
    tasks::Mapping,
};

/// One mapping of an image, with the symbol text that covers its addresses.
#[derive(Clone)]
pub(super) struct Placement {
    pub mapping: Mapping,
    pub kernel: bool,
    pub text: Option<Arc<SymbolText>>,
}

impl PartialEq for Placement {
    fn eq(&self, other: &Self) -> bool {
        let text = |place: &Self| place.text.as_ref().map(Arc::as_ptr);
        self.mapping == other.mapping && text(self) == text(other)
    }
}

/// The bytes that the input holds for an image. They may stay compressed until they are first
/// needed.
pub(super) type Content = LazyLock<Option<Bytes>, Box<dyn FnOnce() -> Option<Bytes> + Send>>;

/// What the input says about an image.
#[derive(Default)]
pub(super) struct GivenData {
    pub content: Option<Content>,
    /// Whether `content` is only instructions, without ELF headers.
    pub bare: bool,
    pub symbols: Vec<Symbol>,
    pub anchor: Option<Anchor>,
    pub places: Vec<Placement>,
}

/// The code of an image and its layout, taken from the best file that was found.
#[derive(Default)]
struct Loaded {
    code: Option<Bytes>,
    layout: Option<ImageLayout>,
    machine: Option<ElfMachine>,
    entry: Option<FileOffset>,
    unlinked_calls: usize,
}

/// What is worked out about an image on first use. It is reset when the input says more.
#[derive(Default)]
struct Derived {
    embedded: OnceLock<Option<Binary>>,
    found: OnceLock<Found>,
    loaded: OnceLock<Loaded>,
    code_was_read: OnceLock<()>,
    symbols: OnceLock<SymbolTable>,
    lines: OnceLock<Option<Box<LineTable>>>,
}

/// A file or a range of memory that held code on the device.
pub struct Image {
    /// The path, as the device's kernel reports it.
    pub path: String,
    /// The GNU build ID, which is empty if the input gives none.
    pub build_id: Vec<u8>,
    search: Arc<ImageSearch>,
    given: GivenData,
    derived: Derived,
}

impl Image {
    /// Returns the path, followed by the build ID if there is one.
    pub fn describe(&self) -> String {
        match self.build_id.as_slice() {
            [] => self.path.clone(),
            id => format!("{} with build ID {}", self.path, hex(id)),
        }
    }

    pub(super) fn new(path: String, build_id: Vec<u8>, search: Arc<ImageSearch>) -> Self {
        Self { path, build_id, search, given: GivenData::default(), derived: Derived::default() }
    }

    pub(super) fn given_mut(&mut self) -> &mut GivenData {
        self.derived = Derived::default();
        &mut self.given
    }

    pub(super) fn place(&mut self, places: Vec<Placement>) {
        let has_text = |places: &[Placement]| places.iter().any(|place| place.text.is_some());
        if self.given.places.is_empty() || has_text(&places) && places != self.given.places {
            self.given_mut().places = places;
        }
    }

    /// Returns the last part of the path.
    pub fn name(&self) -> &str {
        match self.path.rsplit_once('/') {
            Some((_, name)) if !name.is_empty() && !self.is_anonymous() => name,
            _ => &self.path,
        }
    }

    /// Returns whether this is memory without a file behind it, such as a JIT compiler's.
    pub fn is_anonymous(&self) -> bool {
        is_anonymous(&self.path)
    }

    /// Returns whether this is the page in which the kernel single-steps an instruction that has a
    /// uprobe. No process can read that page.
    pub fn is_probe_page(&self) -> bool {
        self.path == "[uprobes]"
    }

    /// Returns whether this is the kernel, one of its modules, or other code in its address space.
    pub fn is_kernel(&self) -> bool {
        self.path.starts_with(KERNEL_IMAGE) || self.given.places.iter().any(|place| place.kernel)
    }

    /// Returns the image's bytes, indexed by file offset, if they were found.
    pub fn code(&self) -> Option<&[u8]> {
        self.derived.code_was_read.get_or_init(|| ());
        self.loaded().code.as_deref()
    }

    /// Returns whether `offset` lies in an executable segment. It is true if the segments are
    /// unknown.
    pub fn is_code(&self, offset: FileOffset) -> bool {
        self.loaded().layout.as_ref().is_none_or(|layout| layout.is_code(offset))
    }

    /// Returns whether an executable segment overlaps `range`. It is true if the segments are
    /// unknown.
    pub fn has_code(&self, range: Range<FileOffset>) -> bool {
        let overlaps = |text: &Segment| {
            text.offset < range.end && range.start.0 < text.offset.0.saturating_add(text.size)
        };
        let segments = self.segments();
        segments.is_empty() || segments.iter().filter(|text| text.executable).any(overlaps)
    }

    /// Returns the entry point, where a process that runs this image begins.
    pub fn entry(&self) -> Option<FileOffset> {
        self.loaded().entry
    }

    /// Returns the architecture of the image's ELF file, if one was found.
    pub fn machine(&self) -> Option<ElfMachine> {
        self.loaded().machine
    }

    /// Returns the loadable segments of the device's file. The list is empty if they are unknown.
    pub fn segments(&self) -> &[Segment] {
        self.loaded().layout.as_ref().map_or(&[], ImageLayout::segments)
    }

    /// Returns the link-time address of `offset`.
    pub fn elf_address(&self, offset: FileOffset) -> Option<ElfAddress> {
        self.loaded().layout.as_ref()?.address(offset)
    }

    /// Returns the address by which a user can look up `offset`. That is the link-time address if
    /// it is known, otherwise the address in the running kernel, and otherwise the offset itself.
    pub fn shown_address(&self, offset: FileOffset) -> u64 {
        let linked = self.elf_address(offset).map(|address| address.0);
        linked.or_else(|| self.kernel_address(offset)).unwrap_or(offset.0)
    }

    /// Returns the address that `offset` had in the running kernel, if this is the kernel's image.
    pub fn kernel_address(&self, offset: FileOffset) -> Option<u64> {
        let place = self.given.places.first().filter(|_| self.path.starts_with(KERNEL_IMAGE))?;
        Some(place.mapping.start.0.wrapping_add(offset.0.wrapping_sub(place.mapping.file_offset.0)))
    }

    /// Returns a symbol of the kernel and its run-time address, with which another tool can undo
    /// KASLR.
    pub fn kernel_reference(&self) -> Option<(&str, u64)> {
        match &self.given.anchor {
            None => Some(("_stext", self.kernel_address(FileOffset(0))?)),
            Some(Anchor::Symbol(offset, name)) => Some((name, self.kernel_address(*offset)?)),
            Some(_) => None,
        }
    }

    /// Returns the offset in the device's file of a link-time address.
    pub fn file_offset(&self, address: ElfAddress) -> Option<FileOffset> {
        self.loaded().layout.as_ref()?.offset(address)
    }

    /// Returns the symbols of the image's ELF files. Symbols from the input fill any gaps.
    pub fn symbols(&self) -> &SymbolTable {
        self.derived.symbols.get_or_init(|| {
            let layout = self.loaded().layout.as_ref();
            let table = layout.map(|layout| SymbolTable::from_elf(self.binaries(), layout));
            table.unwrap_or_default().filled_with(self.given_symbols())
        })
    }

    /// Looks up a name in the ELF files themselves, because [`Self::symbols`] keeps only one name
    /// for each address.
    pub fn definitions(&self, name: &str) -> Vec<Definition> {
        let layout = self.loaded().layout.as_ref();
        layout.map(|layout| definitions(self.binaries(), layout, name)).unwrap_or_default()
    }

    /// Returns the line table, if a file with debug information was found.
    pub fn lines(&self) -> Option<&LineTable> {
        let load = || {
            let layout = self.loaded().layout.as_ref()?;
            self.binaries().find_map(|binary| LineTable::load(binary, layout)).map(Box::new)
        };
        self.derived.lines.get_or_init(load).as_deref()
    }

    /// Returns the bytes of a container, such as an APK, which has no build ID to check.
    pub(super) fn container(&self) -> Option<Bytes> {
        self.content().cloned().or_else(|| self.search.file(&self.path))
    }

    /// Lists the image's ELF files. First comes the one embedded in the input, in which parts that
    /// were not needed are zeros. Then come those on the host, including debug files. The host is
    /// searched only if the iterator is advanced that far.
    pub(crate) fn binaries(&self) -> impl Iterator<Item = &Binary> {
        self.embedded().into_iter().chain(std::iter::once(()).flat_map(|()| &self.found().files))
    }

    fn content(&self) -> Option<&Bytes> {
        LazyLock::force(self.given.content.as_ref()?).as_ref()
    }

    fn embedded(&self) -> Option<&Binary> {
        let content = self.content().filter(|_| !self.given.bare);
        let parse = || Binary::parse(content?.clone(), self.path.clone().into());
        self.derived.embedded.get_or_init(parse).as_ref()
    }

    fn found(&self) -> &Found {
        self.derived.found.get_or_init(|| {
            if self.given.bare || self.is_anonymous() {
                return Found::default();
            }
            self.search.find(&self.path, &self.build_id, self.embedded())
        })
    }

    fn given_symbols(&self) -> Vec<Symbol> {
        let mut symbols = self.given.symbols.clone();
        for Placement { mapping, text, .. } in &self.given.places {
            let Some(text) = text else { continue };
            let moved = |at: Address| Address(at.0.wrapping_add(self.slide(mapping, text)));
            let (start, end) = (moved(mapping.start), moved(mapping.end));
            let end = if end < start { Address(u64::MAX) } else { end };
            let is_partial =
                self.is_anonymous() || matches!(self.given.anchor, Some(Anchor::Unknown));
            symbols.extend(text.within(&Mapping { start, end, ..*mapping }, is_partial));
        }
        symbols
    }

    /// Returns how far the kernel that `kallsyms` describes is shifted from the recorded one. KASLR
    /// moves the kernel at each boot.
    pub(super) fn slide(&self, mapping: &Mapping, kallsyms: &SymbolText) -> u64 {
        let Some(Anchor::Symbol(offset, name)) = &self.given.anchor else { return 0 };
        let recorded = mapping.start.0.wrapping_add(offset.0.wrapping_sub(mapping.file_offset.0));
        kallsyms.find(name).map_or(0, |listed| listed.wrapping_sub(recorded))
    }

    fn loaded(&self) -> &Loaded {
        self.derived.loaded.get_or_init(|| {
            let content = self.content().cloned();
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

    /// Describes a file that has this image's name but is from another build, unless the right file
    /// was found too.
    pub(super) fn wrong_file(&self) -> Option<String> {
        let found = self.derived.found.get().filter(|found| found.files.is_empty())?;
        let Binary { path, build_id, machine, .. } = found.wrong.as_ref()?;
        let wanted = self.embedded().map_or(&self.build_id, |binary| &binary.build_id);
        let path = path.display();
        if let Some(own) = self.search.machine.get().filter(|_| wanted.is_empty()) {
            let own = own.family();
            let other = machine.family();
            return Some(format!("{} ran on {own}, but {path} is for {other}", self.path));
        }
        let has = if build_id.is_empty() { "none".into() } else { hex(build_id) };
        let wanted = hex(wanted);
        Some(format!("{} was recorded with build ID {wanted}, but {path} has {has}", self.path))
    }

    /// Lists the parts of the image's files that were needed but could not be read, each with the
    /// reason.
    pub(super) fn unread(&self) -> impl Iterator<Item = String> {
        let found = self.derived.found.get();
        let files = found.into_iter().flat_map(|found| &found.files);
        let parts = self.derived.embedded.get().into_iter().flatten().chain(files);
        parts.filter_map(Binary::unread).chain(found.and_then(|found| found.unread.clone()))
    }

    /// Describes the calls of a kernel module that could not be linked, if its code was used.
    pub(super) fn unlinked(&self) -> Option<String> {
        self.derived.code_was_read.get()?;
        let calls = self.derived.loaded.get()?.unlinked_calls as u64;
        (calls > 0).then(|| format!("{} has {}", self.path, counted(calls, "unresolved call")))
    }
}

/// Returns whether the kernel uses `path` for memory without a regular file behind it.
pub fn is_anonymous(path: &str) -> bool {
    const PREFIXES: [&str; 9] = [
        "//anon",
        "[anon",
        "[heap]",
        "[stack",
        "/dev/zero",
        "/dev/ashmem",
        "/anon_hugepage",
        "/memfd:",
        "/SYSV",
    ];
    path.is_empty() || PREFIXES.iter().any(|prefix| path.starts_with(prefix))
}
