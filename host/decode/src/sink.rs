//! How decoded flow leaves the decoder.

use crate::{Edge, Event, Graph, TimeMark, TimedPaths, Traversal};

/// Receives decoded flow, in execution order.
///
/// The decoder pushes flow to the sink, and does not let the caller pull it, because one byte of
/// trace can stand for dozens of blocks: pushing hands over thousands of them in one call.
///
/// Only [`Self::edges`] is required. The other methods let a sink trade detail for speed:
///
/// | The sink says | It then receives | It gives up |
/// |---|---|---|
/// | [`takes_paths`](Self::takes_paths) | Most edges as [`Traversal`]s | [`Event::Region`] for those |
/// | Not [`needs_time_in_place`](Self::needs_time_in_place) | Longer batches | The exact place of timestamps and cycle counts, unless it works that out in [`timed_paths`](Self::timed_paths) |
/// | [`only_counts`](Self::only_counts) | Totals | The order of edges |
///
/// These answers must not change during a call to the decoder. To stop early, give the decoder
/// its bytes in pieces, and stop between two of them.
pub trait Sink {
    /// Receives blocks that ran. The graph may have grown since the last call. Where a batch ends
    /// means nothing.
    fn edges(&mut self, graph: &Graph, edges: &[Edge]);

    /// Receives something that happened after all earlier edges and before all later ones.
    fn event(&mut self, graph: &Graph, event: Event) {
        let _ = (graph, event);
    }

    /// Whether the sink wants [`Self::paths`] to be called. A sink that works out what it needs
    /// from each path once does far less work than one that looks at every edge.
    ///
    /// Since the sink may keep the IDs, the graph then keeps every path until its owner calls
    /// [`Graph::forget_paths`].
    fn takes_paths(&self) -> bool {
        false
    }

    /// Receives paths that ran, which stand for their [edges](Graph::path). A sink that takes paths
    /// still gets some edges on their own.
    ///
    /// No [`Event::Region`] announces a path, since each traversal has its address. Before any later
    /// edge or event other than time, the region is brought up to that of the last path.
    fn paths(&mut self, graph: &Graph, traversals: &[Traversal]) {
        traversals.iter().for_each(|traversal| self.edges(graph, graph.path(traversal.path())));
    }

    /// Receives paths with the times among them, unless the sink [needs those in
    /// place](Self::needs_in_place). A sink that overrides this can tell the exact place of every time,
    /// since all other times come in their places as events.
    fn timed_paths(&mut self, graph: &Graph, paths: TimedPaths<'_>) {
        self.paths(graph, paths.traversals);
        paths.marks.iter().for_each(|mark| self.event(graph, mark.event()));
    }

    /// Whether [`Event::Timestamp`] and [`Event::Cycles`] must come at their exact place among the
    /// edges. If not, they can come after later edges and [`Event::Region`]s, but they keep their
    /// order among all other events.
    fn needs_time_in_place(&self) -> bool {
        !self.only_counts()
    }

    /// Does the same as [`Self::needs_time_in_place`] for just these times, which are the next ones. A
    /// sink that waits for a certain time thus takes all the others the faster way.
    fn needs_in_place(&self, marks: &[TimeMark]) -> bool {
        let _ = marks;
        self.needs_time_in_place()
    }

    /// Whether the sink only counts edges, which lets the decoder go faster.
    ///
    /// The edges between one [`Event::Resume`] and the next then come in any order, also relative to
    /// the other events. Most of them come through [`Self::repeated`], unless the sink takes paths.
    fn only_counts(&self) -> bool {
        false
    }

    /// For a sink that [only counts](Self::only_counts): whether it keeps counting across the
    /// coming [`Event::Resume`], so that the edges before and after it may be mixed too. The decoder
    /// asks once [`Memory::select`](crate::Memory::select) has chosen the space.
    fn counts_on(&self) -> bool {
        false
    }

    /// For a sink that [only counts](Self::only_counts): each of these edges ran so many times.
    fn repeated(&mut self, graph: &Graph, edges: &[Edge], times: u64) {
        (0..times).for_each(|_| self.edges(graph, edges));
    }
}
