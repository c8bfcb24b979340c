//! Measures each call of some functions, and keeps the details of the slowest.

mod distribution;
mod model;
mod order;
mod timer;

pub use distribution::Distribution;
pub use model::{CallWait, Latency, LatencyRequest, SlowCall};
pub(super) use timer::Timer;
