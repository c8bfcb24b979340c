//! Reads the names of the methods in a dex file, which holds the bytecode that Android interprets.

use coretrail_decode::FileOffset;

use super::Symbol;

/// The names of one file take at most this many bytes, because its methods can all share one long name.
const MAX_NAMES: usize = 256 << 20;

/// Returns whether this is a dex file, in its standard form or its compact one.
pub(crate) fn is_dex(file: &[u8]) -> bool {
    file.starts_with(b"dex\n") || file.starts_with(b"cdex")
}

/// Returns a symbol such as `java.lang.String.length` for the bytecode of each method. A compact dex
/// file gives none, because its names lie outside it.
pub(crate) fn symbols(file: &[u8]) -> Vec<Symbol> {
    let mut dex = Dex { file, symbols: Vec::new(), room: MAX_NAMES, steps: file.len() };
    if file.starts_with(b"dex\n") {
        // A damaged file keeps the symbols before the damage.
        dex.read_classes();
    }
    dex.symbols
}

struct Dex<'a> {
    file: &'a [u8],
    symbols: Vec<Symbol>,
    room: usize,
    /// How many more numbers may be read. Classes that share their data could otherwise take very long.
    steps: usize,
}

impl<'a> Dex<'a> {
    fn word(&self, at: usize) -> Option<usize> {
        Some(u32::from_le_bytes(*self.file.get(at..)?.first_chunk()?) as usize)
    }

    /// Returns the position of an entry in one of the tables whose count and offset the header has.
    fn entry(&self, header_field: usize, size: usize, index: usize) -> Option<usize> {
        let is_inside = index < self.word(header_field)?;
        self.word(header_field + 4).filter(|_| is_inside)?.checked_add(index.checked_mul(size)?)
    }

    fn number(&mut self, rest: &mut &[u8]) -> Option<usize> {
        self.steps = self.steps.checked_sub(1)?;
        let mut reader = gimli::EndianSlice::new(rest, gimli::LittleEndian);
        let number = gimli::leb128::read::unsigned(&mut reader).ok()?;
        *rest = reader.slice();
        number.try_into().ok()
    }

    fn string(&self, index: usize) -> Option<&'a [u8]> {
        let data = self.file.get(self.word(self.entry(0x38, 4, index)?)?..)?;
        let text = &data[data.iter().position(|byte| byte & 0x80 == 0)? + 1..];
        Some(&text[..text.iter().position(|&byte| byte == 0)?])
    }

    fn method_name(&self, index: usize) -> Option<String> {
        let method = self.entry(0x58, 8, index)?;
        let class =
            self.string(self.word(self.entry(0x40, 4, self.word(method)? & 0xffff)?)?)?;
        let class = String::from_utf8_lossy(class.strip_prefix(b"L")?.strip_suffix(b";")?);
        let name = String::from_utf8_lossy(self.string(self.word(method + 4)?)?);
        Some(format!("{}.{name}", class.replace('/', ".")))
    }

    fn read_classes(&mut self) -> Option<()> {
        for index in 0..self.word(0x60)? {
            match self.word(self.entry(0x60, 32, index)? + 24)? {
                0 => {}
                data => self.read_class(self.file.get(data..)?)?,
            }
        }
        Some(())
    }

    fn read_class(&mut self, mut data: &[u8]) -> Option<()> {
        let [statics, fields, direct, overridable] = [(); 4].map(|()| self.number(&mut data));
        for _ in 0..statics?.checked_add(fields?)?.checked_mul(2)? {
            self.number(&mut data)?;
        }
        for count in [direct?, overridable?] {
            let mut index = 0_usize;
            for _ in 0..count {
                let [step, _flags, code] = [(); 3].map(|()| self.number(&mut data));
                index = index.checked_add(step?)?;
                // Abstract and native methods have no code.
                if let code @ 1.. = code? {
                    let start = code.checked_add(16)? as u64;
                    let end = start.checked_add(2 * self.word(code + 12)? as u64)?;
                    let name = self.method_name(index)?;
                    self.room = self.room.checked_sub(name.len())?;
                    self.symbols.push(Symbol::new(FileOffset(start), FileOffset(end), name));
                }
            }
        }
        Some(())
    }
}
