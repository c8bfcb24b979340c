//! A batch of samples, with their stacks and branches.

use std::{hash::BuildHasher, ops::Range};

use coretrail_code::unwind::SampledStack;
use coretrail_decode::Address;
use coretrail_format::records::OperationKind;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// Identifies one of [`Samples::events`](super::Samples::events) by its position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EventId(pub u32);

/// Identifies a stack within one [`DecodedSamples`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);

/// A taken branch of a sample's branch stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampledBranch {
    /// The address of the branch instruction.
    pub from: Address,
    /// The address of its target.
    pub to: Address,
    /// Whether the CPU reported that it predicted the branch wrongly.
    pub mispredicted: bool,
}

/// What Arm SPE has recorded about the operation that it sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    /// The virtual address that a load or a store accessed, or 0.
    pub data_address: u64,
    /// The bits of [`spe_event`](coretrail_format::records::spe_event).
    pub events: u32,
    /// The cycles from the operation's dispatch until it was complete.
    pub latency: u16,
    /// Whether it is a load, a store, a branch or something else.
    pub kind: OperationKind,
}

/// One sample of one event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    /// When the sample was taken, on the clock of the side-band records.
    pub time: u64,
    /// How many occurrences of the event the sample stands for.
    pub period: u64,
    /// The kernel's ID of the process that was running.
    pub pid: u32,
    /// The kernel's ID of the thread that was running.
    pub tid: u32,
    /// The CPU, if the input records it.
    pub cpu: Option<u32>,
    /// The event that was sampled.
    pub event: EventId,
    /// The call stack, which [`DecodedSamples::stack`] returns.
    pub stack: StackId,
    /// The sample's branch stack, newest first, as a range of [`DecodedSamples::branches`].
    pub branches: Range<u32>,
    /// The sampled operation, if the event is one of SPE.
    pub operation: Option<Operation>,
}

/// One batch of samples that has been read from the file, with its stacks unwound.
#[derive(Clone, Debug, Default)]
pub struct DecodedSamples {
    /// The samples. Those of one CPU are in time order.
    pub list: Vec<Sample>,
    /// The branch stacks of all the samples, one after another.
    pub branches: Vec<SampledBranch>,
    stacks: Vec<SampledStack>,
    by_hash: FxHashMap<u64, StackId>,
}

impl DecodedSamples {
    /// Makes room for `count` samples, each with a stack of its own.
    pub(crate) fn reserve(&mut self, count: usize) {
        self.list.reserve(count);
        self.stacks.reserve(count);
    }

    /// Adds a stack, without checking whether an equal one is already there.
    pub(crate) fn add(&mut self, stack: SampledStack) -> StackId {
        self.stacks.push(stack);
        StackId(self.stacks.len() as u32 - 1)
    }

    /// Adds a stack, unless an equal one was interned before.
    pub(crate) fn intern(&mut self, stack: &SampledStack) -> StackId {
        let hash = FxBuildHasher.hash_one(stack);
        self.by_hash.get(&hash).copied().filter(|&id| self.stack(id) == stack).unwrap_or_else(
            || {
                let id = self.add(stack.clone());
                self.by_hash.insert(hash, id);
                id
            },
        )
    }

    /// Returns the stack with this ID, which must come from this batch.
    pub fn stack(&self, id: StackId) -> &SampledStack {
        &self.stacks[id.0 as usize]
    }

    /// Returns the branch stack of one of this batch's samples, newest first.
    pub fn branches_of(&self, sample: &Sample) -> &[SampledBranch] {
        &self.branches[sample.branches.start as usize..sample.branches.end as usize]
    }

    /// Returns whether any stack has more than the sampled address.
    pub(crate) fn has_callers(&self) -> bool {
        self.stacks.iter().any(|stack| stack.frames.len() > 1)
    }
}
