//! Reads a capture's samples.

use coretrail_shared::capture::{FormatError, Frame};

use crate::Input;

#[derive(Default)]
pub(super) struct SampleLoader {}

impl SampleLoader {
    /// Says whether the frame is one of the sample records.
    pub fn take(&mut self, _: &Frame<'_>, _: &mut Input) -> Result<bool, FormatError> {
        Ok(false)
    }

    /// Completes the samples taken so far, now that their tasks and images are known.
    pub fn settle(&mut self, _: &mut Input) {}

    /// Adds the findings about the samples.
    pub fn finish(self, _: &mut Input) {}
}
