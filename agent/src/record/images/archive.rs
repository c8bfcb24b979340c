//! Names the members of an APK or another zip archive.

use crate::kernel::{FieldReader, ReadableFile};

/// The most bytes of a central directory that are read.
const MOST: usize = 16 << 20;

/// Returns the name of the part of a file that begins at `offset`, such as `base.apk!/lib/x.so`. It
/// is named by its offset if the file is not an archive that has a member there.
pub fn name_of_part(
    path: &str,
    file: &(dyn ReadableFile + 'static),
    size: u64,
    offset: u64,
) -> String {
    match member_at(file, size, offset) {
        _ if offset == 0 => path.into(),
        Some(member) => format!("{path}!/{member}"),
        None => format!("{path}!{offset:#x}"),
    }
}

fn member_at(file: &(dyn ReadableFile + 'static), size: u64, offset: u64) -> Option<String> {
    let word = |bytes: &[u8], at: usize| FieldReader(bytes.get(at..).unwrap_or_default()).u32();
    let half = |bytes: &[u8], at: usize| (word(bytes, at.saturating_sub(2)) >> 16) as usize;
    let tail_len = size.min(22 + 0xffff);
    let tail = (offset > 0).then(|| file.bytes(size - tail_len, tail_len as usize))?;
    let end = tail.windows(4).rposition(|bytes| bytes == b"PK\x05\x06")?;
    let directory =
        file.bytes(word(&tail, end + 16).into(), MOST.min(word(&tail, end + 12) as usize));
    // A member's data follows its own header, so the nearest header before `offset` is the one.
    let mut nearest: Option<(u32, &[u8])> = None;
    let mut rest = &directory[..];
    while rest.starts_with(b"PK\x01\x02") {
        let header = word(rest, 42);
        if u64::from(header) < offset && nearest.is_none_or(|(known, _)| header > known) {
            nearest = Some((header, rest.get(46..46 + half(rest, 28))?));
        }
        rest = rest.get(46 + half(rest, 28) + half(rest, 30) + half(rest, 32)..)?;
    }
    let (header, name) = nearest?;
    let own = file.bytes(header.into(), 30);
    let data = u64::from(header) + (30 + half(&own, 26) + half(&own, 28)) as u64;
    (data == offset).then(|| String::from_utf8_lossy(name).into())
}
