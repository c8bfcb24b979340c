//! The options that describe a raw dump, and how they are written on the command line.

use std::{path::PathBuf, str::FromStr};

use crate::trace_unit::{NAMES, number};

/// A file of code, written as `FILE[@ADDRESS]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ElfFile {
    /// An ELF file, or a bare memory image.
    pub path: PathBuf,
    /// The address at which its first segment was loaded, if that is not the link-time address.
    pub address: Option<u64>,
}

impl FromStr for ElfFile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.rsplit_once('@').filter(|_| !std::path::Path::new(text).exists()) {
            Some((path, address)) => {
                let wrong = || format!("`{address}` is not an address; write it as 0x400000");
                let address =
                    number(address).filter(|_| address.starts_with("0x")).ok_or_else(wrong)?;
                Ok(Self { path: path.into(), address: Some(address) })
            }
            None => Ok(Self { path: text.into(), address: None }),
        }
    }
}

/// The value of a trace unit's register, written as `[ID:]NAME=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Register {
    /// The trace ID of the one unit that has this value. Without an ID, all units have it.
    pub id: Option<u8>,
    /// The register's name in upper case.
    pub name: &'static str,
    /// The register's value.
    pub value: u32,
}

impl FromStr for Register {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("write it as TRCIDR0=0x28000ea1")?;
        let (id, name) = match name.split_once(':') {
            Some((id, name)) => (Some(trace_id(id)?), name),
            None => (None, name),
        };
        let name = NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(name.trim()));
        let name = name.ok_or_else(|| format!("the registers are {}", NAMES.join(", ")))?;
        let wrong = || format!("`{value}` is not a 32-bit number; start hexadecimal with 0x");
        let value = number(value).and_then(|value| value.try_into().ok()).ok_or_else(wrong)?;
        Ok(Self { id, name, value })
    }
}

/// Parses a trace ID as it is written on the command line.
pub fn trace_id(text: &str) -> Result<u8, String> {
    let id = number(text).filter(|id| (1..=0x6f).contains(id));
    id.map(|id| id as u8)
        .ok_or_else(|| format!("`{text}` is not a trace ID; trace IDs run from 0x01 to 0x6f"))
}

/// How the bytes of a raw dump are framed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RawFraming {
    /// Formatter frames as a sink stores them in memory.
    Memory,
    /// Formatter frames from a trace port, with synchronization words between them.
    Port,
    /// The output of a trace port as Arm's DSTREAM probe stores it.
    Dstream,
    /// The bytes of one trace unit, without formatter frames.
    None,
}

impl FromStr for RawFraming {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "memory" => Ok(Self::Memory),
            "port" => Ok(Self::Port),
            "dstream" => Ok(Self::Dstream),
            "none" => Ok(Self::None),
            _ => Err("choose memory, port, dstream or none".into()),
        }
    }
}
