//! Opens an INPUT, with the flags that say how to read it.

use std::{
    io::{self, IsTerminal},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use coretrail_format::Failure;
use coretrail_input::{ElfFile, OpenOptions, RawFraming, Register};
use coretrail_protocol::options::target::parse_duration;
use coretrail_recording::{ProgressFn, Recording};

use crate::{
    progress,
    remote::{DeviceArgs, tell},
};

#[derive(Args, Clone, Debug)]
pub struct InputArgs {
    /// A capture, a perf.data file, a snapshot folder or a raw dump; `-` is standard input
    #[arg(value_name = "INPUT")]
    pub path: PathBuf,
    #[command(flatten)]
    pub open: OpenArgs,
}

impl InputArgs {
    /// Opens the input for `result`, which a sum of recordings cannot give.
    pub fn open(&self, result: &str) -> anyhow::Result<Recording> {
        let recording = self.open.open(&self.path)?;
        recording.check_is_single(result)?;
        Ok(recording)
    }
}

fn parse_jobs(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected a number of threads that is at least 1")
}

const CODE: &str = "Finding code and symbols";
const PULL: &str = "Pull missing binaries from adb[:SERIAL], tcp:HOST:PORT, ssh:HOST or local";
const TIME: &str = "Time";
const RAW: &str = "Raw dumps";

/// The flags that apply to every input of a command.
#[derive(Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
#[command(mut_arg("device", |arg| arg.help(PULL)))]
pub struct OpenArgs {
    /// The number of threads to use on the host [default: one for each core]
    #[arg(long, short = 'j', value_name = "N", value_parser = parse_jobs)]
    jobs: Option<NonZeroUsize>,
    /// Treat the trace that has this ID as the trace of this CPU. Repeatable
    #[arg(long = "trace-id", value_name = "ID=CPU", value_delimiter = ',', value_parser = trace_id_of_cpu)]
    trace_ids: Vec<(u8, u32)>,

    /// Count only what happened from this time on, counted from the start of the recording
    #[arg(long, value_name = "TIME", value_parser = time_since_start, help_heading = TIME)]
    from: Option<Duration>,
    /// Count only what happened before this time
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = TIME)]
    to_time: Option<Duration>,
    /// The rate at which the trace's timestamps tick, such as 19.2MHz [default: the kernel's, else
    /// estimated]
    #[arg(long, value_name = "RATE", value_parser = hertz, help_heading = TIME)]
    trace_clock: Option<f64>,

    /// Where to look for binaries and debug files. Repeatable
    #[arg(long, value_name = "DIR", help_heading = CODE)]
    symfs: Vec<PathBuf>,
    /// A mapping by R8 or ProGuard, to restore the names of an app's methods. Repeatable
    #[arg(long = "mapping", value_name = "FILE", help_heading = CODE)]
    mappings: Vec<PathBuf>,
    /// Show the frames of Android's runtime, and each form of a Java method by itself
    #[arg(long, help_heading = CODE)]
    show_art_frames: bool,
    /// The kernel's ELF file
    #[arg(long, value_name = "FILE", help_heading = CODE)]
    vmlinux: Option<PathBuf>,
    /// A copy of the device's /proc/kallsyms, from the boot that was recorded
    #[arg(long, value_name = "FILE", help_heading = CODE)]
    kallsyms: Option<PathBuf>,
    /// Give inlined functions their own frames and counts
    #[arg(long, overrides_with = "no_inline", help_heading = CODE)]
    inline: bool,
    /// Count inlined code towards the function that contains it, which is the default
    #[arg(long, hide_short_help = true, help_heading = CODE)]
    no_inline: bool,

    /// A register of the trace units, or of the one with trace ID `ID`. Repeatable
    #[arg(long = "reg", value_name = "[ID:]NAME=VALUE", value_delimiter = ',', help_heading = RAW)]
    registers: Vec<Register>,
    /// The traced program, and its load address if it was moved. Repeatable. Snapshots take it too
    #[arg(long, value_name = "FILE[@ADDRESS]", help_heading = RAW)]
    elf: Vec<ElfFile>,
    /// How the dump is framed: memory (the default), port, dstream or none
    #[arg(long, value_name = "KIND", help_heading = RAW)]
    framing: Option<RawFraming>,

    #[command(flatten)]
    device: DeviceArgs,
}

