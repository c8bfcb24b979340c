//! Makes the runs of a matrix, on all its devices at the same time.

mod context;
mod device;
mod measure;
mod queue;
mod session;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::{cell::Cell, time::Duration};

use coretrail_format::Failure;
use futures_util::{StreamExt, stream::FuturesUnordered};

use context::Sweep;
pub use context::{RunnerOptions, SweepProgress};

use crate::{Folder, Matrix, RunKey, RunStatus};

/// How often the derived files are brought up to date while a sweep runs.
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

/// Makes every run of `matrix` that `folder` does not have yet. It fails only if the folder cannot
/// be written.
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
            // Errors are ignored here, because the caller writes the files again at the end and
            // reports them.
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
