//! Follows the two lists in which Android's runtime describes its JIT code and its dex files to debuggers.

use std::io::Cursor;

use super::elf::Elf;
use crate::{
    kernel::{FieldReader, Kernel, ReadableFile, tasks::process_folder},
    record::{maps::ExecMapping, time::MILLISECOND},
};

/// The runtime frees entries as it packs them together, so the lists are read often.
const PAUSE: u64 = 100 * MILLISECOND;
const MOST_PROCESSES: usize = 256;
/// A list that seems longer than this has a cycle.
const MOST_ENTRIES: usize = 1 << 16;
const LARGEST_FILE: u64 = 256 << 20;
const DESCRIPTORS: [&str; 2] = ["__jit_debug_descriptor", "__dex_debug_descriptor"];

/// Something that a list describes.
pub struct ArtEntry {
    pub pid: u32,
    /// When the runtime was mapped.
    pub since: u64,
    /// When the entry was added, on the monotonic clock.
    pub added: u64,
    pub address: u64,
    pub content: ArtContent,
}

pub enum ArtContent {
    /// An ELF file with the symbols and the unwind tables of some compiled methods.
    JitSymbols(Vec<u8>),
    /// A dex file of this size lies at the entry's address.
    Dex(u64),
}

struct List {
    descriptor: u64,
    /// The time of the newest entry that has been read.
    newest: u64,
}

struct Runtime {
    pid: u32,
    since: u64,
    memory: Box<dyn ReadableFile>,
    is_wide: bool,
    /// The list of JIT code, and that of dex files.
    lists: [List; 2],
}

#[derive(Default)]
pub struct ArtRuntimes {
    runtimes: Vec<Runtime>,
    next_look: u64,
}

pub fn is_runtime(path: &str) -> bool {
    path.ends_with("/libart.so") || path.ends_with("/libartd.so")
}

impl ArtRuntimes {
    /// Starts to follow a process, given a mapping of the runtime's code and the runtime's file.
    pub fn watch(
        &mut self,
        kernel: &dyn Kernel,
        mapping: &ExecMapping,
        elf: &Elf<'_>,
    ) -> Option<()> {
        let ExecMapping { pid, time, start, file_offset, .. } = *mapping;
        if self.runtimes.len() >= MOST_PROCESSES
            || self.runtimes.iter().any(|known| known.pid == pid)
        {
            return None;
        }
        let mapped = file_offset..file_offset + mapping.len;
        let code = elf
            .segments()
            .into_iter()
            .find(|it| it.is_code && it.bytes.start < mapped.end && mapped.start < it.bytes.end)?;
        let bias = start
            .wrapping_sub(file_offset)
            .wrapping_add(code.bytes.start)
            .wrapping_sub(code.address);
        let [jit, dex] = elf
            .exported(DESCRIPTORS)
            .map(|address| Some(List { descriptor: address?.wrapping_add(bias), newest: 0 }));
        let memory = kernel.open(&format!("{}/mem", process_folder(kernel, pid))).ok()?;
        self.runtimes.push(Runtime {
            pid,
            since: time,
            memory,
            is_wide: elf.is_wide(),
            lists: [jit?, dex?],
        });
        Some(())
    }

    pub fn next_look(&self) -> u64 {
        if self.runtimes.is_empty() { u64::MAX } else { self.next_look }
    }

    /// Returns what the lists have gained, oldest first.
    pub fn look(&mut self, kernel: &dyn Kernel) -> Vec<ArtEntry> {
        let mut entries = Vec::new();
        self.runtimes.retain_mut(|runtime| {
            for index in 0..2 {
                let new = runtime.read(index).unwrap_or_default();
                let list = &mut runtime.lists[index];
                list.newest = new.iter().map(|entry| entry.added).fold(list.newest, u64::max);
                entries.extend(new.into_iter().rev());
            }
            kernel.exists(&format!("/proc/{}", runtime.pid))
        });
        self.next_look = kernel.now() + PAUSE;
        entries
    }

    /// Copies a dex file that exists only in the memory of a process.
    pub fn copy(&self, pid: u32, address: u64, size: u64) -> Option<Cursor<Vec<u8>>> {
        let runtime = self.runtimes.iter().find(|runtime| runtime.pid == pid)?;
        Some(Cursor::new(runtime.memory.bytes(address, size as usize)))
    }
}

impl Runtime {
    /// A pointer into the heap has a tag in its top byte.
    fn pointer(&self, fields: &mut FieldReader<'_>) -> u64 {
        if self.is_wide { fields.u64() << 8 >> 8 } else { fields.u32().into() }
    }

    /// Returns the first entry of a list, and a count that is odd while the list is being changed.
    fn head(&self, list: &List) -> Option<(u64, u32)> {
        let bytes = self.memory.bytes(list.descriptor, 48);
        let mut fields = FieldReader(bytes.get(8..)?);
        let [_relevant, first] = [(); 2].map(|()| self.pointer(&mut fields));
        let is_known = fields.bytes(8).starts_with(b"Android");
        let [_flags, _descriptor_size, _entry_size, changes] = [(); 4].map(|()| fields.u32());
        (is_known && changes % 2 == 0).then_some((first, changes))
    }

    /// Returns the new entries of a list, newest first, or `None` if it changed meanwhile.
    fn read(&self, index: usize) -> Option<Vec<ArtEntry>> {
        let list = &self.lists[index];
        let head = self.head(list)?;
        let mut entries = Vec::new();
        let mut next = head.0;
        for _ in (0..MOST_ENTRIES).take_while(|_| head.0 != 0) {
            let bytes = self.memory.bytes(next, if self.is_wide { 40 } else { 32 });
            let mut fields = FieldReader(&bytes);
            let [older, _newer, address] = [(); 3].map(|()| self.pointer(&mut fields));
            // 32-bit Arm aligns the two numbers that follow.
            fields.bytes(if self.is_wide { 0 } else { 4 });
            let [size, added] = [(); 2].map(|()| fields.u64());
            if added <= list.newest {
                break;
            }
            let content = match index {
                0 => (size <= LARGEST_FILE)
                    .then(|| ArtContent::JitSymbols(self.memory.bytes(address, size as usize))),
                // Android 9 leaves the entry's size 0, but a dex file has its own in its header.
                _ => {
                    Some(FieldReader(&self.memory.bytes(address.wrapping_add(32), 4)).u32().into())
                        .filter(|size| (0x70..=LARGEST_FILE).contains(size))
                        .map(ArtContent::Dex)
                }
            };
            entries.extend(content.map(|content| ArtEntry {
                pid: self.pid,
                since: self.since,
                added,
                address,
                content,
            }));
            next = older;
            if next == 0 {
                break;
            }
        }
        (self.head(list) == Some(head)).then_some(entries)
    }
}
