//! Each track's open frames and last calls.

use std::collections::VecDeque;

use coretrail_decode::FileOffset;

use super::model::{KEPT, LastCall, keep};
use crate::{
    calls::{
        event::{Call, CallEvent, Exit, Moment},
        legs::Shortcut,
        steps::{Step, Steps},
        tree::Link,
    },
    profile::FunctionId,
};

/// A call instruction, by its function and its offset in that function's image.
pub(super) type CallSite = (FunctionId, FileOffset);

#[derive(Clone, Default)]
pub(super) struct Calls {
    /// The open frames, each with the instruction that called it.
    pub stack: Vec<(Call, Option<CallSite>)>,
    site: Option<CallSite>,
    pub recent: VecDeque<LastCall>,
    /// If the thread is in an exception handler, the frames from this depth on are the kernel's.
    handler: Option<usize>,
    /// Whether the next signal handler is that of a fault.
    pub expects_handler: bool,
    fault_handler: Option<FaultHandler>,
}

/// The signal handler that was entered for a fault.
#[derive(Clone, Copy)]
struct FaultHandler {
    function: FunctionId,
    /// The number of frames below it.
    depth: usize,
    /// The track's instructions when the handler's frame ended.
    ended_at: Option<u64>,
}

impl Calls {
    /// Returns the handler of the last fault, unless the interrupted code has run again since. A
    /// signal that a handler raises is delivered only as the handler's trampoline ends, so that
    /// trampoline counts as a part of it.
    pub fn running_handler(&self) -> Option<FunctionId> {
        self.fault_handler.filter(|it| it.ended_at.is_none()).map(|it| it.function)
    }

    fn enter_signal_frame(&mut self, function: FunctionId, instructions: u64) {
        let depth = self.stack.len();
        if std::mem::take(&mut self.expects_handler) {
            self.fault_handler = Some(FaultHandler { function, depth, ended_at: None });
        } else if let Some(handler) = self.fault_handler.as_mut().filter(|it| it.depth == depth) {
            handler.ended_at.take_if(|ended| *ended == instructions);
        }
    }

    /// Only the frames that a shortcut leaves open and its last calls matter, so it is read backwards.
    fn skim(&mut self, Shortcut { moves, frames, .. }: Shortcut<'_>) {
        for frame in frames {
            let caller = self.stack.last().filter(|_| frame.call().link == Link::Call);
            self.stack.push((frame.call(), caller.map(|(it, _)| (it.function, frame.site))));
        }
        if self.handler.is_some() {
            return;
        }
        let mut depth = self.stack.len();
        let calls = moves.iter().rev().filter_map(|it| {
            let below = depth - usize::from(it.has_frame());
            depth = below + it.returns();
            it.call().filter(|call| !call.stub).map(|call| LastCall::Call { call, depth: below })
        });
        let last: Vec<LastCall> = calls.take(KEPT).collect();
        last.into_iter().rev().for_each(|call| keep(&mut self.recent, KEPT, call));
    }

    fn apply(&mut self, at: &Moment, step: Step) {
        let depth = self.stack.len();
        match step {
            Step::Site(offset) => {
                self.site = self.stack.last().map(|(top, _)| (top.function, offset))
            }
            Step::Reveal(call) => self.stack.push((call, None)),
            Step::Enter(call) => {
                if call.link == Link::Exception && at.scope.thread.is_some() {
                    self.handler.get_or_insert(depth);
                }
                if call.link == Link::Signal {
                    self.enter_signal_frame(call.function, at.instructions);
                }
                self.stack.push((call, self.site.take().filter(|_| call.link == Link::Call)));
                if self.handler.is_none() && !call.stub {
                    keep(&mut self.recent, KEPT, LastCall::Call { call, depth });
                }
            }
            Step::Leave(exit) if exit != Exit::End => {
                // The target of a stub or of the lazy binder takes over its place, and its site.
                self.site = self.stack.pop().and_then(|(_, site)| site);
                if let Some(handler) =
                    self.fault_handler.as_mut().filter(|it| it.depth + 1 >= depth)
                {
                    handler.ended_at.get_or_insert(at.instructions);
                }
                // After a cut in the kernel, the next frames are still the kernel's.
                let stays = |handler| handler + usize::from(exit != Exit::Cut) < depth;
                self.handler = self.handler.filter(|&handler| stays(handler));
            }
            Step::Event(CallEvent::Gap(why)) if self.handler.is_none() => {
                keep(&mut self.recent, KEPT, LastCall::Gap(why));
            }
            _ => {}
        }
    }
}

#[derive(Default)]
pub(super) struct Recorder(pub Vec<Calls>);

impl Steps for Recorder {
    const SITES: bool = true;

    fn step(&mut self, at: &Moment, step: Step) {
        at.track.slot(&mut self.0).apply(at, step);
    }

    fn skim(&mut self, end: &Moment, shortcut: Shortcut<'_>) {
        end.track.slot(&mut self.0).skim(shortcut);
    }
}
