//! Unpacks the zstd stream of `perf record -z`. perf flushes its single zstd frame, but never ends
//! it.

use std::io::Read;

use coretrail_code::bytes::compression::{UnpackBudget, UnpackError, ZSTD_MAGIC as MAGIC};

/// The bytes that end a zstd frame: an empty last block, and room for a checksum.
const END: [u8; 7] = [1, 0, 0, 0, 0, 0, 0];

/// Returns as much as can be unpacked, and the error if that is not everything.
pub(super) fn unpack(packed: &[u8], budget: &mut UnpackBudget) -> (Vec<u8>, Option<UnpackError>) {
    let mut rest = packed;
    let mut unpacked = Vec::new();
    let mut frames = || {
        // simpleperf pads the end with zeros.
        while rest.iter().any(|&byte| byte != 0) {
            let (len, ended) = whole_blocks(rest).ok_or(UnpackError::Damaged)?;
            let frame;
            (frame, rest) = rest.split_at(len);
            budget.zstd_frame(frame.chain(if ended { &[][..] } else { &END }), &mut unpacked)?;
            if !ended && !rest.is_empty() {
                return Err(UnpackError::Damaged);
            }
        }
        Ok(())
    };
    let refusal = frames().err();
    (unpacked, refusal)
}

/// Returns the length of a zstd frame up to its last whole block, and whether that block ends the
/// frame.
fn whole_blocks(frame: &[u8]) -> Option<(usize, bool)> {
    let descriptor = *frame.strip_prefix(MAGIC)?.first()?;
    let single_segment = descriptor >> 5 & 1 == 1;
    let dictionary = [0, 1, 2, 4][usize::from(descriptor & 3)];
    let content_size = [usize::from(single_segment), 2, 4, 8][usize::from(descriptor >> 6)];
    let checksum = usize::from(descriptor & 4);
    let mut end = MAGIC.len() + 1 + usize::from(!single_segment) + dictionary + content_size;
    while let &[low, middle, high, ..] = frame.get(end..)? {
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let last = header & 1 == 1;
        let repeats_one_byte = header >> 1 & 3 == 1;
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
