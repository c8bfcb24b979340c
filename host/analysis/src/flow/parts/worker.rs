//! Decodes parts on one thread.

use std::{mem, sync::Arc};

use coretrail_decode::Graph;
use coretrail_input::{
    Input,
    model::{SourceId, Trace},
};

use super::{
    cutter::{After, Part, PartStart, Sizes, Strand},
    guess::HeldFlow,
    lane::{Lane, Lanes, Step, Workspace},
};
use crate::flow::{
    attribute::{SpaceIds, Spaces},
    health::Health,
    paths::Ruler,
    visitor::{Detail, Visitor},
};

/// After this many bytes of a strand, the visitor is asked whether it is done.
const SLAB: usize = 64 << 10;

/// Decodes parts of any chunks, in any order, into one graph.
pub(crate) struct Worker<'a> {
    trace: &'a Trace,
    workspace: Workspace<'a>,
    /// The stores of earlier guesses, whose memory is used again.
    spare: Vec<HeldFlow>,
}

/// A strand that was decoded before the state at its start was known.
pub(super) struct Guess<'a> {
    source: SourceId,
    start: Lane<'a>,
    end: Lane<'a>,
    flow: HeldFlow,
    health: Health,
}

impl<'a> Guess<'a> {
    /// Returns whether the guess began in the state in which the previous part ended.
    pub fn is_right(&self, lanes: &Lanes<'a>) -> bool {
        lanes.get(&self.source).is_some_and(|lane| lane.agrees_with(&self.start))
    }
}

impl<'a> Worker<'a> {
    /// Workers that take over lanes from each other must be given clones of the same `ids`.
    pub fn new(input: &'a Input, trace: &'a Trace, ids: SpaceIds, sizes: Sizes) -> Self {
        let graph = sizes.path_limit.into_iter().fold(Graph::new(), Graph::with_path_limit);
        let spaces = Spaces::new(input, ids);
        let (health, ruler) = (Health::new(trace), Ruler::default());
        let workspace = Workspace { graph, spaces, health, ruler, timestamps: Vec::new() };
        Self { trace, workspace, spare: Vec::new() }
    }

    /// Decodes a part, and returns what is needed to decode it again. Returns `None` if the worker
    /// with the previous part has given up.
    pub fn decode(
        &mut self,
        mut part: Part<'a>,
        visitor: &mut dyn Visitor,
    ) -> Option<PartStart<'a>> {
        if self.workspace.graph.has_many_paths() {
            visitor.forget_paths(&self.workspace.graph);
            self.workspace.graph.forget_paths();
            self.workspace.ruler = Ruler::default();
        }
        let mut guesses = Vec::new();
        let mut lanes = part.before.take_if_ready();
        for (&source, strand) in &part.strands {
            if lanes.is_none() && strand.is_worth_a_guess() {
                guesses.push(self.guess(source, strand, visitor.detail()));
                lanes = part.before.take_if_ready();
            }
        }
        let lanes = lanes.or_else(|| part.before.wait())?;
        Some(self.complete(part, lanes, guesses, visitor))
    }

    /// Delivers the flow of a part that starts with `lanes`, using the guesses that were right.
    pub(super) fn complete(
        &mut self,
        part: Part<'a>,
        mut lanes: Lanes<'a>,
        mut guesses: Vec<Guess<'a>>,
        visitor: &mut dyn Visitor,
    ) -> PartStart<'a> {
        let Part { id, strands, strays, splitter, after, .. } = part;
        let start = PartStart { id, splitter, lanes: lanes.clone() };
        guesses.retain(|guess| guess.is_right(&lanes));

        visitor.begin_part(id);
        for (source, strand) in strands.into_iter().filter(|(_, strand)| !strand.is_empty()) {
            let lane = lanes
                .entry(source)
                .or_insert_with(|| Box::new(Lane::new(Arc::clone(&strand.owners), 0)));
            match guesses.iter().find(|guess| guess.source == source) {
                Some(guess) => lane.as_mut().clone_from(&guess.end),
                None => self.decode_strand(lane, &strand, visitor),
            }
        }
        match after {
            After::Part(next) => {
                // The next part may be waiting, so it gets the state before the guesses are played.
                // If its worker has given up, nobody needs the state.
                _ = next.send(lanes);
                self.deliver(guesses, visitor);
            }
            After::End(frames) => {
                self.deliver(guesses, visitor);
                for lane in lanes.values_mut() {
                    lane.step(Step::Finish, &|_| u32::MAX, &mut self.workspace, visitor);
                }
                self.workspace.health.add_frames(frames);
            }
        }
        for (trace_id, len) in strays {
            *self.workspace.health.stray.entry((id.chunk.buffer, trace_id)).or_default() += len;
        }
        visitor.end_part(&self.workspace.graph);
        start
    }

    /// Tells the visitor that the work is over, and returns the health of the decoded parts.
    pub fn finish(self, visitor: &mut dyn Visitor) -> Health {
        visitor.finish(&self.workspace.graph);
        self.workspace.health
    }

    pub(super) fn guess(
        &mut self,
        source: SourceId,
        strand: &Strand<'a>,
        detail: Detail,
    ) -> Guess<'a> {
        let certain = self.take_health();
        let mut flow = self.spare.pop().unwrap_or_else(|| HeldFlow::new(detail));
        let mut start = Lane::new(Arc::clone(&strand.owners), strand.offset);
        let run_up = Step::Decode(&strand.bytes[..strand.run_up]);
        start.step(run_up, &|_| 0, &mut self.workspace, &mut flow);
        flow.clear();
        self.take_health();

        let mut end = start.clone();
        self.decode_strand(&mut end, strand, &mut flow);
        let health = mem::replace(&mut self.workspace.health, certain);
        Guess { source, start, end, flow, health }
    }

    fn deliver(&mut self, guesses: Vec<Guess<'a>>, visitor: &mut dyn Visitor) {
        for Guess { flow, health, .. } in guesses {
            flow.replay(&self.workspace.graph, visitor);
            self.workspace.health.merge(health);
            self.spare.push(flow);
        }
    }

    fn decode_strand(
        &mut self,
        lane: &mut Lane<'a>,
        strand: &Strand<'a>,
        visitor: &mut dyn Visitor,
    ) {
        let losses = strand.losses.iter().map(|&(position, turn)| (position, Some(turn)));
        let mut done = strand.run_up;
        for (end, loss) in losses.chain([(strand.bytes.len(), None)]) {
            for slab in strand.bytes[done..end].chunks(SLAB) {
                if visitor.is_done() {
                    return;
                }
                let turn_at = &|offset| strand.turn_at(offset);
                lane.step(Step::Decode(slab), turn_at, &mut self.workspace, visitor);
            }
            if let Some(turn) = loss {
                lane.step(Step::Lose, &|_| turn, &mut self.workspace, visitor);
            }
            done = end;
        }
    }

    fn take_health(&mut self) -> Health {
        mem::replace(&mut self.workspace.health, Health::new(self.trace))
    }
}
