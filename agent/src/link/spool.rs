//! Holds what the link cannot carry yet: in memory up to a budget, and then in a file.

use std::{collections::VecDeque, fs};

use coretrail_format::{Failure, text::Size};
use coretrail_protocol::options::record::SpoolOptions;

use super::spill::{SpillFile, Spilled};
use crate::kernel::spare_memory;

/// Small frames are gathered into blocks of this size.
pub const BLOCK: usize = 64 << 10;
/// This much memory may be used even on a device that has none to spare.
pub const LEAST_MEMORY: u64 = 4 << 20;
/// Records that must arrive may take this much memory beyond the budget.
const RESERVE: u64 = 2 << 20;
/// The most memory and disk that are used unless a flag allows more.
const MOST_MEMORY: u64 = if usize::BITS < 64 { 1 << 30 } else { 2 << 30 };
const MOST_DISK: u64 = 8 << 30;
/// Sent blocks are used again: musl unmaps what is freed, and each unmapping flushes TLBs.
const SPARE_BLOCKS: usize = 4;

pub enum Block {
    InMemory(Vec<u8>),
    InFile(Spilled),
}

/// Limits the use of memory or disk. Other programs need them too, so the limit is raised in steps,
/// and only while there is still some to spare.
#[derive(Default)]
struct Allowance {
    budget: u64,
    granted: u64,
}

impl Allowance {
    const STEP: u64 = 16 << 20;

    fn allows(&mut self, used: u64, more: u64, spare: &dyn Fn() -> u64) -> bool {
        let wanted = used + more;
        self.granted = self.granted.min(wanted + Self::STEP);
        if wanted > self.granted && wanted <= self.budget {
            self.granted = self.budget.min(used + spare().min(more + Self::STEP));
        }
        wanted <= self.granted
    }
}

/// A queue of blocks, each of which holds whole frames.
#[derive(Default)]
pub struct Spool {
    blocks: VecDeque<Block>,
    spare: Vec<Vec<u8>>,
    /// The bytes of the blocks in memory. A block counts until it is [`sent`](Self::sent).
    in_memory: u64,
    in_file: u64,
    memory: Allowance,
    disk: Allowance,
    file: Option<SpillFile>,
}

fn spare_memory_now() -> u64 {
    spare_memory(&|path| fs::read_to_string(path).ok())
}

impl Spool {
    /// Sets the budgets, and describes them. Without `wants_file`, there is a file only on request.
    pub fn set_budgets(
        &mut self,
        options: &SpoolOptions,
        wants_file: bool,
    ) -> Result<String, Failure> {
        let memory =
            options.spool_memory.unwrap_or_else(|| (spare_memory_now() / 2).min(MOST_MEMORY));
        self.memory = Allowance { budget: memory, granted: 0 };
        let is_requested = options.spool_dir.is_some() || options.spool_disk.is_some();
        if self.in_file == 0 {
            self.file = match &options.spool_dir {
                _ if options.spool_disk == Some(0) => None,
                Some(folder) => Some(SpillFile::create(folder).map_err(|error| {
                    let cause = format!("cannot spool in {folder}: {error}");
                    Failure::new(
                        cause,
                        "give --spool-dir a folder on the device that this user can write to",
                    )
                })?),
                None => (wants_file || is_requested).then(SpillFile::on_a_disk).flatten(),
            };
        }
        let in_memory = format!("{} in memory", Size(memory.max(LEAST_MEMORY)));
        let Some(file) = &self.file else { return Ok(in_memory) };
        let disk = options.spool_disk.unwrap_or_else(|| (file.spare_space() / 2).min(MOST_DISK));
        self.disk = Allowance { budget: disk, granted: 0 };
        Ok(format!("{in_memory}, then {} in {}", Size(disk), file.folder))
    }

    /// Returns the number of bytes that have not been sent.
    pub fn len(&self) -> u64 {
        self.in_memory + self.in_file
    }

    pub fn has_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// Whether `bytes` more fit the budgets. An empty spool takes a chunk of any size, because a
    /// sink may be larger than they are.
    pub fn has_room(&mut self, bytes: u64) -> bool {
        self.len() <= BLOCK as u64
            || self.fits_memory(bytes)
            || self.fits_file(bytes + 2 * BLOCK as u64)
    }

    /// Whether even records that must arrive have to wait.
    pub fn is_overfull(&self) -> bool {
        self.in_memory > self.memory.granted.max(LEAST_MEMORY) + RESERVE
    }

