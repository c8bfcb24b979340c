//! The last things that a thread did before its program crashed.

use std::collections::VecDeque;

use coretrail_decode::{Address, BlockId, Branch, Edge, Event, FileOffset, Graph, ImageId, Region};

use super::{
    Break, Call, CallEvent, Exit, Moment,
    event::{Step, Steps},
    machine::Machine,
};
use crate::{
    Input,
    profile::{Filter, FunctionId, Functions, Scope},
    tasks::ThreadId,
    trace::{
        Collector, Health, Place, Visitor,
        ordered::{Doubt, OrderedVisitor},
    },
};

/// How many calls, and how many branches, are kept.
const KEPT: usize = 32;

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    pub function: FunctionId,
    pub image: ImageId,
    pub offset: FileOffset,
}

#[derive(Clone, Copy, Debug)]
pub struct LastFrame {
    pub call: Call,
    /// Where the frame stands: at its call, or at the instruction that did not run.
    pub site: Option<Spot>,
}

#[derive(Clone, Copy, Debug)]
pub enum LastCall {
    Call { call: Call, depth: usize },
    Gap(Break),
}

#[derive(Clone, Copy, Debug)]
pub struct LastBranch {
    pub branch: Branch,
    pub taken: bool,
    pub from: Spot,
    pub address: Address,
    /// What ran next, unless the flow broke.
    pub to: Option<Spot>,
}

/// The end of one thread's trace. What the kernel did about the crash is left out.
#[derive(Debug)]
pub struct Ending {
    pub functions: Functions,
    pub scope: Scope,
    /// The exception that ended the flow, and the first instruction that did not run.
    pub exception: Option<(u16, Option<Address>)>,
    /// Innermost first.
    pub stack: Vec<LastFrame>,
    /// Oldest first.
    pub calls: Vec<LastCall>,
    /// Oldest first.
    pub branches: Vec<LastBranch>,
}

#[derive(Default)]
struct Calls {
    /// Each with the block that called it.
    stack: Vec<(Call, Option<BlockId>)>,
    site: Option<BlockId>,
    recent: VecDeque<LastCall>,
    /// The depth from which the frames are the kernel's.
    handler: Option<usize>,
}

#[derive(Default)]
struct Recorder(Vec<Calls>);

fn keep<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() > KEPT {
        list.pop_front();
    }
    list.push_back(item);
}

impl Steps for Recorder {
    const SITES: bool = true;

    fn step(&mut self, at: &Moment, step: Step) {
        let calls = at.track.slot(&mut self.0);
        let depth = calls.stack.len();
        match step {
            Step::Site(block) => calls.site = Some(block),
            Step::Reveal(call) => calls.stack.push((call, None)),
            Step::Event(CallEvent::Enter(call)) => {
                if call.link == super::Link::Exception && at.scope.thread.is_some() {
                    calls.handler.get_or_insert(depth);
                }
                calls.stack.push((call, calls.site.take()));
                if calls.handler.is_none() && !call.stub {
                    keep(&mut calls.recent, LastCall::Call { call, depth });
                }
            }
            Step::Event(CallEvent::Leave(call, exit)) if exit != Exit::End => {
                let site = calls.stack.pop().and_then(|(_, site)| site);
                calls.site = site.filter(|_| call.stub && exit == Exit::Return);
                // A cut in the kernel is followed by more of the kernel.
                let stays = |handler| handler + usize::from(exit != Exit::Cut) < depth;
                calls.handler = calls.handler.filter(|&handler| stays(handler));
            }
            Step::Event(CallEvent::Gap(why)) if calls.handler.is_none() => {
                keep(&mut calls.recent, LastCall::Gap(why));
            }
            _ => {}
        }
    }
}

/// The end of a track's flow in user code, or in the kernel.
#[derive(Default)]
struct Tail {
    scope: Scope,
    /// `None` where the flow broke.
    edges: VecDeque<Option<(Edge, Region)>>,
    exception: Option<(u16, Option<Address>)>,
    /// Its place among the tails of all tracks.
    order: u64,
}

struct Watcher<'a> {
    input: &'a Input,
    filter: Filter,
    machine: Machine<'a, Recorder>,
    /// By track: user code, the kernel, and which of them ran last.
    tails: Vec<([Tail; 2], usize)>,
    batches: u64,
}

