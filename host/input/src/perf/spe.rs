//! Reads the AUX data of Arm SPE.

use std::collections::BTreeMap;

use coretrail_code::bytes::{Bytes, fields::FieldReader};
use coretrail_format::{Finding, FindingCode, text::Size};

use super::{events::Events, ring::AuxRecord};
use crate::{
    model::{EventId, SampledEvent, Samples},
    spe::{SpeBuffers, SpePiece},
};

/// Gathers what perf saved of the profiling buffers. It cuts them only between records, so their
/// offsets do not matter.
#[derive(Default)]
pub(super) struct SpeReader {
    pub pmu: u32,
    pub buffers: SpeBuffers,
    /// The thread of each CPU's latest AUX record.
    threads: BTreeMap<Option<u32>, Option<u32>>,
    announced: u64,
    saved: u64,
}

impl SpeReader {
    /// Parses the body of AUXTRACE_INFO. Its first version has two words, and no version number.
    pub fn new(mut info: FieldReader<'_>) -> Option<Self> {
        if info.rest.len() > 16 {
            info.skip(16)?;
        }
        Some(Self { pmu: info.u64()? as u32, ..Self::default() })
    }

    pub fn announce(&mut self, aux: AuxRecord, tid: Option<u32>) {
        self.threads.insert(aux.cpu, tid);
        self.buffers.collisions += u64::from(aux.has_collided());
        self.buffers.truncations += u64::from(aux.is_truncated());
        // A snapshot is meant to keep only the end.
        self.announced = self.announced.saturating_add(if aux.overwrites() { 0 } else { aux.len });
    }

    /// Takes the payload of an AUXTRACE record, whose CPU or thread may be -1.
    pub fn save(&mut self, bytes: Bytes, cpu: u32, tid: u32, time: u64) {
        let [cpu, tid] = [cpu, tid].map(|id| Some(id).filter(|&id| id != u32::MAX));
        let tid = self.threads.get(&cpu).copied().flatten().or(tid);
        self.saved += bytes.len() as u64;
        self.buffers.push(SpePiece { bytes, cpu, tid, time });
    }

    /// Returns the name and the period of the event.
    pub fn event(&self, events: &Events) -> (String, u64) {
        let attr = events.attrs.iter().find(|attr| attr.pmu == self.pmu);
        attr.map_or(("arm_spe//".into(), 1), |attr| (attr.name(), attr.rate))
    }

    /// Adds the event and its samples. `perf inject` leaves the event in a file, but not its data.
    pub fn finish(mut self, (name, period): (String, u64), samples: &mut Samples) -> Vec<Finding> {
        if self.saved == 0 && samples.count() > 0 {
            return Vec::new();
        }
        let mut findings = self.buffers.findings(&name);
        if let missing @ 1.. = self.announced.saturating_sub(self.saved) {
            let message = format!(
                "AUX records announce {} of {name} that the file does not hold",
                Size(missing)
            );
            let fix = "the recorder dropped it, or the file was cut; record again with a larger AUX buffer";
            findings.push(Finding::new(FindingCode::SamplesLost, message, fix));
        }
        let event = EventId(samples.events.len() as u32);
        samples.events.push(SampledEvent { name, ..SampledEvent::default() });
        self.buffers.add_to(samples, event, period);
        findings
    }
}
