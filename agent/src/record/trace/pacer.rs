//! When to empty a sink that has no interrupt.
//!
//! Emptying a sink pauses the trace, so it is delayed until the sink is about to wrap. A TMC's
//! pointers show how full it is. If they do not move during capture, the fill level is estimated
//! from the rate of the last chunks.

use crate::{
    coresight::{SinkKind, TraceSink},
    kernel::{Kernel, ReadableFile, parse_number},
    record::time::MILLISECOND,
};

/// The longest wait for the first flush while nothing is known of the rate.
const FIRST_FLUSH: u64 = 50 * MILLISECOND;
/// The rate that is assumed until one is measured, in bytes per millisecond. It is that of a busy core.
pub const FASTEST_RATE: u64 = 400_000;
const LONGEST_GUESS: u64 = 1000 * MILLISECOND;
/// The wait for the first flush while the gauge has shown nothing. It can be long, because the
/// gauge shows a wrap even if its pointers do not move.
const GAUGE_TRIAL: u64 = 10_000 * MILLISECOND;
/// The shortest time between two looks at the gauge. A look may also be this much late.
const SHORTEST_STEP: u64 = MILLISECOND;
/// With the link's own delay, this keeps what a killed recorder loses under a second.
const OLD_AGE: u64 = 400 * MILLISECOND;
/// Pointers that run backwards or miss a large chunk this often in a row are ignored.
const STRIKES: u32 = 3;

/// A TMC's status register, read pointer, write pointer and size.
pub struct FillGauge {
    files: Vec<Box<dyn ReadableFile>>,
    /// An ETR's AXI control register.
    control: Option<Box<dyn ReadableFile>>,
    size: u64,
}

fn read_register(file: &dyn ReadableFile) -> Option<u64> {
    let mut text = [0; 32];
    let len = file.read_at(&mut text, 0).ok()?;
    parse_number(str::from_utf8(&text[..len]).ok()?.trim())
}

impl FillGauge {
    pub fn open(kernel: &dyn Kernel, sink: &TraceSink) -> Option<Self> {
        let files = ["mgmt/sts", "mgmt/rrp", "mgmt/rwp", "mgmt/rsz"].iter();
        let files = files.map(|name| kernel.open(&sink.file(name)).ok()).collect::<Option<_>>()?;
        let control = kernel.open(&sink.file("mgmt/axictl")).ok();
        let control = control.filter(|_| sink.kind == SinkKind::Etr);
        Some(Self { files, control, size: sink.size? })
    }

    fn register(&self, index: usize) -> Option<u64> {
        read_register(&*self.files[index])
    }

    fn has_scattered_pages(&self) -> bool {
        self.control.as_deref().and_then(read_register).is_some_and(|value| value & 1 << 7 != 0)
    }

    /// Returns the size of the buffer in use. If memory is short, the driver silently gives an ETR
    /// a smaller buffer than was asked for. The register shows that once the sink runs.
    pub fn measure_size(&mut self) -> u64 {
        let size = self.register(3).filter(|&words| words > 0 && !self.is_stopped());
        self.size = size.map_or(self.size, |words| words * 4);
        self.size
    }

    /// Whether TMCReady is set, which means that the sink is not capturing.
    pub fn is_stopped(&self) -> bool {
        self.register(0).is_some_and(|status| status & 4 != 0)
    }

    /// Returns the number of bytes in the sink, or `None` if the pointers are meaningless. While the
    /// driver empties the sink, the pointers move backwards, and the `last` reading is returned.
    ///
    /// The pointers of an ETR with scattered pages say nothing, so it reads as empty until it wraps.
    /// A trace that fits is then not paused on a guess.
    pub fn read(&self, last: u64) -> Option<u64> {
        let register = |index| self.register(index);
        if register(0)? & 1 != 0 {
            return Some(self.size);
        }
        if self.has_scattered_pages() {
            return Some(0);
        }
        let (read, write) = (register(1)?, register(2)?);
        if self.is_stopped() || register(1)? != read {
            return Some(last);
        }
        let fill = write.wrapping_sub(read).wrapping_add(if write < read { self.size } else { 0 });
        (fill < self.size).then_some(fill)
    }
}

