//! The bytes of a counts file: a signature, a version, and one gzip stream. The stream holds the
//! counts in postcard's encoding, and then the content of each image with its length.

use std::io::{self, Read, Write};

use coretrail_code::bytes::Bytes;
use coretrail_format::{Failure, text::Size};
use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};

use super::check::is_consistent;
use crate::model::counts::MergedCounts;

const SIGNATURE: &[u8] = b"\x89COUNTS\r\n\x1a\n";
const VERSION: u8 = 1;
/// A file that unpacks to more than this is refused.
const MAX_UNPACKED: u64 = 4 << 30;

/// Returns whether `bytes` begin like a counts file, even one whose line endings were changed.
pub(crate) fn is_counts(bytes: &[u8]) -> bool {
    bytes.starts_with(&SIGNATURE[..7])
}

/// Writes `counts`. Equal counts give equal bytes, however they were added up.
pub fn write(counts: &MergedCounts, mut out: impl Write) -> io::Result<()> {
    let mut canonical = MergedCounts::default();
    canonical.add(counts);
    let body = postcard::to_allocvec(&canonical).map_err(io::Error::other)?;
    let contents = || canonical.images.values().map(|image| &image.content);
    let size = contents().map(|content| content.len() as u64 + 8).sum::<u64>() + body.len() as u64;
    if size > MAX_UNPACKED {
        let cause =
            format!("the counts and their code take {}, which is above the limit", Size(size));
        return Err(io::Error::other(Failure::new(
            cause,
            "pass --no-embed, or merge fewer programs",
        )));
    }
    out.write_all(&[SIGNATURE, &[VERSION]].concat())?;
    let mut packed = GzEncoder::new(out, Compression::default());
    packed.write_all(&body)?;
    for content in contents() {
        packed.write_all(&(content.len() as u64).to_le_bytes())?;
        packed.write_all(content)?;
    }
    packed.finish().map(drop)
}

/// Reads a counts file. Messages call it `name`.
pub fn read(name: &str, bytes: &[u8]) -> Result<MergedCounts, Failure> {
    let damaged = |why: &str| {
        let cause = format!("{name} is a damaged counts file: {why}");
        Failure::new(cause, "copy it again as binary, or merge its recordings again")
    };
    let packed = match bytes.strip_prefix(SIGNATURE) {
        Some([VERSION, packed @ ..]) => packed,
        Some([version, ..]) if *version > VERSION => {
            let cause = format!("{name} is in the newer counts format {version}");
            return Err(Failure::new(cause, "open it with a newer coretrail"));
        }
        _ => return Err(damaged("its header was cut or changed")),
    };
    let mut unpacked = Vec::new();
    let mut decoder = GzDecoder::new(packed);
    let read = decoder.by_ref().take(MAX_UNPACKED + 1).read_to_end(&mut unpacked);
    match read.map_err(|error| damaged(&error.to_string()))? as u64 {
        size if size > MAX_UNPACKED => Err(damaged("it unpacks to more than 4 GiB")),
        // This happens if several files were joined with `cat`.
        _ if !decoder.get_ref().is_empty() => Err(damaged("more data follows its end")),
        _ => parse(&unpacked.into()).ok_or_else(|| damaged("its contents are not consistent")),
    }
}

fn parse(unpacked: &Bytes) -> Option<MergedCounts> {
    let (mut counts, mut rest) = postcard::take_from_bytes::<MergedCounts>(unpacked).ok()?;
    for image in counts.images.values_mut() {
        let (len, after) = rest.split_first_chunk()?;
        let (content, after) = after.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
        image.content = unpacked.share(content);
        rest = after;
    }
    (rest.is_empty() && is_consistent(&counts)).then_some(counts)
}
