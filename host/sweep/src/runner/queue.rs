//! The runs that remain for one device, and the saving of their results.

use std::collections::VecDeque;

use coretrail_format::Failure;

use super::{Sweep, SweepProgress};
use crate::{RunStatus, SweepRun, matrix::PlannedRun};

/// The runs that one device has yet to make.
pub(super) struct RunQueue<'a> {
    pub sweep: &'a Sweep<'a>,
    pub runs: VecDeque<PlannedRun<'a>>,
    /// The address of the device.
    name: String,
    /// How often the link to the device was lost during the first of `runs`.
    pub losses: u32,
    /// The previous run, if the link to the device was lost during it.
    pub cut_short: Option<SweepRun>,
}

impl<'a> RunQueue<'a> {
    pub fn new(sweep: &'a Sweep<'a>, name: String, runs: Vec<PlannedRun<'a>>) -> Self {
        Self { sweep, runs: runs.into(), name, losses: 0, cut_short: None }
    }

    pub fn tell(&self, progress: SweepProgress<'_>) {
        (self.sweep.options.progress)(&self.name, progress);
    }

    /// Returns an empty result for the first run, which lists how its earlier attempts ended.
    pub fn blank(&self) -> SweepRun {
        let folder = self.sweep.folder;
        let key = &self.runs[0].key;
        let mut run = folder.manifest.blank(key);
        if let Some(earlier) = folder.load(key) {
            run.earlier_attempts = earlier.earlier_attempts;
            run.earlier_attempts
                .extend((earlier.status != RunStatus::Unreachable).then_some(earlier.status));
        }
        run
    }

    /// Saves the result of the first run. The run leaves the queue, unless its link was lost and it
    /// has retries left.
    pub fn settle(&mut self, run: SweepRun) -> Result<(), Failure> {
        self.sweep.folder.save(&run)?;
        let is_lost = run.status == RunStatus::Lost;
        let again = is_lost && self.losses < self.sweep.plan.retries;
        self.tell(SweepProgress::Ended { run: &run, again });
        self.cut_short = is_lost.then_some(run);
        self.losses = if again { self.losses + 1 } else { 0 };
        if !again {
            self.runs.pop_front();
        }
        Ok(())
    }

    /// Fails the first `count` runs without making them.
    pub fn fail(&mut self, count: usize, status: RunStatus, why: &Failure) -> Result<(), Failure> {
        for _ in 0..count {
            let reason = why.cause.clone();
            let fix = why.remedy.clone();
            self.settle(SweepRun { status, reason, fix, ..self.blank() })?;
        }
        Ok(())
    }
}
