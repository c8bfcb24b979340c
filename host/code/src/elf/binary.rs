//! An ELF file on the host, and what its headers say.

use std::{collections::BTreeSet, fmt::Display, path::PathBuf, sync::Mutex};

use coretrail_decode::FileOffset;
use coretrail_jobs::lock;
use object::{
    Architecture, CompressionFormat, Object, ObjectKind, ObjectSection, ObjectSegment,
    SectionFlags, SegmentFlags, elf,
    read::elf::{ElfFile, FileHeader, ProgramHeader},
};

use super::{ElfAddress, Segment};
use crate::bytes::{
    Bytes,
    compression::Codec,
    fields::{Endian, FieldReader},
};

/// The architecture that code is built for, as in the `e_machine` field of an ELF header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElfMachine {
    /// 64-bit Arm.
    Aarch64,
    /// 32-bit Arm, with the A32 and T32 instruction sets.
    Arm,
    /// 64-bit x86.
    X86_64,
    /// 32-bit x86.
    X86,
    /// Any other architecture.
    Other,
}

impl ElfMachine {
    /// Returns the architecture for a name that `uname -m` prints.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "aarch64" | "arm64" => Some(Self::Aarch64),
            "x86_64" => Some(Self::X86_64),
            "i386" | "i686" => Some(Self::X86),
            _ => name.starts_with("arm").then_some(Self::Arm),
        }
    }

    /// Returns a name that the 32-bit and 64-bit forms share, because one device can run both.
    pub fn family(self) -> &'static str {
        match self {
            Self::Aarch64 | Self::Arm => "Arm",
            Self::X86_64 | Self::X86 => "x86",
            Self::Other => "another architecture",
        }
    }
}

/// An ELF file whose headers have been read.
pub struct Binary {
    /// The whole file.
    pub bytes: Bytes,
    /// Where the file was found. For a file that the input holds, this is its path on the device.
    pub path: PathBuf,
    /// The GNU build ID, which is empty if the file has none.
    pub build_id: Vec<u8>,
    /// The architecture that the file is built for.
    pub machine: ElfMachine,
    /// The entry point, without the Thumb bit.
    pub entry: Option<ElfAddress>,
    /// The loadable segments, with the offsets that they have in this copy of the file.
    pub segments: Vec<Segment>,
    /// Whether the file holds its instructions. A file of debug information alone does not.
    pub has_code: bool,
    /// Whether the file has yet to be linked, as a kernel module has.
    pub relocatable: bool,
    /// The parts of the file that could not be read, each with the reason.
    unread: Mutex<BTreeSet<String>>,
}

impl Binary {
    /// Reads the headers of an ELF file. Returns `None` if `bytes` are not one.
    pub fn parse(bytes: Bytes, path: PathBuf) -> Option<Self> {
        let file = object::File::parse(&*bytes).ok()?;
        let machine = match file.architecture() {
            Architecture::Aarch64 | Architecture::Aarch64_Ilp32 => ElfMachine::Aarch64,
            Architecture::Arm => ElfMachine::Arm,
            Architecture::X86_64 | Architecture::X86_64_X32 => ElfMachine::X86_64,
            Architecture::I386 => ElfMachine::X86,
            _ => ElfMachine::Other,
        };
        let segments = file.segments().map(|segment| Segment {
            offset: FileOffset(segment.file_range().0),
            address: ElfAddress(segment.address()),
            size: segment.size(),
            executable: matches!(segment.flags(), SegmentFlags::Elf { p_flags } if p_flags & elf::PF_X != 0),
        });
        let mut text = file.sections().filter(is_executable).peekable();
        let entry = file.entry() & !u64::from(machine == ElfMachine::Arm);
        Some(Self {
            path,
            build_id: file.build_id().ok().flatten().unwrap_or_default().to_vec(),
            machine,
            entry: (entry != 0).then_some(ElfAddress(entry)),
            segments: segments.collect(),
            has_code: text.peek().is_none() || text.any(|section| section.file_range().is_some()),
            relocatable: file.kind() == ObjectKind::Relocatable,
            bytes: bytes.clone(),
            unread: Mutex::default(),
        })
    }

    pub(crate) fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    /// Returns the section called `name`, with its unpacked bytes. `file` must be the result of
    /// [`elf`](Self::elf) for this binary.
    pub(crate) fn section<'d, 'f>(
        &self,
        file: &'f object::File<'d>,
        name: &str,
    ) -> Option<(object::Section<'d, 'f>, Bytes)> {
        let old_style =
            || file.section_by_name(&format!(".zdebug_{}", name.strip_prefix(".debug_")?));
        let section = file.section_by_name(name).or_else(old_style)?;
        let stored = section.compressed_data().ok()?;
        let bytes = match stored.format {
            CompressionFormat::None => self.bytes.share(stored.data),
            CompressionFormat::Zlib => self.unpack(name, Codec::Zlib, stored.data)?,
            CompressionFormat::Zstandard => self.unpack(name, Codec::Zstd, stored.data)?,
            _ => return None,
        };
        Some((section, bytes))
    }

