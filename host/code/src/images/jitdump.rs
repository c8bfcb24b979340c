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

/// Adds a mapping for each function in each jitdump file that `maps` refers to.
pub(super) fn open_mapped(images: &mut Images, maps: &mut Vec<Map>) {
    let mut seen = FxHashSet::default();
    let is_dump = |map: &&Map| {
        let name = images.list.get(map.image as usize).map_or("", |image| image.name());
        name.starts_with("jit-") && name.ends_with(".dump") && seen.insert((map.pid, map.image))
    };
    let markers: Vec<Map> = maps.iter().filter(is_dump).cloned().collect();
    for marker in markers {
        let image = images.get(ImageId(marker.image));
        let on_host = || Bytes::map(image.path.as_ref()).ok().filter(|_| cfg!(unix));
        let Some(dump) = image.container().or_else(on_host) else { continue };
        let functions = functions(images, &marker, &dump).unwrap_or_default();
        if functions.is_empty() {
            continue;
        }
        // Each later `mprotect` call of the compiler is reported as a new anonymous mapping. Those
        // are moved back in time, so that they do not hide the functions.
        for map in maps.iter_mut().filter(|map| map.pid == marker.pid) {
            if images.list.get(map.image as usize).is_some_and(|image| image.is_anonymous()) {
                map.time = map.time.min(marker.time);
            }
        }
        maps.extend(functions);
    }
}

fn functions(images: &mut Images, marker: &Map, dump: &Bytes) -> Option<Vec<Map>> {
    let orders = [Endian::Little, Endian::Big];
    let endian =
        orders.into_iter().find(|&endian| FieldReader::new(dump, endian).u32() == Some(MAGIC))?;
    let mut header = FieldReader::new(dump.get(8..)?, endian);
    let header_len = header.u32()?;
    let _machine = header.u32()?;
    let _padding = header.u32()?;
    let _pid = header.u32()?;
    let created = header.u64()?;
    // Compilers use the monotonic clock, but the recording may use another. The file was mapped at
    // the moment it was created, which gives the difference between the two clocks.
    let skew = match marker.time.abs_diff(created) {
        apart if marker.time == 0 || apart < 10_000_000 => 0,
        _ => marker.time.wrapping_sub(created),
    };
    let path = images.get(ImageId(marker.image)).path.clone();
    let mut records = FieldReader::new(dump.get(header_len as usize..)?, endian);
    let mut maps = Vec::new();
    let mut by_index = FxHashMap::default();
    let mut used = BTreeMap::new();
    let mut next = || {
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
                let name = record.c_string()?;
                let image = images.add_memory(path.clone(), dump.share(record.bytes(len)?));
                images.add_symbols(image, [Symbol::new(FileOffset(0), FileOffset(len), name)]);
                by_index.insert(index, image);
                (start, len, image)
            }
            CODE_MOVE => {
                record.skip(24)?;
                (record.u64()?, record.u64()?, *by_index.get(&record.u64()?)?)
            }
            _ => return Some(()),
        };
        // A function's load time matters only if an earlier function had the same addresses.
        let end = start.checked_add(len)?;
        let reused = used.range(..end).next_back().is_some_and(|(_, &until)| until > start);
        used.insert(start, end);
        let time = if reused { time.wrapping_add(skew).max(marker.time) } else { marker.time };
        maps.push(Map { time, pid: marker.pid, start, len, file_offset: 0, image: image.0 });
        Some(())
    };
    while next().is_some() {}
    Some(maps)
}