#[derive(Debug, Default)]
pub struct FlushPacer {
    /// The size that the next chunk can reach without a loss.
    capacity: u64,
    /// Whether a flush loses nothing, so that it can come early.
    lossless: bool,
    /// The highest recent rate, in bytes per millisecond.
    rate: u64,
    emptied: u64,
    /// When the sink's trace was last found to be old.
    aged: u64,
    /// The last look's time, and what the gauge showed.
    seen: (u64, u64),
    gauge_moves: bool,
    strikes: u32,
    /// Whether the trace has outgrown the sink once already.
    long_run: bool,
    step: u64,
    pub next_look: u64,
}

impl FlushPacer {
    pub fn new(capacity: u64, lossless: bool, now: u64) -> Self {
        Self { capacity, lossless, emptied: now, seen: (now, 0), ..Self::default() }
    }

    /// Notes that the sink holds at most `size` bytes.
    pub fn limit(&mut self, size: u64) {
        self.capacity = self.capacity.min(size);
    }

    /// Notes whether a flush would lose nothing now.
    pub fn set_lossless(&mut self, lossless: bool) {
        // Flushes that came early say nothing about whether the rest of the trace would fit.
        self.long_run &= lossless || !self.lossless;
        self.lossless = lossless;
    }

    fn threshold(&self) -> u64 {
        match (self.lossless, self.long_run) {
            (true, _) => self.capacity / 4,
            (false, true) => self.capacity / 2,
            (false, false) => self.capacity - self.capacity / 16,
        }
    }

    /// How long a burst after a quiet spell may take to make `bytes`.
    fn burst_time(&self, bytes: u64) -> u64 {
        let bytes_per_millisecond = if self.lossless { 64 << 10 } else { 16 << 10 };
        bytes / bytes_per_millisecond * MILLISECOND
    }

    /// The longest time between two looks. It limits how much a sudden burst can overwrite.
    fn longest_step(&self) -> u64 {
        self.burst_time(self.capacity).clamp(MILLISECOND, 16 * MILLISECOND)
    }

    /// Nothing that is traced is running, so the driver has emptied the sink.
    pub fn idle(&mut self, now: u64) {
        self.emptied = now;
        self.seen = (now, 0);
        self.next_look = now + self.longest_step();
    }

    /// Whether to flush now.
    pub fn look(&mut self, now: u64, reading: Option<u64>) -> bool {
        let reading = reading.filter(|_| self.strikes < STRIKES);
        if let Some(fill) = reading {
            let (then, before) = std::mem::replace(&mut self.seen, (now, fill));
            self.strikes += u32::from(fill < before);
            self.gauge_moves |= before > 0 && fill > before;
            let rate = fill.saturating_sub(before) * MILLISECOND
                / now.saturating_sub(then).max(SHORTEST_STEP);
            if self.gauge_moves || rate > self.rate {
                self.rate = rate.max(self.rate - self.rate.div_ceil(16));
            }
        }
        let age = now.saturating_sub(self.emptied);
        let (fill, overdue) = match reading {
            Some(fill) if self.gauge_moves => (fill, false),
            Some(fill) if !self.long_run && !self.lossless => {
                (fill, fill == 0 && age >= GAUGE_TRIAL)
            }
            _ => {
                let until_full = self.capacity * MILLISECOND / FASTEST_RATE;
                let first = if self.lossless { 0 } else { until_full };
                let first = first.clamp(2 * SHORTEST_STEP, FIRST_FLUSH);
                let patience = if self.long_run { LONGEST_GUESS } else { first };
                (reading.unwrap_or(0).max(self.rate * (age / MILLISECOND)), age >= patience)
            }
        };
        let left = self.threshold().saturating_sub(fill);
        self.step = (2 * self.step).clamp(SHORTEST_STEP, self.longest_step());
        let until_full = (left * MILLISECOND).checked_div(self.rate).unwrap_or(u64::MAX);
        self.next_look = now + (until_full / 2).clamp(SHORTEST_STEP, self.step);
        // One burst is not enough reason to pause a trace that may still fit.
        let is_imminent =
            until_full < SHORTEST_STEP && (self.long_run || fill >= self.capacity / 2);
        overdue || is_imminent || left == 0
    }

    /// Whether the sink has gone long without being emptied. True once for each such stretch.
    pub fn has_aged(&mut self, now: u64) -> bool {
        let has_aged = now >= self.emptied.max(self.aged) + OLD_AGE;
        if has_aged {
            self.aged = now;
        }
        has_aged
    }

    /// What the gauge last showed.
    pub fn fill(&self) -> u64 {
        self.seen.1
    }

    pub fn is_long_run(&self) -> bool {
        self.long_run
    }

