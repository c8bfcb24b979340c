//! Decompresses data within limits, because a few compressed bytes can expand to terabytes.

use std::{
    fmt,
    io::{ErrorKind, Read},
};

use coretrail_format::text::Size;
use ruzstd::decoding::StreamingDecoder;

/// The first bytes of every zstd frame.
pub const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";

/// Any input may unpack to this size, however small it is.
const MIN_BUDGET: u64 = 16 << 20;
/// An ELF file may unpack to this multiple of its size. Real ones shrink about tenfold.
const MAX_IMAGE_RATIO: u64 = 200;
/// Records may unpack to this multiple of their size. Copied stacks, and the trace of a loop,
/// really do shrink a few hundredfold.
const MAX_RECORDS_RATIO: u64 = 2000;
/// The largest window that is accepted. It is that of zstd's level 22, and twice the dictionary of
/// `xz -9`.
const MAX_WINDOW: u64 = 128 << 20;

/// Why compressed data could not be unpacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnpackError {
    /// The data is not a valid compressed stream.
    Damaged,
    /// The data unpacks to more than this many bytes, which is the limit for its size.
    TooLarge(u64),
    /// There was not enough memory for the unpacked data.
    NoMemory,
}

/// The text is the end of a sentence whose subject is the compressed data.
impl fmt::Display for UnpackError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Damaged => f.write_str("cannot be unpacked"),
            Self::TooLarge(limit) => {
                write!(f, "unpacks to more than {}, the limit for its size", Size(limit))
            }
            Self::NoMemory => f.write_str("does not fit in memory once unpacked"),
        }
    }
}

/// Limits the total size that the streams of one compressed input may unpack to.
#[derive(Debug)]
pub struct UnpackBudget {
    limit: u64,
    used: u64,
}

impl UnpackBudget {
    /// Returns the budget for the compressed records of a perf.data file.
    pub fn of_records(packed: &[u8]) -> Self {
        Self::new(packed, MAX_RECORDS_RATIO)
    }

    fn new(packed: &[u8], ratio: u64) -> Self {
        Self { limit: (packed.len() as u64).saturating_mul(ratio).max(MIN_BUDGET), used: 0 }
    }

    /// Unpacks one zstd frame, and appends it to `out`. After an error, `out` keeps the bytes that
    /// were unpacked before it.
    pub fn zstd_frame(&mut self, frame: impl Read, out: &mut Vec<u8>) -> Result<(), UnpackError> {
        let frame = StreamingDecoder::new_with_max_window_size(frame, MAX_WINDOW);
        self.read(frame.map_err(|_| UnpackError::Damaged)?, out)
    }

    fn read(&mut self, from: impl Read, out: &mut Vec<u8>) -> Result<(), UnpackError> {
        let before = out.len();
        let room = self.limit.saturating_sub(self.used);
        let read = from.take(room.saturating_add(1)).read_to_end(out);
        self.used += (out.len() - before) as u64;
        match read {
            _ if self.used > self.limit => Err(UnpackError::TooLarge(self.limit)),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(UnpackError::NoMemory),
            Err(_) => Err(UnpackError::Damaged),
            Ok(_) => Ok(()),
        }
    }
}

/// A compression format.
#[derive(Clone, Copy)]
pub(crate) enum Codec {
    Gzip,
    Xz,
    Zlib,
    Zstd,
}

impl Codec {
    /// Recognizes a format by its magic number. zlib has none, so it is never recognized.
    pub fn of(packed: &[u8]) -> Option<Self> {
        let known = [(GZIP_MAGIC, Self::Gzip), (XZ_MAGIC, Self::Xz), (ZSTD_MAGIC, Self::Zstd)];
        known.into_iter().find(|(magic, _)| packed.starts_with(magic)).map(|(_, codec)| codec)
    }

    /// Unpacks an ELF file, or a section of one.
    pub fn unpack_image(self, mut packed: &[u8]) -> Result<Vec<u8>, UnpackError> {
        let mut budget = UnpackBudget::new(packed, MAX_IMAGE_RATIO);
        let mut out = Vec::new();
        match self {
            Self::Gzip => budget.read(flate2::bufread::GzDecoder::new(packed), &mut out)?,
            Self::Zlib => budget.read(flate2::bufread::ZlibDecoder::new(packed), &mut out)?,
            Self::Xz => {
                let kib = (MAX_WINDOW >> 10) as u32;
                budget.read(lzma_rust2::XzReader::new_mem_limit(packed, false, kib), &mut out)?;
            }
            // A linker that compresses in parallel writes several zstd frames.
            Self::Zstd => {
                while packed.starts_with(ZSTD_MAGIC) {
                    budget.zstd_frame(&mut packed, &mut out)?;
                }
            }
        }
        out.shrink_to_fit();
        Ok(out)
    }
}
