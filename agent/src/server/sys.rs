//! The system calls with which the agent accepts hosts.
#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
    time::Duration,
};

use rustix::process::{self, Signal, WaitOptions};

/// Whether `fd` can be read, or has ended, within `timeout`.
pub fn readable(fd: BorrowedFd<'_>, timeout: Duration) -> bool {
    let mut polled = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let millis = timeout.as_millis().try_into().unwrap_or(libc::c_int::MAX);
    // SAFETY: the pointer is to one entry.
    unsafe { libc::poll(&mut polled, 1, millis) > 0 }
}

/// Forks, and says whether this is the child, which gets SIGTERM when its parent ends: under
/// `nohup`, SIGHUP would be ignored. The caller must have no other threads.
pub fn fork() -> io::Result<bool> {
    // SAFETY: with one thread, the child's copy of every lock is free. No pointers are passed.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        0 => {
            let _ = process::set_parent_process_death_signal(Some(Signal::TERM));
            Ok(true)
        }
        _ => Ok(false),
    }
}

/// Collects the children that have ended.
pub fn reap() {
    while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
}

/// The user at the other end of a Unix socket.
pub fn peer_uid(socket: BorrowedFd<'_>) -> Option<u32> {
    // rustix cannot represent process ID 0, which the kernel reports for a peer in another PID namespace.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let fd = socket.as_raw_fd();
    let mut len = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the pointer and the length describe `peer`.
    let result = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    (result == 0).then_some(peer.uid)
}

/// Asks for a pipe that holds several frames, which saves task switches. Other files ignore it.
pub fn widen_pipe(pipe: BorrowedFd<'_>) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, 256 << 10);
}
