//! One thread's stack, and the rules by which branches change it. The rules for exceptions and gaps
//! are in [`stops`], and [`shortcut`] applies many common steps at once.
//!
//! A branch or a stop only leaves a note. The stack changes when the next block runs, since only
//! that block says where control went.

mod inlined;
mod shortcut;
mod stops;

use coretrail_decode::FileOffset;
use stops::Barrier;
pub(super) use stops::{Handler, Landing, Stop};

use super::{
    Break, Call, CallEvent, Exit, Link, Moment,
    legs::{Departure, Destination, PlacedLeg, Role},
    steps::{Step, Steps},
};
use crate::profile::FunctionId;

/// A deeper stack is cut, and starts again under an unknown root.
pub(super) const MAX_FRAMES: usize = 1 << 16;

/// The return address of a frame that was not entered by a call. No instruction lies there.
const NO_RETURN: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct OpenFrame {
    function: FunctionId,
    link: Link,
    /// A frame that was entered by a jump has the same return address as the frame below it. Such
    /// frames together are a *chain*.
    returns_to: u64,
    role: Role,
    called_setjmp: bool,
}

/// What the last block's branch asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pending {
    /// A direct jump, or no branch.
    Flow,
    Loop(FunctionId),
    Indirect,
    Call {
        returns_to: u64,
        /// The offset of the call.
        site: FileOffset,
    },
    Return,
    /// The next block is the first of a stack or of a handler.
    Start(Link),
}

impl Pending {
    /// Returns what a leg's branch asks for, unless it is an exception return.
    #[inline(always)]
    pub fn after(placed @ PlacedLeg { leg, .. }: &PlacedLeg) -> Self {
        match leg.departure() {
            Departure::Direct | Departure::ExceptionReturn => Self::Flow,
            Departure::Loop => Self::Loop(leg.function()),
            Departure::Indirect => Self::Indirect,
            Departure::Call => Self::Call { returns_to: placed.end(), site: leg.last() },
            Departure::Return => Self::Return,
        }
    }
}

#[derive(Clone)]
pub(super) struct Stack {
    pub at: Moment,
    pub pending: Pending,
    pub stop: Option<Stop>,
    /// Whether the last block was the kernel's.
    pub in_kernel: bool,
    /// How often the stack was cut because the order of its trace is unknown, and for its depth.
    pub unordered: u64,
    pub too_deep: u64,
    frames: Vec<OpenFrame>,
    /// The open inlined functions, each with the number of frames below it. They are kept apart from
    /// `frames`, because no rule about calls and returns applies to them.
    inlined: Vec<(usize, FunctionId)>,
    barriers: Vec<Barrier>,
}

impl Stack {
    pub fn new(at: Moment) -> Self {
        Self {
            at,
            pending: Pending::Start(Link::Unknown),
            stop: Some(Stop::Fresh),
            in_kernel: false,
            unordered: 0,
            too_deep: 0,
            frames: Vec::new(),
            inlined: Vec::new(),
            barriers: Vec::new(),
        }
    }

