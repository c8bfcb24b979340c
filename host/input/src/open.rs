//! Recognizes the kind of a file, and calls the reader for that kind.

use std::{
    io::{self, Read},
    path::Path,
    sync::Arc,
    time::SystemTime,
};

use coretrail_code::{bytes::Bytes, elf::ElfMachine, images::Images};
use coretrail_format::{Failure, capture::is_capture};

use crate::{
    capture, counts,
    host::Host,
    model::{ChunkLayout, Input, SourceId, counts::MergedCounts},
    options::{KINDS, OpenOptions},
    perf,
    progress::ProgressFn,
    raw, snapshot,
};

/// This many bytes are enough to recognize the kind of a file.
const HEAD: usize = 512;

impl Input {
    /// Reads a capture, a perf.data file, a snapshot or a raw dump.
    pub fn open(path: &Path, options: &OpenOptions) -> Result<Self, Failure> {
        Self::open_with(path, options, &|_| {})
    }

    /// Works like [`Self::open`], and also reports its progress.
    pub fn open_with(
        path: &Path,
        options: &OpenOptions,
        progress: ProgressFn<'_>,
    ) -> Result<Self, Failure> {
        let images = options.images()?;
        let is_ini = path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("ini"));
        let in_folder = Bytes::map(&path.join("data")).ok().filter(|data| perf::is_perf_data(data));
        let input = if let Some(data) = in_folder {
            perf::read(&path.display().to_string(), &data, Some(path), images, options, progress)?
        } else if path.is_dir() || is_ini && path.is_file() {
            snapshot::read(path, images, options)?
        } else {
            let name = path.display().to_string();
            Self::read(&name, load(path, options)?, images, options, progress)?
        };
        let file = if path.is_dir() { path.join("data") } else { path.into() };
        let file = file.metadata().ok().filter(|file| file.is_file());
        input.apply(options, file.and_then(|file| file.modified().ok()))
    }

    /// Reads a recording from a pipe into memory. Messages refer to it as `name`.
    pub fn open_stream(
        name: &str,
        stream: impl Read,
        options: &OpenOptions,
        progress: ProgressFn<'_>,
    ) -> Result<Self, Failure> {
        let images = options.images()?;
        let bytes = load_stream(Path::new(name), stream, options)?;
        Self::read(name, bytes, images, options, progress)?.apply(options, None)
    }

    /// Opens the sum of recordings that were read with these `options`.
    pub fn of_counts(counts: MergedCounts, options: &OpenOptions) -> Result<Self, Failure> {
        Ok(counts::open(counts, options.images()?))
    }

    /// Applies the options that are the same for every reader. `written` is when the input's file
    /// was last written.
    fn apply(
        mut self,
        options: &OpenOptions,
        written: Option<SystemTime>,
    ) -> Result<Self, Failure> {
        options.check_used(self.kind)?;
        let traced = self.trace.as_ref().map(|_| ElfMachine::Arm);
        if let Some(machine) = traced.or(ElfMachine::named(&self.device.machine)) {
            self.images.search().machine.get_or_init(|| machine);
        }
        self.remap_trace_ids(&options.trace_ids)?;
        if let Some(trace) = self.trace.as_mut().filter(|_| options.tick_rate.is_some()) {
            trace.clock = None;
            trace.tick_rate = options.tick_rate;
        }
        if let Some(root) = &options.host_root {
            self.offer_own_files(Host { root }, written);
        }
        self.find_jit_maps();
        Ok(self)
    }

    /// Reads a file that is already in memory. Messages refer to it as `name`.
    pub fn read(
        name: &str,
        bytes: Bytes,
        images: Images,
        options: &OpenOptions,
        progress: ProgressFn<'_>,
    ) -> Result<Self, Failure> {
        if is_capture(&bytes) {
            capture::read_with(bytes, images, progress)
        } else if counts::is_counts(&bytes) {
            Ok(counts::open(counts::read(name, &bytes)?, images))
        } else if perf::is_perf_data(&bytes) {
            perf::read(name, &bytes, None, images, options, progress)
        } else if !bytes.is_empty() && options.describes_raw_dump() {
            raw::read(name, bytes, images, options)
        } else {
            Err(wrong_kind(name, &bytes))
        }
    }

    fn remap_trace_ids(&mut self, remapped: &[(u8, u32)]) -> Result<(), Failure> {
        let mut no_trace = Default::default();
        let trace = self.trace.as_mut().unwrap_or(&mut no_trace);
        for &(id, cpu) in remapped {
            let Some(first) = trace.sources.iter().position(|source| source.cpu == Some(cpu))
            else {
                let mut cpus: Vec<u32> =
                    trace.sources.iter().filter_map(|source| source.cpu).collect();
                cpus.sort_unstable();
                cpus.dedup();
                let cause =
                    format!("--trace-id names CPU {cpu}, which has no trace unit in this input");
                return Err(Failure::usage(cause, format!("the CPUs that have one are {cpus:?}")));
            };
            for chunk in trace.buffers.iter_mut().flat_map(|buffer| &mut buffer.chunks) {
                let ChunkLayout::Framed { ids, .. } = &mut chunk.layout else { continue };
                let own = ids.iter().find(|(_, source)| trace.sources[source.0].cpu == Some(cpu));
                let source = own.map_or(SourceId(first), |&(_, source)| source);
                let others =
                    ids.iter().copied().filter(|&other| other.0 != id && other.1 != source);
                *ids = others.chain([(id, source)]).collect::<Arc<[_]>>();
            }
        }
        Ok(())
    }

    /// Looks under `--symfs` for the `perf-PID.map` of each process whose map is not in the input.
    fn find_jit_maps(&mut self) {
        if self.images.search().symfs.is_empty() {
            return;
        }
        for (_, thread) in self.tasks.threads().filter(|(_, thread)| thread.pid == thread.tid) {
            let find =
                |folder| self.images.search().file(&format!("{folder}/perf-{}.map", thread.pid));
            if !self.images.has_symbol_text(thread.pid)
                && let Some(text) = ["/tmp", "/data/local/tmp"].into_iter().find_map(find)
            {
                self.images.add_symbol_text(thread.pid, &text);
            }
        }
        self.images.bind_symbol_text(&self.tasks);
    }
}

