//! The running kernel.
#![allow(unsafe_code)]

use std::{
    any::Any,
    cell::OnceCell,
    ffi::{CStr, CString},
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    },
};

use memmap2::MmapOptions;
use rustix::{
    fs::{FlockOperation, flock},
    io::{FdFlags, fcntl_setfd},
};

use super::{
    Attr, AuxRing, EventControl, FieldReader, FileStatus, Kernel, PerfEvent, ReadableFile,
    Recipient, RecordRing, System,
    abi::{flag, ioctl, kind, sample, software},
    process,
};

pub struct Linux {
    system: System,
    /// The perf clock minus `CLOCK_MONOTONIC_RAW`.
    clock_offset: OnceCell<u64>,
}

impl Linux {
    /// Connects to the running kernel, and raises the soft limits on open files and locked memory,
    /// because rings and per-thread events soon reach them. The measured command gets the old
    /// limits.
    pub fn new() -> Self {
        let name = rustix::system::uname();
        let text = |field: &CStr| field.to_string_lossy().into_owned();
        let system = System {
            release: text(name.release()),
            machine: text(name.machine()),
            host_name: text(name.nodename()),
            page_size: rustix::param::page_size(),
            uid: rustix::process::geteuid().as_raw(),
            memlock: process::raise_limits(),
        };
        Self { system, clock_offset: OnceCell::new() }
    }

    /// No system call reads the perf clock. So this makes the kernel write a record with a
    /// timestamp, by setting the thread's name. The result is too large by at most the duration of
    /// one call.
    fn measure_clock_offset(&self) -> Option<u64> {
        let attr = Attr {
            kind: kind::SOFTWARE,
            config: software::DUMMY,
            sample_type: sample::TIME,
            flags: flag::COMM | flag::SAMPLE_ID_ALL | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV,
            ..Attr::default()
        };
        let event = self.open_event(&attr, 0, -1, None).ok()?;
        let mut ring = event.map(self.system.page_size).ok()?;
        let name = rustix::thread::name().ok()?;
        let mut least = None::<i64>;
        for _ in 0..4 {
            let before = raw_clock();
            let _ = rustix::thread::set_name(&name);
            ring.drain(&mut |record| {
                let time = FieldReader(&record.body[record.body.len().saturating_sub(8)..]).u64();
                let offset = time.wrapping_sub(before) as i64;
                least = Some(least.map_or(offset, |least| least.min(offset)));
            });
        }
        least.map(|offset| offset as u64)
    }
}

impl Default for Linux {
    fn default() -> Self {
        Self::new()
    }
}

fn raw_clock() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC_RAW)
}

/// Returns the nanoseconds of one of the system's clocks.
pub fn read_clock(clock: libc::clockid_t) -> u64 {
    // SAFETY: `clock_gettime` fills the zeroed struct.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Takes an exclusive lock without waiting. The kernel releases it when the process ends, even if
/// it is killed.
pub(super) fn try_lock(file: &File) -> io::Result<()> {
    Ok(flock(file, FlockOperation::NonBlockingLockExclusive)?)
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Kernel for Linux {
    fn system(&self) -> &System {
        &self.system
    }

    fn now(&self) -> u64 {
        let offset = self.clock_offset.get_or_init(|| self.measure_clock_offset().unwrap_or(0));
        raw_clock().wrapping_add(*offset)
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn ReadableFile>> {
        open(path)
    }

    fn write(&self, path: &str, value: &str) -> io::Result<()> {
        OpenOptions::new().write(true).open(path)?.write_all(value.as_bytes())
    }

    fn write_and_hold(&self, path: &str, value: &[u8]) -> io::Result<Box<dyn Any>> {
        let mut file = OpenOptions::new().write(true).open(path)?;
        file.write_all(value)?;
        Ok(Box::new(file))
    }

    fn list(&self, path: &str) -> Vec<String> {
        list(path)
    }

    fn read_link(&self, path: &str) -> Option<String> {
        Some(fs::read_link(path).ok()?.to_string_lossy().into())
    }

    fn exists(&self, path: &str) -> bool {
        fs::metadata(path).is_ok()
    }

    fn claim(&self, path: &str) -> Result<Box<dyn Any>, u32> {
        // What cannot be locked is left to the driver, which refuses a second user itself.
        let Ok(file) = File::open(path) else { return Ok(Box::new(())) };
        match try_lock(&file) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let inode = format!(":{}", file.metadata().map_or(0, |meta| meta.ino()));
                let locks = (self as &dyn Kernel).text("/proc/locks").unwrap_or_default();
                let holder = locks.lines().find_map(|line| {
                    let mut words = line.split_ascii_whitespace().skip(4);
                    let pid = words.next()?.parse().ok();
                    pid.filter(|_| words.next().is_some_and(|file| file.ends_with(&inode)))
                });
                Err(holder.unwrap_or(0))
            }
            _ => Ok(Box::new(file)),
        }
    }

    fn state_dir(&self) -> io::Result<String> {
        let uid = self.system.uid;
        for base in ["/run", "/data/local/tmp", "/tmp", "/dev/shm"] {
            let path = format!("{base}/.coretrail-{uid}");
            let _ = DirBuilder::new().mode(0o700).create(&path);
            // The journal says what to write as root, so no one else may be able to plant one.
            let private =
                |meta: fs::Metadata| meta.is_dir() && meta.uid() == uid && meta.mode() & 0o077 == 0;
            if fs::symlink_metadata(&path).is_ok_and(private) {
                return Ok(path);
            }
        }
        Err(io::Error::other("none of /run, /data/local/tmp, /tmp and /dev/shm is writable"))
    }

    fn run(&self, command: &[&str]) -> io::Result<String> {
        process::output_of(command)
    }

    fn open_event(
        &self,
        attr: &Attr,
        pid: i32,
        cpu: i32,
        leader: Option<&dyn PerfEvent>,
    ) -> io::Result<Box<dyn PerfEvent>> {
        // The kernel writes to `size` when it refuses it.
        let mut attr = Attr { size: size_of::<Attr>() as u32, ..*attr };
        let group = leader.map_or(-1, |leader| leader.fd());
        let flags: libc::c_ulong = 0;
        // SAFETY: `attr` has the kernel's layout, and nothing else owns the new descriptor.
        let file = unsafe {
            let fd =
                libc::syscall(libc::SYS_perf_event_open, &raw mut attr, pid, cpu, group, flags);
            File::from_raw_fd(checked(fd as libc::c_int)?)
        };
        // Kernels before 3.14 refuse PERF_FLAG_FD_CLOEXEC.
        fcntl_setfd(&file, FdFlags::CLOEXEC)?;
        Ok(Box::new(LinuxEvent { file, page_size: self.system.page_size }))
    }
}

pub(super) fn open(path: &str) -> io::Result<Box<dyn ReadableFile>> {
    // A path that was once a mapped file may now be a FIFO.
    Ok(Box::new(OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?))
}

pub(super) fn list(path: &str) -> Vec<String> {
    let mut names = Vec::<String>::new();
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        names.insert(names.partition_point(|other| *other < name), name);
    }
    names
}

