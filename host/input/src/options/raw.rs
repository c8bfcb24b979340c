//! How the command line describes a raw dump.

use std::{path::PathBuf, str::FromStr};

use crate::trace_unit::{NAMES, number};

/// `FILE[@ADDRESS]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ElfFile {
    pub path: PathBuf,
    /// Where its first segment was loaded, if not at its link-time address.
    pub address: Option<u64>,
}

impl FromStr for ElfFile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.rsplit_once('@').filter(|_| !std::path::Path::new(text).exists()) {
            Some((path, address)) => {
                let wrong = || format!("`{address}` is no address; write it as 0x400000");
                let address =
                    number(address).filter(|_| address.starts_with("0x")).ok_or_else(wrong)?;
                Ok(Self { path: path.into(), address: Some(address) })
            }
            None => Ok(Self { path: text.into(), address: None }),
        }
    }
}

/// `[ID:]NAME=VALUE`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Register {
    /// The trace ID of the one unit that has this value.
    pub id: Option<u8>,
    pub name: &'static str,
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
        let wrong = || format!("`{value}` is no 32-bit number; start hexadecimal with 0x");
        let value = number(value).and_then(|value| value.try_into().ok()).ok_or_else(wrong)?;
        Ok(Self { id, name, value })
    }
}

/// Reads a trace ID from the command line.
pub fn trace_id(text: &str) -> Result<u8, String> {
    let id = number(text).filter(|id| (1..=0x6f).contains(id));
    id.map(|id| id as u8)
        .ok_or_else(|| format!("`{text}` is no trace ID; they run from 0x01 to 0x6f"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RawFraming {
    Memory,
    Port,
    Dstream,
    /// The bytes of one trace unit.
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
