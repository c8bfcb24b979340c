//! Forking. Between `fork` and `exec` only async-signal-safe calls are made.
#![allow(unsafe_code)]

use std::{
    ffi::CString,
    fs::File,
    io,
    os::fd::{AsRawFd, FromRawFd, RawFd},
    ptr,
    sync::OnceLock,
};

use libc::{c_int, pid_t};

/// The limits on open files and on locked memory that the agent started with.
static OLD_LIMITS: OnceLock<[libc::rlimit; 2]> = OnceLock::new();

fn set_limits([files, memory]: &[libc::rlimit; 2]) {
    // SAFETY: both calls only read their struct.
    unsafe {
        libc::setrlimit(libc::RLIMIT_NOFILE, files);
        libc::setrlimit(libc::RLIMIT_MEMLOCK, memory);
    }
}

/// Raises both soft limits to the hard ones, and returns that on locked memory.
pub fn raise_limits() -> Option<u64> {
    let old = OLD_LIMITS.get_or_init(|| {
        [libc::RLIMIT_NOFILE, libc::RLIMIT_MEMLOCK].map(|resource| {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: the call fills `limit`.
            unsafe { libc::getrlimit(resource, &mut limit) };
            limit
        })
    });
    set_limits(&old.map(|old| libc::rlimit { rlim_cur: old.rlim_max, ..old }));
    Some(old[1].rlim_max).filter(|&bytes| bytes != libc::RLIM_INFINITY)
}

/// The ends for reading and for writing.
fn pipe() -> io::Result<(File, File)> {
    let mut fds = [0; 2];
    // SAFETY: on success both descriptors are new, and ours alone.
    unsafe {
        if libc::pipe2(fds.as_mut_ptr(), libc::O_CLOEXEC) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok((File::from_raw_fd(fds[0]), File::from_raw_fd(fds[1])))
    }
}

/// A process that waits just before `exec`.
pub struct Held {
    pub pid: pid_t,
    /// A byte lets it go on. Closing makes it exit.
    pub gate: File,
    /// Gives an errno if `exec` fails, and closes if it succeeds.
    pub verdict: File,
    /// Standard output and standard error, non-blocking.
    pub output: [File; 2],
}

pub fn fork_held(program: &CString, arguments: &[CString], stdin: &File) -> io::Result<Held> {
    let argv: Vec<_> = arguments.iter().map(|a| a.as_ptr()).chain([ptr::null()]).collect();
    let (gate, verdict, out, err) = (pipe()?, pipe()?, pipe()?, pipe()?);
    let fds = [stdin, &out.1, &err.1, &gate.0, &verdict.1].map(File::as_raw_fd);
    // SAFETY: the child makes only async-signal-safe calls, on memory prepared above.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::setpgid(0, 0);
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            keep_only(&fds);
            for signal in [libc::SIGPIPE, libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
                libc::signal(signal, libc::SIG_DFL);
            }
            if let Some(limits) = OLD_LIMITS.get() {
                set_limits(limits);
            }
            libc::fcntl(3, libc::F_SETFD, libc::FD_CLOEXEC);
            libc::fcntl(4, libc::F_SETFD, libc::FD_CLOEXEC);
            if await_byte(3) {
                libc::execv(program.as_ptr(), argv.as_ptr());
                libc::write(4, libc::__errno_location().cast(), size_of::<c_int>());
            }
            libc::_exit(127);
        }
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        // Both sides set the group, so that it exists whichever runs first.
        libc::setpgid(pid, pid);
        for output in [&out.0, &err.0] {
            libc::fcntl(output.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK);
            // A wide pipe saves task switches. If it is refused, the usual one serves.
            libc::fcntl(output.as_raw_fd(), libc::F_SETPIPE_SZ, 256 << 10);
        }
        Ok(Held { pid, gate: gate.1, verdict: verdict.0, output: [out.0, err.0] })
    }
}

/// Forks a process that kills the process group `group` once the returned pipe closes. Nothing
/// else would end the command's children if the agent got SIGKILL.
pub fn fork_guard(group: pid_t) -> io::Result<(pid_t, File)> {
    let (watched, leash) = pipe()?;
    // SAFETY: the child makes only async-signal-safe calls.
    unsafe {
        match libc::fork() {
            0 => {
                libc::setsid();
                libc::prctl(libc::PR_SET_NAME, c"trail-guard".as_ptr());
                keep_only(&[watched.as_raw_fd()]);
                await_byte(0);
                libc::kill(-group, libc::SIGKILL);
                libc::_exit(0)
            }
            ..0 => Err(io::Error::last_os_error()),
            pid => Ok((pid, leash)),
        }
    }
}

fn await_byte(fd: RawFd) -> bool {
    let mut byte = 0u8;
    loop {
        // SAFETY: `byte` has room for one byte.
        let len = unsafe { libc::read(fd, (&raw mut byte).cast(), 1) };
        if len >= 0 || io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return len == 1;
        }
    }
}

/// Renumbers up to five `fds` from 0 and closes the rest, so that the child holds no lock, event
/// or link of the agent's.
///
/// # Safety
/// Only for a forked child that never returns to code that owns a descriptor.
unsafe fn keep_only(fds: &[RawFd]) {
    let (count, mut moved) = (fds.len() as c_int, [0; 5]);
    // SAFETY: the caller's promise.
    unsafe {
        for (moved, &fd) in moved.iter_mut().zip(fds) {
            *moved = libc::fcntl(fd, libc::F_DUPFD, count);
        }
        for (number, fd) in (0..count).zip(moved) {
            libc::dup2(fd, number);
        }
        // One by one, as close_range needs Linux 5.9.
        let highest = fds.iter().chain(&moved).copied().max().unwrap_or(0);
        for fd in count..highest.max(255) + 1 {
            libc::close(fd);
        }
    }
}
