//! Reads source lines and inlined calls from DWARF.

mod dropped;
mod outline;
mod section;
mod split;
mod units;

use std::{
    borrow::Cow,
    sync::{Arc, Mutex, OnceLock},
};

use addr2line::{LookupContinuation, LookupResult};
use coretrail_decode::FileOffset;
use coretrail_jobs::{lock, side_by_side};
use gimli::{DwarfSections, EndianSlice, RunTimeEndian, SectionId};
use object::{Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget};
use rustc_hash::{FxHashMap, FxHashSet};

pub use outline::{FunctionCopy, LineRange, SourceFile, SourceLine, SourceOutline, Statement};
use section::{DwarfReader, endian, reader};
pub(crate) use split::DwarfFiles;
use split::OutsideDwarf;

use super::demangle;
use crate::{
    bytes::Bytes,
    elf::{Binary, ImageLayout, is_executable},
};

/// A position in the source code, within one function that may have been inlined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    /// The function's linkage name, which is still mangled.
    pub function: Option<String>,
    /// The path of the source file, as the compiler recorded it.
    pub file: Option<String>,
    /// The line number, counted from 1.
    pub line: Option<u32>,
}

impl SourceFrame {
    /// Returns the function's name as it is written in the source.
    pub fn demangled(&self) -> Option<Cow<'_, str>> {
        self.function.as_deref().map(demangle)
    }
}

/// No function is assumed to be longer than this. A dropped function at address 0 therefore cannot
/// overlap text that begins above it.
const LONGEST_FUNCTION: u64 = 1 << 20;

type DwarfContext = addr2line::Context<DwarfReader>;

/// The source lines and inlined calls of one image.
pub struct LineTable {
    sections: DwarfSections<Bytes>,
    /// The sections of the supplementary file, if there is one.
    shared_sections: Option<DwarfSections<Bytes>>,
    endian: RunTimeEndian,
    /// The context parses on demand and is not `Sync`, so it needs a lock. Making it reads every
    /// unit, which an outline can do without.
    context: OnceLock<Option<Mutex<DwarfContext>>>,
    outside: Mutex<OutsideDwarf>,
    inlined: Mutex<InlinedCalls>,
    layout: ImageLayout,
}

/// The names of the inlined functions that an instruction is in, outermost first and still mangled.
pub type InlineChain = Arc<[String]>;

/// The chains that have been looked up. Many instructions share one.
#[derive(Default)]
struct InlinedCalls {
    by_offset: FxHashMap<FileOffset, InlineChain>,
    distinct: FxHashSet<InlineChain>,
}

impl LineTable {
    pub(crate) fn load(
        binary: &Binary,
        layout: &ImageLayout,
        files: Box<dyn DwarfFiles>,
        jobs: usize,
    ) -> Option<Self> {
        let file = binary.elf().filter(|_| binary.has_lines())?;
        let section = |id: SectionId| {
            let (section, bytes) = binary.section(&file, id.name())?;
            Some(match binary.relocatable {
                true => relocated(&file, &section, bytes.to_vec(), layout).into(),
                false => bytes,
            })
        };
        let load = |id| {
            use SectionId::{DebugInfo, DebugLine, DebugLoc, DebugLocLists};
            let is_left_out = matches!(id, DebugInfo | DebugLine | DebugLoc | DebugLocLists);
            Ok::<_, ()>(if is_left_out { None } else { section(id) }.unwrap_or_default())
        };
        // The largest section takes about as long to unpack as all the others together.
        let others = || Some((section(SectionId::DebugLine)?, DwarfSections::load(load).ok()?));
        let (info, others) = side_by_side(jobs, || section(SectionId::DebugInfo), others);
        let (lines, mut sections): (Bytes, _) = others?;
        let text = file.sections().filter(is_executable).map(|section| section.address()).min();
        let text = text.filter(|&address| address > 0 && !binary.relocatable);
        let marked =
            text.and_then(|_| dropped::mark_sequences(&lines, if file.is_64() { 8 } else { 4 }));
        let may_overlap = marked.is_some() && text < Some(LONGEST_FUNCTION);
        sections.debug_line = marked.map_or(lines, Bytes::from).into();
        sections.debug_info = info.clone().unwrap_or_default().into();
        let mut outside = OutsideDwarf::new(files);
        let mut table = Self {
            sections,
            shared_sections: outside.supplementary(binary),
            endian: endian(&file),
            context: OnceLock::new(),
            outside: outside.into(),
            inlined: Mutex::default(),
            layout: layout.clone(),
        };
        // A file with a damaged list of units is refused, so that another one can be tried.
        let mut headers = table.borrowed().units();
        while headers.next().ok()?.is_some() {}
        if may_overlap && let Some(info) = info {
            let mut info = info.to_vec();
            // Entries that cannot be read are left unchanged.
            let _ = dropped::empty_functions(&table.borrowed(), &mut info);
            table.sections.debug_info = Bytes::from(info).into();
        }
        Some(table)
    }

