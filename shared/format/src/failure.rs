//! Errors that say what went wrong and what to do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::Plain;

/// What sort of thing went wrong. Each program chooses its exit code from this.
///
/// An agent sends the position of the variant, so new variants go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The input holds nothing from which to make the result.
    Empty,
    /// The request was valid, and could not be carried out.
    Failed,
    /// The request itself is wrong.
    Usage,
}

/// An error for a person: its cause, and its remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// What went wrong.
    pub cause: String,
    /// What the user can do about it.
    pub remedy: String,
    pub kind: FailureKind,
}

impl Failure {
    /// Creates the failure of a valid request.
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), kind: FailureKind::Failed }
    }

    /// A mistake on the command line.
    pub fn usage(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { kind: FailureKind::Usage, ..Self::new(cause, remedy) }
    }

    /// A failure to `action` (such as "read") the file at `path`.
    pub fn file(action: &str, path: &std::path::Path, error: &std::io::Error) -> Self {
        use std::io::ErrorKind;
        let remedy = match error.kind() {
            ErrorKind::NotFound => "check the path",
            // Windows does not replace a file that is open elsewhere. 32 is a sharing violation.
            kind if cfg!(windows)
                && (kind == ErrorKind::PermissionDenied || error.raw_os_error() == Some(32)) =>
            {
                "close any program that has the file open, and check its permissions"
            }
            ErrorKind::PermissionDenied => "check the permissions of the file and of its folder",
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                "free some space, or choose a path on another disk"
            }
            ErrorKind::ReadOnlyFilesystem => "choose a path on a writable file system",
            ErrorKind::IsADirectory => "name a file, not a folder",
            _ => "check the path and the disk",
        };
        Self::new(format!("cannot {action} {}: {error}", path.display()), remedy)
    }
}

/// Prints two lines that are safe for a terminal.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  fix: {}", Plain(&self.cause), Plain(&self.remedy))
    }
}

impl std::error::Error for Failure {}
