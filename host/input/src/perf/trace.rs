//! Gathers the records of AUX tracing into buffers of chunks.

use std::{collections::BTreeMap, sync::Arc};

use coretrail_code::bytes::{
    Bytes,
    compression::{UnpackBudget, UnpackError, ZSTD_MAGIC},
    fields::FieldReader,
};
use coretrail_decode::Framing;
use coretrail_format::{
    Finding, FindingCode,
    records::{LossReason, TraceClock, TraceLoss},
    text::Size,
};

use super::{
    events::{Events, SampleId},
    ring::{AuxRecord, AuxRing, AuxSegment, AuxtraceRecord},
    spe::SpeReader,
    stream::{PerfRecord, kind},
    units::AuxtraceInfo,
    zstd,
};
use crate::model::{Buffer, Chunk, ChunkLayout, SourceId, Trace, TraceSource};

const CORESIGHT: u32 = 3;
const ARM_SPE: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum RingId {
    Cpu(u32),
    Thread(u32),
}

/// Identifies the rings that together make one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum RingGroup {
    /// The per-CPU rings of the CPUs that share a sink. The sink is emptied into the ring of
    /// whichever CPU stops tracing last. Before Linux 6.12, the file does not say which sink a CPU
    /// uses.
    Sink(Option<u32>),
    /// One ring that has its trace to itself.
    Own(RingId),
}

#[derive(Default)]
pub(super) struct TraceReader {
    /// This is set if payloads may be compressed. simpleperf compresses each one separately.
    pub budget: Option<UnpackBudget>,
    /// This is set once the compressed payloads have exceeded a limit.
    pub refusal: Option<UnpackError>,
    kind: Option<u32>,
    units: Option<AuxtraceInfo>,
    /// If the AUX data is that of SPE, it goes here instead.
    spe: Option<SpeReader>,
    clock: Option<TraceClock>,
    /// Each CPU's trace ID and sink, as the kernel announced them.
    assigned: BTreeMap<u32, (u8, Option<u32>)>,
    /// The AUX records, each with its thread ID.
    aux_records: Vec<(AuxRecord, Option<u32>)>,
    rings: BTreeMap<RingId, AuxRing>,
}

impl TraceReader {
    pub fn pmu(&self) -> Option<u32> {
        self.units.as_ref().map(|units| units.pmu).or(self.spe.as_ref().map(|spe| spe.pmu))
    }

    /// Takes out what was read of SPE.
    pub fn take_spe(&mut self) -> Option<SpeReader> {
        let mut spe = self.spe.take()?;
        spe.buffers.clock = self.clock;
        self.kind = None;
        Some(spe)
    }

    pub fn read(&mut self, record: &PerfRecord<'_>, sample_id: SampleId, time: u64) -> Option<()> {
        let mut body = record.body;
        match record.kind {
            kind::AUXTRACE_INFO => {
                self.kind = body.u32();
                let _reserved = body.u32()?;
                if self.kind == Some(CORESIGHT) {
                    self.units = Some(AuxtraceInfo::parse(body)?);
                } else if self.kind == Some(ARM_SPE) {
                    self.spe = Some(SpeReader::new(body)?);
                }
            }
            kind::AUX => {
                let offset = body.u64()?;
                let len = body.u64()?;
                let flags = body.u64()?;
                let aux = AuxRecord { offset, len, flags, time, cpu: sample_id.cpu };
                let tid = sample_id.thread.map(|(_, tid)| tid);
                match &mut self.spe {
                    Some(spe) => spe.announce(aux, tid),
                    None => self.aux_records.push((aux, tid)),
                }
            }
            kind::AUXTRACE => {
                let _len = body.u64()?;
                let offset = body.u64()?;
                let _reference = body.u64()?;
                let _index = body.u32()?;
                let tid = body.u32()?;
                let cpu = body.u32()?;
                let bytes = self.payload(record)?;
                if let Some(spe) = &mut self.spe {
                    spe.save(bytes, cpu, tid, time);
                    return Some(());
                }
                let ring = if cpu == u32::MAX { RingId::Thread(tid) } else { RingId::Cpu(cpu) };
                self.rings.entry(ring).or_default().saved.push(AuxtraceRecord {
                    offset,
                    bytes,
                    time,
                });
            }
            kind::AUX_OUTPUT_HW_ID => {
                let word = body.u64()?;
                let sink = (word >> 56 & 0xf >= 1).then_some((word >> 8) as u32);
                if let Some(cpu) = sample_id.cpu.filter(|_| word >> 60 == 0) {
                    self.assigned.insert(cpu, (word as u8, sink));
                }
            }
            kind::TIME_CONV => self.clock = clock(body),
            _ => {}
        }
        Some(())
    }