    /// Returns the DWARF, with each section in the reader that `read` makes.
    fn dwarf<'a, R>(&'a self, read: impl FnMut(&'a Bytes) -> R) -> gimli::Dwarf<R> {
        match &self.shared_sections {
            Some(shared) => self.sections.borrow_with_sup(shared, read),
            None => self.sections.borrow(read),
        }
    }

    fn borrowed(&self) -> gimli::Dwarf<units::Slice<'_>> {
        self.dwarf(|bytes| EndianSlice::new(bytes, self.endian))
    }

    /// Returns whether addresses can be looked up, which damage to any unit may prevent.
    pub(crate) fn can_look_up(&self) -> bool {
        self.context().is_some()
    }

    fn context(&self) -> Option<&Mutex<DwarfContext>> {
        let dwarf = || self.dwarf(|bytes| reader(self.endian, bytes.clone()));
        self.context.get_or_init(|| DwarfContext::from_dwarf(dwarf()).ok().map(Mutex::new)).as_ref()
    }

    /// Lists the files that the DWARF refers to, and that were needed but not found.
    pub(crate) fn missing(&self) -> Vec<String> {
        lock(&self.outside).missing.iter().cloned().collect()
    }

    /// Returns the source position of the instruction at `offset`, followed by the position of each
    /// inlined call that led to it. The last entry is in the function that contains the
    /// instruction.
    pub fn frames(&self, offset: FileOffset) -> Vec<SourceFrame> {
        let Some((address, context)) = self.layout.address(offset).zip(self.context()) else {
            return Vec::new();
        };
        let context = lock(context);
        let mut lookup = context.find_frames(address.0);
        let found = loop {
            match lookup {
                LookupResult::Output(found) => break found,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(lock(&self.outside).unit(&load));
                }
            }
        };
        let Ok(mut found) = found else { return Vec::new() };
        let frames = std::iter::from_fn(|| found.next().ok().flatten()).map(|frame| SourceFrame {
            function: frame.function.and_then(|name| name.raw_name().ok().map(Cow::into_owned)),
            file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
            line: frame.location.and_then(|location| location.line),
        });
        frames.collect()
    }

    /// Returns the inlined functions that the instruction at `offset` is in, if there are any.
    pub fn inline_chain(&self, offset: FileOffset) -> Option<InlineChain> {
        let InlinedCalls { by_offset, distinct } = &mut *lock(&self.inlined);
        let chain = by_offset.entry(offset).or_insert_with(|| {
            let inlined = self.frames(offset).into_iter().rev().skip(1);
            let names: Vec<String> = inlined.filter_map(|frame| frame.function).collect();
            let chain = distinct.get(&names[..]).cloned().unwrap_or_else(|| names.into());
            distinct.insert(chain.clone());
            chain
        });
        (!chain.is_empty()).then(|| chain.clone())
    }

    /// Reads all lines and statements, and every compiled copy of each function, on up to `jobs`
    /// threads.
    pub fn outline(&self, jobs: usize) -> SourceOutline {
        units::read(&self.borrowed(), &self.layout, jobs)
    }

    /// Returns the highest DWARF version that the image uses.
    pub fn dwarf_version(&self) -> u16 {
        units::headers(&self.borrowed()).map(|header| header.version()).max().unwrap_or(0)
    }
}

/// Returns a kernel module's debug section with its addresses and cross-references filled in, as
/// linking would do.
fn relocated(
    file: &object::File<'_>,
    section: &object::Section<'_, '_>,
    mut data: Vec<u8>,
    layout: &ImageLayout,
) -> Vec<u8> {
    /// Text that is not loaded gets this address, so that it overlaps no other text.
    const UNLOADED: u64 = 0x7000_0000;
    let mut apply = |at: u64, relocation: object::Relocation| {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { return None };
        let symbol = file.symbol_by_index(symbol).ok()?;
        let home = file.section_by_index(symbol.section_index()?).ok()?;
        let unloaded = if is_executable(&home) { UNLOADED } else { 0 };
        let base = layout.section_base(home.index()).unwrap_or(unloaded);
        let len = usize::from(relocation.size() / 8);
        let site = data.get_mut(usize::try_from(at).ok()?..)?.get_mut(..len)?;
        let mut bytes = [0; 8];
        if relocation.has_implicit_addend() {
            bytes.get_mut(..len)?.copy_from_slice(site);
        }
        let value = base.wrapping_add(symbol.address()).wrapping_add(u64::from_le_bytes(bytes));
        site.copy_from_slice(
            value.wrapping_add_signed(relocation.addend()).to_le_bytes().get(..len)?,
        );
        Some(())
    };
    for (at, relocation) in section.relocations() {
        if relocation.kind() == RelocationKind::Absolute && file.is_little_endian() {
            apply(at, relocation);
        }
    }
    data
}
