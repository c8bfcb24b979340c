//! The device tree, as sysfs shows it.

use super::CPU_DIR;
use crate::kernel::Kernel;

pub const ROOT: &str = "/sys/firmware/devicetree/base";

/// A property of one cell.
pub fn cell(kernel: &dyn Kernel, path: &str) -> Option<u32> {
    Some(u32::from_be_bytes(*kernel.read(path).ok()?.first_chunk()?))
}

/// The handle by which other nodes refer to `node`.
pub fn phandle(kernel: &dyn Kernel, node: &str) -> Option<u32> {
    cell(kernel, &format!("{node}/phandle"))
        .or_else(|| cell(kernel, &format!("{node}/linux,phandle")))
}

/// Which of the `cpu-map`'s clusters holds `cpu`.
pub(super) fn cluster_of(kernel: &dyn Kernel, cpu: u32) -> Option<u64> {
    let handle = phandle(kernel, &format!("{CPU_DIR}/cpu{cpu}/of_node"))?;
    let map = format!("{ROOT}/cpus/cpu-map");
    let holds = |cluster: &String| {
        let cores = kernel.list(&format!("{map}/{cluster}"));
        cores
            .iter()
            .any(|core| cell(kernel, &format!("{map}/{cluster}/{core}/cpu")) == Some(handle))
    };
    kernel.list(&map).iter().position(holds).map(|index| index as u64)
}
