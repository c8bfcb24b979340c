//! Captures, through to their reports.
//!
//! An input that is no capture gives the frames of one, which get sound checksums. Each is two parts:
//! the kind, the version, the flags and the record; and the data.

use coretrail_analysis::profile::Profile;
use coretrail_code::images::Images;
use coretrail_format::{
    capture::{CaptureItem, CaptureReader, Frame, Preamble, is_capture},
    records::ImageData,
};
use coretrail_input::{capture::Loader, model::Filter};

use crate::{
    Target, analysis,
    parts::{self, take, words},
};

pub const TARGET: Target = Target { name: "capture", run, seeds };

macro_rules! golden {
    ($($name:literal),*) => {
        [$(include_bytes!(concat!("../../../../shared/format/tests/golden/1.0-", $name, ".trail"))),*]
    };
}
pub const GOLDEN: [&[u8]; 3] = golden!("trace", "samples", "records");

/// The flag of a compressed frame.
pub const LZ4: u8 = 2;

fn run(input: &[u8]) -> bool {
    if is_capture(input) {
        return analysis::of(analysis::read(input.into()));
    }
    let capture = file(input);
    if input.len().is_multiple_of(4) {
        watch_live(&capture);
    }
    analysis::of(analysis::read(capture))
}

/// As `top` does.
fn watch_live(capture: &[u8]) {
    let mut loader = Loader::new(Images::default());
    for (index, frame) in sound_frames(capture).take(64).enumerate() {
        analysis::explained(loader.feed(&frame));
        if index % 8 == 7 {
            Profile::of_samples(loader.refresh(), &Filter::default(), &|_| {});
            loader.forget(u64::MAX);
        }
    }
}

pub fn file(input: &[u8]) -> Vec<u8> {
    [&Preamble::new([0; 16]).to_bytes()[..], &frames(input)].concat()
}

/// Written from `docs/capture-format.md`, since the real writer makes only sound records.
pub fn frames(input: &[u8]) -> Vec<u8> {
    let (mut parts, mut out) = (parts::split(input), Vec::new());
    for sequence in 0.. {
        let Some(mut record) = parts.next() else { break };
        let kind: [u8; 4] = take(&mut record);
        let payload = [record, parts.next().unwrap_or_default()].concat();
        let sizes =
            [sequence, payload.len() as u32, record.len() as u32, crc32fast::hash(&payload)];
        let header = [&b"\xc7FRM"[..], &kind, &words(&sizes)].concat();
        out.extend([&header[..], &crc32fast::hash(&header).to_le_bytes(), &payload].concat());
    }
    out
}

fn sound_frames(capture: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    CaptureReader::new(capture).unwrap().filter_map(|item| match item {
        CaptureItem::Frame(frame) => Some(frame),
        _ => None,
    })
}

/// The inverse of [`frames`]. Only images stay compressed, since they are large.
pub fn parts_of(capture: &[u8]) -> Vec<u8> {
    parts::join(sound_frames(capture).flat_map(|frame| {
        let (header, payload, stored) = (frame.header, frame.payload(), frame.stored_data());
        let (flags, data) = match frame.is::<ImageData>() && header.is_compressed() {
            true => (LZ4, stored.into()),
            false => (0, frame.data().unwrap().into_owned()),
        };
        let record = &payload[..payload.len() - stored.len()];
        [[&header.kind.to_le_bytes()[..], &[header.version, flags], record].concat(), data]
    }))
}

fn seeds() -> Vec<Vec<u8>> {
    vec![parts_of(GOLDEN[0]), parts_of(GOLDEN[1]), GOLDEN[1].into(), {
        // The rare records, which have no profile of their own.
        parts::join([parts_of(GOLDEN[1]), parts_of(GOLDEN[2])])
    }]
}
