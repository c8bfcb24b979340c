//! Each track's open frames and last calls.

use std::collections::VecDeque;

use coretrail_decode::FileOffset;

use super::model::{KEPT, LastCall, keep};
use crate::{
    calls::{
        event::{Call, CallEvent, Exit, Moment, Step, Steps},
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
    /// The fewest frames that the stack has had after any return since this was last reset.
    pub lowest: usize,
}

#[derive(Default)]
pub(super) struct Recorder(pub Vec<Calls>);

impl Steps for Recorder {
    const SITES: bool = true;

    fn step(&mut self, at: &Moment, step: Step) {
        let calls = at.track.slot(&mut self.0);
        let depth = calls.stack.len();
        match step {
            // An ending finds its inlined frames from the sites, which also give their lines.
            Step::Event(CallEvent::Enter(call) | CallEvent::Leave(call, _))
                if call.link == Link::Inlined => {}
            Step::Site(offset) => {
                calls.site = calls.stack.last().map(|(top, _)| (top.function, offset))
            }
            Step::Reveal(call) => calls.stack.push((call, None)),
            Step::Event(CallEvent::Enter(call)) => {
                if call.link == Link::Exception && at.scope.thread.is_some() {
                    calls.handler.get_or_insert(depth);
                }
                calls.stack.push((call, calls.site.take().filter(|_| call.link == Link::Call)));
                if calls.handler.is_none() && !call.stub {
                    keep(&mut calls.recent, KEPT, LastCall::Call { call, depth });
                }
            }
            Step::Event(CallEvent::Leave(_, exit)) if exit != Exit::End => {
                // The target of a stub or of the lazy binder takes over its place, and its site.
                calls.site = calls.stack.pop().and_then(|(_, site)| site);
                calls.lowest = calls.lowest.min(calls.stack.len());
                // After a cut in the kernel, the next frames are still the kernel's.
                let stays = |handler| handler + usize::from(exit != Exit::Cut) < depth;
                calls.handler = calls.handler.filter(|&handler| stays(handler));
            }
            Step::Event(CallEvent::Gap(why)) if calls.handler.is_none() => {
                keep(&mut calls.recent, KEPT, LastCall::Gap(why));
            }
            _ => {}
        }
    }
}
