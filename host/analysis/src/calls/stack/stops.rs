//! What becomes of a stack when its flow stops: at an exception, a signal, a switch or a gap.

use coretrail_decode::GapReason;
use coretrail_input::model::Scope;

use super::{Pending, Stack};
use crate::calls::{
    Break, CallEvent, Exit, Link,
    legs::{Destination, Role},
    steps::Steps,
};

/// The exception number of a breakpoint.
const BREAKPOINT: u16 = 6;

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
    /// A probe stopped the thread at this address. The kernel then runs a copy of the instruction
    /// that the probe replaced, or undoes its hold on a return, so the flow goes on elsewhere.
    Probe(Option<u64>),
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

/// Separates interrupted frames from their handler. An ordinary return never crosses it.
#[derive(Clone, Copy)]
pub(super) struct Barrier {
    /// The number of frames below it.
    pub depth: usize,
    /// This is [`Link::Signal`] or [`Link::Exception`].
    pub link: Link,
    number: u16,
    at: Option<u64>,
    pending: Pending,
    from_user: bool,
}

/// The block that runs next.
pub(in crate::calls) struct Landing {
    pub address: u64,
    pub to: Destination,
    pub kernel: bool,
    pub starts_program: bool,
    pub scope: Scope,
}

/// Returns whether code that stopped at `at` carries on at `address`. The kernel steps back to restart a
/// system call, and on past an instruction that it emulated.
fn carries_on(at: Option<u64>, address: u64) -> bool {
    at.is_some_and(|at| at.abs_diff(address) <= 4)
}

impl Stack {
    /// Decides what a stop has done to the stack. [`Self::land`] follows.
    #[cold]
    pub fn resume(&mut self, stop: Stop, landing: &mut Landing, out: &mut impl Steps) {
        let pending = self.pending;
        match stop {
            Stop::Fresh => {
                self.at.scope = landing.scope;
                let link = if landing.starts_program { Link::Call } else { Link::Unknown };
                self.pending = Pending::Start(link);
                self.emit(CallEvent::Resume, out);
            }
            Stop::Exception { number, at, handler: Handler::Awaited }
                if (landing.kernel || landing.scope.thread.is_none())
                    && at != Some(landing.address) =>
            {
                // The thread may have moved, and taken another exception before its first instruction.
                if landing.scope.cpu != self.at.scope.cpu {
                    self.pause(stop, out);
                    self.at.scope = landing.scope;
                    self.emit(CallEvent::Resume, out);
                }
                self.interrupt(Link::Exception, number, at);
            }
            Stop::Exception { number, at, handler: Handler::Returned }
                if landing.scope == self.at.scope =>
            {
                self.after_exception(number, at, landing, out);
            }
            _ => {
                self.pause(stop, out);
                match stop {
                    Stop::Exception { number, at, .. } => {
                        self.after_exception(number, at, landing, out)
                    }
                    Stop::Switch(at) if at == landing.address => {}
                    Stop::Probe(_) => {}
                    Stop::Break(why) => self.after_break(why, landing, out),
                    _ => self.after_break(Break::NotTraced, landing, out),
                }
                self.at.scope = landing.scope;
                self.emit(CallEvent::Resume, out);
            }
        }
        // Whatever happened to the stack, a jump to the top of a loop is not a call.
        if let Pending::Loop(function) = pending {
            landing.to.loop_in(function);
        }
    }

    fn pause(&self, stop: Stop, out: &mut impl Steps) {
        let (exception, at) = match stop {
            Stop::Exception { number, at, .. } => (Some(number), at),
            Stop::Probe(at) => (Some(BREAKPOINT), at),
            _ => (None, None),
        };
        self.emit(CallEvent::Pause { exception, address: at.unwrap_or(0) }, out);
    }

    /// Says in which exception a thread stays, if its trace ends in one.
    pub fn pause_for_good(&self, out: &mut impl Steps) {
        if let Some(stop @ Stop::Exception { .. }) = self.stop {
            self.pause(stop, out);
        }
    }

    /// Says that the exception which was just taken came from a probe.
    pub fn hit_probe(&mut self) {
        if let Some(Stop::Exception { at, .. }) = self.stop.filter(|_| !self.in_kernel) {
            self.stop = Some(Stop::Probe(at));
        }
    }

    /// Takes an exception, unless the flow has already stopped for a more serious reason.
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
        landing: &Landing,
        out: &mut impl Steps,
    ) {
        let handled = self.finished_handler();
        if let Some(barrier) = handled.filter(|barrier| carries_on(barrier.at, landing.address)) {
            self.lift(barrier, Exit::Return, out);
        } else if carries_on(at, landing.address) {
        } else if landing.to.enters() && !landing.kernel && landing.scope.thread.is_some() {
            match handled {
                // The next signal came before the interrupted code could go on.
                Some(barrier) => {
                    self.pop_to(barrier.depth, Exit::Return, out);
                    self.pending = Pending::Start(Link::Signal);
                }
                None => self.interrupt(Link::Signal, number, at),
            }
        } else {
            self.cut(Break::NotTraced, landing.kernel, out);
        }
    }

    /// Returns the barrier of a signal whose handler has returned into the trampoline.
    fn finished_handler(&self) -> Option<Barrier> {
        let barrier = *self.barriers.last().filter(|barrier| barrier.link == Link::Signal)?;
        let base = self.frames.get(barrier.depth).filter(|_| self.chain() == barrier.depth)?;
        (base.role == Role::Trampoline).then_some(barrier)
    }

    fn after_break(&mut self, why: Break, landing: &Landing, out: &mut impl Steps) {
        let no_code = why == Break::Trace(GapReason::NoImage);
        // After these two breaks, trace resumes at the first instruction that it can show. So a
        // call into untraced code can be matched with its return.
        if no_code || why == Break::NotTraced {
            let top = self.frames.last().filter(|top| no_code || top.role.is_stub());
            let signal = self.barriers.last().copied().filter(|barrier| {
                no_code && barrier.link == Link::Signal && carries_on(barrier.at, landing.address)
            });
            if matches!(self.pending, Pending::Call { returns_to, .. } if returns_to == landing.address)
            {
                self.pending = Pending::Flow;
                return self.emit(CallEvent::Gap(why), out);
            } else if top.is_some_and(|top| top.returns_to == landing.address) {
                self.pending = Pending::Return;
                return self.emit(CallEvent::Gap(why), out);
            } else if let Some(barrier) = signal.filter(|_| self.pending == Pending::Return) {
                return self.lift(barrier, Exit::Return, out);
            }
        }
        // During these breaks, user code cannot have run without showing in the trace.
        let stayed_in_kernel = self.in_kernel
            && (no_code || matches!(why, Break::NotTraced | Break::Trace(GapReason::CodeMismatch)));
        let entry = self.kernel_entry().filter(|_| stayed_in_kernel && !landing.kernel);
        match entry.filter(|entry| carries_on(entry.at, landing.address)) {
            Some(entry) => {
                self.lift(entry, Exit::Cut, out);
                self.emit(CallEvent::Gap(why), out);
            }
            None => self.cut(why, stayed_in_kernel && landing.kernel, out),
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
    pub(super) fn restart(&mut self, why: Break, to: Destination, out: &mut impl Steps) {
        self.cut(why, self.in_kernel && why != Break::TooDeep, out);
        self.pending = Pending::Flow;
        self.start(to, Link::Unknown, out);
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
