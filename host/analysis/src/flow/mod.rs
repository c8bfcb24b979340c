//! Decodes an input's trace, and says whose it is.
//!
//! A [`Walker`] drives the decoder over chunks and hands the flow to a [`Visitor`]. On the way it
//! works out the thread and the address space of each stretch, and keeps the [`Health`].

mod attribute;
mod collect;
mod findings;
mod health;
mod lane;
pub mod ordered;
mod parallel;
mod parts;
mod split;
mod walker;

use coretrail_decode::{Edge, Event, Graph, Region};
use coretrail_input::model::{Scope, SourceId};

pub use collect::{Collector, collect};
pub use health::{Health, SourceHealth, Tally};
pub use parallel::walk_in_parallel;
pub use split::{Piece, Splitter};
pub use walker::{Cursor, Walker, walk};

/// Whose flow is being delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub source: SourceId,
    pub scope: Scope,
    /// The execution state is inferred, for want of a Context packet.
    pub assumed: bool,
    /// Turns the file offsets of blocks into run-time addresses.
    pub region: Region,
}

/// Receives flow. That of one source comes in order; sources take turns.
pub trait Visitor {
    /// Set for a visitor that needs no order among edges and events, which makes decoding faster.
    /// It must implement [`Self::keep`] and [`Self::forget`], and should [`Self::repeated`].
    const ONLY_COUNTS: bool = false;

    /// Blocks that ran in `place`.
    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]);

    /// What happened between edges. An [`Event::Resume`] already carries the place that it leads to.
    fn event(&mut self, place: &Place, graph: &Graph, event: Event) {
        let _ = (place, graph, event);
    }

    /// Each of these edges ran so many times.
    fn repeated(&mut self, place: &Place, graph: &Graph, edges: &[Edge], times: u64) {
        (0..times).for_each(|_| self.edges(place, graph, edges));
    }

    /// What has been counted so far is final.
    fn keep(&mut self, graph: &Graph) {
        let _ = graph;
    }

    /// What has been counted since [`Self::keep`] was decoded from a wrong state.
    fn forget(&mut self) {}

    /// Whether to stop early, as when the output is closed.
    fn is_done(&self) -> bool {
        false
    }
}
