//! The parts of images that are mapped, and a cache of where.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Graph;
use crate::isa::Waypoints;
use crate::{Address, ImageId, Isa, Memory, Region, SpaceId};

const CACHED_REGIONS: usize = 512;

/// The size of the code space, which leaves two bits of a word for [`Window::block_key`].
const CODE_SPACE: u64 = 1 << 62;

/// What in a configuration changes the shape of blocks or their links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rules {
    pub waypoints: Waypoints,
    /// With the return stack, calls are left unlinked, so that the walker sees each of them.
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
    /// Where its first byte lies in the graph's *code space*, in which all distinct windows lie end
    /// to end. One number thus names an instruction of any image, wherever that is mapped.
    pub base: u64,
}

impl Window {
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.region.start.0) < self.len
    }

    /// Names the block that starts at a file offset of this window.
    #[inline]
    pub fn block_key(&self, offset: u64, isa: Isa) -> u64 {
        (self.base + (offset - self.region.file_offset.0)) << 2 | isa as u64
    }
}

#[derive(Debug, Default)]
pub(super) struct Windows {
    /// The base of each distinct window. Windows differ by image, by offsets, by the low bits of the
    /// bias (on which the target of a `BLX` depends), and by rules.
    bases: FxHashMap<(ImageId, Range<u64>, u64, Rules), u64>,
    /// How much of the code space is in use.
    used: u64,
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
        let Windows { bases, used, cache } = &mut self.windows;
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
        let mut window = Window { region, len, rules, base: *used };
        if !window.contains(address) {
            return None;
        }
        let used_with_it = used.checked_add(len).filter(|&total| total <= CODE_SPACE)?;
        let key = (region.image, start..start + len, region.bias() & 3, rules);
        window.base = *bases.entry(key).or_insert_with(|| std::mem::replace(used, used_with_it));
        *slot = (space, window);
        Some(window)
    }
}
