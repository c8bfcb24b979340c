//! What can be wrong with a capture's bytes.

use std::fmt;

/// A fault in the bytes of a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormatError {
    /// The bytes do not start like a capture.
    NotACapture,
    /// The capture has this major version, which this build does not know.
    NewerFormat(u16),
    /// A frame header has a wrong sync word, checksum or length.
    BadHeader,
    /// The preamble or a frame's payload has a wrong checksum.
    BadChecksum,
    /// The checksum is right, but the record of this kind cannot be parsed.
    BadRecord(u16),
}

impl fmt::Display for FormatError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotACapture => f.write_str("it does not begin as a capture does"),
            Self::NewerFormat(major) => write!(f, "it is in the newer capture format {major}"),
            Self::BadHeader => f.write_str("a frame header is damaged"),
            Self::BadChecksum => f.write_str("a frame fails its checksum"),
            Self::BadRecord(kind) => write!(f, "a record of kind {kind} is malformed"),
        }
    }
}

impl std::error::Error for FormatError {}
