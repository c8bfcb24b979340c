//! Finds decoded stretches in the instructions that executed. A gap is a wildcard.

/// Why decoded instructions cannot be the executed ones.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Mismatch {
    /// Stretch number `stretch` did not execute anywhere after `from`. Its first `matched`
    /// instructions did, at `at`.
    False { stretch: usize, from: usize, matched: usize, at: usize },
    /// These executed instructions were not decoded, and no gap accounts for them.
    Missing(std::ops::Range<usize>),
}

/// Checks `stretches`, which are separated by gaps. The first
/// `optional_start` executed instructions may be missing without a gap.
pub(super) fn check(
    executed: &[u64],
    stretches: &[Vec<u64>],
    optional_start: usize,
) -> Result<(), Mismatch> {
    let mut from = 0;
    for (index, stretch) in stretches.iter().enumerate() {
        let (first, last) = (index == 0, index + 1 == stretches.len());
        // The earliest place leaves the most room for the rest; the last stretch must reach the
        // end.
        let start = if last && executed[from..].ends_with(stretch) {
            executed.len() - stretch.len()
        } else {
            let false_stretch =
                |(matched, at)| Mismatch::False { stretch: index, from, matched, at: from + at };
            from + find(&executed[from..], stretch).map_err(false_stretch)?
        };
        if first && start > optional_start {
            return Err(Mismatch::Missing(optional_start..start));
        }
        from = start + stretch.len();
    }
    if from < executed.len() { Err(Mismatch::Missing(from..executed.len())) } else { Ok(()) }
}

/// Knuth-Morris-Pratt. On failure, returns the length and the place of the longest prefix found.
fn find(text: &[u64], pattern: &[u64]) -> Result<usize, (usize, usize)> {
    let advance = |borders: &[u32], mut matched: usize, value: u64| {
        while matched > 0 && pattern[matched] != value {
            matched = borders[matched - 1] as usize;
        }
        matched + usize::from(pattern[matched] == value)
    };
    if pattern.is_empty() || text.starts_with(pattern) {
        return Ok(0);
    }
    let mut borders = vec![0; pattern.len()];
    for index in 1..pattern.len() {
        borders[index] = advance(&borders, borders[index - 1] as usize, pattern[index]) as u32;
    }
    let (mut matched, mut best) = (0, (0, 0));
    for (index, &value) in text.iter().enumerate() {
        matched = advance(&borders, matched, value);
        if matched == pattern.len() {
            return Ok(index + 1 - matched);
        }
        if matched > best.0 {
            best = (matched, index + 1 - matched);
        }
    }
    Err(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXECUTED: [u64; 8] = [1, 2, 1, 2, 3, 4, 5, 6];

    fn verdict(stretches: &[&[u64]], optional_start: usize) -> Result<(), Mismatch> {
        check(
            &EXECUTED,
            &stretches.iter().map(|stretch| stretch.to_vec()).collect::<Vec<_>>(),
            optional_start,
        )
    }

    #[test]
    fn gaps_stand_for_what_is_missing() {
        assert_eq!(verdict(&[&EXECUTED], 0), Ok(()));
        assert_eq!(verdict(&[&[], &[1, 2, 3], &[5], &[]], 0), Ok(()));
        assert_eq!(verdict(&[&[4, 5, 6]], 5), Ok(()));
    }

    #[test]
    fn a_loss_without_a_gap_is_caught() {
        assert_eq!(verdict(&[&[4, 5, 6]], 2), Err(Mismatch::Missing(2..5)));
        assert_eq!(verdict(&[&[], &[3, 4]], 0), Err(Mismatch::Missing(6..8)));
        assert_eq!(verdict(&[&[]], 0), Err(Mismatch::Missing(0..8)));
        assert!(verdict(&[&[1, 2, 3, 4, 5, 6]], 0).is_err());
    }

    #[test]
    fn false_repeated_and_reordered_instructions_are_caught() {
        assert_eq!(
            verdict(&[&[], &[2, 3, 9], &[]], 0),
            Err(Mismatch::False { stretch: 1, from: 0, matched: 2, at: 3 })
        );
        assert!(verdict(&[&[], &[3, 4], &[4, 5, 6]], 0).is_err());
        assert!(verdict(&[&[], &[5], &[3], &[]], 0).is_err());
    }
}
