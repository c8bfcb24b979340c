//! Trace elements: what packets mean, before and after speculation is resolved.

use super::packet::ContextUpdate;
use crate::packet::{Atoms, CodeAddress};
use crate::walk::Walk;
use crate::{Event, Memory, Sink, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Element {
    Atoms(Atoms),
    SourceAddress(CodeAddress),
    Q {
        instructions: Option<u32>,
        next: Option<CodeAddress>,
    },
    Exception {
        number: u16,
        return_address: Option<u64>,
    },
    /// P0 elements from before the sync point at which decoding began.
    Unseen(u32),
    /// A P0 element that says nothing about the flow.
    FunctionReturn,
    ExceptionReturn {
        p0: bool,
    },
    Transaction {
        step: Transaction,
        p0: bool,
    },
    Address(CodeAddress),
    Context(ContextUpdate),
    TraceOn,
    TraceInfo,
    Timestamp {
        value: u64,
        cycles: Option<u32>,
    },
    TimestampMarker,
    Cycles(Option<u32>),
    Instrumentation {
        el: u8,
        value: u64,
    },
    Event(u8),
}

impl Element {
    /// How many P0 elements this is. Commits and cancels count those.
    #[inline]
    pub fn p0_count(&self) -> u32 {
        match *self {
            Self::Atoms(atoms) => atoms.len,
            Self::Unseen(count) => count,
            Self::SourceAddress(_) | Self::Q { .. } | Self::Exception { .. } => 1,
            Self::FunctionReturn => 1,
            Self::ExceptionReturn { p0 } | Self::Transaction { p0, .. } => p0.into(),
            _ => 0,
        }
    }

    /// Whether the element stays valid when the instructions around it are cancelled.
    pub fn survives_cancel(&self) -> bool {
        matches!(
            self,
            Self::TraceInfo
                | Self::Timestamp { .. }
                | Self::TimestampMarker
                | Self::Cycles(_)
                | Self::Instrumentation { .. }
                | Self::Event(_)
        )
    }

    /// Acts on an element that is committed.
    #[inline(always)]
    pub fn apply(self, walk: &mut Walk<'_, impl Memory, impl Sink>) {
        match self {
            Self::Atoms(atoms) => walk.atoms(atoms),
            Self::SourceAddress(place) => walk.source_address(place),
            Self::Q { instructions, next } => walk.q(instructions, next),
            Self::Exception { number, return_address } => walk.exception(number, return_address),
            Self::Unseen(_) | Self::FunctionReturn => {}
            Self::ExceptionReturn { .. } => walk.event(Event::ExceptionReturn),
            Self::Transaction { step, .. } => walk.transaction(step),
            Self::Address(place) => walk.address(place),
            Self::Context(update) => walk.set_context(update.apply(walk.context())),
            Self::TraceOn => walk.trace_on(),
            Self::TraceInfo => walk.sync_point(),
            Self::Timestamp { value, cycles } => walk.timestamp(value, cycles),
            Self::TimestampMarker => walk.event(Event::TimestampMarker),
            Self::Cycles(cycles) => walk.event(Event::Cycles(cycles)),
            Self::Instrumentation { el, value } => walk.event(Event::Instrumentation { el, value }),
            Self::Event(events) => walk.event(Event::TraceEvent(events)),
        }
    }
}