/// Loads the file that the user named. It may also be a pipe, or a device such as `/dev/tmc_etf0`.
fn load(path: &Path, options: &OpenOptions) -> Result<Bytes, Failure> {
    let failed = |error: io::Error| Failure::file("read", path, &error);
    if path.metadata().map_err(failed)?.is_file() {
        Bytes::map(path).map_err(failed)
    } else if is_pipe_or_sink(path) {
        load_stream(path, std::fs::File::open(path).map_err(failed)?, options)
    } else {
        Err(Failure::new(format!("{} is not a regular file", path.display()), KINDS))
    }
}

fn load_stream(
    name: &Path,
    mut stream: impl Read,
    options: &OpenOptions,
) -> Result<Bytes, Failure> {
    let failed = |error: io::Error| Failure::file("read", name, &error);
    let mut bytes = Vec::new();
    stream.by_ref().take(HEAD as u64).read_to_end(&mut bytes).map_err(failed)?;
    // A stream of an unknown kind may never end, so only its first bytes are read before it is
    // refused.
    if is_capture(&bytes)
        || perf::is_perf_data(&bytes)
        || counts::is_counts(&bytes)
        || options.describes_raw_dump()
    {
        stream.read_to_end(&mut bytes).map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => {
                let remedy =
                    "save it to a file and open that; a file does not have to fit in memory";
                Failure::new("the piped recording does not fit in memory", remedy)
            }
            _ => failed(error),
        })?;
    }
    Ok(bytes.into())
}

/// Returns whether `path` is a pipe from a shell's `<(...)`, or a CoreSight sink. Other devices and
/// FIFOs are not read, because they may never end.
fn is_pipe_or_sink(path: &Path) -> bool {
    let known = ["/dev/fd/", "/proc/self/fd/", "/dev/stdin", "/dev/tmc_", "/dev/etb"];
    path.to_str().is_some_and(|path| known.iter().any(|start| path.starts_with(start)))
}

fn wrong_kind(name: &str, bytes: &[u8]) -> Failure {
    let unpack = "unpack it, and name the recording or the snapshot folder inside";
    let is_text = |head: &[u8]| head.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace());
    let (what, remedy) = match bytes {
        [] => ("is empty", "the recorder wrote nothing, or the copy failed; record or copy again"),
        [0x7f, b'E', b'L', b'F', ..] => (
            "is an ELF binary, not a recording",
            "name the recording, and pass the binary's folder with --symfs",
        ),
        [b'P', b'K', 3, 4, ..] => ("is a zip archive", unpack),
        [0x1f, 0x8b, ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'B', b'Z', b'h', ..] => ("is compressed", unpack),
        _ if bytes.get(257..262) == Some(b"ustar") => ("is a tar archive", unpack),
        _ if bytes.starts_with(b"\x89TRAIL") && bytes.len() >= 8 => (
            "is a capture whose line endings were changed",
            "copy it again as binary, with `adb pull` or `adb exec-out`",
        ),
        _ if bytes.starts_with(b"SIMPLEPERF") => (
            "is the output of `simpleperf report-sample`",
            "name the perf.data file that it was made from",
        ),
        _ if bytes.len() < 8 => ("is too short to be a recording", "record or copy it again"),
        _ if is_text(&bytes[..bytes.len().min(HEAD)]) => ("is text, not a recording", KINDS),
        _ => (
            "is not a capture, a perf.data file or a snapshot",
            "for a buffer of a snapshot, name its folder; describe a raw dump with --reg and --elf",
        ),
    };
    Failure::new(format!("{name} {what}"), remedy)
}
