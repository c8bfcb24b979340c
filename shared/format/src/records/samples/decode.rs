//! Unpacks a batch of samples.

use super::{
    CUT, CopiedRegisters, FIRST_FRAME, MAX_BATCH_BYTES, MAX_BATCH_FRAMES, SampleSource, Samples,
    StackCopy, TakenBranch, op,
};
use crate::capture::{FormatError, Record};

/// A node of a batch's tree of stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackFrame {
    /// The calling frame, as an earlier index in [`SampleBatch::frames`].
    pub caller: Option<u32>,
    /// Where execution was, for the innermost kernel and user frames; otherwise a return address.
    pub address: u64,
    pub kernel: bool,
    /// The stack goes on beyond its outermost recorded frame.
    pub cut: bool,
}

/// One sample of a [`SampleBatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchSample {
    /// The [`SampledEvent`](super::SampledEvent) with this `id`.
    pub event: u32,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub period: u64,
    /// The innermost frame, as an index in [`SampleBatch::frames`].
    pub frame: u32,
    /// AArch64's link register, or 0.
    pub link: u64,
    /// An index in [`SampleBatch::copies`].
    pub copy: Option<u32>,
    /// Where its branch stack begins and ends in [`SampleBatch::branches`].
    pub branches: [u32; 2],
}

/// The samples of one record, in time order for each CPU only.
#[derive(Clone, Debug, Default)]
pub struct SampleBatch<'a> {
    pub frames: Vec<StackFrame>,
    pub samples: Vec<BatchSample>,
    pub copies: Vec<StackCopy<'a>>,
    pub branches: Vec<TakenBranch>,
}

impl<'a> SampleBatch<'a> {
    /// Reads the data of a [`Samples`] record.
    pub fn decode(data: &'a [u8]) -> Result<Self, FormatError> {
        let batch = (data.len() <= MAX_BATCH_BYTES).then(|| Self::parse(Operands(data)));
        batch.flatten().ok_or(FormatError::BadRecord(Samples::KIND))
    }

    /// The frames from `frame` outwards.
    pub fn stack(&self, frame: u32) -> impl Iterator<Item = &StackFrame> {
        let at = |index: u32| self.frames.get(index as usize);
        std::iter::successors(at(frame), move |frame| at(frame.caller?))
    }

    fn parse(mut input: Operands<'a>) -> Option<Self> {
        let mut batch = Self::default();
        let mut sources: Vec<SampleSource> = Vec::new();
        let mut current = 0;
        let mut address = 0;
        let mut copy = None;
        let mut depths = Vec::<u32>::new();
        let mut room = MAX_BATCH_FRAMES;
        while !input.0.is_empty() {
            let head = input.number()?;
            if head & 1 == 0 {
                let frame = u32::try_from(head / 2).ok()?.checked_sub(FIRST_FRAME)?;
                room = room.checked_sub(*depths.get(frame as usize)? as usize)?;
                let source = sources.get_mut(current)?;
                source.advance(input.step(source.expected_time())?);
                let SampleSource { key: [event, cpu, pid, tid], time, period, link, .. } = *source;
                let copy = copy.take();
                let first_branch = batch.samples.last().map_or(0, |previous| previous.branches[1]);
                let branches = [first_branch, batch.branches.len() as u32];
                let sample =
                    BatchSample { event, cpu, pid, tid, time, period, frame, link, copy, branches };
                batch.samples.push(sample);
                continue;
            }
            match head / 2 {
                op::NEW_SOURCE => {
                    let key = [input.word()?, input.word()?, input.word()?, input.word()?];
                    sources.push(SampleSource::following(sources.get(current), key));
                    current = sources.len() - 1;
                }
                op::SOURCE => current = input.word()? as usize,
                op @ (op::PERIOD | op::LINK) => {
                    let source = sources.get_mut(current)?;
                    let field = if op == op::LINK { &mut source.link } else { &mut source.period };
                    *field = input.step(*field)?;
                }
                op @ (op::USER_FRAMES | op::KERNEL_FRAMES) => {
                    let under = input.word()?;
                    let kernel = op == op::KERNEL_FRAMES;
                    let mut caller = under.checked_sub(FIRST_FRAME);
                    let cut = match caller {
                        Some(index) => batch.frames.get(index as usize)?.cut,
                        None => under == CUT,
                    };
                    for _ in 0..input.word()? {
                        address = input.step(address)?;
                        depths.push(caller.map_or(0, |caller| depths[caller as usize]) + 1);
                        batch.frames.push(StackFrame { caller, address, kernel, cut });
                        caller = Some(batch.frames.len() as u32 - 1);
                    }
                }
                op::COPY => {
                    let (pc, sp) = (input.number()?, input.number()?);
                    let fp = input.number()?;
                    let lr = input.number()?;
                    let len = input.word()?;
                    let bytes = input.0.split_off(..len as usize)?;
                    copy = Some(batch.copies.len() as u32);
                    let registers = CopiedRegisters::Frame { pc, sp, fp, lr };
                    batch.copies.push(StackCopy { registers, bytes });
                }
                op::FULL_COPY => {
                    let is_64_bit = input.number()? != 0;
                    let mask = input.number()?;
                    let len = input.word()?;
                    let values = input.0.split_off(..mask.count_ones() as usize * 8)?;
                    let bytes = input.0.split_off(..len as usize)?;
                    copy = Some(batch.copies.len() as u32);
                    let registers = CopiedRegisters::All { is_64_bit, mask, values };
                    batch.copies.push(StackCopy { registers, bytes });
                }
                op::BRANCHES => {
                    for _ in 0..input.word()? {
                        let to = input.step(address)?;
                        address = input.step(to)?;
                        let mispredicted = input.number()? != 0;
                        batch.branches.push(TakenBranch { from: address, to, mispredicted });
                    }
                }
                _ => return None,
            }
        }
        Some(batch)
    }
}

struct Operands<'a>(&'a [u8]);

impl Operands<'_> {
    fn number(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn word(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    /// Reads a zigzag-encoded difference, and adds it to `from`.
    fn step(&mut self, from: u64) -> Option<u64> {
        self.number().map(|zigzag| from.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg()))
    }
}
