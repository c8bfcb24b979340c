//! Where tracepoints are described.

use crate::kernel::Kernel;

/// The folder of events in tracefs, and its older location inside debugfs.
pub const EVENTS: [&str; 2] = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"];

/// The `config` of a tracepoint event.
pub fn tracepoint(kernel: &dyn Kernel, system: &str, name: &str) -> Option<u64> {
    EVENTS.iter().find_map(|root| kernel.number(&format!("{root}/{system}/{name}/id")))
}

/// Returns where a field lies in the records of a tracepoint. That depends on the kernel's options.
pub fn field_offset(kernel: &dyn Kernel, system: &str, name: &str, field: &str) -> Option<usize> {
    let format =
        EVENTS.iter().find_map(|root| kernel.text(&format!("{root}/{system}/{name}/format")))?;
    let (_, rest) = format.split_once(&format!(" {field};\toffset:"))?;
    rest.split(';').next()?.parse().ok()
}
