//! What becomes of a stack when its flow stops: at an exception, a signal, a switch or a gap.

use coretrail_decode::GapReason;
use coretrail_input::model::Scope;

use super::{Pending, Stack};
use crate::calls::{
    Break, CallEvent, Exit, Link,
    code::{Part, Role},
    event::Steps,
};

/// Why the flow has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::calls) enum Stop {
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
pub(in crate::calls) enum Handler {
    Awaited,
    Untraced,
    Returned,
}

/// Lies between interrupted frames and their handler. No ordinary return crosses it.
#[derive(Clone, Copy)]
pub(super) struct Barrier {
    /// The number of frames below it.
    pub depth: usize,
    /// [`Link::Signal`] or [`Link::Exception`].
    pub link: Link,
    number: u16,
    at: Option<u64>,
    pending: Pending,
    from_user: bool,
}

/// The block that runs next.
pub(in crate::calls) struct Landing {
    pub address: u64,
    pub part: Part,
    pub kernel: bool,
    pub starts_program: bool,
    pub scope: Scope,
}

/// Whether code that stopped at `at` carries on at `address`. The kernel steps back to restart a
/// system call, and on past an instruction that it emulated.
fn carries_on(at: Option<u64>, address: u64) -> bool {
    at.is_some_and(|at| at.abs_diff(address) <= 4)
}

impl Stack {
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
    pub(super) fn restart(&mut self, why: Break, part: Part, out: &mut impl Steps) {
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
}
