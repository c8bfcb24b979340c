//! Events, counting and sampling.
//!
//! `events` turns what the user wrote into encodings, one for each PMU that can count the event, and
//! tries each on the kernel. [`stat`] and [`Sampler`] then open what is left on their target.

mod compat;
mod events;
mod list;
mod sampler;
mod stat;

use compat::Compat;
pub use events::Catalog;
pub use list::list;
pub use sampler::Sampler;
pub use stat::stat;
