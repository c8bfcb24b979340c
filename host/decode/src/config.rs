//! What a trace unit's registers say about its trace.

use std::fmt;

/// A trace protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// ETMv3, as on Cortex-A5 and A7.
    Etm3,
    /// Program Flow Trace, as on Cortex-A9 and A15.
    Ptm,
    /// ETMv4, as on Armv8 cores.
    Etm4,
    /// The Embedded Trace Extension of Armv9.
    Ete,
}

/// The architecture profile of the traced core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Profile {
    /// Cortex-A and Neoverse.
    #[default]
    A,
    /// Cortex-R.
    R,
    /// Cortex-M.
    M,
}

/// The registers of an ETMv4 or ETE trace unit. Leave at zero those that you lack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Etm4Registers {
    /// The options that were switched on. This is the register, not perf's `config` word.
    pub trcconfigr: u32,
    /// The features of the unit.
    pub trcidr0: u32,
    /// The architecture version.
    pub trcidr1: u32,
    /// The sizes of addresses, IDs and the cycle counter.
    pub trcidr2: u32,
    /// The speculation depth.
    pub trcidr8: u32,
    /// The architecture version, for a unit whose `trcidr1` does not give it.
    pub trcdevarch: u32,
}

/// The registers of an ETMv3 or PTM trace unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Etm3Registers {
    /// The options that were switched on.
    pub etmcr: u32,
    /// The architecture version.
    pub etmidr: u32,
    /// The features of the unit.
    pub etmccer: u32,
}

/// A trace unit was set up in a way that the decoder cannot follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigError {
    /// The unit traced data transfers.
    DataTrace,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DataTrace => {
                "the trace unit traced loads and stores; record again with instruction trace only"
            }
        })
    }
}

impl std::error::Error for ConfigError {}

/// How to decode the trace of one trace unit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    protocol: Protocol,
    version: (u8, u8),
    profile: Profile,
    code_checks: bool,
    pub(crate) etm4: Etm4Registers,
    pub(crate) etm3: Etm3Registers,
}

pub(crate) fn field(register: u32, low: u32, width: u32) -> u32 {
    register >> low & ((1 << width) - 1)
}

pub(crate) fn bit(register: u32, position: u32) -> bool {
    register >> position & 1 != 0
}

impl Config {
    /// Makes the configuration of an ETMv4 unit, or of an ETE unit if TRCDEVARCH says so.
    pub fn etm4(registers: Etm4Registers) -> Result<Self, ConfigError> {
        if field(registers.trcdevarch, 0, 16) == 0x5a13 {
            return Self::ete(registers);
        }
        let minor = match field(registers.trcidr1, 8, 4) {
            0xf => field(registers.trcdevarch, 16, 4),
            _ => field(registers.trcidr1, 4, 4),
        };
        // INSTP0 makes loads and stores P0 instructions, where the unit implements that.
        if field(registers.trcconfigr, 1, 2) != 0 && field(registers.trcidr0, 1, 2) == 3 {
            return Err(ConfigError::DataTrace);
        }
        Ok(Self { etm4: registers, ..Self::blank(Protocol::Etm4, 4, minor) })
    }

    /// Makes the configuration of an ETE unit, whatever TRCDEVARCH says.
    pub fn ete(registers: Etm4Registers) -> Result<Self, ConfigError> {
        let minor = field(registers.trcdevarch, 16, 4);
        Ok(Self { etm4: registers, ..Self::blank(Protocol::Ete, 1, minor) })
    }

    /// Makes the configuration of an ETMv3 unit, or of a PTM if ETMIDR says so.
    pub fn etm3(registers: Etm3Registers) -> Result<Self, ConfigError> {
        if field(registers.etmidr, 8, 4) == 3 {
            return Self::ptm(registers);
        }
        if field(registers.etmcr, 2, 2) != 0 || bit(registers.etmcr, 20) {
            return Err(ConfigError::DataTrace);
        }
        let minor = field(registers.etmidr, 4, 4);
        Ok(Self { etm3: registers, ..Self::blank(Protocol::Etm3, 3, minor) })
    }

