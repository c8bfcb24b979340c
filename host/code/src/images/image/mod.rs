//! One image: its code, its layout, its symbols and its source lines.

mod faults;
mod files;

use std::{
    ops::Range,
    sync::{Arc, LazyLock, OnceLock},
};

use coretrail_decode::{Address, FileOffset};
use coretrail_format::text::hex;
use object::{Object, ObjectSection};

use files::lazily;

use super::{
    ImageSearch, KERNEL_IMAGE,
    search::{CompanionSearch, Found},
};
use crate::{
    bytes::Bytes,
    elf::{Anchor, Binary, ElfAddress, ElfMachine, ImageLayout, Segment},
    symbols::{
        Definition, LineTable, Symbol, SymbolFiles, SymbolKind, SymbolTable, SymbolText,
        UnnamedCode, Variables, dex,
    },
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
    pub debug_file: Option<Content>,
    /// Whether `content` is only instructions, without ELF headers.
    pub bare: bool,
    pub symbols: Vec<Symbol>,
    pub anchor: Option<Anchor>,
    pub places: Vec<Placement>,
    /// How the host's own file at the image's path relates to the recorded one.
    pub own_file: Option<OwnFile>,
}

/// What is known about a file at an image's path, on the machine that made the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnFile {
    /// It has not changed since the recording.
    Unchanged,
    /// It is the same file, but it may have been written since the recording.
    Doubtful,
    /// It was written or replaced since the recording.
    Changed,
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
    renamed: OnceLock<Vec<Binary>>,
    downloaded_code: OnceLock<Option<Binary>>,
    downloaded_debug_file: OnceLock<Option<Binary>>,
    loaded: OnceLock<Loaded>,
    code_was_read: OnceLock<()>,
    symbols: OnceLock<SymbolTable>,
    /// The symbols once trace has shown where more functions begin.
    divided_symbols: OnceLock<SymbolTable>,
    variables: OnceLock<Variables>,
    lines: OnceLock<Option<Box<LineTable>>>,
}

