//! The agent as a program.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    coretrail_agent::cli::main(std::env::args_os().collect()).into()
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("coretrail-agent runs on Linux and Android only");
    ExitCode::FAILURE
}
