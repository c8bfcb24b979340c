//! Finds the agent that a device can run.

use std::{
    env, fs,
    io::Read,
    path::{Path, PathBuf},
};

use coretrail_shared::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Abi {
    Aarch64,
    Armv7,
    X86_64,
}

impl Abi {
    /// From `uname -m`, or Android's `ro.product.cpu.abi`.
    pub fn of_machine(machine: &str) -> Option<Self> {
        match machine {
            "aarch64" | "arm64" | "arm64-v8a" => Some(Self::Aarch64),
            "armv7l" | "armv8l" | "armeabi-v7a" => Some(Self::Armv7),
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
        let own = env::current_exe().and_then(fs::canonicalize).unwrap_or_default();
        let folders = search_path(&own);
        let names = [format!("coretrail-agent-{}", device.name()), "coretrail-agent".into()];
        let mut paths = folders.iter().flat_map(|dir| names.iter().map(|name| dir.join(name)));
        let found = paths.find(|path| Abi::of_file(path) == Some(device));
        // A plain `coretrail-agent` beside the host is cargo's, and may be older than the host.
        let is_packaged = |path: &PathBuf| *path != own.with_file_name("coretrail-agent");
        let own_runs = ordinary_linux && Abi::of_file(&own) == Some(device);
        match found {
            Some(path) if is_packaged(&path) || !own_runs => Self::read(&path, device, "stdio"),
            _ if own_runs => Self::read(&own, device, "agent stdio"),
            _ => Err(missing(device, &folders, &own)),
        }
    }

    fn chosen(path: &Path, device: Abi) -> Result<Self, Failure> {
        fs::metadata(path).map_err(|error| Failure::file("read the agent", path, &error))?;
        let remedy = format!("give the path of coretrail-agent-{}", device.name());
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
        let (mut hasher, mut block, mut size) = (crc32fast::Hasher::new(), vec![0; 64 << 10], 0);
        let failed = |error| Failure::file("read the agent", path, &error);
        let mut file = fs::File::open(path).map_err(failed)?;
        while let len @ 1.. = file.read(&mut block).map_err(failed)? {
            hasher.update(&block[..len]);
            size += len as u64;
        }
        Ok(Self { path: path.into(), abi, size, checksum: hasher.finalize(), arguments })
    }

    /// What the names of all builds for this ABI begin with, on a device.
    pub fn prefix(&self) -> String {
        format!("coretrail-agent-{}-", self.abi.name())
    }

    /// The name on a device, which tells this build from every other.
    pub fn name(&self) -> String {
        format!("{}{:08x}{:x}", self.prefix(), self.checksum, self.size)
    }
}

fn checkout_of(own: &Path) -> Option<&Path> {
    own.ancestors().skip(1).find(|dir| dir.join("scripts/build-agent").is_file())
}

fn search_path(own: &Path) -> Vec<PathBuf> {
    let given = env::var_os("CORETRAIL_AGENT_DIR").filter(|dir| !dir.is_empty());
    let dist = checkout_of(own).map(|checkout| checkout.join("dist"));
    [given.map(PathBuf::from), own.parent().map(PathBuf::from), dist]
        .into_iter()
        .flatten()
        .collect()
}

fn missing(device: Abi, folders: &[PathBuf], own: &Path) -> Failure {
    let name = format!("coretrail-agent-{}", device.name());
    let folders: Vec<_> = folders.iter().map(|dir| dir.display().to_string()).collect();
    let cause = format!("there is no {name} in {}", folders.join(" or "));
    // `cargo install` leaves the sources that it built from.
    let sources = checkout_of(Path::new(env!("CARGO_MANIFEST_DIR")));
    let beside = own.parent().unwrap_or(own).display();
    let remedy = match (checkout_of(own), sources) {
        _ if device == Abi::X86_64 => {
            "cargo build -p coretrail-agent --profile agent --target x86_64-unknown-linux-musl, \
             and pass the result with --agent"
                .into()
        }
        (Some(checkout), _) => format!("run {}", checkout.join("scripts/build-agent").display()),
        (None, Some(sources)) => {
            let sources = sources.display();
            format!("run '{sources}/scripts/build-agent' && cp '{sources}/dist/{name}' '{beside}'")
        }
        (None, None) => format!("copy {name} from coretrail's release archive to {beside}"),
    };
    Failure::new(cause, remedy)
}
