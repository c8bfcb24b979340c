//! The instruction sets for which there is an agent.

use std::{fs, io::Read, path::Path};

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
