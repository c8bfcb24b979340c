//! Sets the CPU affinity and the priority of threads.
#![allow(unsafe_code)]

use std::io;

use libc::pid_t;
use rustix::process::{getpriority_process, setpriority_process};

/// A set of up to 8,192 CPUs, which is the kernel's limit. The set in rustix holds only 1,024.
type Mask = [u64; 128];

fn set_mask(tid: pid_t, mask: &Mask) -> io::Result<()> {
    // SAFETY: the size and the pointer describe `mask`.
    match unsafe { libc::sched_setaffinity(tid, size_of::<Mask>(), mask.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn mask_of(tid: pid_t) -> Box<Mask> {
    let mut mask = Box::new([0; 128]);
    // SAFETY: the size and the pointer describe `mask`.
    unsafe { libc::sched_getaffinity(tid, size_of::<Mask>(), mask.as_mut_ptr().cast()) };
    mask
}

/// Returns the CPUs on which a thread may run, or none if it has exited.
pub fn allowed_cpus(tid: pid_t) -> Vec<u32> {
    let mask = mask_of(tid);
    (0..128 * 64).filter(|cpu| mask[*cpu as usize / 64] >> (cpu % 64) & 1 != 0).collect()
}

pub fn pin(tid: pid_t, cpus: &[u32]) -> io::Result<()> {
    let mut mask = [0; 128];
    for &cpu in cpus {
        mask[cpu as usize / 64 % 128] |= 1 << (cpu % 64);
    }
    set_mask(tid, &mask)
}

/// While this lives, the calling thread stays on certain CPUs.
pub struct Pinned(Box<Mask>);

impl Pinned {
    pub fn to(cpus: &[u32]) -> io::Result<Self> {
        let old = mask_of(0);
        pin(0, cpus).map(|()| Self(old))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = set_mask(0, &self.0);
    }
}

/// While this lives, the calling thread gets a CPU ahead of ordinary ones, if it is allowed to.
pub struct RaisedPriority(i32);

impl RaisedPriority {
    pub fn raise() -> Self {
        let old = getpriority_process(None).unwrap_or(0);
        let _ = setpriority_process(None, -20);
        Self(old)
    }
}

impl Drop for RaisedPriority {
    fn drop(&mut self) {
        let _ = setpriority_process(None, self.0);
    }
}
