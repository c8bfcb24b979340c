//! The host program.

mod commands;
mod event;
mod filter;
mod heap;
mod input;
#[cfg(test)]
mod manual;
mod output;
mod progress;
mod remote;
mod render;
mod usage;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;
use coretrail_format::{Exit, Failure, text::Plain};

/// A profiler and instruction tracer for Arm Linux and Android devices.
#[derive(Parser)]
#[command(name = "coretrail", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLES: &str = "\
Examples:
  coretrail doctor                      What can this device do?
  coretrail record --etm -- uname -a    Trace a command into capture.trail
  coretrail analyze capture.trail       Its health, then its profile";

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| usage::with_tip(error).exit());
    cli.command.run().unwrap_or_else(|error| explain(&error)).into()
}

fn explain(error: &anyhow::Error) -> Exit {
    // Files report through `Failure`, so a bare I/O error comes from standard output.
    let (text, exit) = match (error.downcast_ref::<Failure>(), error.downcast_ref::<io::Error>()) {
        (Some(failure), _) => (failure.to_string(), failure.exit),
        (_, Some(error)) if error.kind() == io::ErrorKind::BrokenPipe => return Exit::Done,
        (_, Some(error)) => {
            (Failure::file("write", "the output".as_ref(), error).to_string(), Exit::Failed)
        }
        _ => (Plain(&format!("{error:#}")).to_string(), Exit::Failed),
    };
    // Not `eprintln!`, which panics if standard error is a closed pipe.
    let _ = writeln!(io::stderr(), "coretrail: {text}");
    exit
}
