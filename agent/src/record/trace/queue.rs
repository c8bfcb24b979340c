//! One sink's chunks on their way to the capture, with the losses that lie between them.
//!
//! The bytes stay in the rings until they are sent. Losses of one reason merge while they wait, so
//! a full spool costs no more memory.

use std::collections::VecDeque;

use coretrail_format::{
    capture::MAX_DATA,
    records::{LossReason, TraceData, TraceLoss},
};

use crate::{
    coresight::{SinkAssignment, SinkChunk, SinkKind, TraceDriver},
    kernel::abi::aux,
    link::Link,
};

/// Bounds the bookkeeping of all queues, however small the chunks are.
const MOST_CHUNKS: usize = 32 << 10;

struct WaitingChunk {
    losses: Vec<TraceLoss>,
    chunk: SinkChunk,
}

pub struct ChunkQueue {
    pub assignment: SinkAssignment,
    waiting: VecDeque<WaitingChunk>,
    most: usize,
    /// What was lost after the last waiting chunk.
    losses: Vec<TraceLoss>,
    pub sent: u64,
    pub start_failures: u64,
}

fn merge(losses: &mut Vec<TraceLoss>, loss: TraceLoss) {
    let Some(known) = losses.iter_mut().find(|known| known.reason == loss.reason) else {
        return losses.push(loss);
    };
    let sum = |a: Option<u64>, b: Option<u64>| a.zip(b).map(|(a, b)| a + b).or(a).or(b);
    known.bytes = sum(known.bytes, loss.bytes);
    known.nanoseconds = sum(known.nanoseconds, loss.nanoseconds);
    known.time = known.time.max(loss.time);
    for cpu in loss.cpus {
        if let Err(at) = known.cpus.binary_search(&cpu) {
            known.cpus.insert(at, cpu);
        }
    }
}

impl ChunkQueue {
    pub fn new(assignment: SinkAssignment, queues: usize) -> Self {
        let waiting = VecDeque::new();
        let most = MOST_CHUNKS / queues;
        Self { assignment, waiting, most, losses: Vec::new(), sent: 0, start_failures: 0 }
    }

    /// A loss on all of the sink's CPUs, of unknown extent.
    pub fn loss(&self, reason: LossReason, time: u64) -> TraceLoss {
        let sink = self.assignment.sink.name.clone();
        let cpus = self.assignment.cpus.clone();
        TraceLoss { reason, sink, cpus, bytes: None, nanoseconds: None, time }
    }

    /// Notes a loss that follows every chunk so far.
    pub fn lose(&mut self, loss: TraceLoss) {
        merge(&mut self.losses, loss);
    }

    /// Queues a chunk, and the losses that its flags report. Returns true if the sink overflowed.
    pub fn push(&mut self, chunk: SinkChunk, snapshot: bool) -> bool {
        let SinkChunk { time, len, flags, .. } = chunk;
        let is_trbe = self.assignment.sink.kind == SinkKind::Trbe;
        let truncated = flags & aux::TRUNCATED != 0;
        // A ring holds one byte less than its size, and the driver copies only whole frames.
        let fills_sink = self.assignment.sink.size.is_some_and(|size| len + 32 >= size);
        // TRBE skips bytes to align its next buffer.
        if chunk.skipped > 0 && !is_trbe {
            let bytes = Some(chunk.skipped);
            self.lose(TraceLoss { bytes, ..self.loss(LossReason::FULL_RING, time) });
        }
        let reason = match len {
            // The ring of records was full, so it is not known what happened.
            0 if flags & aux::PARTIAL != 0 => Some(LossReason::FULL_RING),
            0 if truncated && (snapshot && !is_trbe || !chunk.ring_was_full) => {
                Some(LossReason::START_FAILED)
            }
            _ if truncated && is_trbe => Some(LossReason::FULL_RING),
            _ if is_trbe => (flags & aux::COLLISION != 0).then_some(LossReason::RING_END),
            // The drivers do not flag a wrap in a snapshot, because a snapshot is meant to wrap.
            _ if snapshot && fills_sink => Some(LossReason::SNAPSHOT),
            _ if truncated && chunk.ring_was_full && !fills_sink => Some(LossReason::FULL_RING),
            _ if truncated || flags & (aux::COLLISION | aux::PARTIAL) != 0 => {
                Some(LossReason::WRAP)
            }
            _ => None,
        };
        let mut loss = reason.map(|reason| self.loss(reason, time));
        if let Some(loss) = loss.as_mut().filter(|loss| loss.reason == LossReason::START_FAILED) {
            loss.cpus = vec![chunk.cpu];
            self.start_failures += 1;
        }
        // A TMC keeps the newest trace. TRBE keeps the oldest, and stops.
        if let Some(loss) = loss.take_if(|_| !is_trbe) {
            self.lose(loss);
        }
        if len > 0 {
            self.waiting
                .push_back(WaitingChunk { losses: std::mem::take(&mut self.losses), chunk });
        }
        loss.into_iter().for_each(|loss| self.lose(loss));
        reason.is_some() && len > 0
    }

