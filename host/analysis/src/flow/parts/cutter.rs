//! Cuts a chunk into parts.

use std::{
    collections::BTreeMap,
    mem,
    sync::{
        Arc,
        mpsc::{Receiver, Sender, channel},
    },
};

use coretrail_decode::FrameStatistics;
use coretrail_input::{
    Input,
    model::{ChunkId, SourceId, Trace},
};

use super::lane::{Lane, Lanes};
use crate::flow::{
    attribute::{Extent, Owners},
    split::{Piece, Splitter},
    visitor::PartId,
};

/// The turn of a loss after the last byte of a buffer. The end of the chunk has the next turn.
pub(super) const LAST_LOSS_TURN: u32 = u32::MAX - 1;

/// How chunks are cut.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    /// A part ends when one source has this [weight](Part::weight) in it.
    pub part: usize,
    /// How many of a source's earlier bytes a guess may use to bring its decoder into step.
    pub run_up: usize,
    /// Whether to note the order in which the sink took the bytes of its sources.
    pub in_sink_order: bool,
    /// How many paths a worker's graph may hold. `None` leaves the decoder's default.
    pub path_limit: Option<usize>,
}

impl Sizes {
    /// Counters must sum up their paths whenever the source changes, so these parts are large.
    pub const FOR_COUNTS: Self =
        Self { part: 1 << 20, run_up: 16 << 10, in_sink_order: false, path_limit: None };

    /// The flow of a part is stored until its turn comes, so these parts are small. Linux asks for
    /// a sync point every 4 KiB, so the run-up still holds one.
    pub const FOR_ORDER: Self =
        Self { part: 256 << 10, run_up: 6 << 10, in_sink_order: true, path_limit: None };

    /// However many sources share a part, it is at most this many times as large as `part`.
    const MOST_SOURCES: usize = 4;

    /// A part is made of about this many slabs, after each of which its size is checked.
    const SLABS: usize = 16;
}

/// One source's bytes in a part.
pub(super) struct Strand<'a> {
    pub owners: Arc<Owners<'a>>,
    /// The run-up, and then the part's own bytes.
    pub bytes: Vec<u8>,
    pub run_up: usize,
    /// The offset of `bytes` in the source's stream.
    pub offset: u64,
    /// The positions in `bytes` before which trace was lost, each with its turn.
    pub losses: Vec<(usize, u32)>,
    /// The offsets in the source's stream at which the sink came back to this source, each with its
    /// turn.
    turns: Vec<(u64, u32)>,
    weight: usize,
}

impl<'a> Strand<'a> {
    fn new(owners: Arc<Owners<'a>>, offset: u64, run_up: Vec<u8>) -> Self {
        Self {
            owners,
            run_up: run_up.len(),
            bytes: run_up,
            offset,
            losses: Vec::new(),
            turns: Vec::new(),
            weight: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.len() == self.run_up && self.losses.is_empty()
    }

    /// A strand that is small beside its run-up is not worth a guess.
    pub fn is_worth_a_guess(&self) -> bool {
        self.run_up > 0 && self.bytes.len() >= 2 * self.run_up
    }

    /// Returns the turn in which the sink took the byte at `offset` in the source's stream.
    pub fn turn_at(&self, offset: u64) -> u32 {
        let begun = self.turns.partition_point(|&(start, _)| start <= offset);
        self.turns[..begun].last().map_or(0, |&(_, turn)| turn)
    }

    /// Returns the empty strand that follows this one.
    fn successor(&self, run_up: usize) -> Self {
        let after_loss = self.losses.last().map_or(0, |&(position, _)| position);
        let start = self.bytes.len().saturating_sub(run_up).max(after_loss);
        let mut bytes = Vec::with_capacity(self.bytes.len() + self.bytes.len() / 8);
        bytes.extend_from_slice(&self.bytes[start..]);
        Self::new(Arc::clone(&self.owners), self.offset + start as u64, bytes)
    }
}

/// A piece of a chunk, divided among its sources.
pub(crate) struct Part<'a> {
    pub id: PartId,
    /// The number of the chunk's bytes in the part.
    pub size: u64,
    /// The number of its sources' bytes. If its flow will be stored, long atom packets count extra.
    pub weight: usize,
    pub(super) strands: BTreeMap<SourceId, Strand<'a>>,
    /// The number of bytes under each trace ID that no source has.
    pub(super) strays: BTreeMap<u8, u64>,
    pub(super) splitter: Splitter<'a>,
    pub(super) before: Before<'a>,
    pub(super) after: After<'a>,
}

