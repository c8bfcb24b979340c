//! Gathers a capture's trace frames into chunks.

use std::sync::Arc;

use coretrail_code::bytes::Bytes;
use coretrail_decode::Framing;
use coretrail_format::{
    Finding, FindingCode,
    records::{
        LossReason, MapCalls, TraceClock, TraceData, TraceId, TraceLoss, TraceRequest, TraceUnit,
        TraceWidened, TriggerTiming, Triggered,
    },
    text::Size,
};

use crate::{
    model::{Buffer, Chunk, ChunkLayout, SourceId, Trace, TraceSource},
    trace_unit,
};

/// What the loader knows about a sink, in addition to its [`Buffer`].
#[derive(Default)]
struct SinkState {
    ids: Arc<[(u8, SourceId)]>,
    /// The chunk that is not complete yet, with the offset of its next frame and its full length.
    open: Option<(Chunk, u64, u64)>,
}

#[derive(Default)]
pub(super) struct TraceLoader {
    trace: Trace,
    sinks: Vec<SinkState>,
    /// Whether any frames were lost so far. A sink that is first mentioned later may have lost
    /// trace in them.
    had_hole: bool,
    /// How many bytes were announced but are absent, or come from an unknown trace unit.
    missing: u64,
}

impl TraceLoader {
    fn sink(&mut self, name: &str) -> usize {
        let buffers = &mut self.trace.buffers;
        buffers.iter().position(|buffer| buffer.name == name).unwrap_or_else(|| {
            buffers.push(Buffer {
                name: name.into(),
                ends_in_loss: self.had_hole,
                ..Buffer::default()
            });
            self.sinks.push(SinkState::default());
            buffers.len() - 1
        })
    }

    fn source_of(&self, cpu: u32) -> Option<SourceId> {
        self.trace.sources.iter().rposition(|source| source.cpu == Some(cpu)).map(SourceId)
    }

    pub fn unit(&mut self, unit: TraceUnit) -> Result<(), Finding> {
        let cpu = unit.cpu;
        let name = format!("cpu{cpu}");
        let value = |name: &str| Some(unit.registers.iter().find(|(key, _)| key == name)?.1);
        self.sink(&unit.sink);
        let config = trace_unit::recorded_config(value).map_err(|why| {
            let message = format!("the trace of CPU {cpu} is skipped: its unit {why}");
            Finding::new(FindingCode::TraceUnitUnsupported, message, "leave that CPU out with -C")
        })?;
        let earlier = self.trace.sources.iter().filter(|source| source.cpu == Some(cpu)).count();
        self.trace.sources.push(TraceSource {
            name: if earlier == 0 { name } else { format!("{name}.{earlier}") },
            cpu: Some(cpu),
            sink: Some(unit.sink),
            config: config.with_code_checks(true),
            traces_kernel: Some(unit.traces_kernel),
            memory: None,
        });
        self.trace_id(TraceId { cpu, trace_id: unit.trace_id });
        Ok(())
    }

    pub fn trace_id(&mut self, TraceId { cpu, trace_id }: TraceId) {
        let Some(source) = self.source_of(cpu) else { return };
        let sink = self.sink(&self.trace.source(source).sink.clone().unwrap_or_default());
        let ids = &mut self.sinks[sink].ids;
        let others = ids.iter().copied().filter(|&(id, of)| id != trace_id && of != source);
        *ids = others.chain([(trace_id, source)]).collect();
    }

    pub fn clock(&mut self, clock: TraceClock) {
        self.trace.clock = Some(clock);
    }

    pub fn request(&mut self, request: TraceRequest) {
        self.trace.request = request;
    }

    pub fn widen(&mut self, widened: TraceWidened) {
        self.trace.widened = Some(widened.time);
    }

    pub fn map_calls(&mut self, batch: MapCalls) {
        self.trace.map_calls.extend(batch.calls);
    }

    pub fn trigger(&mut self, trigger: Triggered) {
        self.trace.trigger = Some(trigger);
    }

    pub fn trigger_timing(&mut self, timing: TriggerTiming) {
        self.trace.trigger_timing = Some(timing);
    }

    pub fn loss(&mut self, loss: TraceLoss) {
        if !loss.sink.is_empty() {
            let sink = self.sink(&loss.sink);
            self.close(sink);
            let buffer = &mut self.trace.buffers[sink];
            buffer.ends_in_loss = true;
            if [LossReason::SINK_STOPPED, LossReason::SINK_STALE, LossReason::FLUSH_PAUSE]
                .contains(&loss.reason)
            {
                buffer.early_losses.insert(buffer.chunks.len());
            }
        }
        self.trace.losses.push(loss);
    }

