//! The program behind `scripts/bench decode`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use coretrail_conformance::{opencsd, snapshot};
use coretrail_input::{
    Input, OpenOptions,
    model::{Chunk, SourceId},
};

/// Times `coretrail analyze`, as a whole process, beside OpenCSD's bare decode of the same trace.
///
/// OpenCSD gets its trace and code in memory, and a callback that only counts. Both must count the
/// same instructions. They take turns, and the fastest run of each counts.
#[derive(Parser)]
#[command(name = "scripts/bench decode")]
struct Options {
    #[arg(long, hide = true)]
    coretrail: PathBuf,
    /// A snapshot with one buffer and one address space
    /// [default: $CORETRAIL_CORPUS/snapshots/bugfix-exact-match]
    #[arg(long, value_name = "DIR")]
    snapshot: Option<PathBuf>,
    /// A capture of one process, to decode once as it is
    #[arg(long, value_name = "FILE", conflicts_with_all = ["snapshot", "copies"])]
    capture: Option<PathBuf>,
    /// Repeat the trace this many times; a list gives a row for each
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1,64")]
    copies: Vec<usize>,
    /// Threads for coretrail; a list gives a row for each. OpenCSD has one
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1")]
    jobs: Vec<usize>,
    /// Runs of each decoder for each row
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Also time the other reports of a capture, beside its flat profile with the most jobs
    #[arg(long, requires = "capture")]
    reports: bool,
    /// A folder of debug files for the lcov report, which needs a line table
    #[arg(long, value_name = "DIR")]
    lcov_symfs: Option<PathBuf>,
    /// Leave out OpenCSD, as for a capture of several processes
    #[arg(long)]
    no_opencsd: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let corpus = env::var_os("CORETRAIL_CORPUS").map(PathBuf::from);
    let original = (options.capture.clone().or(options.snapshot.clone()))
        .or_else(|| Some(corpus?.join("snapshots/bugfix-exact-match")))
        .context("no trace to decode: set CORETRAIL_CORPUS, or give --snapshot DIR")?;
    let input = Input::open(&original, &OpenOptions::default())?;
    let chunks = snapshot::trace(&input).buffers.iter().flat_map(|buffer| &buffer.chunks);
    let chunks: Vec<_> = chunks.map(|chunk| (chunk, snapshot::bytes(chunk))).collect();

    if options.reports {
        compare_reports(&options, &original)?;
    }
    if options.no_opencsd {
        return Ok(());
    }
    println!("OpenCSD {}; best of {} runs", opencsd::version(), options.runs);
    println!("     MB  jobs  instructions  coretrail MB/s  OpenCSD MB/s   ratio");
    if options.capture.is_some() {
        return compare(&options, &original, &input, &chunks);
    }
    let [(chunk, one_copy)] = &chunks[..] else { bail!("the snapshot must have one buffer") };
    for &copies in &options.copies {
        let (trace, scratch) = (one_copy.repeat(copies), tempfile::tempdir()?);
        copy_snapshot(&original, scratch.path(), one_copy, &trace)?;
        compare(&options, scratch.path(), &input, &[(chunk, trace)])?;
    }
    Ok(())
}

/// Times coretrail on `path`, and OpenCSD on the same `chunks` with the code of `input`.
fn compare(
    options: &Options,
    path: &Path,
    input: &Input,
    chunks: &[(&Chunk, Vec<u8>)],
) -> Result<()> {
    let code = snapshot::code(input, SourceId(0));
    let count = |(chunk, bytes): &(&Chunk, Vec<u8>)| {
        let units: Vec<_> = snapshot::units(input, chunk).into_iter().map(|unit| unit.1).collect();
        opencsd::count(&units, &code, snapshot::framing(chunk), bytes)
    };
    let (mut theirs, mut ours) = (Duration::MAX, vec![Duration::MAX; options.jobs.len()]);
    let mut expected = 0;
    for _ in 0..options.runs {
        let start = Instant::now();
        expected = chunks.iter().map(count).sum();
        theirs = theirs.min(start.elapsed());
        for (&jobs, best) in options.jobs.iter().zip(&mut ours) {
            let (counted, time) = analyze(&options.coretrail, path, jobs)?;
            ensure!(counted == expected, "coretrail counted {counted}, OpenCSD {expected}");
            *best = time.min(*best);
        }
    }
    let megabytes = chunks.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() as f64 / 1e6;
    for (jobs, ours) in options.jobs.iter().zip(ours) {
        let [ours, theirs] = [ours, theirs].map(|time| megabytes / time.as_secs_f64());
        let ratio = ours / theirs;
        println!("{megabytes:7.1} {jobs:5} {expected:13} {ours:15.1} {theirs:13.1} {ratio:6.1}x");
    }
    Ok(())
}

/// Times each report beside the flat profile.
fn compare_reports(options: &Options, capture: &Path) -> Result<()> {
    let jobs = options.jobs.iter().max().context("--jobs is empty")?.to_string();
    let scratch = tempfile::tempdir()?;
    let output = scratch.path().join("export");
    let command = |report: &str| {
        let mut command = Command::new(&options.coretrail);
        match report {
            "flat" => command.arg("analyze").arg(capture),
            "tree" | "ending" => command.arg("analyze").arg(capture).arg(format!("--{report}")),
            _ => command.arg("export").arg(capture).args(["--to", report, "-o"]).arg(&output),
        };
        if let Some(folder) = options.lcov_symfs.as_ref().filter(|_| report == "lcov") {
            command.arg("--symfs").arg(folder);
        }
        command.args(["--jobs", &jobs]);
        command
    };
    let reports = ["flat", "tree", "ending", "bolt", "autofdo", "llvm-profgen", "lcov", "html"];
    // A report that refuses the capture has no time.
    let mut best = reports.map(|_| Some(Duration::MAX));
    for _ in 0..options.runs {
        for (report, best) in reports.iter().zip(&mut best) {
            let start = Instant::now();
            let succeeded = command(report).output()?.status.success();
            *best = best.filter(|_| succeeded).map(|best| best.min(start.elapsed()));
        }
    }
    let flat = best[0].context("coretrail analyze failed")?.as_secs_f64();
    println!("Reports with {jobs} jobs; best of {} runs", options.runs);
    for (report, time) in reports.iter().zip(best) {
        match time.map(|time| time.as_secs_f64()) {
            Some(time) => {
                println!("{report:>14} {time:7.3} s {:6.2} of the flat profile", time / flat)
            }
            None => println!("{report:>14} refuses this capture"),
        }
    }
    Ok(())
}

/// Copies a snapshot, with `new_trace` in place of the file that holds `old_trace`.
fn copy_snapshot(from: &Path, to: &Path, old_trace: &[u8], new_trace: &[u8]) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let bytes = fs::read(entry.path()).with_context(|| entry.path().display().to_string())?;
        fs::write(to.join(entry.file_name()), if bytes == old_trace { new_trace } else { &bytes })?;
    }
    Ok(())
}

/// The instructions that `coretrail analyze` counts, and how long it takes.
fn analyze(coretrail: &Path, input: &Path, jobs: usize) -> Result<(u64, Duration)> {
    let mut command = Command::new(coretrail);
    command.arg("analyze").arg(input).args(["--format", "json", "--jobs", &jobs.to_string()]);
    let start = Instant::now();
    let output = command.stderr(Stdio::inherit()).output()?;
    let time = start.elapsed();
    ensure!(output.status.success(), "coretrail analyze failed: {}", output.status);
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let count = |key: &str| report["trace"][key].as_u64().with_context(|| format!("no {key}"));
    Ok((count("instructions")? - count("assumed_instructions")?, time))
}
