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

    /// Returns `None` if the device is not a sink, or only sends trace off the chip.
    pub(super) fn read(kernel: &dyn Kernel, name: &str) -> Option<Self> {
        let mut sink = Self { name: name.into(), kind: SinkKind::Trbe, size: None, hash: None };
        sink.hash = kernel.number(&format!("{PMU}/sinks/{name}"));
        if name.starts_with("trbe") {
            return Some(sink);
        }
        if !kernel.exists(&sink.file("enable_sink")) {
            return None;
        }
        let number = |file| kernel.number(&format!("{DEVICES}/{name}/{file}"));
        // A register tells how a TMC was configured. Its name is less reliable, since the vendor's
        // device tree chooses it.
        let is_tmc = kernel.exists(&sink.file("mgmt/rsz"));
        let built_as = number("mgmt/devid").filter(|_| is_tmc).map(|id| id >> 6 & 3);
        if built_as == Some(1) || name.contains("etr") {
            sink.kind = SinkKind::Etr;
            sink.size = number("buffer_size").or_else(|| number("mem_size")).or(Some(1 << 20));
        } else if is_tmc || ["etf", "etb", "smb"].iter().any(|kind| name.contains(kind)) {
            sink.kind = SinkKind::OnChip;
            let words = number("mgmt/rsz").or_else(|| number("mgmt/rdp"));
            sink.size = words.map(|words| words * 4).or_else(|| number("mgmt/buf_size"));
        } else {
            return None;
        }
        sink.size = sink.size.filter(|&size| size > 0);
        Some(sink)
    }
}
