//! Just enough ELF to find a build ID, and the parts of a file that the host needs.

use std::ops::Range;

use crate::kernel::{FieldReader, ReadableFile};

const MAGIC: &[u8] = b"\x7fELF";
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_NOTE: u32 = 4;
const SHT_PROGBITS: u32 = 1;
const SHT_NOBITS: u32 = 8;
const SHF_EXECINSTR: u64 = 4;
/// The longest table or string section that is read.
const MOST: u64 = 1 << 20;

/// Sections of plain data that symbols, line tables and unwinding use, by the start of their names.
const NEEDED: &str = ".eh_frame .gnu_debug .ARM. .got .debug_ .zdebug_ .sframe .gopclntab";
/// Debug sections that describe only variables, macros and types.
const UNNEEDED: &str = "debug_loc debug_mac debug_pub debug_gnu_pub debug_types debug_names";

/// The offset of a section's name, its type, its flags, and its place in the file.
type SectionHeader = (usize, u32, u64, Range<u64>);

pub struct Segment {
    pub is_load: bool,
    kind: u32,
    pub is_code: bool,
    pub address: u64,
    pub bytes: Range<u64>,
}

pub struct Elf<'a> {
    source: &'a (dyn ReadableFile + 'static),
    /// Where it begins in `source`.
    base: u64,
    wide: bool,
    program_table: (Range<u64>, usize),
    section_table: (Range<u64>, usize),
    names_index: usize,
}

fn word(fields: &mut FieldReader<'_>, wide: bool) -> u64 {
    if wide { fields.u64() } else { fields.u32().into() }
}

fn span(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len)
}

