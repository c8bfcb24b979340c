//! Adds up the counts of many recordings.

use std::{
    io::{self, Write},
    num::NonZeroUsize,
    sync::Mutex,
};

use coretrail_analysis::{
    counts::{Decoded, reduce},
    profile::Gauge,
};
use coretrail_format::{Failure, FindingCode};
use coretrail_input::{
    Input, OpenOptions,
    model::{Filter, counts::MergedCounts},
};

use crate::{
    decoding::{TraceResults, Wanted, decode},
    recording::{NO_PROGRESS, Recording},
};

/// How recordings are reduced to their counts.
#[derive(Clone, Debug, Default)]
pub struct MergeRequest {
    /// The CPUs and threads to count. Counts have neither, so they cannot be filtered later.
    pub filter: Filter,
    /// Whether to keep the call stacks of trace, which takes longer.
    pub stacks: bool,
    /// Whether to count runs whose command failed. By default they are left out, and named.
    pub keep_failed: bool,
}

/// The sum of some recordings. Its size depends on the code that ran, and not on their number.
pub struct Sum {
    request: MergeRequest,
    counts: MergedCounts,
}

impl Sum {
    /// Starts with no recording.
    pub fn new(request: MergeRequest) -> Self {
        Self { request, counts: MergedCounts::default() }
    }

    /// Adds the recordings that `open` gives for `names`, on up to `jobs` threads. Each thread has
    /// one recording open at a time. If some cannot be added, this returns the failure of the
    /// first.
    pub fn add_all<N: Sync + ToString>(
        &mut self,
        names: &[N],
        jobs: NonZeroUsize,
        open: impl Fn(&N) -> Result<Recording, Failure> + Sync,
    ) -> Result<(), Failure> {
        let threads = jobs.get().min(names.len()).max(1);
        let share = NonZeroUsize::new(jobs.get() / threads).unwrap_or(NonZeroUsize::MIN);
        let state = Mutex::new((names.iter().enumerate(), &mut self.counts, Vec::new()));
        let lock = || coretrail_jobs::lock(&state);
        let next = || {
            let (waiting, _, failures) = &mut *lock();
            waiting.next().filter(|_| failures.is_empty())
        };
        let work = || {
            while let Some((index, name)) = next() {
                let counts = open(name).and_then(|recording| {
                    recording.with_jobs(share).reduced(&name.to_string(), &self.request)
                });
                match counts {
                    Ok(counts) => lock().1.add(&counts),
                    Err(failure) => lock().2.push((index, failure)),
                }
            }
        };
        coretrail_jobs::on_threads(threads, work, work);
        let failures = std::mem::take(&mut lock().2);
        failures.into_iter().min_by_key(|&(index, _)| index).map_or(Ok(()), |(_, it)| Err(it))
    }

    /// Notes a failed run that has no recording to add.
    pub fn leave_out(&mut self, name: &str, why: &str) {
        self.counts.add(&left_out(name, why));
    }

    /// Returns the number of recordings that were counted.
    pub fn inputs(&self) -> u64 {
        self.counts.inputs
    }

    /// Drops the code of the images. Names stay, but annotations and exports then need the
    /// binaries.
    pub fn drop_code(&mut self) {
        self.counts.images.values_mut().for_each(|image| image.content = Default::default());
    }

    /// Writes a counts file, which [`Recording::open`] reads.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        coretrail_input::counts::write(&self.counts, out)
    }

    /// Opens the sum as a recording. Requests to it must have the filter with which it was made.
    pub fn into_recording(self, options: &OpenOptions) -> Result<Recording, Failure> {
        // The canonical form gives the same order of images whichever thread finished first.
        let mut counts = MergedCounts::default();
        counts.add(&self.counts);
        // A filter has matched if it matched in any recording.
        let has_counts = counts.trace.as_ref().is_some_and(|trace| !trace.flow.blocks.is_empty())
            || counts.events.values().any(|event| !event.stacks.0.is_empty());
        counts.findings.retain(|code, _| !has_counts || *code != FindingCode::NoMatch);
        let input = Input::of_counts(counts, options)?;
        Ok(Recording { summed_with: self.request.filter, ..input.into() })
    }
}

fn left_out(name: &str, why: &str) -> MergedCounts {
    let left_out_names = [format!("{name} ({why})")].into();
    MergedCounts { left_out: 1, left_out_names, ..MergedCounts::default() }
}

impl Recording {
    fn reduced(self, name: &str, request: &MergeRequest) -> Result<MergedCounts, Failure> {
        let MergeRequest { filter, stacks, keep_failed } = request;
        let input = &self.input;
        self.check_filter(filter)?;
        if let Some(counts) = &input.counts {
            return Ok(MergedCounts::clone(counts));
        }
        let failure = input.findings.iter().find(|finding| finding.code.is_failed_run());
        if let Some(failure) = failure.filter(|_| !keep_failed) {
            return Ok(left_out(name, &failure.message));
        }
        let wanted = Wanted {
            blocks: true,
            block_gauge: Some(Gauge::Cycles),
            tree: *stacks,
            ..Wanted::default()
        };
        let TraceResults { mut report, blocks, tree, .. } =
            decode(input, filter, self.jobs, NO_PROGRESS, wanted);
        let (tree, about_stacks) = tree.unwrap_or_default();
        report.findings.extend(about_stacks);
        let decoded = Decoded { report: &report, flow: &blocks.unwrap_or_default(), tree: &tree };
        Ok(reduce(name, input, filter, &decoded))
    }

    /// Fails if this recording consists of counts, to which `filter` cannot be applied any more.
    pub(crate) fn check_filter(&self, filter: &Filter) -> Result<(), Failure> {
        if self.input.counts.is_some() && *filter != self.summed_with {
            let cause = "a counts file does not say on which CPU or thread anything ran";
            return Err(Failure::usage(cause, "give the filter to `coretrail merge` instead"));
        }
        Ok(())
    }

    /// Fails if this recording consists of counts, because `result` needs what they leave out.
    pub fn check_is_single(&self, result: &str) -> Result<(), Failure> {
        if self.input.counts.is_some() {
            let cause = format!(
                "{result} needs a single recording, because added counts keep no order, threads or CPUs"
            );
            let remedy = "name one capture; to narrow a sum, use a filter such as --cluster";
            return Err(Failure::usage(cause, remedy));
        }
        Ok(())
    }
}
