//! Lets gimli read a mapped section in place.

use std::ops::Deref;

use gimli::{EndianReader, RunTimeEndian};
use object::Object;

use crate::bytes::Bytes;

pub(super) type DwarfReader = EndianReader<RunTimeEndian, DwarfSection>;

pub(super) fn endian(file: &object::File<'_>) -> RunTimeEndian {
    if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big }
}

pub(super) fn reader(endian: RunTimeEndian, section: Bytes) -> DwarfReader {
    EndianReader::new(DwarfSection(section), endian)
}

#[derive(Clone, Debug)]
pub(super) struct DwarfSection(Bytes);

impl Deref for DwarfSection {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

#[allow(unsafe_code)]
// SAFETY: the bytes are an immutable mapping or buffer behind an `Arc`, so moving the handle does
// not move them.
unsafe impl gimli::StableDeref for DwarfSection {}

#[allow(unsafe_code)]
// SAFETY: a clone shares the same `Arc`, and so points to the same bytes.
unsafe impl gimli::CloneStableDeref for DwarfSection {}
