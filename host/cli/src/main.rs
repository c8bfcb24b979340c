//! The host program.

mod commands;
mod event;
mod filter;
mod input;
mod output;
mod progress;
mod remote;
mod render;

use std::{io, process::ExitCode};

use clap::Parser;
use coretrail_shared::{Exit, Failure, text::Plain};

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
    Cli::parse().command.run().unwrap_or_else(|error| explain(&error)).into()
}

fn explain(error: &anyhow::Error) -> Exit {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        eprintln!("coretrail: {failure}");
        return failure.exit;
    }
    // Files report through `Failure`, so a bare I/O error comes from standard output.
    match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == io::ErrorKind::BrokenPipe => return Exit::Done,
        Some(error) => {
            eprintln!("coretrail: {}", Failure::file("write", "the output".as_ref(), error))
        }
        None => eprintln!("coretrail: {}", Plain(&format!("{error:#}"))),
    }
    Exit::Failed
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    /// clap finds clashing flags only when their command is used.
    #[test]
    fn the_flags_of_every_command_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
