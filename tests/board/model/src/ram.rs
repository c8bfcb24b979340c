//! The guest's RAM, which QEMU and the model map from the same file.

#![allow(unsafe_code)]

use std::fs::OpenOptions;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use coretrail_board::layout::{Component, RAM_BASE};
use memmap2::MmapRaw;

/// Guest RAM, in words. The guest changes it at any time, so every access is atomic.
#[derive(Clone, Copy)]
pub struct Ram(&'static [AtomicU32]);

impl Ram {
    pub fn map(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        let map = Box::leak(Box::new(MmapRaw::map_raw(&file)?));
        // SAFETY: the mapping is page-aligned and is never unmapped.
        Ok(Self(unsafe { std::slice::from_raw_parts(map.as_ptr().cast(), map.len() / 4) }))
    }

    /// The `bytes` bytes at a physical address, if they are all RAM.
    pub fn words(self, address: u64, bytes: usize) -> Option<&'static [AtomicU32]> {
        let first = usize::try_from(address.checked_sub(RAM_BASE)?).ok()? / 4;
        self.0.get(first..)?.get(..bytes / 4)
    }

    /// Reads a 32-bit word, if it is in RAM.
    pub fn word(self, address: u64) -> Option<u32> {
        self.words(address, 4).map(|words| words[0].load(Ordering::Relaxed))
    }

    /// Reads a 64-bit word, if it is in RAM.
    pub fn double_word(self, address: u64) -> Option<u64> {
        Some(u64::from(self.word(address + 4)?) << 32 | u64::from(self.word(address)?))
    }

    /// Writes `bytes`, which must lie in RAM. The guest must not write to the same words meanwhile.
    pub fn write(self, address: u64, bytes: &[u8]) {
        for (&byte, address) in bytes.iter().zip(address..) {
            let word = &self.words(address, 4).expect("a buffer lies in RAM")[0];
            let mut old = word.load(Ordering::Relaxed).to_le_bytes();
            old[address as usize % 4] = byte;
            word.store(u32::from_le_bytes(old), Ordering::Relaxed);
        }
    }

    pub fn registers(self, component: Component) -> Registers {
        Registers(self.words(component.address(), 4096).expect("the registers lie in RAM"))
    }
}

/// One component's page of registers, by byte offset.
#[derive(Clone, Copy)]
pub struct Registers(&'static [AtomicU32]);

impl Registers {
    pub fn get(self, offset: usize) -> u32 {
        self.0[offset / 4].load(Ordering::Relaxed)
    }

    pub fn set(self, offset: usize, value: u32) {
        self.0[offset / 4].store(value, Ordering::Relaxed);
    }

    pub fn get_pair(self, low: usize, high: usize) -> u64 {
        u64::from(self.get(high)) << 32 | u64::from(self.get(low))
    }

    pub fn set_pair(self, low: usize, high: usize, value: u64) {
        self.set(low, value as u32);
        self.set(high, (value >> 32) as u32);
    }
}
