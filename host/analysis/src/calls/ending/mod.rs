//! The last things that a thread did before its program crashed, or it reached a trigger.

mod calls;
mod watcher;

use std::collections::VecDeque;

use coretrail_decode::{Address, Branch, FileOffset, ImageId};
use coretrail_input::{
    Input,
    model::{Filter, Scope},
};

use watcher::Watcher;

use super::{Break, Call};
use crate::{
    flow::Collector,
    profile::{FunctionId, Functions},
};

/// How many calls, and how many branches, are kept.
const KEPT: usize = 32;

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    pub function: FunctionId,
    pub image: ImageId,
    pub offset: FileOffset,
}

#[derive(Clone, Copy, Debug)]
pub struct LastFrame {
    pub call: Call,
    /// Where the frame stands: at its call, or at the instruction that did not run.
    pub site: Option<Spot>,
}

#[derive(Clone, Copy, Debug)]
pub enum LastCall {
    Call { call: Call, depth: usize },
    Gap(Break),
}

#[derive(Clone, Copy, Debug)]
pub struct LastBranch {
    pub branch: Branch,
    pub taken: bool,
    pub from: Spot,
    pub address: Address,
    /// What ran next, unless the flow broke.
    pub to: Option<Spot>,
}

/// The end of one thread's trace. What the kernel did about the crash is left out.
#[derive(Debug)]
pub struct Ending {
    pub functions: Functions,
    pub scope: Scope,
    /// The exception that ended the flow, and the first instruction that did not run.
    pub exception: Option<(u16, Option<Address>)>,
    /// It is the moment at which the thread reached the recording's trigger.
    pub at_trigger: bool,
    /// Innermost first.
    pub stack: Vec<LastFrame>,
    /// Oldest first.
    pub calls: Vec<LastCall>,
    /// Oldest first.
    pub branches: Vec<LastBranch>,
}

impl Ending {
    /// Finds the ending of the admitted thread that most likely crashed: one that ended in a fault,
    /// else one that was raising a signal, else the last to run. The trace of a thread that reached
    /// the trigger counts only up to there.
    pub fn collector(input: &Input, filter: Filter) -> impl Collector<Output = Option<Self>> {
        Watcher::new(input, filter)
    }
}

fn keep<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() > KEPT {
        list.pop_front();
    }
    list.push_back(item);
}
