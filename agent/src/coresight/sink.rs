//! A trace sink, as sysfs describes it.

use crate::kernel::Kernel;

/// The folder in sysfs that lists the CoreSight devices.
pub const DEVICES: &str = "/sys/bus/coresight/devices";
/// The folder in sysfs that describes the `cs_etm` PMU.
pub const PMU: &str = "/sys/bus/event_source/devices/cs_etm";

/// The kinds of sink, with the best one first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SinkKind {
    /// One CPU's buffer in memory. It alone has an interrupt, and no formatter.
    Trbe,
    /// A buffer in system memory.
    Etr,
    /// A small buffer on the chip: an ETF or an ETB.
    OnChip,
}

#[derive(Clone, Debug)]
pub struct TraceSink {
    pub name: String,
    pub kind: SinkKind,
    /// The size in bytes. An ETR's buffer may grow to the size of the AUX ring.
    pub size: Option<u64>,
    /// The value that selects this sink in `perf_event_attr`, on kernels that have `sinks/`.
    pub hash: Option<u64>,
}

impl TraceSink {
    pub fn file(&self, name: &str) -> String {
        format!("{DEVICES}/{}/{name}", self.name)
    }

    /// Describes a sink without touching its registers. Returns `None` if the device is not a sink,
    /// or only sends trace off the chip.
    pub(super) fn identify(kernel: &dyn Kernel, name: &str) -> Option<Self> {
        let hash = kernel.number(&format!("{PMU}/sinks/{name}"));
        let sink = Self { name: name.into(), kind: SinkKind::Trbe, size: None, hash };
        let is_on_chip = || {
            kernel.exists(&sink.file("mgmt/rsz"))
                || ["etf", "etb", "smb"].iter().any(|kind| name.contains(kind))
        };
        let kind = if name.starts_with("trbe") {
            SinkKind::Trbe
        } else if !kernel.exists(&sink.file("enable_sink")) {
            return None;
        } else if name.contains("etr") {
            SinkKind::Etr
        } else {
            is_on_chip().then_some(SinkKind::OnChip)?
        };
        Some(Self { kind, ..sink })
    }

    /// Reads the sink's size, and corrects its kind. A register tells how a TMC was configured. Its
    /// name is less reliable, since the vendor's device tree chooses it.
    pub(super) fn read_registers(&mut self, kernel: &dyn Kernel) {
        let name = &self.name;
        let number = |file| kernel.number(&format!("{DEVICES}/{name}/{file}"));
        let is_tmc = kernel.exists(&self.file("mgmt/rsz"));
        if is_tmc && number("mgmt/devid").is_some_and(|id| id >> 6 & 3 == 1) {
            self.kind = SinkKind::Etr;
        }
        let size = match self.kind {
            SinkKind::Trbe => None,
            SinkKind::Etr => number("buffer_size").or_else(|| number("mem_size")).or(Some(1 << 20)),
            SinkKind::OnChip => {
                let words = number("mgmt/rsz").or_else(|| number("mgmt/rdp"));
                words.map(|words| words * 4).or_else(|| number("mgmt/buf_size"))
            }
        };
        self.size = size.filter(|&size| size > 0);
    }
}
