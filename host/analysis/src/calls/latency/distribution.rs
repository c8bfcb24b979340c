//! Percentiles of any number of values, in bounded memory.

/// So many values wait at least before they are sorted in.
const LEAST_WAITING: usize = 256;

/// Counts how often each value occurred.
///
/// It is exact unless it has too many distinct values. It then has only their leading bits, as few as it
/// must. It does not depend on the order of the values.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// The distinct values in rising order, each with its count.
    counts: Vec<(u64, u64)>,
    len: u64,
    sum: u64,
    max: u64,
}

/// Makes a [`Distribution`]. It takes values in batches, since a table for each function and each of
/// its callees would not stay in the cache.
pub(super) struct Collector {
    sorted: Distribution,
    waiting: Vec<u64>,
    most_distinct: usize,
    /// How many leading bits of a value are kept.
    bits: u32,
}

impl Collector {
    /// Makes a collector that keeps at most this many distinct values.
    pub fn new(most_distinct: usize) -> Self {
        Self {
            sorted: Distribution::default(),
            waiting: Vec::new(),
            most_distinct,
            bits: u64::BITS,
        }
    }

    #[inline]
    pub fn add(&mut self, value: u64) {
        self.waiting.push(value);
        if self.waiting.len() >= self.sorted.counts.len().max(LEAST_WAITING) {
            self.sort_in();
        }
    }

    pub fn finish(mut self) -> Distribution {
        self.sort_in();
        self.sorted
    }

    #[inline(never)]
    fn sort_in(&mut self) {
        let Self { sorted: Distribution { counts, len, sum, max }, waiting, bits, .. } = self;
        *len += waiting.len() as u64;
        for value in &mut *waiting {
            (*sum, *max) = (sum.saturating_add(*value), (*max).max(*value));
            *value = rounded(*value, *bits);
        }
        waiting.sort_unstable();
        counts.extend(waiting.chunk_by(u64::eq).map(|equal| (equal[0], equal.len() as u64)));
        waiting.clear();
        // This sort only has to merge the two sorted pieces.
        counts.sort_by_key(|&(value, _)| value);
        add_up(counts);
        while counts.len() > self.most_distinct {
            *bits = (*bits).min(max.ilog2() + 1) - 1;
            counts.iter_mut().for_each(|(value, _)| *value = rounded(*value, *bits));
            add_up(counts);
        }
    }
}

/// Adds up the counts of equal neighbours.
fn add_up(counts: &mut Vec<(u64, u64)>) {
    counts.dedup_by(|(value, more), (kept, count)| {
        *count += if value == kept { *more } else { 0 };
        value == kept
    });
}

impl Distribution {
    /// Returns the number of values.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Returns whether there is no value.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the exact sum of the values.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// Returns the exact largest value, or 0 if there is none.
    pub fn max(&self) -> u64 {
        self.max
    }

    /// Lists the distinct values in rising order, each with its count.
    pub fn values(&self) -> &[(u64, u64)] {
        &self.counts
    }

    /// Returns the least value that `percent` of all values do not exceed.
    pub fn percentile(&self, percent: u64) -> u64 {
        self.percentile_among(percent, self.len)
    }

    /// Does the same for `len` values, of which those that were never added are 0.
    pub(super) fn percentile_among(&self, percent: u64, len: u64) -> u64 {
        let rank = (len * percent).div_ceil(100).max(1);
        let mut seen = len - self.len;
        let mut values = [(0, 0)].iter().chain(self.values());
        let found = values.find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        found.map_or(0, |&(value, _)| value)
    }

    /// Counts the values in ranges that grow by steps of 1, 2 and 5. Each entry is the start of a
    /// range, its end, and its count. Empty ranges between the others are included.
    pub fn histogram(&self) -> Vec<(u64, u64, u64)> {
        let decades = (0..19).flat_map(|power| [1, 2, 5].map(|step| step * 10_u64.pow(power)));
        let edges: Vec<u64> = [0].into_iter().chain(decades).chain([u64::MAX]).collect();
        let mut ranges: Vec<_> = edges.windows(2).map(|edge| (edge[0], edge[1], 0)).collect();
        for &(value, count) in &self.counts {
            let index = ranges.partition_point(|range| range.0 <= value) - 1;
            ranges[index].2 += count;
        }
        ranges.truncate(ranges.iter().rposition(|range| range.2 > 0).map_or(0, |last| last + 1));
        ranges.into_iter().skip_while(|range| range.2 == 0).collect()
    }
}

/// Keeps the leading `bits` of a value, and clears the others.
#[inline]
fn rounded(value: u64, bits: u32) -> u64 {
    let dropped = (u64::BITS - value.leading_zeros()).saturating_sub(bits);
    value >> dropped << dropped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(most_distinct: usize, values: impl Iterator<Item = u64>) -> Distribution {
        let mut collector = Collector::new(most_distinct);
        values.for_each(|value| collector.add(value));
        collector.finish()
    }

    #[test]
    fn few_values_give_exact_percentiles() {
        let distribution = of(1024, 1..=200);
        assert_eq!([50, 90, 99, 100].map(|it| distribution.percentile(it)), [100, 180, 198, 200]);
        assert_eq!([50, 51].map(|it| distribution.percentile_among(it, 400)), [0, 4]);
        let ranges = of(1024, [3, 4, 30].into_iter()).histogram();
        assert_eq!(ranges, [(2, 5, 2), (5, 10, 0), (10, 20, 0), (20, 50, 1)]);
    }

    #[test]
    fn many_values_take_bounded_memory_in_any_order() {
        let values = || (1..=300_000_u32).map(|index| u64::from(index) * 7919);
        let rising = of(4096, values());
        assert!(rising.counts.len() <= 4096 && rising.max() == 300_000 * 7919);
        assert_eq!(rising.values(), of(4096, values().rev()).values());
        let error = 1.0 - rising.percentile(50) as f64 / (150_000.0 * 7919.0);
        assert!((0.0..0.004).contains(&error), "{error}");
    }
}
