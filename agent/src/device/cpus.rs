//! The lists of CPUs in sysfs.

use coretrail_format::cpus::parse_cpu_list;

use crate::kernel::Kernel;

/// The folder in sysfs that describes the CPUs.
pub const CPU_DIR: &str = "/sys/devices/system/cpu";

/// The CPUs that are online at this moment.
pub fn online_cpus(kernel: &dyn Kernel) -> Vec<u32> {
    cpu_file(kernel, "online").unwrap_or_else(|| vec![0])
}

pub(super) fn cpu_file(kernel: &dyn Kernel, name: &str) -> Option<Vec<u32>> {
    parse_cpu_list(&kernel.text(&format!("{CPU_DIR}/{name}"))?)
}
