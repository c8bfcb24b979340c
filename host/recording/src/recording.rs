//! Opens a recording, and adds the binaries that it lacks.

use std::{collections::BTreeMap, io::Read, num::NonZeroUsize, path::Path, time::Duration};

use coretrail_analysis::flow::{time_base, time_finding};
use coretrail_code::bytes::Bytes;
use coretrail_format::{Failure, Finding, FindingCode, text::counted};
use coretrail_input::{Input, OpenOptions, model::Filter, progress::ProgressFn};

/// A progress callback that ignores what it is told.
pub const NO_PROGRESS: ProgressFn<'static> = &|_| {};

/// An open capture, perf.data file, snapshot or raw dump.
///
/// Opening does not decode the trace. Each request decodes it again, so ask for all the results
/// that you need in one request.
pub struct Recording {
    pub(crate) input: Input,
    pub(crate) jobs: usize,
    /// If the input is a sum that was made in this process, the filter with which it was made.
    pub(crate) summed_with: Filter,
}

impl From<Input> for Recording {
    fn from(input: Input) -> Self {
        Self { input, jobs: 1, summed_with: Filter::default() }
    }
}

impl Recording {
    /// Opens the file or folder at `path`, and works out which kind of recording it is.
    pub fn open(
        path: &Path,
        options: &OpenOptions,
        progress: ProgressFn<'_>,
    ) -> Result<Self, Failure> {
        Input::open_with(path, options, progress).map(Self::from)
    }

    /// Reads a whole recording from `stream` into memory. Messages call the stream `name`.
    pub fn read(
        name: &str,
        stream: impl Read,
        options: &OpenOptions,
        progress: ProgressFn<'_>,
    ) -> Result<Self, Failure> {
        Input::open_stream(name, stream, options, progress).map(Self::from)
    }

    /// Allows requests to use up to `jobs` threads. The default is one. The results are the same
    /// for any number.
    #[must_use]
    pub fn with_jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs: jobs.get(), ..self }
    }

    /// Chooses whether results give inlined functions their own frames and counts. By default,
    /// inlined code counts towards the function that contains it.
    #[must_use]
    pub fn with_inlined_functions(mut self, shown: bool) -> Self {
        self.input.shows_inlined = shown;
        self
    }

    /// Makes every result count only what happened from `from` up to `to`, both counted from the
    /// start of the recording. It fails if the recording does not say when things happened.
    pub fn with_window(
        mut self,
        from: Option<Duration>,
        to: Option<Duration>,
    ) -> Result<Self, Failure> {
        if from.is_none() && to.is_none() {
            return Ok(self);
        }
        if from.zip(to).is_some_and(|(from, to)| from >= to) {
            return Err(Failure::usage("--to-time is not later than --from", "swap them"));
        }
        self.check_is_single("a window of time")?;
        let input = &mut self.input;
        if let Some(trace) = input.trace.as_ref().filter(|_| time_base(input).is_none()) {
            let (lack, remedy) = match trace.has_timestamps() {
                true => ("the rate of the trace clock is unknown", "give it with --trace-clock"),
                false => ("the trace has no timestamps", "record with --timestamps"),
            };
            return Err(Failure::new(
                format!("a window of time cannot be found, because {lack}"),
                remedy,
            ));
        }
        let start = input.span().start;
        let at =
            |since: Duration| start.saturating_add(since.as_nanos().try_into().unwrap_or(u64::MAX));
        // An estimated clock can put the first instructions a little before the first record.
        input.window = Some(from.filter(|it| !it.is_zero()).map_or(0, at)..to.map_or(u64::MAX, at));
        input.findings.extend(time_finding(input));
        Ok(self)
    }

    /// Returns what was read: the device, threads, images, trace and samples.
    pub fn input(&self) -> &Input {
        &self.input
    }

    /// Returns whether the recording refers to binaries that were not found on this machine.
    pub fn has_missing_files(&self) -> bool {
        !self.input.missing_files().is_empty()
    }

    /// Calls `fetch` with the device's path of each missing binary, and uses the bytes that it
    /// returns. Files that could not be fetched or verified become findings of later requests.
    pub fn fetch_missing_files(&mut self, mut fetch: impl FnMut(&str) -> Result<Vec<u8>, Failure>) {
        let input = &mut self.input;
        let mut files: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for (image, path) in input.missing_files() {
            files.entry(path).or_default().push(image);
        }
        let mut failed = Vec::new();
        let mut unverified = Vec::new();
        for (path, images) in files {
            let fetched = fetch(&path).map(Bytes::from).map_err(|failure| failure.cause);
            for image in images {
                match fetched.clone().and_then(|file| input.images.adopt(image, file)) {
                    Err(why) => failed.push(format!("{path} ({why})")),
                    Ok(()) if input.images.get(image).build_id.is_empty() => {
                        unverified.push(path.clone())
                    }
                    Ok(()) => {}
                }
            }
        }
        if !failed.is_empty() {
            let message = format!("the device could not supply {}", describe_files(&failed));
            let fix = "pass the folder of the recorded builds with --symfs; \
                       to read the files of an app, run `adb root` first";
            input.findings.push(Finding::new(FindingCode::PullFailed, message, fix));
        }
        if !unverified.is_empty() {
            let message = format!(
                "the input has no build ID for {}, so the copies that are now on the device were \
                 used without a check",
                describe_files(&unverified)
            );
            let fix = "if the files changed since the recording, pass the old ones with --symfs";
            input.findings.push(Finding::new(FindingCode::ImageUnverified, message, fix));
        }
    }
}

/// Adds the findings about files that were first needed after the report was made, as the files of
/// source lines are. A finding replaces an earlier one with the same remedy.
pub(crate) fn add_findings_of_images(input: &Input, findings: &mut Vec<Finding>) {
    for new in input.images.findings() {
        match findings.iter_mut().find(|old| old.code == new.code && old.fix == new.fix) {
            Some(old) => *old = new,
            None => findings.push(new),
        }
    }
}

fn describe_files(files: &[String]) -> String {
    let examples = files[..files.len().min(4)].join(", ");
    format!("{}, such as {examples}", counted(files.len() as u64, "file"))
}
