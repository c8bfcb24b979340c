//! The system calls of the link.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd},
    thread::JoinHandle,
    time::Duration,
};

use coretrail_format::Failure;

pub fn exhausted(error: io::Error) -> Failure {
    let cause = format!("the agent cannot set up its output: {error}");
    Failure::new(cause, "check the device's limits on open files, threads and memory")
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Writes to standard error, which may be gone.
pub fn tell(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Wakes a poll loop from another thread.
pub struct Wakeup(File);

impl Wakeup {
    pub fn new() -> Result<Self, Failure> {
        // SAFETY: eventfd takes no pointers.
        let fd = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
        let fd = checked(fd).map_err(exhausted)?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    pub fn raise(&self) {
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        let _ = (&self.0).read(&mut [0; 8]);
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Starts a thread that takes no signals, so that they all reach the job.
pub fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Failure> {
    // SAFETY: a signal set is plain data, and both calls get pointers to live sets.
    let before = unsafe {
        let (mut all, mut before) = std::mem::zeroed::<(libc::sigset_t, libc::sigset_t)>();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(body);
    // SAFETY: `before` is the mask that the call above stored.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    thread.map_err(exhausted)
}

/// Whether `fd` can be read, or has ended, within `timeout`.
pub fn readable(fd: BorrowedFd<'_>, timeout: Duration) -> bool {
    let mut polled = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer leads to one `pollfd`.
    unsafe { libc::poll(&mut polled, 1, timeout.as_millis().try_into().unwrap_or(-1)) > 0 }
}

/// Forks, and says whether this is the child, which gets SIGTERM when its parent ends: under
/// `nohup`, SIGHUP would be ignored. The caller must have no other threads.
pub fn fork() -> io::Result<bool> {
    // SAFETY: with one thread, the child's copy of every lock is free. No pointers are passed.
    unsafe {
        let is_child = checked(libc::fork())? == 0;
        if is_child {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
        }
        Ok(is_child)
    }
}

/// Collects the children that have ended.
pub fn reap() {
    // SAFETY: a null status is allowed.
    while unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG) } > 0 {}
}

/// The user at the other end of a Unix socket.
pub fn peer_uid(socket: BorrowedFd<'_>) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the pointer and the length describe `peer`.
    let result = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    (result == 0).then_some(peer.uid)
}

/// Asks for a pipe that holds several frames, which saves task switches. Other files ignore it.
pub fn widen_pipe(pipe: BorrowedFd<'_>) {
    // SAFETY: this call takes no pointers.
    unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, 256 << 10) };
}

pub fn random<const N: usize>() -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    // SAFETY: the pointer and the length describe `bytes`.
    let got =
        unsafe { libc::syscall(libc::SYS_getrandom, bytes.as_mut_ptr(), N, libc::GRND_NONBLOCK) };
    if got != N as libc::c_long {
        // Kernels before 3.17 lack the call.
        let path = "/dev/urandom".as_ref();
        let read = File::open(path).and_then(|mut file| file.read_exact(&mut bytes));
        read.map_err(|error| Failure::file("read", path, &error))?;
    }
    Ok(bytes)
}