impl<'a> Elf<'a> {
    /// A little-endian ELF file at `base`.
    pub fn at(source: &'a (dyn ReadableFile + 'static), base: u64) -> Option<Self> {
        let header = source.bytes(base, 64);
        if header.len() < 64 || !header.starts_with(MAGIC) || header[5] != 1 {
            return None;
        }
        let wide = header[4] == 2;
        let mut fields = FieldReader(&header[24..]);
        let [_entry, programs, sections] = [(); 3].map(|()| word(&mut fields, wide));
        fields.bytes(6);
        let [program_size, program_count, section_size, section_count, names_index] =
            [(); 5].map(|()| u64::from(FieldReader(&[fields.bytes(2), &[0; 2]].concat()).u32()));
        let table = |start, size: u64, count| (span(start, size * count), size.max(1) as usize);
        Some(Self {
            source,
            base,
            wide,
            program_table: table(programs, program_size, program_count),
            section_table: table(sections, section_size, section_count),
            names_index: names_index as usize,
        })
    }

    /// The library that holds `offset` of an APK, which stores libraries whole and page-aligned.
    pub fn around(source: &'a (dyn ReadableFile + 'static), offset: u64) -> Option<Self> {
        let pages = (0..=offset >> 12).rev().take(32 << 10).map(|page| page << 12);
        let base = pages.into_iter().find(|&page| source.bytes(page, MAGIC.len()) == MAGIC)?;
        Self::at(source, base).filter(|elf| offset - base < elf.size())
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    /// Returns the size of the ELF file, which is how far its tables and segments reach.
    pub fn size(&self) -> u64 {
        self.segments()
            .iter()
            .map(|segment| segment.bytes.end)
            .fold(self.section_table.0.end, u64::max)
    }

    fn read(&self, range: &Range<u64>) -> Vec<u8> {
        let len = (range.end - range.start).min(MOST) as usize;
        self.source.bytes(self.base.saturating_add(range.start), len)
    }

    pub fn segments(&self) -> Vec<Segment> {
        let segment = |entry| {
            let mut fields = FieldReader(entry);
            let kind = fields.u32();
            let early_flags = if self.wide { fields.u32() } else { 0 };
            let [offset, address, _, len, _] = [(); 5].map(|()| word(&mut fields, self.wide));
            let is_code = (if self.wide { early_flags } else { fields.u32() }) & 1 != 0;
            Segment { is_load: kind == PT_LOAD, kind, is_code, address, bytes: span(offset, len) }
        };
        let table = self.read(&self.program_table.0);
        table.chunks_exact(self.program_table.1).map(segment).collect()
    }

    pub fn build_id(&self) -> Vec<u8> {
        let notes = self.segments().into_iter().filter(|segment| segment.kind == PT_NOTE);
        notes
            .map(|notes| build_id(&self.read(&notes.bytes)))
            .find(|id| !id.is_empty())
            .unwrap_or_default()
    }

    /// Returns the section headers, and the table of their names.
    fn sections(&self) -> (Vec<SectionHeader>, Vec<u8>) {
        let table = self.read(&self.section_table.0);
        let section = |entry| {
            let mut fields = FieldReader(entry);
            let name = fields.u32() as usize;
            let kind = fields.u32();
            let [flags, _, offset, len] = [(); 4].map(|()| word(&mut fields, self.wide));
            (name, kind, flags, span(offset, len))
        };
        let sections: Vec<_> = table.chunks_exact(self.section_table.1).map(section).collect();
        let names =
            sections.get(self.names_index).map(|names| self.read(&names.3)).unwrap_or_default();
        (sections, names)
    }

    /// Returns the bytes of a small section, which are empty if there is no such section.
    pub fn section(&self, wanted: &str) -> Vec<u8> {
        let (sections, names) = self.sections();
        let is_wanted =
            |name: usize| FieldReader(names.get(name..).unwrap_or_default()).text() == wanted;
        let found = sections.iter().find(|(name, ..)| is_wanted(*name));
        found.map(|(.., bytes)| self.read(bytes)).unwrap_or_default()
    }

    pub fn is_wide(&self) -> bool {
        self.wide
    }

    /// Returns the link-time addresses of some symbols that the file exports.
    pub fn exported<const N: usize>(&self, wanted: [&str; N]) -> [Option<u64>; N] {
        let names = self.section(".dynstr");
        let symbols = self.section(".dynsym");
        wanted.map(|wanted| {
            let mut entries =
                symbols.chunks_exact(if self.wide { 24 } else { 16 }).map(FieldReader);
            entries.find_map(|mut fields| {
                names
                    .get(fields.u32() as usize..)?
                    .strip_prefix(wanted.as_bytes())?
                    .first()
                    .filter(|&&end| end == 0)?;
                fields.bytes(if self.wide { 4 } else { 0 });
                Some(word(&mut fields, self.wide)).filter(|&address| address != 0)
            })
        })
    }

    /// What decoding, symbols, line tables and unwinding need of the first `size` bytes, in order.
    pub fn needed(&self, size: u64) -> Vec<Range<u64>> {
        let mut parts = Vec::new();
        let mut add = |range: Range<u64>| add_range(&mut parts, range.start..range.end.min(size));
        [0..64, self.program_table.0.clone(), self.section_table.0.clone()]
            .into_iter()
            .for_each(&mut add);
        let (sections, names) = self.sections();
        for segment in self.segments() {
            // Without sections, symbols and unwind tables may be in any segment.
            if segment.is_code || matches!(segment.kind, PT_NOTE | PT_DYNAMIC) || names.is_empty() {
                add(segment.bytes);
            }
        }
        // A position-independent Go program keeps its function table among its relocated data.
        let is_go = names.split(|&byte| byte == 0).any(|name| name == b".go.buildinfo");
        for (name, kind, flags, bytes) in sections {
            let name = FieldReader(names.get(name..).unwrap_or_default()).text();
            let is_go_table = is_go && (name.starts_with(".data.rel.ro") || name == ".go.module");
            let is_needed = NEEDED.split(' ').any(|start| name.starts_with(start))
                && !UNNEEDED.split(' ').any(|part| name.contains(part));
            if kind != SHT_NOBITS
                && (kind != SHT_PROGBITS || flags & SHF_EXECINSTR != 0 || is_needed || is_go_table)
            {
                add(bytes);
            }
        }
        parts
    }
}

/// Adds `new` to sorted, disjoint `ranges`, joining those that lie close.
pub fn add_range(ranges: &mut Vec<Range<u64>>, mut new: Range<u64>) {
    const CLOSE: u64 = 64;
    if new.is_empty() {
        return;
    }
    let first = ranges.partition_point(|range| range.end + CLOSE < new.start);
    while ranges.get(first).is_some_and(|range| range.start <= new.end + CLOSE) {
        let joined = ranges.remove(first);
        new = joined.start.min(new.start)..joined.end.max(new.end);
    }
    ranges.insert(first, new);
}

/// The GNU build ID among `notes`; empty if there is none.
pub fn build_id(notes: &[u8]) -> Vec<u8> {
    let mut fields = FieldReader(notes);
    while !fields.0.is_empty() {
        let name_len = fields.u32().min(1 << 20) as usize;
        let len = fields.u32().min(1 << 20) as usize;
        let kind = fields.u32();
        let name = fields.bytes(name_len.next_multiple_of(4));
        let value = fields.bytes(len.next_multiple_of(4));
        if kind == 3 && name == b"GNU\0" && len <= 64 {
            return value.get(..len).unwrap_or_default().into();
        }
    }
    Vec::new()
}
