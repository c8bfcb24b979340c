//! How long work tells of its progress.

/// One pass over an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Reading,
    Trace,
    Samples,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advance {
    /// A pass begins, over so many bytes of the file.
    Begin(Pass, u64),
    /// So many more of them are done.
    By(u64),
}

pub type ProgressFn<'a> = &'a (dyn Fn(Advance) + Sync);

/// Gathers steps that are too small to tell of one by one.
pub(crate) struct Meter<'a> {
    progress: ProgressFn<'a>,
    untold: u64,
}

impl<'a> Meter<'a> {
    const STEP: u64 = 256 << 10;

    /// Begins the reading of a file.
    pub fn reading(progress: ProgressFn<'a>, bytes: usize) -> Self {
        progress(Advance::Begin(Pass::Reading, bytes as u64));
        Self { progress, untold: 0 }
    }

    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.untold += bytes as u64;
        if self.untold >= Self::STEP {
            self.tell();
        }
    }

    fn tell(&mut self) {
        (self.progress)(Advance::By(std::mem::take(&mut self.untold)));
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.tell();
    }
}
