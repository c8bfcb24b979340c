//! Records Arm SPE. The core writes its records straight into an AUX ring, and they reach the capture
//! unchanged.

use coretrail_format::{
    Failure,
    capture::MAX_DATA,
    records::{SpeData, SpeEvent, SpeOperation, SpeRecords},
};

use crate::{
    counters::events::{EventOpener, Member},
    device::access,
    kernel::{Attr, AuxLayout, AuxNews, AuxStream, abi::aux},
    link::Link,
    workload::Feed,
};

/// The core stops for an interrupt after this many bytes, so each piece fits one frame.
const WATERMARK: u32 = MAX_DATA as u32;
/// A busy core that is sampled at the default interval fills this in about 0.2 s.
const LARGEST_RING: u64 = 8 << 20;
const SMALLEST_RING: u64 = 64 << 10;

/// One SPE event on one CPU.
pub struct SpeFeed {
    pub event: usize,
    cpu: u32,
    pub attr: Attr,
    pub stream: AuxStream,
    buffer: Vec<u8>,
    was_ever_full: bool,
}

impl SpeFeed {
    /// Opens `member` on `cpu`, disabled. `share` is the most memory that its ring may take.
    pub fn open(
        opener: &EventOpener<'_>,
        member: &Member<'_>,
        cpu: u32,
        share: u64,
    ) -> Result<Self, Failure> {
        let (kernel, mut attr) = (opener.kernel, member.encoding.attr);
        let page = kernel.system().page_size;
        let smallest = SMALLEST_RING.max(2 * page as u64);
        let mut aux_bytes = 1 << share.clamp(smallest, LARGEST_RING).ilog2();
        loop {
            attr.aux_watermark = WATERMARK.min((aux_bytes / 4) as u32).max(page as u32);
            let events =
                opener.target.open_events(kernel, &attr, cpu).map_err(|(pid, error)| {
                    let name = member.event.name();
                    match error.raw_os_error() {
                        Some(libc::EBUSY) => Failure::new(
                            format!(
                                "cannot open {name}: SPE serves one event at a time, and is in use"
                            ),
                            "give only one SPE event, and stop any other profiler that uses SPE",
                        ),
                        _ => access::open_failure(kernel, &name, &attr, pid, &error),
                    }
                })?;
            let record_bytes = (aux_bytes as usize / 32).max(page);
            let layout =
                AuxLayout { aux_bytes, record_bytes, overwrites: false, has_small_buffer: false };
            match AuxStream::map(events, layout) {
                Ok(stream) => {
                    return Ok(Self {
                        event: member.position,
                        cpu,
                        attr,
                        stream,
                        buffer: Vec::new(),
                        was_ever_full: false,
                    });
                }
                Err(_) if aux_bytes > smallest => aux_bytes /= 2,
                Err(error) => return Err(access::map_failure(kernel, aux_bytes as usize, &error)),
            }
        }
    }

    pub fn as_feed(&mut self) -> Feed<'_> {
        Feed { cpu: self.cpu, attr: self.attr, events: &mut self.stream.events }
    }

    pub fn announcement(&self) -> SpeEvent {
        SpeEvent { event: self.event as u32, clock: self.stream.ring.clock() }
    }

    /// Sends what the core has finished, and shows each operation to `note`. Returns the number of
    /// records for which the link had no room. Once sampling `is_over`, it waits for room instead.
    pub fn drain(
        &mut self,
        link: &Link,
        is_over: bool,
        note: &mut dyn FnMut(&SpeOperation),
    ) -> u64 {
        let mut pieces = Vec::new();
        self.stream.drain(&mut |news| {
            if let AuxNews::Data(piece) = news {
                pieces.push(piece);
            }
        });
        let mut dropped = 0;
        for piece in &pieces {
            self.buffer.clear();
            self.stream.aux.copy(piece.start, piece.len as usize, &mut self.buffer);
            self.stream.release(piece.start + piece.len);
            let mut record = SpeData {
                event: self.event as u32,
                cpu: self.cpu,
                time: piece.time,
                count: SpeRecords::new(&self.buffer).inspect(&mut *note).count() as u32,
                collided: piece.flags & aux::COLLISION != 0,
                truncated: piece.flags & aux::TRUNCATED != 0,
            };
            if !is_over && !link.has_room(self.buffer.len()) {
                dropped += u64::from(std::mem::take(&mut record.count));
                self.buffer.clear();
            }
            if !self.buffer.is_empty() || record.collided || record.truncated {
                link.send(&record, &self.buffer);
            }
        }
        let is_full = pieces.iter().any(|piece| piece.flags & aux::TRUNCATED != 0);
        self.was_ever_full |= is_full;
        // These fail only if the CPU has gone offline, which is reported elsewhere.
        if !is_over && is_full {
            let _ = self.stream.restart();
        } else if !is_over && self.was_ever_full {
            // From Linux 6.11 until about 6.15, the event of a thread that met the full ring goes
            // off again at its next context switch, without a record.
            let _ = self.stream.switch(true);
        }
        dropped
    }
}
