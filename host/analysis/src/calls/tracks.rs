//! A table with a value for each track.

use std::mem;

use super::event::TrackId;

/// Steps come in long runs of one track, so its value is kept apart, where it is quick to reach.
#[derive(Clone, Default)]
pub(super) struct Tracks<T> {
    pub current: T,
    id: TrackId,
    /// The entry of the current track is only a placeholder.
    others: Vec<T>,
}

impl<T: Default> Tracks<T> {
    /// Returns the track whose value is [`Self::current`].
    #[inline]
    pub fn id(&self) -> TrackId {
        self.id
    }

    /// Makes a track the current one, and returns its value.
    #[inline]
    pub fn select(&mut self, id: TrackId) -> &mut T {
        if self.id != id {
            self.switch_to(id);
        }
        &mut self.current
    }

    #[cold]
    fn switch_to(&mut self, id: TrackId) {
        let next = mem::take(id.slot(&mut self.others));
        *mem::replace(&mut self.id, id).slot(&mut self.others) =
            mem::replace(&mut self.current, next);
    }

    pub fn get(&self, id: TrackId) -> Option<&T> {
        if id == self.id { Some(&self.current) } else { self.others.get(id.index()) }
    }

    /// Lists every value, and some default ones, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.others.iter().chain([&self.current])
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.others.into_iter().chain([self.current])
    }
}
