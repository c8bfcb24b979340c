//! Names the instructions and the frames at the end of a track.

use coretrail_decode::{Block, BranchKind, FileOffset, ImageId};
use coretrail_input::Input;

use super::{
    calls::{CallSite, Calls},
    loops::folded,
    model::{Ending, KEPT, LastBranch, LastCall, LastFrame, Spot, keep},
    tail::{SinceEdge, Tail},
};
use crate::{
    calls::{event::Call, tree::Link},
    profile::Functions,
};

/// Names the instructions of an ending.
pub(super) struct Spots<'a> {
    pub input: &'a Input,
    pub functions: Functions,
}

impl Spots<'_> {
    fn at(&mut self, image: ImageId, offset: FileOffset) -> Spot {
        Spot { function: self.functions.traced(&self.input.images, image, offset), image, offset }
    }

    fn end_of(&mut self, block: &Block) -> Spot {
        self.at(block.image, block.last())
    }

    fn call_at(&mut self, (function, offset): CallSite) -> Option<Spot> {
        Some(self.at(self.functions[function].image?, offset))
    }

    /// Returns the frames of the inlined functions at `spot`, innermost first.
    fn inlined_frames(&mut self, spot: Spot) -> Vec<LastFrame> {
        let lines = self.input.images.get(spot.image).lines();
        let chain = lines.and_then(|lines| lines.inline_chain(spot.offset)).unwrap_or_default();
        let frame = |(inlined_above, name): (usize, &String)| {
            let function = self.functions.inlined(&self.input.images, spot.image, name);
            let call = Call::inlined(function);
            LastFrame { call, site: Some(Spot { function, ..spot }), inlined_above }
        };
        chain.iter().rev().enumerate().map(frame).collect()
    }

    fn branches(&mut self, tail: &Tail) -> Vec<LastBranch> {
        let mut branches = Vec::new();
        for (at, entry) in tail.edges.iter().enumerate() {
            let Some(edge) = entry else { continue };
            let block = &edge.block;
            let next = tail.edges.get(at + 1).copied().flatten();
            let next = next.map(|edge| edge.block);
            branches.extend(block.branch.map(|branch| LastBranch {
                branch,
                taken: edge.taken,
                from: self.end_of(block),
                address: edge.address,
                to: next.map(|next| self.at(next.image, next.offset)),
                repetition: None,
            }));
        }
        branches
    }

    /// Describes the end of one thread. The result's `functions` are left for the caller to fill in.
    pub fn ending(&mut self, tail: &Tail, mut calls: Calls, in_kernel: bool) -> Ending {
        let is_shown = |call: &Call| {
            let image = self.functions[call.function].image;
            in_kernel || !image.is_some_and(|image| self.input.images.get(image).is_kernel())
        };
        calls.stack.retain(|(call, _)| is_shown(call));
        calls.recent.retain(|last| !matches!(last, LastCall::Call { call, .. } if !is_shown(call)));

        let mut site = tail.stop(self.input).map(|(image, offset)| self.at(image, offset));
        let mut branches = self.branches(tail);
        // A stack changes only when a branch's target runs, and the last branch's target did not.
        let is_at_target = tail.exception.is_some() && tail.since != SinceEdge::UnseenFlow;
        let pending = tail.last_edge().filter(|_| is_at_target);
        let pending = pending.and_then(|edge| {
            let branch = edge.block.branch.filter(|_| edge.taken)?;
            Some((edge.block, branch.kind))
        });
        if let Some((block, kind)) = pending {
            branches.last_mut().into_iter().for_each(|last| last.to = site);
            let top = calls.stack.last().map(|(call, _)| call.function);
            let entered = site.is_some_and(|spot| {
                let symbol = self.functions[spot.function].symbol.as_ref();
                symbol.is_some_and(|symbol| symbol.start == spot.offset)
            });
            match site {
                Some(spot) if kind != BranchKind::Call && Some(spot.function) == top => {}
                Some(spot) if kind == BranchKind::Call || entered => {
                    let own = match kind {
                        BranchKind::Call => {
                            (Link::Call, Some((self.end_of(&block).function, block.last())))
                        }
                        _ => (Link::Jump, None),
                    };
                    let stub = calls.stack.pop_if(|(call, _)| call.stub);
                    let (link, from) = stub.map_or(own, |(stub, from)| (stub.link, from));
                    let function = spot.function;
                    let call = Call { function, link, entered, inferred: false, stub: false };
                    keep(
                        &mut calls.recent,
                        KEPT,
                        LastCall::Call { call, depth: calls.stack.len() },
                    );
                    calls.stack.push((call, from));
                }
                _ => site = Some(self.end_of(&block)),
            }
        }
        let mut stack = Vec::new();
        for &(call, called_from) in calls.stack.iter().rev() {
            let inlined = site.filter(|spot| spot.function == call.function);
            let inlined = inlined.map(|spot| self.inlined_frames(spot)).unwrap_or_default();
            let inlined_above = inlined.len();
            stack.extend(inlined);
            stack.push(LastFrame { call, site, inlined_above });
            site = called_from.and_then(|call| self.call_at(call));
        }
        Ending {
            functions: Functions::default(),
            handler: None,
            stopped_at_target: pending.is_some(),
            threads: Vec::new(),
            scope: tail.scope,
            exception: tail.exception,
            at_trigger: tail.at_trigger,
            stack,
            calls: calls.recent.into(),
            branches: folded(&branches, KEPT, tail.edges.len() == Tail::EDGES),
        }
    }
}
