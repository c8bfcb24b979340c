//! The capture container: a preamble, then checksummed frames. `docs/capture-format.md` specifies it.
//!
//! ```
//! use coretrail_format::capture::{Framer, CaptureItem, CaptureReader};
//! use coretrail_format::records::End;
//!
//! let mut bytes = Vec::new();
//! let mut framer = Framer::start([7; 16], &mut bytes);
//! framer.push(&End { time: 42 }, &[], &mut bytes);
//!
//! let Some(CaptureItem::Frame(frame)) = CaptureReader::new(&bytes)?.next() else { unreachable!() };
//! assert_eq!(frame.record::<End>()?.time, 42);
//! # Ok::<(), coretrail_format::capture::FormatError>(())
//! ```

mod error;
mod frame;
mod framer;
mod preamble;
mod reader;
#[cfg(test)]
mod tests;

/// The CRC-32 that frames use, for data that arrives in pieces.
pub use crc32fast::Hasher as Checksum;
pub use error::FormatError;
pub use frame::{Frame, FrameHeader, MAX_DATA, MAX_PAYLOAD, Record};
pub use framer::{Framer, push_control};
pub use preamble::{CaptureId, Preamble};
pub use reader::{CaptureItem, CaptureReader, is_capture};
