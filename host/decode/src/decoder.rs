//! From one source's bytes to flow.

use crate::{Config, Graph, Memory, Sink, Stream};

/// What a [`Decoder`] has read since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// All bytes.
    pub bytes: u64,
    /// Whole packets.
    pub packets: u64,
    /// Sync points (A-sync packets).
    pub syncs: u64,
    /// Bytes passed over while waiting for a sync point.
    pub skipped_bytes: u64,
}

/// Decodes the trace of one source.
#[derive(Clone, Debug)]
pub struct Decoder {
    statistics: Statistics,
}

impl Decoder {
    /// A decoder that waits for the first sync point.
    pub fn new(_config: &Config) -> Self {
        Self { statistics: Statistics::default() }
    }

    /// Decodes the next bytes, which may end anywhere, and delivers all the flow that they commit.
    pub fn decode(&mut self, _: &[u8], _: &mut Graph, _: &mut impl Memory, _: &mut impl Sink) {}

    /// Decodes a deframed stream, calling [`Self::lose`] at each of its losses.
    pub fn decode_stream(
        &mut self,
        _: &Stream,
        _: &mut Graph,
        _: &mut impl Memory,
        _: &mut impl Sink,
    ) {
    }

    /// Notes that bytes were lost here: delivers a gap, and waits for a sync point.
    pub fn lose(&mut self, _: &mut Graph, _: &mut impl Memory, _: &mut impl Sink) {}

    /// Ends a chunk: delivers [`Event::End`](crate::Event::End), forgets all state, and waits for a
    /// sync point. Elements that were never committed are dropped. Offsets and statistics run on.
    pub fn finish(&mut self, _: &mut Graph, _: &mut impl Memory, _: &mut impl Sink) {}

    /// What has been read so far. `bytes` is also the offset of the next byte.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }
}
