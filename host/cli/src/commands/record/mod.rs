//! `coretrail record`.

mod simpleperf;
mod status;

use std::{
    io::{self, Write},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use coretrail_device::CaptureReceiver;
use coretrail_protocol::{Outcome, control::CaptureSummary, options::record::RecordOptions};
use coretrail_recording::{NO_PROGRESS, OpenOptions, Recording};

use status::Status;

use crate::remote::{DeviceArgs, JobEvent, Stdout, tell};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The capture to write. An earlier file of this name is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "capture.trail")]
    output: PathBuf,
    /// Where to find symbols for --filter and --trigger, if the device's copy is stripped
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
    /// Accepted so that a script can give every command the same flags. Only reports use a mapping
    #[arg(long = "mapping", value_name = "FILE")]
    mappings: Vec<PathBuf>,
    #[command(flatten)]
    options: RecordOptions,
    #[command(flatten)]
    device: DeviceArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail record --etm -- /data/local/tmp/bench        Trace a command on the adb device
  coretrail record --etm --sink tmc_etf0 --sink tmc_etf1 -- ./bench
  coretrail record --etm --filter parse -- ./bench       Trace one function
  coretrail record -g --app com.example.app --restart    Sample an app from its start, without root
  coretrail record -g -a --duration 5s --device ssh:pi   Sample every CPU, with call stacks";

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let Args { output, symfs, mappings, mut options, device } = args;
    options.check()?;
    if !mappings.is_empty() {
        tell(
            "A capture keeps the shortened names; give --mapping to `analyze` or `export` as well",
        );
    }
    crate::usage::warn_of_late_flag(&options.target.command);
    let mut recorder = CaptureReceiver::new(&output)?;
    let (mut remote, profileable) = device.connect_for(&options.target)?;
    if let Some(app) = profileable {
        return simpleperf::record(&mut remote, app, &options, &output);
    }
    remote.resolve_code(&mut options, &symfs)?;

    let name = remote.name();
    let mut status = Status::new();
    let outcome = remote.stream(&options, |event| {
        recorder.take(&event)?;
        match &event {
            JobEvent::Begin(_) => {
                let endless =
                    options.target.command.is_empty() && options.target.duration.is_none();
                tell(&format!(
                    "Recording on {name}{}",
                    if endless { "; Ctrl-C stops" } else { "" }
                ));
                status.begin();
            }
            JobEvent::Tick => recorder.tally().into_iter().for_each(|tally| status.show(tally)),
            JobEvent::Backlog(backlog) => status.note_backlog(*backlog),
            JobEvent::Note(_) => status.make_way(b"\n"),
            JobEvent::Output(_, bytes) => status.make_way(bytes),
            _ => {}
        }
        Stdout::Shared.relay(&event);
        Ok(ControlFlow::Continue(()))
    });
    status.end();
    drop(remote);

    // Whatever went wrong, the user learns what the capture holds.
    let mut tally = recorder.finish();
    if let Some(tally) = &mut tally {
        if tally.complete && tally.is_empty() {
            explain_emptiness(tally, &output);
        }
        let _ = io::stderr().write_all(tally.summary(&output).as_bytes());
    }
    outcome?;
    Ok(tally.unwrap_or_default().outcome())
}

/// Reads an empty capture back, and adds the findings that explain why it is empty.
fn explain_emptiness(tally: &mut CaptureSummary, capture: &Path) {
    // A pipe cannot be read back.
    let options =
        OpenOptions { perf_cache: crate::environment::perf_cache_dir(), ..OpenOptions::default() };
    if capture.is_file()
        && let Ok(recording) = Recording::open(capture, &options, NO_PROGRESS)
    {
        let mut findings = recording.input().findings.clone();
        findings.retain(|finding| !tally.findings.contains(finding));
        tally.findings.append(&mut findings);
    }
}
