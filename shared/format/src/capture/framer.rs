//! Turns records into frames. It only appends to a buffer; the caller does the I/O.

use super::{
    CaptureId, Frame, FrameHeader, Preamble, Record,
    frame::{LZ4, MAX_PAYLOAD, REQUIRED},
};

/// Numbers the frames of one capture.
#[derive(Debug)]
pub struct Framer {
    sequence: u32,
}

impl Framer {
    /// Begins a capture by appending its preamble to `out`.
    pub fn start(id: CaptureId, out: &mut Vec<u8>) -> Self {
        out.extend_from_slice(&Preamble::new(id).to_bytes());
        Self { sequence: 0 }
    }

    /// Appends a frame. The caller cuts `data` to at most [`MAX_DATA`](super::MAX_DATA).
    pub fn push<R: Record>(&mut self, record: &R, data: &[u8], out: &mut Vec<u8>) {
        push(self.next_sequence(), record, data, out);
    }

    /// Appends a frame of another stream, under this capture's numbering.
    pub fn push_frame(&mut self, frame: &Frame<'_>, out: &mut Vec<u8>) {
        let header = FrameHeader { sequence: self.next_sequence(), ..frame.header };
        out.extend_from_slice(&header.to_bytes());
        out.extend_from_slice(frame.payload);
    }

    fn next_sequence(&mut self) -> u32 {
        let sequence = self.sequence;
        self.sequence = sequence.wrapping_add(1);
        sequence
    }
}

/// Appends a control message, which takes no sequence number.
pub fn push_control<R: Record>(message: &R, data: &[u8], out: &mut Vec<u8>) {
    push(0, message, data, out);
}

fn push<R: Record>(sequence: u32, record: &R, data: &[u8], out: &mut Vec<u8>) {
    let record = postcard::to_allocvec(record).expect("records hold only sized, plain data");
    let flags = if R::REQUIRED { REQUIRED } else { 0 } | if R::COMPRESS { LZ4 } else { 0 };
    assemble((R::KIND, R::VERSION, flags), sequence, &record, data, out);
}

/// Appends one frame. It is not generic, so that the agent contains only one copy of it.
fn assemble(
    (kind, version, mut flags): (u16, u8, u8),
    sequence: u32,
    record: &[u8],
    data: &[u8],
    out: &mut Vec<u8>,
) {
    let start = out.len() + FrameHeader::LEN;
    out.resize(start, 0);
    out.extend_from_slice(record);
    let packed = (flags & LZ4 != 0).then(|| lz4_flex::block::compress_prepend_size(data));
    match packed.filter(|packed| packed.len() < data.len()) {
        Some(packed) => out.extend_from_slice(&packed),
        None => {
            flags &= !LZ4;
            out.extend_from_slice(data);
        }
    }
    let payload = &out[start..];
    debug_assert!(payload.len() <= MAX_PAYLOAD);
    let header = FrameHeader {
        kind,
        version,
        flags,
        sequence,
        payload_len: payload.len() as u32,
        record_len: record.len() as u32,
        payload_crc: crc32fast::hash(payload),
    };
    out[start - FrameHeader::LEN..start].copy_from_slice(&header.to_bytes());
}
