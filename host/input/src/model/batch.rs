//! Some samples, with their stacks and branches.

use std::{hash::BuildHasher, ops::Range};

use coretrail_code::unwind::Stack;
use coretrail_decode::Address;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::EventId;

/// Names a stack of one [`Batch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);

/// A taken branch of a sample's branch stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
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
    /// A part of [`Batch::branches`], newest first.
    pub branches: Range<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// Those of one CPU are in time order.
    pub list: Vec<Sample>,
    pub branches: Vec<Branch>,
    stacks: Vec<Stack>,
    by_hash: FxHashMap<u64, StackId>,
}

impl Batch {
    /// Adds a stack without looking for its like.
    pub fn add(&mut self, stack: Stack) -> StackId {
        self.stacks.push(stack);
        StackId(self.stacks.len() as u32 - 1)
    }

    pub fn intern(&mut self, stack: &Stack) -> StackId {
        let hash = FxBuildHasher.hash_one(stack);
        self.by_hash.get(&hash).copied().filter(|&id| self.stack(id) == stack).unwrap_or_else(
            || {
                let id = self.add(stack.clone());
                self.by_hash.insert(hash, id);
                id
            },
        )
    }

    pub fn stack(&self, id: StackId) -> &Stack {
        &self.stacks[id.0 as usize]
    }

    pub fn branches_of(&self, sample: &Sample) -> &[Branch] {
        &self.branches[sample.branches.start as usize..sample.branches.end as usize]
    }

    pub fn has_callers(&self) -> bool {
        self.stacks.iter().any(|stack| stack.frames.len() > 1)
    }
}
