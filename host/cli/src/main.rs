//! The `coretrail` program. It parses the command line, calls a library, and prints the result.

#[cfg(target_os = "linux")]
mod bus_error;
mod commands;
mod environment;
mod filter;
mod input;
mod inputs;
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
use coretrail_format::{Failure, FailureKind, text::Plain};
use coretrail_protocol::Outcome;

/// A profiler and instruction tracer for Arm Linux and Android devices.
#[derive(Parser)]
#[command(name = "coretrail", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLES: &str = "\
Examples:
  coretrail doctor                      Show what the device can record
  coretrail record --etm -- uname -a    Trace a command into capture.trail
  coretrail analyze capture.trail       Show its health and its profile";

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    bus_error::explain_from_now_on();
    let cli = Cli::try_parse().unwrap_or_else(|error| usage::with_tip(error).exit());
    // `docs/findings.md` lists these codes, and the agent has the same ones.
    ExitCode::from(match cli.command.run().or_else(|error| explain(&error)) {
        Ok(Outcome::Done) => 0,
        Ok(Outcome::Failed) | Err(FailureKind::Failed) => 1,
        Err(FailureKind::Usage) => 2,
        Ok(Outcome::Empty) | Err(FailureKind::Empty) => 3,
        Ok(Outcome::WorkloadFailed) => 4,
    })
}

/// Prints `error`, unless it only means that the reader of standard output has gone.
fn explain(error: &anyhow::Error) -> Result<Outcome, FailureKind> {
    // Errors of files are reported as a `Failure`, so a bare I/O error comes from standard output.
    let (text, kind) = match (error.downcast_ref::<Failure>(), error.downcast_ref::<io::Error>()) {
        (Some(failure), _) => (failure.to_string(), failure.kind),
        (_, Some(error)) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(Outcome::Done),
        (_, Some(error)) => {
            (Failure::file("write", "the output".as_ref(), error).to_string(), FailureKind::Failed)
        }
        _ => (Plain(&format!("{error:#}")).to_string(), FailureKind::Failed),
    };
    // `eprintln!` would panic if standard error is a closed pipe.
    let _ = writeln!(io::stderr(), "coretrail: {text}");
    Err(kind)
}
