//! Builds a decoder's configuration from registers that are given by name, as they are in captures,
//! in snapshots and with `--reg`.

use coretrail_decode::{Config, Etm3Registers, Etm4Registers, Protocol};

/// The names of all registers that are used, including those that hold the trace ID.
pub(super) const NAMES: [&str; 11] = [
    "TRCCONFIGR",
    "TRCIDR0",
    "TRCIDR1",
    "TRCIDR2",
    "TRCIDR8",
    "TRCDEVARCH",
    "TRCTRACEIDR",
    "ETMCR",
    "ETMIDR",
    "ETMCCER",
    "ETMTRACEIDR",
];

/// Builds a configuration from the registers that `value` returns. The error is the end of a
/// sentence whose subject is the trace unit.
pub(super) fn config(
    protocol: Protocol,
    value: impl Fn(&str) -> Option<u32>,
) -> Result<Config, String> {
    let required = |name| value(name).ok_or_else(|| format!("has no {name}"));
    let config = if matches!(protocol, Protocol::Etm3 | Protocol::Ptm) {
        let registers = Etm3Registers {
            etmcr: required("ETMCR")?,
            etmidr: required("ETMIDR")?,
            etmccer: required("ETMCCER")?,
        };
        if protocol == Protocol::Ptm { Config::ptm(registers) } else { Config::etm3(registers) }
    } else {
        let registers = Etm4Registers {
            trcconfigr: required("TRCCONFIGR")?,
            trcidr0: required("TRCIDR0")?,
            // The default is ETMv4.0. TRCDEVARCH can still give a later version.
            trcidr1: value("TRCIDR1").unwrap_or(0x4100_f400),
            trcidr2: required("TRCIDR2")?,
            trcidr8: value("TRCIDR8").unwrap_or(0),
            trcdevarch: value("TRCDEVARCH").unwrap_or(0),
        };
        if protocol == Protocol::Ete { Config::ete(registers) } else { Config::etm4(registers) }
    };
    config.map_err(|error| format!("cannot be decoded: {error}"))
}

/// Builds a configuration from the registers that the agent read. The kernel may not show all of
/// them, and the missing ones are taken to be 0.
pub(super) fn recorded_config(value: impl Fn(&str) -> Option<u64>) -> Result<Config, String> {
    let protocol = match (value("TRCIDR0"), value("ETMIDR")) {
        (Some(_), _) => Protocol::Etm4,
        (None, Some(_)) => Protocol::Etm3,
        (None, None) => return Err("has neither TRCIDR0 nor ETMIDR".into()),
    };
    config(protocol, |name| Some(value(name).unwrap_or(0) as u32))
}

pub(super) fn trace_id(value: impl Fn(&str) -> Option<u32>) -> Option<u8> {
    value("TRCTRACEIDR").or_else(|| value("ETMTRACEIDR")).map(|id| id as u8 & 0x7f)
}

/// Parses a hexadecimal number that starts with `0x`, or else a decimal one. `010` is refused,
/// because C reads it as 8, while people mean 10 or 16.
pub(super) fn number(text: &str) -> Option<u64> {
    let digits = text.trim().replace('_', "").to_ascii_lowercase();
    match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => digits.parse().ok().filter(|&value| value < 8 || !digits.starts_with('0')),
    }
}
