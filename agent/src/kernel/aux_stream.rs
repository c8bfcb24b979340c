//! The events of one CPU that write to an AUX ring, with the records that announce their data.

use std::io;

use super::{
    AuxRing, FieldReader, PerfEvent, RecordRing,
    abi::{aux, record},
};

/// What a record of an [`AuxStream`] says. The events must sample the time and nothing else.
pub enum AuxNews {
    Data(AuxData),
    /// An event was about to start, at this time.
    Started(u64),
    /// The word that identifies the hardware's data in a shared buffer.
    HardwareId(u64),
}

/// A piece of the AUX ring that the kernel has finished.
#[derive(Clone, Copy, Debug, Default)]
pub struct AuxData {
    pub time: u64,
    /// The position in the ring, in bytes since it was mapped.
    pub start: u64,
    pub len: u64,
    /// `PERF_AUX_FLAG_*`. If records were lost, an empty piece has `TRUNCATED` and `PARTIAL`.
    pub flags: u64,
    /// The number of bytes before this piece that no record announced.
    pub skipped: u64,
}

/// How an [`AuxStream`] is mapped.
#[derive(Clone, Copy, Debug)]
pub struct AuxLayout {
    pub aux_bytes: u64,
    pub record_bytes: usize,
    /// Whether the kernel keeps only the newest data.
    pub overwrites: bool,
    /// Whether the hardware's buffer is smaller than the ring, so that it cannot fill it at once.
    pub has_small_buffer: bool,
}

pub struct AuxStream {
    pub aux: AuxRing,
    pub ring: RecordRing,
    /// The first event owns the rings.
    pub events: Vec<Box<dyn PerfEvent>>,
    layout: AuxLayout,
    /// The position at which the last announced piece ends.
    pub announced: u64,
    /// The position up to which the kernel may reuse the AUX ring.
    pub released: u64,
}

impl AuxStream {
    /// Maps the rings of the first event, and sends the output of the others there.
    pub fn map(events: Vec<Box<dyn PerfEvent>>, layout: AuxLayout) -> io::Result<Self> {
        let ring = events[0].map(layout.record_bytes)?;
        let aux = events[0].map_aux(&ring, layout.aux_bytes as usize, layout.overwrites)?;
        events[1..].iter().try_for_each(|event| event.set_output(&*events[0]))?;
        Ok(Self { aux, ring, events, layout, announced: 0, released: 0 })
    }

    /// Replaces the rings with empty ones. That is the only way to move the kernel's position back
    /// to the start of the ring. The events must be switched off.
    pub fn renew(self) -> io::Result<Self> {
        let Self { aux, ring, events, layout, .. } = self;
        drop((aux, ring));
        Self::map(events, layout)
    }

    /// Enables or disables all events, even if that fails for one of them.
    pub fn switch(&self, on: bool) -> io::Result<()> {
        let switch = |event: &dyn PerfEvent| if on { event.enable() } else { event.disable() };
        let results: Vec<_> = self.events.iter().map(|event| switch(&**event)).collect();
        results.into_iter().collect()
    }

    /// Starts events again that the kernel has stopped after a loss. From Linux 6.11 until about
    /// 6.15, such an event still counts as active, so enabling it alone would do nothing.
    pub fn restart(&self) -> io::Result<()> {
        self.switch(false).and(self.switch(true))
    }

    /// Returns the number of bytes that the kernel may still write, as far as its records show.
    pub fn free(&self) -> u64 {
        self.aux.size().saturating_sub(self.announced - self.released)
    }

    /// Returns the position up to which the kernel has written, whether or not it has announced that.
    pub fn written(&self) -> u64 {
        self.announced + (self.aux.head().wrapping_sub(self.announced) as i32).max(0) as u64
    }

    /// Lets the kernel reuse everything before `position`.
    pub fn release(&mut self, position: u64) {
        self.released = self.released.max(position);
        self.aux.release(self.released);
    }

    /// Reads all waiting records.
    pub fn drain(&mut self, each: &mut dyn FnMut(AuxNews)) {
        let Self { ring, layout, announced, .. } = self;
        ring.drain(&mut |raw| {
            let mut fields = FieldReader(raw.body);
            let [first, second, third, fourth] = [(); 4].map(|()| fields.u64());
            each(match raw.kind {
                record::AUX_OUTPUT_HW_ID => AuxNews::HardwareId(first),
                record::ITRACE_START => AuxNews::Started(second),
                record::AUX => {
                    let data = locate(layout, *announced, first, second, third);
                    *announced = data.start + data.len;
                    AuxNews::Data(AuxData { time: fourth, ..data })
                }
                // A lost record may have said that the kernel has disabled the event.
                record::LOST => AuxNews::Data(AuxData {
                    time: third,
                    start: *announced,
                    flags: aux::TRUNCATED | aux::PARTIAL,
                    ..AuxData::default()
                }),
                _ => return,
            });
        });
    }
}

/// Finds the data that an AUX record announces, given where the previous data ended.
fn locate(layout: &AuxLayout, announced: u64, offset: u64, len: u64, flags: u64) -> AuxData {
    let (start, len) = match flags & aux::OVERWRITE != 0 {
        // In a snapshot, CoreSight drivers up to Linux 4.19 report the whole ring as new, with the
        // position in the ring at which the new data ends.
        true if layout.has_small_buffer && len == layout.aux_bytes => {
            (announced, offset.wrapping_sub(announced) % layout.aux_bytes)
        }
        true => (offset.wrapping_sub(len), len),
        false => (offset, len),
    };
    // A 32-bit kernel's positions wrap at 2^32.
    let skipped = (start.wrapping_sub(announced) as i32).max(0) as u64;
    AuxData { time: 0, start: announced + skipped, len, flags, skipped }
}
