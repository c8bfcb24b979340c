//! Empties a sink with no pause in the trace.
//!
//! The driver copies a sink out when the last traced thread leaves its CPUs. So it is enough for
//! another thread to run there for an instant.

use std::thread::JoinHandle;

use crate::{
    kernel::scheduling::{Pinned, RaisedPriority},
    link,
};

/// A thread of its own, since a real-time target could keep it waiting.
#[derive(Default)]
pub struct Preempter(Vec<(u32, JoinHandle<()>)>);

impl Preempter {
    pub fn interrupt(&mut self, cpu: u32) {
        self.0.retain(|(_, thread)| !thread.is_finished());
        if self.0.iter().all(|(waits_for, _)| *waits_for != cpu) {
            // The call returns on the new CPU.
            let thread = link::spawn(move || drop((RaisedPriority::raise(), Pinned::to(&[cpu]))));
            self.0.extend(thread.ok().map(|thread| (cpu, thread)));
        }
    }
}
