//! The memory to which a TMC writes.

use std::sync::atomic::AtomicU32;

use crate::ram::Ram;

const PAGE_BYTES: usize = 4096;

/// Pieces of equal size, each with its bus address. Only scatter-gather has more than one.
#[derive(Default)]
pub struct Buffer(Vec<(u64, &'static [AtomicU32])>);

impl Buffer {
    /// An ETF's own memory.
    pub fn on_chip(bytes: usize) -> Self {
        Self(vec![(0, (0..bytes / 4).map(|_| AtomicU32::new(0)).collect::<Vec<_>>().leak())])
    }

    pub fn flat(ram: Ram, address: u64, bytes: usize) -> Option<Self> {
        Some(Self(vec![(address, ram.words(address, bytes).filter(|it| !it.is_empty())?)]))
    }

    /// Follows the scatter-gather table at `entry`.
    pub fn scattered(ram: Ram, mut entry: u64) -> Option<Self> {
        const LAST: u32 = 1;
        const LINK: u32 = 3;
        let mut pages = Vec::new();
        loop {
            let value = ram.word(entry)?;
            let address = u64::from(value >> 4) * PAGE_BYTES as u64;
            if value & 3 == LINK {
                entry = address;
                continue;
            }
            pages.push((address, ram.words(address, PAGE_BYTES)?));
            if value & 3 == LAST {
                return Some(Self(pages));
            }
            entry += 4;
        }
    }

    pub fn words(&self) -> usize {
        self.0.first().map_or(0, |(_, words)| words.len() * self.0.len())
    }

    /// Returns a word and its bus address.
    pub fn get(&self, index: usize) -> Option<(&AtomicU32, u64)> {
        let size = self.0.first()?.1.len();
        let (address, words) = self.0.get(index / size)?;
        Some((&words[index % size], address + 4 * (index % size) as u64))
    }
}
