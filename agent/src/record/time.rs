//! Times in a recording, which are all nanoseconds.

use std::time::SystemTime;

pub const MILLISECOND: u64 = 1_000_000;

/// Returns the time since 1970.
pub fn wall_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

/// Returns the nanoseconds of the monotonic clock, which Android's runtime stamps its entries with.
pub fn monotonic_time() -> u64 {
    crate::kernel::read_clock(libc::CLOCK_MONOTONIC)
}
