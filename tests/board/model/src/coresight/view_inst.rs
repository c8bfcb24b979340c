//! ViewInst: the part of a trace unit that decides which instructions are traced.

use std::ops::Range;

use crate::ram::Registers;

const TRCVICTLR: usize = 0x080;
const TRCVIIECTLR: usize = 0x084;
const TRCVISSCTLR: usize = 0x088;
const TRCCNTRLDVR0: usize = 0x140;
const TRCCNTRLDVR1: usize = 0x144;
const TRCACVR0: usize = 0x400;
const TRCACATR0: usize = 0x480;

const COMPARATORS: usize = 8;
const SSSTATUS: u32 = 1 << 9;
const ALWAYS: u32 = 1;

/// One address comparator, or a pair of them.
struct Comparator {
    first: u64,
    last: u64,
    /// A bit for each non-secure exception level at which it never matches.
    ignored_levels: u32,
}

impl Comparator {
    fn new(registers: Registers, first: usize, last: usize) -> Self {
        let value = |index| registers.get_pair(TRCACVR0 + 8 * index, TRCACVR0 + 8 * index + 4);
        let ignored_levels = registers.get(TRCACATR0 + 8 * first) >> 12 & 0xF;
        Self { first: value(first), last: value(last), ignored_levels }
    }

    fn touches(&self, code: &Range<u64>, level: u8) -> bool {
        self.ignored_levels >> level & 1 == 0 && code.start <= self.last && self.first < code.end
    }

    fn covers(&self, code: &Range<u64>, level: u8) -> bool {
        self.touches(code, level) && self.first <= code.start && code.end - 4 <= self.last
    }
}

/// Trace is on for one `window` of cycles in every `period`.
///
/// Hardware does this with two counters and the sequencer. The model takes any enabling event but
/// "always" to be the driver's strobing feature, and reads only the counters' reload values.
struct Strobe {
    window: u64,
    period: u64,
}

pub struct ViewInst {
    excluded_levels: u32,
    include: Vec<Comparator>,
    exclude: Vec<Comparator>,
    start: Vec<Comparator>,
    stop: Vec<Comparator>,
    started: bool,
    strobe: Option<Strobe>,
}

impl ViewInst {
    pub fn new(registers: Registers) -> Self {
        let control = registers.get(TRCVICTLR);
        let select = |mask: u32, width: usize| {
            (0..COMPARATORS / width)
                .filter(|index| mask >> index & 1 != 0)
                .map(|index| Comparator::new(registers, index * width, (index + 1) * width - 1))
                .collect()
        };
        let reload = |offset| u64::from(registers.get(offset) & 0xFFFF).max(1);
        Self {
            excluded_levels: control >> 20 & 0xF,
            include: select(registers.get(TRCVIIECTLR), 2),
            exclude: select(registers.get(TRCVIIECTLR) >> 16, 2),
            start: select(registers.get(TRCVISSCTLR), 1),
            stop: select(registers.get(TRCVISSCTLR) >> 16, 1),
            started: control & SSSTATUS != 0,
            strobe: (control & 0xFF > ALWAYS)
                .then(|| Strobe { window: reload(TRCCNTRLDVR0), period: reload(TRCCNTRLDVR1) }),
        }
    }

    pub fn allows_level(&self, level: u8) -> bool {
        self.excluded_levels >> level & 1 == 0
    }

    /// Whether any of `code` is to be traced. As on silicon, whole blocks are traced or not.
    pub fn shows(&self, code: &Range<u64>, level: u8, cycle: u64) -> bool {
        let touched = |set: &[Comparator]| set.iter().any(|each| each.touches(code, level));
        self.allows_level(level)
            && (self.started || touched(&self.start))
            && (self.include.is_empty() || touched(&self.include))
            && !self.exclude.iter().any(|each| each.covers(code, level))
            && self
                .strobe
                .as_ref()
                .is_none_or(|strobe| (cycle / strobe.window).is_multiple_of(strobe.period))
    }

    /// Updates the start/stop logic with code that has executed.
    pub fn executed(&mut self, code: &Range<u64>, level: u8) {
        let touched = |set: &[Comparator]| set.iter().any(|each| each.touches(code, level));
        self.started = (self.started || touched(&self.start)) && !touched(&self.stop);
    }

    /// The driver reads the start/stop state back, to restore it when the task runs again.
    pub fn save(&self, registers: Registers) {
        let others = registers.get(TRCVICTLR) & !SSSTATUS;
        registers.set(TRCVICTLR, if self.started { others | SSSTATUS } else { others });
    }
}
