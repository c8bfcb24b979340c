//! The zstd stream of `perf record -z`. perf flushes its one frame, but never ends it.

use std::io::Read;

use ruzstd::decoding::StreamingDecoder;

pub(super) const MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

/// An empty last block, and room for a checksum.
const END: [u8; 7] = [1, 0, 0, 0, 0, 0, 0];
/// Copied stacks shrink a hundredfold. A stream that grows much more than that is no recording.
const MAX_RATIO: u64 = 2000;
/// Level 22's.
const MAX_WINDOW_LOG: u8 = 27;

/// All that can be unpacked, and whether that is all there was.
pub(super) fn unpack(mut packed: &[u8]) -> (Vec<u8>, bool) {
    let limit = (packed.len() as u64).saturating_mul(MAX_RATIO).max(1 << 24);
    let mut unpacked = Vec::new();
    // simpleperf pads the end with zeros.
    while packed.iter().any(|&byte| byte != 0) {
        let Some((len, ended)) = whole_blocks(packed) else { return (unpacked, false) };
        let (frame, rest) = packed.split_at(len);
        let room = limit - unpacked.len() as u64;
        let read = StreamingDecoder::new(frame.chain(if ended { &[][..] } else { &END }))
            .ok()
            .and_then(|frame| frame.take(room).read_to_end(&mut unpacked).ok());
        if read.is_none_or(|read| read as u64 == room) || !ended && !rest.is_empty() {
            return (unpacked, false);
        }
        packed = rest;
    }
    (unpacked, true)
}

/// The length of a frame up to its last whole block, and whether that block ends it.
fn whole_blocks(frame: &[u8]) -> Option<(usize, bool)> {
    let &[descriptor, window, ..] = frame.strip_prefix(MAGIC)? else { return None };
    let single_segment = descriptor >> 5 & 1 == 1;
    if !single_segment && 10 + (window >> 3) > MAX_WINDOW_LOG {
        return None;
    }
    let dictionary = [0, 1, 2, 4][usize::from(descriptor & 3)];
    let content_size = [usize::from(single_segment), 2, 4, 8][usize::from(descriptor >> 6)];
    let checksum = usize::from(descriptor & 4);
    let mut end = MAGIC.len() + 1 + usize::from(!single_segment) + dictionary + content_size;
    while let &[low, middle, high, ..] = frame.get(end..)? {
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (last, repeats_one_byte) = (header & 1 == 1, header >> 1 & 3 == 1);
        let next = end
            + 3
            + if repeats_one_byte { 1 } else { header >> 3 }
            + if last { checksum } else { 0 };
        if next > frame.len() {
            break;
        } else if last {
            return Some((next, true));
        }
        end = next;
    }
    Some((end, false))
}