    /// A chunk of `len` bytes has left the sink; `flushed` if the agent caused that.
    pub fn emptied(&mut self, time: u64, len: u64, wrapped: bool, flushed: bool) {
        let age = time.saturating_sub(self.emptied).max(SHORTEST_STEP);
        // A wrapped sink hides the true rate.
        let rate = (len * MILLISECOND).div_ceil(age) << u32::from(wrapped);
        if self.strikes < STRIKES {
            let surprise = flushed && len > self.seen.1 + self.capacity / 2;
            self.strikes = if surprise { self.strikes + 1 } else { 0 };
        }
        if flushed {
            self.rate -= self.rate.div_ceil(4);
        }
        self.rate = self.rate.max(rate);
        self.long_run |= flushed || wrapped;
        self.emptied = time;
        self.seen = (time, 0);
        self.next_look = self.next_look.min(time + SHORTEST_STEP);
    }

    /// Tracing goes on after a flush, with room for `capacity` bytes.
    pub fn resume(&mut self, now: u64, capacity: u64) {
        self.capacity = capacity;
        self.emptied = now;
        self.seen = (now, 0);
        self.long_run = true;
        self.next_look = now + SHORTEST_STEP;
    }

    /// How long the agent can be busy elsewhere.
    pub fn spare_time(&self) -> u64 {
        let until_full = (self.capacity / 4 * MILLISECOND).checked_div(self.rate);
        let room = self.threshold().saturating_sub(self.seen.1);
        until_full.unwrap_or(u64::MAX).min(self.burst_time(room / 2).max(self.longest_step()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a source of `rate` bytes per millisecond into a 64 KiB sink; returns flushes and wraps.
    fn run(rate: u64, total: u64, gauge: fn(u64) -> Option<u64>) -> (u64, u64) {
        const SIZE: u64 = 64 << 10;
        let mut pacer = FlushPacer::new(SIZE, false, 0);
        let mut emptied = 0;
        let mut counts = (0, 0);
        loop {
            let now = pacer.next_look;
            if now / 1000 * rate / 1000 >= total {
                return counts;
            }
            let fill = (now - emptied) / 1000 * rate / 1000;
            if pacer.look(now, gauge(fill.min(SIZE))) {
                pacer.emptied(now, fill.min(SIZE), fill > SIZE, true);
                emptied = now;
                counts = (counts.0 + 1, counts.1 + u64::from(fill > SIZE));
            }
        }
    }

    #[test]
    fn trace_that_fits_is_never_paused() {
        for rate in [10, 300, 2000] {
            assert_eq!(run(rate, 56 << 10, Some), (0, 0), "{rate} bytes/ms");
        }
    }

    #[test]
    fn a_large_sink_leaves_time_for_code_until_it_fills() {
        let mut pacer = FlushPacer::new(4 << 20, false, 0);
        assert_eq!(pacer.spare_time(), 120 * MILLISECOND);
        pacer.look(10_000 * MILLISECOND, Some(3600 << 10));
        assert_eq!(pacer.spare_time(), 16 * MILLISECOND);
    }

    #[test]
    fn trace_ages_from_the_last_chunk() {
        let mut pacer = FlushPacer::new(64 << 10, false, 0);
        pacer.emptied(100 * MILLISECOND, 16, false, false);
        let aged = [450, 500, 550, 900].map(|time| pacer.has_aged(time * MILLISECOND));
        assert_eq!(aged, [false, true, false, true]);
    }

    #[test]
    fn a_long_run_flushes_about_twice_per_sinkful_and_never_wraps() {
        for rate in [100, 2000, 10_000] {
            let (flushes, wraps) = run(rate, 100 << 16, Some);
            assert!((100..=260).contains(&flushes) && wraps == 0, "{rate}: {flushes}, {wraps}");
        }
    }

    #[test]
    fn without_a_true_gauge_the_rate_is_learnt() {
        let gauges: [fn(u64) -> Option<u64>; 3] =
            [|_| None, |fill| Some(fill >> 16 << 16), |fill| Some(fill % 4096)];
        for (gauge, rate) in gauges.into_iter().flat_map(|gauge| [(gauge, 100), (gauge, 5000)]) {
            let (flushes, wraps) = run(rate, 100 << 16, gauge);
            assert!((70..=280).contains(&flushes) && wraps <= 5, "{rate}: {flushes}, {wraps}");
        }
    }
}
