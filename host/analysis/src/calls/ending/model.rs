//! What is known about the end of a thread's trace.

use std::collections::VecDeque;

use coretrail_decode::{Address, Branch, FileOffset, ImageId};
use coretrail_input::model::{Filter, Scope};

use crate::{
    calls::{
        event::{Break, Call},
        waits::ExplainedWait,
    },
    profile::{FunctionId, Functions},
};

/// How many calls, and how many branches, are shown.
pub(super) const KEPT: usize = 32;

/// Says which ending to look for.
#[derive(Clone, Debug, Default)]
pub struct EndingRequest {
    /// The threads to choose from.
    pub threads: Filter,
    /// Gives no ending unless a thread ended in a fault, or in the handler of one.
    pub only_a_fault: bool,
    /// Asks for [`Ending::threads`].
    pub every_thread: bool,
}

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
    /// If a loop begins with this branch, its length and its number of rounds.
    pub repetition: Option<Repetition>,
}

/// Some branches that followed each other several times. They are listed once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repetition {
    /// The number of branches in one round.
    pub branches: usize,
    /// The number of rounds.
    pub times: usize,
    /// Whether earlier rounds may have gone before the first one that was kept.
    pub is_open: bool,
}

/// A thread that was still alive when the recording ended.
#[derive(Debug)]
pub struct ThreadEnd {
    /// The thread, and the CPU on which it was last traced.
    pub scope: Scope,
    /// The frames, innermost first. There are none if the trace holds nothing of the thread.
    pub stack: Vec<LastFrame>,
    /// The wait that the thread was in. It was running if there is none.
    pub wait: Option<ExplainedWait>,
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
    /// The signal handler that ran after this fault, if the interrupted code never went on.
    pub handler: Option<FunctionId>,
    /// Whether the last branch led straight to the instruction that did not run.
    pub stopped_at_target: bool,
    /// The frames, innermost first.
    pub stack: Vec<LastFrame>,
    /// The last calls, oldest first.
    pub calls: Vec<LastCall>,
    /// The last branches, oldest first.
    pub branches: Vec<LastBranch>,
    /// The threads that were still alive at the end, if they were asked for.
    pub threads: Vec<ThreadEnd>,
}

/// Appends an item, and drops the oldest one if the list has `most` already.
#[inline]
pub(super) fn keep<T>(list: &mut VecDeque<T>, most: usize, item: T) {
    if list.len() >= most {
        list.pop_front();
    }
    list.push_back(item);
}