impl ReadableFile for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Read::read(self, buffer)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn lasting_path(&self) -> Option<String> {
        Some(format!("/proc/self/fd/{}", self.as_raw_fd()))
    }

    fn stat(&self) -> io::Result<FileStatus> {
        let meta = self.metadata()?;
        let time = |seconds: i64, nanos: i64| {
            seconds.saturating_mul(1_000_000_000).saturating_add(nanos).max(0) as u64
        };
        Ok(FileStatus {
            inode: meta.ino(),
            size: meta.len(),
            modified: time(meta.mtime(), meta.mtime_nsec()),
            changed: time(meta.ctime(), meta.ctime_nsec()),
            is_file: meta.is_file(),
        })
    }
}

struct LinuxEvent {
    file: File,
    page_size: usize,
}

impl LinuxEvent {
    /// # Safety
    /// `argument` must be what `request` expects.
    unsafe fn ioctl(&self, request: u32, argument: usize) -> io::Result<()> {
        // SAFETY: the caller promises that `argument` fits `request`.
        checked(unsafe { libc::ioctl(self.fd(), request as _, argument) }).map(drop)
    }
}

impl PerfEvent for LinuxEvent {
    fn fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    fn control(&self, control: EventControl, group: bool) -> io::Result<()> {
        let request = match control {
            EventControl::Enable => ioctl::ENABLE,
            EventControl::Disable => ioctl::DISABLE,
            EventControl::Reset => ioctl::RESET,
        };
        // SAFETY: these take a flag.
        unsafe { self.ioctl(request, group.into()) }
    }

    fn id(&self) -> io::Result<u64> {
        let mut id = 0u64;
        // SAFETY: the kernel stores one word.
        unsafe { self.ioctl(ioctl::ID, &raw mut id as usize) }?;
        Ok(id)
    }

    fn read(&self, words: &mut [u64]) -> io::Result<usize> {
        let mut bytes = vec![0; size_of_val(words)];
        let count = Read::read(&mut &self.file, &mut bytes)? / 8;
        let mut fields = FieldReader(&bytes);
        words[..count].fill_with(|| fields.u64());
        Ok(count)
    }

    fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = CString::new(filter).map_err(|_| io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel reads a NUL-terminated string.
        unsafe { self.ioctl(ioctl::SET_FILTER, filter.as_ptr() as usize) }
    }

    fn set_output(&self, owner: &dyn PerfEvent) -> io::Result<()> {
        // SAFETY: this takes a descriptor.
        unsafe { self.ioctl(ioctl::SET_OUTPUT, owner.fd() as usize) }
    }

    fn signal_on_sample(&self, to: Recipient, signal: i32) -> io::Result<()> {
        const F_SETSIG: libc::c_int = 10;
        const F_SETOWN_EX: libc::c_int = 15;
        let owner: [u32; 2] = match to {
            Recipient::Thread(tid) => [0, tid],
            Recipient::Process(pid) => [1, pid],
            Recipient::Group(pid) => [2, pid],
        };
        // SAFETY: the array has the layout of `struct f_owner_ex`, and the kernel only reads it.
        checked(unsafe { libc::fcntl(self.fd(), F_SETOWN_EX, owner.as_ptr()) })?;
        for (command, value) in [(F_SETSIG, signal), (libc::F_SETFL, libc::O_ASYNC)] {
            // SAFETY: these commands take an integer.
            checked(unsafe { libc::fcntl(self.fd(), command, value) })?;
        }
        Ok(())
    }

    fn map(&self, bytes: usize) -> io::Result<RecordRing> {
        let memory = MmapOptions::new().len(self.page_size + bytes).map_raw(&self.file)?;
        Ok(RecordRing::new(memory, self.page_size))
    }

    fn map_aux(&self, ring: &RecordRing, bytes: usize, overwrite: bool) -> io::Result<AuxRing> {
        let mut options = MmapOptions::new();
        options.offset(ring.place_aux(bytes)).len(bytes);
        let memory = match overwrite {
            true => options.map_raw_read_only(&self.file)?,
            false => options.map_raw(&self.file)?,
        };
        Ok(AuxRing::new(memory, ring))
    }
}
