//! Computes medians and their confidence intervals, and tests whether two sets of values differ.
//! Nothing here assumes a distribution, because times and counts on a real device are skewed.

/// Returns the median. There must be at least one value, and the values must be in ascending order.
pub fn median(sorted: &[u64]) -> f64 {
    (sorted[(sorted.len() - 1) / 2] as f64 + sorted[sorted.len() / 2] as f64) / 2.0
}

/// Returns the narrowest pair of order statistics that contains the true median with at least 95%
/// confidence, and the actual confidence. Fewer than six values cannot reach 95%, so their whole
/// range is returned with its lower confidence.
pub fn median_interval(sorted: &[u64]) -> (u64, u64, f64) {
    let n = sorted.len();
    // The binomial terms are kept as logarithms, because they would underflow for a long series.
    let mut log_term = -(n as f64) * 2f64.ln();
    let mut cut = 0;
    let mut tail = log_term.exp();
    loop {
        log_term += ((n - cut) as f64 / (cut + 1) as f64).ln();
        if tail + log_term.exp() > 0.025 {
            return (sorted[cut], sorted[n - 1 - cut], 1.0 - 2.0 * tail);
        }
        cut += 1;
        tail += log_term.exp();
    }
}

/// Runs a one-sided Mann-Whitney test. Returns the probability that values of `high` would exceed
/// values of `low` this often by chance. A tie counts against `high`.
pub fn rank_test(high: &[f64], low: &[f64]) -> f64 {
    let mut low = low.to_vec();
    low.sort_by(f64::total_cmp);
    let wins: usize = high.iter().map(|&value| low.partition_point(|&other| other < value)).sum();
    chance_of_at_most(high.len() * low.len() - wins, high.len(), low.len())
}

/// Returns the probability that at most `u` pairs are out of order when a group of `m` values and a
/// group of `n` values are shuffled together.
pub fn chance_of_at_most(u: usize, m: usize, n: usize) -> f64 {
    let (m, n) = (m.min(n), m.max(n));
    if m > 20 {
        let pairs = (m * n) as f64;
        let size = (m + n + 1) as f64;
        return normal_below((u as f64 + 0.5 - pairs / 2.0) / (pairs * size / 12.0).sqrt());
    }
    // The number of shuffles for each `u` is a coefficient of the Gaussian binomial.
    let mut ways = vec![0.0; u + 1];
    let mut shuffles = 1.0;
    ways[0] = 1.0;
    for i in 1..=m {
        (n + i..=u).rev().for_each(|k| ways[k] -= ways[k - n - i]);
        (i..=u).for_each(|k| ways[k] += ways[k - i]);
        shuffles *= (n + i) as f64 / i as f64;
    }
    (ways.iter().sum::<f64>() / shuffles).clamp(0.0, 1.0)
}

/// Computes the standard normal distribution function from its power series.
fn normal_below(z: f64) -> f64 {
    let z = z.clamp(-7.0, 7.0);
    let mut term = z;
    let mut sum = z;
    for k in 1..150 {
        term *= z * z / f64::from(2 * k + 1);
        sum += term;
    }
    0.5 + sum * (-z * z / 2.0).exp() / std::f64::consts::TAU.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_those_of_the_sign_test() {
        let ranks = |n: u64| {
            let (low, high, confidence) = median_interval(&Vec::from_iter(1..=n));
            (low, high, (confidence * 1e4).round() as u32)
        };
        assert_eq!(ranks(1), (1, 1, 0));
        assert_eq!(ranks(5), (1, 5, 9375));
        assert_eq!(ranks(10), (2, 9, 9785));
        assert_eq!(ranks(100), (40, 61, 9648));
        assert_eq!(ranks(10_000), (4902, 5099, 9512));
        assert_eq!(median(&[1, 2, 4, 100]), 3.0);
    }

    #[test]
    fn the_rank_test_agrees_with_counting_every_shuffle() {
        let (m, n) = (4, 7);
        let shuffles: Vec<u32> = (0..1 << (m + n)).filter(|s: &u32| s.count_ones() == m).collect();
        let chance = |&shuffle: &u32| {
            let side = |bit| (0..m + n).filter(move |i| shuffle >> i & 1 == bit).map(f64::from);
            rank_test(&side(1).collect::<Vec<_>>(), &side(0).collect::<Vec<_>>())
        };
        let rank_sum = |shuffle: u32| (0..m + n).filter(|i| shuffle >> i & 1 == 1).sum::<u32>();
        for shuffle in &shuffles {
            let as_high = shuffles.iter().filter(|&&other| rank_sum(other) >= rank_sum(*shuffle));
            assert!(
                (chance(shuffle) - as_high.count() as f64 / shuffles.len() as f64).abs() < 1e-12
            );
        }
        assert!(rank_test(&[5.0; 6], &[5.0; 6]) > 0.99);
        assert!((normal_below(-1.959_964) - 0.025).abs() < 1e-7);
    }
}
