//! Reads source lines and inlined calls from DWARF.

use std::{
    borrow::Cow,
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use coretrail_decode::FileOffset;
use gimli::{EndianReader, RunTimeEndian, SectionId};
use object::{Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget};
use rustc_hash::FxHashSet;

use super::{demangle, dropped};
use crate::{
    bytes::Bytes,
    elf::{Binary, ElfAddress, ImageLayout, is_executable},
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

/// Consecutive instructions that were compiled from one source line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LineRange {
    /// The offset of the first instruction.
    pub start: FileOffset,
    /// The offset just past the last instruction.
    pub end: FileOffset,
    /// The path of the source file, as the compiler recorded it.
    pub file: Arc<str>,
    /// The line number, counted from 1.
    pub line: u32,
}

/// No function is assumed to be longer than this. A dropped function at address 0 therefore cannot
/// overlap text that begins above it.
const LONGEST_FUNCTION: u64 = 1 << 20;

type DwarfContext = addr2line::Context<EndianReader<RunTimeEndian, DwarfSection>>;

/// The source lines and inlined calls of one image.
pub struct LineTable {
    /// The context parses on demand and is not `Sync`, so it needs a lock.
    context: Mutex<DwarfContext>,
    layout: ImageLayout,
}

impl LineTable {
    pub(crate) fn load(binary: &Binary, layout: &ImageLayout) -> Option<Self> {
        let file = binary.elf()?;
        let section = |id: SectionId| {
            let (section, bytes) = binary.section(&file, id.name())?;
            Some(match binary.relocatable {
                true => relocated(&file, &section, bytes.to_vec(), layout).into(),
                false => bytes,
            })
        };
        // A capture leaves out the sections that it does not need, and they then read as zeros.
        let lines: Bytes = section(SectionId::DebugLine)
            .filter(|lines| lines.iter().take(8).any(|&byte| byte != 0))?;
        let text = file.sections().filter(is_executable).map(|section| section.address()).min();
        let text = text.filter(|&address| address > 0 && !binary.relocatable);
        let marked =
            text.and_then(|_| dropped::mark_sequences(&lines, if file.is_64() { 8 } else { 4 }));
        let may_overlap = marked.is_some() && text < Some(LONGEST_FUNCTION);
        let lines = marked.map_or(lines, Bytes::from);
        let endian =
            if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let load = |id| {
            let bytes = match id {
                SectionId::DebugLine => Some(lines.clone()),
                SectionId::DebugLoc | SectionId::DebugLocLists => None,
                _ => section(id),
            };
            Ok::<_, ()>(EndianReader::new(DwarfSection(bytes.unwrap_or_default()), endian))
        };
        let mut dwarf = gimli::Dwarf::load(load).ok()?;
        if may_overlap && let Some(info) = section(SectionId::DebugInfo) {
            let mut info = info.to_vec();
            // Entries that cannot be read are left unchanged.
            let _ = dropped::empty_functions(&dwarf, &mut info);
            dwarf.debug_info = EndianReader::new(DwarfSection(info.into()), endian).into();
        }
        let context = DwarfContext::from_dwarf(dwarf).ok()?;
        Some(Self { context: Mutex::new(context), layout: layout.clone() })
    }

    /// Returns the source position of the instruction at `offset`, followed by the position of each
    /// inlined call that led to it. The last entry is in the function that contains the
    /// instruction.
    pub fn frames(&self, offset: FileOffset) -> Vec<SourceFrame> {
        let context = self.context();
        let address = self.layout.address(offset);
        let found =
            address.and_then(|address| context.find_frames(address.0).skip_all_loads().ok());
        let Some(mut found) = found else { return Vec::new() };
        let frames = std::iter::from_fn(|| found.next().ok().flatten()).map(|frame| SourceFrame {
            function: frame.function.and_then(|name| name.raw_name().ok().map(Cow::into_owned)),
            file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
            line: frame.location.and_then(|location| location.line),
        });
        frames.collect()
    }

    /// Returns the whole line table in offset order. Instructions that have no line are left out.
    pub fn ranges(&self) -> Vec<LineRange> {
        let context = self.context();
        let mut files: FxHashSet<Arc<str>> = FxHashSet::default();
        let rows = context.find_location_range(0, u64::MAX).into_iter().flatten();
        let ranges = rows.filter_map(|(address, len, location)| {
            // Code that the linker dropped stays in the table, at addresses where there is no code.
            let start =
                self.layout.offset(ElfAddress(address)).filter(|&at| self.layout.is_code(at))?;
            let file = location.file?;
            let line = location.line?;
            let file = files.get(file).cloned().unwrap_or_else(|| file.into());
            files.insert(file.clone());
            (len > 0).then(|| LineRange {
                start,
                end: FileOffset(start.0.saturating_add(len)),
                file,
                line,
            })
        });
        let mut ranges: Vec<LineRange> = ranges.collect();
        ranges.sort_by_key(|range| range.start.0);
        ranges
    }

    fn context(&self) -> MutexGuard<'_, DwarfContext> {
        self.context.lock().unwrap_or_else(PoisonError::into_inner)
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

/// Lets gimli read a mapped section in place.
#[derive(Clone, Debug)]
struct DwarfSection(Bytes);

impl Deref for DwarfSection {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

#[allow(unsafe_code)]
// SAFETY: the bytes are an immutable mapping or buffer behind an `Arc`, so moving the handle does
// not move them.
unsafe impl gimli::StableDeref for DwarfSection {}

#[allow(unsafe_code)]
// SAFETY: a clone shares the same `Arc`, and so points to the same bytes.
unsafe impl gimli::CloneStableDeref for DwarfSection {}
