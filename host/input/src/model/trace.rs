//! Undecoded trace: buffers of chunks, and the trace units that wrote them.

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use coretrail_code::{bytes::Bytes, tasks::Mapping};
use coretrail_decode::{Config, Framing};
use coretrail_format::records::{TraceClock, TraceLoss, Triggered};

/// An index into [`Trace::sources`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceId(pub usize);

/// One trace unit in one buffer.
#[derive(Clone, Debug)]
pub struct TraceSource {
    /// One word, unique in the input.
    pub name: String,
    pub cpu: Option<u32>,
    pub sink: Option<String>,
    pub config: Config,
    /// Whether the unit was set to trace the kernel, where the input says.
    pub traces_kernel: Option<bool>,
    /// The code of a target that has no processes. With `None`, code is found through the tasks.
    pub memory: Option<Arc<[MemoryDump]>>,
}

/// Code at a fixed address. Where dumps overlap, the first wins.
#[derive(Clone, Debug)]
pub struct MemoryDump {
    pub mapping: Mapping,
    /// Whether code running in this context sees the dump.
    pub visible: fn(&coretrail_decode::Context) -> bool,
}

/// How a chunk's bytes divide among sources.
#[derive(Clone, Debug)]
pub enum ChunkLayout {
    Raw(SourceId),
    Framed {
        framing: Framing,
        /// The source of each trace ID.
        ids: Arc<[(u8, SourceId)]>,
    },
}

impl ChunkLayout {
    /// The source whose frames carry this trace ID.
    pub fn source(&self, id: u8) -> Option<SourceId> {
        match self {
            Self::Raw(source) => Some(*source),
            Self::Framed { ids, .. } => Some(ids.iter().find(|(known, _)| *known == id)?.1),
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = SourceId> {
        let (raw, ids) = match self {
            Self::Raw(source) => (Some(*source), &[][..]),
            Self::Framed { ids, .. } => (None, &ids[..]),
        };
        raw.into_iter().chain(ids.iter().map(|&(_, source)| source))
    }
}

/// Trace that is decoded from a fresh state: an AUX record, or one read of a sink.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub layout: ChunkLayout,
    /// Consecutive bytes, split wherever the file split them.
    pub parts: Vec<Bytes>,
    /// When the sink was emptied, on the clock of the side-band records.
    pub time: Option<u64>,
    /// The one thread that the chunk can hold, if that is known.
    pub tid: Option<u32>,
    /// Trace just before this chunk was lost.
    pub follows_loss: bool,
}

impl Chunk {
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.len() as u64).sum()
    }
}

/// The chunks of one sink (or of one per-thread or per-CPU ring), oldest first.
#[derive(Clone, Debug, Default)]
pub struct Buffer {
    pub name: String,
    pub chunks: Vec<Chunk>,
    /// Trace after the last chunk was lost.
    pub ends_in_loss: bool,
    /// The chunks that follow a loss which may have begun while the one before was copied out.
    pub early_losses: BTreeSet<usize>,
    /// Trace IDs of sources that are not decoded, such as an STM, with their names.
    pub other_sources: Vec<(u8, String)>,
}

impl Buffer {
    /// The times between which the trace of a chunk was produced.
    pub fn window(&self, chunk: usize) -> RangeInclusive<u64> {
        let end = self.chunks[chunk].time.unwrap_or(u64::MAX);
        let mut earlier = self.chunks[..chunk].iter().rev().take(4).filter_map(|chunk| chunk.time);
        // Damage can split one chunk into several of the same time.
        earlier.find(|&time| time < end).unwrap_or(0)..=end
    }

    /// The times between which trace may be missing, if there is a loss before or inside a chunk.
    pub fn loss_window(&self, chunk: usize) -> RangeInclusive<u64> {
        // One thread cannot run while it copies the sink out.
        let is_early = self.early_losses.contains(&chunk) && self.chunks[chunk].tid.is_none();
        let first = chunk.saturating_sub(is_early.into());
        *self.window(first).start()..=*self.window(chunk).end()
    }
}

/// Names a chunk of [`Trace::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChunkId {
    pub buffer: usize,
    pub index: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub sources: Vec<TraceSource>,
    pub buffers: Vec<Buffer>,
    pub losses: Vec<TraceLoss>,
    /// Converts timestamps to the clock of the side-band records.
    pub clock: Option<TraceClock>,
    /// What ended a snapshot.
    pub trigger: Option<Triggered>,
}

impl Trace {
    pub fn source(&self, id: SourceId) -> &TraceSource {
        &self.sources[id.0]
    }

    pub fn chunk(&self, id: ChunkId) -> &Chunk {
        &self.buffers[id.buffer].chunks[id.index]
    }

    /// All chunks, oldest first, so that those of one source are in order.
    pub fn chunks(&self) -> Vec<ChunkId> {
        let mut chunks = Vec::with_capacity(self.buffers.iter().map(|it| it.chunks.len()).sum());
        for (buffer, Buffer { chunks: list, .. }) in self.buffers.iter().enumerate() {
            let mut time = 0;
            for (index, chunk) in list.iter().enumerate() {
                time = time.max(chunk.time.unwrap_or(0));
                chunks.push((time, ChunkId { buffer, index }));
            }
        }
        chunks.sort_unstable();
        chunks.into_iter().map(|(_, id)| id).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.buffers.iter().flat_map(|buffer| &buffer.chunks).map(Chunk::bytes).sum()
    }
}
