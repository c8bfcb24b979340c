//! Runs the legs of one track through its stack.

use std::ops::Range;

use coretrail_decode::FileOffset;
use coretrail_input::model::SourceId;

use crate::{
    calls::{
        event::{CallEvent, Moment},
        legs::{Departure, Destination, Leg, Legs, Reading, ReadingsAhead},
        stack::{Landing, Pending, Stack, Stop},
        steps::{BATCH, Move, Moves, Step, Steps},
    },
    flow::Attribution,
};

#[derive(Clone)]
pub(super) struct Track {
    pub stack: Stack,
    /// The source on which it last resumed.
    pub source: SourceId,
    /// The context ID and the VMID, which tell apart the unknown threads of one source.
    pub context: (Option<u32>, Option<u32>),
    /// A timestamp from just before its next instruction.
    pub timestamp: Option<u64>,
}

impl Track {
    /// Applies what stopped the flow before `leg`, and returns the leg's corrected destination.
    #[cold]
    fn restart(
        &mut self,
        by: &Attribution,
        leg: &Leg,
        kernel: bool,
        out: &mut impl Steps,
    ) -> Destination {
        let mut landing = Landing {
            address: leg.address,
            to: leg.destination(),
            kernel,
            starts_program: leg.starts_program(),
            scope: by.scope,
        };
        if let Some(stop) = self.stack.stop.take() {
            self.stack.resume(stop, &mut landing, out);
        }
        self.date(out);
        self.follow_window(by, out);
        landing.to
    }

    fn follow_window(&mut self, by: &Attribution, out: &mut impl Steps) {
        let at = &mut self.stack.at;
        if at.scope.is_outside_window != by.scope.is_outside_window {
            at.scope.is_outside_window = by.scope.is_outside_window;
            out.step(at, Step::Event(CallEvent::WindowEdge));
        }
    }

    fn date(&mut self, out: &mut impl Steps) {
        if let Some(time) = self.timestamp.take() {
            out.reading(&self.stack.at, Reading::Timestamp(time));
        }
    }

    /// Follows some legs. `moves` is only room to work in.
    pub fn run<S: Steps, const INLINED: bool>(
        &mut self,
        by: &Attribution,
        privileged: bool,
        legs: &Legs,
        entries: Range<usize>,
        moves: &mut [Move; BATCH],
        out: &mut S,
    ) {
        let biases = if S::SITES { &legs.biases[entries.clone()] } else { &[] };
        let mut readings = legs.readings(entries.start, self.stack.at.instructions);
        let legs = &legs.list[entries];
        if self.stack.stop.is_none() {
            self.follow_window(by, out);
        }
        let mut index = 0;
        while index < legs.len() {
            let chain = legs[index..].iter().take_while(|it| INLINED && it.names_inlined()).count();
            let chain = &legs[index..][..chain];
            index += chain.len();
            let leg = &legs[index];
            let kernel = leg.is_kernel() || privileged;
            let to = match self.stack.stop {
                Some(_) => self.restart(by, leg, kernel, out),
                None => leg.destination(),
            };
            let stack = &mut self.stack;
            stack.in_kernel = kernel;
            let pending = std::mem::replace(&mut stack.pending, Pending::Flow);
            stack.land(pending, leg.address, to, out);
            if INLINED && !S::SITES {
                stack.run_inlined(chain, out);
            } else if !INLINED {
                let biases = if S::SITES { &biases[index..] } else { &[] };
                index +=
                    follow_ordinary(stack, (&legs[index..], biases), &mut readings, moves, out);
                stack.in_kernel = legs[index].is_kernel() || privileged;
            }

            let leg = &legs[index];
            stack.at.instructions += u64::from(leg.instructions);
            stack.at.branches += u64::from(leg.branches);
            // With inlined functions, every reading comes as an event.
            if !S::SITES && !INLINED {
                pass_on(&stack.at, &[], &mut readings, out);
            }
            match leg.departure() {
                Departure::ExceptionReturn => stack.return_from_exception(out),
                _ => stack.pending = Pending::after(leg, if S::SITES { biases[index] } else { 0 }),
            }
            index += 1;
        }
    }

    /// Passes over the legs of another shard's track. Only whether its flow has stopped must stay
    /// right, because that decides which track gets the source's next timestamp.
    pub fn skip(&mut self, all: &Legs, entries: Range<usize>, out: &mut impl Steps) {
        let legs = &all.list[entries.clone()];
        let stops = |leg: &Leg| leg.departure() == Departure::ExceptionReturn;
        let restarts = || self.stack.stop.is_some() || legs.iter().rev().skip(1).any(stops);
        if self.timestamp.is_some() && restarts() {
            self.date(out);
        }
        all.readings_of(entries).for_each(|reading| out.reading(&self.stack.at, reading));
        self.stack.stop = legs.last().is_some_and(stops).then_some(Stop::Fresh);
    }
}

/// Takes the stack's fast path as far as it goes. See [`Stack::follow_ordinary`].
fn follow_ordinary<S: Steps>(
    stack: &mut Stack,
    (legs, biases): (&[Leg], &[u64]),
    readings: &mut ReadingsAhead<'_>,
    moves: &mut [Move; BATCH],
    out: &mut S,
) -> usize {
    let mut landed = 0;
    loop {
        let (further, moves) = stack.follow_ordinary(&legs[landed..], moves);
        match S::SITES {
            true => pass_with_sites(
                &stack.at,
                moves,
                &legs[landed..][..further],
                &biases[landed..],
                out,
            ),
            false => pass_on(&stack.at, moves, readings, out),
        }
        landed += further;
        if further < BATCH {
            return landed;
        }
    }
}

/// Passes on some moves, with the readings that their track has reached.
#[inline]
fn pass_on(at: &Moment, list: &[Move], readings: &mut ReadingsAhead<'_>, out: &mut impl Steps) {
    out.moves_and_readings(untimed(at, list), readings.until(at.instructions));
}

/// Passes on the moves that came of leaving some legs, with the sites of the calls that ended those.
fn pass_with_sites(at: &Moment, list: &[Move], legs: &[Leg], biases: &[u64], out: &mut impl Steps) {
    let (mut sites, mut len) = ([FileOffset(0); BATCH], 0);
    for (leg, &bias) in legs.iter().zip(biases) {
        // Writing every site and dropping most is faster than a branch that is hard to predict.
        sites[len] = FileOffset(leg.last().wrapping_sub(bias));
        len += usize::from(leg.departs_by(Departure::Call));
    }
    out.moves_and_sites(untimed(at, list), &sites[..len]);
}

#[inline]
fn untimed<'a>(at: &Moment, list: &'a [Move]) -> Moves<'a> {
    Moves { track: at.track, scope: at.scope, list, cycles: &[], times: &[] }
}
