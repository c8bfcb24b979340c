//! Fuzzes the reading of captures and their reports.
//!
//! If the input is not a capture, it describes the frames of one, and they are given correct
//! checksums. Each frame takes two parts. The first has the kind, the version, the flags and the
//! record, and the second has the data.

use coretrail_analysis::profile::Profile;
use coretrail_code::images::Images;
use coretrail_format::{
    capture::{CaptureItem, CaptureReader, Frame, Preamble, is_capture},
    records::ImageData,
};
use coretrail_input::capture::Loader;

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

/// Feeds the capture frame by frame, as `top` does.
fn watch_live(capture: &[u8]) {
    let mut loader = Loader::new(Images::default());
    for (index, frame) in sound_frames(capture).take(64).enumerate() {
        analysis::explained(loader.feed(&frame));
        if index % 8 == 7 {
            Profile::of_samples(loader.refresh(), &|_| {});
            loader.forget(u64::MAX);
        }
    }
}

pub fn file(input: &[u8]) -> Vec<u8> {
    [&Preamble::new([0; 16]).to_bytes()[..], &frames(input)].concat()
}

/// Encodes frames as `docs/capture-format.md` describes. The real writer is not used, because it
/// writes only valid records.
pub fn frames(input: &[u8]) -> Vec<u8> {
    let mut parts = parts::split(input);
    let mut out = Vec::new();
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

/// Converts a capture to the input that [`frames`] takes. Only images stay compressed, because they
/// are large.
pub fn parts_of(capture: &[u8]) -> Vec<u8> {
    parts::join(sound_frames(capture).flat_map(|frame| {
        let header = frame.header;
        let payload = frame.payload();
        let stored = frame.stored_data();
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
        // The rare kinds of record give no profile on their own, so they are joined to samples.
        parts::join([parts_of(GOLDEN[1]), parts_of(GOLDEN[2])])
    }]
}
