//! Undecoded trace: buffers of chunks, and the trace units that wrote them.

use std::{
    collections::BTreeSet,
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
};

use coretrail_code::{bytes::Bytes, tasks::Mapping};
use coretrail_decode::{Config, Framing};
use coretrail_format::records::{
    MapCall, TraceClock, TraceLoss, TraceRequest, TriggerTiming, Triggered,
};

/// An index into [`Trace::sources`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceId(pub usize);

/// A trace unit that wrote into one buffer.
#[derive(Clone, Debug)]
pub struct TraceSource {
    /// A name without spaces that is unique in the input.
    pub name: String,
    /// The CPU that the unit traced, if it is known.
    pub cpu: Option<u32>,
    /// The name of the sink that received the trace, if it is known.
    pub sink: Option<String>,
    /// The unit's configuration, which the decoder needs.
    pub config: Config,
    /// Whether the unit was set to trace the kernel, if the input says.
    pub traces_kernel: Option<bool>,
    /// The code of a target that has no processes. If this is `None`, code is found through the
    /// mappings of the input's tasks.
    pub memory: Option<Arc<[MemoryDump]>>,
}

/// Code at a fixed address. Where dumps overlap, the first one is used.
#[derive(Clone, Debug)]
pub struct MemoryDump {
    /// The addresses of the code, and the image that holds it.
    pub mapping: Mapping,
    /// Returns whether code that runs in the given context can see this dump.
    pub visible: fn(&coretrail_decode::Context) -> bool,
}

/// How a chunk's bytes are divided among trace sources.
#[derive(Clone, Debug)]
pub enum ChunkLayout {
    /// All bytes come from this one source, without formatter frames.
    Raw(SourceId),
    /// The bytes are CoreSight formatter frames, which interleave several sources.
    Framed {
        /// How the formatter frames are stored.
        framing: Framing,
        /// The source of each trace ID.
        ids: Arc<[(u8, SourceId)]>,
    },
}

impl ChunkLayout {
    /// Returns the source whose bytes carry this trace ID.
    pub fn source(&self, id: u8) -> Option<SourceId> {
        match self {
            Self::Raw(source) => Some(*source),
            Self::Framed { ids, .. } => Some(ids.iter().find(|(known, _)| *known == id)?.1),
        }
    }

    /// Lists the sources that the chunk can hold trace from.
    pub fn sources(&self) -> impl Iterator<Item = SourceId> {
        let (raw, ids) = match self {
            Self::Raw(source) => (Some(*source), &[][..]),
            Self::Framed { ids, .. } => (None, &ids[..]),
        };
        raw.into_iter().chain(ids.iter().map(|&(_, source)| source))
    }
}

/// A piece of trace whose decoding starts from a fresh state. It comes from one AUX record, or from
/// one read of a sink.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// Which sources the bytes belong to.
    pub layout: ChunkLayout,
    /// The bytes in order. They are split wherever the file splits them.
    pub parts: Vec<Bytes>,
    /// When the sink was emptied, on the clock of the side-band records.
    pub time: Option<u64>,
    /// The only thread that the chunk can hold trace of, if that is known.
    pub tid: Option<u32>,
    /// Whether trace was lost just before this chunk.
    pub follows_loss: bool,
}

impl Chunk {
    /// Returns the size of the chunk in bytes.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.len() as u64).sum()
    }
}

/// The trace of one sink, or of one per-thread or per-CPU AUX ring.
#[derive(Clone, Debug, Default)]
pub struct Buffer {
    /// The name by which reports refer to the buffer.
    pub name: String,
    /// The chunks, oldest first.
    pub chunks: Vec<Chunk>,
    /// Whether trace was lost after the last chunk.
    pub ends_in_loss: bool,
    /// The indices of chunks that follow a loss which may have begun early, while the previous
    /// chunk was still being copied out of the sink.
    pub early_losses: BTreeSet<usize>,
    /// The trace IDs and names of sources that are not decoded, such as an STM.
    pub other_sources: Vec<(u8, String)>,
}

