//! Turns the profiling buffers of Arm SPE into samples, for captures and perf.data files alike.

use coretrail_code::{bytes::Bytes, tasks::Tasks, unwind::SampledStack};
use coretrail_decode::Address;
use coretrail_format::{
    Finding, FindingCode,
    records::{SpeOperation, SpeRecords, TraceClock},
    text::counted,
};

use crate::model::{DecodedSamples, EventId, Operation, Sample, Samples};

/// Records are read in batches of about this many bytes, whose samples fit the processor's cache.
const BATCH: usize = 128 << 10;

/// A part of a profiling buffer that begins with a whole record.
#[derive(Clone)]
pub(crate) struct SpePiece {
    pub bytes: Bytes,
    pub cpu: Option<u32>,
    /// The thread to blame if neither the records nor the context switches name one.
    pub tid: Option<u32>,
    /// No operation in the piece is later than this.
    pub time: u64,
}

/// What one SPE event has recorded.
#[derive(Default)]
pub(crate) struct SpeBuffers {
    pub clock: Option<TraceClock>,
    /// The number of pieces during which samples collided, and after which sampling stopped.
    pub collisions: u64,
    pub truncations: u64,
    pub lowest_kernel_address: Option<u64>,
    damaged: u64,
    /// The pieces that are not among the samples yet.
    pieces: Vec<(SpePiece, PieceSummary)>,
}

#[derive(Default)]
struct PieceSummary {
    count: u64,
    /// The timestamps of the first and of the last record.
    timestamps: [u64; 2],
}

impl SpeBuffers {
    /// Checks the records of a piece, and cuts it so that no part is much longer than a batch.
    pub fn push(&mut self, piece: SpePiece) {
        let mut records = SpeRecords::new(&piece.bytes);
        while let left @ 1.. = records.unread() {
            let mut summary = PieceSummary::default();
            while left - records.unread() < BATCH
                && let Some(SpeOperation { pc, timestamp, exception_level, .. }) = records.next()
            {
                summary.timestamps =
                    [if summary.count == 0 { timestamp } else { summary.timestamps[0] }, timestamp];
                summary.count += 1;
                if exception_level > 0 {
                    let lowest = self.lowest_kernel_address.unwrap_or(pc).min(pc);
                    self.lowest_kernel_address = Some(lowest);
                }
            }
            if summary.count > 0 {
                let len = piece.bytes.len();
                let bytes = piece.bytes.share(&piece.bytes[len - left..len - records.unread()]);
                self.pieces.push((SpePiece { bytes, ..piece }, summary));
            }
        }
        self.damaged += records.damaged;
    }

    /// Moves the pieces so far into `samples`. Each record stands for `period` operations.
    pub fn add_to(&mut self, samples: &mut Samples, event: EventId, period: u64) {
        let reader = PieceReader { event, period: period.max(1), clock: self.clock };
        samples.events[event.0 as usize].has_operations = true;
        let mut pieces = std::mem::take(&mut self.pieces).into_iter().peekable();
        while pieces.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some((piece, PieceSummary { count, timestamps })) =
                pieces.next_if(|_| bytes < BATCH)
            {
                let times = timestamps.map(|timestamp| reader.time(&piece, timestamp));
                samples.summary.add_many(
                    event,
                    piece.cpu,
                    count,
                    count.saturating_mul(reader.period),
                    times,
                );
                bytes += piece.bytes.len();
                batch.push(piece);
            }
            samples.add_batch(bytes, move |context, _| reader.read(&batch, context.tasks));
        }
    }

    /// Reports what the core or the kernel left out of the event `name`.
    pub fn findings(&self, name: &str) -> Vec<Finding> {
        let mut findings = Vec::new();
        if self.collisions > 0 {
            let message = format!(
                "in {} of {name}, the core skipped samples because the one before had not finished, so the \
                 code after slow operations has too few",
                counted(self.collisions, "buffer")
            );
            findings.push(Finding::new(
                FindingCode::SpeCollisions,
                message,
                "record with a longer period (-c)",
            ));
        }
        if self.truncations > 0 {
            let message = format!(
                "{name} stopped {} because its buffer was full, and took no samples until it was started again",
                counted(self.truncations, "time")
            );
            let fix = "record with a longer period (-c), or keep fewer records with a filter such as min_latency=50";
            findings.push(Finding::new(FindingCode::SpeTruncated, message, fix));
        }
        if self.damaged > 0 {
            let message = format!(
                "{} of {name} had to be skipped",
                counted(self.damaged, "cut or malformed record")
            );
            let fix = "a full buffer can cut one record; if there are more, copy the file again or record again";
            findings.push(Finding::new(FindingCode::SpeDamaged, message, fix));
        }
        findings
    }
}

#[derive(Clone, Copy)]
struct PieceReader {
    event: EventId,
    period: u64,
    clock: Option<TraceClock>,
}

impl PieceReader {
    fn time(&self, piece: &SpePiece, timestamp: u64) -> u64 {
        self.clock
            .filter(|_| timestamp != 0)
            .map_or(piece.time, |clock| clock.nanoseconds(timestamp))
    }

    fn read(&self, pieces: &[SpePiece], tasks: &Tasks) -> DecodedSamples {
        let Self { event, period, .. } = *self;
        let mut batch = DecodedSamples::default();
        batch.reserve(pieces.iter().map(|piece| piece.bytes.len() / 64).sum());
        for piece in pieces {
            // Most records have the context ID of the thread that owned the one before.
            let mut known = None;
            for record in SpeRecords::new(&piece.bytes) {
                let SpeOperation { pc, context_id, data_address, events, latency, kind, .. } =
                    record;
                let time = self.time(piece, record.timestamp);
                let (pid, tid) = match known {
                    Some((pid, tid)) if tid == context_id && tid != 0 => (pid, tid),
                    _ => *known.insert(owner(tasks, piece, context_id, time)),
                };
                let stack = batch.add(SampledStack {
                    frames: [Address(pc)].into(),
                    kernel_frames: usize::from(record.exception_level > 0),
                    ..SampledStack::default()
                });
                let operation = Some(Operation { data_address, events, latency, kind });
                let cpu = piece.cpu;
                batch.list.push(Sample {
                    time,
                    period,
                    pid,
                    tid,
                    cpu,
                    event,
                    stack,
                    branches: 0..0,
                    operation,
                });
            }
        }
        batch
    }
}

/// Returns the process and the thread of a record. Only a privileged recording has context IDs, and
/// those are not the IDs that a container uses, so the context switches are asked too.
fn owner(tasks: &Tasks, piece: &SpePiece, context_id: u32, time: u64) -> (u32, u32) {
    let named = Some(context_id).filter(|&id| id != 0);
    let scheduled = || Some(tasks.schedule.on(piece.cpu?, &(0..=time)).last()?.tid);
    let known = named.filter(|&id| tasks.thread_at(id, time).is_some());
    let tid = known.or_else(scheduled).or(named).or(piece.tid).unwrap_or(0);
    (tasks.thread_at(tid, time).map_or(tid, |thread| tasks.thread(thread).pid), tid)
}
