//! One image: its code, its layout, its symbols and its source lines.

use std::{
    ops::Range,
    sync::{Arc, LazyLock, OnceLock},
};

use coretrail_decode::{Address, FileOffset};
use coretrail_format::text::{counted, hex};

use object::{Object, ObjectSection};

use super::{
    ImageSearch, KERNEL_IMAGE, module,
    search::{CompanionSearch, Found},
};
use crate::{
    bytes::Bytes,
    elf::{Anchor, Binary, ElfAddress, ElfMachine, ImageLayout, Segment},
    symbols::{
        Definition, LineTable, Symbol, SymbolFiles, SymbolKind, SymbolTable, SymbolText,
        UnnamedCode, dex,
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
        let load = || {
            let layout = self.loaded().layout.as_ref()?;
            let table = self.binaries().find_map(|binary| {
                let files = [binary].into_iter().chain(self.opened_binaries());
                let companions = CompanionSearch {
                    search: self.search.clone(),
                    image: self.path.clone(),
                    files: files.map(|file| file.path.clone()).collect(),
                };
                LineTable::load(binary, layout, Box::new(companions))
            });
            table.map(Box::new)
        };
        self.derived.lines.get_or_init(load).as_deref()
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

    /// Returns the bytes of a container, such as an APK, which has no build ID to check.
    pub(super) fn container(&self) -> Option<Bytes> {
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
    fn opened_binaries(&self) -> impl Iterator<Item = &Binary> {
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
            let mut found = self.search.find(&self.path, &self.build_id, self.embedded());
            let given = self.given.debug_file.as_ref().and_then(|it| LazyLock::force(it).clone());
            found.files.extend(given.and_then(|it| Binary::parse(it, self.path.clone().into())));
            found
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

    /// Describes a file that has this image's name but is from another build, unless the right file
    /// was found too.
    pub(super) fn wrong_file(&self) -> Option<String> {
        let has_own = self.derived.embedded.get().is_some_and(Option::is_some);
        let is_alone = self.opened_binaries().count() == usize::from(has_own);
        let found = self.derived.found.get().filter(|_| is_alone)?;
        if self.given.own_file == Some(OwnFile::Changed) && !has_own {
            return Some(format!("{} has changed since it was recorded", self.path));
        }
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
        let parts = self.opened_binaries().filter_map(Binary::unread);
        parts.chain(found.and_then(|found| found.unread.clone()))
    }

    /// Returns the path, if the host's own file was used although it may have changed.
    pub(super) fn unverified(&self) -> Option<String> {
        self.derived.loaded.get()?;
        (self.given.own_file == Some(OwnFile::Doubtful)).then(|| self.path.clone())
    }

    /// Lists the files that the image's DWARF refers to, and that were needed but not found.
    pub(super) fn missing_dwarf(&self) -> Vec<String> {
        self.derived.lines.get().and_then(Option::as_deref).map_or(Vec::new(), LineTable::missing)
    }

    /// Describes the calls of a kernel module that could not be linked, if its code was used.
    pub(super) fn unlinked(&self) -> Option<String> {
        self.derived.code_was_read.get()?;
        let calls = self.derived.loaded.get()?.unlinked_calls as u64;
        (calls > 0).then(|| format!("{} has {}", self.path, counted(calls, "unresolved call")))
    }
}

/// Calls `make` only when its first item is asked for.
fn lazily<I: IntoIterator>(make: impl FnOnce() -> I) -> impl Iterator<Item = I::Item> {
    std::iter::once_with(make).flatten()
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
