//! Makes the runs of a matrix, on all its devices at once.

mod device;
mod measure;
mod session;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::{cell::Cell, time::Duration};

use coretrail_device::Settings;
use coretrail_format::Failure;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::sync::watch;

use crate::{Folder, Matrix, RunKey, RunStatus, SweepPlan, SweepRun};

/// How often the derived files are brought up to date while a sweep runs.
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

/// What a sweep says about one device while it runs.
pub enum SweepProgress<'a> {
    /// It has this many runs in this sweep, and this many of them are finished already.
    Planned {
        runs: usize,
        finished: usize,
    },
    /// What it is busy with, or waiting for.
    Doing(&'a str),
    /// Something that the user should know.
    Note(&'a str),
    Started(&'a RunKey),
    /// `again` says that the run will be tried once more.
    Ended {
        run: &'a SweepRun,
        again: bool,
    },
}

pub struct RunnerOptions<'a> {
    pub settings: Settings,
    /// Also repeat the runs whose command failed, crashed, timed out or gave nothing.
    pub retry_failed: bool,
    /// Gets the name of a device, and its news.
    pub progress: &'a dyn Fn(&str, SweepProgress<'_>),
    /// Turns true to end the sweep early, in good order.
    pub stop: watch::Sender<bool>,
}

/// What all devices share.
struct Sweep<'a> {
    plan: &'a SweepPlan,
    folder: &'a Folder,
    options: &'a RunnerOptions<'a>,
    /// How many devices are neither done nor away.
    working: Cell<usize>,
}

impl Sweep<'_> {
    fn is_stopped(&self) -> bool {
        *self.options.stop.borrow()
    }

    async fn stopped(&self) {
        let _ = self.options.stop.subscribe().wait_for(|&stop| stop).await;
    }
}

/// Makes every run of `matrix` that `folder` lacks. It fails only if the folder cannot be written.
pub async fn run(
    matrix: &Matrix<'_>,
    folder: &Folder,
    options: &RunnerOptions<'_>,
) -> Result<(), Failure> {
    let sweep =
        Sweep { plan: matrix.plan, folder, options, working: Cell::new(matrix.devices.len()) };
    let is_finished = |key: &RunKey| {
        let status = folder.load(key).map_or(RunStatus::NotRun, |run| run.status);
        if options.retry_failed { status == RunStatus::Ok } else { status.is_finished() }
    };
    let mut workers = FuturesUnordered::new();
    for device in &matrix.devices {
        let mut runs = matrix.runs_of(device, &[matrix.shard]);
        let planned = runs.len();
        runs.retain(|run| !is_finished(&run.key));
        let progress = SweepProgress::Planned { runs: planned, finished: planned - runs.len() };
        (options.progress)(&device.address.to_string(), progress);
        workers.push(device::work(&sweep, device, runs));
    }

    let mut outcome = Ok(());
    let all = async {
        while let Some(ended) = workers.next().await {
            if ended.is_err() {
                options.stop.send_replace(true);
                outcome = ended;
            }
        }
    };
    let reports = async {
        loop {
            let started = std::time::Instant::now();
            // The final writing reports any trouble.
            let _ = folder.results().write(folder);
            tokio::time::sleep(REPORT_INTERVAL.max(100 * started.elapsed())).await;
        }
    };
    tokio::select! {
        biased;
        () = reports => {}
        () = all => {}
    }
    outcome
}
