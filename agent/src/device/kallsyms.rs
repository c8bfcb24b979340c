//! Reads `/proc/kallsyms` line by line, because it is too large to hold in memory.

use crate::kernel::{Kernel, LineReader};

pub const PATH: &str = "/proc/kallsyms";

/// The address and name in a line that names code. Hidden addresses read as zero, and give `None`.
pub fn code_symbol(line: &str) -> Option<(u64, &str)> {
    let mut words = line.split_ascii_whitespace();
    let address = u64::from_str_radix(words.next()?, 16).ok().filter(|&address| address != 0)?;
    let is_code = matches!(words.next()?, "t" | "T" | "w" | "W");
    words.next().map(|name| (address, name)).filter(|(_, name)| is_code || *name == "_etext")
}

/// A function's address and size.
pub fn find(kernel: &dyn Kernel, function: &str) -> Option<(u64, u64)> {
    let mut lines = LineReader::new(kernel.open(PATH).ok()?);
    let mut start = None;
    while let Some(line) = lines.next_line() {
        match (code_symbol(line), start) {
            (Some((address, name)), None) if name == function => start = Some(address),
            (Some((next, _)), Some(start)) if next > start => return Some((start, next - start)),
            _ => {}
        }
    }
    None
}
