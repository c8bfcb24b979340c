//! What the caller gives to a running sweep, and what the work on all devices shares.

use std::cell::Cell;

use coretrail_device::Settings;
use tokio::sync::watch;

use crate::{Folder, RunKey, SweepPlan, SweepRun};

/// What a running sweep reports about one device.
pub enum SweepProgress<'a> {
    /// The device's runs have been planned.
    Planned {
        /// How many runs the device has in this sweep.
        runs: usize,
        /// How many of them were already finished.
        finished: usize,
    },
    /// The device is busy with this step, or is waiting for it.
    Doing(&'a str),
    /// Something happened that the user should know.
    Note(&'a str),
    /// This run has started.
    Started(&'a RunKey),
    /// A run has ended.
    Ended {
        /// Its result.
        run: &'a SweepRun,
        /// Whether the run will be tried once more.
        again: bool,
    },
}

/// How a sweep is run.
pub struct RunnerOptions<'a> {
    /// How to reach the devices and start their agents.
    pub settings: Settings,
    /// Whether to also repeat the runs whose command failed, crashed, timed out or gave no values.
    pub retry_failed: bool,
    /// Receives the name of a device and a report about it.
    pub progress: &'a dyn Fn(&str, SweepProgress<'_>),
    /// Setting this to true ends the sweep early and cleanly.
    pub stop: watch::Sender<bool>,
}

/// The state that the work on all devices shares.
pub(super) struct Sweep<'a> {
    pub plan: &'a SweepPlan,
    pub folder: &'a Folder,
    pub options: &'a RunnerOptions<'a>,
    /// How many devices are reachable and still have runs to make.
    pub working: Cell<usize>,
}

impl Sweep<'_> {
    pub fn is_stopped(&self) -> bool {
        *self.options.stop.borrow()
    }

    pub async fn stopped(&self) {
        let _ = self.options.stop.subscribe().wait_for(|&stop| stop).await;
    }
}
