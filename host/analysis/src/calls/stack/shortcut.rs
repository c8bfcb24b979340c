//! Applies the shortcuts that the workers have made.

use coretrail_decode::FileOffset;

use super::{MAX_FRAMES, OpenFrame, Pending, Stack};
use crate::calls::{
    Link, Moment,
    legs::{Destination, Frame, Leg, Shortcut},
    moves::Move,
    steps::Steps,
};

/// Stands for every return address that a shortcut does not give. No instruction lies there.
const SOME_RETURN: u64 = u64::MAX - 2;

impl Stack {
    /// Takes the shortcut that follows `leg`. `run` must count moves, and pass them on.
    #[inline(always)]
    pub fn take_shortcut<S: Steps>(
        &mut self,
        leg: &Leg,
        shortcut: Shortcut<'_>,
        out: &mut S,
        mut run: impl FnMut(&mut Moment, &[Move], &mut S),
    ) {
        if self.frames.len() + Shortcut::DEEPEST > MAX_FRAMES {
            self.retrace(leg, shortcut, out, run);
        } else {
            run(&mut self.at, shortcut.moves, out);
            let open = |&Frame { function, link, returns_to, role, .. }| OpenFrame {
                function,
                link,
                returns_to,
                role,
                called_setjmp: false,
            };
            self.frames.extend(shortcut.frames.iter().map(open));
        }
        out.sites(&self.at, shortcut.frames);
    }

    /// Takes a shortcut by the general rules, because the stack may have to be cut on the way.
    #[cold]
    fn retrace<S: Steps>(
        &mut self,
        leg: &Leg,
        shortcut: Shortcut<'_>,
        out: &mut S,
        mut run: impl FnMut(&mut Moment, &[Move], &mut S),
    ) {
        let mut uncut = vec![leg.destination()];
        for it in shortcut.moves {
            uncut.truncate(uncut.len() - it.returns());
            let pending = match it.call() {
                Some(call) if call.link == Link::Call && it.returns() == 0 => {
                    Pending::Call { returns_to: SOME_RETURN, site: FileOffset(0) }
                }
                None if it.returns() > 0 => Pending::Return,
                _ => Pending::Flow,
            };
            uncut.extend(it.call().map(Destination::of_ordinary));
            let top = uncut.last_mut().expect("a shortcut never leaves its first frame");
            if !it.has_frame() {
                top.loop_in(top.function());
            }
            self.land(pending, SOME_RETURN, *top, out);
            run(&mut self.at, &[it.only_counts()], out);
        }
        for (frame, known) in self.frames.iter_mut().rev().zip(shortcut.frames.iter().rev()) {
            frame.role = known.role;
            if frame.returns_to == SOME_RETURN {
                frame.returns_to = known.returns_to;
            }
        }
    }
}
