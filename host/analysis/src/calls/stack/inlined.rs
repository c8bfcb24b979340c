//! Opens and closes the frames of inlined functions.

use super::Stack;
use crate::calls::{Call, CallEvent, Exit, event::Steps, legs::Leg};

impl Stack {
    /// Makes the functions of `chain` the inlined frames above the top frame.
    pub fn run_inlined(&mut self, chain: &[Leg], out: &mut impl Steps) {
        let depth = self.frames.len();
        let first = self.inlined.partition_point(|&(below, _)| below < depth);
        let pairs = self.inlined[first..].iter().zip(chain);
        let common = pairs.take_while(|((_, open), leg)| *open == leg.function).count();
        self.close_inlined(first + common, Exit::Return, out);
        for leg in &chain[common..] {
            self.inlined.push((depth, leg.function));
            self.emit(CallEvent::Enter(Call::inlined(leg.function)), out);
        }
    }

    /// Closes the inlined frames that have more than `depth` real frames below them.
    #[inline(never)]
    pub(super) fn leave_inlined(&mut self, depth: usize, exit: Exit, out: &mut impl Steps) {
        let kept = self.inlined.partition_point(|&(below, _)| below <= depth);
        self.close_inlined(kept, exit, out);
    }

    #[inline(never)]
    fn close_inlined(&mut self, kept: usize, exit: Exit, out: &mut impl Steps) {
        while self.inlined.len() > kept
            && let Some((_, function)) = self.inlined.pop()
        {
            self.emit(CallEvent::Leave(Call::inlined(function), exit), out);
        }
    }
}
