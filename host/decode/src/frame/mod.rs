//! The CoreSight formatter's 16-byte frames, which interleave the bytes of several sources.

mod alignment;
mod streams;

pub use alignment::frame_alignment;
pub use streams::{Stream, Streams};

const FRAME: usize = 16;
const SYNC_WORD: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];
const BARRIER: [u8; FRAME] = 0x7fff_ffff_7fff_ffff_7fff_ffff_7fff_ffff_u128.to_le_bytes();

/// The ID of padding.
const NULL_ID: u8 = 0;
/// IDs from here up are reserved.
const FIRST_RESERVED_ID: u8 = 0x70;
/// This is used as the ID until a frame has given one.
const UNKNOWN_ID: u8 = 0x7f;

/// A DSTREAM block, and the part of it that holds trace.
const DSTREAM_BLOCK: u64 = 512;
const DSTREAM_DATA: u64 = 504;

/// How frames were captured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Framing {
    /// Aligned frames from an ETB, ETF or ETR. A frame made of sync words is a barrier.
    #[default]
    Memory,
    /// Frames from a trace port, aligned by sync words and padded with half-word syncs.
    Port,
    /// Port frames as Arm's DSTREAM probe stores them, with 8 bytes of its own in every 512.
    Dstream,
}

/// One thing found in formatted trace. Offsets count the bytes given to the [`Deframer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deframed<'a> {
    /// Bytes of one source.
    Data {
        /// The offset of their frame.
        offset: u64,
        /// The source's trace ID, 0x01 to 0x6f.
        id: u8,
        /// The bytes.
        bytes: &'a [u8],
    },
    /// The driver marked a loss of trace, which affects every source.
    Barrier {
        /// The offset of the barrier.
        offset: u64,
    },
    /// A frame was cut short. Every source may have lost bytes.
    Damage {
        /// The offset of the frame.
        offset: u64,
    },
}

/// What a [`Deframer`] has read since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FrameStatistics {
    /// All bytes.
    pub bytes: u64,
    /// Whole frames, without barriers.
    pub frames: u64,
    /// Barriers.
    pub barriers: u64,
    /// Frames that were cut short.
    pub damaged_frames: u64,
    /// Data bytes that came before the first trace ID, or under a reserved one.
    pub unknown_id_bytes: u64,
    /// Bytes of port trace before the first sync word.
    pub unaligned_bytes: u64,
}

/// Splits formatted trace into the bytes of its sources.
#[derive(Clone, Debug)]
pub struct Deframer {
    framing: Framing,
    id: u8,
    /// The start of a frame whose end has not arrived.
    partial: [u8; FRAME],
    filled: usize,
    /// For a port: whether a sync word has come, and the last four bytes.
    aligned: bool,
    recent: [u8; 4],
    /// The offset at which this buffer began.
    start: u64,
    /// A bit for each trace ID whose stream must get a loss before its next byte.
    losses: u128,
    statistics: FrameStatistics,
}

impl Deframer {
    /// A deframer at the start of a buffer.
    pub fn new(framing: Framing) -> Self {
        Self {
            framing,
            id: UNKNOWN_ID,
            partial: [0; FRAME],
            filled: 0,
            aligned: false,
            recent: [0; 4],
            start: 0,
            losses: 0,
            statistics: FrameStatistics::default(),
        }
    }

