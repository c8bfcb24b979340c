//! Reads the function table of Go's runtime, `.gopclntab`. A stripped Go program keeps it, because
//! the runtime prints stack traces from it.

use coretrail_decode::FileOffset;
use object::{Object, ObjectSection};

use super::Symbol;
use crate::{
    bytes::fields::{Endian, FieldReader},
    elf::{Binary, ElfAddress, ImageLayout},
};

/// Longer names are cut, because any number of functions can share one name in a damaged table.
const MAX_NAME: usize = 4096;

/// The layouts of the table, named after the first release of Go that wrote each.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    Go1_2,
    Go1_16,
    /// Go 1.20 has another magic number, but the parts that are read here are the same.
    Go1_18,
}

struct FunctionTable<'a> {
    version: Version,
    word_size: usize,
    count: usize,
    /// What the addresses of functions are relative to. It is 0 before Go 1.18.
    text: u64,
    names: &'a [u8],
    /// Pairs of a function's address and the offset of its record. One more address follows them,
    /// which is the end of the last function.
    index: &'a [u8],
    records: &'a [u8],
}

/// Lists the functions of a Go program. The list is empty for any other file.
pub(super) fn functions(binary: &Binary, layout: &ImageLayout) -> Vec<Symbol> {
    let Some(table) = binary.elf().and_then(|file| find_table(&file)) else { return Vec::new() };
    let symbol = |number| {
        let (start, end, name) = table.function(number)?;
        let offset = layout.offset(ElfAddress(start))?;
        let end = FileOffset(offset.0.checked_add(end.checked_sub(start)?)?);
        Some(Symbol::new(offset, end, String::from_utf8_lossy(name)))
    };
    let mut room = binary.bytes.len();
    let mut fits = |symbol: &Symbol| room.checked_sub(symbol.name.len()).map(|left| room = left);
    (0..table.count).map_while(symbol).take_while(|symbol| fits(symbol).is_some()).collect()
}

fn find_table<'a>(file: &object::File<'a>) -> Option<FunctionTable<'a>> {
    let own = [".gopclntab", ".data.rel.ro.gopclntab"].map(|name| file.section_by_name(name));
    // A C linker merges the table of a position-independent program into other read-only data.
    let merged = || file.section_by_name(".go.buildinfo").and(file.section_by_name(".data.rel.ro"));
    let section = own.into_iter().flatten().next().or_else(merged)?;
    let data = section.data().ok()?;
    memchr::memmem::find_iter(data, b"\xff\xff\xff\0\0").find_map(|after_first_byte| {
        let at = after_first_byte.checked_sub(1)?;
        let mut table = FunctionTable::parse(&data[at..])?;
        if table.version == Version::Go1_18 && table.text == 0 {
            let address = section.address().wrapping_add(at as u64);
            table.text = start_of_text(file, address, table.word_size)?;
        }
        table.function(0).is_some().then_some(table)
    })
}

/// Finds where the Go code begins, if the header of the table at `table` does not say. C code can
/// come before it in `.text`.
fn start_of_text(file: &object::File<'_>, table: u64, word_size: usize) -> Option<u64> {
    // In a position-independent program, the loader fills in the field.
    let relocated = |field: u64| {
        let (_, relocation) = file.dynamic_relocations()?.find(|&(at, _)| at == field)?;
        Some(relocation.addend() as u64)
    };
    // Since Go 1.26, only the runtime's `moduledata` has the address.
    let in_module = || {
        const TEXT_FIELD: usize = 22;
        let module = file.section_by_name(".go.module")?;
        let at = TEXT_FIELD * word_size;
        let stored = number(module.data().ok()?, at, word_size).filter(|&text| text != 0);
        stored.or_else(|| relocated(module.address().wrapping_add(at as u64)))
    };
    relocated(table.wrapping_add(8 + 2 * word_size as u64))
        .or_else(in_module)
        .or_else(|| Some(file.section_by_name(".text")?.address()))
}

impl<'a> FunctionTable<'a> {
    fn parse(data: &'a [u8]) -> Option<Self> {
        let [magic, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, word_size @ (4 | 8)] =
            *data.first_chunk()?
        else {
            return None;
        };
        let word_size = usize::from(word_size);
        let field = |index: usize| number(data, 8 + index * word_size, word_size);
        let part = |index| data.get(usize::try_from(field(index)?).ok()?..);
        let count = usize::try_from(field(0)?).ok().filter(|&count| count < data.len() / 8)?;
        let table = |version, text, names, index, records| {
            Some(Self { version, word_size, count, text, names, index, records })
        };
        match magic {
            0xfb => table(Version::Go1_2, 0, data, data.get(8 + word_size..)?, data),
            0xfa => table(Version::Go1_16, 0, part(2)?, part(6)?, part(6)?),
            0xf0 | 0xf1 => table(Version::Go1_18, field(2)?, part(3)?, part(7)?, part(7)?),
            _ => None,
        }
    }

    /// Returns the start, the end and the name of a function.
    fn function(&self, function: usize) -> Option<(u64, u64, &'a [u8])> {
        let size = if self.version == Version::Go1_18 { 4 } else { self.word_size };
        let entry = |index: usize| number(self.index, (2 * function + index) * size, size);
        let record = self.records.get(usize::try_from(entry(1)?).ok()?..)?;
        // A record repeats its function's address, which tells a real table from other data.
        if number(record, 0, size)? != entry(0)? {
            return None;
        }
        let name = self.names.get(usize::try_from(number(record, size, 4)?).ok()?..)?;
        let name = name[..name.len().min(MAX_NAME)].split(|&byte| byte == 0).next()?;
        Some((self.text.checked_add(entry(0)?)?, self.text.checked_add(entry(2)?)?, name))
    }
}

/// Reads a number of 4 or 8 bytes.
fn number(data: &[u8], at: usize, size: usize) -> Option<u64> {
    let mut fields = FieldReader::new(data.get(at..)?, Endian::Little);
    if size == 4 { fields.u32().map(u64::from) } else { fields.u64() }
}
