//! The CoreSight formatter's 16-byte frames, which interleave the bytes of several sources.

mod streams;

pub use streams::{Stream, Streams};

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
    statistics: FrameStatistics,
}

impl Deframer {
    /// A deframer at the start of a buffer.
    pub fn new(_framing: Framing) -> Self {
        Self { statistics: FrameStatistics::default() }
    }

    /// Reads the next bytes, which may end anywhere, and reports what they hold in buffer order.
    pub fn push(&mut self, _bytes: &[u8], _visit: impl FnMut(Deframed<'_>)) {}

    /// Like [`Self::push`], but faster: appends each source's bytes to its stream. A barrier or
    /// damage becomes a loss before the next byte of each source.
    pub fn split(&mut self, _bytes: &[u8], _streams: &mut Streams) {}

    /// Ends a buffer: drops a partial frame, which counts as damaged, and forgets the trace ID.
    pub fn finish(&mut self) {}

    /// What has been read so far.
    pub fn statistics(&self) -> FrameStatistics {
        self.statistics
    }
}

/// The offset, below 16, of the first whole frame in a dump of memory frames that may start anywhere.
/// `None` if the bytes look like frames at no offset.
pub fn frame_alignment(_bytes: &[u8]) -> Option<usize> {
    None
}
