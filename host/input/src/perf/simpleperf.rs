//! Reads what simpleperf adds to perf's format, which is mainly the symbols that its samples fell
//! in.

use coretrail_code::{
    bytes::fields::FieldReader,
    elf::{Anchor, ElfAddress},
    images::Images,
    symbols::Symbol,
    tasks::Tasks,
};
use coretrail_decode::{Address, FileOffset, ImageId};
use coretrail_format::records::{KERNEL_PID, Map, Sideband};
use rustc_hash::FxHashMap;

use super::{
    events::Events,
    features::FeatureSections,
    named_map::NamedMap,
    stream::{PerfRecord, kind},
};

const FILE: u64 = 128;
const META_INFO: u64 = 129;
const FILE2: u64 = 132;
pub(super) const ETM_BRANCH_LIST: u64 = 133;
/// This feature section holds records of the mappings that existed when a system-wide recording
/// began.
pub(super) const INITIAL_MAPS: u64 = 134;

/// The kinds of file, which differ in what a symbol's address means.
const KERNEL: u64 = 0;
const MODULE: u64 = 1;
const ELF: u64 = 2;
const DEX: u64 = 3;
const SYMBOL_MAP: u64 = 4;

/// Longer names are ignored, because any number of events can share a name and each gets a copy.
const MAX_EVENT_NAME: usize = 4096;

/// Marks a mapping of JIT code whose symbols are at run-time addresses.
const PROT_JIT: u32 = 0x4000;

#[derive(Default)]
struct SymbolFile {
    kind: u64,
    /// The link-time address at which the file's code begins.
    text_address: u64,
    /// The file offset at which its code begins. Older versions of simpleperf do not give it.
    text_offset: Option<u64>,
    /// The address, the length and the name of each symbol.
    symbols: Vec<(u64, u64, String)>,
}

#[derive(Default)]
pub(super) struct Simpleperf {
    /// Whether simpleperf wrote this recording.
    pub wrote_it: bool,
    files: FxHashMap<String, SymbolFile>,
    /// The path of each file by its number, which is how the oldest versions refer to files.
    numbered: FxHashMap<u64, String>,
}

impl Simpleperf {
    pub fn feature(
        &mut self,
        feature: u64,
        mut section: FieldReader<'_>,
        features: &mut FeatureSections,
        events: &mut Events,
    ) -> Option<()> {
        self.wrote_it = true;
        while !section.rest.is_empty() {
            match feature {
                FILE | FILE2 => {
                    let len = section.u32()?;
                    let entry = section.part(len.into())?;
                    let (path, file) =
                        if feature == FILE { fixed_entry(entry)? } else { protobuf_entry(entry)? };
                    self.files.insert(path, file);
                }
                META_INFO => {
                    meta_info(&section.c_string()?, &section.c_string()?, features, events)
                }
                _ => break,
            }
        }
        Some(())
    }

