//! Holds the flow of a guess until it is known to be right.

use coretrail_decode::{Edge, Event, Graph, TimeMark, TimedPaths, Traversal};

use crate::flow::visitor::{Attribution, Detail, Visitor};

/// One call of a visitor's method.
enum Call {
    /// The calls after this one have this attribution.
    Attribution(Attribution),
    /// The number of edges.
    Edges(usize),
    /// The numbers of traversals and of marks.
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
    marks: Vec<TimeMark>,
}

impl HeldFlow {
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            by: None,
            calls: Vec::new(),
            edges: Vec::new(),
            traversals: Vec::new(),
            marks: Vec::new(),
        }
    }

    /// Forgets the calls, but keeps the memory for the next guess.
    pub fn clear(&mut self) {
        self.by = None;
        self.calls.clear();
        self.edges.clear();
        self.traversals.clear();
        self.marks.clear();
    }

    pub fn replay(&self, graph: &Graph, visitor: &mut dyn Visitor) {
        let mut edges = self.edges.as_slice();
        let mut traversals = self.traversals.as_slice();
        let mut marks = self.marks.as_slice();
        let Some(mut by) = self.by.as_ref() else { return };
        for call in &self.calls {
            match *call {
                Call::Attribution(ref next) => by = next,
                Call::Edges(len) => {
                    visitor.edges(by, graph, edges.split_off(..len).unwrap_or_default());
                }
                Call::Paths(len, times) => {
                    let traversals = traversals.split_off(..len).unwrap_or_default();
                    let marks = marks.split_off(..times).unwrap_or_default();
                    visitor.paths(by, graph, TimedPaths { traversals, marks });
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

    fn paths(&mut self, by: &Attribution, _: &Graph, paths: TimedPaths<'_>) {
        self.traversals.extend_from_slice(paths.traversals);
        self.marks.extend_from_slice(paths.marks);
        self.push(by, Call::Paths(paths.traversals.len(), paths.marks.len()));
    }

    fn event(&mut self, by: &Attribution, _: &Graph, event: Event) {
        self.push(by, Call::Event(event));
    }

    fn turn(&mut self, turn: u32) {
        self.calls.push(Call::Turn(turn));
    }
}
