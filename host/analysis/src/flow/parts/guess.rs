//! Holds the flow of a guess until it is known to be right.

use coretrail_decode::{Edge, Event, Graph, Traversal};

use crate::flow::{
    paths::{PathTime, Paths},
    visitor::{Attribution, Detail, Visitor},
};

/// One call of a visitor's method.
enum Call {
    /// The calls after this one have this attribution.
    Attribution(Attribution),
    /// The number of edges.
    Edges(usize),
    /// The numbers of traversals and of times.
    Paths(usize, usize),
    Event(Event),
    Turn(u32),
}

/// Stores the calls that it gets, in order to repeat them on another visitor.
pub(super) struct HeldFlow {
    detail: Detail,
    by: Option<Attribution>,
    calls: Vec<Call>,
    edges: Vec<Edge>,
    traversals: Vec<Traversal>,
    times: Vec<PathTime>,
}

impl HeldFlow {
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            by: None,
            calls: Vec::new(),
            edges: Vec::new(),
            traversals: Vec::new(),
            times: Vec::new(),
        }
    }

    /// Forgets the calls, but keeps the memory for the next guess.
    pub fn clear(&mut self) {
        self.by = None;
        self.calls.clear();
        self.edges.clear();
        self.traversals.clear();
        self.times.clear();
    }

    pub fn replay(&self, graph: &Graph, visitor: &mut dyn Visitor) {
        let mut edges = self.edges.as_slice();
        let mut traversals = self.traversals.as_slice();
        let mut times = self.times.as_slice();
        let Some(mut by) = self.by.as_ref() else { return };
        for call in &self.calls {
            match *call {
                Call::Attribution(ref next) => by = next,
                Call::Edges(len) => {
                    visitor.edges(by, graph, edges.split_off(..len).unwrap_or_default());
                }
                Call::Paths(len, count) => {
                    let traversals = traversals.split_off(..len).unwrap_or_default();
                    let times = times.split_off(..count).unwrap_or_default();
                    visitor.paths(by, graph, Paths { traversals, times });
                }
                Call::Event(event) => visitor.event(by, graph, event),
                Call::Turn(turn) => visitor.turn(turn),
            }
        }
    }

    fn push(&mut self, by: &Attribution, call: Call) {
        if self.by.as_ref() != Some(by) {
            self.by = Some(*by);
            self.calls.push(Call::Attribution(*by));
        }
        self.calls.push(call);
    }
}

impl Visitor for HeldFlow {
    fn detail(&self) -> Detail {
        self.detail
    }

    fn edges(&mut self, by: &Attribution, _: &Graph, edges: &[Edge]) {
        self.edges.extend_from_slice(edges);
        self.push(by, Call::Edges(edges.len()));
    }

    fn paths(&mut self, by: &Attribution, _: &Graph, paths: Paths<'_>) {
        self.traversals.extend_from_slice(paths.traversals);
        self.times.extend_from_slice(paths.times);
        self.push(by, Call::Paths(paths.traversals.len(), paths.times.len()));
    }

    fn event(&mut self, by: &Attribution, _: &Graph, event: Event) {
        self.push(by, Call::Event(event));
    }

    fn turn(&mut self, turn: u32) {
        self.calls.push(Call::Turn(turn));
    }
}
