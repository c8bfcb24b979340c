//! Keeps the tail of each track's flow, and makes an [`Ending`] of one.

use std::{collections::VecDeque, ops::Range};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Address, Block, BranchKind, Event, FileOffset, ImageId, Region};
use coretrail_format::records::CodeRange;
use coretrail_input::{
    Input,
    model::{Filter, Scope},
};

use super::{
    calls::{CallSite, Calls, Recorder},
    model::{Ending, KEPT, LastBranch, LastCall, LastFrame, Spot, keep},
};
use crate::{
    calls::{
        event::Call,
        legs::{LastEdge, Legs},
        machine::{Machine, Shard},
        tree::Link,
    },
    flow::{
        Attribution,
        ordered::{Doubt, Reader},
    },
    profile::Functions,
};

/// The end of a track's flow in user code, or in the kernel.
#[derive(Default)]
struct Tail {
    scope: Scope,
    /// The last edges. An entry is `None` where the flow broke.
    edges: VecDeque<Option<(LastEdge, Region)>>,
    exception: Option<(u16, Option<Address>)>,
    /// Something unseen may have run between the last edge and the exception.
    parted: bool,
    at_trigger: bool,
    /// Grows with each batch of flow, so that the tail which ran last has the highest value.
    order: u64,
}

impl Tail {
    fn last_edge(&self) -> Option<(LastEdge, Region)> {
        self.edges.iter().flatten().next_back().copied()
    }

    /// Returns the first instruction that did not run.
    fn stop(&self, input: &Input) -> Option<(ImageId, FileOffset)> {
        let address = self.exception?.1?;
        let near = self.last_edge().map(|(_, region)| region).filter(|it| it.contains(address));
        let view = || input.tasks.view(self.scope.thread, u64::MAX);
        let region = near.or_else(|| input.tasks.resolve(view(), address).map(Region::from))?;
        Some((region.image, FileOffset(address.0.wrapping_sub(region.bias()))))
    }

    /// Returns whether the trigger's probe caused the exception. The probe is a BRK in A64 code, and
    /// an undefined instruction otherwise.
    fn hit_the_probe(&self, input: &Input) -> Option<bool> {
        let trigger = input.trace.as_ref()?.trigger.as_ref()?;
        let (3 | 6, Some(address)) = self.exception? else { return None };
        let (image, offset) = self.stop(input)?;
        let is_there = match CodeRange::parse(&trigger.code) {
            Some(range) if range.image == CodeRange::KERNEL => range.offset == address.0,
            Some(range) => range.offset == offset.0,
            None => {
                let symbol = input.images.get(image).symbols().at(offset)?;
                symbol.start == offset && trigger.code.strip_suffix("@kernel")? == symbol.name
            }
        };
        Some(is_there && input.tasks.thread(self.scope.thread?).tid == trigger.tid)
    }
}

pub(crate) struct Watcher<'a> {
    input: &'a Input,
    filter: Filter,
    machine: Machine<Recorder>,
    /// For each track: the tails of its user code and of the kernel, and the index of the one that
    /// ran last.
    tails: Vec<([Tail; 2], usize)>,
    batches: u64,
    /// An admitted thread has reached the trigger, so whatever follows is left out.
    triggered: bool,
}

impl<'a> Watcher<'a> {
    /// How many edges the legs must keep from the end of each batch. The last branches need one
    /// more than their number, for the target of the last.
    pub const EDGES: usize = KEPT + 1;

    pub fn new(input: &'a Input, filter: Filter) -> Self {
        let machine = Machine::new(input, Shard::ALL, Recorder::default());
        Self { input, filter, machine, tails: Vec::new(), batches: 0, triggered: false }
    }
}

