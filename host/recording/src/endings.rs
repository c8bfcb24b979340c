//! Decides whether a report shows how the recording ended, and for which threads.

use coretrail_analysis::calls::EndingRequest;
use coretrail_format::records::CrashSignal;
use coretrail_input::{Input, model::Filter};

/// Returns the ending to look for. Without `is_asked`, there is one only after a crash, a trigger
/// or a hang.
pub(crate) fn request(input: &Input, filter: &Filter, is_asked: bool) -> Option<EndingRequest> {
    let of = |threads| Some(EndingRequest { threads, every_thread: is_asked, only_a_fault: false });
    let process = |pid| Filter { pids: vec![pid], ..Filter::default() };
    if is_asked && *filter != Filter::default() {
        return of(filter.clone());
    }
    let trace = input.trace.as_ref()?;
    let is_crash = |signal: &String| CrashSignal::NAMES.contains(&signal.as_str());
    let command = input.workload.as_ref();
    if let Some(end) =
        command.filter(|end| end.failed() && end.signal.as_ref().is_some_and(is_crash))
    {
        return of(process(end.pid));
    }
    if let Some(trigger) = trace.trigger.as_ref().filter(|_| trace.trigger_timing.is_none()) {
        return of(Filter { tids: vec![trigger.tid], ..Filter::default() });
    }
    if let Some(crash) = input.crashes.iter().find(|crash| !crash.is_handled) {
        return of(process(crash.pid));
    }
    if is_asked || may_hang(input) {
        return Some(EndingRequest { every_thread: true, ..of(Filter::default())? });
    }
    // Runtimes handle faults in their daily work, so only the trace can tell whether one was fatal.
    let ended_badly = |crash: &&CrashSignal| {
        let thread = input.tasks.thread_at(crash.tid, crash.time);
        thread.is_some_and(|id| input.tasks.thread(id).exited.is_some())
            && command.is_none_or(|end| end.pid != crash.pid || end.failed())
    };
    let pids: Vec<u32> = input.crashes.iter().filter(ended_badly).map(|crash| crash.pid).collect();
    let threads = Filter { pids, ..Filter::default() };
    (!threads.pids.is_empty()).then_some(EndingRequest {
        threads,
        only_a_fault: true,
        every_thread: false,
    })
}

/// Returns whether the recording was stopped while its target was still there, and looked stuck.
/// A snapshot is small, so it counts even if every thread was running.
fn may_hang(input: &Input) -> bool {
    let live = input.tasks.threads().filter(|(id, thread)| {
        thread.exited.is_none() && input.tasks.thread_at(thread.tid, u64::MAX) == Some(*id)
    });
    let waits = |tid| !input.tasks.waits_of(tid, u64::MAX - 1..u64::MAX).is_empty();
    let mut waiting = live.map(|(_, thread)| waits(thread.tid)).peekable();
    let was_triggered = input.trace.as_ref().is_some_and(|trace| trace.trigger.is_some());
    let is_cpu_wide = input.session.target.starts_with("CPU");
    let was_stopped = match &input.workload {
        Some(end) => end.stopped_by_agent,
        None => input.tasks.switches_stopped().is_some(),
    };
    was_stopped
        && !was_triggered
        && !is_cpu_wide
        && waiting.peek().is_some()
        && (input.session.snapshot || waiting.any(|waits| waits))
}
