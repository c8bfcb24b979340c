//! The options with which an input is opened.

mod raw;

use std::path::PathBuf;

use coretrail_code::{
    bytes::Bytes,
    elf::Binary,
    images::{Debuginfod, ImageSearch, Images},
    symbols::JavaNames,
};
use coretrail_format::{Failure, records::KERNEL_PID};

pub use raw::{ElfFile, RawFraming, Register, trace_id};

use crate::model::InputKind;

/// The remedy to show when a path is not an input of any known kind.
pub(crate) const KINDS: &str = "name a capture, a perf.data file or a snapshot folder";

/// Where to find the code of an input, and facts that the input itself lacks or has wrong.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    /// Files and folders in which to look for the device's binaries.
    pub symfs: Vec<PathBuf>,
    /// The mapping files of R8 or ProGuard, which restore the names of Java and Kotlin methods.
    pub mappings: Vec<PathBuf>,
    /// Keeps the frames of Android's runtime, and keeps the forms of each method apart.
    pub shows_art_frames: bool,
    /// The kernel's ELF file.
    pub vmlinux: Option<PathBuf>,
    /// A copy of the device's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// The folder in which binaries pulled from devices are looked for and saved. Without one,
    /// nothing is written.
    pub cache: Option<PathBuf>,
    /// perf's build-ID cache, which is usually `~/.debug`.
    pub perf_cache: Option<PathBuf>,
    /// The servers to ask for binaries and debug files that are not found on this machine.
    pub debuginfod: Option<Debuginfod>,
    /// The root of this host's file system, usually `/`. If the recording was made on this machine,
    /// its unchanged files are then used, with the kernel's symbols and the JIT maps in `/tmp`.
    pub host_root: Option<PathBuf>,
    /// Pairs of a trace ID and the CPU that used it. They override what the input says.
    pub trace_ids: Vec<(u8, u32)>,
    /// The ticks per second of the trace clock. It overrides what the input says.
    pub tick_rate: Option<f64>,
    /// The code of a raw dump, or additional code for a snapshot.
    pub elf: Vec<ElfFile>,
    /// The trace units' registers. If any is given, a file of no known kind is read as a raw dump.
    pub registers: Vec<Register>,
    /// How a raw dump is framed. If this is given, a file of no known kind is read as a raw dump.
    pub framing: Option<RawFraming>,
    /// How many threads may unpack the code that the input holds. 0 counts as 1.
    pub jobs: usize,
}

impl OpenOptions {
    fn java_names(&self) -> Result<JavaNames, Failure> {
        let mut names = JavaNames::default();
        names.hides_runtime = !self.shows_art_frames;
        for path in &self.mappings {
            let text = std::fs::read_to_string(path)
                .map_err(|error| Failure::file("read", path, &error))?;
            names.add_mapping(&text).map_err(|line| {
                let cause = format!(
                    "line {line} of {} is not part of a mapping by R8 or ProGuard",
                    path.display()
                );
                Failure::new(
                    cause,
                    "name the build's mapping.txt, which Gradle puts in app/build/outputs/mapping",
                )
            })?;
        }
        Ok(names)
    }

    /// Checks the paths, and returns an empty set of images that will search them.
    pub fn images(&self) -> Result<Images, Failure> {
        for path in self.symfs.iter().chain(&self.vmlinux) {
            path.metadata().map_err(|error| Failure::file("read", path, &error))?;
        }
        if let Some(path) = &self.vmlinux {
            let bytes = Bytes::map(path).map_err(|error| Failure::file("read", path, &error))?;
            if Binary::parse(bytes, path.clone()).is_none() {
                let remedy = "name the vmlinux of the kernel's build; a boot image has no symbols";
                return Err(Failure::new(format!("{} is not an ELF file", path.display()), remedy));
            }
        }
        let mut search = ImageSearch::new(self.symfs.clone(), self.perf_cache.clone());
        search.vmlinux.clone_from(&self.vmlinux);
        search.cache.clone_from(&self.cache);
        search.debuginfod.clone_from(&self.debuginfod);
        search.jobs = self.jobs;
        let mut images = Images::new(search);
        images.java = self.java_names()?;
        if let Some(path) = &self.kallsyms {
            // `/proc/kallsyms` has no length, so it cannot be mapped.
            let text = std::fs::read(path).map_err(|error| Failure::file("read", path, &error))?;
            images.add_symbol_text(KERNEL_PID, &text);
            if !images.has_symbols_in_text(KERNEL_PID) {
                let cause = format!("{} lists no symbol with an address", path.display());
                let remedy =
                    "copy the device's /proc/kallsyms as root; other users see every address as 0";
                return Err(Failure::new(cause, remedy));
            }
        }
        Ok(images)
    }

    pub(crate) fn describes_raw_dump(&self) -> bool {
        !self.registers.is_empty() || self.framing.is_some()
    }

    /// Fails if an option has no effect on this kind of input, since the user has then made a
    /// mistake.
    pub(crate) fn check_used(&self, kind: InputKind) -> Result<(), Failure> {
        let flag = match kind {
            InputKind::RawDump => return Ok(()),
            _ if !self.registers.is_empty() => "--reg",
            _ if self.framing.is_some() => "--framing",
            InputKind::Capture | InputKind::PerfData | InputKind::Counts
                if !self.elf.is_empty() =>
            {
                "--elf"
            }
            _ => return Ok(()),
        };
        let cause = format!("{flag} describes a raw dump, and this input is a {}", kind.name());
        Err(Failure::usage(cause, format!("leave out {flag}; to supply binaries, use --symfs")))
    }
}
