//! Reassembles the trace of one AUX ring.
//!
//! The kernel's AUX records say where each piece of trace lies in the ring. The recorder's AUXTRACE
//! records hold the ring's bytes, but they are cut at other offsets and padded.

use std::ops::Range;

use coretrail_code::bytes::Bytes;

const TRUNCATED: u64 = 1;
const OVERWRITE: u64 = 2;
const PARTIAL: u64 = 4;
const COLLISION: u64 = 8;
const FORMAT_RAW: u64 = 0x100;

/// An AUX record, in which the kernel announces a piece of trace.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct AuxRecord {
    pub offset: u64,
    pub len: u64,
    pub flags: u64,
    pub time: u64,
    pub cpu: Option<u32>,
}

impl AuxRecord {
    pub fn is_raw(&self) -> bool {
        self.flags & 0xff00 == FORMAT_RAW
    }

    pub fn lost_trace(&self) -> bool {
        self.flags & (TRUNCATED | PARTIAL | COLLISION) != 0
    }

    pub fn is_truncated(&self) -> bool {
        self.flags & TRUNCATED != 0
    }

    pub fn has_collided(&self) -> bool {
        self.flags & COLLISION != 0
    }

    pub fn overwrites(&self) -> bool {
        self.flags & OVERWRITE != 0
    }

    /// Returns the offsets of the trace in the ring. In snapshot mode, the record's offset is where
    /// the trace ends.
    fn range(&self) -> Range<u64> {
        match self.flags & OVERWRITE {
            0 => self.offset..self.offset.saturating_add(self.len),
            _ => self.offset.saturating_sub(self.len)..self.offset,
        }
    }
}

/// An AUXTRACE record, in which the recorder saved bytes of the ring.
pub(super) struct AuxtraceRecord {
    pub offset: u64,
    pub bytes: Bytes,
    pub time: u64,
}

impl AuxtraceRecord {
    fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes.len() as u64)
    }
}

/// Consecutive bytes of the trace that one AUX record announces. It has no bytes if that trace was
/// empty or is not in the file.
pub(super) struct AuxSegment {
    pub aux: AuxRecord,
    pub parts: Vec<Bytes>,
    /// How many bytes just before these were announced but are not in the file.
    pub missing: u64,
}

#[derive(Default)]
pub(super) struct AuxRing {
    pub aux_records: Vec<AuxRecord>,
    pub saved: Vec<AuxtraceRecord>,
}

impl AuxRing {
    /// Returns the ring's trace, oldest first.
    pub fn segments(mut self) -> Vec<AuxSegment> {
        self.saved.sort_by_key(|saved| saved.offset);
        self.aux_records.sort_by_key(|aux| (aux.range().start, aux.time));
        let mut segments = Vec::new();
        let mut done = 0;
        for &aux in &self.aux_records {
            let range = aux.range();
            self.unannounced(done..range.start, aux, &mut segments);
            // Bytes that an earlier AUX record covered are not used again, so the work is bounded
            // by the size of the file.
            self.gather(range.start.max(done).min(range.end)..range.end, aux, &mut segments);
            done = done.max(range.end);
        }
        self.unannounced(
            done..u64::MAX,
            self.aux_records.last().copied().unwrap_or_default(),
            &mut segments,
        );
        segments
    }

    fn gather(&self, range: Range<u64>, aux: AuxRecord, segments: &mut Vec<AuxSegment>) {
        let mut at = range.start;
        let mut segment = AuxSegment { aux, parts: Vec::new(), missing: 0 };
        for (_, start, part) in self.parts(range.clone()) {
            if start > at && !segment.parts.is_empty() {
                segments.push(std::mem::replace(
                    &mut segment,
                    AuxSegment { aux, parts: Vec::new(), missing: 0 },
                ));
            }
            segment.missing += start - at;
            at = start + part.len() as u64;
            segment.parts.push(part);
        }
        segments.push(segment);
        if at < range.end {
            segments.push(AuxSegment { aux, parts: Vec::new(), missing: range.end - at });
        }
    }

    /// Adds the bytes in `range` that no AUX record announces. They are still trace if their record
    /// was lost or never written. Padding is left out.
    fn unannounced(&self, range: Range<u64>, near: AuxRecord, segments: &mut Vec<AuxSegment>) {
        // A snapshot holds the whole ring, and the part that is not announced is stale.
        if near.flags & OVERWRITE != 0 {
            return;
        }
        for (saved, _, part) in self.parts(range) {
            if part.len() >= 16 && part.iter().any(|&byte| byte != part[0] && byte != 0) {
                let aux = AuxRecord { flags: near.flags & FORMAT_RAW, time: saved.time, ..near };
                segments.push(AuxSegment { aux, parts: vec![part], missing: 0 });
            }
        }
    }

    /// Lists the saved bytes within `range`, each part with its offset. Where two records overlap,
    /// the later one is used.
    fn parts(&self, range: Range<u64>) -> impl Iterator<Item = (&AuxtraceRecord, u64, Bytes)> {
        let first =
            self.saved.partition_point(|saved| saved.offset <= range.start).saturating_sub(1);
        let next_starts =
            self.saved.iter().skip(first + 1).map(|next| next.offset).chain([u64::MAX]);
        let candidates =
            self.saved[first..].iter().take_while(move |saved| saved.offset < range.end);
        candidates.zip(next_starts).filter_map(move |(saved, next)| {
            let (start, end) =
                (range.start.max(saved.offset), range.end.min(saved.end()).min(next));
            let inside = |at: u64| (at - saved.offset) as usize;
            (start < end)
                .then(|| Some((saved, start, saved.bytes.slice(inside(start)..inside(end))?)))?
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(aux_records: &[(u64, u64, u64)], saved: &[Range<u8>]) -> Vec<(Vec<u8>, u64)> {
        let aux = |&(offset, len, flags)| AuxRecord { offset, len, flags, ..AuxRecord::default() };
        let save = |range: &Range<u8>| AuxtraceRecord {
            offset: range.start.into(),
            bytes: range.clone().collect::<Vec<_>>().into(),
            time: 0,
        };
        let ring = AuxRing {
            aux_records: aux_records.iter().map(aux).collect(),
            saved: saved.iter().map(save).collect(),
        };
        let bytes =
            |segment: &AuxSegment| segment.parts.iter().flat_map(|part| part.to_vec()).collect();
        ring.segments().iter().map(|segment| (bytes(segment), segment.missing)).collect()
    }

    fn bytes(range: Range<u8>) -> Vec<u8> {
        range.collect()
    }

    #[test]
    fn aux_records_are_cut_from_padded_and_split_payloads() {
        let found = cut(&[(0, 10, 0), (10, 30, 0)], &[0..24, 20..48]);
        assert_eq!(found, [(bytes(0..10), 0), (bytes(10..40), 0)]);
    }

    #[test]
    fn holes_split_an_aux_record_and_are_counted() {
        let found = cut(&[(0, 100, 0)], &[0..16, 48..64]);
        assert_eq!(found, [(bytes(0..16), 0), (bytes(48..64), 32), (vec![], 36)]);
    }

    #[test]
    fn a_snapshot_counts_back_from_its_offset_and_drops_stale_bytes() {
        assert_eq!(cut(&[(96, 32, OVERWRITE)], &[0..64, 32..96]), [(bytes(64..96), 0)]);
    }

    #[test]
    fn payloads_without_aux_records_are_kept() {
        assert_eq!(cut(&[], &[0..32, 32..64]), [(bytes(0..32), 0), (bytes(32..64), 0)]);
    }
}
