//! Sends the running kernel's symbols and text. The kernel's file cannot be used, because the
//! kernel patches its own text.

use std::rc::Rc;

use coretrail_format::{
    Finding, FindingCode,
    capture::MAX_DATA,
    records::{KERNEL_PID, Map, SymbolText},
};

use super::{
    ImageEmbedder, PendingImage,
    elf::{self, Elf},
};
use crate::{
    device::{access, kallsyms},
    kernel::{LineReader, ReadableFile, parse_number},
};

const NAME: &str = "[kernel.kallsyms]";

/// A stretch of the kernel's address space: its name, start and end.
type KernelRegion = (String, u64, u64);

impl ImageEmbedder<'_> {
    fn kernel_build_id(&self) -> Vec<u8> {
        elf::build_id(&self.kernel.read("/sys/kernel/notes").unwrap_or_default())
    }

    /// One map for all kernel addresses, with no code.
    pub fn kernel_map(&mut self) -> Map {
        let machine = &self.kernel.system().machine;
        // A 32-bit process sees `armv8l` on a 64-bit kernel.
        let is_wide = machine.contains("64") || machine == "armv8l";
        let (start, end) = if is_wide { (1 << 63, u64::MAX) } else { (0xbf00_0000, 0xffff_0000) };
        let image = self.announcer.announce(NAME, self.kernel_build_id(), end - start).id;
        Map { time: 0, pid: KERNEL_PID, start, len: end - start, file_offset: 0, image }
    }

    /// Sends the kernel's symbols, and queues its text and its modules'.
    pub(super) fn add_kernel_code(&mut self, maps: &mut Vec<Map>) {
        let kernel = self.kernel;
        let link = self.announcer.link;
        let missing = |what: &str, fix: &str| {
            let message = format!("kernel trace cannot be decoded: {what}");
            link.send(&Finding::new(FindingCode::KernelCodeUnreadable, message, fix), &[]);
        };
        let Some(text) = self.send_symbols() else {
            return missing("/proc/kallsyms hides its addresses", access::AS_ROOT);
        };
        let core: Option<Rc<dyn ReadableFile>> = kernel.open("/proc/kcore").ok().map(Rc::from);
        let segments = core.as_deref().and_then(|core| Elf::at(core, 0)).map(|elf| elf.segments());
        if segments.is_none() && self.embeds {
            let fix =
                "use a kernel with CONFIG_PROC_KCORE as root, or give its vmlinux with --symfs";
            missing("/proc/kcore cannot be read", fix);
        }
        for (path, start, end) in [text].into_iter().chain(self.modules()) {
            let build_id = if path == NAME { self.kernel_build_id() } else { Vec::new() };
            let len = end - start;
            let image = self.announcer.announce(&path, build_id, len).id;
            maps.push(Map { time: 0, pid: KERNEL_PID, start, len, file_offset: 0, image });
            let base = segments.iter().flatten().filter(|s| s.is_load && self.embeds).find_map(
                |segment| {
                    let offset =
                        segment.bytes.start.checked_add(start.checked_sub(segment.address)?)?;
                    segment.bytes.contains(&offset).then_some(offset)
                },
            );
            if let Some(base) = base {
                let source = core.clone();
                let parts = Vec::from_iter(Some(0..len));
                self.pending.push_back(PendingImage {
                    image,
                    path,
                    source,
                    stat: None,
                    base,
                    parts,
                    sent: 0,
                    comparison: None,
                });
            }
        }
    }

    /// Returns the bounds of the kernel's text.
    fn send_symbols(&self) -> Option<KernelRegion> {
        let mut lines = LineReader::new(self.kernel.open(kallsyms::PATH).ok()?);
        let mut start = None;
        let mut end = None;
        let mut text = Vec::new();
        let send = |text: &[u8]| self.announcer.link.send(&SymbolText { pid: KERNEL_PID }, text);
        while let Some(line) = lines.next_line() {
            match kallsyms::code_symbol(line) {
                None => continue,
                Some((address, "_stext")) => start = Some(address),
                Some((address, "_etext")) => end = Some(address),
                Some(_) => {}
            }
            if text.len() + line.len() >= MAX_DATA {
                send(&std::mem::take(&mut text));
            }
            text.extend(line.as_bytes().iter().chain(b"\n"));
        }
        send(&text);
        start
            .zip(end)
            .filter(|(start, end)| start < end)
            .map(|(start, end)| (NAME.into(), start, end))
    }

    fn modules(&self) -> Vec<KernelRegion> {
        let module = |line: &str| {
            let words: Vec<_> = line.split(' ').collect();
            let start = parse_number(words.get(5)?).filter(|&start| start != 0)?;
            Some((format!("[{}]", words[0]), start, start.checked_add(words[1].parse().ok()?)?))
        };
        let text = self.kernel.text("/proc/modules").unwrap_or_default();
        let mut modules: Vec<KernelRegion> = text.lines().filter_map(module).collect();
        // The size counts a module's data too, which newer kernels place elsewhere.
        for index in 0..modules.len() {
            let (_, start, end) = modules[index];
            modules[index].2 = modules
                .iter()
                .map(|other| other.1)
                .filter(|&next| next > start)
                .fold(end, u64::min);
        }
        modules
    }
}