/// The state in which the previous part ended. It can be taken once.
pub(super) enum Before<'a> {
    Known(Lanes<'a>),
    Coming(Receiver<Lanes<'a>>),
}

impl<'a> Before<'a> {
    pub fn take_if_ready(&mut self) -> Option<Lanes<'a>> {
        match self {
            Self::Known(lanes) => Some(mem::take(lanes)),
            Self::Coming(receiver) => receiver.try_recv().ok(),
        }
    }

    /// Returns `None` if the worker with the previous part has given up.
    pub fn wait(&mut self) -> Option<Lanes<'a>> {
        match self {
            Self::Known(_) => self.take_if_ready(),
            Self::Coming(receiver) => receiver.recv().ok(),
        }
    }
}

/// What follows a part.
pub(super) enum After<'a> {
    Part(Sender<Lanes<'a>>),
    End(Option<FrameStatistics>),
}

/// Everything that is needed to decode a chunk again from one of its parts on.
#[derive(Clone)]
pub(crate) struct PartStart<'a> {
    pub id: PartId,
    pub(super) splitter: Splitter<'a>,
    pub(super) lanes: Lanes<'a>,
}

impl PartStart<'_> {
    /// Estimates the bytes of memory that a clone takes.
    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.lanes.len() * size_of::<Lane<'_>>()
    }
}

/// Cuts the parts of one chunk, in order.
pub(crate) struct Cutter<'a> {
    input: &'a Input,
    trace: &'a Trace,
    sizes: Sizes,
    next: PartId,
    splitter: Splitter<'a>,
    /// The strands of the next part, which hold only their run-ups so far.
    strands: BTreeMap<SourceId, Strand<'a>>,
    /// This is `None` after the last part.
    before: Option<Before<'a>>,
}

impl<'a> Cutter<'a> {
    pub fn new(input: &'a Input, trace: &'a Trace, chunk: ChunkId, sizes: Sizes) -> Self {
        let id = PartId { chunk, index: 0 };
        let splitter = Splitter::new(trace.chunk(chunk));
        Self::resume(input, trace, PartStart { id, splitter, lanes: Lanes::new() }, sizes)
    }

    /// Makes a cutter that cuts the same parts as an earlier one did from `start` on.
    pub fn resume(input: &'a Input, trace: &'a Trace, start: PartStart<'a>, sizes: Sizes) -> Self {
        let PartStart { id, splitter, lanes } = start;
        let strands = lanes.iter().map(|(&source, lane)| {
            (source, Strand::new(Arc::clone(&lane.owners), lane.offset(), Vec::new()))
        });
        let strands = strands.collect();
        Self {
            input,
            trace,
            sizes,
            next: id,
            splitter,
            strands,
            before: Some(Before::Known(lanes)),
        }
    }

    /// Returns the number of bytes that have not been cut yet.
    pub fn remaining(&self) -> u64 {
        self.splitter.remaining()
    }

    /// Cuts off the next part. Every chunk has at least one, even if it has no bytes.
    pub fn next_part(&mut self) -> Option<Part<'a>> {
        let before = self.before.take()?;
        let id = self.next;
        self.next.index += 1;
        let Self { input, trace, sizes, splitter, .. } = self;
        let chunk = trace.chunk(id.chunk);
        let buffer = &trace.buffers[id.chunk.buffer];
        let start = splitter.bookmark();
        let mut filler = Filler {
            input,
            trace,
            chunk: id.chunk,
            in_sink_order: sizes.in_sink_order,
            strands: mem::take(&mut self.strands),
            strays: BTreeMap::new(),
            turn: 0,
        };

