//! The board's hardware, on which the device tree and the model must agree.

use crate::Soc;

/// Where RAM starts on QEMU's `virt` machine.
pub const RAM_BASE: u64 = 0x4000_0000;
/// The RAM that Linux gets, in MiB.
pub const LINUX_MIB: u64 = 1024;
/// All RAM, in MiB. The CoreSight registers are above the part that Linux gets.
pub const RAM_MIB: u64 = LINUX_MIB + 16;
/// The size of each ETF.
pub const ETF_BYTES: usize = 64 * 1024;
/// The most CPUs that the machine's interrupt controller serves.
pub const MAX_CPUS: usize = 8;

/// The ID of each CPU's interrupt from its TRBE.
pub const TRBE_INTERRUPT: u32 = 31;
/// The ID of each CPU's interrupt from its profiling buffer.
pub const SPE_INTERRUPT: u32 = 21;

const REGISTERS: u64 = RAM_BASE + (LINUX_MIB << 20);
const PAGE: u64 = 4096;

/// A cluster of cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cluster {
    /// The lower half of the CPUs.
    Little,
    /// The upper half of the CPUs.
    Big,
}

impl Cluster {
    /// Both clusters.
    pub const ALL: [Self; 2] = [Self::Little, Self::Big];
}

/// A CoreSight component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    /// A CPU's trace unit.
    Etm(usize),
    /// The funnel that joins a cluster's trace units.
    ClusterFunnel(Cluster),
    /// The ETF after a cluster's funnel.
    Etf(Cluster),
    /// The funnel that joins the ETFs.
    MainFunnel,
    /// The ETR after the main funnel.
    Etr,
}

impl Component {
    /// How many pages of registers there are.
    pub const SLOTS: usize = MAX_CPUS + Self::SHARED.len();

    const SHARED: [Self; 6] = [
        Self::ClusterFunnel(Cluster::Little),
        Self::ClusterFunnel(Cluster::Big),
        Self::MainFunnel,
        Self::Etf(Cluster::Little),
        Self::Etf(Cluster::Big),
        Self::Etr,
    ];

    /// The number of its page of registers.
    pub fn slot(self) -> usize {
        match self {
            Self::Etm(cpu) => cpu,
            _ => MAX_CPUS + Self::SHARED.iter().take_while(|&&other| other != self).count(),
        }
    }

    /// The physical address of its registers.
    pub fn address(self) -> u64 {
        REGISTERS + self.slot() as u64 * PAGE
    }

    /// The component that has a register at a physical address, and the register's offset.
    pub fn at(address: u64) -> Option<(Self, usize)> {
        let slot = (address.checked_sub(REGISTERS)? / PAGE) as usize;
        let component = match slot.checked_sub(MAX_CPUS) {
            None => Self::Etm(slot),
            Some(index) => *Self::SHARED.get(index)?,
        };
        Some((component, (address % PAGE) as usize))
    }
}

/// A kind of chip with some number of CPUs.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    soc: Soc,
    cpus: usize,
}

impl Layout {
    /// Returns `None` unless `cpus` is 1, or makes two clusters of equal size.
    pub fn new(soc: Soc, cpus: usize) -> Option<Self> {
        matches!(cpus, 1 | 2 | 4 | 6 | MAX_CPUS).then_some(Self { soc, cpus })
    }

    /// The kind of chip.
    pub fn soc(self) -> Soc {
        self.soc
    }

    /// How many CPUs there are.
    pub fn cpus(self) -> usize {
        self.cpus
    }

    /// The clusters that have a CPU.
    pub fn clusters(self) -> &'static [Cluster] {
        &Cluster::ALL[..self.cpus.min(2)]
    }

    /// The cluster of a CPU.
    pub fn cluster_of(self, cpu: usize) -> Cluster {
        if cpu < self.cpus.div_ceil(2) { Cluster::Little } else { Cluster::Big }
    }

    /// Every memory-mapped component, in the order in which Linux numbers them.
    pub fn components(self) -> impl Iterator<Item = Component> {
        let shared = Component::SHARED.into_iter().filter(move |component| match component {
            Component::ClusterFunnel(cluster) | Component::Etf(cluster) => {
                self.clusters().contains(cluster)
            }
            _ => true,
        });
        (0..self.cpus).map(Component::Etm).chain(shared).filter(move |_| self.soc == Soc::Armv8)
    }

    /// Where a component sends its trace.
    pub fn output_of(self, component: Component) -> Option<Component> {
        match component {
            Component::Etm(cpu) => Some(Component::ClusterFunnel(self.cluster_of(cpu))),
            Component::ClusterFunnel(cluster) => Some(Component::Etf(cluster)),
            Component::Etf(_) => Some(Component::MainFunnel),
            Component::MainFunnel => Some(Component::Etr),
            Component::Etr => None,
        }
    }
}
