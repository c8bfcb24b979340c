//! The transports by which an agent is reached. Each of them provides a [`AgentStream`].

mod adb;
mod adb_socket;
mod process;
mod shell;
mod ssh;
mod stream;
mod tcp;

use std::path::PathBuf;

use coretrail_format::Failure;
use tokio::process::Command;

pub use adb::adb_devices;
pub(crate) use process::{Carrier, one_line};
use shell::{Installed, Shell};
pub(crate) use stream::AgentStream;

use crate::{DeviceAddress, HostSettings, Settings, binary::AgentBinary, locations};

/// An agent that is ready to be started.
pub(crate) enum Starter {
    Local { address: DeviceAddress, agent: Option<PathBuf>, root: bool },
    Tcp { host: String, port: u16, key_file: Option<PathBuf> },
    Shell(Box<Installed>),
}

pub(crate) async fn prepare(
    address: &DeviceAddress,
    settings: &Settings,
    note: &dyn Fn(&str),
) -> Result<Starter, Failure> {
    let Settings { agent, root, key_file, host, .. } = settings.clone();
    let shell = match address {
        DeviceAddress::Local(_) => {
            return Ok(Starter::Local { address: address.clone(), agent, root });
        }
        DeviceAddress::Tcp { host, port } => {
            return Ok(Starter::Tcp { host: host.clone(), port: *port, key_file });
        }
        DeviceAddress::Adb { serial, server } => {
            let serial = serial.as_deref().or(host.adb_serial.as_deref());
            Shell::Adb(adb::Adb::choose(serial, server.as_ref(), host.adb_server).await?)
        }
        DeviceAddress::Ssh(destination) => Shell::Ssh(ssh::Ssh(destination.clone())),
    };
    Ok(Starter::Shell(Installed::on(shell, settings, note).await?.into()))
}

impl Starter {
    pub fn address(&self) -> DeviceAddress {
        match self {
            Self::Local { address, .. } => address.clone(),
            Self::Tcp { host, port, .. } => DeviceAddress::Tcp { host: host.clone(), port: *port },
            Self::Shell(installed) => installed.shell.address(),
        }
    }

    /// Tells the user how to replace this agent with the one that belongs to the host's build.
    pub fn update(&self, host: &HostSettings) -> String {
        match self {
            Self::Shell(installed) => {
                let AgentBinary { path, abi, .. } = &installed.binary;
                format!("{} is of another build: {}", path.display(), locations::remedy(*abi, host))
            }
            Self::Local { .. } => "leave --agent out".into(),
            Self::Tcp { .. } => "start `coretrail-agent serve` of this build there".into(),
        }
    }

    pub async fn start(&self) -> Result<AgentStream, Failure> {
        match self {
            Self::Local { agent, root, .. } => start_local(agent.clone(), *root),
            Self::Tcp { host, port, key_file } => {
                tcp::connect(&self.address(), (host, *port), key_file.as_deref()).await
            }
            Self::Shell(installed) => installed.start().await,
        }
    }

    /// Pushes the agent again, if the copy that was started was already on the device. Returns
    /// false if there is nothing to retry.
    pub async fn push_again(&mut self, note: &dyn Fn(&str)) -> Result<bool, Failure> {
        match self {
            Self::Shell(installed) if !installed.fresh => installed.push(note).await.map(|()| true),
            _ => Ok(false),
        }
    }
}

fn start_local(agent: Option<PathBuf>, root: bool) -> Result<AgentStream, Failure> {
    if !cfg!(target_os = "linux") {
        let cause = "the local device needs Linux's perf events";
        return Err(Failure::new(
            cause,
            "choose a device with --device adb, ssh:HOST or tcp:HOST:PORT",
        ));
    }
    let (program, arguments) = match agent {
        Some(path) => (std::path::absolute(path), &["stdio"][..]),
        None => (std::env::current_exe(), &["agent", "stdio"][..]),
    };
    let program = program.map_err(|error| Failure::file("find", "the agent".as_ref(), &error))?;
    let mut command = Command::new(&program);
    if root && !is_root() {
        command = Command::new("sudo");
        command.arg("-n").arg(&program);
    }
    AgentStream::of_command(command.args(arguments))
}

fn is_root() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().any(|line| line.starts_with("Uid:") && line.split('\t').nth(2) == Some("0"))
}
