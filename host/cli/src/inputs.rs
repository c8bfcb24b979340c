//! Opens several inputs, or the folder of a sweep, as one recording.

use std::{fmt, path::PathBuf};

use coretrail_format::Failure;
use coretrail_recording::{MergeRequest, NO_PROGRESS, Recording, Sum};
use coretrail_sweep::{Folder, RunStatus};

use crate::{input::OpenArgs, progress};

#[derive(clap::Args, Clone, Debug)]
pub struct InputsArgs {
    /// Captures, perf.data files, snapshots, raw dumps, counts files or the folders of sweeps.
    /// Several are added up. `-` is standard input
    #[arg(value_name = "INPUT", required = true)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub open: OpenArgs,
    /// When adding inputs up, also count the runs whose command failed
    #[arg(long, help_heading = "Filters")]
    pub keep_failed: bool,
}

/// The path of one recording.
struct Named(PathBuf);

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl InputsArgs {
    /// Opens a single recording as it is, and adds anything else up as `request` says.
    pub fn open(&self, request: MergeRequest) -> anyhow::Result<Recording> {
        match &self.paths[..] {
            [only] if !Folder::is_at(only) => self.open.open(only),
            _ => Ok(self
                .sum(request)?
                .into_recording(&self.open.options())?
                .with_jobs(self.open.jobs())),
        }
    }

    pub fn sum(&self, request: MergeRequest) -> Result<Sum, Failure> {
        self.open.check_can_be_summed()?;
        let mut sum = Sum::new(MergeRequest { keep_failed: self.keep_failed, ..request });
        let mut recordings = Vec::new();
        for path in &self.paths {
            match Folder::is_at(path) {
                true => self.list_sweep(&Folder::open(path)?, &mut recordings, &mut sum)?,
                false => recordings.push(Named(path.clone())),
            }
        }
        let bar = progress::of_inputs(recordings.len());
        sum.add_all(&recordings, self.open.jobs(), |Named(path)| {
            bar.inc(1);
            self.open.open_with(path, NO_PROGRESS).map_err(|failure| {
                // Not every reader names its file, and the user must learn which input it was.
                let name = path.display().to_string();
                match failure.cause.contains(&name) {
                    true => failure,
                    false => Failure { cause: format!("{name}: {}", failure.cause), ..failure },
                }
            })
        })?;
        Ok(sum)
    }

    fn list_sweep(
        &self,
        folder: &Folder,
        recordings: &mut Vec<Named>,
        sum: &mut Sum,
    ) -> Result<(), Failure> {
        let runs = folder.recorded_runs();
        if runs.is_empty() {
            let cause = format!("the sweep in {} recorded nothing", folder.path().display());
            return Err(Failure::new(cause, "give a workload the mode \"trace\" or \"sample\""));
        }
        for (run, capture) in runs {
            let is_kept =
                run.status == RunStatus::Ok || self.keep_failed && run.status.is_finished();
            match capture.filter(|_| is_kept) {
                Some(capture) => recordings.push(Named(capture)),
                None => {
                    let key = &run.key;
                    let name = format!("{} #{} on {}", key.setting(), key.repeat, key.device);
                    sum.leave_out(&name, run.status.name());
                }
            }
        }
        Ok(())
    }
}
