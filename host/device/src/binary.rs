//! Finds an agent that a device can run.

use std::{
    fs,
    path::{Path, PathBuf},
};

use coretrail_format::Failure;

use crate::{
    Abi, Settings, checksum,
    locations::{self, own_path, search_path},
};

/// An agent's executable file on the host.
pub(crate) struct AgentBinary {
    pub path: PathBuf,
    pub abi: Abi,
    pub size: u64,
    checksum: u32,
    /// The arguments that make it serve a host on its standard input and output.
    pub arguments: &'static str,
}

impl AgentBinary {
    /// Finds the agent for `machine`. `ordinary_linux` says that the device is not Android, so that
    /// the host program itself might run there.
    pub fn find(machine: &str, settings: &Settings, ordinary_linux: bool) -> Result<Self, Failure> {
        let device = Abi::of_machine(machine).ok_or_else(|| {
            let cause = format!("the device's CPU is '{machine}', and there is no agent for that");
            Failure::new(cause, "use an aarch64, ARMv7 or x86-64 device")
        })?;
        if let Some(path) = &settings.agent {
            return Self::chosen(path, device);
        }
        let own = own_path();
        let folders = search_path(&own, &settings.host);
        let names = [device.file_name(), "coretrail-agent".into()];
        let mut paths = folders.iter().flat_map(|dir| names.iter().map(|name| dir.join(name)));
        let found = paths.find(|path| Abi::of_file(path) == Some(device));
        // A file named just `coretrail-agent` beside the host program was built by cargo, and may
        // be older than the host program.
        let is_packaged = |path: &PathBuf| *path != own.with_file_name("coretrail-agent");
        let own_runs = ordinary_linux && Abi::of_file(&own) == Some(device);
        match found {
            Some(path) if is_packaged(&path) || !own_runs => Self::read(&path, device, "stdio"),
            _ if own_runs => Self::read(&own, device, "agent stdio"),
            _ => {
                let folders: Vec<_> = folders.iter().map(|dir| dir.display().to_string()).collect();
                let cause =
                    format!("there is no {} in {}", device.file_name(), folders.join(" or "));
                Err(Failure::new(cause, locations::remedy(device, &settings.host)))
            }
        }
    }

    fn chosen(path: &Path, device: Abi) -> Result<Self, Failure> {
        fs::metadata(path).map_err(|error| Failure::file("read the agent", path, &error))?;
        let remedy = format!("give the path of {}", device.file_name());
        match Abi::of_file(path) {
            Some(abi) if abi == device || (abi, device) == (Abi::Armv7, Abi::Aarch64) => {
                Self::read(path, abi, "stdio")
            }
            Some(abi) => {
                let path = path.display();
                let abi = abi.name();
                let device = device.name();
                Err(Failure::new(
                    format!("{path} is for {abi}, and the device is {device}"),
                    remedy,
                ))
            }
            None => Err(Failure::new(format!("{} is not an agent", path.display()), remedy)),
        }
    }

    fn read(path: &Path, abi: Abi, arguments: &'static str) -> Result<Self, Failure> {
        let (checksum, size) =
            checksum(path).map_err(|error| Failure::file("read the agent", path, &error))?;
        Ok(Self { path: path.into(), abi, size, checksum, arguments })
    }

    /// Returns the start of the name that every build for this ABI has on a device.
    pub fn prefix(&self) -> String {
        self.abi.file_name() + "-"
    }

    /// Returns the name of the file on a device, which differs for every build.
    pub fn name(&self) -> String {
        format!("{}{:08x}{:x}", self.prefix(), self.checksum, self.size)
    }
}
