//! Works out which thread ran a stretch of trace, and in which address space.

mod exec;
mod extent;
mod map_calls;
mod owners;
mod rescan;
mod spaces;

pub(super) use extent::Extent;
pub(super) use owners::Owners;
pub(super) use spaces::{NoCode, SpaceIds, Spaces};
