//! `coretrail sweep`.

mod progress;
mod report;

use std::path::{Path, PathBuf};

use coretrail_device::DeviceAddress;
use coretrail_format::{Failure, text::counted};
use coretrail_protocol::{Outcome, options::Format};
use coretrail_sweep::{BaselineRules, Folder, Matrix, Results, Shard, SweepPlan, runner};
use tokio::sync::watch;

use crate::remote::{
    AccessArgs,
    runtime::{self, Interrupts},
    tell,
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The file that describes the devices and the workloads
    #[arg(value_name = "PLAN.toml", required_unless_present = "merge")]
    plan: Option<PathBuf>,
    /// The folder for the results. If it already holds a sweep, that sweep is resumed
    #[arg(short, long, value_name = "DIR", required_unless_present_any = ["merge", "dry_run"])]
    output: Option<PathBuf>,
    /// Check the plan and print its runs, without making any
    #[arg(long, conflicts_with_all = ["baseline", "retry_failed"])]
    dry_run: bool,
    /// Make only the I-th of N parts of the runs
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Also repeat the runs whose command failed, crashed, timed out or gave nothing
    #[arg(long)]
    retry_failed: bool,
    /// Join the results of these sweeps instead of running one. A single folder is only reported
    #[arg(long, value_name = "DIR", num_args = 1..)]
    #[arg(conflicts_with_all = ["plan", "dry_run", "shard", "retry_failed", "devices", "AccessArgs"])]
    merge: Vec<PathBuf>,
    /// Compare with this earlier sweep, and fail on a significant regression
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// The smallest increase that counts as a regression [default: 5]
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = parse_percent)]
    threshold: Option<f64>,
    /// Judge the sweep even if runs of it, or of the baseline, failed or are incomplete
    #[arg(long, requires = "baseline")]
    allow_incomplete: bool,
    /// The form of the summary
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Use this device in place of the plan's; repeatable
    #[arg(long = "device", value_name = "DEVICE", help_heading = "Devices")]
    devices: Vec<DeviceAddress>,
    #[command(flatten, next_help_heading = "Devices")]
    access: AccessArgs,
}

const EXAMPLES: &str = "\
Examples:
  coretrail sweep plan.toml --dry-run                    Check the plan, and print its runs
  coretrail sweep plan.toml -o monday                    Run it; the same command resumes it
  coretrail sweep plan.toml -o tuesday --baseline monday
  coretrail sweep plan.toml -o part1 --shard 1/2
  coretrail sweep --merge part1 part2 -o whole";

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (0.0..=1e6).contains(percent))
        .ok_or("expected a percentage, such as 2.5")
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    // The baseline is read first, so that a wrong path is reported before a long sweep and not
    // after it.
    let baseline = args.baseline.as_deref().map(Folder::open).transpose()?.map(|it| it.results());
    let real = |path: &Option<PathBuf>| path.as_ref()?.canonicalize().ok();
    if baseline.is_some() && real(&args.baseline) == real(&args.output) {
        let cause = "the sweep would be compared with itself, and could never regress";
        return Err(Failure::usage(cause, "give -o a new folder").into());
    }
    let folder = match (&args.plan, &args.output) {
        (Some(plan), output) => {
            let mut plan = SweepPlan::read(plan)?;
            if !args.devices.is_empty() {
                plan.devices.clone_from(&args.devices);
            }
            let shard = args.shard.unwrap_or(Shard::WHOLE);
            match output.as_ref().filter(|_| !args.dry_run) {
                Some(output) => runtime::block_on(sweep(&args, &plan, shard, output))?,
                None => {
                    report::matrix(
                        &runtime::block_on(Matrix::new(&plan, shard, &[])),
                        args.format,
                    )?;
                    return Ok(Outcome::Done);
                }
            }
        }
        (None, Some(output)) => merge(&args.merge, output)?,
        (None, None) if args.merge.len() == 1 => Folder::open(&args.merge[0])?,
        (None, None) => {
            return Err(Failure::usage("the merged sweep needs a folder", "add -o DIR").into());
        }
    };

    let mut results: Results = folder.results();
    if args.plan.is_none() {
        results.expect_all_shards();
    }
    if let Some(baseline) = &baseline {
        let threshold = args.threshold.unwrap_or(5.0);
        results.compare(
            baseline,
            BaselineRules { threshold, allow_incomplete: args.allow_incomplete },
        );
    }
    if let Some(output) = &args.output {
        results.write(&folder)?;
        tell(&format!("Results are in {}: see report.html and results.csv", output.display()));
    }
    // A closed pipe must not change the exit code of a failed sweep to 0.
    match report::summary(&results, args.format) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(results.outcome()),
    }
}

async fn sweep(
    args: &Args,
    plan: &SweepPlan,
    shard: Shard,
    output: &Path,
) -> Result<Folder, Failure> {
    let mut folder = Folder::claim(output)?;
    let matrix = Matrix::new(plan, shard, folder.planned()).await;
    folder.adopt(&matrix)?;

    let mut settings = args.access.settings()?;
    settings.root |= plan.root;
    let display = progress::Display::new();
    let options = runner::RunnerOptions {
        settings,
        retry_failed: args.retry_failed,
        progress: &|device, progress| display.show(device, progress),
        stop: watch::Sender::new(false),
    };
    let mut interrupts = Interrupts::catch();
    let interrupted_twice = async {
        while interrupts.next().await < 2 {
            display.say("Stopping; the same command resumes the sweep");
            options.stop.send_replace(true);
        }
    };
    tokio::select! {
        outcome = runner::run(&matrix, &folder, &options) => outcome?,
        () = interrupted_twice => {}
    }
    Ok(folder)
}

fn merge(parts: &[PathBuf], output: &Path) -> Result<Folder, Failure> {
    let parts = parts.iter().map(|part| Folder::open(part)).collect::<Result<Vec<_>, _>>()?;
    let mut whole = Folder::claim(output)?;
    for part in &parts {
        if let clashes @ 1.. = whole.merge(part)? {
            let runs = counted(clashes as u64, "run");
            let part = part.path().display();
            tell(&format!("Left out {runs} of {part} that an earlier folder has too"));
        }
    }
    Ok(whole)
}
