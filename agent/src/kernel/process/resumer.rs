//! A helper process that resumes stopped processes if the agent is killed.

use std::{fs::File, io::Write};

use libc::pid_t;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use super::spawn;
use crate::kernel::signals::send_signal;

/// The helper does nothing if this is dropped, because the agent then resumes the processes itself.
pub struct Resumer {
    pid: pid_t,
    pipe: File,
}

impl Resumer {
    pub fn start() -> Option<Self> {
        spawn::fork_resumer().ok().map(|(pid, pipe)| Self { pid, pipe })
    }

    /// Call this before anything can stop process `pid`.
    pub fn add(&mut self, pid: u32) {
        let _ = self.pipe.write_all(&pid.to_ne_bytes());
    }
}

impl Drop for Resumer {
    fn drop(&mut self) {
        send_signal(self.pid, Signal::KILL);
        let _ = waitpid(Pid::from_raw(self.pid), WaitOptions::empty());
    }
}