impl Buffer {
    /// Returns the times between which the trace of a chunk was produced.
    pub fn window(&self, chunk: usize) -> RangeInclusive<u64> {
        let end = self.chunks[chunk].time.unwrap_or(u64::MAX);
        let mut earlier = self.chunks[..chunk].iter().rev().take(4).filter_map(|chunk| chunk.time);
        // Damage can split one chunk into several of the same time.
        earlier.find(|&time| time < end).unwrap_or(0)..=end
    }

    /// Returns the times between which trace may be missing, if there is a loss before or inside a
    /// chunk.
    pub fn loss_window(&self, chunk: usize) -> RangeInclusive<u64> {
        // When only one thread is traced, it does not run while the sink is copied out. Its losses
        // therefore never begin early.
        let is_early = self.early_losses.contains(&chunk) && self.chunks[chunk].tid.is_none();
        let first = chunk.saturating_sub(is_early.into());
        *self.window(first).start()..=*self.window(chunk).end()
    }
}

/// Identifies a chunk within a [`Trace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChunkId {
    /// The index into [`Trace::buffers`].
    pub buffer: usize,
    /// The index into that buffer's [`chunks`](Buffer::chunks).
    pub index: usize,
}

/// A conversion of the trace's timestamps to nanoseconds, and how far it can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeBase {
    /// Converts timestamps to the clock of the side-band records.
    pub clock: TraceClock,
    /// Whether the rate was fitted to the side-band, because neither the kernel nor the user gave it.
    pub is_estimated: bool,
    /// The largest relative error of an estimated rate, if the records bound it on both sides.
    pub error: Option<f64>,
}

/// All the undecoded trace of an input.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// The trace units, in the order of their [`SourceId`]s.
    pub sources: Vec<TraceSource>,
    /// The buffers that the trace was collected in.
    pub buffers: Vec<Buffer>,
    /// The losses of trace that the recorder reported.
    pub losses: Vec<TraceLoss>,
    /// Converts trace timestamps to the clock of the side-band records, if the kernel said how.
    pub clock: Option<TraceClock>,
    /// The ticks per second of the trace clock, if the user gave them.
    pub tick_rate: Option<f64>,
    /// The best conversion that can be had. Fitting one needs a decoder, so the analysis fills this.
    pub time_base: OnceLock<Option<TimeBase>>,
    /// The trigger that ended a recording in snapshot mode.
    pub trigger: Option<Triggered>,
    /// What the trigger measured, if it timed calls.
    pub trigger_timing: Option<TriggerTiming>,
    /// The time from which the trace also holds processes that are not a part of the target.
    pub widened: Option<u64>,
    /// The calls of `mmap` that were recorded, sorted by CPU and then by time.
    pub map_calls: Vec<MapCall>,
    /// What the user asked the recorder for. It is empty if the input does not say.
    pub request: TraceRequest,
}

impl Trace {
    /// Returns the source with this ID, which must come from this trace.
    pub fn source(&self, id: SourceId) -> &TraceSource {
        &self.sources[id.0]
    }

    /// Returns the chunk with this ID, which must come from this trace.
    pub fn chunk(&self, id: ChunkId) -> &Chunk {
        &self.buffers[id.buffer].chunks[id.index]
    }

    /// Lists the chunks of all buffers, oldest first. The chunks of one buffer stay in their order.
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

    /// Returns whether any trace unit was set to emit timestamps.
    pub fn has_timestamps(&self) -> bool {
        self.sources.iter().any(|source| source.config.timestamps())
    }

    /// Returns whether any trace unit was set to emit cycle counts.
    pub fn has_cycle_counts(&self) -> bool {
        self.sources.iter().any(|source| source.config.cycle_counts())
    }

    /// Returns the code that had the probe of a trigger, in the form of a `CodeRange`.
    pub fn probed_code(&self) -> Option<&str> {
        let timed = self.trigger_timing.as_ref().map(|timing| timing.code.as_str());
        timed.or(self.trigger.as_ref().map(|trigger| trigger.code.as_str()))
    }

    /// Returns the size of all the trace in bytes.
    pub fn bytes(&self) -> u64 {
        self.buffers.iter().flat_map(|buffer| &buffer.chunks).map(Chunk::bytes).sum()
    }
}
