//! Events, counting and sampling.
//!
//! `events` turns what the user wrote into encodings, one for each PMU that can count the event, and
//! tries each on the kernel. [`stat`] and [`EventSampler`] then open what is left on their target.

mod compat;
mod events;
mod list;
mod sampler;
mod stat;

use compat::Compat;
pub use events::EventCatalog;
pub(crate) use events::parse_scale;
pub use list::list;
pub(crate) use sampler::AddressHits;
pub use sampler::EventSampler;
pub use stat::stat;
