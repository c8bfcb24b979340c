//! The CoreSight formatter, which interleaves trace sources in 16-byte frames.

const NULL_ID: u8 = 0;
const FRAME_SYNC: [u8; 4] = [0xFF, 0xFF, 0xFF, 0x7F];

/// Packs the bytes of any number of trace sources into frames.
#[derive(Clone, Debug, Default)]
pub struct Formatter {
    output: Vec<u8>,
    /// Bytes that await a frame, each with its source's ID.
    waiting: Vec<(u8, u8)>,
    current_id: Option<u8>,
    frames: usize,
    sync_period: usize,
}

impl Formatter {
    /// A reader that joins late learns the current ID within this many frames.
    const ID_PERIOD: usize = 8;

    /// A formatter that writes to memory, as an ETF or an ETR does.
    pub fn new() -> Self {
        Self::default()
    }

    /// A formatter that puts a sync word before every `period`th frame, as a trace port does.
    pub fn with_sync_words(period: usize) -> Self {
        Self { sync_period: period, ..Self::default() }
    }

    /// Adds bytes from the source `trace_id`.
    pub fn push(&mut self, trace_id: u8, bytes: &[u8]) {
        for &byte in bytes {
            self.waiting.push((trace_id, byte));
            if self.waiting.len() == 15 {
                self.frame();
            }
        }
    }

    /// Writes all waiting bytes, padding the last frame with the null ID.
    pub fn flush(&mut self) {
        while !self.waiting.is_empty() {
            self.frame();
        }
        self.current_id = None;
    }

    /// The finished frames. Take them out at any time.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn frame(&mut self) {
        if self.sync_period != 0 && self.frames.is_multiple_of(self.sync_period) {
            self.output.extend(FRAME_SYNC);
        }
        if self.frames.is_multiple_of(Self::ID_PERIOD) {
            self.current_id = None;
        }
        self.frames += 1;

        let at = |index: usize| self.waiting.get(index).copied().unwrap_or((NULL_ID, 0));
        let mut frame = [0; 16];
        let mut used = 0;
        for pair in 0..8 {
            let ((id, byte), (next_id, next_byte)) = (at(used), at(used + 1));
            // The last pair has no odd byte: the flags take its place.
            let last = pair == 7;
            let (even, flag, odd) = if self.current_id != Some(id) {
                self.current_id = Some(id);
                used += usize::from(!last);
                (id << 1 | 1, 0, byte)
            } else if next_id != id && !last {
                // An ID cannot stand in an odd byte, so it comes early, flagged as delayed.
                self.current_id = Some(next_id);
                used += 1;
                (next_id << 1 | 1, 1, byte)
            } else {
                used += if last { 1 } else { 2 };
                (byte & !1, byte & 1, next_byte)
            };
            frame[2 * pair] = even;
            frame[15] |= flag << pair;
            if !last {
                frame[2 * pair + 1] = odd;
            }
        }
        self.waiting.drain(..used.min(self.waiting.len()));
        self.output.extend(frame);
    }
}
