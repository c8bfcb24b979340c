//! What happens between executed blocks.

use std::fmt;

use crate::{Address, Context, Region, SpaceId};

/// Anything in the flow other than an executed block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The following edges lie in this region, so [`Region::address`] gives their addresses. Sent
    /// whenever the flow enters another region, and anew after each [`Event::Resume`].
    Region(Region),
    /// [`Memory::select`](crate::Memory::select) has chosen the address space of the following edges.
    Resume {
        /// The chosen space.
        space: SpaceId,
        /// The address of the next instruction.
        address: Address,
    },
    /// The trace gave a context, which may equal the previous one, or the decoder assumed one.
    Context(Context),
    /// Tracing starts, or starts again after instructions that were not traced.
    TraceOn {
        /// Where execution stood when tracing stopped, if known.
        stopped_at: Option<Address>,
    },
    /// An exception was taken.
    Exception {
        /// The protocol's exception number. For A-profile ETMv4 and ETE, 2 is a system call and 14
        /// an interrupt.
        number: u16,
        /// The preferred return address: the first instruction that did not run.
        return_address: Option<Address>,
    },
    /// The last edge ended in a return from an exception.
    ExceptionReturn,
    /// A value of the system's trace clock.
    Timestamp {
        /// The full timestamp.
        value: u64,
        /// Cycles since the last [`Event::Cycles`]. The next one counts these too.
        cycles: Option<u32>,
    },
    /// The next timestamp was taken at this point.
    TimestampMarker,
    /// Cycles since the previous such event; `None` when the trace unit could not count them.
    Cycles(Option<u32>),
    /// Instructions ran along a path that the trace does not give (a Q element).
    UnknownPath {
        /// How many ran, if known.
        instructions: Option<u32>,
        /// The address of the first, if known.
        from: Option<Address>,
    },
    /// The trace moved execution to an address that the code does not lead to. With
    /// [code checks](crate::Config::with_code_checks) this is a gap instead.
    Redirect {
        /// Where the code led.
        from: Address,
        /// Where the trace continues.
        to: Address,
    },
    /// The trace cannot have come from the block at this address, but the next edge follows it
    /// regardless. With [code checks](crate::Config::with_code_checks) this is a gap instead.
    Disagreement(Address),
    /// A transaction changed state. The instructions of a failed one have been delivered.
    Transaction(Transaction),
    /// A `TRCIT` instruction ran.
    Instrumentation {
        /// Its exception level.
        el: u8,
        /// Its operand.
        value: u64,
    },
    /// Trace unit events fired, one to a bit. An ETMv3 or PTM trigger is bit 0.
    TraceEvent(u8),
    /// Flow is missing here.
    Gap(Gap),
    /// The chunk ends: [`Decoder::finish`](crate::Decoder::finish) was called.
    End {
        /// Where execution stood, if known.
        stopped_at: Option<Address>,
    },
}

impl Event {
    /// Whether the edges on either side of the event may not have followed each other.
    pub fn breaks_flow(&self) -> bool {
        matches!(
            self,
            Self::TraceOn { .. }
                | Self::Exception { .. }
                | Self::UnknownPath { .. }
                | Self::Redirect { .. }
                | Self::Transaction(Transaction::Fail)
                | Self::Gap(_)
                | Self::End { .. }
        )
    }

    /// For an event that breaks the flow, the address to which the last edge led, if known.
    pub fn stopped_at(&self) -> Option<Address> {
        match *self {
            Self::TraceOn { stopped_at } | Self::End { stopped_at } => stopped_at,
            Self::Exception { return_address, .. } => return_address,
            Self::UnknownPath { from, .. } => from,
            Self::Redirect { from, .. } => Some(from),
            Self::Gap(gap) => gap.address,
            _ => None,
        }
    }
}

/// A step in the life of a transaction (FEAT_TME).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transaction {
    /// It started.
    Start,
    /// It completed.
    Commit,
    /// It failed, and its effects were undone.
    Fail,
}

/// A stretch of execution that could not be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The cause.
    pub reason: GapReason,
    /// The position in the source's bytes at which it was noticed.
    pub offset: u64,
    /// Where execution stood, if known. For [`GapReason::NoImage`], the address without code.
    pub address: Option<Address>,
}

/// The cause of a [`Gap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum GapReason {
    /// Trace came before the sync point and address that the decoder needs to follow it.
    Unsynced,
    /// A packet was reserved, malformed or out of place. Decoding resumes at the next sync point.
    BadPacket,
    /// The trace unit's buffer overflowed.
    Overflow,
    /// Bytes were lost between the trace unit and the decoder.
    Lost,
    /// There is no code for an address. Decoding resumes at the next address in the trace.
    NoImage,
    /// The trace cannot have come from this code. Decoding resumes at the next address.
    CodeMismatch,
    /// A return relied on a return stack entry that the decoder had not seen pushed.
    EmptyReturnStack,
    /// The core ran Jazelle or ThumbEE code.
    UnsupportedIsa,
}

impl GapReason {
    /// A stable name in lower case, such as `bad-packet`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unsynced => "unsynced",
            Self::BadPacket => "bad-packet",
            Self::Overflow => "overflow",
            Self::Lost => "lost",
            Self::NoImage => "no-image",
            Self::CodeMismatch => "code-mismatch",
            Self::EmptyReturnStack => "empty-return-stack",
            Self::UnsupportedIsa => "unsupported-isa",
        }
    }
}

impl fmt::Display for GapReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
