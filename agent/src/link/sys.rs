//! The system calls of the link.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    thread::JoinHandle,
};

use coretrail_format::Failure;
use rustix::{
    event::{EventfdFlags, eventfd},
    rand::{GetRandomFlags, getrandom},
};

pub fn exhausted(error: io::Error) -> Failure {
    let cause = format!("the agent cannot set up its output: {error}");
    Failure::new(cause, "check the device's limits on open files, threads and memory")
}

/// Writes to standard error, which may be gone.
pub fn tell(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Wakes a poll loop from another thread.
pub struct Wakeup(File);

impl Wakeup {
    pub fn new() -> Result<Self, Failure> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self(fd.map_err(|error| exhausted(error.into()))?.into()))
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

pub fn random<const N: usize>() -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    if getrandom(&mut bytes[..], GetRandomFlags::NONBLOCK) != Ok(N) {
        // Kernels before 3.17 lack the call.
        let path = "/dev/urandom".as_ref();
        let read = File::open(path).and_then(|mut file| file.read_exact(&mut bytes));
        read.map_err(|error| Failure::file("read", path, &error))?;
    }
    Ok(bytes)
}
