//! Divides a chunk's bytes among its sources.

use coretrail_decode::{Deframed, Deframer, FrameStatistics, Streams};
use coretrail_input::model::{Chunk, ChunkLayout, SourceId};

/// How much is split at a time. The decoder hands over its memo's counts after each piece, which
/// costs more on smaller slabs than their staying in cache saves.
const SLAB: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Piece<'a> {
    Data(SourceId, &'a [u8]),
    /// The source lost bytes here.
    Loss(SourceId),
    /// This many bytes carry a trace ID that belongs to no source.
    Stray(u8, usize),
}

/// Reads through one chunk.
pub struct Splitter<'a> {
    layout: &'a ChunkLayout,
    parts: std::slice::Iter<'a, coretrail_code::bytes::Bytes>,
    rest: &'a [u8],
    deframer: Option<Deframer>,
    streams: Option<Streams>,
}

impl<'a> Splitter<'a> {
    pub fn new(chunk: &'a Chunk) -> Self {
        let deframer = match chunk.layout {
            ChunkLayout::Raw(_) => None,
            ChunkLayout::Framed { framing, .. } => Some(Deframer::new(framing)),
        };
        Self {
            layout: &chunk.layout,
            parts: chunk.parts.iter(),
            rest: &[],
            deframer,
            streams: None,
        }
    }

    fn take(&mut self, most: usize) -> &'a [u8] {
        while self.rest.is_empty()
            && let Some(part) = self.parts.next()
        {
            self.rest = part;
        }
        let (taken, rest) = self.rest.split_at(most.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Splits the next slab, source by source. Returns its size, which is 0 at the end.
    pub fn next_slab(&mut self, each: impl FnMut(Piece<'_>)) -> usize {
        self.next_slab_of(SLAB, each)
    }

    /// Like [`Self::next_slab`], for at most `most` bytes.
    pub(super) fn next_slab_of(&mut self, most: usize, mut each: impl FnMut(Piece<'_>)) -> usize {
        if self.deframer.is_none() {
            return self.next_in_order(most.min(SLAB), each);
        }
        let bytes = self.take(most.min(SLAB));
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

    /// Splits at most `most` bytes in the order in which the sink took them, which is slower.
    pub fn next_in_order(&mut self, most: usize, mut each: impl FnMut(Piece<'_>)) -> usize {
        let (bytes, layout) = (self.take(most), self.layout);
        match &mut self.deframer {
            None if bytes.is_empty() => {}
            None => layout.sources().for_each(|source| each(Piece::Data(source, bytes))),
            Some(deframer) => {
                // Frames give a few bytes at a time, and the decoder is fastest on long runs.
                let (mut of, mut run) = (0, Vec::with_capacity(bytes.len()));
                let mut flush = |of: u8, run: &mut Vec<u8>, loss: bool| {
                    if !run.is_empty() {
                        let stray = Piece::Stray(of, run.len());
                        each(layout.source(of).map_or(stray, |source| Piece::Data(source, run)));
                        run.clear();
                    }
                    layout
                        .sources()
                        .take_while(|_| loss)
                        .for_each(|source| each(Piece::Loss(source)));
                };
                deframer.push(bytes, |found| match found {
                    Deframed::Data { id, bytes, .. } => {
                        if id != of {
                            flush(std::mem::replace(&mut of, id), &mut run, false);
                        }
                        run.extend_from_slice(bytes);
                    }
                    _ => flush(of, &mut run, true),
                });
                flush(of, &mut run, false);
            }
        }
        bytes.len()
    }

    /// What the deframer saw, if the chunk has frames.
    pub fn finish(&mut self) -> Option<FrameStatistics> {
        let mut deframer = self.deframer.take()?;
        deframer.finish();
        Some(deframer.statistics())
    }
}
