//! Reads `jit-PID.dump` files, which hold the functions that a JIT compiler wrote, with their code.
//! The compiler maps the file once, so that its path appears in recordings.

use std::collections::BTreeMap;

use coretrail_decode::{FileOffset, ImageId};
use coretrail_format::records::Map;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Images;
use crate::{
    bytes::{
        Bytes,
        fields::{Endian, FieldReader},
    },
    symbols::Symbol,
};

const MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;

/// What the earlier parts of one jitdump have said. A capture holds the file in stretches of whole
/// records, each mapped at the offset at which it was in the file.
pub(super) struct DumpReader {
    endian: Endian,
    /// What to add to the compiler's times to get those of the recording.
    skew: u64,
    by_index: FxHashMap<u64, ImageId>,
    /// The end of each range of addresses that a function has had, by its start.
    used: BTreeMap<u64, u64>,
}

/// Adds a mapping for each function in each jitdump file that `maps` refers to.
pub(super) fn open_mapped(images: &mut Images, maps: &mut Vec<Map>) {
    let mut seen = FxHashSet::default();
    let is_dump = |map: &&Map| {
        let name = images.list.get(map.image as usize).map_or("", |image| image.name());
        name.starts_with("jit-") && name.ends_with(".dump") && seen.insert((map.pid, map.image))
    };
    let markers: Vec<Map> = maps.iter().filter(is_dump).cloned().collect();
    let mut functions = Vec::new();
    let mut since = FxHashMap::default();
    for marker in markers {
        let before = functions.len();
        read(images, &marker, &mut functions);
        if functions.len() > before {
            since.entry(marker.pid).or_insert(marker.time);
        }
    }
    uncover(images, &since, maps);
    maps.extend(functions);
}

/// Each `mprotect` call of a compiler is reported as a new anonymous mapping. This moves those back to
/// the time `since` of their process, so that they do not hide its functions.
pub(super) fn uncover(images: &Images, since: &FxHashMap<u32, u64>, maps: &mut [Map]) {
    for map in maps {
        if let Some(&time) = since.get(&map.pid)
            && images.list.get(map.image as usize).is_some_and(|image| image.is_anonymous())
        {
            map.time = map.time.min(time);
        }
    }
}

/// Reads the file, or the stretch of it, that `marker` maps.
fn read(images: &mut Images, marker: &Map, maps: &mut Vec<Map>) -> Option<()> {
    let image = images.get(ImageId(marker.image));
    let on_host = || Bytes::map(image.path.as_ref()).ok().filter(|_| cfg!(unix));
    let dump = image.container().or_else(on_host)?;
    let key = (marker.pid, image.path.clone());
    let (mut reader, start) = match DumpReader::from_header(&dump, marker) {
        Some(first) => first,
        None => (images.jitdumps.remove(&key)?, 0),
    };
    let mut records = FieldReader::new(dump.get(start..)?, reader.endian);
    let mut add = |name: String, code: &[u8]| {
        let image = images.add_memory(key.1.clone(), dump.share(code));
        let end = FileOffset(code.len() as u64);
        images.add_symbols(image, [Symbol::new(FileOffset(0), end, name)]);
        image
    };
    while let Some(map) = reader.record(&mut records, marker, &mut add) {
        maps.extend(map);
    }
    images.jitdumps.insert(key, reader);
    Some(())
}

impl DumpReader {
    /// Reads the header of a file, and also returns the header's length.
    fn from_header(dump: &[u8], marker: &Map) -> Option<(Self, usize)> {
        let orders = [Endian::Little, Endian::Big];
        let endian = orders
            .into_iter()
            .find(|&endian| FieldReader::new(dump, endian).u32() == Some(MAGIC))?;
        let mut header = FieldReader::new(dump.get(8..)?, endian);
        let header_len = header.u32()?;
        let _machine = header.u32()?;
        let _padding = header.u32()?;
        let _pid = header.u32()?;
        let created = header.u64()?;
        // Compilers use the monotonic clock, but the recording may use another. The file was mapped
        // at the moment it was created, which gives the difference between the two clocks.
        let skew = match marker.time.abs_diff(created) {
            apart if marker.time == 0 || apart < 10_000_000 => 0,
            _ => marker.time.wrapping_sub(created),
        };
        let reader = Self { endian, skew, by_index: FxHashMap::default(), used: BTreeMap::new() };
        Some((reader, header_len as usize))
    }

    /// Reads one record, and returns the mapping that it makes, if any. `add` makes an image of a
    /// function's name and code. The outer `None` means that no whole record is left.
    fn record(
        &mut self,
        records: &mut FieldReader<'_>,
        marker: &Map,
        add: &mut impl FnMut(String, &[u8]) -> ImageId,
    ) -> Option<Option<Map>> {
        let kind = records.u32()?;
        let len = records.u32()?;
        let time = records.u64()?;
        let mut record = records.part(u64::from(len).checked_sub(16)?)?;
        let (start, len, image) = match kind {
            CODE_LOAD => {
                record.skip(16)?;
                let start = record.u64()?;
                let len = record.u64()?;
                let index = record.u64()?;
                let image = add(record.c_string()?, record.bytes(len)?);
                self.by_index.insert(index, image);
                (start, len, image)
            }
            CODE_MOVE => {
                record.skip(24)?;
                let start = record.u64()?;
                let len = record.u64()?;
                let Some(&image) = self.by_index.get(&record.u64()?) else { return Some(None) };
                (start, len, image)
            }
            _ => return Some(None),
        };
        // A function's load time matters only if an earlier function had the same addresses.
        let end = start.checked_add(len)?;
        let reused = self.used.range(..end).next_back().is_some_and(|(_, &until)| until > start);
        self.used.insert(start, end);
        let time = if reused { time.wrapping_add(self.skew).max(marker.time) } else { marker.time };
        Some(Some(Map { time, pid: marker.pid, start, len, file_offset: 0, image: image.0 }))
    }
}