    /// Returns the trace of an AUXTRACE record. If a compressed payload is damaged, the missing
    /// bytes are reported later, from the AUX records that announce them.
    fn payload(&mut self, record: &PerfRecord<'_>) -> Option<Bytes> {
        let budget = self.budget.as_mut().filter(|_| record.payload.starts_with(ZSTD_MAGIC));
        let Some(budget) = budget else { return Some(record.stream.share(record.payload)) };
        if self.refusal.is_some() {
            return None;
        }
        let (bytes, refusal) = zstd::unpack(record.payload, budget);
        self.refusal = refusal.filter(|&refusal| refusal != UnpackError::Damaged);
        Some(bytes.into())
    }

    /// Builds the trace. `named_sink` is the sink that the recorder's command line chose.
    pub fn finish(
        mut self,
        events: &Events,
        named_sink: Option<&str>,
        findings: &mut Vec<Finding>,
    ) -> Option<Trace> {
        let Some(units) = self.units.take() else {
            findings.extend(self.unsupported());
            return None;
        };
        let mut trace = Trace::default();
        let sink_name = |sink: Option<u32>| {
            named_sink.map(String::from).or(sink.map(|hash| format!("sink-{hash:08x}")))
        };
        let attr = events.attrs.iter().find(|attr| attr.pmu == units.pmu);
        let mut ids = Vec::new();
        for unit in &units.list {
            let config = units.config(unit, attr.map(|attr| attr.config));
            let config = config.map_or(Err("its kind of trace unit is unknown".into()), |config| {
                config.map_err(|why| why.to_string())
            });
            let skipped = |why: &String| {
                let message = format!("the trace of CPU {} is skipped: {why}", unit.cpu);
                findings.push(Finding::new(
                    FindingCode::TraceUnitUnsupported,
                    message,
                    "leave that CPU out with -C",
                ));
            };
            let Ok(config) = config.inspect_err(skipped) else { continue };
            // If the kernel announces trace IDs, those in the AUXTRACE_INFO record are only perf's
            // guesses.
            let assigned = self.assigned.get(&unit.cpu).copied();
            let id = assigned.or(self.assigned.is_empty().then(|| (unit.trace_id(), None)));
            ids.extend(id.map(|(id, sink)| (id, sink, SourceId(trace.sources.len()))));
            trace.sources.push(TraceSource {
                name: format!("cpu{}", unit.cpu),
                cpu: Some(unit.cpu),
                sink: sink_name(assigned.and_then(|(_, sink)| sink)),
                config,
                traces_kernel: attr.map(|attr| !attr.excludes_kernel()),
                memory: None,
            });
        }
        trace.clock =
            self.clock.filter(|_| units.list.iter().all(|unit| unit.uses_virtual_counter()));

        let mut missing = 0_u64;
        let mut ids_by_sink = BTreeMap::new();
        for (group, segments) in self.groups() {
            let (name, sink, tid) = match group {
                RingGroup::Sink(sink) => (sink_name(sink).unwrap_or("sink".into()), sink, None),
                RingGroup::Own(RingId::Cpu(cpu)) => (format!("trbe{cpu}"), None, None),
                RingGroup::Own(RingId::Thread(tid)) => {
                    (format!("thread-{tid}"), None, Some(tid).filter(|&tid| tid != u32::MAX))
                }
            };
            let in_sink = ids.iter().filter(|&&(_, of, _)| sink.is_none() || of == sink);
            let in_sink = || in_sink.map(|&(id, _, source)| (id, source)).collect();
            let ids = Arc::clone(ids_by_sink.entry(sink).or_insert_with(in_sink));
            let mut builder =
                BufferBuilder { buffer: Buffer { name, ..Buffer::default() }, ids, tid };
            for segment in segments {
                missing = missing.saturating_add(segment.missing);
                builder.add(segment, &mut trace);
            }
            trace.buffers.push(builder.buffer);
        }
        // In snapshot mode only the end of the trace is kept, so missing bytes are expected.
        if missing > 0 && (!units.snapshot_mode || trace.bytes() == 0) {
            let message = format!(
                "AUX records announce {} of trace that the file does not hold",
                Size(missing)
            );
            let fix = "the recorder dropped it, or the file was cut; record again with a larger AUX buffer";
            findings.push(Finding::new(FindingCode::TraceDataMissing, message, fix));
        }
        Some(trace)
    }

