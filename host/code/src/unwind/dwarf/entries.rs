//! Finds the entry of `.eh_frame` or `.debug_frame` that describes an address.

use std::sync::OnceLock;

use gimli::{LittleEndian, Reader};
use rustc_hash::FxHashMap;

use super::Slice;
use crate::{bytes::Bytes, elf::ElfMachine, unwind::registers::Roles};

/// The pointer encoding `DW_EH_PE_absptr`.
const ABSOLUTE: u8 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SectionKind {
    /// `.eh_frame`, which is loaded at this link-time address.
    Exceptions(u64),
    Debug,
}

/// The addresses that one frame description entry covers, and where it lies in its section.
struct Indexed {
    start: u64,
    len: u32,
    offset: u32,
}

/// One section of call frame information.
///
/// The section is indexed on first use. `.eh_frame_hdr` is not used for that, because some linkers
/// write an empty or unsorted one, and `.debug_frame` has none.
pub struct FrameSection {
    bytes: Bytes,
    kind: SectionKind,
    machine: ElfMachine,
    index: OnceLock<Vec<Indexed>>,
}

/// A common information entry, which holds what many functions share.
pub(super) struct Common<'a> {
    pub code_factor: u64,
    pub data_factor: i64,
    pub return_column: u8,
    /// How the addresses of instructions are encoded.
    pub encoding: u8,
    pub has_augmentation: bool,
    pub is_signal: bool,
    pub instructions: Slice<'a>,
}

/// A frame description entry, which describes one function.
pub(super) struct Description<'a> {
    pub common: Common<'a>,
    pub instructions: Slice<'a>,
    /// The link-time address of the function.
    pub start: u64,
}

/// An entry whose header has been read.
struct Entry<'a> {
    /// The offset of its common information entry, or `None` if it is one itself.
    common: Option<usize>,
    body: Slice<'a>,
}

impl FrameSection {
    pub fn new(bytes: Bytes, kind: SectionKind, machine: ElfMachine) -> Self {
        Self { bytes, kind, machine, index: OnceLock::new() }
    }

