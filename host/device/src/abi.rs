//! The instruction sets for which there is an agent.

use std::{fs, io::Read, path::Path};

/// The instruction set that an agent is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// 64-bit Arm.
    Aarch64,
    /// 32-bit Arm.
    Armv7,
    /// 64-bit x86.
    X86_64,
}

impl Abi {
    /// Returns the ABI for the output of `uname -m`, or for Android's `ro.product.cpu.abi`.
    pub fn of_machine(machine: &str) -> Option<Self> {
        match machine {
            "aarch64" | "arm64" | "arm64-v8a" => Some(Self::Aarch64),
            "armv7" | "armv7l" | "armv8l" | "armeabi-v7a" => Some(Self::Armv7),
            "x86_64" => Some(Self::X86_64),
            _ => None,
        }
    }

    /// Returns the ABI that the ELF file at `path` is built for.
    pub(crate) fn of_file(path: &Path) -> Option<Self> {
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

    /// Returns the name that is used in file names and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Aarch64 => "aarch64",
            Self::Armv7 => "armv7",
            Self::X86_64 => "x86_64",
        }
    }

    /// Returns the name of the agent's file on the host.
    pub(crate) fn file_name(self) -> String {
        format!("coretrail-agent-{}", self.name())
    }
}
