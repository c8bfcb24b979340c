//! How decoded flow leaves a worker.

use coretrail_decode::{Edge, Event, Graph, Region};
use coretrail_input::model::{ChunkId, Scope, SourceId};

use super::paths::Paths;

/// Says whose flow is being delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attribution {
    /// The trace unit that traced the flow.
    pub source: SourceId,
    /// The CPU and the thread that ran it, where they are known.
    pub scope: Scope,
    /// Whether the execution state was inferred, because the trace had no Context packet.
    pub assumed: bool,
    /// Turns the file offsets of blocks into run-time addresses. It holds for edges and events.
    /// It does not hold for paths, which carry their own addresses.
    pub region: Region,
}

/// Identifies a part, which is a piece of a chunk that one worker decodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartId {
    /// The chunk that the part was cut from.
    pub chunk: ChunkId,
    /// The number of parts before this one in the chunk.
    pub index: usize,
}

/// How much detail a [`Visitor`] needs. Each level is slower than the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Most edges come as paths. Timestamps and cycle counts are left out.
    Paths,
    /// Most edges come as paths. Timestamps come with those, or in their places.
    PathsAndTimestamps,
    /// Most edges come as paths. Timestamps and cycle counts come with those, or in their places.
    PathsAndTime,
    /// Timestamps and cycle counts come in their places, so a path with one inside comes as edges.
    PathsBetweenTimes,
    /// Every edge comes by itself, in its region.
    Edges,
}

/// Receives the flow that one worker decodes.
///
/// Within a part, the flow of each source comes in order, and the sources take turns. A visitor may
/// get more detail than it asks for.
pub trait Visitor {
    /// Returns the detail that the visitor needs. The answer must not change.
    fn detail(&self) -> Detail {
        Detail::Edges
    }

    /// Receives blocks that ran.
    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]);

    /// Receives paths that ran. This is never called for [`Detail::Edges`].
    fn paths(&mut self, by: &Attribution, graph: &Graph, paths: Paths<'_>) {
        let mut times = paths.times.iter().peekable();
        for (index, traversal) in paths.traversals.iter().enumerate() {
            let (path, mut done) = (graph.path(traversal.path()), 0);
            while let Some(time) = times.next_if(|time| time.traversal() == index) {
                self.edges(by, graph, &path[done..time.edges()]);
                self.event(by, graph, time.mark.event());
                done = time.edges();
            }
            self.edges(by, graph, &path[done..]);
        }
    }

    /// Receives something that happened between edges. An [`Event::Resume`] is attributed to the
    /// thread that it resumes.
    fn event(&mut self, by: &Attribution, graph: &Graph, event: Event) {
        let _ = (by, graph, event);
    }

    /// Says when the sink took the next event, as a number that grows within the part. This comes
    /// before each [`Event::Resume`], [`Event::Gap`] and [`Event::End`]. The numbers have a meaning
    /// only in an [ordered](super::ordered) walk.
    fn turn(&mut self, turn: u32) {
        let _ = turn;
    }

    /// Announces the part that the following flow belongs to.
    fn begin_part(&mut self, part: PartId) {
        let _ = part;
    }

    /// Says that all the flow of the part has been delivered.
    fn end_part(&mut self, graph: &Graph) {
        let _ = graph;
    }

    /// Says that the IDs of paths are about to become invalid. This comes between two parts.
    fn forget_paths(&mut self, graph: &Graph) {
        let _ = graph;
    }

    /// Says that the worker has no more flow, and is about to drop its graph.
    fn finish(&mut self, graph: &Graph) {
        let _ = graph;
    }

    /// Returns whether to stop early, as when the output has been closed.
    fn is_done(&self) -> bool {
        false
    }
}

/// Several visitors that share one decode.
pub type Visitors<'a> = Vec<Box<dyn Visitor + 'a>>;

impl Visitor for Visitors<'_> {
    fn detail(&self) -> Detail {
        self.iter().map(|visitor| visitor.detail()).max().unwrap_or(Detail::Paths)
    }

    fn edges(&mut self, by: &Attribution, graph: &Graph, edges: &[Edge]) {
        self.iter_mut().for_each(|visitor| visitor.edges(by, graph, edges));
    }

    fn paths(&mut self, by: &Attribution, graph: &Graph, paths: Paths<'_>) {
        self.iter_mut().for_each(|visitor| visitor.paths(by, graph, paths));
    }

    fn event(&mut self, by: &Attribution, graph: &Graph, event: Event) {
        self.iter_mut().for_each(|visitor| visitor.event(by, graph, event));
    }

    fn turn(&mut self, turn: u32) {
        self.iter_mut().for_each(|visitor| visitor.turn(turn));
    }

    fn begin_part(&mut self, part: PartId) {
        self.iter_mut().for_each(|visitor| visitor.begin_part(part));
    }

    fn end_part(&mut self, graph: &Graph) {
        self.iter_mut().for_each(|visitor| visitor.end_part(graph));
    }

    fn forget_paths(&mut self, graph: &Graph) {
        self.iter_mut().for_each(|visitor| visitor.forget_paths(graph));
    }

    fn finish(&mut self, graph: &Graph) {
        self.iter_mut().for_each(|visitor| visitor.finish(graph));
    }
}

/// The ETMv4 and ETE exception number of a system call.
pub const SYSTEM_CALL: u16 = 2;
