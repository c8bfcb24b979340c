//! A model of an ETMv4 or ETE trace unit: told what a core executed, it emits the trace that
//! silicon would.
//!
//! The decoder's tests and the virtual board both use it. It shares no code with the decoder, and
//! `coretrail-conformance` holds its output against OpenCSD.
//!
//! ```
//! use coretrail_encoder::{Config, Context, Encoder, Formatter, Location, a64};
//!
//! let mut encoder = Encoder::new(Config::default());
//! encoder.trace_on(Location::a64(0x1000), Context::user(42));
//! let call = a64::classify(0x9400_0010, 0x1008).unwrap();
//! encoder.waypoint(call.executed(0x1008, 0x1048).unwrap());
//! encoder.stop();
//!
//! let mut formatter = Formatter::new();
//! formatter.push(0x10, encoder.output());
//! formatter.flush();
//! assert_eq!(formatter.output().len(), 32);
//! ```

pub mod a64;
mod config;
mod execution;
mod formatter;
mod packets;
pub mod program;
mod random;
mod unit;

pub use config::Config;
pub use execution::{Context, Kind, Location, Waypoint, exception};
pub use formatter::Formatter;
pub use random::Random;
pub use unit::Encoder;