    /// Drops a chunk that holds nothing new. Its space is freed with that of a later one.
    pub fn discard(&self, driver: &mut dyn TraceDriver, chunk: &SinkChunk) {
        if self.waiting.is_empty() {
            driver.release(chunk);
        }
    }

    /// The length of the next chunk to send.
    pub fn backlog(&self) -> Option<u64> {
        self.waiting.front().map(|waiting| waiting.chunk.len)
    }

    fn drop_oldest(&mut self, driver: &mut dyn TraceDriver, reason: LossReason) {
        let Some(WaitingChunk { mut losses, chunk }) = self.waiting.pop_front() else { return };
        driver.release(&chunk);
        merge(&mut losses, TraceLoss { bytes: Some(chunk.len), ..self.loss(reason, chunk.time) });
        let next = self.waiting.front_mut().map_or(&mut self.losses, |next| &mut next.losses);
        losses.into_iter().for_each(|loss| merge(next, loss));
    }

    fn is_crowded(&self, driver: &dyn TraceDriver) -> bool {
        let crowded = |&cpu: &u32| driver.room(cpu).is_none_or(|(free, size)| free < size / 2);
        self.assignment.cpus.iter().any(crowded)
    }

    /// For a snapshot: forgets what is too old for the rings. With `thorough`, also all that
    /// came before any such chunk, so that the rest has no holes.
    pub fn forget_overwritten(&mut self, driver: &mut dyn TraceDriver, thorough: bool) {
        let mut stale = self.waiting.len().saturating_sub(self.most);
        for index in 0..self.waiting.len() {
            let WaitingChunk { chunk, .. } = &mut self.waiting[index];
            let len = chunk.len;
            let time = chunk.time;
            driver.trim(chunk);
            let left = chunk.len;
            if left < len {
                let loss =
                    TraceLoss { bytes: Some(len - left), ..self.loss(LossReason::SNAPSHOT, time) };
                merge(&mut self.waiting[index].losses, loss);
                stale = stale.max(index + usize::from(left == 0));
            } else if !thorough {
                break;
            }
        }
        (0..stale).for_each(|_| self.drop_oldest(driver, LossReason::SNAPSHOT));
        // A TRBE's losses follow its chunks, so these lie before the snapshot and cost nothing.
        let is_trbe = self.assignment.sink.kind == SinkKind::Trbe;
        let is_overwritten = |loss: &TraceLoss| loss.reason == LossReason::SNAPSHOT;
        if let Some(WaitingChunk { losses, .. }) = self.waiting.front_mut()
            && is_trbe
            && losses.iter().any(is_overwritten)
        {
            losses.retain(is_overwritten);
        }
    }

    /// Sends as much as the link has room for, or everything if `patient` is set. It drops the
    /// oldest chunks rather than let a ring fill, which would stop the trace for an unknown time.
    pub fn deliver(
        &mut self,
        driver: &mut dyn TraceDriver,
        link: &Link,
        tid: Option<u32>,
        patient: bool,
    ) {
        let mut data = Vec::new();
        while let Some(WaitingChunk { losses, chunk }) = self.waiting.front() {
            if !patient && !link.has_room(chunk.len as usize) {
                if self.waiting.len() <= self.most && !self.is_crowded(driver) {
                    return;
                }
                self.drop_oldest(driver, LossReason::SLOW_LINK);
                continue;
            }
            losses.iter().for_each(|loss| link.send(loss, &[]));
            let is_raw =
                chunk.flags & aux::FORMAT_RAW != 0 || self.assignment.sink.kind == SinkKind::Trbe;
            let mut record = TraceData {
                sink: self.assignment.sink.name.clone(),
                raw_cpu: is_raw.then_some(chunk.cpu),
                offset: 0,
                chunk_len: chunk.len,
                time: chunk.time,
                tid,
                follows_loss: !losses.is_empty(),
            };
            while record.offset < chunk.len {
                let len = (chunk.len - record.offset).min(MAX_DATA as u64);
                data.clear();
                driver.copy(chunk, record.offset, len as usize, &mut data);
                link.send(&record, &data);
                record.offset += len;
            }
            self.sent += chunk.len;
            driver.release(chunk);
            self.waiting.pop_front();
        }
    }

    /// Sends the losses that no chunk follows.
    pub fn close(&mut self, link: &Link) {
        self.losses.drain(..).for_each(|loss| link.send(&loss, &[]));
    }
}
