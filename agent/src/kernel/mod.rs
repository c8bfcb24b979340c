//! The interface between the agent and the kernel.
//!
//! Everything that the agent learns from sysfs and procfs, and every perf system call, goes through
//! [`Kernel`]. [`Linux`] is the running kernel. For devices that tests cannot boot, the feature
//! `played-kernel` adds a scripted one, which no program contains.

pub mod abi;
mod aux_stream;
mod journal;
mod lines;
mod linux;
mod memory;
pub(crate) mod pages;
#[cfg(feature = "played-kernel")]
pub mod played;
pub mod process;
mod ring;
pub(crate) mod scheduling;
pub(crate) mod signals;
pub mod tasks;
mod wait;

use std::{any::Any, io, os::fd::RawFd};

pub use abi::Attr;
pub use aux_stream::{AuxData, AuxLayout, AuxNews, AuxStream};
pub use journal::Journal;
pub use lines::LineReader;
pub use linux::Linux;
pub(crate) use linux::read_clock;
pub use memory::spare_memory;
pub use ring::{AuxRing, FieldReader, RawRecord, RecordRing};
pub(crate) use wait::wait;

/// The files and system calls through which the agent observes a device.
pub trait Kernel {
    fn system(&self) -> &System;
    /// Nanoseconds on the clock that stamps perf records.
    fn now(&self) -> u64;

    fn open(&self, path: &str) -> io::Result<Box<dyn ReadableFile>>;
    /// Writes to a file that exists, in one call, as sysfs needs.
    fn write(&self, path: &str, value: &str) -> io::Result<()>;
    /// Writes to a device file, and keeps it open until the result is dropped.
    fn write_and_hold(&self, path: &str, value: &[u8]) -> io::Result<Box<dyn Any>>;
    /// The sorted names in a folder; none if it cannot be read.
    fn list(&self, path: &str) -> Vec<String>;
    fn read_link(&self, path: &str) -> Option<String>;
    fn exists(&self, path: &str) -> bool;
    /// Locks `path` against other agents until the result is dropped. The error is the holder's
    /// process ID, or 0 if that is hidden.
    fn claim(&self, path: &str) -> Result<Box<dyn Any>, u32>;
    /// A private folder that outlives the agent, for the [`Journal`].
    fn state_dir(&self) -> io::Result<String>;
    /// Runs one of Android's own tools, such as `getprop`, and returns what it printed.
    fn run(&self, command: &[&str]) -> io::Result<String>;

    /// `perf_event_open`, with close-on-exec.
    fn open_event(
        &self,
        attr: &Attr,
        pid: i32,
        cpu: i32,
        leader: Option<&dyn PerfEvent>,
    ) -> io::Result<Box<dyn PerfEvent>>;
}

impl dyn Kernel + '_ {
    pub fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut source = self.open(path)?;
        let (mut bytes, mut block) = (Vec::new(), [0; 4096]);
        loop {
            match source.read(&mut block)? {
                0 => return Ok(bytes),
                len => bytes.extend_from_slice(&block[..len]),
            }
        }
    }

    /// A file's text, without the white space and NULs around it.
    pub fn text(&self, path: &str) -> Option<String> {
        let bytes = self.read(path).ok()?;
        let blank = |c: char| c == '\0' || c.is_ascii_whitespace();
        Some(String::from_utf8_lossy(&bytes).trim_matches(blank).into())
    }

    /// A file that holds a decimal number, or a hexadecimal one after `0x`.
    pub fn number(&self, path: &str) -> Option<u64> {
        parse_number(&self.text(path)?)
    }

    pub fn signed(&self, path: &str) -> Option<i64> {
        self.text(path)?.parse().ok()
    }

    /// The last component of a symbolic link's target.
    pub fn link_name(&self, path: &str) -> Option<String> {
        self.read_link(path)?.rsplit('/').next().map(Into::into)
    }

    pub fn is_android(&self) -> bool {
        self.exists("/system/bin/getprop")
    }

    /// An Android system property, if it is set.
    pub fn property(&self, name: &str) -> Option<String> {
        let value = self.is_android().then(|| self.run(&["/system/bin/getprop", name]))?.ok()?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }
}

