//! Opens and closes the frames of inlined functions.

use super::Stack;
use crate::calls::{
    Call, Exit,
    legs::PlacedLeg,
    steps::{Step, Steps},
};

impl Stack {
    /// Makes the functions of `chain` the inlined frames above the top frame.
    pub fn run_inlined(&mut self, chain: &[PlacedLeg], out: &mut impl Steps) {
        let depth = self.frames.len();
        let first = self.inlined.partition_point(|&(below, _)| below < depth);
        let pairs = self.inlined[first..].iter().zip(chain);
        let common = pairs.take_while(|((_, open), it)| *open == it.leg.function()).count();
        self.close_inlined(first + common, Exit::Return, out);
        for function in chain[common..].iter().map(|it| it.leg.function()) {
            self.inlined.push((depth, function));
            out.step(&self.at, Step::Enter(Call::inlined(function)));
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
        self.inlined.drain(kept..).for_each(|_| out.step(&self.at, Step::Leave(exit)));
    }
}
