//! The spool's file. It has no name, so nothing is left behind even if the agent is killed.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    sync::Arc,
};

use rustix::{
    fs::{FallocateFlags, fallocate, fstatfs, fstatvfs},
    process::{Resource, getrlimit},
};

/// This much of the disk stays free, or a twentieth of it if that is more, up to `MOST_RESERVE`.
const RESERVE: u64 = 64 << 20;
const MOST_RESERVE: u64 = 1 << 30;
/// Space is given back in steps of this size.
const HOLE: u64 = 256 << 10;
/// The magic numbers of tmpfs and ramfs, whose files take memory.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

pub struct SpillFile {
    pub folder: String,
    file: Arc<File>,
    /// The offsets at which the space in use begins, the unsent data begins, and the data ends.
    kept: u64,
    unsent: u64,
    end: u64,
}

/// A block in the file.
pub struct Spilled {
    file: Arc<File>,
    offset: u64,
    len: usize,
}

impl Spilled {
    /// Reads the block into `buffer`.
    pub fn read(&self, mut buffer: Vec<u8>) -> io::Result<Vec<u8>> {
        buffer.resize(self.len, 0);
        self.file.read_exact_at(&mut buffer, self.offset).map(|()| buffer)
    }
}

impl SpillFile {
    pub fn create(folder: &str) -> io::Result<Self> {
        // Not every file system can create a file without a name, so this one has a name briefly.
        let path = format!("{folder}/.coretrail-spool-{}", std::process::id());
        let file =
            OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        fs::remove_file(&path)?;
        Ok(Self { folder: folder.into(), file: Arc::new(file), kept: 0, unsent: 0, end: 0 })
    }

    /// Creates the file in the first usual folder that is on a disk. An Android app can write only
    /// to its own folder, in which the agent runs.
    pub fn on_a_disk() -> Option<Self> {
        let is_on_disk = |spill: &Self| {
            fstatfs(&spill.file).is_ok_and(|system| !IN_MEMORY.contains(&(system.f_type as u32)))
        };
        let folders = ["/data/local/tmp", "/var/tmp", "/tmp", "."];
        folders.into_iter().filter_map(|folder| Self::create(folder).ok()).find(is_on_disk)
    }

    /// Returns the bytes of disk that the file takes.
    pub fn occupied(&self) -> u64 {
        self.end - self.kept
    }

    /// Returns how far the file may grow now.
    pub fn spare_space(&self) -> u64 {
        let Ok(disk) = fstatvfs(&self.file) else { return 0 };
        let reserve = (disk.f_blocks * disk.f_frsize / 20).clamp(RESERVE, MOST_RESERVE);
        let longest = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        (disk.f_bavail * disk.f_frsize)
            .saturating_sub(reserve)
            .min(longest.saturating_sub(self.end))
    }

    pub fn append(&mut self, block: &[u8]) -> io::Result<Spilled> {
        let offset = self.end;
        self.file.write_all_at(block, offset)?;
        self.end += block.len() as u64;
        Ok(Spilled { file: self.file.clone(), offset, len: block.len() })
    }

    /// Gives back the space of the oldest `len` bytes. A file system that cannot make holes gets it
    /// back once the file is empty.
    pub fn discard(&mut self, len: u64) {
        self.unsent += len;
        let hole = (self.unsent - self.kept) / HOLE * HOLE;
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if self.unsent == self.end && self.file.set_len(0).is_ok() {
            [self.kept, self.unsent, self.end] = [0; 3];
        } else if hole > 0 && fallocate(&self.file, punch, self.kept, hole).is_ok() {
            self.kept += hole;
        }
    }
}
