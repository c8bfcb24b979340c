//! ETMv4 and ETE packets, decompressed.

use std::fmt;

use crate::packet::{Atoms, CodeAddress, show};
use crate::{Context, Security};

/// The payload of a Context packet. The IDs are there only when they changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ContextUpdate {
    pub el: u8,
    pub security: Security,
    pub aarch64: bool,
    pub context_id: Option<u32>,
    pub vmid: Option<u32>,
}

impl ContextUpdate {
    pub fn apply(self, previous: Option<Context>) -> Context {
        let previous = previous.unwrap_or_default();
        Context {
            el: Some(self.el),
            security: self.security,
            aarch64: self.aarch64,
            context_id: self.context_id.or(previous.context_id),
            vmid: self.vmid.or(previous.vmid),
            assumed: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packet {
    Atoms(Atoms),
    Address(CodeAddress, Option<ContextUpdate>),
    /// Without a payload, the context is unchanged.
    Context(Option<ContextUpdate>),
    SourceAddress(CodeAddress),
    Q {
        instructions: Option<u32>,
        next: Option<CodeAddress>,
    },
    /// An Address packet follows, with the preferred return address.
    Exception {
        number: u16,
        /// That address is also the target of the previous P0 element.
        at_target: bool,
    },
    /// A PE reset or a failed transaction, for which ETE gives no address.
    ExceptionWithoutAddress(u16),
    ExceptionReturn,
    FunctionReturn,
    TraceInfo {
        info: u32,
        /// P0 elements that are not yet committed.
        speculative: u32,
        cycle_threshold: u32,
    },
    TraceOn,
    Timestamp {
        value: u64,
        cycles: Option<u32>,
    },
    TimestampMarker,
    CycleCount {
        cycles: Option<u32>,
        commit: u32,
    },
    Commit(u32),
    /// Adds the atoms, cancels elements, then flips the newest atom that is left.
    Correction {
        atoms: Atoms,
        cancel: u32,
        mispredict: bool,
    },
    Discard,
    Overflow,
    TransactionStart,
    TransactionCommit,
    Instrumentation {
        el: u8,
        value: u64,
    },
    Event(u8),
    /// Conditional non-branch instructions and their results, which do not change the flow.
    Conditional,
    Ignore,
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Atoms(atoms) => write!(f, "atoms {atoms}"),
            Self::Address(place, None) => write!(f, "address {place}"),
            Self::Address(place, Some(update)) => {
                write!(f, "address {place} context {}", update.apply(None))
            }
            Self::Context(None) => f.write_str("context unchanged"),
            Self::Context(Some(update)) => write!(f, "context {}", update.apply(None)),
            Self::SourceAddress(place) => write!(f, "source-address {place}"),
            Self::Q { instructions, next } => {
                f.write_str("q")?;
                show(f, "instructions", instructions)?;
                show(f, "next", next)
            }
            Self::Exception { number, at_target } => {
                write!(f, "exception {number}{}", if at_target { " at-target" } else { "" })
            }
            Self::ExceptionWithoutAddress(number) => write!(f, "exception {number} no-address"),
            Self::ExceptionReturn => f.write_str("exception-return"),
            Self::FunctionReturn => f.write_str("function-return"),
            Self::TraceInfo { info, speculative, cycle_threshold } => write!(
                f,
                "trace-info {info:#x} speculative={speculative} cycle-threshold={cycle_threshold}"
            ),
            Self::TraceOn => f.write_str("trace-on"),
            Self::Timestamp { value, cycles } => {
                write!(f, "timestamp {value:#x}")?;
                show(f, "cycles", cycles)
            }
            Self::TimestampMarker => f.write_str("timestamp-marker"),
            Self::CycleCount { cycles, commit } => {
                f.write_str("cycle-count")?;
                show(f, "cycles", cycles)?;
                show(f, "commit", (commit > 0).then_some(commit))
            }
            Self::Commit(count) => write!(f, "commit {count}"),
            Self::Correction { atoms, cancel, mispredict } => {
                match (cancel, mispredict) {
                    (0, true) => f.write_str("mispredict")?,
                    (_, true) => write!(f, "cancel {cancel} mispredict")?,
                    (_, false) => write!(f, "cancel {cancel}")?,
                }
                show(f, "atoms", (atoms.len > 0).then_some(atoms))
            }
            Self::Discard => f.write_str("discard"),
            Self::Overflow => f.write_str("overflow"),
            Self::TransactionStart => f.write_str("transaction-start"),
            Self::TransactionCommit => f.write_str("transaction-commit"),
            Self::Instrumentation { el, value } => write!(f, "instrumentation EL{el} {value:#x}"),
            Self::Event(events) => write!(f, "event {events:#06b}"),
            Self::Conditional => f.write_str("conditional"),
            Self::Ignore => f.write_str("ignore"),
        }
    }
}
