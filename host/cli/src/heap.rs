//! Prepares the heap for a decode. A short one spends a third of its time on page faults otherwise.

/// Asks for huge pages under the first part of the heap. Without them, nothing changes.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn prepare() {
    const HUGE_PAGE: usize = 2 << 20;
    /// Room for the block graph and the memo of a large program. Only what is touched takes memory.
    const PREPARED: usize = 24 << 20;
    /// The most that glibc allows.
    const MMAP_THRESHOLD: libc::c_int = 32 << 20;

    // SAFETY: the block is ours and holds the advised range, it is never read, and the advice leaves
    // its contents alone.
    unsafe {
        // So that the block comes from the heap, and stays there once it is given back.
        libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * PREPARED as libc::c_int);
        let block = libc::malloc(PREPARED);
        if !block.is_null() {
            let lead = block.align_offset(HUGE_PAGE);
            libc::madvise(block.byte_add(lead), PREPARED - HUGE_PAGE, libc::MADV_HUGEPAGE);
            // Shrinking keeps the small pages before the first huge one out of use.
            std::hint::black_box(libc::realloc(block, lead.max(1)));
        }
        // Large tables grow in place, and go back to the system, only if they are mapped apart.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn prepare() {}
