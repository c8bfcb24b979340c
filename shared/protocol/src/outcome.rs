//! How a command ends when it does not return an error.

/// The verdict on a command's result. Each program chooses its exit code from this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The command did what was asked.
    Done,
    /// The result is incomplete, or it fails a check that the user asked for.
    Failed,
    /// There are no instructions or samples to report.
    Empty,
    /// The measured command failed or was killed.
    WorkloadFailed,
}
