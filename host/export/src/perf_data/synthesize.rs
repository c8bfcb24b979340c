//! Makes samples from trace, like those that a core with a branch record buffer would take.

use std::{
    collections::VecDeque,
    io::{self, Seek, Write},
    ops::Range,
};

use coretrail_analysis::flow::{
    Attribution, Detail, Visitors,
    ordered::{Doubt, OrderedWalk, Reader, Transcriber},
};
use coretrail_code::tasks::{Mapping, ThreadId};
use coretrail_decode::{Address, Block, Edge, Event, Graph, Region, Target};
use coretrail_input::{
    Input,
    model::{Filter, SampledBranch},
    progress::ProgressFn,
};
use rustc_hash::FxHashMap;

use super::{
    file::{PerfDataWriter, SampleFields, SampleRecord},
    tasks::Announcer,
};

/// If the trace does not name its threads, each source gets a made-up thread. Their IDs start here,
/// just above the largest ID that Linux uses.
const FIRST_MADE_UP_TID: u32 = 1 << 22;

/// How to make samples from trace.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// The number of instructions between two samples of a thread.
    pub period: u64,
    /// The largest number of branches in one branch stack. It must be at least 1.
    pub depth: usize,
}

/// Writes samples of the threads that pass `filter`, and returns how many it wrote. It decodes on
/// up to `jobs` threads.
pub fn from_trace(
    input: &Input,
    filter: &Filter,
    sampling: Sampling,
    jobs: usize,
    progress: ProgressFn<'_>,
    out: impl Write + Seek,
) -> io::Result<u64> {
    let fields = SampleFields { branches: true, ..SampleFields::default() };
    let writer = PerfDataWriter::new(out, &[("instructions", sampling.period)], fields)?;
    let announcer = Announcer::new(input, writer);
    let mut sampler = BranchSampler {
        input,
        filter,
        sampling,
        announcer,
        threads: FxHashMap::default(),
        written: Ok(0),
    };
    let worker = &|| (RunWriter::default(), Visitors::new());
    OrderedWalk { input, jobs, progress, worker, from: None }.run(|merge| {
        while sampler.written.is_ok()
            && let Some(stretch) = merge.next()
        {
            stretch.play(&mut sampler);
        }
    });
    sampler.announcer.finish().and(sampler.written)
}

/// Instructions that ran without a taken branch between them.
struct JoinedBlocks {
    /// The blocks of the run, joined into one.
    code: Block,
    /// Whether the last instruction is a taken branch.
    jumps: bool,
}

/// Joins blocks into runs, on a worker.
#[derive(Default)]
struct RunWriter(Vec<JoinedBlocks>);

impl Transcriber for RunWriter {
    type Transcript = Vec<JoinedBlocks>;

    fn detail(&self) -> Detail {
        Detail::Edges
    }

    fn edges(&mut self, _: &Attribution, graph: &Graph, edges: &[Edge]) {
        let batch = self.0.len();
        for edge in edges {
            let block = graph.block(edge.block());
            let jumps =
                edge.taken() && block.branch.is_some_and(|branch| branch.target != Target::Next);
            match self.0[batch..].last_mut() {
                Some(run)
                    if !run.jumps
                        && run.code.end() == block.offset
                        && run.code.isa == block.isa =>
                {
                    run.code.len += block.len;
                    run.code.instructions += block.instructions;
                    run.code.last_size = block.last_size;
                    run.jumps = jumps;
                }
                _ => self.0.push(JoinedBlocks { code: *block, jumps }),
            }
        }
    }

    fn entries(&self) -> usize {
        self.0.len()
    }

    fn take(&mut self) -> Vec<JoinedBlocks> {
        let next = Vec::with_capacity(self.0.len());
        std::mem::replace(&mut self.0, next)
    }
}

/// The recent branches of one thread.
#[derive(Default)]
struct BranchHistory {
    /// The newest branch is first. The flow has no break between any two of them.
    branches: VecDeque<SampledBranch>,
    /// The address of a taken branch whose target is not known yet.
    jumping: Option<Address>,
    /// The address of the next instruction, if it is known.
    next: Option<Address>,
    /// The number of instructions since the last sample.
    unsampled: u64,
}

