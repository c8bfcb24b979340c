//! Call trees, callers and callees, the call log, slow calls, and the end of a crashed thread.

mod crash;
mod durations;
mod log;
mod tree;

use std::fmt;

use coretrail_analysis::calls::Link;
use coretrail_input::{Input, model::Scope};

pub use crash::Crash;
pub use durations::Durations;
pub use log::{LogLimits, log};
pub use tree::{Relatives, Tree};

/// Follows the name of an inlined function in text, as it does in perf.
pub const INLINED: &str = " (inlined)";

/// Names a thread as `thread 42 (name)`. If the thread is unknown, this names the CPU.
fn owner(input: &Input, scope: Scope) -> String {
    match (scope.thread.map(|id| input.tasks.thread(id)), scope.cpu) {
        (Some(thread), _) if thread.name.is_empty() => format!("thread {}", thread.tid),
        (Some(thread), _) => format!("thread {} ({})", thread.tid, thread.name),
        (None, Some(cpu)) => format!("an unknown thread on CPU {cpu}"),
        (None, None) => "an unknown thread".into(),
    }
}

/// Names the thread that had this ID at `time`. It may belong to a process that was not recorded.
fn thread_named(input: &Input, tid: u32, time: u64) -> String {
    match input.tasks.thread_at(tid, time) {
        Some(id) => owner(input, Scope { thread: Some(id), ..Scope::default() }),
        None => format!("thread {tid}"),
    }
}

/// The indentation of a frame. Very deep frames show their depth as a number instead.
struct Indent(usize);

impl fmt::Display for Indent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DEEPEST: usize = 40;
        const SPACES: &str = match str::from_utf8(&[b' '; 2 * DEEPEST]) {
            Ok(spaces) => spaces,
            Err(_) => "",
        };
        f.write_str(&SPACES[..2 * self.0.min(DEEPEST)])?;
        if self.0 > DEEPEST { write!(f, "({}) ", self.0) } else { Ok(()) }
    }
}

/// Returns the text that follows the name of a frame whose call was not seen in full.
fn marks(link: Link, inferred: bool) -> &'static str {
    match (link, inferred) {
        (Link::Unknown, true) => " [inferred, caller unknown]",
        (Link::Unknown, false) => " [caller unknown]",
        (_, true) => " [inferred]",
        (Link::Jump, _) => " [jump]",
        (Link::Inlined, _) => INLINED,
        (Link::Signal, _) => " [signal]",
        (Link::Exception, _) => " [exception]",
        (Link::Call, _) => "",
    }
}
