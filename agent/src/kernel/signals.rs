//! Turns signals into a flag and a wake-up, so that the agent always cleans up before it exits.
#![allow(unsafe_code)]

use std::{
    os::fd::RawFd,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

use libc::c_int;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

static STOP: AtomicI32 = AtomicI32::new(0);
static WAKE: AtomicI32 = AtomicI32::new(-1);

/// adbd sends SIGHUP when the link drops.
const STOPPING: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

extern "C" fn handle(signal: c_int) {
    if STOPPING.contains(&signal) || signal == libc::SIGPIPE {
        STOP.store(signal, Relaxed);
    }
    // SAFETY: `write` is async-signal-safe, and the interrupted code's errno is put back.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(WAKE.load(Relaxed), (&1u64 as *const u64).cast(), 8);
        *libc::__errno_location() = errno;
    }
}

/// Catches the signals that ask a program to end, and SIGCHLD, which only wakes
/// [`wait`](super::wait). Call it once per process, before anything is changed on the device.
pub fn install() {
    // SAFETY: plain system calls, and `handle` is async-signal-safe.
    unsafe {
        // After a fork, the old descriptor would be shared with the parent.
        libc::close(WAKE.swap(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK), Relaxed));
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_RESTART | libc::SA_NOCLDSTOP;
        // SIGXFSZ is caught so that the write fails instead.
        for signal in STOPPING.into_iter().chain([libc::SIGPIPE, libc::SIGCHLD, libc::SIGXFSZ]) {
            let mut old: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut old);
            let under_nohup = signal == libc::SIGHUP && old.sa_sigaction == libc::SIG_IGN;
            if !under_nohup {
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
}

/// Whether SIGINT, SIGTERM, SIGQUIT, SIGHUP or SIGPIPE has come.
pub fn stop_requested() -> bool {
    STOP.load(Relaxed) != 0
}

/// Returns a descriptor that is readable from a signal until [`acknowledge`] is called. It is
/// negative before [`install`].
pub fn fd() -> RawFd {
    WAKE.load(Relaxed)
}

pub fn acknowledge() {
    let mut count = 0u64;
    // SAFETY: `count` has room for the eight bytes.
    unsafe { libc::read(fd(), (&raw mut count).cast(), 8) };
}

/// Sends `signal` to the process `to`, or to the process group `-to` if `to` is negative.
pub fn send_signal(to: i32, signal: Signal) {
    // The kernel would take 0 to mean the agent's own group, and -1 to mean every process.
    let Some(id) = Pid::from_raw(to.saturating_abs()).filter(|_| to != -1) else { return };
    // The receiver may have exited already, which is not an error here.
    let _ = if to < 0 { kill_process_group(id, signal) } else { kill_process(id, signal) };
}

/// Sends `signal` to one thread. A signal for its process could go to a thread that has to wait for a
/// CPU first.
pub fn send_to_thread(pid: u32, tid: u32, signal: Signal) {
    // SAFETY: the call takes only integers. The thread may have exited, which is not an error here.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal.as_raw()) };
}

/// Returns a signal's name, such as `SIGSEGV`. Arm and x86 use the same numbers.
pub fn name(signal: c_int) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
        STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    match NAMES.split(' ').nth((signal as usize).wrapping_sub(1)) {
        Some(name) => format!("SIG{name}"),
        None => format!("signal {signal}"),
    }
}
