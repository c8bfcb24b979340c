//! A private adb server, so that a board does not disturb other boards or the user's devices.

use std::io;
use std::process::Command;
use std::time::Duration;

use crate::system::{Daemon, Folder, free_port};

/// An adb server on a loopback port of its own. It ends when this is dropped.
pub struct AdbServer {
    _daemon: Daemon,
    port: u16,
    _home: Folder,
}

impl AdbServer {
    /// Starts a server that has no devices yet.
    pub fn start() -> io::Result<Self> {
        let (home, port) = (Folder::new()?, free_port()?);
        let mut command = Self::client(port);
        // Do not look for emulators on other ports, or for devices on the network.
        command.env("ADB_LOCAL_TRANSPORT_MAX_PORT", "0").env("ADB_MDNS", "0").env("ADB_EMU", "0");
        command.env("HOME", &home.0).args(["nodaemon", "server"]);
        let log = home.0.join("adb.log");
        let mut daemon = Daemon::spawn(command, &log)?;
        // Wait for the server. A client that finds none would start its own, which would never be
        // stopped.
        let listening =
            || std::net::TcpStream::connect((std::net::Ipv4Addr::LOCALHOST, port)).is_ok();
        daemon.wait_until(Duration::from_secs(120), listening).map_err(|error| {
            let log = std::fs::read_to_string(&log).unwrap_or_default();
            io::Error::other(format!("the adb server did not start: {error}\n{log}"))
        })?;
        Ok(Self { _daemon: daemon, port, _home: home })
    }

    /// The value for `ANDROID_ADB_SERVER_PORT`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// An `adb` command that uses the server on `port`.
    pub fn client(port: u16) -> Command {
        let mut command = Command::new("adb");
        command.env("ANDROID_ADB_SERVER_PORT", port.to_string());
        command.env_remove("ADB_SERVER_SOCKET").env_remove("ANDROID_ADB_SERVER_ADDRESS");
        command
    }
}
