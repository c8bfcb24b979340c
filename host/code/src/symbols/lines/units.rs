//! Reads a [`SourceOutline`] from the units of DWARF.

use std::{borrow::Cow, rc::Rc};

use coretrail_decode::FileOffset;
use gimli::{AttributeValue, EndianSlice, RunTimeEndian, UnitOffset, constants};
use rustc_hash::FxHashMap;

use super::outline::{FunctionCopy, LineRange, SourceFile, SourceLine, SourceOutline, Statement};
use crate::elf::{ElfAddress, ImageLayout};

/// A reader that borrows its bytes. Threads that shared a counted one would fight over its count.
pub(super) type Slice<'d> = EndianSlice<'d, RunTimeEndian>;
type Dwarf<'d> = gimli::Dwarf<Slice<'d>>;
type UnitHeader<'d> = gimli::UnitHeader<Slice<'d>>;

/// The declaration of a function is found by following at most this many references.
const MAX_REFERENCES: usize = 8;
/// A thread takes units with about this many bytes of entries at a time.
const BYTES_AT_ONCE: usize = 128 << 10;

/// Reads the outline on up to `jobs` threads. A damaged unit gives what comes before the damage.
pub(super) fn read(dwarf: &Dwarf<'_>, layout: &ImageLayout, jobs: usize) -> SourceOutline {
    let headers: Vec<_> = headers(dwarf).collect();
    let indices: Vec<usize> = (0..headers.len()).collect();
    let piece = |index: usize| start(&headers[index]) / BYTES_AT_ONCE;
    let runs = indices.chunk_by(|&a, &b| piece(a) == piece(b)).collect();
    let parts = coretrail_jobs::map(jobs, runs, |run: &[usize]| {
        let mut reader = OutlineReader {
            dwarf,
            layout,
            headers: &headers,
            referenced: FxHashMap::default(),
            files: FxHashMap::default(),
            outline: SourceOutline::default(),
        };
        for &index in run {
            let Some(unit) = reader.parse(index) else { continue };
            let is_optimized = reader.read_copies(&unit).unwrap_or(false);
            if unit.owns_its_lines() {
                let _ = reader.read_rows(&unit, is_optimized);
            }
        }
        reader.outline
    });
    SourceOutline::join(parts, jobs)
}

/// Lists the headers of the units, up to the first that is damaged.
pub(super) fn headers<'d>(dwarf: &Dwarf<'d>) -> impl Iterator<Item = UnitHeader<'d>> {
    let mut headers = dwarf.units();
    std::iter::from_fn(move || headers.next().ok().flatten())
}

fn start(header: &UnitHeader<'_>) -> usize {
    header.offset().as_debug_info_offset().map_or(0, |offset| offset.0)
}

struct Unit<'d> {
    /// Its place among the headers.
    index: usize,
    parsed: gimli::Unit<Slice<'d>>,
}

impl Unit<'_> {
    /// A type unit, or a partial unit of `dwz`, has the line table of another unit for its file names.
    fn owns_its_lines(&self) -> bool {
        let mut entries = self.parsed.entries();
        let root = entries.next_dfs().ok().flatten().map(|(_, entry)| entry.tag());
        !matches!(root, Some(constants::DW_TAG_type_unit | constants::DW_TAG_partial_unit))
    }
}

struct OutlineReader<'a, 'd> {
    dwarf: &'a Dwarf<'d>,
    layout: &'a ImageLayout,
    headers: &'a [UnitHeader<'d>],
    /// The units to which others have referred, by their indices.
    referenced: FxHashMap<usize, Option<Rc<Unit<'d>>>>,
    /// The files that have been used so far, by the index of their unit and their number in it.
    files: FxHashMap<(usize, u64), Option<SourceFile>>,
    outline: SourceOutline,
}

