//! Reads every intact frame of a capture, wherever the capture was cut or damaged.

use std::ops::Range;

use super::{FormatError, Frame, FrameHeader, Preamble, frame::SYNC, preamble::MAGIC};

/// Whether `bytes` begin as a capture, allowing for a cut or damaged preamble.
pub fn is_capture(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC) || header_at(bytes, Preamble::LEN).is_some()
}

fn header_at(bytes: &[u8], at: usize) -> Option<FrameHeader> {
    FrameHeader::parse(bytes.get(at..)?.first_chunk()?).ok()
}

/// What a [`CaptureReader`] finds next.
#[derive(Clone, Debug)]
pub enum CaptureItem<'a> {
    /// An intact frame.
    Frame(Frame<'a>),
    /// These bytes do not hold an intact frame.
    Damage(Range<usize>),
    /// The sequence numbers skip this many frames, though no bytes are damaged.
    Missing(u32),
    /// The bytes end inside a frame.
    Cut(Range<usize>),
}

/// An iterator over the [`CaptureItem`]s of a capture held in memory.
#[derive(Clone, Debug)]
pub struct CaptureReader<'a> {
    bytes: &'a [u8],
    at: usize,
    preamble: Option<Preamble>,
    /// The next sequence number, unless damage hid it.
    expected: Option<u32>,
}

impl<'a> CaptureReader<'a> {
    /// Starts to read `bytes`. It fails if they are not a capture, or one of a newer major version.
    pub fn new(bytes: &'a [u8]) -> Result<Self, FormatError> {
        if !is_capture(bytes) {
            return Err(FormatError::NotACapture);
        }
        let preamble = match bytes.first_chunk().map(Preamble::parse) {
            Some(Err(newer @ FormatError::NewerFormat(_))) => return Err(newer),
            other => other.and_then(Result::ok),
        };
        let at = if preamble.is_some() { Preamble::LEN } else { 0 };
        Ok(Self { bytes, at, preamble, expected: Some(0) })
    }

    /// Returns the preamble, or `None` if it is damaged. The first item then reports the damage.
    pub fn preamble(&self) -> Option<Preamble> {
        self.preamble
    }

    /// Where the next item starts, which is also where the last one ended.
    pub fn offset(&self) -> usize {
        self.at
    }

    fn skip_to(&mut self, end: usize) -> Range<usize> {
        self.expected = None;
        std::mem::replace(&mut self.at, end)..end
    }

    fn next_header(&self) -> Option<usize> {
        (self.at + 1..self.bytes.len())
            .find(|&at| self.bytes[at] == SYNC[0] && header_at(self.bytes, at).is_some())
    }
}

impl<'a> Iterator for CaptureReader<'a> {
    type Item = CaptureItem<'a>;

    fn next(&mut self) -> Option<CaptureItem<'a>> {
        let len = self.bytes.len();
        if self.at == len {
            return None;
        }
        let Some(header) = header_at(self.bytes, self.at) else {
            return Some(match self.next_header() {
                Some(next) => CaptureItem::Damage(self.skip_to(next)),
                None if len < Preamble::LEN || len - self.at < FrameHeader::LEN => {
                    CaptureItem::Cut(self.skip_to(len))
                }
                None => CaptureItem::Damage(self.skip_to(len)),
            });
        };
        if let Some(expected) = self.expected.take().filter(|&e| e != header.sequence) {
            return Some(CaptureItem::Missing(header.sequence.wrapping_sub(expected)));
        }
        let start = self.at + FrameHeader::LEN;
        let end = start + header.payload_len();
        let Some(payload) = self.bytes.get(start..end) else {
            return Some(CaptureItem::Cut(self.skip_to(len)));
        };
        Some(match Frame::new(header, payload) {
            Ok(frame) => {
                self.at = end;
                self.expected = Some(header.sequence.wrapping_add(1));
                CaptureItem::Frame(frame)
            }
            Err(_) => CaptureItem::Damage(self.skip_to(end)),
        })
    }
}