    pub(crate) fn unpack(&self, section: &str, codec: Codec, packed: &[u8]) -> Option<Bytes> {
        let unpacked = codec.unpack_image(packed);
        unpacked.inspect_err(|why| self.leave_unread(section, why)).ok().map(Bytes::from)
    }

    /// Records that a part of the file cannot be used, so that a finding can report it.
    pub(crate) fn leave_unread(&self, part: &str, why: impl Display) {
        lock(&self.unread).insert(format!("{part} of {} {why}", self.path.display()));
    }

    /// Describes one of those parts. The choice does not depend on which thread failed first.
    pub(crate) fn unread(&self) -> Option<String> {
        lock(&self.unread).first().cloned()
    }

    /// Returns the name and the checksum of the debug file that `.gnu_debuglink` refers to.
    pub(crate) fn debug_link(&self) -> Option<(String, u32)> {
        let (name, crc) = self.elf()?.gnu_debuglink().ok()??;
        Some((String::from_utf8(name.to_vec()).ok().filter(|name| !name.is_empty())?, crc))
    }

    /// Returns the path and the ID of the supplementary file, to which `dwz` moves the DWARF that
    /// several files share.
    pub(crate) fn supplementary_link(&self) -> Option<(String, Vec<u8>)> {
        match self.elf()?.gnu_debugaltlink().ok()? {
            Some((path, id)) => Some((String::from_utf8_lossy(path).into(), id.into())),
            None => self.debug_sup(false),
        }
    }

    /// Returns whether this is the supplementary file with this ID.
    pub(crate) fn is_supplementary(&self, id: &[u8]) -> bool {
        same_build_id(&self.build_id, id) || self.debug_sup(true).is_some_and(|own| own.1 == id)
    }

    /// Reads the path and the ID in `.debug_sup`, if the file has the given side of that link.
    fn debug_sup(&self, is_supplementary: bool) -> Option<(String, Vec<u8>)> {
        let (_, bytes) = self.section(&self.elf()?, ".debug_sup")?;
        let mut fields = FieldReader::new(bytes.get(2..)?, Endian::Little);
        fields.u8().filter(|&flag| (flag != 0) == is_supplementary)?;
        let path = fields.c_string()?;
        let len = fields.u8()?;
        Some((path, fields.bytes(len.into())?.into()))
    }

    /// Returns whether the file has source lines. A capture leaves out the sections that it does
    /// not need, and they then read as zeros.
    pub(crate) fn has_lines(&self) -> bool {
        let Some(file) = self.elf() else { return false };
        let sections = [".debug_line", ".zdebug_line"].map(|name| file.section_by_name(name));
        let mut contents = sections.iter().flatten().filter_map(|section| section.data().ok());
        contents.any(|bytes| bytes.iter().take(8).any(|&byte| byte != 0))
    }

    /// Returns the address and the bytes of the first program header of a type, such as
    /// `PT_ARM_EXIDX`.
    pub(crate) fn segment_of_type(&self, kind: u32) -> Option<(ElfAddress, &[u8])> {
        match self.elf()? {
            object::File::Elf32(file) => segment_of_type(&file, kind),
            object::File::Elf64(file) => segment_of_type(&file, kind),
            _ => None,
        }
    }

    /// Returns the bytes from a link-time address to the end of the file.
    pub(crate) fn bytes_from(&self, address: ElfAddress) -> Option<&[u8]> {
        let offset = self.segments.iter().find_map(|segment| segment.offset_of(address))?;
        self.bytes.get(usize::try_from(offset.0).ok()?..)
    }
}

fn segment_of_type<'a, H: FileHeader>(
    file: &ElfFile<'a, H>,
    kind: u32,
) -> Option<(ElfAddress, &'a [u8])> {
    let endian = file.endian();
    let header = file.elf_program_headers().iter().find(|header| header.p_type(endian) == kind)?;
    Some((ElfAddress(header.p_vaddr(endian).into()), header.data(endian, file.data()).ok()?))
}

pub(crate) fn is_executable(section: &object::Section<'_, '_>) -> bool {
    let wanted = u64::from(elf::SHF_ALLOC | elf::SHF_EXECINSTR);
    matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & wanted == wanted)
}

/// Compares two build IDs by their first 20 bytes, because perf and simpleperf cut or pad an ID to
/// that length. An empty ID matches nothing.
pub(crate) fn same_build_id(a: &[u8], b: &[u8]) -> bool {
    let byte = |id: &[u8], at: usize| id.get(at).copied().unwrap_or(0);
    !a.is_empty() && !b.is_empty() && (0..20).all(|at| byte(a, at) == byte(b, at))
}
