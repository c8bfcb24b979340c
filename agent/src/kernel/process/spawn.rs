//! Forks child processes. Between `fork` and `exec`, only async-signal-safe calls are made.
#![allow(unsafe_code)]

use std::{
    ffi::CString,
    fs::File,
    io::{self, Read},
    os::fd::{AsRawFd, RawFd},
    ptr,
    sync::OnceLock,
};

use coretrail_protocol::reports::stat::CpuTime;
use libc::{c_int, c_long, pid_t};
use rustix::{
    fs::{OFlags, fcntl_setfl},
    pipe::{PipeFlags, fcntl_setpipe_size, pipe_with},
    process::{Pid, Resource, Rlimit, getrlimit, setpgid, setrlimit},
};

use super::launch::Launch;

/// The limits on open files and on locked memory that the agent started with.
static OLD_LIMITS: OnceLock<[Rlimit; 2]> = OnceLock::new();

fn set_limits([files, memory]: &[Rlimit; 2]) {
    let _ = setrlimit(Resource::Nofile, *files);
    let _ = setrlimit(Resource::Memlock, *memory);
}

/// Raises both soft limits to the hard limits, and returns the limit on locked memory.
pub fn raise_limits() -> Option<u64> {
    let old = OLD_LIMITS.get_or_init(|| [Resource::Nofile, Resource::Memlock].map(getrlimit));
    set_limits(&old.map(|old| Rlimit { current: old.maximum, ..old }));
    old[1].maximum
}

/// Returns the two ends of a new pipe, for reading and for writing.
fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    Ok((reader.into(), writer.into()))
}

/// A process that waits just before `exec`.
pub struct Held {
    pub pid: pid_t,
    /// Writing a byte lets the process continue. Closing the pipe makes it exit.
    pub gate: File,
    /// Gives an errno if `exec` fails, and closes if it succeeds.
    pub verdict: File,
    /// Standard output and standard error, non-blocking.
    pub output: [File; 2],
}

pub fn fork_held(launch: &Launch) -> io::Result<Held> {
    let Launch { program, arguments, environment, folder, stdin } = launch;
    let pointers = |list: &[CString]| -> Vec<_> {
        list.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect()
    };
    let argv = pointers(arguments);
    let envp = pointers(environment);
    let (gate, verdict, out, err) = (pipe()?, pipe()?, pipe()?, pipe()?);
    let fds = [stdin, &out.1, &err.1, &gate.0, &verdict.1].map(File::as_raw_fd);
    // SAFETY: the child makes only async-signal-safe calls, on memory prepared above.
    let pid = unsafe {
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
                if folder.as_ref().is_none_or(|folder| libc::chdir(folder.as_ptr()) == 0) {
                    libc::execve(program.as_ptr(), argv.as_ptr(), envp.as_ptr());
                }
                libc::write(4, libc::__errno_location().cast(), size_of::<c_int>());
            }
            libc::_exit(127);
        }
        pid
    };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    // Both sides set the group, so that it exists whichever runs first.
    let _ = setpgid(Pid::from_raw(pid), Pid::from_raw(pid));
    for output in [&out.0, &err.0] {
        let _ = fcntl_setfl(output, OFlags::NONBLOCK);
        // A larger pipe saves task switches. If the kernel refuses it, the default size works too.
        let _ = fcntl_setpipe_size(output, 256 << 10);
    }
    Ok(Held { pid, gate: gate.1, verdict: verdict.0, output: [out.0, err.0] })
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

/// Returns the CPU time of a child that has ended, without reaping it. Only the system call itself
/// gives that; its wrappers leave out the last argument.
pub fn cpu_time(pid: pid_t) -> Option<CpuTime> {
    // The kernel's `struct rusage` is 18 longs on every ABI, and begins with two `timeval`s.
    let mut usage: [c_long; 18] = [0; 18];
    let flags = libc::WEXITED | libc::WNOWAIT | libc::WNOHANG;
    // SAFETY: `usage` has the kernel's layout, and the pointer for the status may be null.
    let result = unsafe {
        let no_status = ptr::null_mut::<libc::siginfo_t>();
        libc::syscall(libc::SYS_waitid, libc::P_PID, pid, no_status, flags, usage.as_mut_ptr())
    };
    let nanoseconds = |at: usize| usage[at] as u64 * 1_000_000_000 + usage[at + 1] as u64 * 1000;
    (result == 0).then(|| CpuTime { user_ns: nanoseconds(0), system_ns: nanoseconds(2) })
}

/// Forks a process that reads process IDs from the returned pipe, and sends SIGCONT to each of them
/// once the pipe closes.
pub fn fork_resumer() -> io::Result<(pid_t, File)> {
    /// Beyond this many IDs, a new one replaces an old one from the second half.
    const MOST: usize = 4096;
    let (watched, leash) = pipe()?;
    let (mut ready, announce) = pipe()?;
    // SAFETY: the child makes only async-signal-safe calls, on memory of its own stack.
    let pid = unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::setsid();
            libc::prctl(libc::PR_SET_NAME, c"trail-guard".as_ptr());
            keep_only(&[watched.as_raw_fd(), announce.as_raw_fd()]);
            libc::close(1);
            let mut pids: [pid_t; MOST] = [0; MOST];
            let mut next = 0;
            loop {
                match libc::read(0, (&raw mut pids[next]).cast(), size_of::<pid_t>()) {
                    0 => break,
                    1.. => next = if next + 1 == MOST { MOST / 2 } else { next + 1 },
                    _ => {}
                }
            }
            // The dying agent may close this pipe before its timers, which could stop a process again.
            for pause in [0, 200_000, 800_000] {
                libc::usleep(pause);
                for pid in pids.into_iter().filter(|&pid| pid > 0) {
                    libc::kill(pid, libc::SIGCONT);
                }
            }
            libc::_exit(0);
        }
        pid
    };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    // Wait until the child has closed its copies of the agent's events, which keep the hardware busy.
    drop(announce);
    let _ = ready.read(&mut [0]);
    Ok((pid, leash))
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
    // SAFETY: the caller promises that nothing will use the closed descriptors.
    unsafe {
        for (moved, &fd) in moved.iter_mut().zip(fds) {
            *moved = libc::fcntl(fd, libc::F_DUPFD, count);
        }
        for (number, fd) in (0..count).zip(moved) {
            libc::dup2(fd, number);
        }
        // `close_range` needs Linux 5.9, so the loop below closes them on older kernels.
        libc::syscall(libc::SYS_close_range, count, c_int::MAX, 0);
        let highest = fds.iter().chain(&moved).copied().max().unwrap_or(0);
        for fd in count..highest.max(255) + 1 {
            libc::close(fd);
        }
    }
}
