//! Numbers the calls of all threads in the order of their starts.
//!
//! Each thread's calls arrive in order, but the threads take turns. So the place of a call is known
//! only once all calls have been seen.

use crate::calls::{event::TrackId, timeline::CallStart};

/// The starts of at most this many calls are kept.
const MOST_KEPT: usize = 1 << 18;

/// Orders calls by their time, if they have one, and otherwise as they arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StartKey {
    pub time: u64,
    pub arrival: u64,
}

#[derive(Default)]
pub(super) struct StartOrder {
    count: u64,
    /// This is emptied for good when it is full.
    kept: Vec<(StartKey, CallStart)>,
    latest: u64,
    /// Whether a call has arrived after one that began later.
    is_shuffled: bool,
    /// The call that arrived as the one with the wanted index.
    at_wanted_arrival: Option<CallStart>,
    /// In a second pass, some calls of the first, each with the number of calls that began before.
    pivots: Vec<(StartKey, u64)>,
}

impl StartOrder {
    /// Prepares a pass that finds the places of `keys`.
    pub fn counting_before(keys: impl Iterator<Item = StartKey>) -> Self {
        Self { pivots: keys.map(|key| (key, 0)).collect(), ..Self::default() }
    }

    #[inline]
    pub fn add(
        &mut self,
        time: u64,
        track: TrackId,
        instructions: u64,
        wanted: Option<u64>,
    ) -> StartKey {
        let key = StartKey { time, arrival: self.count };
        let start = CallStart { track, instructions };
        self.count += 1;
        self.is_shuffled |= time < self.latest;
        self.latest = time;
        if wanted == Some(key.arrival) {
            self.at_wanted_arrival = Some(start);
        }
        match usize::try_from(key.arrival) {
            Ok(..MOST_KEPT) => self.kept.push((key, start)),
            Ok(MOST_KEPT) => self.kept = Vec::new(),
            _ => {}
        }
        self.pivots.iter_mut().for_each(|(pivot, before)| *before += u64::from(key < *pivot));
        key
    }

    /// Call this after the last [`Self::add`].
    pub fn finish(&mut self) {
        self.kept.sort_unstable_by_key(|&(key, _)| key);
    }

    /// Returns the number of calls that began before this one, unless that needs a second pass.
    pub fn index_of(&self, key: StartKey) -> Option<u64> {
        let counted =
            self.pivots.iter().find(|(pivot, _)| *pivot == key).map(|&(_, before)| before);
        let kept = || self.kept.binary_search_by_key(&key, |&(key, _)| key).ok();
        (!self.is_shuffled).then_some(key.arrival).or(counted).or_else(|| Some(kept()? as u64))
    }

    /// Returns the call with the index that was given to [`Self::add`], if it is known.
    pub fn call_at(&self, index: u64) -> Option<CallStart> {
        match self.is_shuffled {
            true => Some(self.kept.get(usize::try_from(index).ok()?)?.1),
            false => self.at_wanted_arrival,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_of_two_threads_are_numbered_by_time_however_many_there_are() {
        for pairs in [10, MOST_KEPT as u64] {
            // One thread has the even times, and all of its calls arrive first.
            let times = || (0..2).flat_map(|odd| (0..pairs).map(move |pair| 2 * pair + odd));
            let pass = |mut order: StartOrder| {
                let keys: Vec<_> =
                    times().map(|time| order.add(time, TrackId(0), time, None)).collect();
                order.finish();
                (order, keys[3])
            };
            let (first, key) = pass(StartOrder::default());
            let (second, _) = pass(StartOrder::counting_before([key].into_iter()));
            assert_eq!(first.index_of(key), (pairs == 10).then_some(6));
            assert_eq!(first.call_at(7).map(|call| call.instructions), (pairs == 10).then_some(7));
            assert_eq!(second.index_of(key), Some(6));
        }
    }
}
