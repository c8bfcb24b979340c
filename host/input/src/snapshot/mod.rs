//! Reads Arm's snapshot folders. `snapshot.ini` lists the devices. It also names another ini file,
//! which says which source traced which core into which buffer.

mod devices;
mod ini;
mod memory;

use std::{path::Path, sync::Arc};

use coretrail_code::{bytes::Bytes, images::Images};
use coretrail_decode::{Framing, frame_alignment};
use coretrail_format::{Failure, Finding, FindingCode, text::some_of};
use rustc_hash::{FxHashMap, FxHashSet};

use devices::{SnapshotDevice, SnapshotDevices};
use ini::{Ini, IniEntry, locate};
use memory::Dumps;

use crate::{
    model::{
        Buffer, Chunk, ChunkLayout, Input, InputKind, MemoryDump, SourceId, Trace, TraceSource,
    },
    options::{KINDS, OpenOptions},
    raw,
};

/// Reads a snapshot. `path` is its folder, or an ini file in that folder.
pub(super) fn read(path: &Path, images: Images, options: &OpenOptions) -> Result<Input, Failure> {
    let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let snapshot = locate(folder, "snapshot.ini").ok_or_else(|| not_a_snapshot(folder))?;
    let read_so_far = &mut 0;
    let snapshot = Ini::read(&snapshot, read_so_far)?;
    let metadata = snapshot.require("trace", "metadata")?;
    let metadata = locate(folder, &metadata.value).ok_or_else(|| {
        let cause = format!("the trace description {} is absent", metadata.value);
        snapshot.fault(metadata.line, cause, "copy the whole snapshot folder")
    })?;
    let metadata = Ini::read(&metadata, read_so_far)?;

    let mut input = Input::new(InputKind::Snapshot, images);
    let mut skipped = Vec::new();
    let devices = SnapshotDevices::read(folder, &snapshot, read_so_far, &mut skipped)?;
    input.device.cpus = devices.cpus(&snapshot);
    let mut reader = SnapshotReader {
        folder,
        metadata: &metadata,
        devices: &devices,
        extra: raw::load_elf(&options.elf, &mut input.images)?,
        input,
        trace: Trace::default(),
        dumps: Dumps::default(),
        memory: FxHashMap::default(),
        skipped,
        unusable: Vec::new(),
    };
    let buffers = metadata.listed([metadata.require("trace_buffers", "buffers")?], "buffers")?;
    for section in &buffers {
        reader.buffer(section, buffers.len() == 1)?;
    }

    let SnapshotReader { mut input, trace, mut skipped, unusable, dumps, .. } = reader;
    if !unusable.is_empty() {
        let message = format!("trace sources were skipped: {}", some_of(unusable));
        let fix = "correct the ini files; only the instruction trace of ETMv3, PTM, ETMv4 and ETE \
                   units is decoded";
        input.findings.push(Finding::new(FindingCode::TraceUnitUnsupported, message, fix));
    }
    skipped.extend(dumps.absent);
    if !skipped.is_empty() {
        let message = format!("parts of the snapshot were skipped: {}", some_of(skipped));
        let fix = "if you need them, copy the whole snapshot folder, or save it again";
        input.findings.push(Finding::new(FindingCode::SnapshotIncomplete, message, fix));
    }
    input.trace = Some(trace);
    Ok(input)
}

fn not_a_snapshot(folder: &Path) -> Failure {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_input = |path: &std::path::PathBuf| {
        path.join("snapshot.ini").is_file()
            || path.extension().is_some_and(|kind| kind == "trail" || kind == "data")
    };
    let remedy = match entries.filter(is_input).min() {
        Some(inside) => format!("name an input inside it, such as {}", inside.display()),
        None => KINDS.into(),
    };
    Failure::new(format!("the folder {} has no snapshot.ini", folder.display()), remedy)
}

struct SnapshotReader<'a> {
    folder: &'a Path,
    metadata: &'a Ini,
    devices: &'a SnapshotDevices,
    /// The code that was given with `--elf`.
    extra: Vec<MemoryDump>,
    input: Input,
    trace: Trace,
    dumps: Dumps,
    /// Each core's own dumps, by the name of the core.
    memory: FxHashMap<&'a str, Vec<MemoryDump>>,
    /// The parts of the snapshot that are listed but absent.
    skipped: Vec<String>,
    /// The sources that are present but cannot be decoded.
    unusable: Vec<String>,
}

