//! What the recorder needs from either way of running the trace units.

use std::{io, os::fd::RawFd};

use coretrail_format::records::{TraceClock, TraceId};

use super::SinkAssignment;

/// The size of a frame of the formatter, which mixes the trace of several units.
pub const FRAME_BYTES: usize = 16;

/// The trace that came out of a sink when it was emptied.
pub struct SinkChunk {
    /// The CPU whose event stopped last. A shared sink holds other CPUs' trace too.
    pub cpu: u32,
    pub time: u64,
    pub len: u64,
    /// `PERF_AUX_FLAG_*`.
    pub flags: u64,
    /// The number of bytes before this chunk that no record announced.
    pub skipped: u64,
    /// The ring had no room left when this arrived.
    pub ring_was_full: bool,
    pub(super) storage: ChunkStorage,
}

pub(super) enum ChunkStorage {
    Ring(u64),
    Memory(Vec<u8>),
}

/// What has come from the driver since it was last asked.
#[derive(Default)]
pub struct DriverOutput {
    /// The chunks, oldest first.
    pub chunks: Vec<SinkChunk>,
    pub ids: Vec<TraceId>,
    /// Each CPU whose event was about to start, with the time.
    pub starts: Vec<(u32, u64)>,
}

/// A way to run the trace units: through the `cs_etm` PMU, or through sysfs.
pub trait TraceDriver {
    /// Returns descriptors that become readable when chunks are waiting.
    fn fds(&self) -> Vec<RawFd>;
    fn switch(&mut self, cpu: u32, on: bool) -> io::Result<()>;
    /// Whether [`flush_in_place`](Self::flush_in_place) does anything.
    fn can_flush_in_place(&self) -> bool {
        false
    }
    /// Stops and starts the events that are running on `cpu`, within one interrupt.
    fn flush_in_place(&self, _cpu: u32) -> io::Result<()> {
        Ok(())
    }
    /// How many bytes have gone through a CPU's ring since it was mapped.
    fn position(&self, _cpu: u32) -> u64 {
        0
    }
    /// Gives a CPU that is switched off a new ring. If this fails, the CPU has no events any more.
    fn renew(&mut self, _cpu: u32) -> io::Result<()> {
        Ok(())
    }
    /// Moves the sink's content into a chunk. All CPUs of `assignment` must be switched off.
    fn empty(&mut self, assignment: &SinkAssignment) -> io::Result<()>;
    fn collect(&mut self) -> DriverOutput;
    /// Appends `len` bytes of `chunk`, from `offset`.
    fn copy(&self, chunk: &SinkChunk, offset: u64, len: usize, out: &mut Vec<u8>);
    /// Frees the space of `chunk`, and of those before it.
    fn release(&mut self, chunk: &SinkChunk);
    /// The free and the total bytes of a CPU's ring, if it has one.
    fn room(&self, cpu: u32) -> Option<(u64, u64)>;
    /// Cuts `chunk` down to what a snapshot still holds of it. A ring that the kernel does not
    /// overwrite holds only its newer half, and the rest is released.
    fn trim(&mut self, chunk: &mut SinkChunk);
    fn clock(&self) -> Option<TraceClock>;
    /// Closes the events, if it has any. No chunk may be used afterwards.
    fn close(&mut self) {}
}