    /// Reads the next bytes, which may end anywhere, and reports what they hold in buffer order.
    pub fn push(&mut self, bytes: &[u8], mut visit: impl FnMut(Deframed<'_>)) {
        if self.framing == Framing::Memory {
            self.push_memory(bytes, &mut visit);
        } else {
            bytes.iter().for_each(|&byte| self.push_port(byte, &mut visit));
        }
    }

    /// Like [`Self::push`], but faster: joins the bytes of consecutive frames for as long as the
    /// source stays the same. Their offset is that of the first of those frames.
    pub fn push_joined(&mut self, mut bytes: &[u8], mut visit: impl FnMut(Deframed<'_>)) {
        let mut joined = Joined { offset: 0, id: NULL_ID, bytes: Vec::with_capacity(bytes.len()) };
        while !bytes.is_empty() {
            let plain = self.framing == Framing::Memory && self.filled == 0;
            if plain && self.id == joined.id && !joined.bytes.is_empty() {
                bytes = self.take_plain_frames(bytes, &mut joined.bytes);
            }
            let next;
            (next, bytes) = bytes.split_at(bytes.len().min(FRAME - self.filled));
            self.push(next, |found| joined.add(found, &mut visit));
        }
        joined.flush(&mut visit);
    }

    /// Like [`Self::push`], but faster: appends each source's bytes to its stream. A barrier or
    /// damage becomes a loss before the next byte of each source.
    pub fn split(&mut self, mut bytes: &[u8], streams: &mut Streams) {
        while !bytes.is_empty() {
            let plain = self.framing == Framing::Memory && self.filled == 0;
            if plain && is_source(self.id) && self.losses >> self.id & 1 == 0 {
                bytes = self.take_plain_frames(bytes, &mut streams.of(self.id).bytes);
            }
            let next;
            (next, bytes) = bytes.split_at(bytes.len().min(FRAME - self.filled));
            let mut losses = self.losses;
            self.push(next, |found| match found {
                Deframed::Data { id, bytes, .. } => {
                    let stream = streams.of(id);
                    if losses >> id & 1 != 0 {
                        losses ^= 1 << id;
                        stream.losses.push(stream.bytes.len());
                    }
                    stream.bytes.extend_from_slice(bytes);
                }
                _ => losses = u128::MAX,
            });
            self.losses = losses;
        }
    }

    /// Ends a buffer: drops a partial frame, which counts as damaged, and forgets the trace ID.
    pub fn finish(&mut self) {
        let mut statistics = self.statistics;
        let in_sync_word = self.partial[..self.filled].iter().all(|&byte| byte == 0xff);
        statistics.damaged_frames += u64::from(!in_sync_word);
        *self = Self { statistics, start: statistics.bytes, ..Self::new(self.framing) };
    }

    /// What has been read so far.
    pub fn statistics(&self) -> FrameStatistics {
        self.statistics
    }

    /// Appends the data of the leading frames that stay with the current source, and returns the
    /// bytes after them.
    #[inline]
    fn take_plain_frames<'a>(&mut self, bytes: &'a [u8], data: &mut Vec<u8>) -> &'a [u8] {
        let frames = append_plain_frames(bytes, self.id, data);
        self.statistics.frames += frames as u64;
        self.statistics.bytes += (frames * FRAME) as u64;
        &bytes[frames * FRAME..]
    }

