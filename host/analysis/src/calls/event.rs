//! What happens to a thread's stack.

use coretrail_decode::{BlockId, GapReason};
use coretrail_input::model::Scope;

use super::Link;
use crate::profile::FunctionId;

/// Names one stack: a thread's, or a trace unit's where the thread is unknown. Dense, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TrackId(pub u32);

impl TrackId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The entry of this track in `table`, which grows to hold it.
    #[inline]
    pub fn slot<T: Default>(self, table: &mut Vec<T>) -> &mut T {
        if table.len() <= self.index() {
            table.resize_with(self.index() + 1, T::default);
        }
        &mut table[self.index()]
    }
}

/// Where and when an event happened. No count of a track ever falls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub track: TrackId,
    pub scope: Scope,
    /// The track's instructions so far.
    pub instructions: u64,
    /// The track's cycles so far, interpolated.
    pub cycles: u64,
    /// Interpolated: nanoseconds, or [parts](Self::PARTS_OF_A_TICK) of a tick of the trace clock.
    pub time: u64,
}

impl Moment {
    /// Many calls can fit in one tick.
    pub const PARTS_OF_A_TICK: u64 = 1000;
}

/// One frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub function: FunctionId,
    pub link: Link,
    /// The function was seen to start at its first instruction, which counts as a call.
    pub entered: bool,
    /// The frame was deduced from a later return into it.
    pub inferred: bool,
    /// A PLT stub or a veneer. Its target takes its place.
    pub stub: bool,
}

/// How a frame ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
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
    Trace(GapReason),
    /// The thread ran on without trace.
    NotTraced,
    /// The thread took a path that the trace does not give, or a transaction failed.
    UnknownPath,
    /// The thread used several sinks, and nothing tells in which order.
    Unordered,
    /// Control passed to a frame that is not on the known stack.
    OtherStack,
    TooDeep,
}

impl Break {
    /// The stable name in reports.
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

/// A track's frames nest, and each that is entered is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallEvent {
    Enter(Call),
    Leave(Call, Exit),
    /// Unwinding could have landed in several frames of one function. The nearest was chosen.
    Inferred,
    /// The thread's trace stops, with the number of the exception if there was one.
    Pause(Option<u16>),
    /// It goes on, perhaps on another CPU.
    Resume,
    /// Follows the frames that it cut.
    Gap(Break),
}

/// What an ETMv4 or ETE exception number of the A profile stands for.
pub fn exception_name(number: u16) -> &'static str {
    match number {
        2 => "system call",
        3 => "trap",
        4 => "system error",
        6 => "breakpoint",
        7 => "watchpoint",
        10 => "alignment fault",
        11 => "instruction fault",
        12 => "data fault",
        14 | 15 => "interrupt",
        _ => "exception",
    }
}

/// What the stack machine says, before the callers of unknown roots are put in their place.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Event(CallEvent),
    /// Just before the entry to a frame: the block that ended in the call.
    Site(BlockId),
    /// The next frame is a root whose callers are unknown.
    Open,
    /// That root has returned into this frame, which is the new root.
    Reveal(Call),
    /// The root has been left for good.
    Close,
    Timestamp(u64),
    Cycles(u32),
    End,
}

/// A stage behind the stack machine.
pub(super) trait Steps {
    /// Whether [`Step::Site`] is wanted.
    const SITES: bool = false;

    fn step(&mut self, at: &Moment, step: Step);

    fn is_done(&self) -> bool {
        false
    }
}
