//! Collects the unwind tables of one image.

use std::{ops::Range, sync::OnceLock};

use gimli::{BaseAddresses, EhFrameHdr, LittleEndian};
use object::{
    Endianness, Object, ObjectSection, elf,
    read::elf::{ElfFile, FileHeader, ProgramHeader},
};

use super::{
    arm::{ExceptionIndex, IndexEntry},
    dwarf::{FrameSection, Rules, SectionKind},
    registers::Roles,
};
use crate::{
    bytes::Bytes,
    elf::{Binary, ElfAddress, ElfMachine},
    images::Image,
    symbols::mini_debug_info,
};

/// The tables of an image and of its debug files. They use link-time addresses, so all processes
/// that map the image share them. Any table may cover only a part of the code.
pub(super) struct UnwindTables {
    /// Whether any ELF file of the image was found.
    pub has_file: bool,
    sections: Vec<FrameSection>,
    /// The sections inside `.gnu_debugdata`, which is unpacked only if the others lack an address.
    packed: OnceLock<Vec<FrameSection>>,
    index: Option<ExceptionIndex>,
    /// The addresses of the procedure linkage tables, for which most linkers write no unwind table.
    pub stubs: Vec<Range<u64>>,
}

impl UnwindTables {
    pub fn of(image: &Image) -> Self {
        Self {
            has_file: image.binaries().next().is_some(),
            sections: image.binaries().flat_map(frame_sections).collect(),
            packed: OnceLock::new(),
            index: image.binaries().find_map(exception_index),
            stubs: image.binaries().next().and_then(stubs).unwrap_or_default(),
        }
    }

    /// Lists the rules that each DWARF table has for `address`. `image` must be the tables' own.
    pub fn rules_at(&self, image: &Image, address: u64) -> impl Iterator<Item = Rules> {
        let unpack = || {
            let files = image.binaries().filter_map(mini_debug_info);
            files.flat_map(|file| frame_sections(&file)).collect()
        };
        let packed = std::iter::once(()).flat_map(move |()| self.packed.get_or_init(unpack));
        self.sections.iter().chain(packed).filter_map(move |section| section.rules_at(address))
    }

    /// Returns what `.ARM.exidx` says about `address`.
    pub fn index_entry_at(&self, address: u64) -> Option<IndexEntry> {
        self.index.as_ref()?.entry_at(address)
    }

    /// Returns whether a function with DWARF rules begins after `start` and no later than `end`.
    pub fn has_entry_between(&self, start: u64, end: u64) -> bool {
        self.sections.iter().any(|section| section.has_entry_between(start, end))
    }
}

fn frame_sections(binary: &Binary) -> Vec<FrameSection> {
    let debug = section(binary, ".debug_frame").map(|(_, bytes)| (bytes, SectionKind::Debug));
    let exceptions = section(binary, ".eh_frame").or_else(|| eh_frame_by_segment(binary));
    let exceptions = exceptions.map(|(address, bytes)| (bytes, SectionKind::Exceptions(address)));
    let found = debug.into_iter().chain(exceptions);
    found.map(|(bytes, kind)| FrameSection::new(bytes, kind, binary.machine)).collect()
}

fn exception_index(binary: &Binary) -> Option<ExceptionIndex> {
    if binary.machine != ElfMachine::Arm || !binary.has_code {
        return None;
    }
    let (address, index) =
        section(binary, ".ARM.exidx").or_else(|| segment(binary, elf::PT_ARM_EXIDX))?;
    let file = binary.bytes.clone();
    Some(ExceptionIndex { index, address, file, segments: binary.segments.clone() })
}

fn stubs(binary: &Binary) -> Option<Vec<Range<u64>>> {
    let file = binary.elf()?;
    let names = [".plt", ".iplt", ".plt.sec", ".plt.got"];
    let sections = names.iter().filter_map(|name| file.section_by_name(name));
    Some(sections.map(|it| it.address()..it.address().saturating_add(it.size())).collect())
}

/// Returns the address and the bytes of a section. A capture has zeros in place of a section that
/// it left out.
fn section(binary: &Binary, name: &str) -> Option<(u64, Bytes)> {
    let file = binary.elf()?;
    let (section, bytes) = binary.section(&file, name)?;
    bytes.iter().any(|&byte| byte != 0).then(|| (section.address(), bytes))
}

/// Finds `.eh_frame` as the program itself does, for a file whose section headers were removed.
fn eh_frame_by_segment(binary: &Binary) -> Option<(u64, Bytes)> {
    let (address, header) = segment(binary, elf::PT_GNU_EH_FRAME)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(address);
    let word = Roles::of(binary.machine).word;
    let start = EhFrameHdr::new(&header, LittleEndian).parse(&bases, word).ok()?.eh_frame_ptr();
    let start = ElfAddress(start.direct().ok()?);
    let (offset, holder) =
        binary.segments.iter().find_map(|it| Some((it.offset_of(start)?, it)))?;
    let end = holder.offset.0.saturating_add(holder.size).min(binary.bytes.len() as u64);
    let bytes = binary.bytes.slice(usize::try_from(offset.0).ok()?..end as usize)?;
    Some((start.0, bytes)).filter(|_| binary.has_code)
}

/// Returns the address and the bytes of the first segment of this type.
fn segment(binary: &Binary, kind: u32) -> Option<(u64, Bytes)> {
    fn find<'a, Header: FileHeader<Endian = Endianness>>(
        file: &ElfFile<'a, Header>,
        kind: u32,
    ) -> Option<(u64, &'a [u8])> {
        let endian = file.endian();
        let header = file.elf_program_headers().iter().find(|it| it.p_type(endian) == kind)?;
        Some((header.p_vaddr(endian).into(), header.data(endian, file.data()).ok()?))
    }
    let (address, bytes) = match binary.elf()? {
        object::File::Elf32(file) => find(&file, kind),
        object::File::Elf64(file) => find(&file, kind),
        _ => None,
    }?;
    Some((address, binary.bytes.share(bytes)))
}
