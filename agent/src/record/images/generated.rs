//! Reads the code that a process generates.
//!
//! The kernel does not report writes to such memory. So the agent reads it repeatedly, and each
//! block that has changed becomes a new image, which is mapped from the time of the previous read.

use std::{ops::Range, rc::Rc};

use coretrail_format::{Finding, FindingCode, records::Map, text::counted};

use super::{announcer::ImageAnnouncer, memory::ProcessMemory};
use crate::{
    kernel::Kernel,
    record::{maps::ExecMapping, time::MILLISECOND},
};

const BLOCK: u64 = 64 << 10;
/// How many blocks one look reads.
const BLOCKS_AT_ONCE: usize = 4;
const LONGEST_PAUSE: u64 = 500 * MILLISECOND;
/// Limits on what is watched. JIT compilers reserve far more than they fill.
const MOST_BYTES: u64 = 256 << 20;
const MOST_REGIONS: usize = 4096;

struct GeneratedRegion {
    pid: u32,
    memory: Rc<ProcessMemory>,
    path: String,
    start: u64,
    len: u64,
    /// Each block's checksum; 0 while it is blank.
    sums: Vec<u64>,
    /// When the last whole pass over it began; at first, when it was mapped.
    since: u64,
    /// The next block of this pass, and when the pass began.
    cursor: (usize, u64),
    next_look: u64,
    pause: u64,
}

pub struct GeneratedCode {
    reads_code: bool,
    regions: Vec<GeneratedRegion>,
    blocks_sent: u64,
    overlooked: bool,
}

fn checksum(bytes: &[u8]) -> u64 {
    bytes.chunks(8).fold(0, |sum, word| {
        let word = word.try_into().map_or(0, u64::from_ne_bytes);
        (sum.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

impl GeneratedCode {
    pub fn new(reads_code: bool) -> Self {
        Self { reads_code, regions: Vec::new(), blocks_sent: 0, overlooked: false }
    }

    /// Stops reading the regions of a process that lie within `range`.
    pub fn forget(&mut self, pid: u32, range: Range<u64>) {
        self.regions.retain(|old| {
            old.pid != pid || old.start < range.start || old.start + old.len > range.end
        });
    }

    pub fn watch(&mut self, kernel: &dyn Kernel, mapping: &ExecMapping) {
        let ExecMapping { time, pid, start, len, .. } = *mapping;
        if !self.reads_code {
            return;
        }
        self.forget(pid, start..start.saturating_add(len));
        // An open `mem` stays with the address space, so that after an exec it reads nothing.
        let shared = self
            .regions
            .iter()
            .find(|old| old.pid == pid && !old.memory.bytes(start, 1).is_empty());
        let memory = shared.map(|old| old.memory.clone());
        let memory = memory.or_else(|| ProcessMemory::open(kernel, pid).map(Rc::new));
        self.overlooked |= len > MOST_BYTES || self.regions.len() >= MOST_REGIONS;
        if let Some(memory) = memory.filter(|_| self.regions.len() < MOST_REGIONS) {
            let len = len.min(MOST_BYTES);
            self.regions.push(GeneratedRegion {
                pid,
                memory,
                path: mapping.path.clone(),
                start,
                len,
                sums: vec![0; len.div_ceil(BLOCK) as usize],
                since: time + 1,
                cursor: (0, 0),
                next_look: 0,
                pause: MILLISECOND,
            });
        }
    }

    pub fn next_look(&self) -> u64 {
        self.regions.iter().map(|region| region.next_look).fold(u64::MAX, u64::min)
    }

    /// Does the small piece of work that has waited longest.
    pub fn look(
        &mut self,
        kernel: &dyn Kernel,
        announcer: &mut ImageAnnouncer<'_>,
        maps: &mut Vec<Map>,
    ) {
        let due = self.next_look();
        if let Some(index) = self.regions.iter().position(|region| region.next_look == due) {
            self.read_region(index, BLOCKS_AT_ONCE, kernel, announcer, maps);
        }
    }

    pub fn look_at_all(
        &mut self,
        kernel: &dyn Kernel,
        announcer: &mut ImageAnnouncer<'_>,
        maps: &mut Vec<Map>,
    ) {
        for index in (0..self.regions.len()).rev() {
            self.regions[index].cursor.0 = 0;
            self.read_region(index, usize::MAX, kernel, announcer, maps);
        }
    }

    fn read_region(
        &mut self,
        index: usize,
        blocks: usize,
        kernel: &dyn Kernel,
        announcer: &mut ImageAnnouncer<'_>,
        maps: &mut Vec<Map>,
    ) {
        let region = &mut self.regions[index];
        let began = kernel.now();
        if region.cursor.0 == 0 {
            region.cursor.1 = began;
        }
        for block in (region.cursor.0..region.sums.len()).take(blocks) {
            let offset = block as u64 * BLOCK;
            let data = region
                .memory
                .bytes(region.start + offset, (region.len - offset).min(BLOCK) as usize);
            if data.is_empty() && block == 0 {
                self.regions.remove(index);
                return;
            }
            let sum = checksum(&data);
            let len = data.len() as u64;
            if len > 0 && sum != std::mem::replace(&mut region.sums[block], sum) {
                let image = announcer.send_whole(&region.path, Vec::new(), Some(&data), len);
                let time = region.since;
                let pid = region.pid;
                let start = region.start + offset;
                maps.push(Map { time, pid, start, len, file_offset: 0, image });
                region.pause = MILLISECOND.max(region.pause / 4);
                self.blocks_sent += 1;
            }
            region.cursor.0 = block + 1;
        }
        // Looking takes at most a tenth of the agent's time.
        let now = kernel.now();
        region.next_look = now + 10 * (now - began);
        if region.cursor.0 >= region.sums.len() {
            region.since = region.cursor.1;
            region.cursor.0 = 0;
            region.pause = (2 * region.pause).min(LONGEST_PAUSE);
            region.next_look += region.pause;
        }
    }

    pub fn finding(&self) -> Option<Finding> {
        let rest = if self.overlooked { ", and some of it was too large to watch" } else { "" };
        let blocks = counted(self.blocks_sent, "block");
        (self.blocks_sent > 0 || self.overlooked).then(|| {
            Finding::new(
                FindingCode::GeneratedCode,
                format!("{blocks} of generated code were read from memory at intervals{rest}; code that was rewritten between two reads may decode wrongly"),
                "let the compiler warm up first, and record with -p",
            )
        })
    }
}
