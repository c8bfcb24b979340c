//! One frame: a fixed header, a postcard record, then raw data.

use std::borrow::Cow;

use serde::{Serialize, de::DeserializeOwned};

use super::FormatError;

/// The longest payload that a reader accepts.
pub const MAX_PAYLOAD: usize = 16 << 20;
/// The most raw data that a writer puts in a frame. It limits how much one damaged byte can
/// destroy.
pub const MAX_DATA: usize = 256 << 10;

pub(super) const SYNC: [u8; 4] = *b"\xc7FRM";
pub(super) const REQUIRED: u8 = 1;
pub(super) const LZ4: u8 = 2;
/// LZ4 cannot expand data further than this.
const LZ4_MAX_RATIO: usize = 255;

/// A struct that travels in a frame.
///
/// A released record may only gain fields at its end, with a new `VERSION` and a `parse` that
/// still reads the old ones. Nested types are frozen.
pub trait Record: Serialize + DeserializeOwned {
    /// The number that identifies the record, which is never reused. Kinds from 0x8000 up are
    /// control messages, which are not written to captures.
    const KIND: u16;
    /// The version of the record's layout that this build writes.
    const VERSION: u8 = 1;
    /// Whether a reader that does not know the kind would give a wrong result by skipping it.
    const REQUIRED: bool = false;
    /// Whether the data after the record is worth compressing. Readers refuse compressed data for
    /// any other record.
    const COMPRESS: bool = false;

    /// Reads the record as written at `version`, ignoring fields that later versions appended.
    fn parse(_version: u8, bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

/// The fixed part at the start of each frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameHeader {
    /// The [`Record::KIND`] of the record in the frame.
    pub kind: u16,
    /// The [`Record::VERSION`] with which the record was written.
    pub version: u8,
    pub(super) flags: u8,
    /// The position of the frame in its capture, from 0.
    pub sequence: u32,
    pub(super) payload_len: u32,
    pub(super) record_len: u32,
    pub(super) payload_crc: u32,
}

impl FrameHeader {
    /// The length of a header in bytes.
    pub const LEN: usize = 28;

    /// Parses and checks a header. It refuses lengths beyond the limit, so they are safe to
    /// allocate.
    pub fn parse(bytes: &[u8; Self::LEN]) -> Result<Self, FormatError> {
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let header = Self {
            kind: u16::from_le_bytes([bytes[4], bytes[5]]),
            version: bytes[6],
            flags: bytes[7],
            sequence: word(8),
            payload_len: word(12),
            record_len: word(16),
            payload_crc: word(20),
        };
        let sound = bytes[..4] == SYNC
            && word(24) == crc32fast::hash(&bytes[..24])
            && header.payload_len() <= MAX_PAYLOAD
            && header.record_len <= header.payload_len;
        if sound { Ok(header) } else { Err(FormatError::BadHeader) }
    }

    pub(super) fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..4].copy_from_slice(&SYNC);
        bytes[4..6].copy_from_slice(&self.kind.to_le_bytes());
        bytes[6..8].copy_from_slice(&[self.version, self.flags]);
        let words = [self.sequence, self.payload_len, self.record_len, self.payload_crc];
        for (slot, word) in bytes[8..24].chunks_exact_mut(4).zip(words) {
            slot.copy_from_slice(&word.to_le_bytes());
        }
        let crc = crc32fast::hash(&bytes[..24]);
        bytes[24..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    /// How many bytes follow the header.
    pub fn payload_len(&self) -> usize {
        self.payload_len as usize
    }

    /// Whether a reader must refuse the capture if it does not know this kind of record.
    pub fn is_required(&self) -> bool {
        self.flags & REQUIRED != 0
    }

    /// Whether the data after the record is an LZ4 block.
    pub fn is_compressed(&self) -> bool {
        self.flags & LZ4 != 0
    }

    /// Whether the frame is a message between host and agent, rather than a part of a capture.
    pub fn is_control(&self) -> bool {
        self.kind >= 0x8000
    }
}

/// A frame whose checksums are right.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub header: FrameHeader,
    pub(super) payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Checks `payload` against the length and the checksum in `header`.
    pub fn new(header: FrameHeader, payload: &'a [u8]) -> Result<Self, FormatError> {
        if payload.len() == header.payload_len() && crc32fast::hash(payload) == header.payload_crc {
            Ok(Self { header, payload })
        } else {
            Err(FormatError::BadChecksum)
        }
    }

    /// Whether the frame holds a record of type `R`.
    pub fn is<R: Record>(&self) -> bool {
        self.header.kind == R::KIND
    }

    /// Parses the record, which must be of type `R`.
    pub fn record<R: Record>(&self) -> Result<R, FormatError> {
        let bytes = &self.payload[..self.header.record_len as usize];
        let fits = self.is::<R>() && (R::COMPRESS || !self.header.is_compressed());
        let record = fits.then(|| R::parse(self.header.version, bytes));
        record.flatten().ok_or(FormatError::BadRecord(self.header.kind))
    }

    /// Everything after the header.
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// The bytes after the record, as stored. They end the frame.
    pub fn stored_data(&self) -> &'a [u8] {
        &self.payload[self.header.record_len as usize..]
    }

    /// Returns the length that the frame claims for its [data](Self::data).
    pub fn data_len(&self) -> usize {
        match self.stored_data().first_chunk() {
            Some(&len) if self.header.is_compressed() => u32::from_le_bytes(len) as usize,
            _ => self.stored_data().len(),
        }
    }

    /// Returns the bytes after the record, which are borrowed unless they had to be decompressed.
    pub fn data(&self) -> Result<Cow<'a, [u8]>, FormatError> {
        if !self.header.is_compressed() {
            return Ok(self.stored_data().into());
        }
        let inflate = || {
            let len = self.data_len();
            let is_possible =
                len <= MAX_PAYLOAD.min(self.compressed_block()?.len() * LZ4_MAX_RATIO);
            let mut data = is_possible.then(|| vec![0; len])?;
            self.write_data(&mut data).map(|()| data)
        };
        inflate().map(Cow::Owned).ok_or(FormatError::BadRecord(self.header.kind))
    }

    /// Writes the [data](Self::data) to the start of `out`. Returns `None` if it is malformed, or
    /// does not fit.
    pub fn write_data(&self, out: &mut [u8]) -> Option<()> {
        let out = out.get_mut(..self.data_len())?;
        if !self.header.is_compressed() {
            out.copy_from_slice(self.stored_data());
            return Some(());
        }
        let written = lz4_flex::block::decompress_into(self.compressed_block()?, out).ok()?;
        (written == out.len()).then_some(())
    }

    /// Returns what follows the length in compressed data.
    fn compressed_block(&self) -> Option<&'a [u8]> {
        self.stored_data().get(size_of::<u32>()..)
    }
}
