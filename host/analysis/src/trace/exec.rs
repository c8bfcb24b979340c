//! Finds where in a chunk a thread ID passed to another program.
//!
//! Trace rarely shares a clock with the side-band, and `exec` keeps the thread ID. Two static
//! programs even share their addresses. So the chunk is scanned once, without code, for the points
//! at which user code resumed somewhere other than where it had stopped. The resumption at a new
//! program's entry point is its `exec`.

use std::{cell::RefCell, ops::Range};

use coretrail_decode::{
    Address, Context, Decoder, Edge, Event, GapReason, Graph, ImageId, Memory, Region, Resume,
    Sink, SpaceId,
};
use rustc_hash::FxHashMap;

use super::{Piece, Splitter, owners::Extent};
use crate::tasks::{Mapping, ThreadId};

/// For each thread ID, the stream offsets from which each of its holders has it.
#[derive(Default)]
pub(super) struct Handovers(FxHashMap<u32, Vec<(u64, ThreadId)>>);

impl Handovers {
    pub fn find(extent: &Extent<'_>) -> Self {
        let landings = scan(extent);
        let mut handovers = Self::default();
        // Trace that names no thread could be that of any which ran.
        let unnamed = landings.get(&None).into_iter().flat_map(|landings| {
            let threads = extent.input.tasks.threads();
            threads.map(move |(_, thread)| (thread.tid, landings))
        });
        let named = landings.iter().filter_map(|(tid, landings)| Some(((*tid)?, landings)));
        for (tid, landings) in named.chain(unnamed) {
            let holders = extent.input.tasks.holders(tid, &extent.window);
            if holders.len() > 1 {
                let plan = || Succession { extent, tid, holders }.assign(landings);
                handovers.0.entry(tid).or_insert_with(plan);
            }
        }
        handovers
    }

    pub fn holder(&self, tid: u32, offset: u64) -> Option<ThreadId> {
        let plan = self.0.get(&tid)?;
        let reached = plan.partition_point(|&(from, _)| from <= offset);
        Some(plan.get(reached.max(1) - 1)?.1)
    }
}

/// A point at which a thread's user code did not simply carry on.
#[derive(Clone, Copy)]
struct Landing {
    offset: u64,
    address: Address,
    /// It had stopped at another address, so it took a signal or ran elsewhere meanwhile.
    moved: bool,
    after_loss: bool,
}

/// The holders of one thread ID during a chunk.
struct Succession<'a> {
    extent: &'a Extent<'a>,
    tid: u32,
    holders: &'a [ThreadId],
}

impl Succession<'_> {
    fn assign(&self, landings: &[Landing]) -> Vec<(u64, ThreadId)> {
        let (visits, last) = self.visits();
        let mut visits = visits.into_iter();
        let mut current = visits.next().unwrap_or(0).min(last);
        let mut plan = Vec::new();
        for (i, landing) in landings.iter().enumerate() {
            let later = current + usize::from(i > 0)..last + 1;
            let maps = |holder: &usize| !self.mappings(*holder, landing.address).is_empty();
            let next = self.entered(later.clone(), landing.address).or_else(|| {
                if landing.after_loss {
                    // What survives a loss is the newest trace, up to the next `exec` in sight.
                    let mut execs = landings[i + 1..].iter().take(64);
                    let exec = execs.find_map(|l| self.entered(current + 1..last + 1, l.address));
                    return (current..exec.unwrap_or(last + 1)).rfind(maps);
                }
                let visit = landing.moved.then(|| visits.next()).flatten().unwrap_or(0);
                (visit.max(current)..=last).chain(current..=last).find(maps)
            });
            current = next.unwrap_or(current);
            if plan.last().is_none_or(|&(_, holder)| holder != self.holders[current]) {
                plan.push((landing.offset, self.holders[current]));
            }
        }
        plan
    }

    /// The holder at each arrival on the source's CPU from another, and the last to run there.
    fn visits(&self) -> (Vec<usize>, usize) {
        let Extent { input, source, window, .. } = self.extent;
        let holder_at = |time| {
            self.holders.partition_point(|&id| input.tasks.thread(id).since <= time).max(1) - 1
        };
        let (mut visits, mut last, mut previous) = (Vec::new(), None, None);
        for run in input.tasks.schedule.of(self.tid, window) {
            if Some(run.cpu) == source.cpu {
                visits.extend((previous != source.cpu).then(|| holder_at(run.start)));
                last = Some(holder_at(run.end));
            }
            previous = Some(run.cpu);
        }
        (visits, last.unwrap_or(self.holders.len() - 1))
    }

    fn mappings(&self, holder: usize, address: Address) -> Vec<Mapping> {
        let tasks = &self.extent.input.tasks;
        let view = |time| tasks.view(Some(self.holders[holder]), time);
        tasks.resolve_during(view(0), view(*self.extent.window.end()), address)
    }

    /// The first of `holders` whose program begins at `address`.
    fn entered(&self, mut holders: Range<usize>, address: Address) -> Option<usize> {
        let input = self.extent.input;
        let is_entry =
            |map: &Mapping| input.images.get(map.image).entry() == Some(map.offset_of(address));
        holders.find(|&holder| {
            input.tasks.thread(self.holders[holder]).by_exec
                && self.mappings(holder, address).iter().any(is_entry)
        })
    }
}

