//! Divides a chunk's bytes among its sources.

use coretrail_decode::{Deframed, Deframer, FrameStatistics, Streams};
use coretrail_input::model::{Chunk, ChunkLayout, SourceId};

/// How many bytes [`Splitter::next_slab`] splits at a time. They stay in the cache for the decoder.
const SLAB: usize = 256 << 10;

/// Something that a chunk holds.
#[derive(Clone, Copy, Debug)]
pub enum Piece<'a> {
    /// The next bytes of a source.
    Data(SourceId, &'a [u8]),
    /// The source lost bytes here.
    Loss(SourceId),
    /// This many bytes carry a trace ID that belongs to no source.
    Stray(u8, usize),
}

/// Reads through one chunk.
#[derive(Clone)]
pub struct Splitter<'a> {
    layout: &'a ChunkLayout,
    parts: std::slice::Iter<'a, coretrail_code::bytes::Bytes>,
    rest: &'a [u8],
    remaining: u64,
    deframer: Option<Deframer>,
    /// This is only room to work in. It carries nothing from one slab to the next.
    streams: Option<Streams>,
}

impl<'a> Splitter<'a> {
    /// Starts at the first byte of a chunk.
    pub fn new(chunk: &'a Chunk) -> Self {
        let deframer = match chunk.layout {
            ChunkLayout::Raw(_) => None,
            ChunkLayout::Framed { framing, .. } => Some(Deframer::new(framing)),
        };
        Self {
            layout: &chunk.layout,
            parts: chunk.parts.iter(),
            rest: &[],
            remaining: chunk.bytes(),
            deframer,
            streams: None,
        }
    }

    /// Returns the number of bytes that have not been split yet.
    pub(super) fn remaining(&self) -> u64 {
        self.remaining
    }

    /// Returns a small copy that goes on from the same position.
    pub(super) fn bookmark(&self) -> Self {
        Self { parts: self.parts.clone(), deframer: self.deframer.clone(), streams: None, ..*self }
    }

    fn take(&mut self, most: usize) -> &'a [u8] {
        while self.rest.is_empty()
            && let Some(part) = self.parts.next()
        {
            self.rest = part;
        }
        let (taken, rest) = self.rest.split_at(most.min(self.rest.len()));
        self.rest = rest;
        self.remaining -= taken.len() as u64;
        taken
    }

    /// Splits the next slab, source by source. Returns its size, which is 0 at the end.
    pub fn next_slab(&mut self, each: impl FnMut(Piece<'_>)) -> usize {
        self.next_slab_of(SLAB, each)
    }

    /// Does the same as [`Self::next_slab`], for at most `most` bytes.
    pub(super) fn next_slab_of(&mut self, most: usize, mut each: impl FnMut(Piece<'_>)) -> usize {
        if self.deframer.is_none() {
            return self.next_in_order(most, each);
        }
        let bytes = self.take(most);
        let streams = self.streams.get_or_insert_default();
        streams.clear();
        self.deframer.iter_mut().for_each(|deframer| deframer.split(bytes, streams));
        for (id, stream) in streams.iter() {
            let Some(source) = self.layout.source(id) else {
                each(Piece::Stray(id, stream.bytes().len()));
                continue;
            };
            let mut done = 0;
            for &loss in stream.losses() {
                each(Piece::Data(source, &stream.bytes()[done..loss]));
                each(Piece::Loss(source));
                done = loss;
            }
            each(Piece::Data(source, &stream.bytes()[done..]));
        }
        bytes.len()
    }

    /// Splits at most `most` bytes in the order in which the sink took them, and returns how many
    /// it split.
    pub fn next_in_order(&mut self, most: usize, mut each: impl FnMut(Piece<'_>)) -> usize {
        let bytes = self.take(most);
        let layout = self.layout;
        match &mut self.deframer {
            None if bytes.is_empty() => {}
            None => layout.sources().for_each(|source| each(Piece::Data(source, bytes))),
            Some(deframer) => deframer.push_joined(bytes, |found| match found {
                Deframed::Data { id, bytes, .. } => each(match layout.source(id) {
                    Some(source) => Piece::Data(source, bytes),
                    None => Piece::Stray(id, bytes.len()),
                }),
                _ => layout.sources().for_each(|source| each(Piece::Loss(source))),
            }),
        }
        bytes.len()
    }

    /// Ends the chunk, and returns what the deframer saw if the chunk has frames.
    pub fn finish(&mut self) -> Option<FrameStatistics> {
        let mut deframer = self.deframer.take()?;
        deframer.finish();
        Some(deframer.statistics())
    }
}