    pub fn record(
        &mut self,
        record: &PerfRecord<'_>,
        events: &mut Events,
        images: &mut Images,
    ) -> Option<()> {
        let mut body = record.body;
        match record.kind {
            kind::KERNEL_SYMBOL => {
                let len = body.u32()?;
                images.add_symbol_text(KERNEL_PID, body.bytes(len.into())?);
            }
            kind::DSO => {
                let kind = body.u64()?;
                let number = body.u64()?;
                let text_address = body.u64()?;
                let path = body.c_string()?;
                self.files.insert(
                    path.clone(),
                    SymbolFile { kind, text_address, ..SymbolFile::default() },
                );
                self.numbered.insert(number, path);
            }
            kind::SYMBOL => {
                let address = body.u64()?;
                let len = body.u64()?;
                let number = body.u64()?;
                let name = body.c_string()?;
                self.files.get_mut(self.numbered.get(&number)?)?.symbols.push((address, len, name));
            }
            kind::EVENT_ID => {
                for _ in 0..body.u64()? {
                    let attr = usize::try_from(body.u64()?)
                        .ok()
                        .filter(|&attr| attr < events.attrs.len())?;
                    events.by_id.insert(body.u64()?, attr);
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Returns whether the frames of interpreted methods can point into this file, although it is
    /// not mapped as executable.
    pub fn has_bytecode(&self, path: &str) -> bool {
        let by_name =
            [".apk", ".jar", ".dex", ".vdex", ".zip"].iter().any(|kind| path.ends_with(kind));
        self.wrote_it && by_name
            || self.files.get(path).is_some_and(|file| matches!(file.kind, DEX | SYMBOL_MAP))
    }

    pub fn is_named_by_address(&self, named: &NamedMap) -> bool {
        named.protection & PROT_JIT != 0
            || self.files.get(&named.path).is_some_and(|file| file.kind == SYMBOL_MAP)
    }

    /// Adds the symbols of a file to its image. `first` is the first mapping of that image.
    pub fn give_symbols(&mut self, first: &NamedMap, image: ImageId, images: &mut Images) {
        let by_address = self.is_named_by_address(first);
        let Some(file) = self.files.get_mut(&first.path) else { return };
        if let (MODULE, Some(offset)) = (file.kind, file.text_offset) {
            images
                .anchor(image, Anchor::Address(FileOffset(offset), ElfAddress(file.text_address)));
        }
        let (offset, address) = match (file.kind, file.text_offset) {
            _ if by_address => (0, 0),
            (ELF, offset) => {
                let offset = offset.unwrap_or(first.map.file_offset | file.text_address & 0xfff);
                images.anchor(
                    image,
                    Anchor::Address(FileOffset(offset), ElfAddress(file.text_address)),
                );
                (offset, file.text_address)
            }
            // These symbols came from kallsyms and have run-time addresses. `give_kernel_symbols`
            // adds them once the tasks are built.
            (MODULE, _) if file.symbols.iter().any(|symbol| symbol.0 >= first.map.start) => return,
            (MODULE, offset) => (offset.unwrap_or(0), file.text_address),
            _ => (0, 0),
        };
        let symbols = std::mem::take(&mut file.symbols).into_iter().map(|(start, len, name)| {
            let start = start.wrapping_sub(address).wrapping_add(offset);
            Symbol::new(FileOffset(start), FileOffset(start.saturating_add(len)), name)
        });
        images.add_symbols(image, symbols);
    }

    /// Adds the symbols that simpleperf copied from each process's `perf-PID.map`. No record maps
    /// such a file, because the name alone says which process it describes.
    pub fn give_symbol_maps(&mut self, sideband: &mut Sideband, images: &mut Images) {
        let pid_of = |path: &str| path.strip_prefix("perf-")?.strip_suffix(".map")?.parse().ok();
        let maps = self.files.iter_mut().filter(|(_, file)| file.kind == SYMBOL_MAP);
        let mut maps: Vec<(u32, _)> =
            maps.filter_map(|(path, file)| Some((pid_of(path)?, file))).collect();
        maps.sort_by_key(|&(pid, _)| pid);
        let execs = sideband.comms.iter().filter(|comm| comm.exec).map(|it| (it.pid, it.time));
        let forks = sideband.forks.iter().filter(|it| it.pid == it.tid).map(|it| (it.pid, it.time));
        let mut starts: FxHashMap<u32, u64> = FxHashMap::default();
        for (pid, time) in execs.chain(forks) {
            let start = starts.entry(pid).or_default();
            *start = time.max(*start);
        }
        let mut added = Vec::new();
        for (pid, file) in maps.into_iter().filter(|(_, file)| !file.symbols.is_empty()) {
            let image = images.add(format!("perf-{pid}.map"), Vec::new());
            let time = starts.get(&pid).copied().unwrap_or(0);
            let mut text = String::new();
            for (start, len, name) in std::mem::take(&mut file.symbols) {
                text += &format!("{start:x} {len:x} {}\n", name.replace('\n', " "));
                added.push(Map { time, pid, start, len, file_offset: start, image: image.0 });
                let end = FileOffset(start.saturating_add(len));
                images.add_symbols(image, [Symbol::new(FileOffset(start), end, name)]);
            }
            // Where the recording does have an anonymous mapping, that hides the ones made here.
            images.add_symbol_text(pid, text.as_bytes());
        }
        sideband.maps.splice(0..0, added);
    }

    /// Adds the symbols that have run-time kernel addresses to their images. Returns whether there
    /// were any.
    pub fn give_kernel_symbols(&mut self, tasks: &Tasks, images: &mut Images) -> bool {
        let view = tasks.view(None, u64::MAX);
        let files = self.files.values_mut().filter(|file| matches!(file.kind, KERNEL | MODULE));
        let mut any = false;
        for (address, len, name) in files.flat_map(|file| std::mem::take(&mut file.symbols)) {
            // If the start of the mapping was estimated from the samples, it can lie inside the
            // first symbol.
            let end = address.saturating_add(len);
            let resolve = |address| tasks.resolve(view, Address(address));
            let Some(mapping) = resolve(address).or_else(|| resolve(end.saturating_sub(1))) else {
                continue;
            };
            let offset = |address: u64| {
                mapping.offset_of(Address(address.clamp(mapping.start.0, mapping.end.0)))
            };
            images.add_symbols(mapping.image, [Symbol::new(offset(address), offset(end), name)]);
            any = true;
        }
        any
    }
}

fn meta_info(key: &str, value: &str, features: &mut FeatureSections, events: &mut Events) {
    match key {
        "product_props" => {
            features.device.model = value.split(':').take(2).collect::<Vec<_>>().join(" ")
        }
        "trace_offcpu" => features.traces_off_cpu = value == "true",
        "timestamp" => {
            features.session.wall_time =
                value.parse().unwrap_or(0_u64).saturating_mul(1_000_000_000)
        }
        "event_type_info" => {
            let entries = value.lines().rev().filter_map(|line| {
                let mut words = line.rsplitn(3, ',');
                let config = words.next()?.parse().ok()?;
                let pmu = words.next()?.parse().ok()?;
                Some(((pmu, config), words.next().filter(|name| name.len() <= MAX_EVENT_NAME)?))
            });
            let names: FxHashMap<(u32, u64), &str> = entries.collect();
            for attr in &mut events.attrs {
                attr.name = names.get(&(attr.pmu, attr.config)).map(|&name| name.into());
            }
        }
        _ => {}
    }
}

fn fixed_entry(mut entry: FieldReader<'_>) -> Option<(String, SymbolFile)> {
    let path = entry.c_string()?;
    let kind = entry.u32()?.into();
    let text_address = entry.u64()?;
    let symbols =
        (0..entry.u32()?).map(|_| Some((entry.u64()?, entry.u32()?.into(), entry.c_string()?)));
    let symbols = symbols.collect::<Option<_>>()?;
    let text_offset = entry.u64().filter(|&offset| offset != u64::MAX && kind != DEX);
    Some((path, SymbolFile { kind, text_address, text_offset, symbols }))
}

/// Parses simpleperf's protobuf message `FileFeature`.
fn protobuf_entry(entry: FieldReader<'_>) -> Option<(String, SymbolFile)> {
    let mut path = String::new();
    let mut file = SymbolFile::default();
    each_field(entry, |number, value, mut bytes| {
        match number {
            1 => path = bytes.c_string()?,
            2 => file.kind = value,
            3 => file.text_address = value,
            4 => {
                let mut symbol = (0, 0, String::new());
                each_field(bytes, |number, value, mut bytes| {
                    match number {
                        1 => symbol.0 = value,
                        2 => symbol.1 = value,
                        3 => symbol.2 = bytes.c_string()?,
                        _ => {}
                    }
                    Some(())
                })?;
                file.symbols.push(symbol);
            }
            // These are nested messages with one field, the offset, which protobuf leaves out when
            // it is 0.
            6 | 7 => {
                let offset = varint(&mut bytes).map_or(Some(0), |_| varint(&mut bytes))?;
                file.text_offset = Some(offset).filter(|&offset| offset != u64::MAX);
            }
            _ => {}
        }
        Some(())
    })?;
    Some((path, file))
}

/// Calls `visit` with the number of each protobuf field, and with its value or its bytes.
fn each_field<'a>(
    mut message: FieldReader<'a>,
    mut visit: impl FnMut(u64, u64, FieldReader<'a>) -> Option<()>,
) -> Option<()> {
    while !message.rest.is_empty() {
        let tag = varint(&mut message)?;
        let (value, len) = match tag & 7 {
            0 => (varint(&mut message)?, 0),
            1 => (0, 8),
            2 => (0, varint(&mut message)?),
            5 => (0, 4),
            _ => return None,
        };
        visit(tag >> 3, value, message.part(len)?)?;
    }
    Some(())
}

fn varint(fields: &mut FieldReader<'_>) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = fields.u8()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
