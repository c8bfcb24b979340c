//! Reads the parts of DWARF that say where statements and calls begin.
//!
//! In optimized code, the line of an instruction says only where that instruction came from. The
//! compiler may have moved it to a place where it runs although its line does not. Statement marks
//! and the entry points of inlined calls are meant to stay where the source has them.

use std::{ops::Range, sync::Arc};

use coretrail_decode::FileOffset;
use gimli::{AttributeValue, DebuggingInformationEntry, Dwarf, Reader, Unit, constants};
use rustc_hash::FxHashMap;

use crate::elf::{ElfAddress, ImageLayout};

/// The declaration of a function is found by following at most this many references.
const MAX_REFERENCES: usize = 8;

/// An instruction at which a statement begins. Several statements can begin at one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// The offset of the instruction.
    pub offset: FileOffset,
    /// The path of the source file, as the compiler recorded it.
    pub file: Arc<str>,
    /// The line number, counted from 1.
    pub line: u32,
    /// Whether the debug information says that the compiler optimized this file.
    pub is_optimized: bool,
}

/// One compiled copy of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionCopy {
    /// The linkage name, which is still mangled.
    pub name: Arc<str>,
    /// The path of the file that defines the function.
    pub file: Arc<str>,
    /// The line on which the definition begins.
    pub line: u32,
    /// The file and the line of the call, if the copy was inlined into another function.
    pub inlined_at: Option<(Arc<str>, u32)>,
    /// The instruction that runs once for each call, if the compiler marked it.
    pub entry: Option<FileOffset>,
    /// The instructions of the copy, including those of the calls that were inlined into it.
    pub ranges: Vec<Range<FileOffset>>,
}

/// The statements and functions of an image.
#[derive(Debug, Default)]
pub struct SourceOutline {
    /// The statements, in offset order.
    pub statements: Vec<Statement>,
    /// The copies of functions. A caller comes before the calls that were inlined into it.
    pub copies: Vec<FunctionCopy>,
}

/// The name, file and line of a function.
type Declaration = (Arc<str>, Arc<str>, u32);

struct OutlineReader<'a, R: Reader<Offset = usize>> {
    dwarf: &'a Dwarf<R>,
    layout: &'a ImageLayout,
    /// The units, in the order of their offsets.
    units: &'a [Unit<R>],
    /// The paths that were built so far, by the index of their unit and their number in it.
    paths: FxHashMap<(usize, u64), Option<Arc<str>>>,
    outline: SourceOutline,
}

/// Reads the outline. A damaged unit contributes what comes before the damage.
pub(super) fn read<R: Reader<Offset = usize>>(
    dwarf: &Dwarf<R>,
    layout: &ImageLayout,
) -> SourceOutline {
    let mut headers = dwarf.units();
    let headers = std::iter::from_fn(|| headers.next().ok().flatten());
    let units: Vec<_> = headers.filter_map(|header| dwarf.unit(header).ok()).collect();
    let mut reader = OutlineReader {
        dwarf,
        layout,
        units: &units,
        paths: FxHashMap::default(),
        outline: SourceOutline::default(),
    };
    for unit in 0..units.len() {
        let is_optimized = reader.read_copies(unit).unwrap_or(false);
        let _ = reader.read_statements(unit, is_optimized);
    }
    reader.outline.statements.sort_by_key(|statement| statement.offset);
    reader.outline
}