impl<'a> SnapshotReader<'a> {
    fn buffer(&mut self, section: &str, is_only: bool) -> Result<(), Failure> {
        let name = &self.metadata.require(section, "name")?.value;
        let framing = self.framing(section)?;
        let mut buffer = Buffer { name: name.clone(), ..Buffer::default() };
        let mut ids = Vec::new();
        let mut cores = Vec::new();
        let first = self.trace.sources.len();
        let unusable = self.unusable.len();
        for device in self.sources_of(name, is_only) {
            let Some(protocol) = device.protocol() else {
                match device.software_trace_id() {
                    Some(id) => buffer
                        .other_sources
                        .push((id, format!("{} ({})", device.name, device.kind))),
                    None => self.skip(
                        device,
                        &format!("is of type `{}`, which is not decoded", device.kind),
                    ),
                }
                continue;
            };
            let Some(core) = self.core_of(device) else { continue };
            let config = match (device.unit(protocol, core)?, framing) {
                ((Err(why), _), _) => Err(why),
                ((Ok(config), _), None) if cores.is_empty() => Ok(config),
                (_, None) => Err(format!("shares the unformatted buffer {name}")),
                ((_, None), Some(_)) => Err("has no trace ID register".into()),
                ((_, Some(id)), _) if ids.iter().any(|&(taken, _)| taken == id) => {
                    Err(format!("has the trace ID {id:#x} of another source"))
                }
                ((config, Some(id)), _) => {
                    ids.push((id, SourceId(self.trace.sources.len())));
                    config
                }
            };
            let Ok(config) = config.inspect_err(|why| self.skip(device, why)) else { continue };
            let mut word = device.name.clone();
            if self.trace.sources.iter().any(|source| source.name == one_word(&word)) {
                word = format!("{word}@{name}");
            }
            self.trace.sources.push(TraceSource {
                name: one_word(&word),
                cpu: core.cpu,
                sink: Some(name.clone()),
                config,
                traces_kernel: None,
                memory: None,
            });
            cores.push(core);
        }
        self.give_memory(first, &cores)?;

        let mut parts = self.data(section)?;
        if framing == Some(Framing::Memory) {
            start_at_a_frame(&mut parts);
        }
        let layout = match framing {
            Some(framing) => Some(ChunkLayout::Framed { framing, ids: ids.into() }),
            None => (!cores.is_empty()).then_some(ChunkLayout::Raw(SourceId(first))),
        };
        match layout.filter(|_| !parts.is_empty()) {
            Some(layout) => buffer.chunks.push(Chunk {
                layout,
                parts,
                time: None,
                tid: None,
                follows_loss: false,
            }),
            // The missing data or the skipped sources have already been reported.
            None if parts.is_empty() || self.unusable.len() > unusable => {}
            None => self.skipped.push(format!("buffer {name} has no source that is decoded")),
        }
        self.trace.buffers.push(buffer);
        Ok(())
    }

    fn framing(&self, section: &str) -> Result<Option<Framing>, Failure> {
        let Some(format) = self.metadata.get(section, "format") else {
            return Ok(Some(Framing::Memory));
        };
        match format.value.to_ascii_lowercase().as_str() {
            "coresight" => Ok(Some(Framing::Memory)),
            "dstream_coresight" => Ok(Some(Framing::Dstream)),
            "source_data" => Ok(None),
            other => {
                let remedy = "the formats are coresight, dstream_coresight and source_data";
                Err(self.metadata.fault(format.line, format!("unknown format `{other}`"), remedy))
            }
        }
    }

    /// Loads the bytes of a buffer, which may be split over several files.
    fn data(&mut self, section: &str) -> Result<Vec<Bytes>, Failure> {
        let entry = self.metadata.require(section, "file")?;
        let whole = locate(self.folder, &entry.value).map(|_| vec![entry.value.as_str()]);
        let mut parts = Vec::new();
        for name in whole.unwrap_or_else(|| entry.list().collect()) {
            match Bytes::map(&locate(self.folder, name).unwrap_or_else(|| self.folder.join(name))) {
                Ok(bytes) => parts.extend((!bytes.is_empty()).then_some(bytes)),
                Err(error) => {
                    let place = format!("{}:{}", self.metadata.path.display(), entry.line);
                    let message = format!("{place}: cannot read the trace buffer {name}: {error}");
                    let fix = "copy the whole snapshot folder";
                    self.input.findings.push(Finding::new(
                        FindingCode::TraceDataMissing,
                        message,
                        fix,
                    ));
                    break;
                }
            }
        }
        Ok(parts)
    }

