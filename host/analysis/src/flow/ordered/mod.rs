//! Delivers each thread's flow in the order in which it ran, whichever CPUs and sinks it used.
//!
//! A sink keeps its sources in order. Between sinks only the *arrivals* matter: the points at which
//! a source takes up a thread that may have run elsewhere. So each buffer is decoded a little ahead
//! and waits at its next arrival, and the buffer with the earliest arrival goes on.

mod doubts;
mod stream;

use std::{cmp::Reverse, collections::BinaryHeap};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::Graph;
use coretrail_input::{
    Input,
    progress::{Advance, Pass, ProgressFn},
};

use doubts::Doubts;
use stream::Stream;

use super::{Health, Visitor, Walker};

/// Why a thread's next flow may not be what followed its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// It may have run meanwhile on a CPU whose trace is missing.
    Lost,
    /// It used several sinks, and nothing tells in which order.
    Unordered,
}

pub trait OrderedVisitor: Visitor {
    /// Comes just before the [`Resume`](coretrail_decode::Event::Resume) that it concerns.
    fn doubt(&mut self, thread: ThreadId, doubt: Doubt) {
        let _ = (thread, doubt);
    }
}

/// Decodes all of an input's trace on this thread, holding a few slabs of flow for each buffer.
pub fn walk_in_order(
    input: &Input,
    progress: ProgressFn<'_>,
    visitor: &mut impl OrderedVisitor,
) -> (Graph, Health) {
    let Some(trace) = &input.trace else { return Default::default() };
    progress(Advance::Begin(Pass::Trace, trace.bytes()));
    let (mut walker, mut doubts) = (Walker::new(input, trace), Doubts::new(input, trace));
    let mut streams: Vec<_> =
        (0..trace.buffers.len()).map(|buffer| Stream::new(trace, buffer, progress)).collect();
    let mut waiting: BinaryHeap<_> = (0..streams.len()).map(|at| Reverse((None, at))).collect();
    while let Some(Reverse((turn, buffer))) = waiting.pop() {
        let stream = &mut streams[buffer];
        if let Some(time) = stream.run(turn.is_some(), &mut walker, &mut doubts, visitor) {
            waiting.push(Reverse((Some(time), buffer)));
        }
    }
    walker.finish()
}
