//! From one source's bytes to flow.

use crate::interpret::Interpret;
use crate::packet::{Item, Parser, Scanned, Splitter, Statistics, Visitor};
use crate::walk::{Walk, Walker};
use crate::{Config, GapReason, Graph, Memory, Protocol, Sink, Stream, etm4, legacy};

/// Decodes the trace of one source.
///
/// # Decoding in parallel
///
/// Between calls a decoder refers to no [`Graph`], so it can be cloned, compared and sent to another
/// thread. To decode a source from some offset on, start a decoder a few sync points earlier with
/// [`Self::with_offset`], and ignore the flow up to the offset. If it then
/// [agrees with](Self::agrees_with) the decoder that ends there, both would go on identically.
/// If not, go on with that decoder instead. The result is that of a serial decode either way.
#[derive(Clone, Debug)]
pub struct Decoder {
    front: Front,
    walker: Walker,
    statistics: Statistics,
}

/// The stages before the walker, which depend on the protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Front {
    Etm4(Splitter<etm4::Parser>, etm4::Interpreter),
    Legacy(Splitter<legacy::Parser>, legacy::Interpreter),
}

enum Input<'a> {
    Bytes(&'a [u8]),
    Loss,
    End,
}

impl Decoder {
    /// A decoder that waits for the first sync point.
    pub fn new(config: &Config) -> Self {
        let front = match config.protocol() {
            Protocol::Etm4 | Protocol::Ete => Front::Etm4(
                Splitter::new(etm4::Parser::new(config)),
                etm4::Interpreter::new(config),
            ),
            Protocol::Etm3 | Protocol::Ptm => Front::Legacy(
                Splitter::new(legacy::Parser::new(config)),
                legacy::Interpreter::new(config),
            ),
        };
        let statistics = Statistics::default();
        Self { front, walker: Walker::new(config), statistics }
    }

    /// Makes a new decoder count offsets from `offset` rather than from 0.
    #[must_use]
    pub fn with_offset(mut self, offset: u64) -> Self {
        match &mut self.front {
            Front::Etm4(splitter, _) => splitter.start_at(offset),
            Front::Legacy(splitter, _) => splitter.start_at(offset),
        }
        self
    }

    /// Decodes the next bytes, which may end anywhere, and delivers all the flow that they commit.
    pub fn decode(
        &mut self,
        bytes: &[u8],
        graph: &mut Graph,
        memory: &mut impl Memory,
        sink: &mut impl Sink,
    ) {
        if !bytes.is_empty() {
            self.process(Input::Bytes(bytes), graph, memory, sink);
        }
    }

    /// Decodes a deframed stream, calling [`Self::lose`] at each of its losses.
    pub fn decode_stream(
        &mut self,
        stream: &Stream,
        graph: &mut Graph,
        memory: &mut impl Memory,
        sink: &mut impl Sink,
    ) {
        let mut start = 0;
        for &loss in stream.losses() {
            self.decode(&stream.bytes()[start..loss], graph, memory, sink);
            self.lose(graph, memory, sink);
            start = loss;
        }
        self.decode(&stream.bytes()[start..], graph, memory, sink);
    }

    /// Notes that bytes were lost here: delivers a gap, and waits for a sync point.
    pub fn lose(&mut self, graph: &mut Graph, memory: &mut impl Memory, sink: &mut impl Sink) {
        self.process(Input::Loss, graph, memory, sink);
    }

    /// Ends a chunk: delivers [`Event::End`](crate::Event::End), forgets all state, and waits for a
    /// sync point. Elements that were never committed are dropped. Offsets and statistics run on.
    pub fn finish(&mut self, graph: &mut Graph, memory: &mut impl Memory, sink: &mut impl Sink) {
        self.process(Input::End, graph, memory, sink);
    }

    /// The offset of the next byte.
    pub fn offset(&self) -> u64 {
        match &self.front {
            Front::Etm4(splitter, _) => splitter.offset(),
            Front::Legacy(splitter, _) => splitter.offset(),
        }
    }

    /// What has been read since the decoder was made, or its statistics were last taken.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }

    /// Returns the statistics, and starts them again from zero.
    pub fn take_statistics(&mut self) -> Statistics {
        std::mem::take(&mut self.statistics)
    }

    /// Whether the two stand at the same offset in the same state, so that any further bytes would
    /// give the same flow in both. Their memories must use the same IDs.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.front == other.front && self.walker == other.walker
    }

    fn process(
        &mut self,
        input: Input<'_>,
        graph: &mut Graph,
        memory: &mut impl Memory,
        sink: &mut impl Sink,
    ) {
        let walk = Walk::new(&mut self.walker, graph, memory, sink);
        match &mut self.front {
            Front::Etm4(splitter, interpreter) => {
                Pipeline { interpreter, walk }.process(input, splitter, &mut self.statistics);
            }
            Front::Legacy(splitter, interpreter) => {
                Pipeline { interpreter, walk }.process(input, splitter, &mut self.statistics);
            }
        }
    }
}

struct Pipeline<'a, I, M, S> {
    interpreter: &'a mut I,
    walk: Walk<'a, M, S>,
}

impl<I: Interpret, M: Memory, S: Sink> Pipeline<'_, I, M, S> {
    fn process(
        mut self,
        input: Input<'_>,
        splitter: &mut Splitter<I::Parser>,
        statistics: &mut Statistics,
    ) {
        if let Input::Bytes(bytes) = input {
            splitter.feed(bytes, statistics, &mut self);
        } else {
            splitter.finish(statistics, &mut self);
            self.walk.offset = splitter.offset();
            self.interpreter.stop(&mut self.walk);
            match input {
                Input::Loss => self.walk.lose(GapReason::Lost),
                _ => self.walk.end(),
            }
        }
        self.walk.pause();
    }
}

impl<I: Interpret, M: Memory, S: Sink> Visitor<I::Parser> for Pipeline<'_, I, M, S> {
    #[inline(always)]
    fn visit(&mut self, offset: u64, _: &[u8], item: Item<<I::Parser as Parser>::Packet>) {
        self.walk.offset = offset;
        match item {
            Item::Packet(packet) => self.interpreter.packet(packet, &mut self.walk),
            Item::Sync => self.interpreter.sync(),
            Item::Skipped { only_padding: false, .. } => self.walk.cannot_follow(),
            Item::Malformed => {
                self.interpreter.stop(&mut self.walk);
                self.walk.lose(GapReason::BadPacket);
            }
            Item::Skipped { .. } | Item::Truncated => {}
        }
    }

    #[inline]
    fn scan(&mut self, parser: &mut I::Parser, offset: u64, bytes: &[u8]) -> Scanned {
        self.interpreter.scan(parser, offset, bytes, &mut self.walk)
    }
}
