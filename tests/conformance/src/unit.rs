//! What either decoder needs besides the trace.

use coretrail_decode::{Config, Etm3Registers, Etm4Registers, Profile, Protocol};

/// A trace unit's protocol and registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registers {
    Etm3(Etm3Registers),
    Ptm(Etm3Registers),
    Etm4(Etm4Registers),
    Ete(Etm4Registers),
}

/// A trace source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit {
    pub trace_id: u8,
    pub registers: Registers,
    pub profile: Profile,
}

impl Unit {
    pub fn new(trace_id: u8, config: &Config) -> Self {
        let registers = match config.protocol() {
            Protocol::Etm3 => Registers::Etm3(config.etm3_registers()),
            Protocol::Ptm => Registers::Ptm(config.etm3_registers()),
            Protocol::Ete => Registers::Ete(config.etm4_registers()),
            _ => Registers::Etm4(config.etm4_registers()),
        };
        Self { trace_id, registers, profile: config.profile() }
    }

    /// The configuration for our decoder.
    pub fn config(&self) -> Config {
        let config = match self.registers {
            Registers::Etm3(registers) => Config::etm3(registers),
            Registers::Ptm(registers) => Config::ptm(registers),
            Registers::Etm4(registers) => Config::etm4(registers),
            Registers::Ete(registers) => Config::ete(registers),
        };
        config.expect("the unit traces only instructions").with_profile(self.profile)
    }
}

/// Code, and the address that it runs at.
#[derive(Clone, Copy, Debug)]
pub struct Code<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}