    /// Makes the configuration of a PTM, whatever ETMIDR says.
    pub fn ptm(registers: Etm3Registers) -> Result<Self, ConfigError> {
        let minor = field(registers.etmidr, 4, 4);
        Ok(Self { etm3: registers, ..Self::blank(Protocol::Ptm, 1, minor) })
    }

    fn blank(protocol: Protocol, major: u8, minor: u32) -> Self {
        Self {
            protocol,
            version: (major, minor as u8),
            profile: Profile::A,
            code_checks: false,
            etm4: Etm4Registers::default(),
            etm3: Etm3Registers::default(),
        }
    }

    /// Sets the core's profile. The default is [`Profile::A`].
    #[must_use]
    pub fn with_profile(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    /// Sets whether trace that cannot have come from the code is a
    /// [`CodeMismatch`](crate::GapReason::CodeMismatch) gap. This is off by default. The decoder
    /// then follows the trace anyway, as other decoders do, and sends a
    /// [`Redirect`](crate::Event::Redirect) or a [`Disagreement`](crate::Event::Disagreement).
    #[must_use]
    pub fn with_code_checks(self, code_checks: bool) -> Self {
        Self { code_checks, ..self }
    }

    /// The protocol.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// The protocol's major and minor version, such as `(4, 2)`.
    pub fn version(&self) -> (u8, u8) {
        self.version
    }

    /// The registers of an ETMv4 or ETE unit. They are all zero for any other kind of unit.
    pub fn etm4_registers(&self) -> Etm4Registers {
        self.etm4
    }

    /// The registers of an ETMv3 unit or a PTM. They are all zero for any other kind of unit.
    pub fn etm3_registers(&self) -> Etm3Registers {
        self.etm3
    }

    /// The core's profile.
    pub fn profile(&self) -> Profile {
        self.profile
    }

    /// Whether [code checks](Self::with_code_checks) are on.
    pub fn code_checks(&self) -> bool {
        self.code_checks
    }

    /// How many P0 elements can be uncommitted at once. It is 0 if the unit does not speculate.
    pub fn speculation_depth(&self) -> u32 {
        self.etm4.trcidr8
    }

    /// Whether the return stack was on.
    pub fn return_stack(&self) -> bool {
        bit(self.etm4.trcconfigr, 12) || self.protocol == Protocol::Ptm && bit(self.etm3.etmcr, 29)
    }

    /// Whether the targets of direct branches were traced too.
    pub fn branch_broadcast(&self) -> bool {
        bit(self.etm4.trcconfigr, 3) || bit(self.etm3.etmcr, 8)
    }

    /// Whether cycles were counted.
    pub fn cycle_counts(&self) -> bool {
        bit(self.etm4.trcconfigr, 4) || bit(self.etm3.etmcr, 12)
    }

    /// Whether timestamps were on.
    pub fn timestamps(&self) -> bool {
        bit(self.etm4.trcconfigr, 11) || bit(self.etm3.etmcr, 28)
    }

    /// Whether context IDs were traced.
    pub fn context_ids(&self) -> bool {
        bit(self.etm4.trcconfigr, 6) || field(self.etm3.etmcr, 14, 2) != 0
    }

    /// Whether virtual context IDs were traced.
    pub fn vmids(&self) -> bool {
        bit(self.etm4.trcconfigr, 7) || bit(self.etm3.etmcr, 30)
    }
}

/// Shows the protocol and its version, such as `ETMv4.2`.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.protocol {
            Protocol::Etm3 | Protocol::Etm4 => "ETMv",
            Protocol::Ptm => "PTM ",
            Protocol::Ete => "ETE ",
        };
        write!(f, "{name}{}.{}", self.version.0, self.version.1)
    }
}
