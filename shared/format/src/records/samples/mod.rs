//! Sampled events and their samples.
//!
//! Samples travel in batches. Each batch stands alone, so that damage costs one batch and a live
//! reader keeps no history. Its data is a run of operations, each a LEB128 *head* and its operands;
//! `docs/sampling.md` lists them. A stack is defined once in a batch, and times are written as their
//! distance from a steady beat, so a typical sample takes three bytes.

mod decode;
mod encode;

pub use decode::{BatchSample, SampleBatch, StackFrame};
pub use encode::{NewSample, SampleEncoder};
use serde::{Deserialize, Serialize};

use crate::capture::{MAX_DATA, Record};

/// The longest batch that a reader accepts, unpacked.
pub const MAX_BATCH_BYTES: usize = 4 * MAX_DATA;
/// The most frames that the stacks of a batch's samples have together. Stacks share their callers,
/// so a small batch could otherwise stand for billions.
pub const MAX_BATCH_FRAMES: usize = 8 << 20;

/// An event that was sampled. It precedes its samples.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampledEvent {
    /// Events are numbered from 0, in the order of the command line.
    pub id: u32,
    /// The event's name, with the modifiers that were in force, such as `cycles:u`.
    pub name: String,
    /// What periods count: `ns` for the clocks, otherwise empty.
    pub unit: String,
    /// Samples a second, or 0 if the period was fixed.
    pub frequency: u64,
    /// Events between samples, or 0 if the kernel adjusted it to a frequency.
    pub period: u64,
    /// Whether samples hold call stacks, or copies to unwind.
    pub stacks: bool,
}

impl Record for SampledEvent {
    const KIND: u16 = 64;
}

/// A batch of samples, which follows the record. [`SampleBatch::decode`] reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Samples {
    pub count: u32,
}

impl Record for Samples {
    const KIND: u16 = 65;
    const COMPRESS: bool = true;
}

/// What an event has missed since its last such record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampleLoss {
    pub event: u32,
    /// Samples that the kernel dropped, because a ring was full.
    pub full_ring: u64,
    /// Samples that the agent dropped, because the link or the disk was too slow.
    pub slow_link: u64,
    /// How often the kernel paused the event for firing too fast.
    pub throttled: u64,
}

impl Record for SampleLoss {
    const KIND: u16 = 67;
}

/// How far a sampled event had counted when recording ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampledTotal {
    pub event: u32,
    /// `None` if the event never ran.
    pub count: Option<u64>,
}

impl Record for SampledTotal {
    const KIND: u16 = 66;
}

/// A taken branch in the branch stack of a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TakenBranch {
    pub from: u64,
    pub to: u64,
    pub mispredicted: bool,
}

/// The user registers and stack of a sample, for the host to unwind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackCopy<'a> {
    pub registers: CopiedRegisters<'a>,
    /// The memory from the stack pointer upwards.
    pub bytes: &'a [u8],
}

/// The user registers of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopiedRegisters<'a> {
    /// Only the four registers that version 1.0 recorded, for 64-bit programs. `lr` is 0 on x86-64.
    Frame { pc: u64, sp: u64, fp: u64, lr: u64 },
    /// The registers as perf gives them. `mask` has a bit for each one in perf's numbering for the
    /// device, and `values` has eight little-endian bytes for each bit.
    All { is_64_bit: bool, mask: u64, values: &'a [u8] },
}

/// The operations other than a sample. Their head is `2 * op + 1`; a sample's is `2 * frame`.
mod op {
    /// Starts a new source, and makes it the current one. The operands are its event, CPU, process
    /// and thread.
    pub const NEW_SOURCE: u64 = 0;
    /// Returns to an earlier source. The operand is its index.
    pub const SOURCE: u64 = 1;
    /// Signed change to the source's period.
    pub const PERIOD: u64 = 2;
    /// Caller, count, then the signed distance of each address from the last one defined.
    pub const USER_FRAMES: u64 = 3;
    pub const KERNEL_FRAMES: u64 = 4;
    /// Signed change to the source's link register.
    pub const LINK: u64 = 5;
    /// PC, SP, FP, LR, length and bytes, for the next sample only.
    pub const COPY: u64 = 6;
    /// Whether the program is 64-bit, the mask of its registers, the length of the copy, and then
    /// the registers and the copy as plain bytes. It is for the next sample only.
    pub const FULL_COPY: u64 = 7;
    /// A count, and for each branch the signed distance of its target from the last address defined,
    /// that of its source from its target, and 1 if it was mispredicted. It is for the next sample.
    pub const BRANCHES: u64 = 8;
}

/// The caller of an outermost frame.
const ROOT: u32 = 0;
/// The caller of a frame at which the kernel stopped walking.
const CUT: u32 = 1;
const FIRST_FRAME: u32 = 2;

/// One event on one CPU in one thread, and what its next sample is expected to hold.
#[derive(Clone, Copy, Debug, Default)]
struct SampleSource {
    /// Event, CPU, process and thread.
    key: [u32; 4],
    time: u64,
    /// The time between its last two samples; `None` before the first.
    beat: Option<u64>,
    period: u64,
    link: u64,
}

impl SampleSource {
    /// A new source starts from the one before it, which is usually close.
    fn following(previous: Option<&Self>, key: [u32; 4]) -> Self {
        Self { key, beat: None, link: 0, ..previous.copied().unwrap_or_default() }
    }

    fn expected_time(&self) -> u64 {
        self.time.wrapping_add(self.beat.unwrap_or(0))
    }

    fn advance(&mut self, time: u64) {
        self.beat = Some(if self.beat.is_some() { time.wrapping_sub(self.time) } else { 0 });
        self.time = time;
    }
}

#[cfg(test)]
mod tests;
