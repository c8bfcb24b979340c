//! Delivers each thread's flow in the order in which it ran, whichever CPUs and sinks it used.
//!
//! Workers decode parts ahead of time, and a [`Transcriber`] writes their flow to *tapes* in a form
//! that needs no graph. One thread reads the tapes, and decodes too when no tape is ready.
//!
//! A sink keeps its sources in order. Between sinks only the *arrivals* matter, which are the points
//! at which a source takes up a thread that may have run elsewhere. So the [`Merge`] lets each
//! buffer wait at its next arrival, and goes on with the buffer whose arrival is the earliest.

mod doubts;
mod merge;
mod scribe;
mod stream;
mod supply;
mod tape;

use coretrail_input::{
    Input,
    progress::{Advance, Pass, ProgressFn},
};
use coretrail_jobs::on_threads;

pub use merge::{Bookmark, Merge};
pub use tape::{Doubt, Reader, Stretch, Transcriber};

use super::{health::Health, parallel::useful_jobs, parts::Sizes, visitor::Visitors};
use supply::Supply;

/// Each buffer has the tapes of up to two jobs in memory. With many buffers the parts shrink, so
/// that one part of each has about this weight in total.
const ALL_PARTS: usize = 16 << 20;
const SMALLEST_PART: usize = 16 << 10;

/// Describes a walk in the order of each thread.
pub struct OrderedWalk<'a, 'w, T> {
    /// The input whose trace is decoded.
    pub input: &'a Input,
    /// The largest number of threads to use, including this one.
    pub jobs: usize,
    /// Hears how much has been decoded.
    pub progress: ProgressFn<'w>,
    /// Makes the transcriber of one worker, and any visitors that share its decode.
    pub worker: &'w (dyn Fn() -> (T, Visitors<'w>) + Sync),
    /// If this is given, the walk goes on from there instead of starting at the beginning.
    pub from: Option<&'w Bookmark<'a>>,
}

impl<'a, 'w, T: Transcriber> OrderedWalk<'a, 'w, T> {
    /// Calls `read` on this thread, with an iterator over the flow. The decoding stops when `read`
    /// returns, so the health is complete only if it has used up the iterator.
    pub fn run(self, read: impl FnOnce(&mut Merge<'a, '_, 'w, T>)) -> Health {
        let buffers = self.input.trace.as_ref().map_or(0, |trace| trace.buffers.len());
        let part = (ALL_PARTS / buffers.max(1)).clamp(SMALLEST_PART, Sizes::FOR_ORDER.part);
        self.run_in_parts(Sizes { part, ..Sizes::FOR_ORDER }, read)
    }

    pub(super) fn run_in_parts(
        self,
        sizes: Sizes,
        read: impl FnOnce(&mut Merge<'a, '_, 'w, T>),
    ) -> Health {
        let Self { input, jobs, progress, worker, from } = self;
        let Some(trace) = &input.trace else { return Health::default() };
        progress(Advance::Begin(Pass::Trace, trace.bytes()));
        let jobs = useful_jobs(trace, jobs, sizes);
        let start = from.cloned().unwrap_or_else(|| Bookmark::start(input, trace));
        let supply =
            Supply::new(input, trace, jobs, sizes, progress, start.ids(), start.positions());
        let lead = || {
            let _closer = supply.closer();
            let mut merge = Merge::new(trace, &supply, supply.scribe(worker()), start);
            read(&mut merge);
            supply.close();
            merge.finish()
        };
        let help = || supply.work(supply.scribe(worker()));
        let (mut health, others) = on_threads(jobs, lead, help);
        others.into_iter().for_each(|other| health.merge(other));
        health
    }
}

#[cfg(test)]
mod tests;