impl BranchHistory {
    /// Records that the flow continues at `address`, which is `None` if it is unknown.
    fn arrive(&mut self, address: Option<Address>, depth: usize) {
        match (self.jumping.take(), address) {
            (Some(from), Some(to)) => {
                self.branches.truncate(depth - 1);
                self.branches.push_front(SampledBranch { from, to, mispredicted: false });
            }
            (None, Some(_)) if address == self.next => {}
            // The flow broke here. If the older branches stayed, a reader would assume that all the
            // code between them and the next branch ran.
            _ => self.branches.clear(),
        }
        self.next = address;
    }
}

struct BranchSampler<'a, W> {
    input: &'a Input,
    filter: &'a Filter,
    sampling: Sampling,
    announcer: Announcer<'a, W>,
    threads: FxHashMap<(Option<ThreadId>, u32), BranchHistory>,
    written: io::Result<u64>,
}

impl<W: Write + Seek> BranchSampler<'_, W> {
    fn ids(&self, by: &Attribution) -> (u32, u32) {
        let made_up = FIRST_MADE_UP_TID + by.source.0 as u32;
        let thread = by.scope.thread.map(|id| self.input.tasks.thread(id));
        thread.map_or((made_up, made_up), |thread| (thread.pid, thread.tid))
    }

    fn sample(&mut self, by: &Attribution, runs: &[JoinedBlocks]) -> io::Result<u64> {
        let (pid, tid) = self.ids(by);
        let Sampling { period, depth } = self.sampling;
        let source = self.input.trace.as_ref().map_or("", |trace| &trace.source(by.source).name);
        self.announcer.thread((pid, tid), by.scope.thread, source)?;
        let Region { start, end, image, file_offset } = by.region;
        self.announcer.mapping(pid, Mapping { start, end, image, file_offset })?;

        let image = self.input.images.get(image);
        let history = self.threads.entry((by.scope.thread, tid)).or_default();
        let mut written = 0;
        for JoinedBlocks { code: block, jumps } in runs {
            history.arrive(Some(by.region.address(block.offset)), depth);
            if history.branches.is_empty()
                || history.unsampled + u64::from(block.instructions) < period
            {
                // A sample needs a branch stack. If one is due while the stack is empty, it is
                // taken later and has a longer period.
                history.unsampled += u64::from(block.instructions);
            } else {
                for offset in block.instruction_offsets(image.code().unwrap_or_default()) {
                    history.unsampled += 1;
                    if history.unsampled >= period {
                        let ip = &[by.region.address(offset)][..];
                        self.announcer.writer.sample(&SampleRecord {
                            pid,
                            tid,
                            cpu: by.scope.cpu,
                            period: std::mem::take(&mut history.unsampled),
                            frames: if image.is_kernel() { (ip, &[]) } else { (&[], ip) },
                            branches: history.branches.make_contiguous(),
                            ..SampleRecord::default()
                        })?;
                        written += 1;
                    }
                }
            }
            history.jumping = jumps.then(|| by.region.address(block.last()));
            history.next = Some(by.region.address(block.end()));
        }
        Ok(written)
    }
}

impl<W: Write + Seek> Reader<Vec<JoinedBlocks>> for BranchSampler<'_, W> {
    fn doubt(&mut self, thread: ThreadId, _: Doubt) {
        let key = (Some(thread), self.input.tasks.thread(thread).tid);
        self.threads.entry(key).or_default().arrive(None, self.sampling.depth);
    }

    fn flow(&mut self, by: &Attribution, runs: &Vec<JoinedBlocks>, entries: Range<usize>) {
        if let (Ok(so_far), true) = (&self.written, self.filter.admits(self.input, by.scope)) {
            let so_far = *so_far;
            self.written = self.sample(by, &runs[entries]).map(|more| so_far + more);
        }
    }

    fn event(&mut self, by: &Attribution, event: Event) {
        let key = (by.scope.thread, self.ids(by).1);
        let Some(history) = self.threads.get_mut(&key).filter(|_| event.breaks_flow()) else {
            return;
        };
        if matches!(event, Event::Gap(_) | Event::UnknownPath { .. }) {
            history.arrive(None, self.sampling.depth);
        } else if history.jumping.is_some() {
            history.arrive(event.stopped_at(), self.sampling.depth);
        }
    }
}
