//! Runs the user's own `adb` program.

use std::{process::Stdio, time::Duration};

use coretrail_format::Failure;
use tokio::{process::Command, time::sleep};

use super::process::{self, CommandOutput, QUICK};
use crate::{AdbServer, DeviceAddress, address::host_and_port};

/// One device of one adb server.
pub(crate) struct Adb {
    pub serial: String,
    /// The server that the device's address names.
    pub server: Option<AdbServer>,
    /// The server that the `adb` program uses when the address names none.
    pub default_server: AdbServer,
}

fn command(server: Option<&AdbServer>, arguments: &[&str]) -> Command {
    let mut command = Command::new("adb");
    if let Some(AdbServer { host, port }) = server {
        command.env_remove("ADB_SERVER_SOCKET").args(["-H", host, "-P", &port.to_string()]);
    }
    command.args(arguments);
    command
}

async fn run(mut command: Command) -> Result<CommandOutput, Failure> {
    process::run(&mut command, Stdio::null(), QUICK).await
}

/// Returns the serial and the state of each device.
async fn list(server: Option<&AdbServer>) -> Result<Vec<(String, String)>, Failure> {
    let said = run(command(server, &["devices"])).await?;
    if !said.success {
        let cause = format!("adb cannot list devices: {}", said.complaint());
        return Err(Failure::new(cause, "check that `adb devices` works"));
    }
    let rows = said.stdout.lines().filter_map(|line| line.split_once('\t'));
    Ok(rows.map(|(serial, state)| (serial.trim().into(), state.trim().into())).collect())
}

/// Returns every device that an adb server lists, whatever its state, sorted by serial.
pub async fn adb_devices(server: Option<&AdbServer>) -> Result<Vec<DeviceAddress>, Failure> {
    let mut devices = list(server).await?;
    devices.sort();
    let address =
        |(serial, _)| DeviceAddress::Adb { serial: Some(serial), server: server.cloned() };
    Ok(devices.into_iter().map(address).collect())
}

/// Returns the serial to use among `devices`. It fails if that device is not ready.
fn pick(wanted: Option<&str>, devices: &[(String, String)]) -> Result<String, Failure> {
    let serials: Vec<_> = devices.iter().map(|(serial, _)| serial.as_str()).collect();
    let attach = "plug it in with USB debugging on, or run `adb connect HOST:PORT`";
    let (serial, state) = match (wanted, devices) {
        (None, [only]) => only,
        (None, []) => {
            let remedy = format!("{attach}; for this machine, use --device local");
            return Err(Failure::new("adb sees no device", remedy));
        }
        (None, [first, ..]) => {
            let cause = format!("adb sees {} devices: {}", serials.len(), serials.join(", "));
            let remedy = format!("choose one, such as --device adb:{}", first.0);
            return Err(Failure::new(cause, remedy));
        }
        (Some(wanted), _) => devices.iter().find(|device| device.0 == wanted).ok_or_else(|| {
            let seen = if devices.is_empty() { "none".into() } else { serials.join(", ") };
            Failure::new(format!("adb has no device {wanted}; it sees {seen}"), attach)
        })?,
    };
    let remedy = match state.split_whitespace().next().unwrap_or_default() {
        "device" | "recovery" => return Ok(serial.clone()),
        "unauthorized" | "authorizing" => "unlock it, and allow USB debugging in its dialog",
        "offline" | "connecting" => {
            "wait for it to boot, replug it, or run `adb reconnect offline`"
        }
        "no" => "add a udev rule for it (on Debian: apt install android-sdk-platform-tools-common)",
        _ => "boot it into its normal system",
    };
    Err(Failure::new(format!("adb lists {serial} as: {state}"), remedy))
}

impl Adb {
    pub async fn choose(
        wanted: Option<&str>,
        server: Option<&AdbServer>,
        default_server: AdbServer,
    ) -> Result<Self, Failure> {
        let mut picked = pick(wanted, &list(server).await?);
        // adb forgets a network device that has been unreachable for a while, so it is connected
        // again.
        if let Some(endpoint) = wanted.filter(|s| picked.is_err() && host_and_port(s).is_some()) {
            run(command(server, &["connect", endpoint])).await?;
            picked = pick(wanted, &list(server).await?);
        }
        // adb also takes a description of a device, such as `model:Pixel_8`.
        let is_description = |it: &&str| {
            ["usb:", "model:", "product:", "device:"].iter().any(|kind| it.starts_with(kind))
        };
        if let Some(described) = wanted.filter(|it| picked.is_err() && is_description(it)) {
            let said = run(command(server, &["-s", described, "get-serialno"])).await?;
            picked = pick(
                Some(if said.success { said.stdout.trim() } else { described }),
                &list(server).await?,
            );
        }
        Ok(Self { serial: picked?, server: server.cloned(), default_server })
    }

    pub fn address(&self) -> DeviceAddress {
        DeviceAddress::Adb { serial: Some(self.serial.clone()), server: self.server.clone() }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = command(self.server.as_ref(), &["-s", &self.serial]);
        command.args(arguments);
        command
    }

    /// Returns whether `adb shell` carries bytes unchanged in both directions.
    pub async fn has_raw_shell(&self) -> Result<bool, Failure> {
        // adb.exe leaves its own standard streams in text mode, whatever the device offers.
        Ok(!cfg!(windows) && run(self.command(&["features"])).await?.stdout.contains("shell_v2"))
    }

    /// Tries `adb root`, and waits until the device is back. Returns false if the device's Android
    /// build refuses.
    pub async fn restart_as_root(&self, note: &dyn Fn(&str)) -> Result<bool, Failure> {
        if !run(self.command(&["root"])).await?.stdout.contains("restarting") {
            return Ok(false);
        }
        note(&format!("Restarting adbd as root on {}", self.serial));
        for _ in 0..60 {
            // The old adbd may still answer at first.
            let default_server = self.default_server.clone();
            if Self::choose(Some(&self.serial), self.server.as_ref(), default_server).await.is_ok()
                && run(self.command(&["shell", "id"])).await?.stdout.starts_with("uid=0")
            {
                break;
            }
            sleep(Duration::from_millis(500)).await;
        }
        Ok(true)
    }
}
