//! The records of a capture. Times are nanoseconds on the device's perf clock.
//!
//! Kinds go by file: 1-15 the session, 16-31 trace, 32-47 side-band, 48-63 images, 64-79 samples.

mod code_range;
mod image;
mod samples;
mod session;
mod sideband;
mod trace;

pub use code_range::*;
pub use image::*;
pub use samples::*;
pub use session::*;
pub use sideband::*;
pub use trace::*;
