//! Chooses what to sample for `--off-cpu` without trace.
//!
//! Switch records say how long each thread waited. A sample at each switch gives the stack of that
//! wait, and samples of a clock give the stacks of the time in between.

use coretrail_format::{Finding, FindingCode};
use coretrail_protocol::options::counting::SamplingOptions;

use crate::{
    device::access,
    kernel::{
        Attr, Kernel,
        abi::{flag, kind, software},
    },
};

/// Adds the events to `sampling`. Returns a finding if this user cannot have the stacks of waits.
pub fn add_events(kernel: &dyn Kernel, sampling: &mut SamplingOptions) -> Option<Finding> {
    sampling.stacks = true;
    if !sampling.events.iter().any(|it| it.contains("cpu-clock") || it.contains("task-clock")) {
        sampling.events.push("cpu-clock".into());
    }
    // A switch happens in the kernel, so an event for user code alone never sees one.
    let in_kernel = Attr {
        kind: kind::SOFTWARE,
        config: software::CONTEXT_SWITCHES,
        flags: flag::DISABLED,
        ..Attr::default()
    };
    if kernel.open_event(&in_kernel, 0, -1, None).is_ok() {
        sampling.events.push("context-switches/period=1/".into());
        return None;
    }
    let message = format!(
        "this user may not sample context switches (perf_event_paranoid is {}), so each wait has \
         its thread and its duration, but no stack",
        access::paranoid(kernel)
    );
    let fix = access::change_or_root(kernel, "set kernel.perf_event_paranoid to 1");
    Some(Finding::new(FindingCode::WaitStacksMissing, message, fix))
}
