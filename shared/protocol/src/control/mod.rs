//! The protocol between host and agent, and the capture file that either of them writes.
//!
//! Messages travel in the frames of a capture, under kinds from 0x8000. The agent speaks first, with
//! [`Hello`]. The host then sends one [`Job`] at a time. While it runs, the agent sends the frames
//! of its capture, [`Output`] and [`JobProgress`]; a [`Reply`] ends it. Each side sends a
//! [`Heartbeat`] when it has nothing else to say. `docs/transports.md` has the details.

mod app;
mod file;
mod jobs;
mod messages;
pub mod secure;
mod splitter;
mod summary;

use std::time::Duration;

pub use app::*;
pub use file::CaptureFile;
pub use jobs::*;
pub use messages::*;
pub use splitter::FrameSplitter;
pub use summary::CaptureSummary;

/// The longest that either side stays silent.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// After this much silence the link counts as dead, unless the host sends another [`SilenceLimit`].
pub const SILENCE_LIMIT: Duration = Duration::from_secs(8);
