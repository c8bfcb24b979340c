//! Runs a property over seeded cases, and shrinks the first that fails.
//!
//! `CORETRAIL_SEEDS=FIRST..END` chooses other seeds, for a longer search or to repeat one failure.

use std::fmt::Write;
use std::ops::Range;

use coretrail_conformance::{Case, Flow, Source, opencsd};
use coretrail_encoder::Random;

pub const BLOCKS: u32 = 600;

pub type Verdict = Result<(), String>;

fn seeds(count: u64) -> Range<u64> {
    let Ok(text) = std::env::var("CORETRAIL_SEEDS") else { return 0..count };
    let parse = |(first, end): (&str, &str)| Some(first.parse().ok()?..end.parse().ok()?);
    text.split_once("..").and_then(parse).expect("CORETRAIL_SEEDS has the form FIRST..END")
}

/// Checks `property` on `count` cases.
pub fn check(count: u64, rare_sequences: bool, property: impl Fn(&Case) -> Verdict) {
    for seed in seeds(count) {
        let failure = |blocks| property(&Case::new(seed, blocks, rare_sequences)).err();
        if failure(BLOCKS).is_some() {
            let shortest = (0..=BLOCKS).find_map(|blocks| Some((blocks, failure(blocks)?)));
            let (blocks, message) = shortest.expect("a case fails the same way each time");
            panic!("seed {seed}, {blocks} blocks: {message}");
        }
    }
}

/// Checks that `decoded` is exactly what the source's core did.
pub fn is_the_truth(source: &Source, decoded: &Flow) -> Verdict {
    match decoded.without_repeated_contexts().difference(&source.truth) {
        None => Ok(()),
        Some(difference) => Err(describe(source, &difference)),
    }
}

/// `problem`, with the configuration and the last packets.
pub fn describe(source: &Source, problem: &str) -> String {
    let mut text = format!("{problem}\n{:x?}\nlast packets:", source.config);
    let packets = opencsd::packets(&source.unit, &source.trace);
    for packet in &packets[packets.len().saturating_sub(40)..] {
        text.push(' ');
        for byte in &packet.bytes {
            write!(text, "{byte:02x}").expect("strings grow");
        }
    }
    text
}

/// `bytes` in pieces of at most `longest` bytes, some of them empty.
pub fn pieces<'a>(random: &mut Random, mut bytes: &'a [u8], longest: u32) -> Vec<&'a [u8]> {
    let mut pieces = Vec::new();
    while !bytes.is_empty() {
        let (piece, rest) = bytes.split_at(bytes.len().min(random.below(longest + 1) as usize));
        pieces.push(piece);
        bytes = rest;
    }
    pieces
}