    fn groups(&mut self) -> BTreeMap<RingGroup, Vec<AuxSegment>> {
        let threads: Vec<RingId> =
            self.rings.keys().copied().filter(|id| matches!(id, RingId::Thread(_))).collect();
        for (aux, tid) in std::mem::take(&mut self.aux_records) {
            let ring = match (threads.as_slice(), aux.cpu) {
                // The last AUX record of a thread that exits may have no thread ID.
                (&[only], _) => only,
                ([], Some(cpu)) => RingId::Cpu(cpu),
                _ => RingId::Thread(tid.unwrap_or(u32::MAX)),
            };
            self.rings.entry(ring).or_default().aux_records.push(aux);
        }
        let mut groups: BTreeMap<RingGroup, Vec<AuxSegment>> = BTreeMap::new();
        for (id, ring) in std::mem::take(&mut self.rings) {
            let group = match id {
                RingId::Cpu(cpu) if !ring.aux_records.iter().any(AuxRecord::is_raw) => {
                    RingGroup::Sink(self.assigned.get(&cpu).and_then(|&(_, sink)| sink))
                }
                _ => RingGroup::Own(id),
            };
            groups.entry(group).or_default().extend(ring.segments());
        }
        groups.values_mut().for_each(|segments| segments.sort_by_key(|segment| segment.aux.time));
        groups
    }

    fn unsupported(&self) -> Option<Finding> {
        let bytes: usize =
            self.rings.values().flat_map(|ring| &ring.saved).map(|saved| saved.bytes.len()).sum();
        let kind = match self.kind {
            None if bytes == 0 => return None,
            Some(1) => "Intel PT",
            Some(2) => "Intel BTS",
            Some(CORESIGHT) => "CoreSight, with a malformed description",
            Some(ARM_SPE) => "Arm SPE, with a malformed description",
            Some(5) => "s390 CPU-MSF",
            Some(6) => "HiSilicon PTT",
            _ => "an unknown kind",
        };
        let message = format!(
            "{} of AUX data ({kind}) is not decoded; any samples are reported",
            Size(bytes as u64)
        );
        let fix = "turn it into samples with `perf inject --itrace`, and open the result";
        Some(Finding::new(FindingCode::AuxUnsupported, message, fix))
    }
}

struct BufferBuilder {
    buffer: Buffer,
    ids: Arc<[(u8, SourceId)]>,
    tid: Option<u32>,
}

impl BufferBuilder {
    fn add(&mut self, AuxSegment { aux, parts, missing }: AuxSegment, trace: &mut Trace) {
        let Self { buffer, ids, tid } = self;
        if aux.lost_trace() && missing == 0 {
            let reason = match (aux.is_raw(), aux.len) {
                (true, _) if aux.is_truncated() => LossReason::FULL_RING,
                (false, 0) => LossReason::START_FAILED,
                _ => LossReason::WRAP,
            };
            let cpus = aux.cpu.filter(|_| aux.is_raw() || aux.len == 0).into_iter().collect();
            let sink = buffer.name.clone();
            let time = aux.time;
            trace.losses.push(TraceLoss {
                reason,
                sink,
                cpus,
                bytes: None,
                nanoseconds: None,
                time,
            });
        }
        // When a circular sink fills up, it loses its oldest bytes. A TRBE stops instead, so it
        // loses the trace that comes next.
        buffer.ends_in_loss |= missing > 0 || aux.lost_trace() && !aux.is_raw();
        let own = trace.sources.iter().position(|source| source.cpu == aux.cpu);
        let layout = match aux.is_raw() {
            true => own
                .or((!trace.sources.is_empty()).then_some(0))
                .map(|source| ChunkLayout::Raw(SourceId(source))),
            false => Some(ChunkLayout::Framed { framing: Framing::Memory, ids: ids.clone() }),
        };
        if let Some(layout) = layout.filter(|_| !parts.is_empty()) {
            let follows_loss = std::mem::take(&mut buffer.ends_in_loss);
            buffer.chunks.push(Chunk {
                layout,
                parts,
                time: Some(aux.time),
                tid: *tid,
                follows_loss,
            });
        }
        buffer.ends_in_loss |= aux.lost_trace() && aux.is_raw();
    }
}

fn clock(mut body: FieldReader<'_>) -> Option<TraceClock> {
    let shift = body.u64()?;
    let mult = body.u64()?;
    let time_zero = body.u64()?;
    let mut short = || Some((body.u64()?, body.u64()?, body.u8()?, body.u8()?));
    let (time_cycles, time_mask) = match short() {
        Some((_, _, 0, _)) => return None,
        Some((cycles, mask, _, 1)) => (cycles, mask),
        _ => (0, u64::MAX),
    };
    let time_mult = mult.try_into().ok().filter(|&mult| mult != 0)?;
    let time_shift = shift.try_into().ok()?;
    Some(TraceClock { time_zero, time_mult, time_shift, time_cycles, time_mask })
}
