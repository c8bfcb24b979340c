//! Progress reporting for long operations.

/// One pass over an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// The file is being opened and checked.
    Reading,
    /// The trace is being decoded.
    Trace,
    /// The samples are being read.
    Samples,
}

/// One report of progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advance {
    /// A pass begins, and will cover this many bytes of the file.
    Begin(Pass, u64),
    /// This many more bytes of the current pass are done.
    By(u64),
}

/// A callback that receives reports of progress. It may be called from several threads.
pub type ProgressFn<'a> = &'a (dyn Fn(Advance) + Sync);

/// Adds up steps that are too small to report one by one.
pub(crate) struct Meter<'a> {
    progress: ProgressFn<'a>,
    unreported: u64,
}

impl<'a> Meter<'a> {
    const STEP: u64 = 256 << 10;

    /// Reports that the reading of a file of this size begins.
    pub fn reading(progress: ProgressFn<'a>, bytes: usize) -> Self {
        progress(Advance::Begin(Pass::Reading, bytes as u64));
        Self { progress, unreported: 0 }
    }

    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.unreported += bytes as u64;
        if self.unreported >= Self::STEP {
            self.report();
        }
    }

    fn report(&mut self) {
        (self.progress)(Advance::By(std::mem::take(&mut self.unreported)));
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.report();
    }
}
