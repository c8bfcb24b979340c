//! Reads the memory of a process without making it use more.
//!
//! Reading a page of shared memory allocates it. A JIT compiler reserves far more than it fills, so
//! only the pages that the process has used are read.

use std::{cell::RefCell, collections::BTreeSet};

use crate::kernel::{Kernel, ReadableFile, pages::PageMap, tasks::process_folder};

/// One address space. After an `exec` or an exit, nothing can be read from it.
pub struct ProcessMemory {
    memory: Box<dyn ReadableFile>,
    /// `None` on a kernel without page maps, where every page is read.
    pages: Option<PageMap>,
    /// The pages that were present once. The kernel may unmap one although it still holds code.
    used: RefCell<BTreeSet<u64>>,
}

impl ProcessMemory {
    pub fn open(kernel: &dyn Kernel, pid: u32) -> Option<Self> {
        let memory = kernel.open(&format!("{}/mem", process_folder(kernel, pid))).ok()?;
        Some(Self { memory, pages: PageMap::open(kernel, pid), used: RefCell::default() })
    }

    /// Returns up to `len` bytes from `start`, with zeros for the pages that were never used.
    pub fn bytes(&self, start: u64, len: usize) -> Vec<u8> {
        let Some(pages) = &self.pages else { return self.memory.bytes(start, len) };
        let end = start + len as u64;
        let mut used = self.used.borrow_mut();
        let mut bytes = Vec::with_capacity(len);
        for (page, state) in (start / pages.page_size..).zip(pages.states(start, len as u64)) {
            let from = start + bytes.len() as u64;
            let wanted = (end.min((page + 1) * pages.page_size) - from) as usize;
            if state.is_present() {
                used.insert(page);
            } else if !used.contains(&page) {
                bytes.resize(bytes.len() + wanted, 0);
                continue;
            }
            let read = self.memory.bytes(from, wanted);
            bytes.extend_from_slice(&read);
            if read.len() < wanted {
                break;
            }
        }
        bytes
    }
}
