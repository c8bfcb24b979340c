//! The counts of any number of recordings, without their order, threads or CPUs.
//!
//! These types are also the body of a counts file, so no field may change. `docs/merge.md`
//! describes that file.

mod sum;

use std::collections::{BTreeMap, BTreeSet};

use coretrail_code::bytes::Bytes;
use coretrail_format::FindingCode;
use serde::{Deserialize, Serialize};

/// The number of an image, and a file offset in it.
pub type CodeOffset = (u32, u64);

/// The sum of some recordings. The default is the sum of none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MergedCounts {
    /// The number of recordings that were added up.
    pub inputs: u64,
    /// The words with which the commands of all those recordings begin.
    pub command: Option<Vec<String>>,
    /// The number of failed runs that were left out.
    pub left_out: u64,
    /// The first of those runs in alphabetical order, each with its reason.
    pub left_out_names: BTreeSet<String>,
    /// The findings of the recordings.
    pub findings: BTreeMap<FindingCode, CountedFinding>,
    /// The images in which something was counted.
    pub images: BTreeMap<ImageIdentity, CountedImage>,
    /// The counts from trace, if any recording had trace.
    pub trace: Option<TraceCounts>,
    /// The counts of each sampled event, by its name.
    pub events: BTreeMap<String, EventCounts>,
    /// The counts from the branch stacks of samples.
    pub sampled_flow: CountedFlow,
}

/// The findings that have one code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CountedFinding {
    /// The number of recordings that had such a finding.
    pub inputs: u64,
    /// The recording's name, the message and the fix of the first one in alphabetical order.
    pub example: [String; 3],
}

/// Tells whether two recordings ran the same code, wherever it was installed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ImageIdentity {
    /// The build ID, which may be empty.
    pub build_id: Vec<u8>,
    /// The SHA-256 of the image's instructions, or of whatever else identifies it if they are
    /// absent.
    pub digest: [u8; 32],
}

/// One image.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CountedImage {
    /// The number by which the counts refer to the image.
    pub number: u32,
    /// The first of its paths in alphabetical order. There is at least one.
    pub paths: BTreeSet<String>,
    /// Whether the content is only instructions, without ELF headers.
    pub bare: bool,
    /// Where the device's file had its code.
    pub anchor: Option<StoredAnchor>,
    /// The end and the name of each function that ran, by its start. The content may not have them.
    pub symbols: BTreeMap<u64, (u64, String)>,
    /// The image's bytes. They are empty if no recording held them, and are stored after the body.
    #[serde(skip)]
    pub content: Bytes,
}

/// The stored form of [`Anchor`](coretrail_code::elf::Anchor).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StoredAnchor {
    /// The offset has this link-time address.
    Address(u64, u64),
    /// The offset is where the symbol of this name begins.
    Symbol(u64, String),
    /// It is not known which part of the kernel is at offset 0.
    Unknown,
}

/// The counts from trace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TraceCounts {
    /// The size of the trace.
    pub bytes: u64,
    /// The number of its packets.
    pub packets: u64,
    /// The number of instructions that were decoded with an inferred context.
    pub assumed_instructions: u64,
    /// The number of instructions whose path the trace does not give.
    pub unknown_path_instructions: u64,
    /// The number of gaps, by the name of their reason.
    pub gaps: BTreeMap<String, u64>,
    /// The findings that say that instructions are missing.
    pub omissions: BTreeSet<FindingCode>,
    /// The findings that say that instructions may be missing or wrong.
    pub doubts: BTreeSet<FindingCode>,
    /// The blocks and branches.
    pub flow: CountedFlow,
    /// The call tree.
    pub stacks: Stacks,
}

/// The counts of one sampled event.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EventCounts {
    /// The number of samples that were dropped.
    pub lost: u64,
    /// How often the kernel throttled the event.
    pub throttled: u64,
    /// The sum of the periods at each instruction.
    pub instructions: BTreeMap<CodeOffset, u64>,
    /// The call tree, which holds every sample.
    pub stacks: Stacks,
}

/// The counts of blocks, straight runs and taken branches.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CountedFlow {
    /// How often each block's branch was not taken, how often it was taken, and the block's cycles.
    pub blocks: BTreeMap<(CodeOffset, BlockShape), [u64; 3]>,
    /// The runs without a taken branch, by their first instruction and the offset of their last.
    pub ranges: BTreeMap<(CodeOffset, u64), u64>,
    /// The count and the mispredictions of each taken branch, by origin and target.
    pub branches: BTreeMap<(CodeOffset, CodeOffset), [u64; 2]>,
}

/// The stored form of a [`Block`](coretrail_decode::Block), without its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlockShape {
    /// The length in bytes.
    pub len: u32,
    /// The number of instructions.
    pub instructions: u32,
    /// The instruction set: 0 for A64, 1 for A32 and 2 for T32.
    pub isa: u8,
    /// The size of the last instruction in bytes.
    pub last_size: u8,
    /// The branch at the end, if there is one.
    pub branch: Option<BranchShape>,
}

/// The stored form of a [`Branch`](coretrail_decode::Branch).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BranchShape {
    /// The kind: 0 for a jump, 1 for a call, 2 for a return, 3 for an exception return, 4 for
    /// others.
    pub kind: u8,
    /// The distance to the target, for a direct branch.
    pub distance: Option<i32>,
    /// Whether the target comes from a register or from memory.
    pub indirect: bool,
    /// Whether the branch has a condition.
    pub conditional: bool,
    /// Whether it switches between A32 and T32.
    pub exchanges: bool,
}

/// A call tree. A frame's number is higher than its parent's, so parents come first in the map.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stacks(pub BTreeMap<StackKey, StackCounts>);

/// Identifies a frame of a call tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StackKey {
    /// The number of the calling frame, or 0 for an outermost frame.
    pub parent: u32,
    /// The function.
    pub site: StackSite,
    /// How it was entered: 0 by a call, 1 by a jump, 2 by a signal, 3 by an exception, 4 if
    /// unknown.
    pub link: u8,
}

/// The function of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StackSite {
    /// The start of the function. Without a symbol, it is the sampled offset, or `u64::MAX` in
    /// trace.
    Code(CodeOffset),
    /// An address outside every mapping, and whether it is the kernel's.
    Unmapped(u64, bool),
}

/// What was counted in one frame itself.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StackCounts {
    /// The number of the frame, counted from 1.
    pub number: u32,
    /// The instructions, or the sum of the samples' periods.
    pub weight: u64,
    /// The number of samples.
    pub samples: u64,
    /// The number of calls.
    pub calls: u64,
    /// The interpolated cycles.
    pub cycles: u64,
    /// Whether the frame was inferred in any recording.
    pub inferred: bool,
}

impl MergedCounts {
    /// Returns a short name for an image's build, if another image has the same path.
    pub fn build_label(&self, number: u32) -> Option<String> {
        let (identity, image) = self.images.iter().find(|(_, it)| it.number == number)?;
        let rivals = || {
            let others = self.images.iter().filter(|(_, it)| it.number != number);
            others.filter(|(_, it)| !it.paths.is_disjoint(&image.paths))
        };
        rivals().next()?;
        let is_told_by_id = !identity.build_id.is_empty()
            && rivals().all(|(rival, _)| rival.build_id != identity.build_id);
        let bytes = if is_told_by_id { &identity.build_id } else { &identity.digest[..6] };
        Some(coretrail_format::text::hex(bytes))
    }
}
