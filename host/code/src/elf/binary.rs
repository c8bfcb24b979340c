//! An ELF file on the host, and what its headers say.

use std::{fmt::Display, path::PathBuf, sync::OnceLock};

use coretrail_decode::FileOffset;
use object::{
    Architecture, CompressionFormat, Object, ObjectKind, ObjectSection, ObjectSegment,
    SectionFlags, SegmentFlags, elf,
};

use super::{ElfAddress, Segment};
use crate::bytes::{Bytes, compression::Codec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElfMachine {
    Aarch64,
    Arm,
    X86_64,
    X86,
    Other,
}

impl ElfMachine {
    /// From the name that `uname -m` gives.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "aarch64" | "arm64" => Some(Self::Aarch64),
            "x86_64" => Some(Self::X86_64),
            "i386" | "i686" => Some(Self::X86),
            _ => name.starts_with("arm").then_some(Self::Arm),
        }
    }

    /// The same for the 32-bit and the 64-bit form, since one device can run both.
    pub fn family(self) -> &'static str {
        match self {
            Self::Aarch64 | Self::Arm => "Arm",
            Self::X86_64 | Self::X86 => "x86",
            Self::Other => "another architecture",
        }
    }
}

pub struct Binary {
    pub bytes: Bytes,
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub machine: ElfMachine,
    pub entry: Option<ElfAddress>,
    /// With this file's own offsets.
    pub segments: Vec<Segment>,
    /// False for a file of debug information alone.
    pub has_code: bool,
    /// Not yet linked, as a kernel module is.
    pub relocatable: bool,
    /// The first part that had to be left unread, and why.
    unread: OnceLock<String>,
}

impl Binary {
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
            unread: OnceLock::new(),
        })
    }

    pub fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    /// The section of that name in `file`, which is this one's [`elf`](Self::elf), and its bytes.
    pub fn section<'d, 'f>(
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

    pub fn unpack(&self, section: &str, codec: Codec, packed: &[u8]) -> Option<Bytes> {
        let unpacked = codec.unpack_image(packed);
        unpacked.inspect_err(|why| self.leave_unread(section, why)).ok().map(Bytes::from)
    }

    /// Notes, for a finding, that a part of the file is of no use.
    pub fn leave_unread(&self, part: &str, why: impl Display) {
        self.unread.get_or_init(|| format!("{part} of {} {why}", self.path.display()));
    }

    pub(crate) fn unread(&self) -> Option<String> {
        self.unread.get().cloned()
    }

    /// The name and the checksum of the debug file.
    pub(crate) fn debug_link(&self) -> Option<(String, u32)> {
        let (name, crc) = self.elf()?.gnu_debuglink().ok()??;
        Some((String::from_utf8(name.to_vec()).ok().filter(|name| !name.is_empty())?, crc))
    }
}

pub(crate) fn is_executable(section: &object::Section<'_, '_>) -> bool {
    let wanted = u64::from(elf::SHF_ALLOC | elf::SHF_EXECINSTR);
    matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & wanted == wanted)
}

/// perf and simpleperf cut or pad a build ID to 20 bytes.
pub fn same_build_id(a: &[u8], b: &[u8]) -> bool {
    let byte = |id: &[u8], at: usize| id.get(at).copied().unwrap_or(0);
    !a.is_empty() && !b.is_empty() && (0..20).all(|at| byte(a, at) == byte(b, at))
}
