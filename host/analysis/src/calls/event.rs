//! What happens to a thread's stack.

use coretrail_decode::GapReason;
use coretrail_input::model::{Metric, Scope};

use super::tree::Link;
use crate::{flow::SYSTEM_CALL, profile::FunctionId};

/// Identifies one stack. That is a thread's stack, or a trace unit's where the thread is unknown.
/// The IDs are dense and start at 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TrackId(pub u32);

impl TrackId {
    /// Returns the ID as an index.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Returns the entry of this track in `table`, which grows to hold it.
    #[inline]
    pub fn slot<T: Default>(self, table: &mut Vec<T>) -> &mut T {
        if table.len() <= self.index() {
            table.resize_with(self.index() + 1, T::default);
        }
        &mut table[self.index()]
    }
}

/// Where and when an event happened. Within one track, no count ever goes down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// The stack that the event belongs to.
    pub track: TrackId,
    /// The CPU and the thread, where they are known.
    pub scope: Scope,
    /// The track's instructions so far.
    pub instructions: u64,
    /// The track's taken branches so far.
    pub branches: u64,
    /// The track's cycles so far, interpolated.
    pub cycles: u64,
    /// The interpolated time, in nanoseconds or in [parts](Self::PARTS_OF_A_TICK) of a tick of the
    /// trace clock.
    pub time: u64,
}

impl Moment {
    /// Time in ticks is kept in thousandths, because many calls can fit in one tick.
    pub const PARTS_OF_A_TICK: u64 = 1000;

    /// Returns the count that `metric` is made from. All kinds of time have [`Self::time`].
    #[inline]
    pub fn reading(&self, metric: Metric) -> u64 {
        match metric {
            Metric::Instructions | Metric::Event(_) => self.instructions,
            Metric::Branches => self.branches,
            Metric::Cycles => self.cycles,
            Metric::Time | Metric::OffCpu | Metric::Wall => self.time,
        }
    }
}

/// One frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function that runs in the frame.
    pub function: FunctionId,
    /// How the frame came to lie above the one below it.
    pub link: Link,
    /// The function was seen to start at its first instruction, which counts as a call.
    pub entered: bool,
    /// The frame was deduced from a later return into it.
    pub inferred: bool,
    /// Whether the function is a PLT stub or a veneer. The stub's target will replace its frame.
    pub stub: bool,
}

impl Call {
    /// Returns the frame of an inlined function. No instruction marks its start as a call does, so
    /// it never counts as entered.
    pub(super) fn inlined(function: FunctionId) -> Self {
        Self { function, link: Link::Inlined, entered: false, inferred: false, stub: false }
    }
}

/// How a frame ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The function returned, or another function took its place.
    Return,
    /// A `longjmp` or a throw went past it.
    Unwound,
    /// What became of it is unknown.
    Cut,
    /// It was still open when the thread's trace ended.
    End,
}

/// Why a stack cannot be followed any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    /// The trace has a gap.
    Trace(GapReason),
    /// The thread ran on without trace.
    NotTraced,
    /// The thread took a path that the trace does not give, or a transaction failed.
    UnknownPath,
    /// The thread used several sinks, and nothing tells in which order.
    Unordered,
    /// Control passed to a frame that is not on the known stack.
    OtherStack,
    /// The stack grew deeper than the limit.
    TooDeep,
}

impl Break {
    /// Returns the stable name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Trace(reason) => reason.name(),
            Self::NotTraced => "not-traced",
            Self::UnknownPath => "unknown-path",
            Self::Unordered => "order-unknown",
            Self::OtherStack => "other-stack",
            Self::TooDeep => "too-deep",
        }
    }
}

/// A change to a stack. The frames of a track nest, and every frame that is entered is also left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEvent {
    /// A frame begins.
    Enter(Call),
    /// The top frame ends.
    Leave(Call, Exit),
    /// Unwinding could have landed in several frames of one function. The nearest was chosen.
    Inferred,
    /// The thread's trace stops. The last pause of a track has no `Resume`.
    Pause {
        /// The number of the exception, if there was one.
        exception: Option<u16>,
        /// The first instruction that the exception kept from running, or 0 if that is unknown.
        address: u64,
    },
    /// The thread's trace goes on, perhaps on another CPU.
    Resume,
    /// The running thread enters or leaves the window of time that results count.
    WindowEdge,
    /// Some flow is missing. This comes after the frames that the gap cut have been left.
    Gap(Break),
}

/// Returns whether an exception number is that of a breakpoint instruction, such as a probe's. It is
/// a `BRK` in A64 code, and an undefined instruction otherwise.
pub(super) fn is_breakpoint(number: u16) -> bool {
    matches!(number, 3 | 6)
}

/// Returns whether an exception number can be the program's own fault.
pub(super) fn is_fault(number: u16) -> bool {
    matches!(number, 3 | 6 | 7 | 10..=12)
}

/// Returns whether an exception is an IRQ or an FIQ.
pub(super) fn is_interrupt(exception: u16) -> bool {
    matches!(exception, 14 | 15)
}

/// Returns what an ETMv4 or ETE exception number of the A profile stands for.
pub fn exception_name(number: u16) -> &'static str {
    match number {
        SYSTEM_CALL => "system call",
        3 => "trap",
        4 => "system error",
        6 => "breakpoint",
        7 => "watchpoint",
        10 => "alignment fault",
        11 => "instruction fault",
        12 => "data fault",
        _ if is_interrupt(number) => "interrupt",
        _ => "exception",
    }
}