impl Reader<Legs> for Watcher<'_> {
    fn flow(&mut self, by: &Attribution, legs: &Legs, entries: Range<usize>) {
        if self.triggered {
            return;
        }
        self.machine.flow(by, legs, entries.clone());
        let Some(id) = self.machine.track_of(by.source) else { return };
        let (tails, last) = id.slot(&mut self.tails);
        *last = self.input.images.get(by.region.image).is_kernel().into();
        self.batches += 1;
        let tail = &mut tails[*last];
        tail.scope = by.scope;
        tail.order = self.batches;
        tail.exception = None;
        tail.parted = false;
        let edges = legs.last_edges(entries);
        for &edge in &edges[edges.len().saturating_sub(Self::EDGES)..] {
            keep(&mut tail.edges, Some((edge, by.region)));
        }
    }

    fn event(&mut self, by: &Attribution, event: Event) {
        if self.triggered {
            return;
        }
        self.machine.event(by, event);
        let Some(id) = self.machine.track_of(by.source) else { return };
        let (tails, last) = id.slot(&mut self.tails);
        let tail = &mut tails[*last];
        if tail.scope.cpu != by.scope.cpu || !event.breaks_flow() {
            return;
        }
        match event {
            Event::Exception { number, return_address, .. } => {
                let earlier = tail.exception.replace((number, return_address));
                tail.parted |= earlier.is_some_and(|(_, address)| address != return_address);
                tail.at_trigger = tail.hit_the_probe(self.input) == Some(true)
                    && self.filter.admits(self.input, tail.scope);
                self.triggered = tail.at_trigger;
            }
            // After an exception, the comparison of addresses above decides.
            _ if tail.exception.is_some() => {}
            _ => tail.parted = true,
        }
        if tail.edges.back().is_some_and(Option::is_some) {
            keep(&mut tail.edges, None);
        }
    }

    fn doubt(&mut self, thread: ThreadId, doubt: Doubt) {
        if !self.triggered {
            self.machine.doubt(thread, doubt);
        }
    }
}

impl Watcher<'_> {
    /// Returns the ending of the admitted thread that most likely crashed. That is one that ended
    /// in a fault, or else one that was raising a signal, or else the last to run. If a thread
    /// reached the trigger, its trace counts only up to there.
    pub fn finish(self, functions: Functions) -> Option<Ending> {
        let Self { input, filter, machine, tails, .. } = self;
        let (Recorder(calls), _) = machine.finish();

        let threads = tails.into_iter().zip(calls).filter_map(|((tails, _), calls)| {
            let ran = tails.into_iter().enumerate().filter(|(_, tail)| tail.order > 0);
            let (kernel, tail) = ran.min_by_key(|(_, tail)| !tail.at_trigger)?;
            filter.admits(input, tail.scope).then_some((tail, calls, kernel == 1))
        });
        let (tail, mut calls, kernel) = threads.max_by_key(|(tail, calls, _)| {
            let faulted = matches!(tail.exception, Some((3 | 6 | 7 | 10..=12, _)));
            let raising = calls.stack.iter().any(|(call, _)| {
                let name = functions[call.function].name.trim_start_matches('_');
                ["abort", "raise", "gsignal", "kill", "tgkill", "pthread_kill"].contains(&name)
            });
            (tail.at_trigger, faulted, raising, tail.order)
        })?;

        let is_shown = |call: &Call| {
            let image = functions[call.function].image;
            kernel || !image.is_some_and(|image| input.images.get(image).is_kernel())
        };
        calls.stack.retain(|(call, _)| is_shown(call));
        calls.recent.retain(|last| !matches!(last, LastCall::Call { call, .. } if !is_shown(call)));
        Some(Spots { input, functions }.ending(&tail, calls))
    }
}

/// Names the instructions of an ending.
struct Spots<'a> {
    input: &'a Input,
    functions: Functions,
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
        let chain = self.input.inline_chain(spot.image, spot.offset).unwrap_or_default();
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
            let Some((edge, region)) = entry else { continue };
            let block = &edge.block;
            let next = tail.edges.get(at + 1).copied().flatten();
            let next = next.map(|(edge, _)| edge.block);
            branches.extend(block.branch.map(|branch| LastBranch {
                branch,
                taken: edge.taken,
                from: self.end_of(block),
                address: region.address(block.last()),
                to: next.map(|next| self.at(next.image, next.offset)),
            }));
        }
        branches
    }

    fn ending(mut self, tail: &Tail, mut calls: Calls) -> Ending {
        let mut site = tail.stop(self.input).map(|(image, offset)| self.at(image, offset));
        let mut branches = self.branches(tail);
        // A stack changes only when a branch's target runs, and the last branch's target did not.
        let pending = tail.last_edge().filter(|_| tail.exception.is_some() && !tail.parted);
        let pending = pending.and_then(|(edge, _)| {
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
                    keep(&mut calls.recent, LastCall::Call { call, depth: calls.stack.len() });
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
            functions: self.functions,
            scope: tail.scope,
            exception: tail.exception,
            at_trigger: tail.at_trigger,
            stack,
            calls: calls.recent.into(),
            branches,
        }
    }
}
