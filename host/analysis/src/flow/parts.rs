//! Decodes the parts of one long chunk side by side, with the result of a serial decode.
//!
//! A part's decoders start cold, a few sync points before the part, and ignore the flow up to it.
//! That nearly always brings them to the state in which the previous part ends, and the two are
//! compared once that is known. If they differ, the part's counts are thrown away and it is decoded
//! again from the true state.

use std::{
    collections::BTreeMap,
    sync::mpsc::{Receiver, Sender, channel},
};

use coretrail_decode::{Edge, FrameStatistics, Graph};
use coretrail_input::model::{Chunk, ChunkId, SourceId};

use super::{
    Piece, Place, Splitter, Visitor, Walker,
    lane::{Checkpoint, Step},
    walker::Lanes,
};

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub part: usize,
    /// How many of a source's bytes come before a part, to settle its decoder.
    pub run_up: usize,
}

impl Sizes {
    /// Linux asks for a sync point every 4 KiB.
    pub const DEFAULT: Self = Self { part: 2 << 20, run_up: 16 << 10 };

    pub fn parts(&self, chunk: &Chunk) -> usize {
        chunk.parts.iter().map(|bytes| bytes.len()).sum::<usize>().div_ceil(self.part).max(1)
    }
}

/// The state of each source that has had anything to say.
type Checkpoints = BTreeMap<SourceId, Checkpoint>;

/// One source's bytes in a part.
#[derive(Default)]
struct Share {
    /// The run-up, and then the part's own bytes.
    bytes: Vec<u8>,
    run_up: usize,
    /// The offset of `bytes` in the source's stream.
    offset: u64,
    /// The positions in `bytes` before which trace was lost.
    losses: Vec<usize>,
}

impl Share {
    /// A share that is small beside its run-up is not worth decoding ahead.
    fn is_worth_a_guess(&self) -> bool {
        self.run_up > 0 && self.bytes.len() >= 2 * self.run_up
    }

    /// Makes `next` the empty share that follows this one.
    fn lead_into(&self, next: &mut Self, run_up: usize) {
        let after_loss = self.losses.last().copied().unwrap_or(0);
        let start = self.bytes.len().saturating_sub(run_up).max(after_loss);
        next.bytes.clear();
        next.bytes.extend_from_slice(&self.bytes[start..]);
        next.losses.clear();
        (next.run_up, next.offset) = (next.bytes.len(), self.offset + start as u64);
    }
}

pub(super) struct Part {
    chunk: ChunkId,
    size: u64,
    /// Bytes under trace IDs that no source has.
    strays: Vec<(u8, usize)>,
    /// `None` for the first part.
    before: Option<Receiver<Checkpoints>>,
    after: After,
}

enum After {
    Part(Sender<Checkpoints>),
    End(Option<FrameStatistics>),
}

impl Part {
    pub fn is_last(&self) -> bool {
        matches!(self.after, After::End(_))
    }
}

/// Cuts a chunk into parts, in order.
pub(super) struct Cutter<'a> {
    chunk: ChunkId,
    splitter: Splitter<'a>,
    sizes: Sizes,
    /// The run-ups of the next part.
    run_ups: BTreeMap<SourceId, Share>,
    before: Option<Receiver<Checkpoints>>,
}

impl<'a> Cutter<'a> {
    pub fn new(id: ChunkId, chunk: &'a Chunk, sizes: Sizes) -> Self {
        let splitter = Splitter::new(chunk);
        Self { chunk: id, splitter, sizes, run_ups: BTreeMap::new(), before: None }
    }

    /// Cuts off the next part, and puts its bytes into the buffers of `decoder`.
    pub fn next_part(&mut self, decoder: &mut PartDecoder<'_>) -> Part {
        let Sizes { part, run_up } = self.sizes;
        let shares = &mut decoder.shares;
        shares.retain(|source, _| self.run_ups.contains_key(source));
        for (&source, previous) in &self.run_ups {
            previous.lead_into(shares.entry(source).or_default(), run_up);
        }

        let (mut size, mut strays, mut at_end) = (0, Vec::new(), false);
        while size < part && !at_end {
            let read = self.splitter.next_slab_of(part - size, |piece| match piece {
                Piece::Data(source, bytes) => {
                    shares.entry(source).or_default().bytes.extend_from_slice(bytes);
                }
                Piece::Loss(source) => {
                    let share = shares.entry(source).or_default();
                    share.losses.push(share.bytes.len());
                }
                Piece::Stray(id, len) => strays.push((id, len)),
            });
            size += read;
            at_end = read == 0;
        }
        for (&source, share) in shares.iter() {
            share.lead_into(self.run_ups.entry(source).or_default(), run_up);
        }

        let (sender, receiver) = channel();
        let after = if at_end { After::End(self.splitter.finish()) } else { After::Part(sender) };
        let before = self.before.replace(receiver);
        Part { chunk: self.chunk, size: size as u64, strays, before, after }
    }
}

