//! The state of a process's pages, from `/proc/PID/pagemap`.

use super::{FieldReader, Kernel, ReadableFile, tasks::process_folder};

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE_OR_SHARED: u64 = 1 << 61;

pub struct PageMap {
    file: Box<dyn ReadableFile>,
    pub page_size: u64,
}

/// One entry of the page map.
#[derive(Clone, Copy)]
pub struct PageState(u64);

impl PageState {
    /// Whether the page is in memory and mapped, so that reading it allocates nothing.
    pub fn is_present(self) -> bool {
        self.0 & PRESENT != 0
    }

    /// Whether the page belongs to this process alone. In a mapped file, it was written to.
    pub fn is_private(self) -> bool {
        self.0 & (PRESENT | SWAPPED) != 0 && self.0 & FILE_OR_SHARED == 0
    }
}

impl PageMap {
    pub fn open(kernel: &dyn Kernel, pid: u32) -> Option<Self> {
        let file = kernel.open(&format!("{}/pagemap", process_folder(kernel, pid))).ok()?;
        Some(Self { file, page_size: kernel.system().page_size as u64 })
    }

    /// Returns the state of each page that holds some of the `len` bytes from `start`. The list is
    /// empty if the process has exited.
    pub fn states(&self, start: u64, len: u64) -> Vec<PageState> {
        let first = start / self.page_size;
        let count = start.saturating_add(len).div_ceil(self.page_size) - first;
        let entries = self.file.bytes(first * 8, count as usize * 8);
        entries.chunks_exact(8).map(|entry| PageState(FieldReader(entry).u64())).collect()
    }
}
