//! The two rings of a perf event: records, and AUX data. Played kernels use the same code over
//! anonymous memory.
#![allow(unsafe_code)]

use std::{
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
};

use coretrail_format::records::TraceClock;
use memmap2::MmapRaw;

use super::abi::page;

/// Memory shared with the kernel.
#[derive(Clone)]
pub(super) struct SharedMemory(pub Rc<MmapRaw>);

impl SharedMemory {
    /// A word of the control page.
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.0.len());
        // SAFETY: the word is aligned, inside the mapping, and lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(offset).cast()) }
    }

    /// Appends `len` bytes from `position` in the ring that fills the mapping from `base` on.
    fn copy(&self, base: usize, position: u64, len: usize, out: &mut Vec<u8>) {
        let size = self.0.len() - base;
        let start = position as usize & (size - 1);
        let len = len.min(size);
        let first = len.min(size - start);
        for (at, len) in [(start, first), (0, len - first)] {
            // SAFETY: the range is inside the mapping. The kernel leaves it alone until the tail
            // passes it; an overwriting ring is read only while its events are disabled.
            out.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.0.as_ptr().add(base + at), len)
            });
        }
    }

    /// The writer's side, for played kernels.
    #[cfg(feature = "played-kernel")]
    pub fn store(&self, base: usize, position: u64, bytes: &[u8]) {
        let size = self.0.len() - base;
        let start = position as usize & (size - 1);
        let (first, second) =
            bytes[..bytes.len().min(size)].split_at(bytes.len().min(size - start));
        for (at, part) in [(start, first), (0, second)] {
            // SAFETY: the range is inside the mapping, and no reference to it outlives `copy`.
            unsafe { self.0.as_mut_ptr().add(base + at).copy_from(part.as_ptr(), part.len()) };
        }
    }
}

/// One record, without its header.
#[derive(Clone, Copy, Debug)]
pub struct RawRecord<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

/// Reads a record's fields in order. Past the end of the record, it returns zeros.
#[derive(Clone, Copy, Debug)]
pub struct FieldReader<'a>(pub &'a [u8]);

impl<'a> FieldReader<'a> {
    pub fn bytes(&mut self, len: usize) -> &'a [u8] {
        let (bytes, rest) = self.0.split_at(len.min(self.0.len()));
        self.0 = rest;
        bytes
    }

    pub fn u32(&mut self) -> u32 {
        self.bytes(4).try_into().map_or(0, u32::from_ne_bytes)
    }

    pub fn u64(&mut self) -> u64 {
        self.bytes(8).try_into().map_or(0, u64::from_ne_bytes)
    }

    /// The text up to the next NUL.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.split(|&b| b == 0).next().unwrap_or_default()).into()
    }
}

/// The control page and the ring of records after it.
pub struct RecordRing {
    pub(super) memory: SharedMemory,
    page_size: usize,
    record: Vec<u8>,
}

impl RecordRing {
    pub(super) fn new(memory: MmapRaw, page_size: usize) -> Self {
        Self { memory: SharedMemory(Rc::new(memory)), page_size, record: Vec::new() }
    }

    /// Hands every waiting record to `each`, and frees their space.
    pub fn drain(&mut self, each: &mut dyn FnMut(RawRecord<'_>)) {
        let head = self.memory.word(page::DATA_HEAD).load(Ordering::Acquire);
        let mut tail = self.memory.word(page::DATA_TAIL).load(Ordering::Relaxed);
        if head == tail {
            return;
        }
        // A 32-bit kernel's head wraps at 2^32.
        while let left @ 8.. = head.wrapping_sub(tail) as u32 as usize {
            self.record.clear();
            self.memory.copy(self.page_size, tail, 8, &mut self.record);
            let header = &self.record;
            let kind = FieldReader(header).u32();
            let misc = u16::from_ne_bytes([header[4], header[5]]);
            let size = usize::from(u16::from_ne_bytes([header[6], header[7]]));
            if size < 8 || size > left {
                break;
            }
            self.memory.copy(self.page_size, tail + 8, size - 8, &mut self.record);
            each(RawRecord { kind, misc, body: &self.record[8..] });
            tail += size as u64;
        }
        self.memory.word(page::DATA_TAIL).store(head, Ordering::Release);
    }

    /// How the architected counter converts to the perf clock, if the kernel says.
    pub fn clock(&self) -> Option<TraceClock> {
        let word = |offset| self.memory.word(offset).load(Ordering::Acquire);
        (0..100).find_map(|_| {
            let lock = word(page::LOCK) as u32;
            let capabilities = word(page::CAPABILITIES);
            let scale = word(page::TIME_SCALE);
            let short = capabilities & page::CAP_USER_TIME_SHORT != 0;
            let clock = TraceClock {
                time_zero: word(page::TIME_ZERO),
                time_mult: (scale >> 32) as u32,
                time_shift: (scale >> 16) as u16,
                time_cycles: if short { word(page::TIME_CYCLES) } else { 0 },
                time_mask: if short { word(page::TIME_MASK) } else { u64::MAX },
            };
            let steady = lock.is_multiple_of(2) && lock == word(page::LOCK) as u32;
            steady.then_some((capabilities & page::CAP_USER_TIME_ZERO != 0).then_some(clock))
        })?
    }

    /// Announces an AUX area of `bytes`, and returns the offset at which to map it.
    pub(super) fn place_aux(&self, bytes: usize) -> u64 {
        let offset = self.memory.0.len() as u64;
        self.memory.word(page::AUX_OFFSET).store(offset, Ordering::Relaxed);
        self.memory.word(page::AUX_SIZE).store(bytes as u64, Ordering::Release);
        offset
    }
}

/// The ring that trace is copied into. Positions count bytes since it was mapped.
pub struct AuxRing {
    pub(super) memory: SharedMemory,
    control: SharedMemory,
}

impl AuxRing {
    pub(super) fn new(memory: MmapRaw, ring: &RecordRing) -> Self {
        Self { memory: SharedMemory(Rc::new(memory)), control: ring.memory.clone() }
    }

    pub fn size(&self) -> u64 {
        self.memory.0.len() as u64
    }

    pub fn head(&self) -> u64 {
        self.control.word(page::AUX_HEAD).load(Ordering::Acquire)
    }

    /// Appends `len` bytes from `position` to `out`.
    pub fn copy(&self, position: u64, len: usize, out: &mut Vec<u8>) {
        self.memory.copy(0, position, len, out);
    }

    /// Lets the kernel reuse everything before `position`.
    pub fn release(&self, position: u64) {
        self.control.word(page::AUX_TAIL).store(position, Ordering::Release);
    }
}