    /// Returns the entry that covers a link-time address.
    pub(super) fn description_at(&self, address: u64) -> Option<Description<'_>> {
        let found = self.last_before(address).filter(|it| address - it.start < it.len.into())?;
        let Entry { common, mut body } = self.entry(found.offset as usize)?.0?;
        let common = self.common(common?)?;
        self.extent(&mut body, common.encoding)?;
        if common.has_augmentation {
            block(&mut body)?;
        }
        Some(Description { common, instructions: body, start: found.start })
    }

    /// Returns whether an entry begins after `start` and no later than `end`.
    pub fn has_entry_between(&self, start: u64, end: u64) -> bool {
        self.last_before(end).is_some_and(|entry| entry.start > start)
    }

    fn last_before(&self, address: u64) -> Option<&Indexed> {
        let index = self.index.get_or_init(|| self.build_index());
        index[..index.partition_point(|entry| entry.start <= address)].last()
    }

    /// An entry that cannot be read is left out, and costs only its own function.
    fn build_index(&self) -> Vec<Indexed> {
        let mut encodings = FxHashMap::default();
        let mut index = Vec::new();
        let mut offset = 0;
        while let Some((entry, next)) = self.entry(offset) {
            if let Some(Entry { common: Some(common), mut body }) = entry
                && let Some(encoding) =
                    *encodings.entry(common).or_insert_with(|| Some(self.common(common)?.encoding))
                // Linkers give the address 0 to the entries of functions that they dropped.
                && let Some((start @ 1.., len @ 1..)) = self.extent(&mut body, encoding)
                && let (Ok(len), Ok(offset)) = (len.try_into(), offset.try_into())
            {
                index.push(Indexed { start, len, offset });
            }
            offset = next;
        }
        index.sort_by_key(|entry| entry.start);
        index
    }

    /// Reads the entry at `offset`, and returns it with the offset of the next one.
    fn entry(&self, offset: usize) -> Option<(Option<Entry<'_>>, usize)> {
        let mut rest = Slice::new(self.bytes.get(offset..)?, LittleEndian);
        let (len, format) = rest.read_initial_length().ok()?;
        let mut body = rest.split(len).ok()?;
        let here = self.offset_of(&body);
        let common = match self.kind {
            SectionKind::Exceptions(_) => body
                .read_u32()
                .ok()
                .map(|distance| here.checked_sub(distance as usize).filter(|_| distance != 0)),
            SectionKind::Debug => body
                .read_offset(format)
                .ok()
                .map(|common| Some(common).filter(|&common| common < self.bytes.len())),
        };
        Some((common.map(|common| Entry { common, body }), here + len))
    }

    fn common(&self, offset: usize) -> Option<Common<'_>> {
        let Entry { common: None, mut body } = self.entry(offset)?.0? else { return None };
        let version = body.read_u8().ok()?;
        let augmentation = body.read_null_terminated_slice().ok()?.slice();
        if version >= 4 {
            // These are the sizes of an address and of a segment selector.
            body.skip(2).ok()?;
        }
        let code_factor = body.read_uleb128().ok()?;
        let data_factor = body.read_sleb128().ok()?;
        let column = if version == 1 { body.read_u8().map(u64::from) } else { body.read_uleb128() };
        let has_augmentation = augmentation.starts_with(b"z");
        let mut encoding = ABSOLUTE;
        if has_augmentation {
            let mut data = block(&mut body)?;
            for letter in augmentation {
                match letter {
                    b'R' => encoding = data.read_u8().ok()?,
                    b'L' => data.skip(1).ok()?,
                    b'P' => {
                        let personality = data.read_u8().ok()?;
                        self.number(&mut data, personality)?;
                    }
                    _ => {}
                }
            }
        }
        Some(Common {
            code_factor,
            data_factor,
            return_column: column.ok()?.try_into().ok()?,
            encoding,
            has_augmentation,
            is_signal: augmentation.contains(&b'S'),
            instructions: body,
        })
    }

    /// Reads the first address that an entry covers, and the length that it covers.
    fn extent(&self, body: &mut Slice<'_>, encoding: u8) -> Option<(u64, u64)> {
        Some((self.address(body, encoding)?, self.number(body, encoding)?))
    }

    /// Reads the address of an instruction, in one of the encodings `DW_EH_PE_*`.
    pub(super) fn address(&self, from: &mut Slice<'_>, encoding: u8) -> Option<u64> {
        let base = match (encoding & 0xf0, self.kind) {
            (0x00, _) => 0,
            (0x10, SectionKind::Exceptions(at)) => at.wrapping_add(self.offset_of(from) as u64),
            _ => return None,
        };
        let address = base.wrapping_add(self.number(from, encoding)?);
        Some(match self.machine {
            ElfMachine::Arm => address & 0xffff_fffe,
            ElfMachine::X86 => address & 0xffff_ffff,
            _ => address,
        })
    }

    fn number(&self, from: &mut Slice<'_>, encoding: u8) -> Option<u64> {
        match encoding & 0xf {
            0x0 => from.read_address(Roles::of(self.machine).word),
            0x1 => from.read_uleb128(),
            0x2 => from.read_u16().map(u64::from),
            0x3 => from.read_u32().map(u64::from),
            0x4 | 0xc => from.read_u64(),
            0x9 => from.read_sleb128().map(|value| value as u64),
            0xa => from.read_i16().map(|value| value as u64),
            0xb => from.read_i32().map(|value| value as u64),
            _ => return None,
        }
        .ok()
    }

    /// Reads a DWARF expression, which is preceded by its length.
    pub(super) fn expression(&self, from: &mut Slice<'_>) -> Option<Bytes> {
        Some(self.bytes.share(block(from)?.slice()))
    }

    fn offset_of(&self, part: &Slice<'_>) -> usize {
        part.slice().as_ptr().addr() - self.bytes.as_ptr().addr()
    }
}

/// Reads a length, and then that many bytes.
fn block<'a>(from: &mut Slice<'a>) -> Option<Slice<'a>> {
    let len = from.read_uleb128().ok()?;
    from.split(len.try_into().ok()?).ok()
}