    /// Estimates the bytes of memory that a clone takes.
    pub fn memory(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.frames[..]) + size_of_val(&self.barriers[..])
    }

    /// Brings the stack to the function that now runs. The caller has taken `pending` out of the
    /// stack.
    #[inline(always)]
    pub fn land(
        &mut self,
        pending: Pending,
        address: u64,
        mut to: Destination,
        out: &mut impl Steps,
    ) {
        match pending {
            Pending::Flow | Pending::Indirect if !to.enters() && self.is_in(to.function()) => {}
            Pending::Flow => self.jump(to, false, out),
            Pending::Indirect => self.jump(to, true, out),
            Pending::Loop(function) => {
                to.loop_in(function);
                if !self.is_in(to.function()) {
                    self.jump(to, false, out);
                }
            }
            Pending::Call { returns_to, site } => self.call(to, returns_to, site, out),
            Pending::Return => self.come_back(address, to, out),
            Pending::Start(link) => self.start(to, link, out),
        }
    }

    fn start(&mut self, to: Destination, link: Link, out: &mut impl Steps) {
        if link == Link::Unknown {
            out.step(&self.at, Step::Open);
        }
        self.push(to, link, NO_RETURN, out);
    }

    #[inline(always)]
    fn call<S: Steps>(&mut self, to: Destination, returns_to: u64, site: FileOffset, out: &mut S) {
        if S::SITES {
            out.step(&self.at, Step::Site(site));
        }
        self.push(to, Link::Call, returns_to, out);
    }

    #[inline(always)]
    fn come_back(&mut self, address: u64, to: Destination, out: &mut impl Steps) {
        match self.frames.last() {
            Some(top) if top.role == Role::Switcher => {
                return self.restart(Break::OtherStack, to, out);
            }
            Some(top) if top.returns_to == address && top.role != Role::Resumer => {
                self.pop_to(self.chain(), Exit::Return, out)
            }
            _ => return self.come_back_elsewhere(address, to, out),
        }
        // A call can be the last instruction of its function.
        if to.enters() || !self.is_in(to.function()) {
            self.jump(to, false, out);
        }
    }

    #[cold]
    fn come_back_elsewhere(&mut self, address: u64, mut to: Destination, out: &mut impl Steps) {
        let chain = self.chain();
        let floor = self.barriers.last().map_or(0, |barrier| barrier.depth);
        let unwinder = self
            .frames
            .last()
            .is_some_and(|top| matches!(top.role, Role::Unwinder | Role::Resumer));
        match self.frames.get(chain).map(|base| base.link) {
            Some(Link::Unknown) if !unwinder => {
                self.replace_chain(chain, out);
                let call = Call { inferred: true, ..call_of(to, Link::Unknown) };
                let role = to.role;
                self.frames.push(OpenFrame {
                    function: call.function,
                    link: call.link,
                    returns_to: NO_RETURN,
                    role,
                    called_setjmp: false,
                });
                return out.step(&self.at, Step::Reveal(call));
            }
            Some(Link::Signal) => {
                // The trampoline will go back to the interrupted frames through a system call.
                self.replace_chain(chain, out);
                to.role = Role::Trampoline;
                return self.push(to, Link::Signal, NO_RETURN, out);
            }
            _ => {}
        }
        let skipped = (floor..chain).rfind(|&at| self.frames[at].returns_to == address);
        if let Some(at) = skipped.filter(|_| !unwinder) {
            self.pop_to(self.chain_at(at), Exit::Unwound, out);
        } else if to.enters() && to.home() == to.function()
            || !(self.unwind_to(to, chain, false, out) || self.is_in(to.function()))
        {
            return self.restart(Break::OtherStack, to, out);
        }
        if to.enters() || !self.is_in(to.function()) {
            self.jump(to, false, out);
        }
    }

    /// Handles control that has come to `to` by something other than a call or a return.
    fn jump(&mut self, mut to: Destination, indirect: bool, out: &mut impl Steps) {
        let Some(&top) = self.frames.last() else { return self.start(to, Link::Unknown, out) };
        if top.role == Role::Switcher && indirect {
            return self.restart(Break::OtherStack, to, out);
        }
        // In a stripped loader, no symbol identifies the lazy binder.
        if top.role == Role::BinderStub && to.role == Role::Unnamed {
            to.role = Role::Binder;
        }
        let passes_on = top.role.is_stub() || (top.role == Role::Binder && indirect);
        if passes_on {
            self.pop_above(0, Exit::Return, out);
            if top.link != Link::Jump {
                return self.push(to, top.link, top.returns_to, out);
            }
        }
        let chain = self.chain();
        let in_chain =
            (chain..self.frames.len()).rfind(|&at| self.frames[at].function == to.function());
        match in_chain {
            // Tail calls that go round in a circle would make the stack grow without end.
            Some(at) if to.enters() => {
                let OpenFrame { link, returns_to, .. } = self.frames[at];
                self.replace_chain(at, out);
                self.push(to, link, returns_to, out);
            }
            Some(at) => self.pop_to(at + 1, Exit::Return, out),
            None if indirect && !passes_on && !to.enters() && self.leaves_chain(to, chain) => {
                if !self.unwind_to(to, chain, true, out) {
                    self.restart(Break::OtherStack, to, out);
                } else if !self.is_in(to.function()) {
                    self.jump(to, false, out);
                }
            }
            None => self.push(to, Link::Jump, top.returns_to, out),
        }
    }

    /// Returns whether an indirect jump into the middle of `to` gives up the frames from `chain` on.
    fn leaves_chain(&self, to: Destination, chain: usize) -> bool {
        match to.role {
            // Code without symbols has no known entries, so only the jump's origin can tell.
            Role::Unnamed => self.frames.iter().rev().take(3).any(|it| it.role == Role::LongJump),
            _ => self.frames[chain..].iter().all(|frame| frame.function != to.home()),
        }
    }

    /// Unwinds to the frame in which `to` runs.
    fn unwind_to(
        &mut self,
        to: Destination,
        below: usize,
        by_jump: bool,
        out: &mut impl Steps,
    ) -> bool {
        self.unwind(to.function(), below, by_jump, out)
            || to.home() != to.function() && self.unwind(to.home(), below, by_jump, out)
    }

    /// Unwinds to a frame of `function` among the lowest `below`, if there is one.
    fn unwind(
        &mut self,
        function: FunctionId,
        below: usize,
        by_jump: bool,
        out: &mut impl Steps,
    ) -> bool {
        let floor =
            self.barriers.iter().rfind(|b| b.link == Link::Exception).map_or(0, |b| b.depth);
        let resumes = self.frames.last().is_some_and(|top| top.role == Role::Resumer);
        let below = if resumes && below > 0 { self.chain_at(below - 1) } else { below };
        let frames = &self.frames;
        let all = || (floor..below).rev().filter(|&at| frames[at].function == function);
        // A longjmp can land only where setjmp was called.
        let marked = by_jump && all().any(|at| frames[at].called_setjmp);
        let mut candidates = all().filter(|&at| !marked || frames[at].called_setjmp);
        let Some(at) = candidates.next() else { return false };
        let ambiguous = candidates.next().is_some();
        self.barriers.truncate(self.barriers.partition_point(|barrier| barrier.depth <= at));
        self.pop_to(at + 1, Exit::Unwound, out);
        if ambiguous {
            self.emit(CallEvent::Inferred, out);
        }
        true
    }

    #[inline(always)]
    fn push(&mut self, to: Destination, link: Link, returns_to: u64, out: &mut impl Steps) {
        if self.frames.len() >= MAX_FRAMES {
            return self.restart(Break::TooDeep, to, out);
        }
        let (function, role) = (to.function(), to.role);
        self.frames.push(OpenFrame { function, link, returns_to, role, called_setjmp: false });
        if to.role == Role::SetJump
            && let Some(caller) = self.chain().checked_sub(1)
        {
            self.frames[caller].called_setjmp = true;
        }
        out.step(&self.at, Step::Enter(call_of(to, link)));
    }

    /// Pops the top frame, if there are more than `depth`.
    #[inline(always)]
    fn pop_above(&mut self, depth: usize, exit: Exit, out: &mut impl Steps) -> Option<Link> {
        let below = self.frames.len().checked_sub(1).filter(|&below| below >= depth)?;
        if !self.inlined.is_empty() {
            self.leave_inlined(below, exit, out);
        }
        out.step(&self.at, Step::Leave(exit));
        Some(self.frames.pop()?.link)
    }

    #[inline(always)]
    fn pop_to(&mut self, depth: usize, exit: Exit, out: &mut impl Steps) {
        while let Some(link) = self.pop_above(depth, exit, out) {
            if link == Link::Unknown {
                out.step(&self.at, Step::Close);
            }
        }
    }

    /// Pops frames that another frame replaces at once. An unknown root therefore stays open.
    #[inline(always)]
    fn replace_chain(&mut self, depth: usize, out: &mut impl Steps) {
        while self.pop_above(depth, Exit::Return, out).is_some() {}
    }

    /// Returns the index of the lowest frame of the top chain.
    #[inline]
    fn chain(&self) -> usize {
        self.frames.iter().rposition(|frame| frame.link != Link::Jump).unwrap_or(0)
    }

    fn chain_at(&self, at: usize) -> usize {
        self.frames[..=at].iter().rposition(|frame| frame.link != Link::Jump).unwrap_or(0)
    }

    #[inline]
    fn is_in(&self, function: FunctionId) -> bool {
        self.frames.last().is_some_and(|top| top.function == function)
    }

    #[inline(always)]
    fn emit(&self, event: CallEvent, out: &mut impl Steps) {
        out.step(&self.at, Step::Event(event));
    }
}

#[inline]
fn call_of(to: Destination, link: Link) -> Call {
    let stub = to.role.is_stub();
    Call { function: to.function(), link, entered: to.enters(), inferred: false, stub }
}
