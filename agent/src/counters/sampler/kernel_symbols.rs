//! Sends only those lines of `/proc/kallsyms` that samples fall in. The whole file would be larger
//! than a million samples.

use std::fmt::Write;

use coretrail_format::{
    Finding, FindingCode,
    capture::MAX_DATA,
    records::{KERNEL_PID, SymbolText},
};

use crate::{
    device::{access, kallsyms},
    kernel::{Journal, Kernel, LineReader},
    link::Link,
};

struct KernelSymbol {
    start: u64,
    /// Where its type and name begin in the text. They end at the next line ending.
    text: u32,
    wanted: bool,
}

#[derive(Default)]
pub struct KernelSymbols {
    /// The symbols, sorted by address.
    symbols: Vec<KernelSymbol>,
    text: String,
    /// Indices of the symbols that are wanted, and not yet sent.
    unsent: Vec<usize>,
    was_sampled: bool,
}

impl KernelSymbols {
    pub fn load(kernel: &dyn Kernel) -> Self {
        let mut journal = Journal::new(kernel);
        access::show_kernel_addresses(kernel, &mut journal);
        let mut table = Self::default();
        let Ok(source) = kernel.open(kallsyms::PATH) else { return table };
        let mut lines = LineReader::new(source);
        let mut hidden = 0;
        while let Some(line) = lines.next_line() {
            let Some((address, rest)) = line.split_once(' ') else { continue };
            // On x86-64, a `__pfx_` symbol marks the padding before each function.
            let is_code = rest.starts_with(['t', 'T', 'w', 'W']) && !rest.contains(" __pfx_");
            match u64::from_str_radix(address, 16) {
                Ok(0) if is_code && hidden > 100 => break,
                Ok(0) => hidden += u32::from(is_code),
                Ok(start) if is_code => {
                    let text = table.text.len() as u32;
                    table.symbols.push(KernelSymbol { start, text, wanted: false });
                    table.text.extend([rest, "\n"]);
                }
                _ => {}
            }
        }
        // The names of one address keep their order, because the host shows the last one.
        table.symbols.sort_unstable_by_key(|symbol| (symbol.start, symbol.text));
        table
    }

    /// Takes note of a sample's kernel frames, innermost first.
    pub fn note(&mut self, frames: &[u64]) {
        for (depth, &address) in frames.iter().enumerate() {
            self.was_sampled = true;
            // The host looks a caller up just before its return address.
            // Only a 32-bit address can have a Thumb bit.
            let thumb = u64::from(address >> 32 == 0);
            let address = if depth > 0 { (address & !thumb).saturating_sub(1) } else { address };
            let after = self.symbols.partition_point(|symbol| symbol.start <= address);
            let Some(start) = self.symbols[..after].last().map(|symbol| symbol.start) else {
                continue;
            };
            // The host also needs the symbol's aliases, to choose from, and the next symbol, to
            // know where this one ends. All names of an address are sent together, so that they
            // arrive in order.
            let next = self.symbols.get(after).map_or(start, |symbol| symbol.start);
            let end = self.symbols.partition_point(|symbol| symbol.start <= next);
            for index in (0..end).rev() {
                let symbol = &mut self.symbols[index];
                if symbol.start < start {
                    break;
                }
                if !std::mem::replace(&mut symbol.wanted, true) {
                    self.unsent.push(index);
                }
            }
        }
    }

    pub fn send(&mut self, link: &Link) {
        let mut lines = String::new();
        while let Some(index) = self.unsent.pop() {
            let KernelSymbol { start, text, .. } = self.symbols[index];
            let rest = self.text[text as usize..].lines().next().unwrap_or_default();
            let _ = writeln!(lines, "{start:x} {rest}");
            if self.unsent.is_empty() || lines.len() > MAX_DATA / 2 {
                link.send(&SymbolText { pid: KERNEL_PID }, lines.as_bytes());
                lines.clear();
            }
        }
    }

    pub fn finding(&self, kernel: &dyn Kernel) -> Option<Finding> {
        (self.was_sampled && self.symbols.is_empty()).then(|| {
            let message = "/proc/kallsyms is unreadable or hides its addresses, so samples in the \
                           kernel have no names";
            let fix = match kernel.system().uid {
                0 => "use a kernel with CONFIG_KALLSYMS, or give analyze --vmlinux".into(),
                _ if kernel.is_android() => {
                    "only root may read them; leave the kernel out with :u, as in -e cpu-clock:u"
                        .into()
                }
                _ => access::change_or_root(kernel, "set kernel.kptr_restrict to 0"),
            };
            Finding::new(FindingCode::KernelSymbolsHidden, message, fix)
        })
    }
}
