//! Finds libraries inside an APK or another zip archive.

use std::ops::Range;

use crate::bytes::Bytes;

/// Splits a path into an archive and a member of it. Android writes such a path as
/// `base.apk!/lib/libgame.so`, and the agent writes it as `base.apk!0x4000`.
pub fn split(path: &str) -> Option<(&str, &str)> {
    path.split_once('!').filter(|(_, member)| member.starts_with('/') || member.starts_with("0x"))
}

/// Returns the member that `name`, the second part of a [`split`] path, refers to.
pub(super) fn member(zip: &Bytes, name: &str) -> Option<Bytes> {
    let is_it = |(member, range): &(String, Range<usize>)| {
        name.strip_prefix('/') == Some(member) || name == format!("{:#x}", range.start)
    };
    let (_, range) = stored_members(zip)?.into_iter().find(is_it)?;
    zip.slice(range)
}

/// Lists the members that are stored without compression, since only those can be mapped.
pub(super) fn stored_members(zip: &[u8]) -> Option<Vec<(String, Range<usize>)>> {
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
        let name_len = field(entry + 28, 2)?;
        let header = field(entry + 42, 4)?;
        if field(entry + 10, 2)? == 0 && starts(header, b"PK\x03\x04") {
            let name = String::from_utf8_lossy(zip.get(entry + 46..)?.get(..name_len)?);
            let start = header + 30 + field(header + 26, 2)? + field(header + 28, 2)?;
            members.push((name.into(), start..start.checked_add(field(entry + 24, 4)?)?));
        }
        entry += 46 + name_len + field(entry + 30, 2)? + field(entry + 32, 2)?;
    }
    Some(members)
}
