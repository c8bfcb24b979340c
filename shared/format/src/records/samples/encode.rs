//! Packs samples into a batch.

use super::{
    CUT, CopiedRegisters, FIRST_FRAME, MAX_BATCH_FRAMES, ROOT, SampleSource, StackCopy,
    TakenBranch, op,
};
use crate::capture::MAX_DATA;

/// A sample as the kernel gives it. Stacks run from the innermost frame outwards.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewSample<'a> {
    pub event: u32,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub period: u64,
    pub kernel: &'a [u64],
    pub user: &'a [u64],
    /// The stack went on beyond its last frame.
    pub cut: bool,
    /// AArch64's link register, which may hold the caller of a leaf; otherwise 0.
    pub link: u64,
    pub copy: Option<StackCopy<'a>>,
    /// The branch stack, newest first.
    pub branches: &'a [TakenBranch],
}

/// Builds the data of one [`Samples`](super::Samples) record after another.
#[derive(Debug, Default)]
pub struct SampleEncoder {
    data: Vec<u8>,
    count: u32,
    /// The number of frames in the stacks of all samples together.
    depth: usize,
    sources: Vec<SampleSource>,
    source_numbers: Numbering,
    current: usize,
    frames: Numbering,
    last_address: u64,
}

impl SampleEncoder {
    /// The samples in the open batch.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Returns the encoded bytes of the open batch.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Whether the largest sample that a kernel can give might no longer fit.
    pub fn is_full(&self) -> bool {
        const ROOM: usize = 96 << 10;
        self.data.len() >= MAX_DATA - ROOM || self.depth >= MAX_BATCH_FRAMES - ROOM
    }

    /// Starts the next batch.
    pub fn clear(&mut self) {
        self.data.clear();
        self.sources.clear();
        self.source_numbers.clear();
        self.frames.clear();
        self.count = 0;
        self.depth = 0;
        self.current = 0;
        self.last_address = 0;
    }

    /// Adds a sample. One without any frame is put at address 0, so that it still counts.
    pub fn push(&mut self, sample: &NewSample<'_>) {
        let mut source = self.select([sample.event, sample.cpu, sample.pid, sample.tid]);
        for (op, old, new) in [
            (op::PERIOD, &mut source.period, sample.period),
            (op::LINK, &mut source.link, sample.link),
        ] {
            if *old != new {
                self.operation(op, &[difference(new, *old)]);
                *old = new;
            }
        }
        let empty = sample.user.is_empty() && sample.kernel.is_empty();
        let user = if empty { &[0] } else { sample.user };
        let frame = self.stack(op::USER_FRAMES, if sample.cut { CUT } else { ROOT }, user);
        let frame = self.stack(op::KERNEL_FRAMES, frame, sample.kernel);
        if let Some(StackCopy { registers, bytes }) = sample.copy {
            let len = bytes.len() as u64;
            match registers {
                CopiedRegisters::Frame { pc, sp, fp, lr } => {
                    self.operation(op::COPY, &[pc, sp, fp, lr, len]);
                }
                CopiedRegisters::All { is_64_bit, mask, values } => {
                    self.operation(op::FULL_COPY, &[is_64_bit.into(), mask, len]);
                    self.data.extend_from_slice(values);
                }
            }
            self.data.extend_from_slice(bytes);
        }
        if !sample.branches.is_empty() {
            self.operation(op::BRANCHES, &[sample.branches.len() as u64]);
        }
        for &TakenBranch { from, to, mispredicted } in sample.branches {
            self.number(difference(to, self.last_address));
            self.number(difference(from, to));
            self.number(mispredicted.into());
            self.last_address = from;
        }
        self.number(u64::from(frame) * 2);
        self.number(difference(sample.time, source.expected_time()));
        source.advance(sample.time);
        self.sources[self.current] = source;
        self.count += 1;
        self.depth += user.len() + sample.kernel.len();
    }

    fn select(&mut self, key: [u32; 4]) -> SampleSource {
        if self.sources.get(self.current).is_none_or(|source| source.key != key) {
            let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
            let (index, new) = self.source_numbers.get(pair(key[0], key[1]), pair(key[2], key[3]));
            if new {
                self.sources.push(SampleSource::following(self.sources.get(self.current), key));
                self.operation(op::NEW_SOURCE, &key.map(u64::from));
            } else {
                self.operation(op::SOURCE, &[index.into()]);
            }
            self.current = index as usize;
        }
        self.sources[self.current]
    }

    /// The innermost frame of `addresses` under `caller`, defining those that the batch lacks.
    fn stack(&mut self, op: u64, mut caller: u32, addresses: &[u64]) -> u32 {
        let mut defining = false;
        for (inner, &address) in addresses.iter().enumerate().rev() {
            let (index, new) = self.frames.get(op << 32 | u64::from(caller), address);
            // A new frame has no callees yet, so all the rest are new too.
            if new && !defining {
                self.operation(op, &[caller.into(), inner as u64 + 1]);
                defining = true;
            }
            if new {
                self.number(difference(address, self.last_address));
                self.last_address = address;
            }
            caller = index + FIRST_FRAME;
        }
        caller
    }

    fn operation(&mut self, op: u64, operands: &[u64]) {
        self.number(op * 2 + 1);
        operands.iter().for_each(|&operand| self.number(operand));
    }

    fn number(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.data.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.data.push(value as u8);
    }
}

/// `new - old`, zigzagged so that small steps either way are small numbers.
fn difference(new: u64, old: u64) -> u64 {
    let step = new.wrapping_sub(old) as i64;
    (step << 1 ^ step >> 63) as u64
}

/// Gives each pair of words a number, in order of appearance. This is the recorder's hot path, and
/// a `HashMap` would make the agent slower and larger.
#[derive(Debug, Default)]
struct Numbering {
    keys: Vec<(u64, u64)>,
    /// Open addressing: an index into `keys` plus one, or 0.
    slots: Vec<u32>,
}

impl Numbering {
    fn clear(&mut self) {
        self.keys.clear();
        self.slots.fill(0);
    }

    /// The pair's number, and whether it is new.
    fn get(&mut self, first: u64, second: u64) -> (u32, bool) {
        if self.keys.len() * 2 >= self.slots.len() {
            self.slots = vec![0; (self.slots.len() * 2).max(256)];
            for index in 0..self.keys.len() {
                let slot = self.slot(self.keys[index]);
                self.slots[slot] = index as u32 + 1;
            }
        }
        let slot = self.slot((first, second));
        let new = self.slots[slot] == 0;
        if new {
            self.keys.push((first, second));
            self.slots[slot] = self.keys.len() as u32;
        }
        (self.slots[slot] - 1, new)
    }

    /// The slot that holds `key`, or else the empty one where it belongs.
    fn slot(&self, key: (u64, u64)) -> usize {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (key.0.wrapping_mul(GOLDEN).rotate_left(32) ^ key.1).wrapping_mul(GOLDEN);
        let mut slot = (hash >> 32) as usize;
        loop {
            slot &= self.slots.len() - 1;
            match self.slots[slot] {
                0 => return slot,
                number if self.keys[number as usize - 1] == key => return slot,
                _ => slot += 1,
            }
        }
    }
}
