//! Fuzzes the reading of perf.data and its reports. One target takes a whole file. The other takes
//! records and feature sections, and computes their lengths itself.
//!
//! For the second target, each part has a type, flags and a body. Type 0 is a feature section,
//! whose number is in the flags. The trace of an AUXTRACE record is the rest of its part.

use std::collections::BTreeMap;

use coretrail_encoder::Formatter;

use crate::{
    Target, analysis,
    parts::{self, longs, take, words},
    program::{self, BASE, PID},
};

pub const FILE: Target = Target { name: "perf-file", run: |input| run(input.into()), seeds: files };
pub const RECORDS: Target = Target {
    name: "perf-records",
    run: |input| run(file(input)),
    seeds: || vec![samples(), simpleperf(), trace()],
};

const HEADER_ATTR: u16 = 64;
pub const AUXTRACE: u16 = 71;
pub const COMPRESSED: u16 = 81;
const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");

/// Analyzes a file. A perf.data file holds no code, so the first image is given some for the trace
/// to be decoded against.
fn run(file: Vec<u8>) -> bool {
    analysis::of(analysis::read(file).map(|mut input| {
        let first = input.images.iter().find(|(_, image)| !image.is_kernel()).map(|(id, _)| id);
        if let Some(image) = first.filter(|_| input.trace.is_some()) {
            input.images.embed(image, program::code().into());
        }
        input
    }))
}

/// Returns the records and the feature sections that the input describes.
fn sections(input: &[u8]) -> (Vec<u8>, BTreeMap<u8, &[u8]>) {
    let mut records = Vec::new();
    let mut features = BTreeMap::new();
    for mut part in parts::split(input) {
        let [kind, misc] = [(); 2].map(|()| u16::from_le_bytes(take(&mut part)));
        let (body, trace) = match kind {
            0 => {
                features.insert(misc as u8, part);
                continue;
            }
            AUXTRACE => {
                let fields: [u8; 32] = take(&mut part);
                ([&longs(&[part.len() as u64])[..], &fields].concat(), part)
            }
            _ => (part.into(), &[][..]),
        };
        records.extend(words(&[kind.into(), (body.len() as u32 + 8) << 16 | u32::from(misc)]));
        records.extend([&body, trace].concat());
    }
    (records, features)
}

/// Builds a perf.data file. Its events are given as records, which the file form allows too.
pub fn file(input: &[u8]) -> Vec<u8> {
    let (records, features) = sections(input);
    let mut header = [MAGIC, 104, 144, 104, 0, 104, records.len() as u64, 0, 0, 0, 0, 0, 0];
    let mut table = Vec::new();
    let mut at = 104 + records.len() + 16 * features.len();
    for (&feature, section) in &features {
        header[9 + usize::from(feature / 64)] |= 1 << (feature % 64);
        table.extend([at as u64, section.len() as u64]);
        at += section.len();
    }
    [longs(&header), records, longs(&table), Vec::from_iter(features.into_values()).concat()]
        .concat()
}

pub fn part(kind: u16, misc: u16, fields: &[&[u8]]) -> Vec<u8> {
    [words(&[u32::from(misc) << 16 | u32::from(kind)]), fields.concat()].concat()
}

pub const THREAD: u64 = (PID as u64) << 32 | PID as u64;

/// Builds the record of an event whose other records have no `sample_id` fields.
pub fn attr(pmu: u64, sample_type: u64) -> Vec<u8> {
    let mut attr = longs(&[128 << 32 | pmu, 0, 1000, sample_type]);
    attr.resize(128, 0);
    part(HEADER_ATTR, 0, &[&attr, &longs(&[1])])
}

pub fn map(path: &str) -> Vec<u8> {
    part(1, 2, &[&longs(&[THREAD, BASE, 0x1000, 0]), path.as_bytes(), &[0]])
}

pub fn samples() -> Vec<u8> {
    const IP_TID_TIME_CALLCHAIN: u64 = 0b10_0111;
    let user = -512_i64 as u64;
    parts::join([
        attr(0, IP_TID_TIME_CALLCHAIN),
        part(3, 1 << 13, &[&longs(&[THREAD]), b"work\0"]),
        map("/nonexistent/work"),
        part(9, 2, &[&longs(&[BASE + 16, THREAD, 9, 3, user, BASE + 16, BASE + 4])]),
        part(2, 0, &[&longs(&[1, 5])]),
        part(0, 6, &[&words(&[8]), b"aarch64\0"]),
        part(0, 7, &[&words(&[4, 4])]),
    ])
}

fn simpleperf() -> Vec<u8> {
    let file = b"\x0a\x11/nonexistent/work\x10\x02\x22\x07\x08\x10\x10\x08\x1a\x01f";
    parts::join([
        samples(),
        part(0x8001, 0, &[&words(&[17]), b"ffff0000 T _text\n"]),
        part(0, 129, &[b"event_type_info\0cycles,0,0\0timestamp\x001\0"]),
        part(0, 132, &[&words(&[file.len() as u32]), file]),
    ])
}

pub fn trace() -> Vec<u8> {
    let unit = program::units()[0];
    let trace = program::framed(unit, Formatter::new());
    let id = program::TRACE_ID.into();
    let registers = [unit.trcconfigr, id, unit.trcidr0, unit.trcidr1, unit.trcidr2, 0, 0, 1];
    let info = longs(&[3, 1, 8 << 32 | 1, 0, 0x4040_4040_4040_4040, 0, 8]);
    parts::join([
        attr(8, 0b111),
        part(3, 1 << 13, &[&longs(&[THREAD]), b"work\0"]),
        map("/nonexistent/work"),
        part(70, 0, &[&info, &longs(&registers.map(u64::from))]),
        part(79, 0, &[&longs(&[1, 2, 3])]),
        part(11, 0, &[&longs(&[0, trace.len() as u64, 0])]),
        part(AUXTRACE, 0, &[&longs(&[0, 0]), &words(&[0, PID, u32::MAX, 0]), &trace]),
    ])
}

fn files() -> Vec<Vec<u8>> {
    let records = sections(&samples()).0;
    // This is one zstd frame with one raw block and no end, like those that perf writes.
    let block = &words(&[(records.len() as u32) << 3])[..3];
    let packed = part(COMPRESSED, 0, &[b"\x28\xb5\x2f\xfd\0\x20", block, &records]);
    let pipe = |records: &[u8]| [&longs(&[MAGIC, 16]), records].concat();
    vec![file(&simpleperf()), file(&trace()), pipe(&records), pipe(&sections(&packed).0)]
}
