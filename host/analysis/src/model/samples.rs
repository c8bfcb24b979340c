//! Samples, with each distinct stack stored once.

use std::{ops::Range, sync::Arc};

use coretrail_decode::Address;
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SampledEvent {
    pub name: String,
    /// Samples that the kernel or the agent dropped.
    pub lost: u64,
    /// How often the kernel throttled the event.
    pub throttled: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// The sampled instruction, then return addresses, outward. There are no context markers.
    pub frames: Vec<Address>,
    /// How many of the leading frames are the kernel's. The frame after them is where user code
    /// was interrupted, not a return address.
    pub kernel_frames: usize,
    /// Outer frames are missing.
    pub cut: bool,
}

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
    /// An index into [`Samples::events`].
    pub event: u32,
    pub stack: StackId,
    /// A part of [`Samples::branches`], newest first.
    pub branches: Range<u32>,
}

#[derive(Debug, Default)]
pub struct Samples {
    pub events: Vec<SampledEvent>,
    pub list: Vec<Sample>,
    pub branches: Vec<Branch>,
    stacks: Vec<Arc<Stack>>,
    ids: FxHashMap<Arc<Stack>, StackId>,
}

impl Samples {
    pub fn intern(&mut self, stack: &Stack) -> StackId {
        if let Some(&id) = self.ids.get(stack) {
            return id;
        }
        let (id, stack) = (StackId(self.stacks.len() as u32), Arc::new(stack.clone()));
        self.stacks.push(stack.clone());
        self.ids.insert(stack, id);
        id
    }

    pub fn stack(&self, id: StackId) -> &Stack {
        &self.stacks[id.0 as usize]
    }

    pub fn branches_of(&self, sample: &Sample) -> &[Branch] {
        &self.branches[sample.branches.start as usize..sample.branches.end as usize]
    }

    /// Whether any sample has a caller.
    pub fn has_stacks(&self) -> bool {
        self.stacks.iter().any(|stack| stack.frames.len() > 1)
    }

    /// Drops the samples and their stacks, and keeps the events.
    pub fn clear(&mut self) {
        *self = Self { events: std::mem::take(&mut self.events), ..Self::default() };
    }
}
