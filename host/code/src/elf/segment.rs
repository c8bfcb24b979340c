//! Link-time addresses, and the loadable segments that relate them to file offsets.

use coretrail_decode::FileOffset;

/// A link-time address, which is the kind that symbol tables, DWARF and `objdump` use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ElfAddress(pub u64);

/// A loadable segment of an ELF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Where the segment begins in the file.
    pub offset: FileOffset,
    /// The link-time address of its first byte.
    pub address: ElfAddress,
    /// Its size in memory, which can exceed its size in the file.
    pub size: u64,
    /// Whether the segment holds code.
    pub executable: bool,
}

impl Segment {
    pub(super) fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        let inside = offset.0.checked_sub(self.offset.0).filter(|&inside| inside < self.size)?;
        self.address.0.checked_add(inside).map(ElfAddress)
    }

    pub(crate) fn offset_of(&self, address: ElfAddress) -> Option<FileOffset> {
        let inside = address.0.checked_sub(self.address.0).filter(|&inside| inside < self.size)?;
        self.offset.0.checked_add(inside).map(FileOffset)
    }
}