impl<'d> OutlineReader<'_, 'd> {
    fn parse(&self, index: usize) -> Option<Rc<Unit<'d>>> {
        Some(Rc::new(Unit { index, parsed: self.dwarf.unit(self.headers[index]).ok()? }))
    }

    /// Returns `None` for code that the linker dropped, whose address is 0 or outside the image.
    fn offset(&self, address: u64) -> Option<FileOffset> {
        self.layout.offset(ElfAddress(address)).filter(|&at| address > 0 && self.layout.is_code(at))
    }

    fn text(&self, unit: &Unit<'d>, value: AttributeValue<Slice<'d>>) -> Option<Cow<'d, str>> {
        Some(self.dwarf.attr_string(&unit.parsed, value).ok()?.to_string_lossy())
    }

    fn file(&mut self, unit: &Unit<'d>, number: u64) -> Option<SourceFile> {
        if let Some(&known) = self.files.get(&(unit.index, number)) {
            return known;
        }
        let file = self.path(unit, number).map(|path| self.add_path(path));
        self.files.insert((unit.index, number), file);
        file
    }

    fn add_path(&mut self, path: String) -> SourceFile {
        self.outline.paths.push(path);
        SourceFile(self.outline.paths.len() - 1)
    }

    fn path(&self, unit: &Unit<'d>, number: u64) -> Option<String> {
        let header = unit.parsed.line_program.as_ref()?.header();
        let file = header.file(number)?;
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        let parts =
            [unit.parsed.comp_dir.map(AttributeValue::String), folder, Some(file.path_name())];
        let parts = parts.into_iter().filter_map(|part| self.text(unit, part?));
        let path = parts.reduce(|base, part| {
            let is_absolute = part.starts_with(['/', '\\']) || part.get(1..2) == Some(":");
            match is_absolute || base.is_empty() {
                true => part,
                false => [base.trim_end_matches('/'), &part].join("/").into(),
            }
        });
        path.map(Cow::into_owned)
    }

    /// Reads the unit's line table.
    fn read_rows(&mut self, unit: &Unit<'d>, is_optimized: bool) -> gimli::Result<()> {
        let Some(program) = unit.parsed.line_program.clone() else { return Ok(()) };
        let mut rows = program.rows();
        let mut first_of_sequence = self.outline.statements.len();
        // The address, offset and line of the row before, whose code ends where the next row begins.
        let mut open: Option<(u64, FileOffset, SourceLine)> = None;
        while let Some((_, row)) = rows.next_row()? {
            if let Some((address, start, line)) = open.take()
                && row.address() > address
            {
                let end = FileOffset(start.0.saturating_add(row.address() - address));
                self.outline.ranges.push(LineRange { code: start..end, line });
            }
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
            } else if let Some((offset, number)) = offset.zip(row.line())
                && let Some(file) = self.file(unit, row.file_index())
            {
                let line = SourceLine { file, number: number.get() as u32 };
                open = Some((row.address(), offset, line));
                if row.is_stmt() {
                    self.outline.statements.push(Statement { offset, line, is_optimized });
                }
            }
        }
        Ok(())
    }

    /// Reads the functions of a unit, and returns whether the unit says that it was optimized.
    fn read_copies(&mut self, unit: &Rc<Unit<'d>>) -> gimli::Result<bool> {
        let mut producer = Cow::default();
        let mut describes_calls = false;
        // Most entries are of no interest, and skipping those unread is several times as fast.
        let mut entries = unit.parsed.entries_raw(None)?;
        while !entries.is_empty() {
            let at = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            let has = |names: &[gimli::DwAt]| {
                abbreviation.attributes().iter().any(|it| names.contains(&it.name()))
            };
            match abbreviation.tag() {
                constants::DW_TAG_compile_unit => {
                    let value = unit.parsed.entry(at)?.attr_value(constants::DW_AT_producer)?;
                    producer = value.and_then(|it| self.text(unit, it)).unwrap_or_default();
                }
                constants::DW_TAG_subprogram | constants::DW_TAG_inlined_subroutine => {
                    use constants::{DW_AT_entry_pc, DW_AT_low_pc, DW_AT_ranges};
                    describes_calls |= has(&[
                        constants::DW_AT_call_all_calls,
                        constants::DW_AT_GNU_all_call_sites,
                    ]);
                    if has(&[DW_AT_low_pc, DW_AT_ranges, DW_AT_entry_pc]) {
                        let copy = self.copy(unit, at)?;
                        self.outline.copies.extend(copy);
                    }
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

    fn copy(&mut self, unit: &Rc<Unit<'d>>, at: UnitOffset) -> gimli::Result<Option<FunctionCopy>> {
        let entry = unit.parsed.entry(at)?;
        let mut ranges = Vec::new();
        let mut listed = self.dwarf.die_ranges(&unit.parsed, &entry)?;
        while let Some(gimli::Range { begin, end }) = listed.next()? {
            let extent =
                |at: FileOffset| at..FileOffset(at.0.saturating_add(end.saturating_sub(begin)));
            ranges.extend(self.offset(begin).map(extent));
        }
        let (mut marked, mut call_file, mut call_line) = (None, None, 0);
        let mut attributes = entry.attrs();
        while let Some(attribute) = attributes.next()? {
            match (attribute.name(), attribute.value()) {
                (constants::DW_AT_entry_pc, value) => {
                    let address = self.dwarf.attr_address(&unit.parsed, value)?;
                    marked = address.and_then(|it| self.offset(it));
                }
                (constants::DW_AT_call_file, AttributeValue::FileIndex(number)) => {
                    call_file = self.file(unit, number);
                }
                (constants::DW_AT_call_line, value) => call_line = value.udata_value().unwrap_or(0),
                _ => {}
            }
        }
        if ranges.is_empty() && marked.is_none() {
            return Ok(None);
        }
        let inlined_at = (entry.tag() == constants::DW_TAG_inlined_subroutine).then(|| {
            let file = call_file.unwrap_or_else(|| self.add_path(String::new()));
            SourceLine { file, number: call_line as u32 }
        });
        let copy = |(name, line)| FunctionCopy { name, line, inlined_at, entry: marked, ranges };
        Ok(self.declaration(unit.clone(), at).map(copy))
    }

    /// Collects a function's name and line from its entry, and from the entries which that refers to.
    fn declaration(
        &mut self,
        mut unit: Rc<Unit<'d>>,
        mut at: UnitOffset,
    ) -> Option<(String, SourceLine)> {
        let (mut linkage_name, mut name, mut file, mut line) = (None, None, None, None);
        for _ in 0..MAX_REFERENCES {
            let (mut origin, mut specification) = (None, None);
            let entry = unit.parsed.entry(at).ok()?;
            let mut attributes = entry.attrs();
            while let Ok(Some(attribute)) = attributes.next() {
                match (attribute.name(), attribute.value()) {
                    (constants::DW_AT_linkage_name, value) => {
                        linkage_name = linkage_name.or_else(|| self.text(&unit, value));
                    }
                    (constants::DW_AT_name, value) => {
                        name = name.or_else(|| self.text(&unit, value));
                    }
                    (constants::DW_AT_decl_line, value) => line = line.or(value.udata_value()),
                    (constants::DW_AT_decl_file, AttributeValue::FileIndex(number)) => {
                        file = file.or_else(|| self.file(&unit, number));
                    }
                    (constants::DW_AT_abstract_origin, value) => origin = Some(value),
                    (constants::DW_AT_specification, value) => specification = Some(value),
                    _ => {}
                }
            }
            match origin.or(specification) {
                Some(AttributeValue::UnitRef(next)) => at = next,
                Some(AttributeValue::DebugInfoRef(next)) => {
                    unit = self.unit_around(next.0)?;
                    at = next.to_unit_offset(&unit.parsed.header)?;
                }
                _ => break,
            }
        }
        Some((linkage_name.or(name)?.into(), SourceLine { file: file?, number: line? as u32 }))
    }

    /// Returns the unit that holds an offset of `.debug_info`.
    fn unit_around(&mut self, offset: usize) -> Option<Rc<Unit<'d>>> {
        let index = self.headers.partition_point(|it| start(it) <= offset).checked_sub(1)?;
        if !self.referenced.contains_key(&index) {
            self.referenced.insert(index, self.parse(index));
        }
        self.referenced[&index].clone()
    }
}
