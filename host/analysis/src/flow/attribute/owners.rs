//! Finds the thread that a stretch of one source's trace belongs to.

use std::sync::OnceLock;

use coretrail_code::tasks::ThreadId;
use coretrail_decode::Resume;
use coretrail_input::Input;

use super::{exec::Handovers, extent::Extent, map_calls::DatedCalls, spaces::Space};

/// Finds the thread from the position in the stream alone, so that the parts of a chunk can be
/// decoded in any order.
pub(crate) struct Owners<'a> {
    pub extent: Extent<'a>,
    handovers: OnceLock<Handovers>,
    map_calls: OnceLock<DatedCalls>,
    /// The threads that may have run, for trace without thread IDs.
    candidates: OnceLock<Vec<u32>>,
}

impl<'a> Owners<'a> {
    pub fn new(extent: Extent<'a>) -> Self {
        Self {
            extent,
            handovers: OnceLock::new(),
            map_calls: OnceLock::new(),
            candidates: OnceLock::new(),
        }
    }

    pub fn at(&self, resume: &Resume) -> (Option<ThreadId>, Space) {
        let Extent { input, trace, source, id, ref window, .. } = self.extent;
        if source.memory.is_some() {
            return (None, Space::dumps(id, resume.context.el, resume.context.security));
        }
        let time = trace.clock.zip(resume.timestamp).map(|(clock, stamp)| clock.nanoseconds(stamp));
        let time = time.filter(|time| window.contains(time));
        if self.is_foreign(resume) {
            return (None, Space::Foreign);
        }
        let (thread, lender) = match self.extent.tid(&resume.context) {
            Some(tid) => (self.holder(tid, resume), None),
            None => self.by_elimination(resume, time),
        };
        let view = |time| input.tasks.view(thread.or(lender), time);
        let map_calls = || self.map_calls.get_or_init(|| DatedCalls::find(&self.extent));
        let (from, to) = match time {
            Some(time) => (time, time),
            None => map_calls().narrow(window, resume.offset).into_inner(),
        };
        let kernel_traced = source.traces_kernel != Some(false);
        let ownerless = thread.or(lender).is_none();
        (thread, Space::Process { from: view(from), to: view(to), kernel_traced, ownerless })
    }

    /// Whether the trace is of a thread that shared the CPU, and is not a part of the target.
    fn is_foreign(&self, resume: &Resume) -> bool {
        let Extent { input: Input { tasks, .. }, trace, ref window, .. } = self.extent;
        if trace.widened.is_none_or(|since| since > *window.end()) {
            return false;
        }
        // Another program can reuse the ID of a thread that has exited.
        let was_alive =
            |&id: &ThreadId| tasks.thread(id).exited.is_none_or(|exit| exit >= *window.start());
        self.extent
            .tid(&resume.context)
            .is_some_and(|tid| !tasks.holders(tid, window).iter().any(was_alive))
    }

    fn holder(&self, tid: u32, resume: &Resume) -> Option<ThreadId> {
        match self.extent.input.tasks.holders(tid, &self.extent.window) {
            [] => None,
            [only] => Some(*only),
            [first, ..] => {
                let handovers = self.handovers.get_or_init(|| Handovers::find(&self.extent));
                Some(handovers.holder(tid, resume.offset).unwrap_or(*first))
            }
        }
    }

    /// Returns the only thread that can have run the address, if there is just one. Otherwise, if
    /// all the candidates have the same code there, the second value is one of them, whose mappings
    /// can be used.
    fn by_elimination(
        &self,
        resume: &Resume,
        time: Option<u64>,
    ) -> (Option<ThreadId>, Option<ThreadId>) {
        let Extent { input: Input { tasks, .. }, source, ref window, .. } = self.extent;
        let runs = |window| source.cpu.map_or(&[][..], |cpu| tasks.schedule.on(cpu, &window));
        if let Some([run]) = time.map(|time| runs(time..=time)) {
            return (self.holder(run.tid, resume), None);
        }
        let candidates = self.candidates.get_or_init(|| {
            let mut tids: Vec<u32> = runs(window.clone()).iter().map(|run| run.tid).collect();
            if tids.is_empty() {
                tids.extend(tasks.threads().map(|(_, thread)| thread.tid));
            }
            tids.sort_unstable();
            tids.dedup();
            tids
        });
        let threads = candidates.iter().filter_map(|&tid| self.holder(tid, resume));
        let mut mapped = threads.filter_map(|thread| {
            let view = tasks.view(Some(thread), *window.end());
            Some((thread, tasks.resolve(view, resume.address)?))
        });
        let Some((first, mapping)) = mapped.next() else { return (None, None) };
        let mut others = mapped.filter(|&(other, _)| other != first).peekable();
        match others.peek() {
            None => (Some(first), None),
            Some(_) => {
                (None, others.all(|(_, other)| other.agrees_with(&mapping)).then_some(first))
            }
        }
    }
}