impl Visitor for Watcher<'_> {
    fn edges(&mut self, place: &Place, graph: &Graph, edges: &[Edge]) {
        self.machine.edges(place, graph, edges);
        let Some(id) = self.machine.track_of(place.source) else { return };
        let (tails, last) = id.slot(&mut self.tails);
        *last = self.input.images.get(place.region.image).is_kernel().into();
        self.batches += 1;
        let tail = &mut tails[*last];
        (tail.scope, tail.exception, tail.order) = (place.scope, None, self.batches);
        for &edge in &edges[edges.len().saturating_sub(KEPT + 1)..] {
            keep(&mut tail.edges, Some((edge, place.region)));
        }
    }

    fn event(&mut self, place: &Place, graph: &Graph, event: Event) {
        self.machine.event(place, graph, event);
        let Some(id) = self.machine.track_of(place.source) else { return };
        let (tails, last) = id.slot(&mut self.tails);
        let tail = &mut tails[*last];
        if tail.scope.cpu == place.scope.cpu && event.breaks_flow() {
            if let Event::Exception { number, return_address, .. } = event {
                tail.exception = Some((number, return_address));
            }
            if tail.edges.back().is_some_and(Option::is_some) {
                keep(&mut tail.edges, None);
            }
        }
    }
}

impl OrderedVisitor for Watcher<'_> {
    fn doubt(&mut self, thread: ThreadId, doubt: Doubt) {
        self.machine.doubt(thread, doubt);
    }
}

impl Ending {
    /// Finds the ending of the admitted thread that most likely crashed: one that ended in a fault, else
    /// one that was raising a signal, else the last to run.
    pub fn collector(input: &Input, filter: Filter) -> impl Collector<Output = Option<Self>> {
        let machine = Machine::new(input, Functions::default(), Recorder::default());
        Watcher { input, filter, machine, tails: Vec::new(), batches: 0 }
    }
}

impl Collector for Watcher<'_> {
    type Output = Option<Ending>;

    const FOLLOWS_THREADS: bool = true;

    fn conclude(self, graph: &Graph, _: &Health) -> Option<Ending> {
        let Self { input, filter, machine, tails, .. } = self;
        let (Recorder(calls), mut functions, _) = machine.finish();

        let threads = tails.into_iter().zip(calls).filter_map(|((tails, _), calls)| {
            let (kernel, tail) = tails.into_iter().enumerate().find(|(_, tail)| tail.order > 0)?;
            filter.admits(input, tail.scope).then_some((tail, calls, kernel == 1))
        });
        let (tail, mut calls, kernel) = threads.max_by_key(|(tail, calls, _)| {
            let faulted = matches!(tail.exception, Some((3 | 6 | 7 | 10..=12, _)));
            let raising = calls.stack.iter().any(|(call, _)| {
                let name = functions[call.function].name.trim_start_matches('_');
                ["abort", "raise", "gsignal", "kill", "tgkill", "pthread_kill"].contains(&name)
            });
            (faulted, raising, tail.order)
        })?;

        let is_shown = |call: &Call| {
            let image = functions[call.function].image;
            kernel || !image.is_some_and(|image| input.images.get(image).is_kernel())
        };
        calls.stack.retain(|(call, _)| is_shown(call));
        calls.recent.retain(|last| !matches!(last, LastCall::Call { call, .. } if !is_shown(call)));

        let mut spot = |image, offset| Spot {
            function: functions.traced(&input.images, image, offset),
            image,
            offset,
        };
        let last_region = tail.edges.iter().flatten().next_back().map(|&(_, region)| region);
        let stop = tail.exception.and_then(|(_, address)| address).zip(last_region);
        let stopped_at =
            stop.filter(|(address, region)| region.contains(*address)).map(|(address, region)| {
                spot(region.image, FileOffset(address.0.wrapping_sub(region.bias())))
            });
        let mut branches = Vec::new();
        for (at, entry) in tail.edges.iter().enumerate() {
            let Some((edge, region)) = entry else { continue };
            let block = graph.block(edge.block());
            let next = tail.edges.get(at + 1).copied().flatten();
            let next = next.map(|(edge, _)| graph.block(edge.block()));
            branches.extend(block.branch.map(|branch| LastBranch {
                branch,
                taken: edge.taken(),
                from: spot(block.image, block.last()),
                address: region.address(block.last()),
                to: next.map(|next| spot(next.image, next.offset)),
            }));
        }
        let (mut stack, mut site) = (Vec::new(), stopped_at);
        for &(call, called_from) in calls.stack.iter().rev() {
            stack.push(LastFrame { call, site });
            site = called_from.map(|id| spot(graph.block(id).image, graph.block(id).last()));
        }
        Some(Ending {
            functions,
            scope: tail.scope,
            exception: tail.exception,
            stack,
            calls: calls.recent.into(),
            branches,
        })
    }
}