/// What is needed to use an image again without its recording.
#[derive(Clone, Debug, Default)]
pub struct PortableImage {
    /// The image's bytes, unless they were found on the host by their build ID.
    pub content: Option<Bytes>,
    /// Whether `content` is only instructions, without ELF headers.
    pub bare: bool,
    /// Where the device's file had its code.
    pub anchor: Option<Anchor>,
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
        match self.known_build_id() {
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
        // Memory with a build ID is an ELF file in a memfd.
        is_anonymous(&self.path) && self.build_id.is_empty()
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

    /// Returns whether the input holds the image's bytes.
    pub fn has_content(&self) -> bool {
        self.given.content.is_some()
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

    /// Returns the ranges of the sections that hold instructions. Unlike a segment, such a section
    /// is the same in a stripped copy. The list is empty if the sections are unknown.
    pub fn instruction_ranges(&self) -> Vec<Range<FileOffset>> {
        let binary = self.binaries().find(|binary| binary.has_code && !binary.relocatable);
        let Some(file) = binary.and_then(Binary::elf) else { return Vec::new() };
        let sections = file.sections().filter(crate::elf::is_executable);
        let ranges = sections.filter_map(|section| {
            let start = self.file_offset(ElfAddress(section.address()))?;
            Some(start..FileOffset(start.0.saturating_add(section.size())))
        });
        ranges.collect()
    }

    /// Returns what is needed to use the image without its recording.
    pub fn portable(&self) -> PortableImage {
        let cannot_be_found = || self.loaded().code.clone().filter(|_| self.build_id.is_empty());
        PortableImage {
            content: self.content().cloned().or_else(cannot_be_found),
            bare: self.given.bare,
            anchor: self.given.anchor.clone(),
        }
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

    /// Returns the symbols of the image's ELF files. Symbols from the input fill any gaps. Code
    /// that is still without a name is divided into functions, which are named after their offsets.
    pub fn symbols(&self) -> &SymbolTable {
        let read = || self.derived.symbols.get_or_init(|| self.read_symbols());
        self.derived.divided_symbols.get().unwrap_or_else(read)
    }

    /// Returns the variables that the image's ELF files name.
    pub fn variables(&self) -> &Variables {
        self.derived
            .variables
            .get_or_init(|| Variables::of(&SymbolFiles::among(self.binaries()).read))
    }

    /// Divides the functions whose bounds are estimates, at offsets that trace shows to be targets
    /// of calls. Only the first call that changes something has an effect. Returns whether this one
    /// did, in which case all earlier counts by function are out of date.
    pub fn learn_call_targets(&self, mut targets: Vec<FileOffset>) -> bool {
        let symbols = self.symbols();
        targets.retain(|&target| {
            symbols
                .at(target)
                .is_some_and(|it| it.kind == SymbolKind::Estimated && it.start < target)
        });
        targets.sort_unstable();
        targets.dedup();
        let divided = || symbols.clone().divided(self.name(), &targets);
        !targets.is_empty() && self.derived.divided_symbols.set(divided()).is_ok()
    }

    /// Looks up a name in the ELF files and in kallsyms, because [`Self::symbols`] keeps only one
    /// name for each address.
    pub fn definitions(&self, name: &str) -> Vec<Definition> {
        let layout = self.loaded().layout.as_ref();
        let in_files = layout.map(|it| SymbolFiles::among(self.binaries()).definitions(it, name));
        let in_kallsyms =
            self.given.places.iter().filter_map(|Placement { mapping, text, .. }| {
                let text = text.as_ref().filter(|_| self.is_kernel())?;
                let address = Address(text.find(name)?.wrapping_sub(self.slide(mapping, text)));
                let start = mapping.contains(address).then(|| mapping.offset_of(address))?;
                Some(Definition { start, indirect: false })
            });
        in_files.into_iter().flatten().chain(in_kallsyms).collect()
    }

    /// Returns the line table, if a file with debug information was found.
    pub fn lines(&self) -> Option<&LineTable> {
        let load = || self.line_tables(1).find(LineTable::can_look_up).map(Box::new);
        self.derived.lines.get_or_init(load).as_deref()
    }

    /// Loads the line table of each file that has one, best first, on up to `jobs` threads. This is
    /// faster than [`Self::lines`] for a caller that needs only an [outline](LineTable::outline).
    pub fn line_tables(&self, jobs: usize) -> impl Iterator<Item = LineTable> {
        let layout = self.loaded().layout.iter();
        let candidates = layout.flat_map(|layout| self.binaries().map(move |it| (it, layout)));
        candidates.filter_map(move |(binary, layout)| {
            let files = [binary].into_iter().chain(self.opened_binaries());
            let companions = CompanionSearch {
                search: self.search.clone(),
                image: self.path.clone(),
                files: files.map(|file| file.path.clone()).collect(),
            };
            LineTable::load(binary, layout, Box::new(companions), jobs)
        })
    }

    /// Returns the build ID that the input gives, or else that of the image's file.
    pub fn known_build_id(&self) -> &[u8] {
        let files = self.embedded().into_iter().chain(lazily(|| &self.found().files));
        let mut ids = std::iter::once(&self.build_id).chain(files.map(|file| &file.build_id));
        ids.find(|id| !id.is_empty()).map_or(&[], Vec::as_slice)
    }

    fn read_symbols(&self) -> SymbolTable {
        let Loaded { layout: Some(layout), code, .. } = self.loaded() else {
            let methods = self.content().map(|content| dex::symbols(content)).unwrap_or_default();
            return SymbolTable::default().filled_with(methods).filled_with(self.given_symbols());
        };
        let files = SymbolFiles::among(self.binaries());
        let table = files.table(layout).filled_with(self.given_symbols());
        match code.as_deref().filter(|_| !self.is_kernel()) {
            Some(code) => UnnamedCode { image_name: self.name(), files: &files.read, layout, code }
                .complete(table),
            None => table,
        }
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
