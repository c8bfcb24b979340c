//! What Arm SPE says about sampled operations, summed.

use std::ops::AddAssign;

use coretrail_format::records::{OperationKind, spe_event};
use coretrail_input::model::Operation;
use serde::Serialize;

/// The sums over some sampled operations. They count samples, and are not scaled by the period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct OperationCounts {
    /// The cycles from dispatch to completion, of all the operations together.
    pub latency: u64,
    /// The number of loads.
    pub loads: u32,
    /// The number of stores.
    pub stores: u32,
    /// The accesses that had to refill the level 1 data cache.
    pub l1d_misses: u32,
    /// The accesses that missed the last-level cache.
    pub llc_misses: u32,
    /// The accesses that needed a walk of the page tables.
    pub tlb_misses: u32,
    /// The branches that were mispredicted.
    pub mispredictions: u32,
}

impl From<Operation> for OperationCounts {
    #[inline]
    fn from(Operation { events, latency, kind, .. }: Operation) -> Self {
        let had = |event: u32| u32::from(events & event != 0);
        Self {
            latency: latency.into(),
            loads: u32::from(kind == OperationKind::Load),
            stores: u32::from(kind == OperationKind::Store),
            l1d_misses: had(spe_event::L1D_REFILL),
            llc_misses: had(spe_event::LLC_MISS),
            tlb_misses: had(spe_event::TLB_WALK),
            mispredictions: had(spe_event::MISPREDICTED),
        }
    }
}

impl AddAssign for OperationCounts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.latency += other.latency;
        self.loads = self.loads.saturating_add(other.loads);
        self.stores = self.stores.saturating_add(other.stores);
        self.l1d_misses = self.l1d_misses.saturating_add(other.l1d_misses);
        self.llc_misses = self.llc_misses.saturating_add(other.llc_misses);
        self.tlb_misses = self.tlb_misses.saturating_add(other.tlb_misses);
        self.mispredictions = self.mispredictions.saturating_add(other.mispredictions);
    }
}
