//! One thread's stack, and the rules by which control flow changes it.
//!
//! A branch or a stop only leaves a note. The stack changes when the next block runs, since only
//! that block says where control went.

use coretrail_decode::{BlockId, GapReason};

use super::{
    Break, Call, CallEvent, Exit, Link, Moment,
    code::{Part, Role},
    event::{Step, Steps},
};
use crate::profile::{FunctionId, Scope};

/// A deeper stack is cut, and starts again under an unknown root.
pub(super) const MAX_FRAMES: usize = 1 << 16;

/// The return address of a frame that was not entered by a call. No instruction lies there.
const NO_RETURN: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Frame {
    call: Call,
    /// A frame that was entered by a jump shares that of the frame below. Together they are a *chain*.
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
        block: BlockId,
    },
    Return,
    /// The next block is the first of a stack or of a handler.
    Start(Link),
}

/// Why the flow has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// There is no stack to go on with.
    Fresh,
    Exception {
        number: u16,
        /// The first instruction that did not run.
        at: Option<u64>,
        handler: Handler,
    },
    /// The kernel switched to another thread before this address.
    Switch(u64),
    Break(Break),
}

/// What the trace shows of an exception's handler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Handler {
    Awaited,
    Untraced,
    Returned,
}

/// Lies between interrupted frames and their handler. No ordinary return crosses it.
#[derive(Clone, Copy)]
struct Barrier {
    /// The number of frames below it.
    depth: usize,
    /// [`Link::Signal`] or [`Link::Exception`].
    link: Link,
    number: u16,
    at: Option<u64>,
    pending: Pending,
    from_user: bool,
}

/// The block that runs next.
pub(super) struct Landing {
    pub address: u64,
    pub part: Part,
    pub kernel: bool,
    pub starts_program: bool,
    pub scope: Scope,
}

pub(super) struct Stack {
    pub at: Moment,
    pub pending: Pending,
    pub stop: Option<Stop>,
    /// Whether the last block was the kernel's.
    pub in_kernel: bool,
    /// How often the stack was cut because the order of its trace is unknown, and for its depth.
    pub unordered: u64,
    pub too_deep: u64,
    frames: Vec<Frame>,
    barriers: Vec<Barrier>,
}

