//! Finds, without any code, the points at which user code did not carry on where it had stopped.

use std::cell::RefCell;

use coretrail_decode::{
    Address, Context, Edge, Event, GapReason, Graph, ImageId, Memory, Region, Resume, Sink, SpaceId,
};
use rustc_hash::FxHashMap;

use crate::flow::attribute::{
    extent::Extent,
    rescan::{decode, is_user},
};

/// A point at which a thread's user code did not simply carry on.
#[derive(Clone, Copy)]
pub(super) struct Landing {
    pub offset: u64,
    pub address: Address,
    /// It had stopped at another address, so it took a signal or ran elsewhere meanwhile.
    pub moved: bool,
    pub after_loss: bool,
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

/// The landings of each thread ID, in order.
pub(super) fn landings(extent: &Extent<'_>) -> FxHashMap<Option<u32>, Vec<Landing>> {
    let losses = extent.chunk.follows_loss.into();
    let state = RefCell::new(Scan { broke: true, losses, ..Scan::default() });
    decode(extent, Scanner(extent, &state));
    state.take().landings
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
