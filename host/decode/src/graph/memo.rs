//! Remembers where short runs of atom packets lead, to save following them link by link.
//!
//! A run is up to eight atom packets from one place. Programs take the same few again and again.

use crate::Edge;

const FIRST_SLOTS: usize = 1 << 12;
/// The memo starts afresh when half of these are used, or it holds [`MAX_EDGES`].
const MAX_SLOTS: usize = 1 << 16;
const MAX_EDGES: usize = 1 << 20;

/// Edges are copied in groups of this many, so that most runs need no loop.
pub(crate) const GROUP: usize = 16;

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(32))]
pub(crate) struct Run {
    /// Where it starts and ends, in the walker's terms.
    pub start: u64,
    pub end: u64,
    /// The packets. Zero in an empty slot.
    pub packets: u64,
    /// The index of its first edge, above eight bits that hold their number.
    edges: u32,
    /// How often it ran without the sink being told.
    hits: u32,
}

impl Run {
    #[inline]
    pub fn len(&self) -> usize {
        self.edges as usize & 0xff
    }

    #[inline]
    fn first_edge(&self) -> usize {
        self.edges as usize >> 8
    }
}

#[derive(Debug, Default)]
pub(crate) struct Memo {
    /// An open-addressed table, whose length is a power of two.
    slots: Vec<Run>,
    used: usize,
    /// The edges of all runs, then [`GROUP`] of padding.
    edges: Vec<Edge>,
    /// The first `hit_count` of these are the slots that have hits.
    hit_slots: Vec<u32>,
    hit_count: usize,
}

impl Memo {
    /// The slot that holds a run, or else the empty one in which it belongs.
    #[inline]
    pub fn find(&self, start: u64, packets: u64) -> Result<(usize, Run), usize> {
        let hash = (start.rotate_left(29) ^ packets).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut slot = (hash >> 47 ^ hash >> 31) as usize;
        loop {
            slot &= self.slots.len().wrapping_sub(1);
            let Some(run) = self.slots.get(slot) else { return Err(0) };
            if (run.start ^ start) | (run.packets ^ packets) == 0 {
                return Ok((slot, *run));
            } else if run.packets == 0 {
                return Err(slot);
            }
            slot += 1;
        }
    }

    pub fn is_full(&self) -> bool {
        2 * self.used >= self.slots.len() || self.edges.len() >= MAX_EDGES
    }

    /// Grows the table, or at its limits forgets all runs. There must be no hits.
    pub fn make_room(&mut self) {
        if self.slots.is_empty() || self.slots.len() == MAX_SLOTS || self.edges.len() >= MAX_EDGES {
            self.slots.fill(Run::default());
            self.edges.clear();
            self.edges.resize(GROUP, Edge(0));
            self.used = 0;
        }
        let slots = (4 * self.slots.len()).clamp(FIRST_SLOTS, MAX_SLOTS);
        if slots > self.slots.len() {
            self.hit_slots = vec![0; slots / 2 + 1];
            let old = std::mem::replace(&mut self.slots, vec![Run::default(); slots]);
            for run in old.into_iter().filter(|run| run.packets != 0) {
                if let Err(slot) = self.find(run.start, run.packets) {
                    self.slots[slot] = run;
                }
            }
        }
    }

    /// Stores a run of at most 255 edges in the empty `slot`.
    pub fn insert(&mut self, slot: usize, start: u64, packets: u64, edges: &[Edge], end: u64) {
        let first = self.edges.len() - GROUP;
        self.edges.truncate(first);
        self.edges.extend_from_slice(edges);
        self.edges.extend_from_slice(&[Edge(0); GROUP]);
        let edges = (first << 8 | edges.len()) as u32;
        self.slots[slot] = Run { start, end, packets, edges, hits: 0 };
        self.used += 1;
    }

    /// Writes a run's edges, and up to [`GROUP`] more that mean nothing.
    #[inline]
    pub fn copy_edges(&self, run: &Run, to: &mut [Edge]) {
        let from = &self.edges[run.first_edge()..];
        let mut done = 0;
        while done < run.len() {
            to[done..][..GROUP].copy_from_slice(&from[done..][..GROUP]);
            done += GROUP;
        }
    }

    #[inline]
    pub fn hit(&mut self, slot: usize) {
        let hits = &mut self.slots[slot].hits;
        // Without a branch, as first hits come at random.
        self.hit_slots[self.hit_count] = slot as u32;
        self.hit_count += usize::from(*hits == 0);
        *hits += 1;
    }

    /// The edges of each run that has hits, and how many.
    pub fn hits(&self) -> impl Iterator<Item = (&[Edge], u64)> {
        self.hit_slots[..self.hit_count].iter().map(|&slot| {
            let run = &self.slots[slot as usize];
            (&self.edges[run.first_edge()..][..run.len()], run.hits.into())
        })
    }

    pub fn clear_hits(&mut self) {
        for &slot in &self.hit_slots[..std::mem::take(&mut self.hit_count)] {
            self.slots[slot as usize].hits = 0;
        }
    }
}
