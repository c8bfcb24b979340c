//! ETMv3 and PTM packets, decompressed.

use std::fmt;

use crate::packet::{Atoms, CodeAddress, show};

/// An address, with the instruction set there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Destination {
    pub address: u32,
    pub isa: InstructionSet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum InstructionSet {
    #[default]
    A32,
    T32,
    ThumbEe,
    Jazelle,
}

impl Destination {
    pub fn place(self) -> CodeAddress {
        CodeAddress { address: self.address.into(), thumb: self.isa == InstructionSet::T32 }
    }
}

/// The core's state, as I-sync and exceptions give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mode {
    pub non_secure: bool,
    pub hyp: bool,
}

/// Why an I-sync was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Periodic,
    TraceOn,
    Overflow,
    DebugExit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packet {
    /// One atom for each waypoint in PTM, and for each instruction in ETMv3.
    Atoms(Atoms, Option<u32>),
    Branch {
        to: Destination,
        exception: Option<u16>,
        /// The exception stopped the last traced instruction from completing.
        cancels: bool,
        mode: Option<Mode>,
        cycles: Option<u32>,
    },
    ISync {
        at: Destination,
        reason: Reason,
        mode: Mode,
        context_id: Option<u32>,
        cycles: Option<u32>,
    },
    WaypointUpdate(Destination),
    ContextId(u32),
    Vmid(u8),
    Timestamp(u64, Option<u32>),
    CycleCount(u32),
    ExceptionEntry,
    ExceptionReturn,
    Trigger,
    Ignore,
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} {:?}", self.address, self.isa)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.hyp, self.non_secure) {
            (true, _) => "hyp",
            (false, true) => "non-secure",
            (false, false) => "secure",
        })
    }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Atoms(atoms, cycles) => {
                write!(f, "atoms {atoms}")?;
                show(f, "cycles", cycles)
            }
            Self::Branch { to, exception, cancels, mode, cycles } => {
                write!(f, "branch {to}{}", if cancels { " cancel" } else { "" })?;
                show(f, "exception", exception)?;
                show(f, "mode", mode)?;
                show(f, "cycles", cycles)
            }
            Self::ISync { at, reason, mode, context_id, cycles } => {
                let reason = ["periodic", "trace-on", "overflow", "debug-exit"][reason as usize];
                write!(f, "i-sync {at} {reason} mode={mode}")?;
                show(f, "context-id", context_id.map(|id| format!("{id:#x}")))?;
                show(f, "cycles", cycles)
            }
            Self::WaypointUpdate(last) => write!(f, "waypoint-update {last}"),
            Self::ContextId(id) => write!(f, "context-id {id:#x}"),
            Self::Vmid(id) => write!(f, "vmid {id:#x}"),
            Self::Timestamp(value, cycles) => {
                write!(f, "timestamp {value:#x}")?;
                show(f, "cycles", cycles)
            }
            Self::CycleCount(cycles) => write!(f, "cycle-count cycles={cycles}"),
            Self::ExceptionEntry => f.write_str("exception-entry"),
            Self::ExceptionReturn => f.write_str("exception-return"),
            Self::Trigger => f.write_str("trigger"),
            Self::Ignore => f.write_str("ignore"),
        }
    }
}