impl OpenArgs {
    pub fn open(&self, path: &Path) -> anyhow::Result<Recording> {
        Ok(progress::show(|progress| self.open_with(path, progress))?)
    }

    /// Opens a recording, and reports to `progress` instead of showing a bar.
    pub fn open_with(&self, path: &Path, progress: ProgressFn<'_>) -> Result<Recording, Failure> {
        let is_stdin = path == Path::new("-");
        if is_stdin && io::stdin().is_terminal() {
            return Err(Failure::usage(
                "standard input is a terminal",
                "pipe a recording in, or name a file",
            ));
        }
        let options = self.options();
        let mut recording = match is_stdin {
            true => Recording::read("standard input", io::stdin().lock(), &options, progress),
            false => Recording::open(path, &options, progress),
        }?;
        if self.device.is_given()? && recording.has_missing_files() {
            let mut remote = self.device.connect()?;
            recording.fetch_missing_files(|path| {
                if io::stderr().is_terminal() {
                    tell(&format!("Pulling {path}"));
                }
                remote.pull(path)
            });
        }
        if recording.input().counts.is_some() {
            self.check_can_be_summed()?;
        }
        let recording = recording.with_inlined_functions(self.inline).with_jobs(self.jobs());
        recording.with_window(self.from, self.to_time)
    }

    pub fn has_window(&self) -> bool {
        self.from.is_some() || self.to_time.is_some()
    }

    /// Fails if a flag asks for something that a sum of recordings cannot give.
    pub fn check_can_be_summed(&self) -> Result<(), Failure> {
        if self.inline {
            let cause = "--inline needs a single recording, because a sum keeps only real frames";
            return Err(Failure::usage(cause, "remove --inline, or name one capture"));
        }
        Ok(())
    }

    pub fn jobs(&self) -> NonZeroUsize {
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN)
    }

    pub fn options(&self) -> OpenOptions {
        let Self { trace_ids, symfs, vmlinux, kallsyms, registers, elf, framing, .. } =
            self.clone();
        let cache = crate::environment::cache_dir();
        let perf_cache = crate::environment::perf_cache_dir();
        OpenOptions {
            symfs,
            mappings: self.mappings.clone(),
            shows_art_frames: self.show_art_frames,
            vmlinux,
            kallsyms,
            cache,
            perf_cache,
            debuginfod: crate::environment::debuginfod(),
            host_root: Some("/".into()),
            trace_ids,
            elf,
            registers,
            framing,
            tick_rate: self.trace_clock,
            jobs: self.jobs().get(),
        }
    }
}

fn trace_id_of_cpu(text: &str) -> Result<(u8, u32), String> {
    let (id, cpu) = text.split_once('=').ok_or("expected a trace ID and a CPU, such as 0x12=1")?;
    Ok((
        coretrail_input::trace_id(id)?,
        cpu.parse().map_err(|_| format!("`{cpu}` is not a CPU number"))?,
    ))
}

fn time_since_start(text: &str) -> Result<Duration, &'static str> {
    match text.trim_end_matches(char::is_alphabetic).parse() {
        Ok(0.0) => Ok(Duration::ZERO),
        _ => parse_duration(text).map_err(|_| "expected a time, such as 0, 500ms or 2.5s"),
    }
}

fn hertz(text: &str) -> Result<f64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit.to_ascii_lowercase().trim_end_matches("hz") {
        "" => Some(1.0),
        "k" => Some(1e3),
        "m" => Some(1e6),
        "g" => Some(1e9),
        _ => None,
    };
    let rate =
        number.trim().parse().ok().zip(scale).map(|(number, scale): (f64, _)| number * scale);
    rate.filter(|rate| (1e3..=1e11).contains(rate))
        .ok_or("expected a rate from 1kHz to 100GHz, such as 19.2MHz")
}
