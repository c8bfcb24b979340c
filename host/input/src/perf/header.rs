//! The header of a perf.data file: where its attributes, records and feature sections lie.

use coretrail_code::bytes::{
    Bytes,
    fields::{Endian, FieldReader},
};

use super::events::Events;

const PIPE_HEADER: u64 = 16;
const HEADER_WITH_FEATURES: u64 = 104;

pub(crate) fn is_perf_data(bytes: &[u8]) -> bool {
    [b"PERFILE2", b"2ELIFREP", b"PERFFILE", b"ELIFFREP"]
        .iter()
        .any(|magic| bytes.starts_with(*magic))
}

pub(super) struct FileHeader {
    pub endian: Endian,
    pub records: Bytes,
    pub records_at: usize,
    /// The feature sections that follow the records, each with its number. In the pipe form they
    /// are records instead.
    pub features: Vec<(u64, Bytes)>,
    /// Whether the recorder ended before it wrote the size of the records into the header.
    pub unfinished: bool,
    /// Whether the header points past the end of the file.
    pub cut: bool,
}

impl FileHeader {
    /// Reads the header. Returns `None` if the file ends or is malformed before its first record.
    pub fn read(file: &Bytes, events: &mut Events) -> Option<Self> {
        // The magic number of the first version does not show the byte order. The header's size
        // does, because it is a small number.
        let is_short = |&endian: &Endian| {
            FieldReader::new(file.get(8..).unwrap_or_default(), endian).u64() < Some(1 << 16)
        };
        let endian = [Endian::Little, Endian::Big].into_iter().find(is_short)?;
        let mut fields = FieldReader::new(file.get(8..)?, endian);
        let part = |start: u64, len: u64| {
            file.slice(usize::try_from(start).ok()?..usize::try_from(start.checked_add(len)?).ok()?)
        };
        let mut header = Self {
            endian,
            records: file.slice(PIPE_HEADER as usize..file.len())?,
            records_at: PIPE_HEADER as usize,
            features: Vec::new(),
            unfinished: false,
            cut: false,
        };
        let header_len = fields.u64()?;
        if header_len == PIPE_HEADER {
            return Some(header);
        }

        let entry_len = usize::try_from(fields.u64()?).ok().filter(|&len| len >= 64 + 16)?;
        // The lists of IDs do not overlap, so together they cannot be larger than the file.
        let mut room = file.len();
        for entry in part(fields.u64()?, fields.u64()?)?.chunks_exact(entry_len) {
            let (attr, ids) = entry.split_at(entry_len - 16);
            let mut ids = FieldReader::new(ids, endian);
            let ids = part(ids.u64()?, ids.u64()?);
            room = room.checked_sub(ids.as_ref().map_or(0, |ids| ids.len()))?;
            events.add(
                FieldReader::new(attr, endian),
                FieldReader::new(ids.as_deref().unwrap_or_default(), endian),
            )?;
        }

        let start = fields.u64()?;
        let len = fields.u64()?;
        header.records_at = usize::try_from(start).ok()?;
        header.unfinished = len == 0;
        let Some(records) = part(start, len).filter(|_| len > 0) else {
            header.records = file.slice(header.records_at..file.len())?;
            header.cut = len > 0;
            return Some(header);
        };
        header.records = records;

        if header_len >= HEADER_WITH_FEATURES {
            fields.skip(16)?;
            let mut table =
                FieldReader::new(&file[header.records_at + header.records.len()..], endian);
            for feature in feature_bits(fields)? {
                match (|| part(table.u64()?, table.u64()?))() {
                    Some(section) => header.features.push((feature, section)),
                    None => header.cut = true,
                }
            }
        }
        Some(header)
    }
}

/// Lists the features that are present. The bitmap is an array of the recorder's `long` type, whose
/// width the file does not give. perf always sets the bit for the host name, which shows whether
/// the halves of each word are swapped.
fn feature_bits(mut fields: FieldReader<'_>) -> Option<impl Iterator<Item = u64> + use<>> {
    let mut words = [fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?];
    if fields.endian == Endian::Big && words[0] & 1 << super::features::HOSTNAME == 0 {
        words = words.map(|word| word.rotate_left(32));
    }
    Some((0..256).filter(move |&bit| words[bit as usize / 64] >> (bit % 64) & 1 != 0))
}
