//! The trace that one source wrote into one chunk.

use std::ops::RangeInclusive;

use coretrail_decode::{Config, Context};
use coretrail_input::{
    Input,
    model::{Chunk, ChunkId, SourceId, Trace, TraceSource},
};

/// One source's trace in one chunk, with what is needed to interpret it.
#[derive(Clone)]
pub(crate) struct Extent<'a> {
    pub input: &'a Input,
    pub trace: &'a Trace,
    pub chunk: &'a Chunk,
    pub id: SourceId,
    pub source: &'a TraceSource,
    pub window: RangeInclusive<u64>,
    pub chunk_id: ChunkId,
}

impl<'a> Extent<'a> {
    pub fn new(input: &'a Input, trace: &'a Trace, chunk: ChunkId, id: SourceId) -> Self {
        let window = trace.buffers[chunk.buffer].window(chunk.index);
        let source = trace.source(id);
        Self { input, trace, chunk: trace.chunk(chunk), id, source, window, chunk_id: chunk }
    }

    /// The thread ID that the trace or its chunk gives.
    pub fn tid(&self, context: &Context) -> Option<u32> {
        // Without CONFIG_PID_IN_CONTEXTIDR the register stays 0.
        traced_tid(&self.source.config, context).filter(|&tid| tid != 0).or(self.chunk.tid)
    }

    /// Whether anything that was recorded may have run on the source's CPU while trace was lost.
    pub fn was_busy(&self) -> bool {
        let schedule = &self.input.tasks.schedule;
        let cpu = self.source.cpu.filter(|_| !schedule.is_empty());
        let buffer = &self.trace.buffers[self.chunk_id.buffer];
        let index = self.chunk_id.index;
        let (start, end) = buffer.loss_window(index).into_inner();
        // No later chunk reports a loss after the last.
        let end =
            if buffer.ends_in_loss && index + 1 == buffer.chunks.len() { u64::MAX } else { end };
        cpu.is_none_or(|cpu| !schedule.on(cpu, &(start..=end)).is_empty())
    }
}

/// A kernel at EL2 puts the thread ID in the VMID, and traces the VMID for no other reason.
fn traced_tid(config: &Config, context: &Context) -> Option<u32> {
    context.vmid.filter(|&vmid| config.vmids() && vmid != 0).or(context.context_id)
}
