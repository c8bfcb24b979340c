//! The counts below the level of functions.

use std::{collections::BTreeMap, ops::Range};

use coretrail_decode::{Block, FileOffset, ImageId};
use rustc_hash::FxHashSet;

use crate::profile::Location;

/// The decoder ends every block within this many bytes.
const LONGEST_BLOCK: u64 = 8 << 10;

/// How often one block ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockCount {
    /// The block, with its position in its image.
    pub block: Block,
    /// How often the branch at its end was taken.
    pub taken: u64,
    /// How often that branch was not taken. If the block ends in no branch, this is how often it ran.
    pub not_taken: u64,
    /// Its share of the trace's cycle counts or of its time, whichever [`Gauge`](super::Gauge) was
    /// asked for. Each reading is shared equally among the instructions that it covers.
    pub share: u64,
}

/// The counts of blocks, straight runs and taken branches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlowCounts {
    /// Every block that ran, sorted by image and offset. Blocks may overlap. Only trace gives them.
    pub blocks: Vec<BlockCount>,
    /// The runs of instructions without a taken branch. The key is the location of the first
    /// instruction and the offset of the last.
    pub ranges: BTreeMap<(Location, FileOffset), u64>,
    /// The taken branches, by origin and target. The value is their count, and how many of them are
    /// known to have been mispredicted.
    pub branches: BTreeMap<(Location, Location), (u64, u64)>,
}

/// Says which lists of [`FlowCounts`] to fill. Each that a result can do without saves time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FlowLists {
    /// All of them.
    #[default]
    All,
    /// The ranges and the branches.
    RangesAndBranches,
    /// The blocks, and of the branches only the indirect ones.
    BlocksAndTargets,
    /// The blocks.
    Blocks,
}

impl FlowLists {
    /// Returns whether the ranges and all the branches are wanted.
    pub(super) fn has_ranges(self) -> bool {
        matches!(self, Self::All | Self::RangesAndBranches)
    }
}

impl FlowCounts {
    /// Removes what `lists` does not ask for.
    pub(super) fn keep(&mut self, lists: FlowLists) {
        match lists {
            FlowLists::All => {}
            FlowLists::RangesAndBranches => self.blocks.clear(),
            FlowLists::BlocksAndTargets => {
                let blocks = self.blocks.iter().map(|it| it.block).filter(Block::is_indirect);
                let indirect: FxHashSet<Location> =
                    blocks.map(|it| (it.image, it.last())).collect();
                self.branches.retain(|(from, _), _| indirect.contains(from));
            }
            FlowLists::Blocks => self.branches.clear(),
        }
        if !lists.has_ranges() {
            self.ranges.clear();
        }
    }

    /// Returns the blocks that overlap a range of an image, and the branches from that range.
    pub fn within(&self, image: ImageId, range: Range<FileOffset>) -> Self {
        let blocks = self.blocks_in(image);
        let earliest = FileOffset(range.start.0.saturating_sub(LONGEST_BLOCK));
        let near = blocks[blocks.partition_point(|it| it.block.offset < earliest)..].iter();
        let near = near.take_while(|it| it.block.offset < range.end);
        let later = self.branches.range(((image, range.start), Location::default())..);
        let branches = later.take_while(|&(&(from, _), _)| from < (image, range.end));
        Self {
            blocks: near.filter(|it| it.block.end() > range.start).copied().collect(),
            ranges: BTreeMap::new(),
            branches: branches.map(|(&ends, &counts)| (ends, counts)).collect(),
        }
    }

    /// Returns the blocks of one image.
    pub fn blocks_in(&self, image: ImageId) -> &[BlockCount] {
        let blocks = &self.blocks[self.blocks.partition_point(|count| count.block.image < image)..];
        &blocks[..blocks.partition_point(|count| count.block.image == image)]
    }
}
