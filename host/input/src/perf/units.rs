//! The trace units that an AUXTRACE_INFO record describes.

use coretrail_code::bytes::fields::FieldReader;
use coretrail_decode::{Config, ConfigError, Etm3Registers, Etm4Registers};

use super::features::MAX_CPUS;

const ETM3: u64 = 0x3030_3030_3030_3030;
const ETM4: u64 = 0x4040_4040_4040_4040;
const ETE: u64 = 0x5050_5050_5050_5050;

pub(super) struct UnitInfo {
    pub cpu: u32,
    magic: u64,
    parameters: Vec<u32>,
}

pub(super) struct AuxtraceInfo {
    version: u64,
    /// The PMU `type` of the event that recorded the trace.
    pub pmu: u32,
    /// Whether the rings were overwritten continuously until perf was told to save them.
    pub snapshot_mode: bool,
    pub list: Vec<UnitInfo>,
}

impl AuxtraceInfo {
    pub fn parse(mut info: FieldReader<'_>) -> Option<Self> {
        let version = info.u64()?;
        let pmu_and_count = info.u64()?;
        let snapshot = info.u64()?;
        let unit = |_| {
            let magic = info.u64()?;
            let cpu = info.u64()?;
            let count = match (version, magic) {
                (0, ETM3) => 4,
                (0, _) => 7,
                _ => info.u64()?,
            };
            let parameters = (0..count).map(|_| info.u64().map(|value| value as u32));
            Some(UnitInfo {
                cpu: cpu as u32,
                magic,
                parameters: parameters.collect::<Option<_>>()?,
            })
        };
        let count = Some(pmu_and_count as u32).filter(|&count| count <= MAX_CPUS)?;
        let list = (0..count).map(unit).collect::<Option<_>>()?;
        Some(Self {
            version,
            pmu: (pmu_and_count >> 32) as u32,
            snapshot_mode: snapshot != 0,
            list,
        })
    }

    /// Returns the configuration of `unit`, or `None` if its kind is unknown. `requested` is the
    /// `config` field of the event.
    pub fn config(
        &self,
        unit: &UnitInfo,
        requested: Option<u64>,
    ) -> Option<Result<Config, ConfigError>> {
        let at = |index| unit.parameter(index);
        let config = match unit.magic {
            ETM3 => Config::etm3(Etm3Registers { etmcr: at(0), etmccer: at(2), etmidr: at(3) }),
            // simpleperf uses ETE's magic number for any unit that has a TRCDEVARCH, so that
            // register decides the protocol.
            ETM4 | ETE => Config::etm4(Etm4Registers {
                trcconfigr: self.trcconfigr(at(0), at(2), requested),
                trcidr0: at(2),
                trcidr1: at(3),
                trcidr2: at(4),
                trcidr8: at(5),
                trcdevarch: if unit.magic == ETE { at(7) } else { 0 },
            }),
            _ => return None,
        };
        Some(config.map(|config| config.with_code_checks(true)))
    }

    /// Returns the value that TRCCONFIGR had. The recorder does not read the register, but derives
    /// it from the event's `config`. Early versions of perf stored that `config` unchanged.
    fn trcconfigr(&self, stored: u32, trcidr0: u32, requested: Option<u64>) -> u32 {
        const TIMESTAMPS: u32 = 1 << 11;
        const RETURN_STACK: u32 = 1 << 12;
        let bit = |word: u32, position: u32| word >> position & 1;
        let is_request =
            self.version == 0 && (stored >> 28 != 0 || requested == Some(stored.into()));
        // The kernels of that time did not enable cycle counts when asked. If one did, the Trace
        // Info packet says so.
        let register = if is_request {
            bit(stored, 28) * TIMESTAMPS + bit(stored, 29) * RETURN_STACK
        } else {
            stored
        };
        // The driver ignores a request for the return stack on a unit that has none.
        if bit(trcidr0, 9) == 0 { register & !RETURN_STACK } else { register }
    }
}

impl UnitInfo {
    fn parameter(&self, index: usize) -> u32 {
        self.parameters.get(index).copied().unwrap_or(0)
    }

    /// Returns the trace ID, without the flags that some versions of perf keep in the bits above
    /// it.
    pub fn trace_id(&self) -> u8 {
        self.parameter(1) as u8 & 0x7f
    }

    /// Returns whether the unit's timestamps come from the same counter as perf's own times.
    pub fn uses_virtual_counter(&self) -> bool {
        self.parameter(if self.magic == ETE { 8 } else { 7 }) == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_request_is_not_read_as_the_register() {
        let header =
            |version| AuxtraceInfo { version, pmu: 7, snapshot_mode: false, list: Vec::new() };
        let with_stack = 0x2800_0ea1;
        let without = 0x0800_0ca1;
        assert_eq!(header(0).trcconfigr(0x1000_1000, with_stack, Some(0x1000_1000)), 0x800);
        // 0x1000 means `cycacc` in an event's `config`, but enables the return stack in the
        // register.
        assert_eq!(header(0).trcconfigr(0x1000, with_stack, Some(0x1000)), 0);
        assert_eq!(header(0).trcconfigr(0x1000, with_stack, Some(1 << 29)), 0x1000);
        assert_eq!(header(1).trcconfigr(0x1840, without, Some(0x3000_4000)), 0x840);
    }
}
