//! Finds the frames in a dump that starts anywhere.

use super::{BARRIER, Deframer, FRAME, Framing, Streams};

/// This many bytes are enough to tell the offsets apart, and few enough to try every offset
/// quickly.
const SAMPLE: usize = 64 << 10;

/// The offset, below 16, of the first whole frame in a dump of memory frames that may start anywhere.
/// `None` if the bytes look like frames at no offset.
///
/// Frames carry no marker, so the result is a statistical estimate. It needs several hundred bytes
/// of trace.
pub fn frame_alignment(bytes: &[u8]) -> Option<usize> {
    // The part of a buffer that was never written says nothing.
    let unwritten = bytes.iter().take_while(|&&byte| byte == 0).count() / FRAME * FRAME;
    let sample = &bytes[unwritten.saturating_sub(FRAME)..];
    let sample = &sample[..sample.len().min(SAMPLE)];
    if let Some(barrier) = sample.windows(FRAME).position(|window| window == BARRIER) {
        return Some(barrier % FRAME);
    }
    let len = sample.len().checked_sub(FRAME - 1)? / FRAME * FRAME;
    let scores = (0..FRAME).filter_map(|at| Some((at, regularity(&sample[at..at + len])?)));
    scores.rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(offset, _)| offset)
}

/// How well each byte of a source predicts the next. A wrong offset mixes flag bytes into the data
/// and flips low bits, which lowers this in any protocol. `None` if these cannot be frames.
fn regularity(frames: &[u8]) -> Option<f64> {
    let mut streams = Streams::new();
    Deframer::new(Framing::Memory).split(frames, &mut streams);

    // Real frames hold few trace IDs. At an odd offset, or in raw trace, every second halfword
    // looks like an ID, and there are many different ones.
    let bytes: usize = streams.iter().map(|(_, stream)| stream.bytes().len()).sum();
    let is_id = |byte: &&u8| **byte & 1 == 1 && **byte > 1;
    let ids = frames.iter().step_by(2).filter(is_id).count();
    if bytes == 0 || ids * 5 > bytes {
        return None;
    }

    let mut pairs = vec![0_u32; 1 << 16];
    for (_, stream) in streams.iter() {
        for pair in stream.bytes().windows(2) {
            pairs[usize::from(pair[0]) << 8 | usize::from(pair[1])] += 1;
        }
    }
    let counts = pairs.iter().filter(|&&count| count > 0).map(|&count| f64::from(count));
    Some(counts.map(|count| count * count.ln()).sum())
}
