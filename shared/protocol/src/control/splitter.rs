//! Cuts a byte stream into frames.

use coretrail_format::capture::{FormatError, Frame, FrameHeader, Record};

use super::Packed;

/// How much is read at a time.
const READ_SIZE: usize = 256 << 10;

/// Holds bytes until they make a whole frame. The caller does the I/O.
#[derive(Debug, Default)]
pub struct FrameSplitter {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How many of the bytes from `start` on came out of a [`Packed`] frame.
    unpacked: usize,
}

impl FrameSplitter {
    /// Returns the buffer to read into. Call [`filled`](Self::filled) afterwards.
    pub fn space(&mut self) -> &mut [u8] {
        if self.buffer.len() - self.end < READ_SIZE / 4 || self.start == self.end {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= std::mem::take(&mut self.start);
            if self.buffer.len() < self.end + READ_SIZE {
                self.buffer.resize(self.end + READ_SIZE, 0);
            }
        }
        &mut self.buffer[self.end..]
    }

    /// Notes that `len` bytes were read into [`space`](Self::space).
    pub fn filled(&mut self, len: usize) {
        self.end += len;
    }

    fn header(&self) -> Option<Result<FrameHeader, FormatError>> {
        self.buffer[self.start..self.end].first_chunk().map(FrameHeader::parse)
    }

    /// Takes what precedes the first frame, such as the greeting of a login shell.
    pub fn skip_noise(&mut self) -> &[u8] {
        let from = self.start;
        while let Some(Err(_)) = self.header() {
            self.start += 1;
        }
        &self.buffer[from..self.start]
    }

    /// The bytes that no frame has taken yet.
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Whether [`next_frame`](Self::next_frame) would give a frame or an error.
    pub fn is_ready(&self) -> bool {
        self.header().is_some_and(|header| {
            header
                .map_or(true, |header| FrameHeader::LEN + header.payload_len() <= self.rest().len())
        })
    }

    /// The next frame and its payload, once all of it is there. A [`Packed`] frame gives those in it.
    pub fn next_frame(&mut self) -> Result<Option<(Frame<'_>, &[u8])>, FormatError> {
        let header = self.header().transpose()?;
        let len = FrameHeader::LEN + header.map_or(0, |header| header.payload_len());
        if (1..len).contains(&self.unpacked) {
            return Err(FormatError::BadRecord(Packed::KIND));
        }
        let Some(header) = header else { return Ok(None) };
        let payload = self.start + FrameHeader::LEN..self.start + len;
        if payload.end > self.end {
            return Ok(None);
        }
        if header.kind == Packed::KIND {
            let frames = Frame::new(header, &self.buffer[payload.clone()])?.data()?;
            // Packing frames twice gains nothing, and would let a few bytes fill the memory.
            if self.unpacked > 0 || frames.is_empty() {
                return Err(FormatError::BadRecord(Packed::KIND));
            }
            self.unpacked = frames.len();
            self.buffer = [&frames, &self.buffer[payload.end..self.end]].concat();
            self.start = 0;
            self.end = self.buffer.len();
            return self.next_frame();
        }
        self.unpacked = self.unpacked.saturating_sub(len);
        self.start = payload.end;
        let payload = &self.buffer[payload];
        Ok(Some((Frame::new(header, payload)?, payload)))
    }
}

#[cfg(test)]
mod tests {
    use coretrail_format::capture::push_control;

    use super::*;
    use crate::control::Note;

    #[test]
    fn frames_survive_any_split_and_a_greeting() {
        let mut stream = b"Welcome to the lab\r\n".to_vec();
        let lens = [0, 1, 700_000, 5];
        for len in lens {
            push_control(&Note(len.to_string()), &vec![7; len], &mut stream);
        }
        let frames = stream[20..].to_vec();
        push_control(&Packed, &frames, &mut stream);
        stream.extend(frames);
        for step in [1, 27, 4096, 60_000] {
            let mut splitter = FrameSplitter::default();
            let mut seen = Vec::new();
            for piece in stream.chunks(step) {
                splitter.space()[..piece.len()].copy_from_slice(piece);
                splitter.filled(piece.len());
                if seen.is_empty() {
                    splitter.skip_noise();
                }
                while let Some((frame, _)) = splitter.next_frame().unwrap() {
                    seen.push(frame.stored_data().len());
                }
            }
            assert_eq!(seen, lens.repeat(3));
        }
    }

    #[test]
    fn frames_that_are_packed_twice_are_refused() {
        let mut stream = Vec::new();
        push_control(&Note("deep".into()), &[], &mut stream);
        for _ in 0..2 {
            push_control(&Packed, &std::mem::take(&mut stream), &mut stream);
        }
        let mut splitter = FrameSplitter::default();
        splitter.space()[..stream.len()].copy_from_slice(&stream);
        splitter.filled(stream.len());
        assert!(splitter.next_frame().is_err());
    }
}
