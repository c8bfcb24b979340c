//! Paths, together with the timestamps and cycle counts that lie among their edges.

use crate::packet::TimeMark;
use crate::{Event, Traversal};

/// Paths that ran one after the other, and the times that the trace gave meanwhile.
///
/// A time can fall anywhere in a path. Keeping it beside the path lets a sink handle the path as a
/// whole, and work out the place of a time only if it needs that.
#[derive(Clone, Copy, Debug)]
pub struct TimedPaths<'a> {
    /// The paths.
    pub traversals: &'a [Traversal],
    /// The times. They have a meaning only together with exactly these traversals.
    pub marks: &'a [TimeMark],
}

/// A time with its place in [`TimedPaths`]. It is after the very first edge, and before the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlacedTime {
    /// The index of the traversal that has the next edge.
    pub traversal: usize,
    /// How many edges of that traversal come before the time.
    pub edges: usize,
    /// An [`Event::Timestamp`] or an [`Event::Cycles`].
    pub event: Event,
}

impl<'a> TimedPaths<'a> {
    /// The value of the last timestamp among the times.
    #[inline]
    pub fn last_timestamp(self) -> Option<u64> {
        self.marks.iter().rev().find_map(TimeMark::timestamp)
    }

    /// Lists the times in their order.
    #[inline]
    pub fn times(self) -> impl Iterator<Item = PlacedTime> + 'a {
        self.marks.iter().map(move |mark| {
            // Unlike a scan, this search has no branch that is hard to predict.
            let traversal = self.traversals.partition_point(|it| it.atom <= mark.position) - 1;
            let edges = (mark.position - self.traversals[traversal].atom) as usize;
            PlacedTime { traversal, edges, event: mark.event() }
        })
    }
}
