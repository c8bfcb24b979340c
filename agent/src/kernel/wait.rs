//! The `poll` call in which every loop of the agent sleeps.

use std::{os::fd::RawFd, time::Duration};

use super::signals;

/// Sleeps until one of `readable` or `writable` is ready, a signal comes, or `timeout` passes.
///
/// An event whose task has exited reports a hang-up for ever, so those of `readable` that hung up
/// are returned, for the caller to leave out next time.
#[allow(unsafe_code)]
pub fn wait(readable: &[RawFd], writable: &[RawFd], timeout: Duration) -> Vec<RawFd> {
    let entry = |fd, events| libc::pollfd { fd, events, revents: 0 };
    let mut fds: Vec<_> = readable.iter().map(|&fd| entry(fd, libc::POLLIN)).collect();
    fds.extend(writable.iter().map(|&fd| entry(fd, libc::POLLOUT)));
    fds.push(entry(signals::fd(), libc::POLLIN));
    let millis = timeout.as_secs().min(3600) as u32 * 1000 + timeout.subsec_micros().div_ceil(1000);
    // SAFETY: the pointer and the length describe `fds`.
    unsafe { libc::poll(fds.as_mut_ptr(), fds.len() as _, millis as _) };
    if fds.last().is_some_and(|signal| signal.revents != 0) {
        signals::acknowledge();
    }
    let hung_up = |fd: &&libc::pollfd| fd.revents & (libc::POLLHUP | libc::POLLERR) != 0;
    fds[..readable.len()].iter().filter(hung_up).map(|fd| fd.fd).collect()
}
