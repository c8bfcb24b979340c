//! Finds the agent that a device can run.

use std::{
    env, fs,
    io::Read,
    path::{Path, PathBuf},
};

use coretrail_format::Failure;
use coretrail_protocol::path_in_env;

use crate::{build, files::checksum};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Aarch64,
    Armv7,
    X86_64,
}

impl Abi {
    /// From `uname -m`, or Android's `ro.product.cpu.abi`.
    pub fn of_machine(machine: &str) -> Option<Self> {
        match machine {
            "aarch64" | "arm64" | "arm64-v8a" => Some(Self::Aarch64),
            "armv7" | "armv7l" | "armv8l" | "armeabi-v7a" => Some(Self::Armv7),
            "x86_64" => Some(Self::X86_64),
            _ => None,
        }
    }

    fn of_file(path: &Path) -> Option<Self> {
        let mut header = [0; 20];
        path.is_file().then(|| fs::File::open(path).ok())??.read_exact(&mut header).ok()?;
        match u16::from_le_bytes([header[18], header[19]]) {
            _ if !header.starts_with(b"\x7fELF") => None,
            183 => Some(Self::Aarch64),
            40 => Some(Self::Armv7),
            62 => Some(Self::X86_64),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Aarch64 => "aarch64",
            Self::Armv7 => "armv7",
            Self::X86_64 => "x86_64",
        }
    }

    /// The name of its agent on the host.
    pub(crate) fn file_name(self) -> String {
        format!("coretrail-agent-{}", self.name())
    }
}

/// An agent on the host.
pub(crate) struct Binary {
    pub path: PathBuf,
    pub abi: Abi,
    pub size: u64,
    checksum: u32,
    /// The words that make it serve a host on its standard streams.
    pub arguments: &'static str,
}

impl Binary {
    /// The agent for `machine`. `ordinary_linux` says that the host program might run there too.
    pub fn find(
        machine: &str,
        chosen: Option<&Path>,
        ordinary_linux: bool,
    ) -> Result<Self, Failure> {
        let device = Abi::of_machine(machine).ok_or_else(|| {
            let cause = format!("the device's CPU is '{machine}', and there is no agent for that");
            Failure::new(cause, "use an aarch64 or ARMv7 device")
        })?;
        if let Some(path) = chosen {
            return Self::chosen(path, device);
        }
        let own = own_path();
        let folders = search_path(&own);
        let names = [device.file_name(), "coretrail-agent".into()];
        let mut paths = folders.iter().flat_map(|dir| names.iter().map(|name| dir.join(name)));
        let found = paths.find(|path| Abi::of_file(path) == Some(device));
        // A plain `coretrail-agent` beside the host is cargo's, and may be older than the host.
        let is_packaged = |path: &PathBuf| *path != own.with_file_name("coretrail-agent");
        let own_runs = ordinary_linux && Abi::of_file(&own) == Some(device);
        match found {
            Some(path) if is_packaged(&path) || !own_runs => Self::read(&path, device, "stdio"),
            _ if own_runs => Self::read(&own, device, "agent stdio"),
            _ => {
                let folders: Vec<_> = folders.iter().map(|dir| dir.display().to_string()).collect();
                let cause =
                    format!("there is no {} in {}", device.file_name(), folders.join(" or "));
                Err(Failure::new(cause, build::remedy(device)))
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
                let (path, abi, device) = (path.display(), abi.name(), device.name());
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

    /// What the names of all builds for this ABI begin with, on a device.
    pub fn prefix(&self) -> String {
        self.abi.file_name() + "-"
    }

    /// The name on a device, which tells this build from every other.
    pub fn name(&self) -> String {
        format!("{}{:08x}{:x}", self.prefix(), self.checksum, self.size)
    }
}

/// The host program, behind any links.
pub(crate) fn own_path() -> PathBuf {
    // Not `fs::canonicalize`, whose `\\?\` paths many Windows programs refuse.
    env::current_exe().and_then(dunce::canonicalize).unwrap_or_default()
}

pub(crate) fn checkout_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|dir| dir.join("scripts/build-agent").is_file())
}

/// The folders that may hold agents, in the order in which they are searched.
pub(crate) fn search_path(own: &Path) -> Vec<PathBuf> {
    let dist = checkout_of(own).map(|checkout| checkout.join("dist"));
    let folders = [path_in_env("CORETRAIL_AGENT_DIR"), own.parent().map(PathBuf::from), dist];
    folders.into_iter().flatten().collect()
}
