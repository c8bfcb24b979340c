//! One AUX ring: the kernel's AUX records say where each burst of trace lies, and the recorder's
//! AUXTRACE records hold stretches of the ring, cut elsewhere and padded.

use std::ops::Range;

use coretrail_code::bytes::Bytes;

const TRUNCATED: u64 = 1;
const OVERWRITE: u64 = 2;
const PARTIAL: u64 = 4;
const COLLISION: u64 = 8;
const FORMAT_RAW: u64 = 0x100;

/// An AUX record.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Burst {
    pub offset: u64,
    pub len: u64,
    pub flags: u64,
    pub time: u64,
    pub cpu: Option<u32>,
}

impl Burst {
    pub fn is_raw(&self) -> bool {
        self.flags & 0xff00 == FORMAT_RAW
    }

    pub fn lost_trace(&self) -> bool {
        self.flags & (TRUNCATED | PARTIAL | COLLISION) != 0
    }

    pub fn is_truncated(&self) -> bool {
        self.flags & TRUNCATED != 0
    }

    /// In snapshot mode, the offset is where the data ends.
    fn range(&self) -> Range<u64> {
        match self.flags & OVERWRITE {
            0 => self.offset..self.offset.saturating_add(self.len),
            _ => self.offset.saturating_sub(self.len)..self.offset,
        }
    }
}

/// An AUXTRACE record.
pub(super) struct Saved {
    pub offset: u64,
    pub bytes: Bytes,
    pub time: u64,
}

impl Saved {
    fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes.len() as u64)
    }
}

/// Consecutive bytes of one burst; none if it was empty or is not in the file.
pub(super) struct Stretch {
    pub burst: Burst,
    pub parts: Vec<Bytes>,
    /// Bytes just before these that the file should hold, and does not.
    pub missing: u64,
}

#[derive(Default)]
pub(super) struct Ring {
    pub bursts: Vec<Burst>,
    pub saved: Vec<Saved>,
}

impl Ring {
    /// The ring's trace, oldest first.
    pub fn stretches(mut self) -> Vec<Stretch> {
        self.saved.sort_by_key(|saved| saved.offset);
        self.bursts.sort_by_key(|burst| (burst.range().start, burst.time));
        let mut stretches = Vec::new();
        let mut done = 0;
        for &burst in &self.bursts {
            let range = burst.range();
            self.unannounced(done..range.start, burst, &mut stretches);
            // A burst never repeats bytes, so the work is bounded by the size of the file.
            self.gather(range.start.max(done).min(range.end)..range.end, burst, &mut stretches);
            done = done.max(range.end);
        }
        self.unannounced(
            done..u64::MAX,
            self.bursts.last().copied().unwrap_or_default(),
            &mut stretches,
        );
        stretches
    }

    fn gather(&self, range: Range<u64>, burst: Burst, stretches: &mut Vec<Stretch>) {
        let (mut at, mut stretch) = (range.start, Stretch { burst, parts: Vec::new(), missing: 0 });
        for (_, start, part) in self.parts(range.clone()) {
            if start > at && !stretch.parts.is_empty() {
                stretches.push(std::mem::replace(
                    &mut stretch,
                    Stretch { burst, parts: Vec::new(), missing: 0 },
                ));
            }
            stretch.missing += start - at;
            at = start + part.len() as u64;
            stretch.parts.push(part);
        }
        stretches.push(stretch);
        if at < range.end {
            stretches.push(Stretch { burst, parts: Vec::new(), missing: range.end - at });
        }
    }

    /// Bytes whose AUX record was lost, or never written, are still trace. Padding is not.
    fn unannounced(&self, range: Range<u64>, near: Burst, stretches: &mut Vec<Stretch>) {
        // A snapshot holds the whole ring, whose unannounced part is stale.
        if near.flags & OVERWRITE != 0 {
            return;
        }
        for (saved, _, part) in self.parts(range) {
            if part.len() >= 16 && part.iter().any(|&byte| byte != part[0] && byte != 0) {
                let burst = Burst { flags: near.flags & FORMAT_RAW, time: saved.time, ..near };
                stretches.push(Stretch { burst, parts: vec![part], missing: 0 });
            }
        }
    }

    /// The saved bytes within `range`, each with its offset. Of two that overlap, the later wins.
    fn parts(&self, range: Range<u64>) -> impl Iterator<Item = (&Saved, u64, Bytes)> {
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

    fn cut(bursts: &[(u64, u64, u64)], saved: &[Range<u8>]) -> Vec<(Vec<u8>, u64)> {
        let burst = |&(offset, len, flags)| Burst { offset, len, flags, ..Burst::default() };
        let save = |range: &Range<u8>| Saved {
            offset: range.start.into(),
            bytes: range.clone().collect::<Vec<_>>().into(),
            time: 0,
        };
        let ring = Ring {
            bursts: bursts.iter().map(burst).collect(),
            saved: saved.iter().map(save).collect(),
        };
        let bytes =
            |stretch: &Stretch| stretch.parts.iter().flat_map(|part| part.to_vec()).collect();
        ring.stretches().iter().map(|stretch| (bytes(stretch), stretch.missing)).collect()
    }

    fn bytes(range: Range<u8>) -> Vec<u8> {
        range.collect()
    }

    #[test]
    fn bursts_are_cut_from_padded_and_split_payloads() {
        let found = cut(&[(0, 10, 0), (10, 30, 0)], &[0..24, 20..48]);
        assert_eq!(found, [(bytes(0..10), 0), (bytes(10..40), 0)]);
    }

    #[test]
    fn holes_split_a_burst_and_are_counted() {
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
