//! The ways in which one board can differ from another.

/// The kind of chip that the board plays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Soc {
    /// ETMv4 trace units, an ETF for each cluster and an ETR. The kernel runs at EL1.
    #[default]
    Armv8,
    /// Neoverse N2 cores, each with an ETE, a TRBE and SPE. The kernel runs at EL2.
    Armv9,
}

impl Soc {
    /// The chip whose [`name`](Self::name) this is.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Armv8, Self::Armv9].into_iter().find(|soc| soc.name() == name)
    }

    /// The name, as `scripts/board` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Armv8 => "armv8",
            Self::Armv9 => "armv9",
        }
    }

    /// The folder among the board's parts that has a QEMU for this chip.
    pub fn qemu_folder(self) -> &'static str {
        match self {
            Self::Armv8 => "qemu",
            Self::Armv9 => "qemu-armv9",
        }
    }

    /// The exception level at which Linux runs.
    pub fn kernel_level(self) -> u8 {
        match self {
            Self::Armv8 => 1,
            Self::Armv9 => 2,
        }
    }
}

/// One of Debian's arm64 kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kernel {
    /// This kernel has all the CoreSight drivers.
    #[default]
    V6_12,
    /// This kernel uses legacy trace IDs.
    V6_1,
    /// This kernel has no CoreSight drivers.
    V5_10,
    /// The newest kernel that Debian offers for its stable release.
    Newest,
}

impl Kernel {
    /// The kernel whose [`version`](Self::version) this is.
    pub fn from_version(version: &str) -> Option<Self> {
        [Self::V6_12, Self::V6_1, Self::V5_10, Self::Newest]
            .into_iter()
            .find(|kernel| kernel.version() == version)
    }

    /// The version, as `scripts/board` spells it.
    pub fn version(self) -> &'static str {
        match self {
            Self::V6_12 => "6.12",
            Self::V6_1 => "6.1",
            Self::V5_10 => "5.10",
            Self::Newest => "newest",
        }
    }

    /// Where modules end and the kernel's own code starts, without KASLR.
    pub(crate) fn modules_end(self) -> u64 {
        match self {
            Self::V6_12 | Self::Newest => 0xFFFF_8000_8000_0000,
            Self::V6_1 | Self::V5_10 => 0xFFFF_8000_0800_0000,
        }
    }
}

/// Something that real boards have, and that would slow down or disturb most tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// The kernel lies at a random address. On these cores that also turns KPTI on.
    Kaslr,
    /// The ETR can write to scattered pages, and has no IOMMU.
    ScatterGather,
    /// The trace bus is so slow that a trace unit's FIFO can overflow.
    SlowBus,
    /// sysfs shows another MIDR for the big cores than for the little ones.
    MixedCores,
}

impl Quirk {
    /// The quirk whose [`name`](Self::name) this is.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Kaslr, Self::ScatterGather, Self::SlowBus, Self::MixedCores]
            .into_iter()
            .find(|quirk| quirk.name() == name)
    }

    /// The name, as `scripts/board` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kaslr => "kaslr",
            Self::ScatterGather => "scatter-gather",
            Self::SlowBus => "slow-bus",
            Self::MixedCores => "mixed-cores",
        }
    }
}

/// What to boot.
#[derive(Clone, Debug)]
pub struct Options {
    /// The kind of chip.
    pub soc: Soc,
    /// The guest's kernel.
    pub kernel: Kernel,
    /// The number of CPUs: 1, 2, 4, 6 or 8.
    pub cpus: usize,
    /// Runs QEMU with `-icount`, without which the PMU has no `instructions` event.
    pub icount: bool,
    /// Plays a retail phone, whose shell is not root.
    pub android: bool,
    /// The ways in which the board is more like a real one.
    pub quirks: Vec<Quirk>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            soc: Soc::default(),
            kernel: Kernel::default(),
            cpus: 4,
            icount: false,
            android: false,
            quirks: Vec::new(),
        }
    }
}
