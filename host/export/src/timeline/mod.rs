//! Writes the formats that hold call stacks.
//!
//! [`perfetto()`] and [`firefox()`] have a time axis. They take a [`CallSource`], and return the
//! findings about the stacks and the format. [`pprof()`] and [`folded()`] take a call tree.

mod firefox;
mod folded;
mod naming;
mod perfetto;
mod pprof;
mod protobuf;
mod source;

pub use firefox::firefox;
pub use folded::folded;
pub use perfetto::perfetto;
pub use pprof::pprof;
pub use source::CallSource;
