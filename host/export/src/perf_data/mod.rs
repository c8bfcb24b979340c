//! Writes a perf.data file of samples. They are either the input's own samples, or samples with
//! branch stacks that are made from its trace.

mod file;
mod synthesize;
mod tasks;

use std::io::{self, Seek, Write};

use coretrail_analysis::profile::Resolver;
use coretrail_input::{Input, model::Filter, progress::ProgressFn};

pub use file::MAX_BRANCHES;
use file::{PerfDataWriter, SampleFields, SampleRecord};
pub use synthesize::{Sampling, from_trace};
use tasks::Announcer;

/// Writes the input's own samples that pass `filter`, and returns how many it wrote.
pub fn from_samples(
    input: &Input,
    filter: &Filter,
    progress: ProgressFn<'_>,
    out: impl Write + Seek,
) -> io::Result<u64> {
    let samples = &input.samples;
    let events: Vec<_> = samples.events.iter().map(|event| (event.name.as_str(), 1)).collect();
    let fields = SampleFields {
        time: true,
        stack: samples.has_stacks(),
        branches: samples.summary.has_branches,
    };
    let mut announcer = Announcer::new(input, PerfDataWriter::new(out, &events, fields)?);
    let resolver = Resolver::new(input);
    let mut written = 0;
    for batch in input.sample_batches(progress) {
        for sample in &batch.list {
            let (scope, view) = resolver.place(sample);
            if !filter.admits(input, scope) {
                continue;
            }
            let stack = batch.stack(sample.stack);
            let branches = batch.branches_of(sample);
            announcer.thread((sample.pid, sample.tid), scope.thread, "")?;
            let ends = branches.iter().flat_map(|branch| [branch.from, branch.to]);
            for address in stack.frames.iter().copied().chain(ends) {
                input
                    .tasks
                    .resolve(view, address)
                    .map_or(Ok(()), |mapping| announcer.mapping(sample.pid, mapping))?;
            }
            announcer.writer.sample(&SampleRecord {
                event: sample.event.0,
                pid: sample.pid,
                tid: sample.tid,
                cpu: sample.cpu,
                time: sample.time,
                period: sample.period,
                frames: stack.frames.split_at(stack.kernel_frames.min(stack.frames.len())),
                branches,
            })?;
            written += 1;
        }
    }
    announcer.finish().map(|()| written)
}
