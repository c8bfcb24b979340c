//! A CPU's trace unit, and what its ID registers say that it can do.

use crate::kernel::{Kernel, scheduling::Pinned};

/// An option of the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceFeature {
    Timestamps,
    Cycles,
    ReturnStack,
    BranchBroadcast,
    /// The thread ID, as a kernel at EL1 gives it.
    ContextId,
    /// The thread ID, as a kernel at EL2 gives it.
    VirtualContextId,
}

impl TraceFeature {
    pub const ALL: [Self; 6] = [
        Self::Timestamps,
        Self::Cycles,
        Self::ReturnStack,
        Self::BranchBroadcast,
        Self::ContextId,
        Self::VirtualContextId,
    ];

    /// Returns the name that the feature has in its flag.
    pub fn name(self) -> &'static str {
        match self {
            Self::Timestamps => "timestamps",
            Self::Cycles => "cycles",
            Self::ReturnStack => "return-stack",
            Self::BranchBroadcast => "branch-broadcast",
            Self::ContextId => "context-id",
            Self::VirtualContextId => "virtual-context-id",
        }
    }
}

/// A sink that a unit can reach.
#[derive(Clone, Debug, Default)]
pub struct Route {
    pub sink: String,
    /// The funnels, replicators and FIFOs on the way.
    pub via: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct CpuTraceUnit {
    pub cpu: u32,
    pub name: String,
    /// Its folder in sysfs.
    pub dir: String,
    /// The ID registers, under Arm's names. The list is empty if they cannot be read, as for an
    /// offline CPU.
    pub registers: Vec<(String, u64)>,
    /// TRFCR.TS; 1 means the virtual counter.
    pub timestamp_source: Option<i64>,
    /// The sinks that the unit can reach, nearest first.
    pub routes: Vec<Route>,
}

const REGISTERS: &str = "trcidr/trcidr0 trcidr/trcidr1 trcidr/trcidr2 trcidr/trcidr3 \
    trcidr/trcidr4 trcidr/trcidr5 trcidr/trcidr8 mgmt/trcauthstatus mgmt/trcdevarch \
    mgmt/etmidr mgmt/etmccer mgmt/etmccr";

impl CpuTraceUnit {
    pub(super) fn read(
        kernel: &dyn Kernel,
        cpu: u32,
        online: bool,
        name: String,
        dir: String,
    ) -> Self {
        // Older drivers read TRCAUTHSTATUS without waking the core, which fails if it is powered down.
        let _awake = (online && kernel.system().version() < [5, 12, 0]).then(|| Pinned::to(&[cpu]));
        let register = |file: &str| {
            let value = online.then(|| kernel.number(&format!("{dir}/{file}")))??;
            Some((file.split_once('/')?.1.to_ascii_uppercase(), value))
        };
        let registers = REGISTERS.split(' ').filter_map(register).collect();
        let timestamp_source = kernel.signed(&format!("{dir}/ts_source"));
        Self { cpu, name, dir, registers, timestamp_source, routes: Vec::new() }
    }

    pub fn register(&self, name: &str) -> Option<u64> {
        self.registers.iter().find(|register| register.0 == name).map(|register| register.1)
    }

    fn field(&self, name: &str, low: u32, width: u32) -> Option<u64> {
        Some(self.register(name)? >> low & ((1 << width) - 1))
    }

    pub fn is_readable(&self) -> bool {
        self.register("TRCIDR1").is_some() || self.is_etm3()
    }

    /// Whether this is an ETMv3 or a PTM. Both have the same driver.
    pub fn is_etm3(&self) -> bool {
        self.register("ETMIDR").is_some()
    }

    /// Returns the architecture's name, such as `ETMv4.2`, `ETE 1.1` or `PTM 1.1`.
    pub fn architecture(&self) -> String {
        let version = |name| self.field(name, 8, 4).zip(self.field(name, 4, 4));
        match (version("ETMIDR"), version("TRCIDR1"), self.field("TRCDEVARCH", 0, 16)) {
            (Some((3, minor)), ..) => format!("PTM 1.{minor}"),
            (Some((major, minor)), ..) => format!("ETMv{}.{minor}", major + 1),
            (.., Some(0x5a13)) => format!("ETE 1.{}", self.field("TRCDEVARCH", 16, 4).unwrap_or(0)),
            (_, Some((15, _)), _) => {
                format!("ETMv4.{}", self.field("TRCDEVARCH", 16, 4).unwrap_or(0))
            }
            (_, Some((major, minor)), _) => format!("ETMv{major}.{minor}"),
            _ => "unknown".into(),
        }
    }

    /// Whether non-secure non-invasive debug is implemented and disabled.
    pub fn is_fused_off(&self) -> bool {
        self.field("TRCAUTHSTATUS", 2, 2) == Some(2)
    }

    pub fn has(&self, feature: TraceFeature) -> bool {
        let field = |name, low, width| self.field(name, low, width).unwrap_or(0);
        match (feature, self.is_etm3()) {
            (TraceFeature::Timestamps, false) => field("TRCIDR0", 24, 5) != 0,
            (TraceFeature::Cycles, false) => field("TRCIDR0", 7, 1) != 0,
            (TraceFeature::ReturnStack, false) => field("TRCIDR0", 9, 1) != 0,
            (TraceFeature::BranchBroadcast, false) => field("TRCIDR0", 5, 1) != 0,
            (TraceFeature::ContextId, false) => field("TRCIDR2", 5, 5) == 4,
            (TraceFeature::VirtualContextId, false) => {
                field("TRCIDR2", 10, 5) >= 4 && field("TRCIDR2", 29, 2) != 0
            }
            (TraceFeature::Timestamps, true) => field("ETMCCER", 22, 1) != 0,
            (TraceFeature::ReturnStack, true) => field("ETMCCER", 23, 1) != 0,
            (TraceFeature::Cycles, true) => true,
            // The driver offers no other features for these units.
            (_, true) => false,
        }
    }

    /// The bits that turn `feature` on in TRCCONFIGR, or in ETMCR.
    pub(super) fn configuration_bits(&self, feature: TraceFeature) -> u64 {
        match (feature, self.is_etm3()) {
            (TraceFeature::Timestamps, false) => 1 << 11,
            (TraceFeature::Cycles, false) => 1 << 4,
            (TraceFeature::ReturnStack, false) => 1 << 12,
            (TraceFeature::BranchBroadcast, false) => 1 << 3,
            (TraceFeature::ContextId, false) => 1 << 6,
            (TraceFeature::VirtualContextId, false) => 1 << 7 | 1 << 15,
            (TraceFeature::Timestamps, true) => 1 << 28,
            (TraceFeature::Cycles, true) => 1 << 12,
            (TraceFeature::ReturnStack, true) => 1 << 29,
            (_, true) => 0,
        }
    }

    /// How many address ranges it can compare at once, if it says.
    pub fn address_ranges(&self) -> Option<u64> {
        if self.is_etm3() { Some(0) } else { self.field("TRCIDR4", 0, 4) }
    }

    pub fn counters(&self) -> Option<u64> {
        self.field("TRCIDR5", 28, 3)
    }

    pub fn speculation_depth(&self) -> u64 {
        self.register("TRCIDR8").unwrap_or(0)
    }
}
