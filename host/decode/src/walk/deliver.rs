//! Hands edges, paths and events to the sink, each in the form that the sink asks for.

use super::Walk;
use crate::graph::Traversals;
use crate::packet::{CodeAddress, Elements, Time, TimeMark};
use crate::{Edge, Event, Memory, Sink, TimedPaths, Traversal};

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
        while let Some(mark) = elements.next_time().filter(|mark| mark.position <= position) {
            elements.times_delivered += 1;
            match mark.time {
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
    /// Time elements fall anywhere, so if paths ended at them, the memo would fill with every part of
    /// every path. A path with one inside therefore goes whole, or edge by edge if the sink must have
    /// the time in its place.
    #[inline(never)]
    pub(super) fn deliver_paths(
        &mut self,
        batch: &mut Traversals,
        elements: &mut Elements,
        end: u32,
    ) {
        let traversals = &batch.list[..std::mem::take(&mut batch.len)];
        let Some((first, &last)) = traversals.first().zip(traversals.last()) else { return };
        if self.sink.needs_in_place(elements.times_before(end)) {
            self.push_paths_and_times(traversals, elements, end);
        } else if self.sink.takes_paths() {
            self.deliver_times(elements, first.atom);
            let marks = elements.times_before(end);
            let paths = TimedPaths { traversals, marks };
            self.state.timestamp = paths.last_timestamp().or(self.state.timestamp);
            self.flush();
            self.graph.paths.are_held = true;
            self.sink.timed_paths(self.graph, paths);
            elements.times_delivered += marks.len();
        } else {
            self.push_paths(traversals);
        }
        self.enter_window_of(last);
    }

    fn push_paths_and_times(&mut self, mut rest: &[Traversal], elements: &mut Elements, end: u32) {
        while let Some(TimeMark { position, .. }) = elements.next_time()
            && position < end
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
