//! What the user says about an input, beyond its path.

mod raw;

use std::path::PathBuf;

use coretrail_code::{
    bytes::Bytes,
    elf::Binary,
    images::{ImageSearch, Images},
};
use coretrail_format::{Failure, records::KERNEL_PID};

pub use raw::{ElfFile, RawFraming, Register, trace_id};

use crate::model::InputKind;

/// The remedy for a path that is not an input of any kind.
pub(crate) const KINDS: &str = "name a capture, a perf.data file or a snapshot folder";

/// What the user adds to an input.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    pub symfs: Vec<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    pub kallsyms: Option<PathBuf>,
    /// The folder that keeps the binaries pulled from devices.
    pub cache: Option<PathBuf>,
    /// perf's build-ID cache, which is usually `~/.debug`.
    pub perf_cache: Option<PathBuf>,
    /// The root of this host's file system, usually `/`. If a perf.data file was recorded on the
    /// running kernel, its symbols are then read from `/proc`, and its JIT maps from `/tmp`.
    pub host_root: Option<PathBuf>,
    /// Trace IDs, each with the CPU that wrote it, where the input has them wrong.
    pub trace_ids: Vec<(u8, u32)>,
    /// The code of a raw dump, or more code for a snapshot.
    pub elf: Vec<ElfFile>,
    /// With any of these, a file of no known kind is a raw dump.
    pub registers: Vec<Register>,
    pub framing: Option<RawFraming>,
}

impl OpenOptions {
    /// No images yet, and the places in which to look for them.
    pub fn images(&self) -> Result<Images, Failure> {
        for path in self.symfs.iter().chain(&self.vmlinux) {
            path.metadata().map_err(|error| Failure::file("read", path, &error))?;
        }
        if let Some(path) = &self.vmlinux {
            let bytes = Bytes::map(path).map_err(|error| Failure::file("read", path, &error))?;
            if Binary::parse(bytes, path.clone()).is_none() {
                let remedy = "name the vmlinux of the kernel's build; a boot image has no symbols";
                return Err(Failure::new(format!("{} is no ELF file", path.display()), remedy));
            }
        }
        let mut search = ImageSearch::new(self.symfs.clone(), self.perf_cache.clone());
        search.vmlinux.clone_from(&self.vmlinux);
        search.cache.clone_from(&self.cache);
        let mut images = Images::new(search);
        if let Some(path) = &self.kallsyms {
            // `/proc/kallsyms` has no length, so it cannot be mapped.
            let text = std::fs::read(path).map_err(|error| Failure::file("read", path, &error))?;
            images.add_symbol_text(KERNEL_PID, &text);
            if !images.has_symbols_in_text(KERNEL_PID) {
                let cause = format!("{} lists no symbol with an address", path.display());
                let remedy = "copy the device's /proc/kallsyms as root, since others read zeros";
                return Err(Failure::new(cause, remedy));
            }
        }
        Ok(images)
    }

    pub(crate) fn describes_raw_dump(&self) -> bool {
        !self.registers.is_empty() || self.framing.is_some()
    }

    /// A flag that would be ignored is a mistake.
    pub(crate) fn check_used(&self, kind: InputKind) -> Result<(), Failure> {
        let flag = match kind {
            InputKind::RawDump => return Ok(()),
            _ if !self.registers.is_empty() => "--reg",
            _ if self.framing.is_some() => "--framing",
            InputKind::Capture | InputKind::PerfData if !self.elf.is_empty() => "--elf",
            _ => return Ok(()),
        };
        let cause = format!("{flag} describes a raw dump, and this input is a {}", kind.name());
        Err(Failure::usage(cause, format!("leave out {flag}; to supply binaries, use --symfs")))
    }
}