/// Whether code that stopped at `at` carries on at `address`. The kernel steps back to restart a
/// system call, and on past an instruction that it emulated.
fn carries_on(at: Option<u64>, address: u64) -> bool {
    at.is_some_and(|at| at.abs_diff(address) <= 4)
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
            barriers: Vec::new(),
        }
    }

    /// The function in which flow can go on without any change to the stack.
    #[inline]
    pub fn settled_in(&self) -> Option<FunctionId> {
        let settled = matches!(self.pending, Pending::Flow) && self.stop.is_none();
        Some(self.frames.last().filter(|_| settled)?.call.function)
    }

    /// Brings the stack to the function that now runs.
    #[inline]
    pub fn land(&mut self, address: u64, mut part: Part, out: &mut impl Steps) {
        match std::mem::replace(&mut self.pending, Pending::Flow) {
            Pending::Flow | Pending::Indirect if !part.enters && self.is_in(part.function) => {}
            Pending::Flow => self.jump(part, false, out),
            Pending::Indirect => self.jump(part, true, out),
            Pending::Loop(function) => {
                part.enters &= function != part.function;
                if !self.is_in(part.function) {
                    self.jump(part, false, out);
                }
            }
            Pending::Call { returns_to, block } => self.call(part, returns_to, block, out),
            Pending::Return => self.come_back(address, part, out),
            Pending::Start(link) => self.start(part, link, out),
        }
    }

    /// Decides what a stop has done to the stack. [`Self::land`] follows.
    #[cold]
    pub fn resume(&mut self, stop: Stop, to: &mut Landing, out: &mut impl Steps) {
        let pending = self.pending;
        match stop {
            Stop::Fresh => {
                self.at.scope = to.scope;
                let link = if to.starts_program { Link::Call } else { Link::Unknown };
                self.pending = Pending::Start(link);
                self.emit(CallEvent::Resume, out);
            }
            Stop::Exception { number, at, handler: Handler::Awaited }
                if (to.kernel || to.scope.thread.is_none()) && at != Some(to.address) =>
            {
                self.interrupt(Link::Exception, number, at);
            }
            Stop::Exception { number, at, handler: Handler::Returned }
                if to.scope == self.at.scope =>
            {
                self.after_exception(number, at, to, out);
            }
            _ => {
                let number =
                    if let Stop::Exception { number, .. } = stop { Some(number) } else { None };
                self.emit(CallEvent::Pause(number), out);
                match stop {
                    Stop::Exception { number, at, .. } => self.after_exception(number, at, to, out),
                    Stop::Switch(at) if at == to.address => {}
                    Stop::Break(why) => self.after_break(why, to, out),
                    _ => self.after_break(Break::NotTraced, to, out),
                }
                self.at.scope = to.scope;
                self.emit(CallEvent::Resume, out);
            }
        }
        // Whatever became of the stack, the top of a loop is no entry.
        to.part.enters &= pending != Pending::Loop(to.part.function);
    }

    /// Takes an exception, unless the flow had already stopped for a graver reason.
    pub fn exception(&mut self, number: u16, at: Option<u64>, out: &mut impl Steps) {
        match &mut self.stop {
            // Nothing ran since the last one, so its address still holds.
            Some(Stop::Exception { handler, .. }) => *handler = Handler::Awaited,
            Some(_) => {}
            None => {
                let top = self.frames.last().map(|frame| frame.returns_to);
                if self.pending == Pending::Return && top == at {
                    self.pop_to(self.chain(), Exit::Return, out);
                    self.pending = Pending::Flow;
                }
                self.stop = Some(Stop::Exception { number, at, handler: Handler::Awaited });
            }
        }
    }

    pub fn return_from_exception(&mut self, out: &mut impl Steps) {
        let barrier = self.barriers.iter().rfind(|b| b.link == Link::Exception).copied();
        self.stop = Some(match barrier {
            Some(barrier @ Barrier { number, at, .. }) => {
                self.lift(barrier, Exit::Return, out);
                Stop::Exception { number, at, handler: Handler::Returned }
            }
            None => {
                self.clear(Exit::Return, out);
                Stop::Fresh
            }
        });
    }

    pub fn clear(&mut self, exit: Exit, out: &mut impl Steps) {
        self.barriers.clear();
        self.pop_to(0, exit, out);
    }

    fn after_exception(
        &mut self,
        number: u16,
        at: Option<u64>,
        to: &Landing,
        out: &mut impl Steps,
    ) {
        let handled = self.finished_handler();
        if let Some(barrier) = handled.filter(|barrier| carries_on(barrier.at, to.address)) {
            self.lift(barrier, Exit::Return, out);
        } else if carries_on(at, to.address) {
        } else if to.part.enters && !to.kernel && to.scope.thread.is_some() {
            match handled {
                // The next signal came before the interrupted code could go on.
                Some(barrier) => {
                    self.pop_to(barrier.depth, Exit::Return, out);
                    self.pending = Pending::Start(Link::Signal);
                }
                None => self.interrupt(Link::Signal, number, at),
            }
        } else {
            self.cut(Break::NotTraced, to.kernel, out);
        }
    }

    /// The barrier of a signal whose handler has returned into the trampoline.
    fn finished_handler(&self) -> Option<Barrier> {
        let barrier = *self.barriers.last().filter(|barrier| barrier.link == Link::Signal)?;
        let base = self.frames.get(barrier.depth).filter(|_| self.chain() == barrier.depth)?;
        (base.role == Role::Trampoline).then_some(barrier)
    }

    fn after_break(&mut self, why: Break, to: &Landing, out: &mut impl Steps) {
        let no_code = why == Break::Trace(GapReason::NoImage);
        // After these, trace takes up the very next instruction that it can.
        if no_code || why == Break::NotTraced {
            let top = self.frames.last().filter(|top| no_code || top.role.is_stub());
            let signal = self.barriers.last().copied().filter(|barrier| {
                no_code && barrier.link == Link::Signal && carries_on(barrier.at, to.address)
            });
            if matches!(self.pending, Pending::Call { returns_to, .. } if returns_to == to.address)
            {
                self.pending = Pending::Flow;
                return self.emit(CallEvent::Gap(why), out);
            } else if top.is_some_and(|top| top.returns_to == to.address) {
                self.pending = Pending::Return;
                return self.emit(CallEvent::Gap(why), out);
            } else if let Some(barrier) = signal.filter(|_| self.pending == Pending::Return) {
                return self.lift(barrier, Exit::Return, out);
            }
        }
        // No user code can have run in these without showing in the trace.
        let stayed_in_kernel = self.in_kernel
            && (no_code || matches!(why, Break::NotTraced | Break::Trace(GapReason::CodeMismatch)));
        let entry = self.kernel_entry().filter(|_| stayed_in_kernel && !to.kernel);
        match entry.filter(|entry| carries_on(entry.at, to.address)) {
            Some(entry) => {
                self.lift(entry, Exit::Cut, out);
                self.emit(CallEvent::Gap(why), out);
            }
            None => self.cut(why, stayed_in_kernel && to.kernel, out),
        }
    }

    fn kernel_entry(&self) -> Option<Barrier> {
        self.barriers.iter().rfind(|b| b.link == Link::Exception && b.from_user).copied()
    }

    /// Gives up the stack, or only the kernel's part of it.
    #[cold]
    fn cut(&mut self, why: Break, only_kernel: bool, out: &mut impl Steps) {
        match self.kernel_entry().filter(|_| only_kernel) {
            Some(entry) => {
                self.lift(entry, Exit::Cut, out);
                self.barriers.push(entry);
            }
            None => self.clear(Exit::Cut, out),
        }
        self.unordered += u64::from(why == Break::Unordered);
        self.too_deep += u64::from(why == Break::TooDeep);
        self.pending = Pending::Start(Link::Unknown);
        self.emit(CallEvent::Gap(why), out);
    }

    #[cold]
    fn restart(&mut self, why: Break, part: Part, out: &mut impl Steps) {
        self.cut(why, self.in_kernel && why != Break::TooDeep, out);
        self.pending = Pending::Flow;
        self.start(part, Link::Unknown, out);
    }

    fn interrupt(&mut self, link: Link, number: u16, at: Option<u64>) {
        let pending = std::mem::replace(&mut self.pending, Pending::Start(link));
        let depth = self.frames.len();
        let from_user = !self.in_kernel;
        self.barriers.push(Barrier { depth, link, number, at, pending, from_user });
    }

    /// Ends a barrier and everything above it.
    fn lift(&mut self, barrier: Barrier, exit: Exit, out: &mut impl Steps) {
        self.pop_to(barrier.depth, exit, out);
        let is_it = |b: &Barrier| (b.depth, b.link) == (barrier.depth, barrier.link);
        self.barriers.truncate(self.barriers.iter().rposition(is_it).unwrap_or(0));
        self.pending = barrier.pending;
        self.in_kernel &= !barrier.from_user;
    }

    fn start(&mut self, part: Part, link: Link, out: &mut impl Steps) {
        if link == Link::Unknown {
            out.step(&self.at, Step::Open);
        }
        self.push(part, link, NO_RETURN, out);
    }

    #[inline]
    fn call<S: Steps>(&mut self, part: Part, returns_to: u64, block: BlockId, out: &mut S) {
        if S::SITES {
            out.step(&self.at, Step::Site(block));
        }
        self.push(part, Link::Call, returns_to, out);
    }

    #[inline]
    fn come_back(&mut self, address: u64, part: Part, out: &mut impl Steps) {
        match self.frames.last() {
            Some(top) if top.role == Role::Switcher => {
                return self.restart(Break::OtherStack, part, out);
            }
            Some(top) if top.returns_to == address && top.role != Role::Resumer => {
                self.pop_to(self.chain(), Exit::Return, out)
            }
            _ => return self.come_back_elsewhere(address, part, out),
        }
        // A call can be the last instruction of its function.
        if part.enters || !self.is_in(part.function) {
            self.jump(part, false, out);
        }
    }

    #[cold]
    fn come_back_elsewhere(&mut self, address: u64, part: Part, out: &mut impl Steps) {
        let (chain, floor) = (self.chain(), self.barriers.last().map_or(0, |b| b.depth));
        let unwinder = self
            .frames
            .last()
            .is_some_and(|top| matches!(top.role, Role::Unwinder | Role::Resumer));
        match self.frames.get(chain).map(|base| base.call.link) {
            Some(Link::Unknown) if !unwinder => {
                self.replace_chain(chain, out);
                let call = Call { inferred: true, ..call_of(part, Link::Unknown) };
                let role = part.role;
                self.frames.push(Frame { call, returns_to: NO_RETURN, role, called_setjmp: false });
                return out.step(&self.at, Step::Reveal(call));
            }
            Some(Link::Signal) => {
                // The trampoline leaves by a system call, for the interrupted frames.
                self.replace_chain(chain, out);
                return self.push(
                    Part { role: Role::Trampoline, ..part },
                    Link::Signal,
                    NO_RETURN,
                    out,
                );
            }
            _ => {}
        }
        let skipped = (floor..chain).rfind(|&at| self.frames[at].returns_to == address);
        if let Some(at) = skipped.filter(|_| !unwinder) {
            self.pop_to(self.chain_at(at), Exit::Unwound, out);
        } else if part.enters
            || !(self.unwind(part.function, chain, false, out) || self.is_in(part.function))
        {
            return self.restart(Break::OtherStack, part, out);
        }
        if part.enters || !self.is_in(part.function) {
            self.jump(part, false, out);
        }
    }

    /// Control has come to `part` by something other than a call or a return.
    fn jump(&mut self, mut part: Part, indirect: bool, out: &mut impl Steps) {
        let Some(&top) = self.frames.last() else { return self.start(part, Link::Unknown, out) };
        if top.role == Role::Switcher && indirect {
            return self.restart(Break::OtherStack, part, out);
        }
        // A stripped loader has no symbol to know its binder by.
        if top.role == Role::BinderStub && part.role == Role::Unnamed {
            part.role = Role::Binder;
        }
        let passes_on = top.role.is_stub() || (top.role == Role::Binder && indirect);
        let chain = self.chain();
        if passes_on {
            self.replace_chain(self.frames.len() - 1, out);
            if top.call.link != Link::Jump {
                return self.push(part, top.call.link, top.returns_to, out);
            }
        }
        let in_chain =
            (chain..self.frames.len()).rfind(|&at| self.frames[at].call.function == part.function);
        match in_chain {
            // Tail calls that go round in a circle would make the stack grow without end.
            Some(at) if part.enters => {
                let Frame { call, returns_to, .. } = self.frames[at];
                self.replace_chain(at, out);
                self.push(part, call.link, returns_to, out);
            }
            Some(at) => self.pop_to(at + 1, Exit::Return, out),
            None if indirect && !passes_on && !part.enters && part.role != Role::Unnamed => {
                if !self.unwind(part.function, chain, true, out) {
                    self.restart(Break::OtherStack, part, out);
                }
            }
            None => self.push(part, Link::Jump, top.returns_to, out),
        }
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
        let all = || (floor..below).rev().filter(|&at| frames[at].call.function == function);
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

    #[inline]
    fn push(&mut self, part: Part, link: Link, returns_to: u64, out: &mut impl Steps) {
        if self.frames.len() >= MAX_FRAMES {
            return self.restart(Break::TooDeep, part, out);
        }
        let call = call_of(part, link);
        self.frames.push(Frame { call, returns_to, role: part.role, called_setjmp: false });
        if part.role == Role::SetJump
            && let Some(caller) = self.chain().checked_sub(1)
        {
            self.frames[caller].called_setjmp = true;
        }
        self.emit(CallEvent::Enter(call), out);
    }

    #[inline]
    fn pop_to(&mut self, depth: usize, exit: Exit, out: &mut impl Steps) {
        while self.frames.len() > depth
            && let Some(Frame { call, .. }) = self.frames.pop()
        {
            self.emit(CallEvent::Leave(call, exit), out);
            if call.link == Link::Unknown {
                out.step(&self.at, Step::Close);
            }
        }
    }

    /// Pops frames whose place another takes at once, so that an unknown root stays open.
    fn replace_chain(&mut self, depth: usize, out: &mut impl Steps) {
        for frame in self.frames.drain(depth..).rev() {
            out.step(&self.at, Step::Event(CallEvent::Leave(frame.call, Exit::Return)));
        }
    }

    /// The lowest frame of the top chain.
    #[inline]
    fn chain(&self) -> usize {
        self.frames.iter().rposition(|frame| frame.call.link != Link::Jump).unwrap_or(0)
    }

    fn chain_at(&self, at: usize) -> usize {
        self.frames[..=at].iter().rposition(|frame| frame.call.link != Link::Jump).unwrap_or(0)
    }

    #[inline]
    fn is_in(&self, function: FunctionId) -> bool {
        self.frames.last().is_some_and(|top| top.call.function == function)
    }

    #[inline]
    fn emit(&self, event: CallEvent, out: &mut impl Steps) {
        out.step(&self.at, Step::Event(event));
    }
}

#[inline]
fn call_of(part: Part, link: Link) -> Call {
    let stub = part.role.is_stub();
    Call { function: part.function, link, entered: part.enters, inferred: false, stub }
}
