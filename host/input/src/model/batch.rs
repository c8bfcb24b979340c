//! Some samples, with their stacks and branches.

use std::{hash::BuildHasher, ops::Range};

use coretrail_code::unwind::SampledStack;
use coretrail_decode::Address;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::EventId;

/// Names a stack of one [`DecodedSamples`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);

/// A taken branch of a sample's branch stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampledBranch {
    pub from: Address,
    pub to: Address,
    pub mispredicted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    /// On the clock of the side-band records.
    pub time: u64,
    pub period: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    pub event: EventId,
    pub stack: StackId,
    /// A part of [`DecodedSamples::branches`], newest first.
    pub branches: Range<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct DecodedSamples {
    /// Those of one CPU are in time order.
    pub list: Vec<Sample>,
    pub branches: Vec<SampledBranch>,
    stacks: Vec<SampledStack>,
    by_hash: FxHashMap<u64, StackId>,
}

impl DecodedSamples {
    /// Adds a stack without looking for its like.
    pub fn add(&mut self, stack: SampledStack) -> StackId {
        self.stacks.push(stack);
        StackId(self.stacks.len() as u32 - 1)
    }

    pub fn intern(&mut self, stack: &SampledStack) -> StackId {
        let hash = FxBuildHasher.hash_one(stack);
        self.by_hash.get(&hash).copied().filter(|&id| self.stack(id) == stack).unwrap_or_else(
            || {
                let id = self.add(stack.clone());
                self.by_hash.insert(hash, id);
                id
            },
        )
    }

    pub fn stack(&self, id: StackId) -> &SampledStack {
        &self.stacks[id.0 as usize]
    }

    pub fn branches_of(&self, sample: &Sample) -> &[SampledBranch] {
        &self.branches[sample.branches.start as usize..sample.branches.end as usize]
    }

    pub fn has_callers(&self) -> bool {
        self.stacks.iter().any(|stack| stack.frames.len() > 1)
    }
}
