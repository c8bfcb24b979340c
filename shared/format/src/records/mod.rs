//! The records of a capture. Times are nanoseconds on the device's perf clock.
//!
//! Each file has its own range of kinds: 1-15 for the session, 16-31 for trace, 32-47 for
//! side-band, 48-63 for images and 64-79 for samples.

mod code_range;
mod image;
mod samples;
mod session;
mod sideband;
mod spe;
mod trace;
mod waits;

pub use code_range::*;
pub use image::*;
pub use samples::*;
pub use session::*;
pub use sideband::*;
pub use spe::*;
pub use trace::*;
pub use waits::*;
