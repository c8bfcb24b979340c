//! Works out which thread ran a stretch of trace, and in which address space.

mod exec;
mod extent;
mod owners;
mod spaces;

pub(super) use extent::Extent;
pub(super) use owners::Owners;
pub(super) use spaces::{NoCode, SpaceIds, Spaces};
