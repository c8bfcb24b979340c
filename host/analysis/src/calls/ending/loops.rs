//! Folds the loops in a list of branches, so that a long loop does not hide what came before it.

use super::model::{LastBranch, Repetition};

/// A loop with more branches than this in one round is not folded.
const LONGEST_ROUND: usize = 16;
/// A loop with fewer rounds than this is not worth folding.
const FEWEST_ROUNDS: usize = 3;

/// Returns about the last `most` entries of `branches`, with each loop listed once. `is_cut` says
/// that older branches were dropped.
pub(super) fn folded(mut branches: &[LastBranch], most: usize, is_cut: bool) -> Vec<LastBranch> {
    let mut newest_first = Vec::new();
    while let Some(last) = branches.len().checked_sub(1).filter(|_| newest_first.len() < most) {
        let loops = (1..=LONGEST_ROUND).map(|len| (len, rounds(branches, len)));
        let loops = loops.filter(|&(_, times)| times >= FEWEST_ROUNDS);
        let Some((len, times)) =
            loops.min_by_key(|&(len, times)| (std::cmp::Reverse(len * times), len))
        else {
            newest_first.push(branches[last]);
            branches = &branches[..last];
            continue;
        };
        newest_first.extend(branches.iter().rev().take(len));
        branches = &branches[..branches.len() - len * times];
        let is_open = is_cut && branches.len() < len;
        let first = newest_first.last_mut().expect("a round has a branch");
        first.repetition = Some(Repetition { branches: len, times, is_open });
        if is_open {
            break;
        }
    }
    newest_first.reverse();
    newest_first
}

/// Counts how often the last `len` branches occur in a row at the end.
fn rounds(branches: &[LastBranch], len: usize) -> usize {
    let key = |branch: &LastBranch| (branch.address, branch.taken, branch.to);
    let mut rounds = branches.rchunks_exact(len).peekable();
    let Some(&last) = rounds.peek() else { return 0 };
    rounds.take_while(|round| round.iter().map(key).eq(last.iter().map(key))).count()
}
