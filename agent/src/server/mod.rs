//! Takes jobs from a host, over the standard streams, an abstract socket or TCP.

mod jobs;
mod stdio;
mod sys;
mod tcp;

pub use jobs::recover;
pub use stdio::stdio;
pub use tcp::serve;
