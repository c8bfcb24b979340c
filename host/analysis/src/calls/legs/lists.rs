//! The legs and the shortcuts of one part, and how they are added.

use std::{mem, ops::Range};

use super::{
    last::LastEdge,
    leg::{Leg, PlacedLeg},
    pool::Pool,
    readings::{Reading, Readings, ReadingsAhead},
    shortcut::{Frame, Group, KnownFrames, Shortcut, StoredShortcut},
};
use crate::calls::moves::Move;

/// The flow of one part.
#[derive(Default)]
pub(crate) struct Legs {
    /// The legs that no shortcut covers. They are the entries of the tape.
    pub list: Vec<PlacedLeg>,
    shortcuts: Vec<StoredShortcut>,
    /// Its end is unused, and holds anything.
    moves: Vec<Move>,
    frames: Vec<Frame>,
    /// This is empty unless the writer was asked to keep edges.
    pub(super) last_edges: Vec<LastEdge>,
    pub(super) readings: Readings,
}

impl Legs {
    /// Lists the shortcut that follows each of some legs, if one does.
    pub fn shortcuts(&self, legs: Range<usize>) -> impl Iterator<Item = Option<Shortcut<'_>>> {
        let first = self.shortcuts.partition_point(|it| it.leg < legs.start);
        let mut stored = self.shortcuts[first..].iter().peekable();
        legs.map(move |leg| {
            stored.next_if(|it| it.leg == leg).map(|it| Shortcut {
                moves: &self.moves[it.moves.clone()],
                frames: &self.frames[it.frames.clone()],
                last: &it.last,
            })
        })
    }

    /// Returns the readings from the first leg of some flow on, for a track that has run so many
    /// instructions before that leg.
    pub fn readings(&self, leg: usize, instructions: u64) -> ReadingsAhead<'_> {
        self.readings.from(leg, instructions)
    }

    /// Lists the readings of some flow.
    pub fn readings_of(&self, legs: Range<usize>) -> impl Iterator<Item = Reading> {
        self.readings.of(legs)
    }

    /// Returns the edges that were kept for the interruptions after some legs.
    pub fn last_edges(&self, legs: Range<usize>) -> &[LastEdge] {
        let position = |leg| self.last_edges.partition_point(|edge| edge.leg < leg);
        &self.last_edges[position(legs.start)..position(legs.end)]
    }
}

/// The lists of the part that is being decoded.
pub(crate) struct OpenLegs {
    pub legs: Legs,
    /// How many moves are in use. Writing over old ones is faster than appending to a list.
    moves: usize,
    takes_shortcuts: bool,
    known: KnownFrames,
    spare_legs: Pool<PlacedLeg>,
    spare_moves: Pool<Move>,
}

impl OpenLegs {
    /// Without shortcuts, every leg goes into the list.
    pub fn new(takes_shortcuts: bool) -> Self {
        Self {
            legs: Legs::default(),
            moves: 0,
            takes_shortcuts,
            known: KnownFrames::new(),
            spare_legs: Pool::new(),
            spare_moves: Pool::new(),
        }
    }

    /// Adds consecutive legs.
    pub fn extend_in_one_region(&mut self, legs: &[Leg], bias: u64) {
        self.extend(legs, &mut [Group { start: 0, end: legs.len() as u32, bias }], legs.len());
    }

    /// Adds some groups of `legs`, which have `count` legs in all. It uses up the groups.
    pub fn extend(&mut self, legs: &[Leg], mut groups: &mut [Group], mut count: usize) {
        self.legs.moves.resize(self.legs.moves.len().max(self.moves + count), Move::NOTHING);
        loop {
            let room = &mut self.legs.moves[self.moves..];
            let followed =
                if self.takes_shortcuts { self.known.follow(legs, groups, room) } else { 0 };
            self.moves += followed;
            if followed == count {
                return;
            }
            count -= followed + 1;
            let mut skipped = followed as u32;
            while groups[0].len() <= skipped {
                skipped -= groups[0].len();
                groups = &mut groups[1..];
            }
            let Group { start, bias, .. } = &mut groups[0];
            let leg = PlacedLeg { leg: legs[(*start + skipped) as usize], bias: *bias };
            *start += skipped + 1;
            self.end_shortcut();
            self.legs.list.push(leg);
            self.known.start(leg);
        }
    }

    /// Makes the next leg go into the list.
    pub fn end_shortcut(&mut self) {
        let Legs { list, shortcuts, frames, .. } = &mut self.legs;
        let moves = shortcuts.last().map_or(0, |it| it.moves.end)..self.moves;
        if !moves.is_empty() {
            let first = frames.len();
            frames.extend_from_slice(self.known.entered());
            let (leg, frames) = (list.len() - 1, first..frames.len());
            shortcuts.push(StoredShortcut { leg, moves, frames, last: self.known.last });
        }
        self.known.start(PlacedLeg::NONE);
    }

    /// Returns the lists, and starts new ones.
    pub fn take(&mut self) -> Legs {
        self.end_shortcut();
        let readings = self.legs.readings.like();
        let mut taken = mem::replace(&mut self.legs, Legs { readings, ..Legs::default() });
        let (mut list, mut moves) = (taken.list, taken.moves);
        let legs = list.len();
        taken.list = self.spare_legs.take(&mut list, legs);
        taken.moves = self.spare_moves.take(&mut moves, mem::take(&mut self.moves));
        list.clear();
        (self.legs.list, self.legs.moves) = (list, moves);
        taken
    }

    pub fn reuse(&mut self, spent: Legs) {
        self.spare_legs.give_back(spent.list);
        self.spare_moves.give_back(spent.moves);
    }
}