    fn fits_memory(&mut self, more: u64) -> bool {
        self.in_memory + more <= LEAST_MEMORY
            || self.memory.allows(self.in_memory, more, &spare_memory_now)
    }

    fn fits_file(&mut self, more: u64) -> bool {
        let disk = &mut self.disk;
        self.file
            .as_ref()
            .is_some_and(|file| disk.allows(file.occupied(), more, &|| file.spare_space()))
    }

    /// Lets `fill` append whole frames.
    pub fn append(&mut self, fill: &mut dyn FnMut(&mut Vec<u8>)) {
        let mut block = match self.blocks.back_mut() {
            Some(Block::InMemory(open)) if open.len() < BLOCK => {
                let open = std::mem::take(open);
                self.blocks.pop_back();
                open
            }
            _ => self.buffer(),
        };
        self.in_memory -= block.len() as u64;
        fill(&mut block);
        let len = block.len() as u64;
        if !self.fits_memory(len) && block.len() >= BLOCK && self.spill(&block) {
            return self.recycle(block);
        }
        if block.len() >= BLOCK
            && block.capacity() > block.len() * 9 / 8
            && self.len() > LEAST_MEMORY
        {
            // Unused capacity is not counted against the budget, so there must not be much of it.
            block.shrink_to_fit();
        }
        self.in_memory += len;
        self.blocks.push_back(Block::InMemory(block));
    }

    /// Moves a block to the file, if it fits there. After an error, the file takes no more.
    fn spill(&mut self, block: &[u8]) -> bool {
        let fits = self.fits_file(block.len() as u64);
        let Some(file) = self.file.as_mut().filter(|_| fits) else { return false };
        match file.append(block) {
            Ok(spilled) => {
                self.in_file += block.len() as u64;
                self.blocks.push_back(Block::InFile(spilled));
                true
            }
            Err(_) => {
                self.disk = Allowance::default();
                false
            }
        }
    }

    /// Returns an empty buffer.
    pub fn buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_else(|| Vec::with_capacity(BLOCK * 9 / 8))
    }

    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        if self.spare.len() < SPARE_BLOCKS {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    /// Takes out the oldest block. Call [`sent`](Self::sent) once it has left.
    pub fn take(&mut self) -> Option<Block> {
        self.blocks.pop_front()
    }

    /// Frees the space of the block that was taken last.
    pub fn sent(&mut self, len: u64, was_in_file: bool) {
        match self.file.as_mut().filter(|_| was_in_file) {
            Some(file) => {
                self.in_file -= len;
                file.discard(len);
            }
            None => self.in_memory -= len,
        }
    }

    /// Drops the blocks, because the link is lost.
    pub fn abandon(&mut self) {
        self.blocks.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn an_allowance_stops_growing_when_others_need_the_space() {
        let (mut allowance, spare) =
            (Allowance { budget: 100 << 20, granted: 0 }, Cell::new(u64::MAX));
        let mut allows = |mib: u64| allowance.allows(mib << 20, 1 << 20, &|| spare.get());
        assert!(allows(0) && allows(99) && !allows(100) && allows(10));
        spare.set(0);
        assert!(allows(20) && !allows(30));
    }

    #[test]
    fn blocks_keep_their_order_through_memory_and_file_and_both_budgets_hold() {
        let folder = tempfile::tempdir().unwrap();
        let spool_dir = Some(folder.path().to_string_lossy().into());
        let options =
            SpoolOptions { spool_memory: Some(5 << 20), spool_disk: Some(3 << 20), spool_dir };
        let mut spool = Spool::default();
        spool.set_budgets(&options, true).unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "the file has no name");

        let (mut appended, mut taken) = (0u8, 0u8);
        for _ in 0..5 {
            while spool.has_room(100_000) {
                spool.append(&mut |block| block.resize(100_000, appended));
                appended = appended.wrapping_add(1);
            }
            assert!(spool.in_memory <= 5 << 20 && spool.in_file <= 3 << 20);
            assert!(spool.len() > 7 << 20, "{}", spool.len());
            while spool.len() > 1 << 20 {
                let (bytes, was_in_file) = match spool.take().unwrap() {
                    Block::InMemory(bytes) => (bytes, false),
                    Block::InFile(spilled) => (spilled.read(Vec::new()).unwrap(), true),
                };
                assert_eq!(bytes, [taken; 100_000]);
                spool.sent(100_000, was_in_file);
                taken = taken.wrapping_add(1);
            }
        }
    }
}
