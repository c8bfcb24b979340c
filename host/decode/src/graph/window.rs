//! The parts of images that are mapped, and a cache of where.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Graph;
use crate::isa::Waypoints;
use crate::{Address, ImageId, Isa, Memory, Region, SpaceId};

const CACHED_REGIONS: usize = 512;

/// What in a configuration changes the shape of blocks or their links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rules {
    pub waypoints: Waypoints,
    /// Calls are left unlinked, so that the walker sees them.
    pub return_stack: bool,
}

/// A region, cut down to the bytes that its image has.
///
/// Regions that show the same bytes share their blocks, wherever they are mapped. No block or link
/// leaves its window, so the walker follows links without looking at addresses.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Window {
    pub region: Region,
    pub len: u64,
    pub rules: Rules,
    id: u32,
}

impl Window {
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.region.start.0) < self.len
    }

    /// Names the blocks of one instruction set in this window.
    #[inline]
    pub fn key(&self, isa: Isa) -> u32 {
        self.id << 2 | isa as u32
    }
}

#[derive(Debug, Default)]
pub(super) struct Windows {
    /// By image, offsets, the low bits of the bias (which `BLX` depends on), and rules.
    ids: FxHashMap<(ImageId, Range<u64>, u64, Rules), u32>,
    cache: Vec<(SpaceId, Window)>,
}

impl Graph {
    /// The window that holds `address`, if there is code for it.
    pub(crate) fn window(
        &mut self,
        space: SpaceId,
        address: u64,
        rules: Rules,
        memory: &mut impl Memory,
    ) -> Option<Window> {
        let Windows { ids, cache } = &mut self.windows;
        cache.resize(CACHED_REGIONS, Default::default());
        let hash = (address >> 14 ^ u64::from(space.0) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut cache[(hash >> (64 - CACHED_REGIONS.ilog2())) as usize];
        if slot.0 == space && slot.1.rules == rules && slot.1.contains(address) {
            return Some(slot.1);
        }

        let region = memory.locate(space, Address(address))?;
        let start = region.file_offset.0;
        let in_image = (memory.code(region.image).len() as u64).saturating_sub(start);
        let len = in_image.min(region.end.0.saturating_sub(region.start.0));
        let mut window = Window { region, len, rules, id: 0 };
        if !window.contains(address) {
            return None;
        }
        let fresh = ids.len() as u32;
        let key = (region.image, start..start + len, region.bias() & 3, rules);
        window.id = *ids.entry(key).or_insert(fresh);
        *slot = (space, window);
        Some(window)
    }
}
