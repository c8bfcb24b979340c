//! Hands edges, paths and events to the sink, each in the form that the sink asks for.

use super::Walk;
use crate::graph::Traversals;
use crate::packet::{CodeAddress, Elements, Time};
use crate::{Edge, Event, Memory, Sink, Traversal};

/// Edges are delivered once there are this many, which still fit in the first-level cache.
const BATCH: usize = 1024;

impl<M: Memory, S: Sink> Walk<'_, M, S> {
    #[inline]
    pub fn event(&mut self, event: Event) {
        self.flush();
        self.sink.event(self.graph, event);
    }

    /// Delivers the time elements that come before the atom at `position`.
    #[inline]
    pub(super) fn deliver_times(&mut self, elements: &mut Elements, position: u32) {
        while let Some((_, time)) = elements.next_time().filter(|&(at, _)| at <= position) {
            elements.times_delivered += 1;
            match time {
                Time::Timestamp { value, cycles } => self.timestamp(value, cycles),
                Time::Cycles(cycles) => self.event(Event::Cycles(cycles)),
            }
        }
    }

    #[inline]
    pub(super) fn push(&mut self, edge: Edge) {
        self.graph.buffers.edges.push(edge);
        if self.graph.buffers.edges.len() >= BATCH {
            self.flush();
        }
    }

    /// Delivers the edges that have been pushed.
    #[inline]
    pub(super) fn flush(&mut self) {
        if !self.graph.buffers.edges.is_empty() {
            self.sink.edges(self.graph, &self.graph.buffers.edges);
            self.graph.buffers.edges.clear();
        }
    }

    /// Delivers a batch of paths that ends before the atom at `end`, and empties it.
    ///
    /// A path with a time element inside goes edge by edge. Ending paths at time elements would be
    /// simpler, but those fall anywhere, so the memo would fill with every part of every path.
    #[inline(never)]
    pub(super) fn deliver_paths(
        &mut self,
        batch: &mut Traversals,
        elements: &mut Elements,
        end: u32,
    ) {
        let mut rest = &batch.list[..std::mem::take(&mut batch.len)];
        let Some(&last) = rest.last() else { return };
        while self.sink.needs_time_in_place()
            && let Some((position, _)) = elements.next_time().filter(|&(at, _)| at < end)
            && !rest.is_empty()
        {
            let before = rest.iter().take_while(|traversal| traversal.atom < position).count();
            let is_between = before == 0 || rest.get(before).is_some_and(|it| it.atom == position);
            if is_between {
                self.push_paths(&rest[..before]);
                self.deliver_times(elements, position);
            } else {
                self.push_paths(&rest[..before - 1]);
                self.push_path_with_times(rest[before - 1], elements);
            }
            rest = &rest[before..];
        }
        self.push_paths(rest);
        self.enter_window_of(last);
    }

    fn push_path_with_times(&mut self, traversal: Traversal, elements: &mut Elements) {
        self.enter_window_of(traversal);
        for index in 0..self.graph.path(traversal.path()).len() {
            self.deliver_times(elements, traversal.atom + index as u32);
            self.push(self.graph.path(traversal.path())[index]);
        }
    }

    #[inline]
    fn push_paths(&mut self, traversals: &[Traversal]) {
        if traversals.is_empty() {
            return;
        }
        if self.sink.takes_paths() {
            self.flush();
            self.graph.paths.are_held = true;
            self.sink.paths(self.graph, traversals);
        } else if self.sink.only_counts() {
            traversals.iter().for_each(|&traversal| self.enter_window_of(traversal));
            self.graph.buffers.counts.add_all(self.graph.paths.len(), traversals);
        } else {
            for &traversal in traversals {
                self.enter_window_of(traversal);
                let edges = self.graph.paths.edges(traversal.path());
                self.graph.buffers.edges.extend_from_slice(edges);
                if self.graph.buffers.edges.len() >= BATCH {
                    self.flush();
                }
            }
        }
    }

    #[inline]
    fn enter_window_of(&mut self, traversal: Traversal) {
        let address = traversal.address().0;
        if !self.window.contains(address) {
            self.find_window(CodeAddress { address, thumb: false });
        }
    }

    /// Tells a sink that only counts of the paths that have been counted for it.
    pub(super) fn deliver_counts(&mut self) {
        if self.graph.buffers.counts.is_empty() {
            return;
        }
        let mut counts = std::mem::take(&mut self.graph.buffers.counts);
        counts.drain(|path, times| self.sink.repeated(self.graph, self.graph.path(path), times));
        self.graph.buffers.counts = counts;
    }
}
