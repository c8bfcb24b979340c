//! Decompression within limits, since a few bytes can stand for terabytes.

use std::{
    fmt,
    io::{ErrorKind, Read},
};

use coretrail_format::text::Size;
use ruzstd::decoding::StreamingDecoder;

pub const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";

/// Anything may unpack to this much.
const MIN_ALLOWANCE: u64 = 16 << 20;
/// Code, symbols and debug information shrink about tenfold.
const MAX_IMAGE_RATIO: u64 = 200;
/// Copied stacks, and the trace of a loop, shrink a few hundredfold.
const MAX_RECORDS_RATIO: u64 = 2000;
/// The window of zstd's level 22, and twice the dictionary of `xz -9`.
const MAX_WINDOW: u64 = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnpackError {
    Damaged,
    /// It unpacks to more than this.
    TooLarge(u64),
    NoMemory,
}

/// Completes a sentence about the compressed data.
impl fmt::Display for UnpackError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Damaged => f.write_str("cannot be unpacked"),
            Self::TooLarge(limit) => {
                write!(f, "unpacks to more than {}, the limit for its size", Size(limit))
            }
            Self::NoMemory => f.write_str("unpacks to more than there is memory for"),
        }
    }
}

/// How much some compressed bytes may unpack to, in all their streams together.
#[derive(Debug)]
pub struct UnpackBudget {
    limit: u64,
    used: u64,
}

impl UnpackBudget {
    pub fn of_records(packed: &[u8]) -> Self {
        Self::new(packed, MAX_RECORDS_RATIO)
    }

    fn new(packed: &[u8], ratio: u64) -> Self {
        Self { limit: (packed.len() as u64).saturating_mul(ratio).max(MIN_ALLOWANCE), used: 0 }
    }

    /// Appends what one zstd frame holds. What came before a fault stays in `out`.
    pub fn zstd_frame(&mut self, frame: impl Read, out: &mut Vec<u8>) -> Result<(), UnpackError> {
        let frame = StreamingDecoder::new_with_max_window_size(frame, MAX_WINDOW);
        self.read(frame.map_err(|_| UnpackError::Damaged)?, out)
    }

    fn read(&mut self, from: impl Read, out: &mut Vec<u8>) -> Result<(), UnpackError> {
        let (before, room) = (out.len(), self.limit.saturating_sub(self.used));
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

#[derive(Clone, Copy)]
pub enum Codec {
    Gzip,
    Xz,
    Zlib,
    Zstd,
}

impl Codec {
    /// By the magic number, which zlib lacks.
    pub fn of(packed: &[u8]) -> Option<Self> {
        let known = [(GZIP_MAGIC, Self::Gzip), (XZ_MAGIC, Self::Xz), (ZSTD_MAGIC, Self::Zstd)];
        known.into_iter().find(|(magic, _)| packed.starts_with(magic)).map(|(_, codec)| codec)
    }

    /// Unpacks an ELF file, or a section of one.
    pub fn unpack_image(self, mut packed: &[u8]) -> Result<Vec<u8>, UnpackError> {
        let (mut allowance, mut out) = (UnpackBudget::new(packed, MAX_IMAGE_RATIO), Vec::new());
        match self {
            Self::Gzip => allowance.read(flate2::bufread::GzDecoder::new(packed), &mut out)?,
            Self::Zlib => allowance.read(flate2::bufread::ZlibDecoder::new(packed), &mut out)?,
            Self::Xz => {
                let kib = (MAX_WINDOW >> 10) as u32;
                allowance
                    .read(lzma_rust2::XzReader::new_mem_limit(packed, false, kib), &mut out)?;
            }
            // A linker that compresses in parallel writes several frames.
            Self::Zstd => {
                while packed.starts_with(ZSTD_MAGIC) {
                    allowance.zstd_frame(&mut packed, &mut out)?;
                }
            }
        }
        out.shrink_to_fit();
        Ok(out)
    }
}
