//! Runs the legs of one track through its stack.

use std::{mem, ops::Range};

use coretrail_input::model::SourceId;

use crate::{
    calls::{
        event::{CallEvent, Moment},
        legs::{Departure, Destination, Legs, PlacedLeg, Reading},
        moves::Move,
        stack::{Landing, Pending, Stack, Stop},
        steps::{BATCH, Moves, Step, Steps},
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
        placed @ PlacedLeg { leg, .. }: &PlacedLeg,
        kernel: bool,
        out: &mut impl Steps,
    ) -> Destination {
        let mut landing = Landing {
            address: placed.address(),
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

    /// Follows some legs, and the shortcuts after them.
    pub fn run<S: Steps>(
        &mut self,
        by: &Attribution,
        privileged: bool,
        legs: &Legs,
        entries: Range<usize>,
        out: &mut S,
    ) {
        let mut readings = legs.readings(entries.start, self.stack.at.instructions);
        let mut run = |at: &mut Moment, moves: &[Move], out: &mut S| {
            for list in moves.chunks(BATCH) {
                let start = *at;
                at.pass(list);
                let moves = Moves::untimed(&start, list);
                out.moves_and_readings(moves, at, readings.until(at.instructions));
            }
        };
        if self.stack.stop.is_none() {
            self.follow_window(by, out);
        }
        let mut chain_start = entries.start;
        for (index, shortcut) in entries.clone().zip(legs.shortcuts(entries)) {
            let placed @ PlacedLeg { leg, .. } = &legs.list[index];
            if leg.names_inlined() {
                continue;
            }
            let kernel = leg.is_kernel() || privileged;
            let to = match self.stack.stop {
                Some(_) => self.restart(by, placed, kernel, out),
                None => leg.destination(),
            };
            let stack = &mut self.stack;
            stack.in_kernel = kernel;
            let pending = mem::replace(&mut stack.pending, Pending::Flow);
            stack.land(pending, placed.address(), to, out);
            let chain = &legs.list[mem::replace(&mut chain_start, index + 1)..index];
            if !S::SITES {
                stack.run_inlined(chain, out);
            }
            run(&mut stack.at, &[leg.run.only_counts()], out);

            let mut last = placed;
            if let Some(shortcut) = shortcut {
                stack.take_shortcut(leg, shortcut, out, &mut run);
                last = shortcut.last;
                stack.in_kernel = last.leg.is_kernel() || privileged;
            }
            match last.leg.departure() {
                Departure::ExceptionReturn => stack.return_from_exception(out),
                _ => stack.pending = Pending::after(last),
            }
        }
    }

    /// Passes over the legs of another shard's track. Only whether its flow has stopped must stay
    /// right, because that decides which track gets the source's next timestamp.
    pub fn skip(&mut self, legs: &Legs, entries: Range<usize>, out: &mut impl Steps) {
        let (mut restarts, mut has_stopped) = (false, self.stack.stop.is_some());
        for (it, shortcut) in legs.list[entries.clone()].iter().zip(legs.shortcuts(entries.clone()))
        {
            restarts |= has_stopped;
            has_stopped =
                shortcut.map_or(it, |it| it.last).leg.departs_by(Departure::ExceptionReturn);
        }
        if restarts {
            self.date(out);
        }
        legs.readings_of(entries).for_each(|reading| out.reading(&self.stack.at, reading));
        self.stack.stop = has_stopped.then_some(Stop::Fresh);
    }
}
