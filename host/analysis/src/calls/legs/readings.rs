//! The timestamps and cycle counts that lie among legs.

use std::ops::Range;

use coretrail_decode::Event;

use crate::flow::PathTime;

/// What the trace says of the time at some instruction.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    Timestamp(u64),
    /// The cycles since the last such reading.
    Cycles(u64),
}

impl Reading {
    /// A count that the trace unit does not know adds nothing.
    #[inline]
    pub fn of_cycles(count: Option<u32>) -> Self {
        Self::Cycles(count.unwrap_or(0).into())
    }

    #[inline]
    pub fn of(event: Event) -> Option<Self> {
        match event {
            Event::Timestamp { value, .. } => Some(Self::Timestamp(value)),
            Event::Cycles(cycles) => Some(Self::of_cycles(cycles)),
            _ => None,
        }
    }
}

/// The readings of one part. A leg is not cut at a reading, so their places count instructions.
#[derive(Default)]
pub(super) struct Readings {
    /// Each has the number of instructions that the part had run.
    list: Vec<(u64, Reading)>,
    /// For each item of flow, its first leg and what came before that.
    starts: Vec<(usize, Before)>,
    instructions: u64,
}

#[derive(Clone, Copy)]
struct Before {
    instructions: u64,
    readings: usize,
}

impl Readings {
    /// Returns empty readings, with room for as many as these.
    pub fn like(&self) -> Self {
        Self { list: Vec::with_capacity(self.list.len()), ..Self::default() }
    }

    pub fn begin_flow(&mut self, first_leg: usize) {
        self.starts.push((first_leg, self.so_far()));
    }

    /// Notes the instructions of a batch of flow.
    pub fn pass(&mut self, instructions: u64) {
        self.instructions += instructions;
    }

    /// Adds the times among the paths of the coming batch.
    #[inline]
    pub fn add_times(&mut self, times: &[PathTime]) {
        self.list.extend(times.iter().map(|time| {
            let reading = Reading::of(time.mark.event()).expect("a time is a reading");
            (self.instructions + u64::from(time.instructions), reading)
        }));
    }

    /// Returns the readings from `leg` on, which must begin an item of flow. The flow before that leg
    /// is taken to have had `instructions`.
    pub fn from(&self, leg: usize, instructions: u64) -> ReadingsAhead<'_> {
        let before = self.before(leg);
        ReadingsAhead {
            list: &self.list[before.readings..],
            shift: instructions.wrapping_sub(before.instructions),
        }
    }

    /// Lists the readings of some whole items of flow.
    pub fn of(&self, legs: Range<usize>) -> impl Iterator<Item = Reading> {
        let [start, end] = [legs.start, legs.end].map(|leg| self.before(leg).readings);
        self.list[start..end].iter().map(|&(_, it)| it)
    }

    fn before(&self, leg: usize) -> Before {
        let item = self.starts.partition_point(|&(first, _)| first < leg);
        self.starts.get(item).map_or(self.so_far(), |&(_, before)| before)
    }

    fn so_far(&self) -> Before {
        Before { instructions: self.instructions, readings: self.list.len() }
    }
}

/// The readings that a track has not reached yet.
pub(crate) struct ReadingsAhead<'a> {
    list: &'a [(u64, Reading)],
    /// From the instructions of the part to those of the track.
    shift: u64,
}

impl ReadingsAhead<'_> {
    /// Takes the readings up to so many instructions. Each comes with its own number of those.
    #[inline]
    pub fn until(&mut self, instructions: u64) -> impl Iterator<Item = (u64, Reading)> {
        let shift = self.shift;
        let is_due = |(position, _): &&(u64, Reading)| position.wrapping_add(shift) <= instructions;
        let (due, later) = self.list.split_at(self.list.iter().take_while(is_due).count());
        self.list = later;
        due.iter().map(move |&(position, reading)| (position.wrapping_add(shift), reading))
    }
}
