//! The code that was mapped.

use serde::{Deserialize, Serialize};

use crate::capture::Record;

/// A file, or a stretch of memory, that holds code. It precedes its data and the maps that name it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// A number that is unique in the capture.
    pub id: u32,
    /// The name that the kernel uses: a path, `[vdso]`, `[kernel.kallsyms]`, `[module]` or
    /// `//anon`.
    pub path: String,
    /// The build ID, which is empty if there is none. Images with one build ID share the data of
    /// the first, unless a [`DistinctImage`] says otherwise.
    pub build_id: Vec<u8>,
    /// The length of the file or of the memory.
    pub size: u64,
}

impl Record for Image {
    const KIND: u16 = 48;
}

/// Says that the next [`Image`] with this `id` differs from an earlier one that has its build ID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DistinctImage {
    pub id: u32,
}

impl Record for DistinctImage {
    const KIND: u16 = 56;
}

/// Bytes of an image, which follow the record. Parts that no report needs may be left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageData {
    pub image: u32,
    /// The number of this part, from 0. It lets a reader tell a part that was lost from one that
    /// was left out.
    pub part: u32,
    pub offset: u64,
    /// This is the last part. An image whose last part is missing is not used.
    pub last: bool,
}

impl Record for ImageData {
    const KIND: u16 = 49;
    const COMPRESS: bool = true;
}

/// The separate debug file of an [`Image`]. Its bytes follow in [`ImageData`] records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DebugFile {
    /// The number under which its data comes. No image has the same one.
    pub id: u32,
    /// The image that it describes.
    pub image: u32,
    pub size: u64,
}

impl Record for DebugFile {
    const KIND: u16 = 51;
}

/// Symbols that are in no file: whole lines of text, which follow the record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SymbolText {
    /// [`KERNEL_PID`](super::KERNEL_PID) for lines of `/proc/kallsyms`; otherwise the process
    /// whose `perf-PID.map` they come from.
    pub pid: u32,
}

/// Says that an image is an ELF file in which Android's runtime describes methods that it has compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JitSymbols {
    pub pid: u32,
    pub image: u32,
    /// When the runtime made the file.
    pub time: u64,
    /// When the process mapped the runtime.
    pub since: u64,
}

impl Record for JitSymbols {
    const KIND: u16 = 52;
}

impl Record for SymbolText {
    const KIND: u16 = 50;
    const COMPRESS: bool = true;
}