/// What one thread keeps from part to part.
#[derive(Default)]
pub(super) struct PartDecoder<'a> {
    shares: BTreeMap<SourceId, Share>,
    lanes: Option<Lanes<'a>>,
}

impl<'a> PartDecoder<'a> {
    /// Decodes the part that was cut for it last. Returns its size.
    pub fn decode(
        &mut self,
        part: Part,
        walker: &mut Walker<'a>,
        visitor: &mut impl Visitor,
    ) -> u64 {
        let lanes = self.lanes.take().filter(|lanes| lanes.chunk == part.chunk);
        let lanes = self.lanes.insert(lanes.unwrap_or_else(|| Lanes::new(part.chunk)));
        let mut work = Work { lanes, walker, visitor, done: Checkpoints::new() };

        let mut state = match part.before {
            None => {
                work.walker.begin(work.lanes, work.visitor);
                work.lanes.checkpoints().collect()
            }
            Some(before) => match work.guess(&self.shares, &before) {
                Some(state) => state,
                // The thread with the previous part panicked, which the caller will pass on.
                None => return 0,
            },
        };
        for (&source, share) in &self.shares {
            let is_empty = share.bytes.len() == share.run_up && share.losses.is_empty();
            if !is_empty && !work.done.contains_key(&source) {
                work.walker.lane(work.lanes, source).restore(state.remove(&source));
                work.decode(source, share);
            }
        }
        state.append(&mut work.done);

        for (id, len) in part.strays {
            walker.take(lanes, Piece::Stray(id, len), visitor);
        }
        match part.after {
            After::Part(next) => drop(next.send(state)),
            After::End(frames) => {
                lanes.retain(|source| state.contains_key(&source));
                for (source, checkpoint) in state {
                    walker.lane(lanes, source).restore(Some(checkpoint));
                }
                walker.close(lanes, frames, visitor);
            }
        }
        part.size
    }
}

struct Work<'a, 'b, V> {
    lanes: &'b mut Lanes<'a>,
    walker: &'b mut Walker<'a>,
    visitor: &'b mut V,
    /// The sources that have been decoded, and where they ended.
    done: Checkpoints,
}

impl<V: Visitor> Work<'_, '_, V> {
    /// Decodes the larger shares without waiting for the previous part, and keeps the result if
    /// they began in the right state. Returns the state in which the previous part ended.
    fn guess(
        &mut self,
        shares: &BTreeMap<SourceId, Share>,
        before: &Receiver<Checkpoints>,
    ) -> Option<Checkpoints> {
        self.visitor.keep(self.walker.graph());
        let certain = self.walker.take_health();

        let shares = || shares.iter().filter(|(_, share)| share.is_worth_a_guess());
        let mut starts = Checkpoints::new();
        for (&source, share) in shares() {
            self.walker.lane(self.lanes, source).restart_at(share.offset);
            let run_up = Step::Decode(&share.bytes[..share.run_up]);
            self.walker.step(self.lanes, source, run_up, &mut Ignore);
            starts.insert(source, self.walker.lane(self.lanes, source).checkpoint());
        }
        self.walker.take_health();
        shares().for_each(|(&source, share)| self.decode(source, share));

        let state = before.recv().ok()?;
        let guessed = self.walker.take_health();
        let is_right =
            |(source, start)| state.get(source).is_some_and(|end| end.agrees_with(start));
        if starts.iter().all(is_right) {
            self.walker.add_health(guessed);
        } else {
            self.visitor.forget();
            self.done.clear();
        }
        self.walker.add_health(certain);
        Some(state)
    }

    fn decode(&mut self, source: SourceId, share: &Share) {
        let mut step = |step| self.walker.step(self.lanes, source, step, self.visitor);
        let mut done = share.run_up;
        for &loss in &share.losses {
            step(Step::Decode(&share.bytes[done..loss]));
            step(Step::Lose);
            done = loss;
        }
        step(Step::Decode(&share.bytes[done..]));
        self.done.insert(source, self.walker.lane(self.lanes, source).checkpoint());
    }
}

struct Ignore;

impl Visitor for Ignore {
    const ONLY_COUNTS: bool = true;

    fn edges(&mut self, _: &Place, _: &Graph, _: &[Edge]) {}

    fn repeated(&mut self, _: &Place, _: &Graph, _: &[Edge], _: u64) {}
}