    fn push_memory(&mut self, mut bytes: &[u8], visit: &mut impl FnMut(Deframed<'_>)) {
        while !bytes.is_empty() {
            let len = bytes.len().min(FRAME - self.filled);
            self.partial[self.filled..][..len].copy_from_slice(&bytes[..len]);
            self.filled += len;
            self.statistics.bytes += len as u64;
            bytes = &bytes[len..];
            if self.filled == FRAME {
                self.unpack(visit);
            }
        }
    }

    fn push_port(&mut self, byte: u8, visit: &mut impl FnMut(Deframed<'_>)) {
        let offset = self.statistics.bytes;
        self.statistics.bytes += 1;
        if self.framing == Framing::Dstream && (offset - self.start) % DSTREAM_BLOCK >= DSTREAM_DATA
        {
            return;
        }
        self.recent = [self.recent[1], self.recent[2], self.recent[3], byte];
        if self.recent == SYNC_WORD {
            let before_last = SYNC_WORD.len() - 1;
            if !self.aligned {
                self.statistics.unaligned_bytes -= before_last as u64;
            } else if self.filled != before_last {
                self.statistics.damaged_frames += 1;
                self.id = UNKNOWN_ID;
                visit(Deframed::Damage { offset: offset.saturating_sub(self.filled as u64) });
            }
            self.aligned = true;
            self.filled = 0;
        } else if !self.aligned {
            self.statistics.unaligned_bytes += 1;
        } else if self.filled % 2 == 1 && self.recent[2..] == SYNC_WORD[2..] {
            self.filled -= 1;
        } else {
            self.partial[self.filled] = byte;
            self.filled += 1;
            if self.filled == FRAME {
                self.unpack(visit);
            }
        }
    }

    /// Reports the frame that has just been filled.
    fn unpack(&mut self, visit: &mut impl FnMut(Deframed<'_>)) {
        let frame = self.partial;
        let offset = self.statistics.bytes - FRAME as u64;
        self.filled = 0;
        if frame == BARRIER {
            self.statistics.barriers += 1;
            self.id = UNKNOWN_ID;
            return visit(Deframed::Barrier { offset });
        }
        self.statistics.frames += 1;

        // An even byte is an ID or data. Its flag in the last byte is that data's low bit, or says
        // that the ID takes effect only after the next byte.
        let mut data = restore_low_bits(frame);
        let mut start = 0;
        for at in (0..FRAME).step_by(2).filter(|&at| frame[at] & 1 != 0) {
            let delayed = at < 14 && frame[15] >> (at / 2) & 1 != 0;
            data[at] = data[at + 1];
            self.deliver(offset, &data[start..at + usize::from(delayed)], visit);
            self.id = frame[at] >> 1;
            start = at + 1 + usize::from(delayed);
        }
        self.deliver(offset, &data[start..FRAME - 1], visit);
    }

    fn deliver(&mut self, offset: u64, bytes: &[u8], visit: &mut impl FnMut(Deframed<'_>)) {
        if is_source(self.id) && !bytes.is_empty() {
            visit(Deframed::Data { offset, id: self.id, bytes });
        } else if self.id != NULL_ID {
            self.statistics.unknown_id_bytes += bytes.len() as u64;
        }
    }
}

/// Consecutive bytes of one source that [`Deframer::push_joined`] has not reported yet.
struct Joined {
    offset: u64,
    id: u8,
    bytes: Vec<u8>,
}

impl Joined {
    fn add(&mut self, found: Deframed<'_>, visit: &mut impl FnMut(Deframed<'_>)) {
        let Deframed::Data { offset, id, bytes } = found else {
            self.flush(visit);
            return visit(found);
        };
        if id != self.id || self.bytes.is_empty() {
            self.flush(visit);
            self.offset = offset;
            self.id = id;
        }
        self.bytes.extend_from_slice(bytes);
    }

    fn flush(&mut self, visit: &mut impl FnMut(Deframed<'_>)) {
        if !self.bytes.is_empty() {
            visit(Deframed::Data { offset: self.offset, id: self.id, bytes: &self.bytes });
            self.bytes.clear();
        }
    }
}

fn is_source(id: u8) -> bool {
    id != NULL_ID && id < FIRST_RESERVED_ID
}

/// Bit 0 of each even byte.
const LOW_BITS: u128 = 0x0001_0001_0001_0001_0001_0001_0001_0001;

#[inline]
fn restore_low_bits(frame: [u8; FRAME]) -> [u8; FRAME] {
    // For each value of a frame's last byte, the low bits that it gives to the even bytes.
    static SPREAD: [u128; 256] = {
        let mut table = [0; 256];
        let mut flags = 1;
        while flags < table.len() {
            table[flags] = table[flags / 2] << 16 | flags as u128 & 1;
            flags += 1;
        }
        table
    };
    (u128::from_le_bytes(frame) | SPREAD[usize::from(frame[15])]).to_le_bytes()
}

/// Appends the data of the leading frames that stay with the source `id`: they hold no ID, or repeat
/// that one once. Returns how many those are.
fn append_plain_frames(bytes: &[u8], id: u8, to: &mut Vec<u8>) -> usize {
    let frames = bytes.as_chunks::<FRAME>().0;
    // Frames are written whole, and overlap. In an array, that needs no check for room.
    const AT_ONCE: usize = 16;
    let mut gathered = [0; (AT_ONCE + 1) * FRAME];
    let mut count = 0;
    for group in frames.chunks(AT_ONCE) {
        let mut len = 0;
        let plain = group.iter().map_while(|&frame| plain_data(frame, id));
        let taken = plain.fold(0, |taken, (data, data_len)| {
            gathered[len % (AT_ONCE * FRAME)..][..FRAME].copy_from_slice(&data);
            len += data_len;
            taken + 1
        });
        to.extend_from_slice(&gathered[..len]);
        count += taken;
        if taken < group.len() {
            break;
        }
    }
    count
}

/// Returns the data of a frame that stays with the source `id`, and its length.
#[inline]
fn plain_data(frame: [u8; FRAME], id: u8) -> Option<([u8; FRAME], usize)> {
    let ids = u128::from_le_bytes(frame) & LOW_BITS;
    let data = restore_low_bits(frame);
    if ids == 0 {
        return Some((data, FRAME - 1));
    }
    let repeats = ids.is_power_of_two() && frame[ids.trailing_zeros() as usize / 8] >> 1 == id;
    let (data, before_id) = (u128::from_le_bytes(data), ids - 1);
    repeats.then(|| ((data & before_id | data >> 8 & !before_id).to_le_bytes(), FRAME - 2))
}
