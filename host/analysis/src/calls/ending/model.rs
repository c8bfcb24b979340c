//! What is known about the end of a thread's trace.

use std::collections::VecDeque;

use coretrail_decode::{Address, Branch, FileOffset, ImageId};
use coretrail_input::model::Scope;

use crate::{
    calls::event::{Break, Call},
    profile::{FunctionId, Functions},
};

/// How many calls, and how many branches, are kept.
pub(super) const KEPT: usize = 32;

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    /// The function that holds it.
    pub function: FunctionId,
    /// The image that holds it.
    pub image: ImageId,
    /// Its position in the image.
    pub offset: FileOffset,
}

/// A frame of the stack at the end.
#[derive(Clone, Copy, Debug)]
pub struct LastFrame {
    /// The function, and how it was entered.
    pub call: Call,
    /// Where the frame stands: at its call, or at the instruction that did not run.
    pub site: Option<Spot>,
    /// How many of the frames above this one are functions that were inlined at the same site.
    pub inlined_above: usize,
}

/// An entry in the list of the last calls.
#[derive(Clone, Copy, Debug)]
pub enum LastCall {
    /// A function was entered.
    Call {
        /// The new frame.
        call: Call,
        /// The number of frames below it.
        depth: usize,
    },
    /// Some flow is missing here.
    Gap(Break),
}

/// One of the last branches.
#[derive(Clone, Copy, Debug)]
pub struct LastBranch {
    /// The kind of branch.
    pub branch: Branch,
    /// Whether it was taken.
    pub taken: bool,
    /// The branch instruction.
    pub from: Spot,
    /// The address of that instruction.
    pub address: Address,
    /// What ran next, unless the flow broke.
    pub to: Option<Spot>,
}

/// The end of one thread's trace. What the kernel did about the crash is left out.
#[derive(Debug)]
pub struct Ending {
    /// The functions that the other fields refer to.
    pub functions: Functions,
    /// The thread, and the CPU on which it last ran.
    pub scope: Scope,
    /// The exception that ended the flow, and the first instruction that did not run.
    pub exception: Option<(u16, Option<Address>)>,
    /// Whether this is the moment at which the thread reached the recording's trigger.
    pub at_trigger: bool,
    /// The frames, innermost first.
    pub stack: Vec<LastFrame>,
    /// The last calls, oldest first.
    pub calls: Vec<LastCall>,
    /// The last branches, oldest first.
    pub branches: Vec<LastBranch>,
}

/// Appends an item, and drops the oldest one if the list is full.
pub(super) fn keep<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() > KEPT {
        list.pop_front();
    }
    list.push_back(item);
}
