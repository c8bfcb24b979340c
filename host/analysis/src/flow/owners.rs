//! Which thread a stretch of one source's trace belongs to.

use std::{cell::OnceCell, ops::RangeInclusive};

use coretrail_code::tasks::ThreadId;
use coretrail_decode::{Config, Context, Resume};
use coretrail_input::{
    Input,
    model::{Chunk, ChunkId, SourceId, Trace, TraceSource},
};

use super::{exec::Handovers, spaces::Space};

/// One source's part of one chunk.
#[derive(Clone)]
pub(super) struct Extent<'a> {
    pub input: &'a Input,
    pub trace: &'a Trace,
    pub chunk: &'a Chunk,
    pub id: SourceId,
    pub source: &'a TraceSource,
    pub window: RangeInclusive<u64>,
    chunk_id: ChunkId,
}

impl<'a> Extent<'a> {
    pub fn new(input: &'a Input, trace: &'a Trace, chunk: ChunkId, id: SourceId) -> Self {
        let window = trace.buffers[chunk.buffer].window(chunk.index);
        let source = trace.source(id);
        Self { input, trace, chunk: trace.chunk(chunk), id, source, window, chunk_id: chunk }
    }

    /// The thread ID that the trace or its chunk gives.
    pub fn tid(&self, context: &Context) -> Option<u32> {
        // Without CONFIG_PID_IN_CONTEXTIDR the register stays 0.
        traced_tid(&self.source.config, context).filter(|&tid| tid != 0).or(self.chunk.tid)
    }

    /// Whether anything that was recorded may have run on the source's CPU while trace was lost.
    pub fn was_busy(&self) -> bool {
        let schedule = &self.input.tasks.schedule;
        let cpu = self.source.cpu.filter(|_| !schedule.is_empty());
        let (buffer, index) = (&self.trace.buffers[self.chunk_id.buffer], self.chunk_id.index);
        let (start, end) = buffer.loss_window(index).into_inner();
        // No later chunk reports a loss after the last.
        let end =
            if buffer.ends_in_loss && index + 1 == buffer.chunks.len() { u64::MAX } else { end };
        cpu.is_none_or(|cpu| !schedule.on(cpu, &(start..=end)).is_empty())
    }
}

/// A kernel at EL2 puts the thread ID in the VMID, and traces the VMID for no other reason.
fn traced_tid(config: &Config, context: &Context) -> Option<u32> {
    context.vmid.filter(|&vmid| config.vmids() && vmid != 0).or(context.context_id)
}

/// Answers by the position in the stream alone, so that any part of it can be decoded first.
pub(super) struct Owners<'a> {
    pub extent: Extent<'a>,
    handovers: OnceCell<Handovers>,
    /// The threads that may have run, for trace without thread IDs.
    candidates: OnceCell<Vec<u32>>,
}

impl<'a> Owners<'a> {
    pub fn new(extent: Extent<'a>) -> Self {
        Self { extent, handovers: OnceCell::new(), candidates: OnceCell::new() }
    }

    pub fn at(&self, resume: &Resume) -> (Option<ThreadId>, Space) {
        let Extent { input, trace, source, id, ref window, .. } = self.extent;
        if source.memory.is_some() {
            return (None, Space::dumps(id, resume.context.el, resume.context.security));
        }
        let time = trace.clock.zip(resume.timestamp).map(|(clock, stamp)| clock.nanoseconds(stamp));
        let time = time.filter(|time| window.contains(time));
        let (thread, lender) = match self.extent.tid(&resume.context) {
            Some(tid) => (self.holder(tid, resume), None),
            None => self.by_elimination(resume, time),
        };
        let view = |time| input.tasks.view(thread.or(lender), time);
        let (from, to) = (time.unwrap_or(*window.start()), time.unwrap_or(*window.end()));
        let kernel_traced = source.traces_kernel != Some(false);
        let ownerless = thread.or(lender).is_none();
        (thread, Space::Process { from: view(from), to: view(to), kernel_traced, ownerless })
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

    /// The one thread that can have run the address. Failing that, a thread whose mappings serve
    /// because all that can have run it agree on the code.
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
