//! Where tracepoints are described.

use crate::kernel::Kernel;

/// The folder of events in tracefs, and its older location inside debugfs.
pub const EVENTS: [&str; 2] = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"];

/// The `config` of a tracepoint event.
pub fn tracepoint(kernel: &dyn Kernel, system: &str, name: &str) -> Option<u64> {
    EVENTS.iter().find_map(|root| kernel.number(&format!("{root}/{system}/{name}/id")))
}
