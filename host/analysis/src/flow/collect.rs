//! Lets one decode of the trace serve several results.

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Edge, Event, Graph};
use coretrail_input::{Input, progress::ProgressFn};

use super::{
    Health, Place, Visitor,
    ordered::{Doubt, OrderedVisitor, walk_in_order},
    walk,
};

/// A visitor that ends in a result. A pair of them is one, and so is an optional one.
pub trait Collector: OrderedVisitor {
    type Output;

    /// Whether it needs each thread's flow in order, and not only each source's.
    const FOLLOWS_THREADS: bool;

    fn conclude(self, graph: &Graph, health: &Health) -> Self::Output;
}

/// Decodes all of an input's trace on this thread.
pub fn collect<C: Collector>(
    input: &Input,
    progress: ProgressFn<'_>,
    mut collector: C,
) -> C::Output {
    let (graph, health) = match C::FOLLOWS_THREADS {
        true => walk_in_order(input, progress, &mut collector),
        false => walk(input, progress, &mut collector),
    };
    collector.conclude(&graph, &health)
}

impl<A: Visitor, B: Visitor> Visitor for (A, B) {
    #[inline]
    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) {
        self.0.edges(place, graph, edges);
        self.1.edges(place, graph, edges);
    }

    #[inline]
    fn event(&mut self, place: &Place, graph: &Graph, event: Event) {
        self.0.event(place, graph, event);
        self.1.event(place, graph, event);
    }
}

impl<A: OrderedVisitor, B: OrderedVisitor> OrderedVisitor for (A, B) {
    fn doubt(&mut self, thread: ThreadId, doubt: Doubt) {
        self.0.doubt(thread, doubt);
        self.1.doubt(thread, doubt);
    }
}

impl<A: Collector, B: Collector> Collector for (A, B) {
    type Output = (A::Output, B::Output);

    const FOLLOWS_THREADS: bool = A::FOLLOWS_THREADS || B::FOLLOWS_THREADS;

    fn conclude(self, graph: &Graph, health: &Health) -> Self::Output {
        (self.0.conclude(graph, health), self.1.conclude(graph, health))
    }
}

impl<V: Visitor> Visitor for Option<V> {
    #[inline]
    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) {
        self.iter_mut().for_each(|visitor| visitor.edges(place, graph, edges));
    }

    #[inline]
    fn event(&mut self, place: &Place, graph: &Graph, event: Event) {
        self.iter_mut().for_each(|visitor| visitor.event(place, graph, event));
    }
}

impl<V: OrderedVisitor> OrderedVisitor for Option<V> {
    fn doubt(&mut self, thread: ThreadId, doubt: Doubt) {
        self.iter_mut().for_each(|visitor| visitor.doubt(thread, doubt));
    }
}

impl<C: Collector> Collector for Option<C> {
    type Output = Option<C::Output>;

    const FOLLOWS_THREADS: bool = C::FOLLOWS_THREADS;

    fn conclude(self, graph: &Graph, health: &Health) -> Self::Output {
        self.map(|collector| collector.conclude(graph, health))
    }
}
