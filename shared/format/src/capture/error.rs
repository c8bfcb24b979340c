//! What can be wrong with a capture's bytes.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormatError {
    NotACapture,
    /// Written under a major version that this build does not know.
    NewerFormat(u16),
    BadHeader,
    BadChecksum,
    /// The checksum holds, but the frame of this kind does not parse.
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
