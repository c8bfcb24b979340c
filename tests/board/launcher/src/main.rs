//! The program behind `scripts/board`: boots a board, and runs a command with adb pointed at it.

#[cfg(target_os = "linux")]
mod run;

use std::process::ExitCode;

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    let result = run::main();
    #[cfg(not(target_os = "linux"))]
    let result: Result<u8, _> = Err("the virtual board needs a Linux host");

    ExitCode::from(result.unwrap_or_else(|error| {
        eprintln!("board: {error}");
        1
    }))
}
