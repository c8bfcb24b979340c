//! A mapping as an MMAP or MMAP2 record gives it.

use coretrail_format::records::Map;

/// A mapping with its path. Its image is chosen later, once every build ID has been read.
#[derive(Default)]
pub(super) struct NamedMap {
    pub map: Map,
    pub path: String,
    pub build_id: Vec<u8>,
    pub protection: u32,
    /// The number of the file's inode, or 0 if the record does not give it.
    pub inode: u64,
    /// The generation of that inode, or 0 if the record does not give it.
    pub generation: u32,
}