    /// Records that frames were lost at this point. Any sink that is between two chunks may have
    /// lost a whole chunk.
    pub fn mark_hole(&mut self) {
        self.had_hole = true;
        for (buffer, sink) in self.trace.buffers.iter_mut().zip(&self.sinks) {
            buffer.ends_in_loss |= sink.open.is_none();
        }
    }

    pub fn data(&mut self, data: TraceData, bytes: Bytes) {
        let sink = self.sink(&data.sink);
        let continues = |(chunk, next, _): &(Chunk, u64, u64)| {
            *next == data.offset && chunk.time == Some(data.time)
        };
        if !self.sinks[sink].open.as_ref().is_some_and(continues) {
            // If this frame skips ahead within the open chunk, only the bytes that it skips are
            // missing, not the whole rest of the chunk.
            if let Some((chunk, _, len)) = &mut self.sinks[sink].open
                && chunk.time == Some(data.time)
            {
                *len = data.offset;
            } else {
                self.missing = self.missing.saturating_add(data.offset);
            }
            self.close(sink);
            let layout = match data.raw_cpu.map(|cpu| self.source_of(cpu)) {
                None => ChunkLayout::Framed {
                    framing: Framing::Memory,
                    ids: self.sinks[sink].ids.clone(),
                },
                Some(Some(source)) => ChunkLayout::Raw(source),
                Some(None) => {
                    self.missing = self.missing.saturating_add(bytes.len() as u64);
                    return;
                }
            };
            let lost = std::mem::take(&mut self.trace.buffers[sink].ends_in_loss);
            let chunk = Chunk {
                layout,
                // In a capture with many chunks, each has just one part, so no more is reserved.
                parts: Vec::with_capacity(1),
                time: Some(data.time),
                tid: data.tid,
                follows_loss: lost || data.follows_loss || data.offset > 0,
            };
            self.sinks[sink].open = Some((chunk, data.offset, data.chunk_len));
        }
        if let Some((chunk, next, len)) = &mut self.sinks[sink].open {
            *next = next.saturating_add(bytes.len() as u64);
            chunk.parts.push(bytes);
            if next >= len {
                self.close(sink);
            }
        }
    }

    fn close(&mut self, sink: usize) {
        if let Some((chunk, next, len)) = self.sinks[sink].open.take() {
            let buffer = &mut self.trace.buffers[sink];
            buffer.chunks.push(chunk);
            buffer.ends_in_loss |= next < len;
            self.missing = self.missing.saturating_add(len.saturating_sub(next));
        }
    }

    /// Takes out the chunks and losses so far. Returns `None` if the capture has no trace.
    pub fn drain(&mut self) -> Option<Trace> {
        let trace = &mut self.trace;
        let buffers = trace.buffers.iter_mut().map(|buffer| {
            let mut chunks = std::mem::take(&mut buffer.chunks);
            chunks.shrink_to_fit();
            let early_losses = std::mem::take(&mut buffer.early_losses);
            Buffer { chunks, early_losses, ..buffer.clone() }
        });
        let buffers: Vec<Buffer> = buffers.collect();
        trace.map_calls.sort_by_key(|call| (call.cpu, call.time));
        (!buffers.is_empty() || !trace.losses.is_empty()).then(|| Trace {
            sources: trace.sources.clone(),
            buffers,
            losses: std::mem::take(&mut trace.losses),
            clock: trace.clock,
            trigger: trace.trigger.clone(),
            widened: trace.widened,
            map_calls: std::mem::take(&mut trace.map_calls),
            trigger_timing: trace.trigger_timing.clone(),
            request: trace.request.clone(),
            ..Trace::default()
        })
    }

    pub fn finish(&mut self) -> Option<Finding> {
        for sink in 0..self.sinks.len() {
            self.close(sink);
            // A gap is reported together with a chunk, so a sink that lost everything gets an empty
            // chunk.
            let buffer = &mut self.trace.buffers[sink];
            if buffer.ends_in_loss && buffer.chunks.is_empty() {
                let ids = self.sinks[sink].ids.clone();
                let layout = ChunkLayout::Framed { framing: Framing::Memory, ids };
                buffer.chunks.push(Chunk {
                    layout,
                    parts: Vec::new(),
                    time: None,
                    tid: None,
                    follows_loss: false,
                });
            }
        }
        (self.missing > 0).then(|| {
            let message = format!(
                "{} of the trace that the capture announces is absent or has no trace unit",
                Size(self.missing)
            );
            Finding::new(
                FindingCode::TraceDataMissing,
                message,
                "copy the capture again, or record again",
            )
        })
    }
}
