//! Libraries inside an APK, or another zip archive.

use std::ops::Range;

use coretrail_decode::ImageId;
use coretrail_format::records::Map;
use rustc_hash::FxHashMap;

use super::Images;
use crate::{bytes::Bytes, elf::Binary};

/// The archive and the member in `base.apk!/lib/libgame.so`, as Android writes it, or in
/// `base.apk!0x4000`, as the agent does.
pub fn split(path: &str) -> Option<(&str, &str)> {
    path.split_once('!').filter(|(_, member)| member.starts_with('/') || member.starts_with("0x"))
}

/// Points each map of an archive at the library that it holds at that offset.
pub(super) fn open_mapped(images: &mut Images, maps: &mut [Map]) {
    let mut archives = FxHashMap::default();
    let mut libraries = FxHashMap::default();
    for map in maps {
        let Some(image) = images.list.get(map.image as usize) else { continue };
        if ![".apk", ".jar", ".zip"].iter().any(|kind| image.path.ends_with(kind)) {
            continue;
        }
        let archive = archives.entry(map.image).or_insert_with(|| {
            image.container().map(|zip| (stored_members(&zip).unwrap_or_default(), zip))
        });
        let (Some((members, zip)), Ok(offset)) = (archive, usize::try_from(map.file_offset)) else {
            continue;
        };
        let Some((name, range)) = members.iter().find(|(_, range)| range.contains(&offset)) else {
            continue;
        };
        let path = format!("{}!/{name}", image.path);
        let library: Option<ImageId> =
            *libraries.entry((map.image, range.start)).or_insert_with(|| {
                let binary = Binary::parse(zip.slice(range.clone())?, name.into())?;
                let id = images.add(path, binary.build_id);
                images.embed(id, binary.bytes);
                Some(id)
            });
        if let Some(library) = library {
            (map.image, map.file_offset) = (library.0, (offset - range.start) as u64);
        }
    }
}

pub(super) fn member(zip: &Bytes, name: &str) -> Option<Bytes> {
    let is_it = |(member, range): &(String, Range<usize>)| {
        name.strip_prefix('/') == Some(member) || name == format!("{:#x}", range.start)
    };
    let (_, range) = stored_members(zip)?.into_iter().find(is_it)?;
    zip.slice(range)
}

/// The members that are not compressed, which are the only ones that can be mapped.
fn stored_members(zip: &[u8]) -> Option<Vec<(String, Range<usize>)>> {
    let field = |at: usize, len: usize| {
        let bytes = zip.get(at..)?.get(..len)?;
        Some(bytes.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    };
    let starts =
        |at: usize, magic: &[u8]| zip.get(at..).is_some_and(|rest| rest.starts_with(magic));
    let end = (zip.len().saturating_sub(22 + 0xffff)..zip.len())
        .rfind(|&at| starts(at, b"PK\x05\x06"))?;
    let mut members = Vec::new();
    let mut entry = field(end + 16, 4)?;
    while starts(entry, b"PK\x01\x02") {
        let (name_len, header) = (field(entry + 28, 2)?, field(entry + 42, 4)?);
        if field(entry + 10, 2)? == 0 && starts(header, b"PK\x03\x04") {
            let name = String::from_utf8_lossy(zip.get(entry + 46..)?.get(..name_len)?);
            let start = header + 30 + field(header + 26, 2)? + field(header + 28, 2)?;
            members.push((name.into(), start..start.checked_add(field(entry + 24, 4)?)?));
        }
        entry += 46 + name_len + field(entry + 30, 2)? + field(entry + 32, 2)?;
    }
    Some(members)
}