        if id.index == 0 && chunk.follows_loss {
            chunk.layout.sources().for_each(|source| filler.lose(source, 0));
        }
        let slab = sizes.part.div_ceil(Sizes::SLABS);
        while splitter.remaining() > 0 && !filler.is_full(sizes.part) {
            match sizes.in_sink_order {
                true => splitter.next_in_order(slab, |piece| filler.add(piece)),
                false => splitter.next_slab_of(slab, |piece| filler.add(piece)),
            };
        }
        let after = if splitter.remaining() > 0 {
            let successors = filler.strands.iter();
            self.strands = successors.map(|(&id, it)| (id, it.successor(sizes.run_up))).collect();
            let (sender, receiver) = channel();
            self.before = Some(Before::Coming(receiver));
            After::Part(sender)
        } else {
            if buffer.ends_in_loss && id.chunk.index + 1 == buffer.chunks.len() {
                chunk.layout.sources().for_each(|source| filler.lose(source, LAST_LOSS_TURN));
            }
            After::End(splitter.finish())
        };
        Some(Part {
            id,
            size: start.remaining() - splitter.remaining(),
            weight: filler.weights().sum(),
            strands: filler.strands,
            strays: filler.strays,
            splitter: start,
            before,
            after,
        })
    }
}

/// Gathers the pieces of one part.
struct Filler<'a> {
    input: &'a Input,
    trace: &'a Trace,
    chunk: ChunkId,
    in_sink_order: bool,
    strands: BTreeMap<SourceId, Strand<'a>>,
    strays: BTreeMap<u8, u64>,
    turn: u32,
}

impl<'a> Filler<'a> {
    fn add(&mut self, piece: Piece<'_>) {
        self.turn = (self.turn + 1).min(LAST_LOSS_TURN - 1);
        let Self { turn, in_sink_order, .. } = *self;
        match piece {
            Piece::Data(source, bytes) => {
                let strand = self.strand(source);
                if in_sink_order {
                    strand.turns.push((strand.offset + strand.bytes.len() as u64, turn));
                    strand.weight += extra_atoms(bytes);
                }
                strand.weight += bytes.len();
                strand.bytes.extend_from_slice(bytes);
            }
            Piece::Loss(source) => self.lose(source, turn),
            Piece::Stray(id, len) => *self.strays.entry(id).or_default() += len as u64,
        }
    }

    fn lose(&mut self, source: SourceId, turn: u32) {
        let strand = self.strand(source);
        strand.losses.push((strand.bytes.len(), turn));
        // A buffer can consist of barriers, and its parts must still end.
        strand.weight += size_of::<(usize, u32)>();
    }

    fn strand(&mut self, source: SourceId) -> &mut Strand<'a> {
        self.strands.entry(source).or_insert_with(|| {
            let extent = Extent::new(self.input, self.trace, self.chunk, source);
            Strand::new(Arc::new(Owners::new(extent)), 0, Vec::new())
        })
    }

    fn weights(&self) -> impl Iterator<Item = usize> {
        self.strands.values().map(|strand| strand.weight)
    }

    fn is_full(&self, size: usize) -> bool {
        self.weights().any(|weight| weight >= size)
            || self.weights().sum::<usize>() >= Sizes::MOST_SOURCES * size
    }
}

/// Estimates how many atoms some bytes hold beyond the five that an ordinary atom packet can.
///
/// One byte of ETMv4's Atom Format 6 stands for up to 24 atoms, and a tight loop gives nothing
/// else. Counting them keeps the stored flow of such a part as small as that of any other.
fn extra_atoms(bytes: &[u8]) -> usize {
    let count = |byte: u8| if byte >= 0xc0 && byte & 0x1f <= 20 { byte & 0x1f } else { 0 };
    // A sum of this many bytes fits in 16 bits, which lets the compiler add many at once.
    let sums = bytes.chunks(2048).map(|bytes| bytes.iter().map(|&it| u16::from(count(it))).sum());
    sums.map(|sum: u16| usize::from(sum)).sum()
}
