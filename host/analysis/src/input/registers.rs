//! A decoder configuration from registers that are known by name.

use coretrail_decode::{Config, Etm3Registers, Etm4Registers};

/// `value` looks up a register by Arm's upper-case name. The error says what is wrong.
pub fn config(value: impl Fn(&str) -> Option<u64>) -> Result<Config, String> {
    let register = |name| value(name).unwrap_or(0) as u32;
    let config = if value("TRCIDR0").is_some() {
        Config::etm4(Etm4Registers {
            trcconfigr: register("TRCCONFIGR"),
            trcidr0: register("TRCIDR0"),
            trcidr1: register("TRCIDR1"),
            trcidr2: register("TRCIDR2"),
            trcidr8: register("TRCIDR8"),
            trcdevarch: register("TRCDEVARCH"),
        })
    } else if value("ETMIDR").is_some() {
        Config::etm3(Etm3Registers {
            etmcr: register("ETMCR"),
            etmidr: register("ETMIDR"),
            etmccer: register("ETMCCER"),
        })
    } else {
        return Err("neither TRCIDR0 nor ETMIDR is given".into());
    };
    config.map_err(|error| error.to_string())
}
