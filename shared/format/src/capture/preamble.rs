//! The first 32 bytes of a capture.

use super::FormatError;

/// A random number that identifies one recording.
pub type CaptureId = [u8; 16];

/// The high bit and the line ending expose a transfer that altered bytes.
pub(super) const MAGIC: [u8; 8] = *b"\x89TRAIL\r\n";
const MAJOR: u16 = 1;
const MINOR: u16 = 2;

/// The start of a capture, which gives its format version and its ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preamble {
    pub major: u16,
    pub minor: u16,
    pub id: CaptureId,
}

impl Preamble {
    /// The length of the preamble in bytes.
    pub const LEN: usize = 32;

    /// The preamble of the format version that this build writes.
    pub fn new(id: CaptureId) -> Self {
        Self { major: MAJOR, minor: MINOR, id }
    }

    /// Returns the preamble as it is stored, with its checksum.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..8].copy_from_slice(&MAGIC);
        bytes[8..10].copy_from_slice(&self.major.to_le_bytes());
        bytes[10..12].copy_from_slice(&self.minor.to_le_bytes());
        bytes[12..28].copy_from_slice(&self.id);
        let crc = crc32fast::hash(&bytes[..28]);
        bytes[28..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    /// Parses and checks a preamble. It fails for a newer major version.
    pub fn parse(bytes: &[u8; Self::LEN]) -> Result<Self, FormatError> {
        if bytes[..8] != MAGIC {
            return Err(FormatError::NotACapture);
        }
        let preamble = Self {
            major: u16::from_le_bytes([bytes[8], bytes[9]]),
            minor: u16::from_le_bytes([bytes[10], bytes[11]]),
            id: std::array::from_fn(|i| bytes[12 + i]),
        };
        if preamble.to_bytes() != *bytes {
            Err(FormatError::BadChecksum)
        } else if preamble.major > MAJOR {
            Err(FormatError::NewerFormat(preamble.major))
        } else {
            Ok(preamble)
        }
    }
}
