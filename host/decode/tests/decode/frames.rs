//! Formatter frames.

use coretrail_decode::{Deframed, Deframer, FrameStatistics, Framing, Streams, frame_alignment};
use coretrail_encoder::{Formatter, Random};

use crate::support::hex;
use crate::workload::{Workload, mutate};

/// Each source's bytes, and the positions of its losses.
type Sources = Vec<(u8, Vec<u8>, Vec<usize>)>;

fn split(framing: Framing, bytes: &[u8], size: usize) -> (Sources, FrameStatistics) {
    let (mut deframer, mut streams) = (Deframer::new(framing), Streams::new());
    bytes.chunks(size).for_each(|piece| deframer.split(piece, &mut streams));
    deframer.finish();
    let sources = streams.iter().map(|(id, s)| (id, s.bytes().to_vec(), s.losses().to_vec()));
    (sources.collect(), deframer.statistics())
}

/// ID 0x10, then fourteen bytes of 0x22.
const FRAME: &str = "21 22 2222 2222 2222 2222 2222 2222 22 00";

#[test]
fn flags_give_low_bits_and_delay_ids() {
    let frame = hex("aa bb  # before any ID
                     21 01  # ID 0x10 at once
                     02 04  # the flag makes this 03
                     23 05  # ID 0x11, after the next byte
                     06 07
                     01 ee  # padding
                     ee ee ee 0c");
    let (sources, statistics) = split(Framing::Memory, &frame, 16);
    assert_eq!(sources, [(0x10, hex("01 03 04 05"), vec![]), (0x11, hex("06 07"), vec![])]);
    assert_eq!((statistics.frames, statistics.unknown_id_bytes), (1, 2));
}

#[test]
fn a_barrier_is_a_loss_and_forgets_the_id() {
    let bytes = hex(&format!("{FRAME} {} {} {FRAME}", "ffffff7f".repeat(4), "00".repeat(16)));
    let (sources, statistics) = split(Framing::Memory, &bytes, 5);
    assert_eq!(sources, [(0x10, vec![0x22; 28], vec![14])]);
    assert_eq!((statistics.barriers, statistics.unknown_id_bytes), (1, 15));
}

#[test]
fn a_port_aligns_on_sync_words_and_skips_half_syncs() {
    let padded = FRAME.replacen("2222", "ff7f 2222", 1);
    let bytes = hex(&format!("123456 ffffff7f {padded} ffffff7f 2122 22 ffffff7f {FRAME}"));
    let (sources, statistics) = split(Framing::Port, &bytes, 3);
    assert_eq!(sources, [(0x10, vec![0x22; 28], vec![14])]);
    assert_eq!((statistics.unaligned_bytes, statistics.damaged_frames), (3, 1));
}

#[test]
fn dstream_blocks_end_in_bytes_of_the_probe() {
    let port = hex(&format!("ffffff7f {}", FRAME.repeat(70)));
    let blocks: Vec<_> = port.chunks(504).collect();
    let (sources, _) = split(Framing::Dstream, &blocks.join(&[0x55; 8][..]), 100);
    assert_eq!(sources, [(0x10, vec![0x22; 70 * 14], vec![])]);
}

fn two_sources(seed: u64) -> Vec<u8> {
    let traces = [seed, seed + 1000].map(|seed| Workload::new(seed, 6000).trace);
    let mut formatter = Formatter::new();
    for (first, second) in traces[0].chunks(90).zip(traces[1].chunks(90)) {
        formatter.push(0x10, first);
        formatter.push(0x12, second);
    }
    formatter.flush();
    formatter.output().to_vec()
}

#[test]
fn a_dump_that_starts_anywhere_finds_its_frames() {
    for seed in 0..16 {
        let cut = 32 + seed as usize;
        assert_eq!(frame_alignment(&two_sources(seed)[cut..]), Some(cut.wrapping_neg() % 16));
    }
    assert_eq!(frame_alignment(&Workload::new(1, 6000).trace), None);
    assert_eq!(frame_alignment(&[0; 4096]), None);
    assert_eq!(frame_alignment(&[]), None);
}

/// Each byte with its trace ID, and `None` for each loss.
fn in_order(
    framing: Framing,
    bytes: &[u8],
    joined: bool,
) -> (Vec<Option<(u8, u8)>>, FrameStatistics) {
    let mut deframer = Deframer::new(framing);
    let mut all = Vec::new();
    let mut add = |found: Deframed<'_>| match found {
        Deframed::Data { id, bytes, .. } => all.extend(bytes.iter().map(|&byte| Some((id, byte)))),
        _ => all.push(None),
    };
    for piece in bytes.chunks(333) {
        if joined { deframer.push_joined(piece, &mut add) } else { deframer.push(piece, &mut add) }
    }
    (all, deframer.statistics())
}

#[test]
fn damaged_frames_give_the_same_bytes_by_every_route() {
    for seed in 0..60 {
        let random = &mut Random::new(seed);
        let mut bytes = [hex("ffffff7f").repeat(4), two_sources(seed)].concat();
        mutate(random, &mut bytes);
        frame_alignment(&bytes[..100]);
        for framing in [Framing::Memory, Framing::Port, Framing::Dstream] {
            let whole = split(framing, &bytes, bytes.len());
            assert_eq!(whole, split(framing, &bytes, 1 + random.below(40) as usize));

            let mut pushed = vec![Vec::new(); 128];
            Deframer::new(framing).push(&bytes, |found| {
                if let Deframed::Data { id, bytes, .. } = found {
                    pushed[usize::from(id)].extend_from_slice(bytes);
                }
            });
            assert_eq!(in_order(framing, &bytes, false), in_order(framing, &bytes, true));
            for (id, bytes, _) in whole.0 {
                assert_eq!(bytes, pushed[usize::from(id)]);
            }
        }
    }
}
