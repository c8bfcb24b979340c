//! Applies the shortcuts that the workers have made.

use coretrail_decode::FileOffset;

use super::{MAX_FRAMES, OpenFrame, Pending, Stack};
use crate::calls::{
    Call, Link, Moment,
    legs::{Destination, Frame, Leg, Role, Shortcut},
    moves::Move,
    steps::Steps,
};

/// Stands for a return address that a shortcut does not give.
const SOME_RETURN: u64 = 0;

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
            return self.retrace(leg, shortcut, out, run);
        }
        if S::SITES {
            self.at.pass(shortcut.moves);
            out.skim(&self.at, shortcut);
        } else {
            run(&mut self.at, shortcut.moves, out);
        }
        self.frames.extend(shortcut.frames.iter().map(
            |frame @ &Frame { returns_to, role, .. }| {
                let Call { function, link, .. } = frame.call();
                OpenFrame { function, link, returns_to, role, called_setjmp: false }
            },
        ));
    }

    /// Takes a shortcut by the general rules, because the stack may have to be cut on the way.
    ///
    /// Only the frames that stay open need their true return addresses, sites and roles. So every frame
    /// gets those of the last one at its depth.
    #[cold]
    fn retrace<S: Steps>(
        &mut self,
        leg: &Leg,
        shortcut: Shortcut<'_>,
        out: &mut S,
        mut run: impl FnMut(&mut Moment, &[Move], &mut S),
    ) {
        // This has the frames as if there were no cut, each with its return address.
        let mut uncut = vec![(leg.destination(), SOME_RETURN)];
        for it in shortcut.moves {
            let mut returns_to = uncut[uncut.len() - 1].1;
            uncut.truncate(uncut.len() - it.returns());
            let (mut to, mut pending) = (uncut[uncut.len() - 1].0, Pending::Flow);
            if let Some(call) = it.call() {
                let last = shortcut.frames.get(uncut.len() - 1);
                let role = last.filter(|last| last.call() == call).map(|last| last.role);
                let usual = if call.stub { Role::Stub } else { Role::Plain };
                to = Destination::of_ordinary(call, role.unwrap_or(usual));
                if call.link == Link::Call && it.returns() == 0 {
                    returns_to = last.map_or(SOME_RETURN, |last| last.returns_to);
                    let site = last.map_or(FileOffset(0), |last| last.site);
                    pending = Pending::Call { returns_to, site };
                }
                uncut.push((to, returns_to));
            } else {
                to.loop_in(to.function());
                pending = if it.returns() > 0 { Pending::Return } else { pending };
            }
            self.land(pending, returns_to, to, out);
            run(&mut self.at, &[it.only_counts()], out);
        }
    }
}
