//! The stored flow of one part, and the traits that write and read it.

use std::{ops::Range, sync::Arc};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Edge, Event, Graph};

use crate::flow::{
    parts::PartStart,
    paths::Paths,
    visitor::{Attribution, Detail},
};

/// Runs on a worker, and turns edges into a list that has a meaning without the worker's graph.
pub trait Transcriber {
    /// The list of entries for one part.
    type Transcript: Send + Sync;

    /// Returns the detail that the transcriber needs. The answer must not change.
    fn detail(&self) -> Detail;

    /// Says that a reader may start with the next entry. Until this is called again, readers get the
    /// entries together, so a transcriber may also extend the last one.
    fn begin_flow(&mut self) {}

    /// Appends entries for some edges.
    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]);

    /// Appends entries for some paths. This is never called for [`Detail::Edges`]. The times among
    /// the paths do not reach a [`Reader`] as events, so a transcriber that needs them must keep them.
    fn paths(&mut self, by: &Attribution, graph: &Graph, paths: Paths<'_>) {
        paths.traversals.iter().for_each(|it| self.edges(by, graph, graph.path(it.path())));
    }

    /// Says that the part ends here, or that an event follows which may end the flow or move it to
    /// another context.
    fn interrupt(&mut self, _graph: &Graph) {}

    /// Says that the IDs of paths are about to become invalid.
    fn forget_paths(&mut self) {}

    /// Returns the number of entries so far.
    fn entries(&self) -> usize;

    /// Returns the entries, and starts a new list.
    fn take(&mut self) -> Self::Transcript;

    /// Receives one of its lists that every reader has finished with.
    fn reuse(&mut self, _spent: Self::Transcript) {}
}

/// Says why a thread's next flow may not be what followed its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The thread may have run in between, on a CPU whose trace is missing.
    Lost,
    /// The thread used several sinks, and nothing tells in which order.
    Unordered,
}

/// Receives the flow of all threads, each in the order in which it ran.
pub trait Reader<Transcript> {
    /// Receives some of a transcript's entries. The region in `by` holds only if they were written
    /// with [`Detail::Edges`].
    fn flow(&mut self, by: &Attribution, transcript: &Transcript, entries: Range<usize>);

    /// Receives something that happened between entries. The region in `by` holds at an exception.
    fn event(&mut self, by: &Attribution, event: Event);

    /// Receives a doubt about the [`Event::Resume`] that comes next.
    fn doubt(&mut self, thread: ThreadId, doubt: Doubt);
}

pub(super) enum Item {
    Flow(Range<usize>),
    Event(Event),
}

/// Consecutive flow of one source and one thread. Only its first item can be a resumption, a gap
/// or the end of a chunk.
pub(super) struct Segment {
    pub by: Attribution,
    /// The sink's [turn](crate::flow::Visitor::turn) in which the segment began.
    pub turn: u32,
    pub items: Range<usize>,
    /// The first timestamp in the segment, unless tracing stopped before it.
    pub timestamp: Option<u64>,
    /// The number of blocks before that timestamp. It is exact only while it is small.
    pub undated_blocks: usize,
    /// The last timestamp in the segment.
    pub last_timestamp: Option<u64>,
    /// Whether tracing stopped in the segment.
    pub stops: bool,
}

pub(super) struct Tape<'a, Transcript> {
    pub start: PartStart<'a>,
    /// The number of the chunk's bytes that the tape comes from.
    pub size: u64,
    pub transcript: Transcript,
    pub items: Vec<Item>,
    /// These are in the order in which the sink took them.
    pub segments: Vec<Segment>,
}

pub(super) type Tapes<'a, Transcript> = Vec<Arc<Tape<'a, Transcript>>>;

impl<Transcript> Tape<'_, Transcript> {
    pub fn first_event(&self, segment: &Segment) -> Option<&Event> {
        match &self.items[segment.items.start] {
            Item::Event(event) => Some(event),
            Item::Flow(_) => None,
        }
    }
}

/// Some consecutive flow of one source and one thread. It is cheap to clone, and any number of
/// readers can play it, on any threads.
pub struct Stretch<'a, Transcript> {
    pub(super) tape: Arc<Tape<'a, Transcript>>,
    pub(super) segment: usize,
    pub(super) doubt: Option<(ThreadId, Doubt)>,
}

impl<Transcript> Clone for Stretch<'_, Transcript> {
    fn clone(&self) -> Self {
        Self { tape: Arc::clone(&self.tape), ..*self }
    }
}

impl<Transcript> Stretch<'_, Transcript> {
    /// Passes the flow to a reader.
    pub fn play(&self, reader: &mut impl Reader<Transcript>) {
        if let Some((thread, doubt)) = self.doubt {
            reader.doubt(thread, doubt);
        }
        let Segment { mut by, ref items, .. } = self.tape.segments[self.segment];
        for item in &self.tape.items[items.clone()] {
            match *item {
                Item::Flow(ref entries) => reader.flow(&by, &self.tape.transcript, entries.clone()),
                Item::Event(Event::Region(region)) => by.region = region,
                Item::Event(event) => reader.event(&by, event),
            }
        }
    }
}