impl<R: Reader<Offset = usize>> OutlineReader<'_, R> {
    /// Returns `None` for code that the linker dropped, whose address is 0 or outside the image.
    fn offset(&self, address: u64) -> Option<FileOffset> {
        self.layout.offset(ElfAddress(address)).filter(|&at| address > 0 && self.layout.is_code(at))
    }

    fn text(&self, unit: usize, value: AttributeValue<R>) -> Option<String> {
        Some(self.dwarf.attr_string(&self.units[unit], value).ok()?.to_string_lossy().ok()?.into())
    }

    fn path(&mut self, index: usize, number: u64) -> Option<Arc<str>> {
        if let Some(known) = self.paths.get(&(index, number)) {
            return known.clone();
        }
        let unit = &self.units[index];
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(number)?;
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        let parts =
            [unit.comp_dir.clone().map(AttributeValue::String), folder, Some(file.path_name())];
        let parts = parts.into_iter().filter_map(|part| self.text(index, part?));
        let path = parts.reduce(|base, part| {
            let is_absolute = part.starts_with(['/', '\\']) || part.get(1..2) == Some(":");
            match is_absolute || base.is_empty() {
                true => part,
                false => format!("{}/{part}", base.trim_end_matches('/')),
            }
        });
        self.paths.entry((index, number)).or_insert(path.map(Into::into)).clone()
    }

    fn read_statements(&mut self, unit: usize, is_optimized: bool) -> gimli::Result<()> {
        let Some(program) = self.units[unit].line_program.clone() else { return Ok(()) };
        let mut rows = program.rows();
        let mut first_of_sequence = self.outline.statements.len();
        while let Some((_, row)) = rows.next_row()? {
            let offset = self.offset(row.address());
            if row.end_sequence() {
                // A mark at the end of a sequence is on an instruction of some other function.
                let statements = &mut self.outline.statements;
                while statements[first_of_sequence..]
                    .last()
                    .is_some_and(|it| Some(it.offset) == offset)
                {
                    statements.pop();
                }
                first_of_sequence = statements.len();
            } else if let Some((offset, line)) = offset.zip(row.line()).filter(|_| row.is_stmt())
                && let Some(file) = self.path(unit, row.file_index())
            {
                let line = line.get() as u32;
                self.outline.statements.push(Statement { offset, file, line, is_optimized });
            }
        }
        Ok(())
    }

    /// Reads the functions of a unit, and returns whether the unit says that it was optimized.
    fn read_copies(&mut self, index: usize) -> gimli::Result<bool> {
        let unit = &self.units[index];
        let mut producer = String::new();
        let mut describes_calls = false;
        let mut entries = unit.entries();
        while let Some((_, entry)) = entries.next_dfs()? {
            match entry.tag() {
                constants::DW_TAG_compile_unit => {
                    let value = entry.attr_value(constants::DW_AT_producer)?;
                    producer = value.and_then(|it| self.text(index, it)).unwrap_or_default();
                }
                constants::DW_TAG_subprogram | constants::DW_TAG_inlined_subroutine => {
                    for name in
                        [constants::DW_AT_call_all_calls, constants::DW_AT_GNU_all_call_sites]
                    {
                        describes_calls |= entry.attr_value(name)?.is_some();
                    }
                    let copy = self.copy(index, entry)?;
                    self.outline.copies.extend(copy);
                }
                _ => {}
            }
        }
        // GCC lists its flags. LLVM does not, but it describes call sites only when it optimizes.
        let level = producer.split(' ').rfind(|flag| flag.starts_with("-O"));
        Ok(if producer.starts_with("GNU") {
            level.is_some_and(|it| it != "-O0")
        } else {
            describes_calls
        })
    }

    fn copy(
        &mut self,
        index: usize,
        entry: &DebuggingInformationEntry<'_, '_, R>,
    ) -> gimli::Result<Option<FunctionCopy>> {
        let unit = &self.units[index];
        let mut ranges = Vec::new();
        let mut listed = self.dwarf.die_ranges(unit, entry)?;
        while let Some(gimli::Range { begin, end }) = listed.next()? {
            let extent =
                |at: FileOffset| at..FileOffset(at.0.saturating_add(end.saturating_sub(begin)));
            ranges.extend(self.offset(begin).map(extent));
        }
        let marked = match entry.attr_value(constants::DW_AT_entry_pc)? {
            Some(value) => self.dwarf.attr_address(unit, value)?.and_then(|at| self.offset(at)),
            None => None,
        };
        if ranges.is_empty() && marked.is_none() {
            return Ok(None);
        }
        let call_file = match entry.attr_value(constants::DW_AT_call_file)? {
            Some(AttributeValue::FileIndex(number)) => self.path(index, number),
            _ => None,
        };
        let call_line =
            entry.attr_value(constants::DW_AT_call_line)?.and_then(|it| it.udata_value());
        let inlined_at = (entry.tag() == constants::DW_TAG_inlined_subroutine)
            .then(|| (call_file.unwrap_or_default(), call_line.unwrap_or(0) as u32));
        Ok(self.declaration(index, entry.offset()).map(|(name, file, line)| FunctionCopy {
            name,
            file,
            line,
            inlined_at,
            entry: marked,
            ranges,
        }))
    }

    /// Collects a function's declaration from its entry, and from the entries which that refers to.
    fn declaration(&mut self, mut index: usize, mut at: gimli::UnitOffset) -> Option<Declaration> {
        let units = self.units;
        let mut linkage_name = None;
        let mut name = None;
        let mut file = None;
        let mut line = None;
        for _ in 0..MAX_REFERENCES {
            let entry = units[index].entry(at).ok()?;
            let value = |name| entry.attr_value(name).ok().flatten();
            let text = |name| self.text(index, value(name)?);
            linkage_name = linkage_name.or_else(|| text(constants::DW_AT_linkage_name));
            name = name.or_else(|| text(constants::DW_AT_name));
            line = line.or_else(|| value(constants::DW_AT_decl_line)?.udata_value());
            if let (None, Some(AttributeValue::FileIndex(number))) =
                (&file, value(constants::DW_AT_decl_file))
            {
                file = self.path(index, number);
            }
            match value(constants::DW_AT_abstract_origin).or(value(constants::DW_AT_specification))
            {
                Some(AttributeValue::UnitRef(next)) => at = next,
                Some(AttributeValue::DebugInfoRef(next)) => {
                    let start = |unit: &Unit<R>| unit.header.offset().as_debug_info_offset();
                    index =
                        units.partition_point(|unit| start(unit) <= Some(next)).checked_sub(1)?;
                    at = next.to_unit_offset(&units[index].header)?;
                }
                _ => break,
            }
        }
        Some((linkage_name.or(name)?.into(), file?, line? as u32))
    }
}

/// Returns the highest DWARF version among the units.
pub(super) fn newest_version<R: Reader>(dwarf: &Dwarf<R>) -> u16 {
    let mut headers = dwarf.units();
    std::iter::from_fn(|| Some(headers.next().ok()??.version())).max().unwrap_or(0)
}
