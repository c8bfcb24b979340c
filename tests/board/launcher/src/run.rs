//! `coretrail-board PARTS SOC KERNEL CPUS icount|realtime android|linux QUIRK,... COMMAND...`

use std::error::Error;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use coretrail_board::{AdbServer, Board, Kernel, Options, Quirk, Signals, Soc};

const USAGE: &str = "run this program through scripts/board";

/// Returns the command's status, as a shell would report it.
pub fn main() -> Result<u8, Box<dyn Error>> {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let [parts, soc, kernel, cpus, clock, system, quirks, program, arguments @ ..] = &arguments[..]
    else {
        return Err(USAGE.into());
    };
    let quirks = quirks.to_str().ok_or(USAGE)?.split_terminator(',');
    let quirk = |name| Quirk::from_name(name).ok_or_else(|| format!("there is no quirk '{name}'"));
    let options = Options {
        soc: soc.to_str().and_then(Soc::from_name).ok_or(USAGE)?,
        kernel: kernel.to_str().and_then(Kernel::from_version).ok_or(USAGE)?,
        cpus: cpus.to_str().and_then(|count| count.parse().ok()).ok_or(USAGE)?,
        icount: clock == "icount",
        android: system == "android",
        quirks: quirks.map(quirk).collect::<Result<_, _>>()?,
    };

    let (signals, started) = (Signals::catch(), Instant::now());
    let adb = AdbServer::start()?;
    let board = Board::boot(Path::new(parts), options, &adb)?;
    eprintln!("board: up after {:.1?}, as adb device {}", started.elapsed(), board.serial());

    let mut child = Command::new(program)
        .args(arguments)
        .env_remove("ADB_SERVER_SOCKET")
        .env_remove("ANDROID_ADB_SERVER_ADDRESS")
        .env_remove("CORETRAIL_DEVICE")
        .env("ANDROID_ADB_SERVER_PORT", adb.port().to_string())
        .env("ANDROID_SERIAL", board.serial())
        .env("CORETRAIL_BOARD", board.folder())
        .env("CORETRAIL_BOARD_PARTS", parts)
        .spawn()
        .map_err(|error| format!("cannot run {}: {error}", program.display()))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(
                status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
            );
        }
        signals.forward(&child);
        std::thread::sleep(Duration::from_millis(100));
    }
}
