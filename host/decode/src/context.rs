//! The execution state that trace reports.

use std::fmt;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isa {
    /// The instruction set of AArch64.
    A64,
    /// The 32-bit Arm instruction set.
    A32,
    /// Thumb, with 16-bit and 32-bit instructions.
    T32,
}

/// A security state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Security {
    /// The Secure state.
    Secure,
    /// The Non-secure state, where Linux and Android run.
    #[default]
    NonSecure,
    /// The Realm state of FEAT_RME.
    Realm,
    /// The Root state of FEAT_RME.
    Root,
}

/// The state in which instructions run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Context {
    /// The exception level, 0 to 3. ETMv3 and PTM report only EL2.
    pub el: Option<u8>,
    /// The security state.
    pub security: Security,
    /// Whether the core is in AArch64.
    pub aarch64: bool,
    /// The latest traced context ID. Linux puts the thread ID here.
    pub context_id: Option<u32>,
    /// The latest traced virtual context ID. A Linux kernel at EL2 puts the thread ID here.
    pub vmid: Option<u32>,
    /// The trace has not given a context, so this one is inferred from its addresses.
    pub assumed: bool,
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Secure => "secure",
            Self::NonSecure => "non-secure",
            Self::Realm => "realm",
            Self::Root => "root",
        })
    }
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(el) = self.el {
            write!(f, "EL{el} ")?;
        }
        write!(f, "{} {}", if self.aarch64 { "AArch64" } else { "AArch32" }, self.security)?;
        if let Some(id) = self.context_id {
            write!(f, " context-id={id:#x}")?;
        }
        if let Some(id) = self.vmid {
            write!(f, " vmid={id:#x}")?;
        }
        if self.assumed {
            f.write_str(" assumed")?;
        }
        Ok(())
    }
}