    fn sources_of(&mut self, buffer: &str, is_only: bool) -> Vec<&'a SnapshotDevice> {
        let routes = || self.metadata.entries("source_buffers");
        if is_only && routes().next().is_none() {
            return self.devices.list.iter().filter(|device| device.protocol().is_some()).collect();
        }
        let mut sources: Vec<&SnapshotDevice> = Vec::new();
        for route in
            routes().filter(|route| route.list().any(|name| name.eq_ignore_ascii_case(buffer)))
        {
            match self.devices.get(&route.key).or_else(|| self.devices.get(route.name())) {
                Some(device) if sources.iter().any(|known| std::ptr::eq(*known, device)) => {}
                Some(device) => sources.push(device),
                None => self.skipped.push(self.undefined(route)),
            }
        }
        sources
    }

    fn core_of(&mut self, source: &SnapshotDevice) -> Option<&'a SnapshotDevice> {
        let is_source =
            |name| self.devices.get(name).is_some_and(|named| std::ptr::eq(named, source));
        let pair =
            self.metadata.entries("core_trace_sources").find(|pair| pair.list().any(is_source));
        let core = pair.and_then(|pair| self.devices.get(&pair.key));
        match (core, pair) {
            (Some(_), _) => {}
            (None, Some(pair)) => self.skipped.push(self.undefined(pair)),
            (None, None) => self.skip(source, "is not in [core_trace_sources]"),
        }
        core
    }

    /// Gives each source from index `first` on its memory dumps. Debuggers often save shared memory
    /// with only one core, so a source sees its own core's dumps first, and then those of the
    /// buffer's other cores.
    fn give_memory(&mut self, first: usize, cores: &[&'a SnapshotDevice]) -> Result<(), Failure> {
        for core in cores {
            if !self.memory.contains_key(core.name.as_str()) {
                let dumps = self.dumps.of_core(self.folder, &core.ini, &mut self.input.images)?;
                self.memory.insert(&core.name, dumps);
            }
        }
        let mut previous: Option<Arc<[MemoryDump]>> = None;
        let key = |MemoryDump { mapping, visible }: &MemoryDump| {
            (mapping.start, mapping.end, mapping.image, mapping.file_offset, *visible as usize)
        };
        for (source, own) in self.trace.sources[first..].iter_mut().zip(cores) {
            let dumps =
                [own].into_iter().chain(cores).flat_map(|core| &self.memory[core.name.as_str()]);
            let mut keys = FxHashSet::default();
            let seen: Vec<MemoryDump> = self
                .extra
                .iter()
                .chain(dumps)
                .filter(|dump| keys.insert(key(dump)))
                .cloned()
                .collect();
            let is_same =
                |known: &Arc<[MemoryDump]>| known.iter().map(key).eq(seen.iter().map(key));
            previous = previous.filter(is_same).or_else(|| Some(seen.into()));
            source.memory.clone_from(&previous);
        }
        Ok(())
    }

    fn undefined(&self, entry: &IniEntry) -> String {
        let file = self.metadata.path.display();
        let IniEntry { key, line, .. } = entry;
        format!("{file}:{line}: no device file has name={key}")
    }

    fn skip(&mut self, source: &SnapshotDevice, why: &str) {
        self.unusable.push(format!("{} ({}) {why}", source.name, source.ini.path.display()));
    }
}

/// Drops the end of a frame from the start of a buffer. A debugger leaves one there when it reads a
/// circular buffer from its write pointer.
fn start_at_a_frame(parts: &mut Vec<Bytes>) {
    // The frames of a buffer this small cannot be found for sure, so its length is trusted.
    const FEW_FRAMES: usize = 256;
    const HEAD: usize = 1 << 20;
    let head: Vec<u8> = parts.iter().flat_map(|part| part.iter().copied()).take(HEAD).collect();
    if head.len() <= FEW_FRAMES && head.len().is_multiple_of(16) {
        return;
    }
    let mut surplus = frame_alignment(&head).unwrap_or(0);
    for part in parts.iter_mut() {
        let dropped = surplus.min(part.len());
        *part = part.slice(dropped..part.len()).unwrap_or_default();
        surplus -= dropped;
    }
    parts.retain(|part| !part.is_empty());
}

fn one_word(name: &str) -> String {
    name.replace(|c: char| c.is_whitespace() || c.is_control() || c == '#', "_")
}
