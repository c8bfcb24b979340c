use serde::{Deserialize, Serialize};

use super::*;
use crate::text::hex;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note(u32);

impl Record for Note {
    const KIND: u16 = 0x7000;
    const COMPRESS: bool = true;
}

/// Five frames, and the offset at which each ends.
fn capture() -> (Vec<u8>, Vec<usize>) {
    let mut bytes = Vec::new();
    let mut framer = Framer::start([0xab; 16], &mut bytes);
    let push = |n: u32| {
        framer.push(&Note(n), &vec![n as u8; 30 * n as usize], &mut bytes);
        bytes.len()
    };
    let ends = (0..5).map(push).collect();
    (bytes, ends)
}

/// The notes that were read, and how many other items there were.
fn read(bytes: &[u8]) -> (Vec<u32>, usize) {
    let (mut notes, mut faults) = (Vec::new(), 0);
    for item in CaptureReader::new(bytes).unwrap() {
        match item {
            CaptureItem::Frame(frame) => {
                let Note(n) = frame.record().unwrap();
                assert_eq!(*frame.data().unwrap(), vec![n as u8; 30 * n as usize]);
                notes.push(n);
            }
            _ => faults += 1,
        }
    }
    (notes, faults)
}

#[test]
fn the_bytes_are_those_of_the_specification() {
    let mut bytes = Vec::new();
    Framer::start([0xab; 16], &mut bytes).push(&crate::records::End { time: 300 }, &[], &mut bytes);
    let specification = include_str!("../../../../docs/capture-format.md");
    let example = specification.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    let listed: String =
        example.lines().flat_map(|line| line.split("  ").next().unwrap().split(' ')).collect();
    assert_eq!(hex(&bytes), listed);
}

#[test]
fn every_cut_keeps_the_frames_before_it() {
    let (bytes, ends) = capture();
    for cut in 8..=bytes.len() {
        let whole = ends.iter().filter(|&&end| end <= cut).count() as u32;
        let at_boundary = cut == Preamble::LEN || ends.contains(&cut);
        assert_eq!(read(&bytes[..cut]), ((0..whole).collect(), usize::from(!at_boundary)), "{cut}");
    }
}

#[test]
fn a_flipped_byte_loses_only_its_frame_and_is_reported() {
    let (bytes, ends) = capture();
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x40;
        let hit = ends.iter().position(|&end| at < end).filter(|_| at >= Preamble::LEN);
        let kept = (0..5).filter(|&n| Some(n as usize) != hit).collect();
        assert_eq!(read(&damaged), (kept, 1), "{at}");
    }
}

#[test]
fn a_frame_cut_out_whole_is_noticed() {
    let (mut bytes, ends) = capture();
    bytes.drain(ends[1]..ends[2]);
    assert_eq!(read(&bytes), (vec![0, 1, 3, 4], 1));
}

#[test]
fn fields_appended_by_a_later_version_are_ignored() {
    #[derive(Serialize, Deserialize)]
    struct Later(u32, String);
    impl Record for Later {
        const KIND: u16 = Note::KIND;
        const VERSION: u8 = 2;
    }
    let mut bytes = Vec::new();
    Framer::start([0; 16], &mut bytes).push(&Later(1, "new".into()), &[1; 30], &mut bytes);
    assert_eq!(read(&bytes), (vec![1], 0));
}

#[test]
fn a_newer_major_version_is_refused() {
    let bytes = Preamble { major: 2, minor: 0, id: [0; 16] }.to_bytes();
    assert_eq!(CaptureReader::new(&bytes).err(), Some(FormatError::NewerFormat(2)));
}
