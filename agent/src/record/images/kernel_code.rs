//! Sends the running kernel's symbols and text. The kernel's file cannot be used, because the
//! kernel patches its own text.

use std::{ops::Range, rc::Rc};

use coretrail_format::{
    Finding, FindingCode,
    capture::MAX_DATA,
    records::{KERNEL_PID, Map, SymbolText},
};

use super::{
    ImageEmbedder, PendingImage,
    elf::{self, Elf, Segment},
    trampoline::Trampoline,
};
use crate::{
    device::{access, kallsyms},
    kernel::{Kernel, LineReader, ReadableFile, parse_number},
};

const NAME: &str = "[kernel.kallsyms]";

const TRAMPOLINE: &str = "[kernel.trampoline]";

/// A stretch of the kernel's address space: its name, start and end.
type KernelRegion = (String, u64, u64);

/// The symbols by which the kernel's code is found.
struct Landmarks {
    text: Range<u64>,
    ret_to_user: Option<u64>,
}

/// The kernel's memory, as `/proc/kcore` shows it.
struct Core {
    file: Rc<dyn ReadableFile>,
    segments: Vec<Segment>,
}

impl Core {
    fn open(kernel: &dyn Kernel) -> Option<Self> {
        let file: Rc<dyn ReadableFile> = kernel.open("/proc/kcore").ok()?.into();
        Some(Self { segments: Elf::at(&*file, 0)?.segments(), file })
    }

    fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().filter(|segment| segment.is_load).find_map(|segment| {
            let offset = segment.bytes.start.checked_add(address.checked_sub(segment.address)?)?;
            segment.bytes.contains(&offset).then_some(offset)
        })
    }

    fn word(&self, address: u64) -> Option<u32> {
        Some(u32::from_le_bytes(self.file.bytes(self.offset_of(address)?, 4).try_into().ok()?))
    }
}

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

    /// Sends the kernel's symbols, and queues all of its code.
    pub(super) fn add_kernel_code(&mut self, maps: &mut Vec<Map>) {
        let kernel = self.kernel;
        let link = self.announcer.link;
        let missing = |what: &str, fix: &str| {
            let message = format!("kernel trace cannot be decoded: {what}");
            link.send(&Finding::new(FindingCode::KernelCodeUnreadable, message, fix), &[]);
        };
        let Some(Landmarks { text, ret_to_user }) = self.send_symbols() else {
            return missing("/proc/kallsyms hides its addresses", access::AS_ROOT);
        };
        let core = Core::open(kernel).filter(|_| self.embeds);
        if core.is_none() && self.embeds {
            let fix =
                "use a kernel with CONFIG_PROC_KCORE as root, or give its vmlinux with --symfs";
            missing("/proc/kcore cannot be read", fix);
        }
        let others = self.modules().into_iter().chain(self.compiled_filters());
        for (path, start, end) in [(NAME.into(), text.start, text.end)].into_iter().chain(others) {
            maps.push(self.add_region(path, start..end, start, core.as_ref()));
        }
        let trampoline = core.as_ref().zip(ret_to_user).and_then(|(core, ret_to_user)| {
            Trampoline::find(&|address| core.word(address), text.end, ret_to_user)
        });
        if let Some(found @ Trampoline { address, alias, exit }) = trampoline {
            let names = format!("{alias:x} t tramp_vectors\n{:x} t tramp_exit\n", alias + exit);
            link.send(&SymbolText { pid: KERNEL_PID }, names.as_bytes());
            let runs_at = alias..alias + found.len();
            maps.push(self.add_region(TRAMPOLINE.into(), runs_at, address, core.as_ref()));
        }
    }

    /// Announces the code that runs at `addresses`, and queues its bytes, which lie at `stored_at`.
    fn add_region(
        &mut self,
        path: String,
        addresses: Range<u64>,
        stored_at: u64,
        core: Option<&Core>,
    ) -> Map {
        let build_id = if path == NAME { self.kernel_build_id() } else { Vec::new() };
        let len = addresses.end - addresses.start;
        let image = self.announcer.announce(&path, build_id, len).id;
        if let Some((core, base)) = core.and_then(|core| Some((core, core.offset_of(stored_at)?))) {
            self.pending.push_back(PendingImage {
                image,
                path,
                source: Some(core.file.clone()),
                stat: None,
                base,
                parts: Vec::from_iter(Some(0..len)),
                sent: 0,
                comparison: None,
            });
        }
        Map { time: 0, pid: KERNEL_PID, start: addresses.start, len, file_offset: 0, image }
    }

    fn send_symbols(&self) -> Option<Landmarks> {
        let mut lines = LineReader::new(self.kernel.open(kallsyms::PATH).ok()?);
        let mut start = None;
        let mut end = None;
        let mut ret_to_user = None;
        let mut text = Vec::new();
        let send = |text: &[u8]| self.announcer.link.send(&SymbolText { pid: KERNEL_PID }, text);
        while let Some(line) = lines.next_line() {
            match kallsyms::code_symbol(line) {
                None => continue,
                Some((address, "_stext")) => start = Some(address),
                Some((address, "_etext")) => end = Some(address),
                Some((address, "ret_to_user")) => ret_to_user = Some(address),
                Some(_) => {}
            }
            if text.len() + line.len() >= MAX_DATA {
                send(&std::mem::take(&mut text));
            }
            text.extend(line.as_bytes().iter().chain(b"\n"));
        }
        send(&text);
        Some(Landmarks { text: start?..end?, ret_to_user }).filter(|it| !it.text.is_empty())
    }

    /// The memory that holds compiled BPF programs. Seccomp filters are among them, which run at each
    /// system call of an Android app, and which kallsyms does not list.
    fn compiled_filters(&self) -> Vec<KernelRegion> {
        const ALLOCATORS: [&str; 3] =
            ["bpf_jit_alloc_exec", "bpf_prog_pack_alloc", "bpf_jit_binary_alloc"];
        let region = |line: &str| {
            let mut words = line.split_ascii_whitespace();
            let (start, end) = words.next()?.split_once('-')?;
            let (allocator, _) = words.nth(1)?.split_once('+')?;
            // Each area ends in a guard page. Hidden addresses are not in the kernel's half.
            let end = parse_number(end)?.checked_sub(self.kernel.system().page_size as u64)?;
            let start = parse_number(start).filter(|start| (1 << 63..end).contains(start))?;
            ALLOCATORS.contains(&allocator).then(|| ("[bpf]".into(), start, end))
        };
        let areas = self.kernel.text("/proc/vmallocinfo").unwrap_or_default();
        areas.lines().filter_map(region).collect()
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