#[derive(Default)]
struct Scan {
    context: Context,
    /// The flow broke for some reason other than the scan's own lack of code.
    broke: bool,
    losses: u32,
    /// For each thread: where its user code stopped, and how many losses it has seen.
    threads: FxHashMap<Option<u32>, (Option<Address>, u32)>,
    landings: FxHashMap<Option<u32>, Vec<Landing>>,
}

#[derive(Clone, Copy)]
struct Scanner<'a>(&'a Extent<'a>, &'a RefCell<Scan>);

fn scan(extent: &Extent<'_>) -> FxHashMap<Option<u32>, Vec<Landing>> {
    let losses = extent.chunk.follows_loss.into();
    let state = RefCell::new(Scan { broke: true, losses, ..Scan::default() });
    let (mut memory, mut sink) = (Scanner(extent, &state), Scanner(extent, &state));
    let (mut decoder, mut graph) = (Decoder::new(&extent.source.config), Graph::new());
    let mut splitter = Splitter::new(extent.chunk);
    let mut each = |piece: Piece<'_>| match piece {
        Piece::Data(id, bytes) if id == extent.id => {
            decoder.decode(bytes, &mut graph, &mut memory, &mut sink);
        }
        Piece::Loss(id) if id == extent.id => decoder.lose(&mut graph, &mut memory, &mut sink),
        _ => {}
    };
    while splitter.next_slab(&mut each) > 0 {}
    decoder.finish(&mut graph, &mut memory, &mut sink);
    state.take().landings
}

fn is_user(context: &Context) -> bool {
    context.el.is_none_or(|el| el == 0)
}

impl Memory for Scanner<'_> {
    fn select(&mut self, resume: &Resume) -> SpaceId {
        let scan = &mut *self.1.borrow_mut();
        if std::mem::take(&mut scan.broke) && is_user(&resume.context) {
            let tid = self.0.tid(&resume.context);
            let (stopped, losses) =
                scan.threads.insert(tid, (None, scan.losses)).unwrap_or_default();
            // A restarted system call resumes one instruction back.
            let carries_on = stopped.is_some_and(|at| at.0.wrapping_sub(resume.address.0) <= 4);
            if !carries_on {
                scan.landings.entry(tid).or_default().push(Landing {
                    offset: resume.offset,
                    address: resume.address,
                    moved: stopped.is_some(),
                    after_loss: losses != scan.losses,
                });
            }
        }
        SpaceId(0)
    }

    fn locate(&mut self, _: SpaceId, _: Address) -> Option<Region> {
        None
    }

    fn code(&mut self, _: ImageId) -> &[u8] {
        &[]
    }
}

impl Sink for Scanner<'_> {
    fn edges(&mut self, _: &Graph, _: &[Edge]) {}

    fn event(&mut self, _: &Graph, event: Event) {
        let scan = &mut *self.1.borrow_mut();
        match event {
            Event::Context(context) => {
                scan.broke |= std::mem::replace(&mut scan.context, context) != context
            }
            Event::Gap(gap) if gap.reason == GapReason::NoImage => {}
            Event::Gap(_) => (scan.broke, scan.losses) = (true, scan.losses.wrapping_add(1)),
            Event::Exception { return_address, .. } => {
                scan.broke = true;
                if is_user(&scan.context) {
                    scan.threads.entry(self.0.tid(&scan.context)).or_default().0 = return_address;
                }
            }
            Event::TraceOn { .. } => scan.broke = true,
            _ => {}
        }
    }
}
