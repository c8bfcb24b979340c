//! Finds, without any code, the points at which user code did not carry on where it had stopped.

use coretrail_decode::{Address, Context, Event, GapReason, Resume};
use rustc_hash::FxHashMap;

use crate::flow::attribute::{
    extent::Extent,
    rescan::{Scan, is_user, without_code},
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
struct LandingScan {
    context: Context,
    /// The flow broke for some reason other than the scan's own lack of code.
    broke: bool,
    losses: u32,
    /// For each thread: where its user code stopped, and how many losses it has seen.
    threads: FxHashMap<Option<u32>, (Option<Address>, u32)>,
    landings: FxHashMap<Option<u32>, Vec<Landing>>,
}

/// The landings of each thread ID, in order.
pub(super) fn landings(extent: &Extent<'_>) -> FxHashMap<Option<u32>, Vec<Landing>> {
    let losses = extent.chunk.follows_loss.into();
    without_code(extent, LandingScan { broke: true, losses, ..LandingScan::default() }).landings
}

impl Scan for LandingScan {
    fn resume(&mut self, extent: &Extent<'_>, resume: &Resume) {
        if std::mem::take(&mut self.broke) && is_user(&resume.context) {
            let tid = extent.tid(&resume.context);
            let (stopped, losses) =
                self.threads.insert(tid, (None, self.losses)).unwrap_or_default();
            // A restarted system call resumes one instruction back.
            let carries_on = stopped.is_some_and(|at| at.0.wrapping_sub(resume.address.0) <= 4);
            if !carries_on {
                self.landings.entry(tid).or_default().push(Landing {
                    offset: resume.offset,
                    address: resume.address,
                    moved: stopped.is_some(),
                    after_loss: losses != self.losses,
                });
            }
        }
    }

    fn event(&mut self, extent: &Extent<'_>, event: Event) {
        match event {
            Event::Context(context) => {
                self.broke |= std::mem::replace(&mut self.context, context) != context
            }
            Event::Gap(gap) if gap.reason == GapReason::NoImage => {}
            Event::Gap(_) => (self.broke, self.losses) = (true, self.losses.wrapping_add(1)),
            Event::Exception { return_address, .. } => {
                self.broke = true;
                if is_user(&self.context) {
                    self.threads.entry(extent.tid(&self.context)).or_default().0 = return_address;
                }
            }
            Event::TraceOn { .. } => self.broke = true,
            _ => {}
        }
    }
}