pub fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Facts that hold for the agent's whole life.
#[derive(Clone, Debug, Default)]
pub struct System {
    pub release: String,
    pub machine: String,
    pub host_name: String,
    pub page_size: usize,
    pub uid: u32,
    /// `RLIMIT_MEMLOCK` in bytes; `None` if unlimited.
    pub memlock: Option<u64>,
}

impl System {
    /// The first three numbers of the release. It is only for behaviour that no file reveals.
    pub fn version(&self) -> [u32; 3] {
        let mut numbers = self.release.split(|c: char| !c.is_ascii_digit());
        [(); 3].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
    }
}

/// A file that is open for reading.
pub trait ReadableFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn stat(&self) -> io::Result<FileStatus>;
    /// Returns a path that leads to this file or folder for as long as it is open.
    fn lasting_path(&self) -> Option<String> {
        None
    }
}

impl ReadableFile for io::Cursor<Vec<u8>> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(self, buffer)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.get_ref().get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn stat(&self) -> io::Result<FileStatus> {
        Ok(FileStatus { size: self.get_ref().len() as u64, is_file: true, ..FileStatus::default() })
    }
}

impl dyn ReadableFile {
    /// Up to `len` bytes from `offset`; fewer at the end or at an error.
    pub fn bytes(&self, offset: u64, len: usize) -> Vec<u8> {
        let (mut bytes, mut filled) = (vec![0; len], 0);
        while filled < len {
            match self.read_at(&mut bytes[filled..], offset.wrapping_add(filled as u64)) {
                Ok(read @ 1..) => filled += read,
                _ => break,
            }
        }
        bytes.truncate(filled);
        bytes
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileStatus {
    pub inode: u64,
    pub size: u64,
    /// When the content last changed, in nanoseconds since 1970.
    pub modified: u64,
    /// When the content or the metadata last changed, in nanoseconds since 1970.
    pub changed: u64,
    pub is_file: bool,
}

impl FileStatus {
    /// Whether both describe the same file, and nothing has written to it in between.
    pub fn has_content_of(&self, other: &Self) -> bool {
        (self.inode, self.size, self.modified) == (other.inode, other.size, other.modified)
    }
}

/// Who gets a signal.
#[derive(Clone, Copy, Debug)]
pub enum Recipient {
    Thread(u32),
    Process(u32),
    Group(u32),
}

/// The ioctls that take no pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventControl {
    Enable,
    Disable,
    Reset,
}

/// An open perf event. Dropping it closes it.
pub trait PerfEvent {
    /// Returns the descriptor to poll. It is negative for a played event, so `poll` ignores it.
    fn fd(&self) -> RawFd;
    /// Acts on the event and its inherited copies. With `group`, it acts on the whole group.
    fn control(&self, control: EventControl, group: bool) -> io::Result<()>;
    fn id(&self) -> io::Result<u64>;
    /// Reads the event's counts, and returns the number of words.
    fn read(&self, words: &mut [u64]) -> io::Result<usize>;
    fn set_filter(&self, filter: &str) -> io::Result<()>;
    /// Sends this event's records to the ring of `owner`.
    fn set_output(&self, owner: &dyn PerfEvent) -> io::Result<()>;
    /// Has the kernel send `signal` at each sample.
    fn signal_on_sample(&self, to: Recipient, signal: i32) -> io::Result<()>;
    /// Maps a ring with `bytes` of data: a power of two, and at least a page.
    fn map(&self, bytes: usize) -> io::Result<RecordRing>;
    /// Maps the AUX area of `ring`. With `overwrite`, the kernel keeps only the newest data.
    fn map_aux(&self, ring: &RecordRing, bytes: usize, overwrite: bool) -> io::Result<AuxRing>;

    fn enable(&self) -> io::Result<()> {
        self.control(EventControl::Enable, false)
    }

    fn disable(&self) -> io::Result<()> {
        self.control(EventControl::Disable, false)
    }
}
