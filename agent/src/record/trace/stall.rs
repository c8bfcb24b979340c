//! Holds the observed processes still while a sink is emptied.

use std::time::Duration;

use crate::{
    kernel::{Journal, Kernel},
    record::{MILLISECOND, sideband::Sideband},
    workload::{Scope, Target, send_signal, task_state, threads_of},
};

/// A thread that takes longer than this to stop is flushed as it runs, and the loss is reported.
const PATIENCE: u64 = 500 * MILLISECOND;

pub struct Stall<'k> {
    kernel: &'k dyn Kernel,
    /// Processes that are not ours to kill must not stay stopped if the agent is killed.
    journal: Journal<'k>,
    journalled: Vec<u32>,
    held: Vec<u32>,
}

impl<'k> Stall<'k> {
    pub fn new(kernel: &'k dyn Kernel) -> Self {
        Self { kernel, journal: Journal::new(kernel), journalled: Vec::new(), held: Vec::new() }
    }

    /// True once no thread of the target can run.
    pub fn hold(&mut self, target: &Target, sideband: &mut Sideband<'_>) -> bool {
        let kernel = self.kernel;
        let deadline = kernel.now() + PATIENCE;
        let mut seen = Vec::new();
        loop {
            // Until all are still, any of them may fork.
            let births = sideband.activity.births;
            for pid in sideband.activity.processes() {
                // What is stopped already stays so.
                if seen.contains(&pid) || matches!(task_state(kernel, pid), None | Some(b'T')) {
                    continue;
                }
                if target.scope != Scope::Command && !self.journalled.contains(&pid) {
                    self.journalled.push(pid);
                    let _ = self.journal.remember_to_continue(pid);
                }
                send_signal(pid as i32, libc::SIGSTOP);
                seen.push(pid);
                self.held.push(pid);
            }
            let runs = |&tid: &u32| task_state(kernel, tid) == Some(b'R');
            let still = !seen.iter().any(|&pid| threads_of(kernel, pid).iter().any(runs));
            sideband.drain();
            if still && sideband.activity.births == births || kernel.now() > deadline {
                return still;
            }
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    pub fn release(&mut self) {
        self.held.drain(..).for_each(|pid| send_signal(pid as i32, libc::SIGCONT));
    }
}
